"""Measure the gain of each step of workflows/best.yaml, on dev and on speakers held out from back-end training.

    python benchmarks/recipe.py STORE

VOXFACTOR_CORPUS names the prepared corpus. STORE is that of a run of best.yaml with `keep_features: true`.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import polars as pl
import yaml
from measuring import get_corpus_directory, write_subset

import voxfactor
from voxfactor.corpus import Catalog

ROOT = Path(__file__).resolve().parents[1]
ENROLMENT_UTTERANCE_COUNT = 4


def add_held_out_trials(catalog: dict[str, Any], directory: Path) -> list[str]:
    """Add trials among half of the multi-session speakers to `catalog`, and return all remaining speakers."""
    table = Catalog.load(ROOT / "data_catalog.yaml").data("reference-train").table
    held_out_speakers = table.filter(pl.col("session").n_unique().over("speaker") > 1)["speaker"].unique().sort()[::2]
    rows = table.filter(pl.col("speaker").is_in(held_out_speakers.to_list()))
    is_first = pl.col("session") == pl.col("session").first().over("speaker")
    subsets = {
        "enrol": rows.filter(is_first).group_by("speaker").head(ENROLMENT_UTTERANCE_COUNT),
        "test": rows.filter(~is_first),
    }
    for subset, subset_rows in subsets.items():
        write_subset(get_corpus_directory() / "train", directory / subset, sorted(subset_rows["utterance"]))
        catalog["data"][subset] = {"kind": "kaldi", "path": subset}
    catalog["trials"]["held-out"] = {"kind": "rule", "enrol": "enrol", "test": "test", "same": "gender"}
    return sorted(set(table["speaker"]) - set(held_out_speakers))


def add_ablation_systems(recipe: dict[str, Any]) -> dict[str, Any]:
    """Add systems to `recipe`. Numbered ones add one step each; the rest vary one setting of `4-nine-copies`."""
    subsystems, augmentations = recipe["fusions"]["best"]["systems"], recipe["enrolment"]["copies"]
    paper_back_end = {
        "steps": ["centre", "length-norm", "lda"],
        "scorer": {"kind": "plda", "shrinkage": 0, "enrolment": "average"},
    }
    changes = {
        "0-paper-back-end": {"back_end": paper_back_end, "enrolment": {"copies": []}},
        "1-exact-plda": {"enrolment": {"copies": []}},
        "2-three-copies": {"enrolment": {"copies": augmentations[:3], "snr_db": None}},
        "3-by-snr": {"enrolment": {"copies": augmentations[:3]}},
        "4-nine-copies": {},
        "adaptive-s": {"back_end": {"normalisation": "adaptive-s"}},
        "heavy-tails": {"back_end": {"scorer": "heavy-tailed-plda"}},
        "pairwise-svm": {"back_end": {"scorer": "pairwise-svm"}},
        "speed": {"back_end": {"train": "speed"}},
        "diagonal-gmm": {"ubm": {"model": "diagonal"}},
    }
    recipe["systems"] |= {name: recipe["systems"][subsystems[0]] | change for name, change in changes.items()}
    calibration = recipe["fusions"].pop("best")["calibration"] | {"cross_validate": True}
    for count, subsystem in enumerate(subsystems, 1):
        name = f"{4 + count}-" + ("quality" if count == 1 else subsystem)
        recipe["fusions"][name] = {"systems": subsystems[:count], "calibration": calibration}
    speed_augmentations = {f"speed-{factor}": [{"kind": "speed", "factor": factor}] for factor in (0.9, 1.1)}
    speed_augmentations |= {
        f"{name}-hum": [*steps, recipe["copies"]["hum"]] for name, steps in speed_augmentations.items()
    }
    recipe["copies"] |= speed_augmentations
    train = recipe["lists"]["train"]
    recipe["lists"] |= {"labelled": dict(train), "speed": train | {"copies": [*train["copies"], *speed_augmentations]}}
    recipe["back_end"]["train"] = "labelled"
    return recipe | {"catalog": "catalog.yaml", "report": False, "evaluations": {"dev": "reference-dev"}}


def compute_mean_eers(workflow: dict[str, Any], directory: Path, store: Path, evaluation: str) -> pl.DataFrame:
    """Run `workflow`, and return each system's EER on `evaluation`, averaged over the conditions."""
    (directory / "workflow.yaml").write_text(yaml.safe_dump(workflow))
    metrics = voxfactor.run(directory / "workflow.yaml", directory / evaluation, store=store, quiet=True).metrics
    conditions = metrics.filter(pl.col("condition") != "all", evaluation=evaluation)
    return conditions.group_by("system").agg(pl.col("eer_percent").mean().round(2).alias(evaluation))


def main(store: Path, directory: Path) -> None:
    catalog = yaml.safe_load((ROOT / "data_catalog.yaml").read_text())
    training_speakers = add_held_out_trials(catalog, directory)
    (directory / "catalog.yaml").write_text(yaml.safe_dump(catalog))
    workflow = add_ablation_systems(yaml.safe_load((ROOT / "workflows/best.yaml").read_text()))
    dev = compute_mean_eers(workflow, directory, store, "dev")
    for name in ("labelled", "speed"):
        workflow["lists"][name]["where"] = {"speaker": training_speakers}
    workflow["evaluations"]["held-out"] = {"trials": "held-out", "test_copies": ["clean", "hum", "crowd"]}
    print(
        dev.join(compute_mean_eers(workflow, directory, store, "held-out"), "system")
        .sort("system")
        .write_csv(separator="\t")
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(sys.argv[1]), Path(temporary_directory))
