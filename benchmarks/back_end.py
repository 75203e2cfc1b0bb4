"""Measure a workflow that trains centring, LDA, WCCN and PLDA on five million imported vectors.

It needs temporary disk space of about six times the size of the vectors, and twice their size in memory.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import GIB, VOXFACTOR, measure_command, report_target
from scale import make_names, write_columns

import voxfactor
from voxfactor.arrays import iter_slices

TEST_SPEAKER_COUNT = 300
WORKFLOW = """
catalog: catalog.yaml
report: false
blocks: {utterances: 5000}
lists: {train: train}
evaluations: {all: all}
back_end: {steps: [centre, length-norm, {kind: lda, dimension: 150}, wccn], scorer: plda}
systems: {plda: {}}
"""


def write_vectors(directory: Path, name: str, speakers: np.ndarray, speaker_means: np.ndarray) -> None:
    """Write the data set `name`, with one noisy vector for each of `speakers`."""
    rng, shape = np.random.default_rng(list(name.encode())), (len(speakers), speaker_means.shape[1])
    vectors = np.lib.format.open_memmap(directory / f"{name}.npy", "w+", np.float32, shape)
    for rows in iter_slices(len(speakers), 20_000):
        vectors[rows] = speaker_means[speakers[rows]] + 3 * rng.standard_normal(vectors[rows].shape, np.float32)
    names = make_names(name, np.arange(len(speakers)))
    write_columns(directory / f"{name}.txt", names)
    write_columns(directory / f"{name}.utt2spk", names, make_names("t" if name == "train" else "s", speakers))


def write_workflow(directory: Path, vector_count: int, speaker_count: int, dimension: int) -> Path:
    """Write a workflow whose training vectors are in random order, with log-normal counts for the speakers."""
    rng = np.random.default_rng(0)
    speaker_means = rng.standard_normal((speaker_count + TEST_SPEAKER_COUNT, dimension), np.float32)
    weights, test_speakers = rng.lognormal(size=speaker_count), np.arange(TEST_SPEAKER_COUNT)
    counts = 1 + rng.multinomial(vector_count - speaker_count, weights / weights.sum())
    write_vectors(directory, "train", rng.permutation(np.arange(speaker_count).repeat(counts)), speaker_means)
    for name in ("enrol", "test"):
        write_vectors(directory, name, test_speakers, speaker_means[speaker_count:])
    model, test = (indices.ravel() for indices in np.meshgrid(test_speakers, test_speakers))
    labels = pl.Series(np.where(model == test, "target", "nontarget"))
    write_columns(directory / "trials", make_names("s", model), make_names("test", test), labels)
    data = {
        name: {"kind": "embeddings", "path": f"{name}.npy", "labels": f"{name}.utt2spk"}
        for name in ("train", "enrol", "test")
    }
    catalog = {"data": data, "trials": {"all": {"path": "trials", "enrol": "enrol", "test": "test"}}}
    (directory / "catalog.yaml").write_text(json.dumps(catalog))
    (directory / "workflow.yaml").write_text(WORKFLOW)
    return directory / "workflow.yaml"


def measure_training(workflow: Path) -> None:
    """Print the time and memory of running `workflow` on two workers, and the estimate of `voxfactor plan`."""
    run_directory = workflow.parent / "run"
    plan = json.loads(measure_command([*VOXFACTOR, "plan", workflow, "--out", run_directory, "--json"]).output)
    usage = measure_command([*VOXFACTOR, "run", workflow, "--out", run_directory, "--workers", 2])
    for name, group in voxfactor.status(run_directory).activities.items():
        print(f"  {name}: {group.cpu_seconds:.0f} s of CPU")
    eer_percent = pl.read_csv(run_directory / "metrics.tsv", separator="\t")["eer_percent"][0]
    print(f"{usage.cpu_seconds:.0f} s of CPU, driver {usage.parent_peak_bytes / GIB:.2f} GiB, EER {eer_percent:.1f}%")
    print(f"`voxfactor plan` estimates {plan['needs']['worker_memory_bytes'] / GIB:.2f} GiB for a worker")
    report_target("largest worker", usage.child_peak_bytes / GIB, "GiB", maximum=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=5_000_000)
    parser.add_argument("--speakers", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--dimension", type=int, default=256)
    options = parser.parse_args()
    for speaker_count in options.speakers:
        print(f"{options.vectors:,} vectors of {options.dimension} dimensions from {speaker_count:,} speakers")
        with tempfile.TemporaryDirectory() as temporary_directory:
            measure_training(
                write_workflow(Path(temporary_directory), options.vectors, speaker_count, options.dimension)
            )
