"""Compare this checkout with release 0.1.0 and with Kaldi, on the same files. Kaldi is skipped if it is not on PATH.

VOXFACTOR_CORPUS names the prepared corpus. This takes about an hour and 40 GB in the temporary directory.
CPU time is measured on runs with one worker, two runs at a time. Wall time is measured with nothing else running.
"""

import argparse
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import kaldi_recipe
import kernels
import numpy as np
import soundfile
from measuring import GIB, VOXFACTOR, ResourceUsage, get_corpus_directory, measure_command, report_target

import voxfactor
from voxfactor.corpus import Catalog
from voxfactor.io.scores import read_scores
from voxfactor.scoring import evaluate

ROOT = Path(__file__).resolve().parents[1]
RELEASE_COMMIT = "1ec3a66"
SHORT_SECONDS = 2
STAGES = {
    "features": ("features",),
    "background model": ("frames", "ubm", "background"),
    "alignment": ("statistics",),
    "extractor": ("start", "subspace", "scaling", "extractor"),
    "i-vectors": ("ivectors",),
}


class Job(NamedTuple):
    """A workflow to run with both versions, and the speed that this checkout must have relative to the release."""

    workflow: str
    system: str
    min_speed_ratio: float
    options: tuple[str, ...] = ()


JOBS = {
    "diagonal": Job("speed.yaml", "gmm-diag", 1.4),
    "ML-AFA": Job("speed.yaml", "gmm-diag", 1.4, ("--set", "ubm.model=ml-afa")),
    "short": Job("speed.yaml", "gmm-diag", 1.4),
    "best": Job("best.yaml", "best", 1.6),
}


class Measurement(NamedTuple):
    usage: ResourceUsage
    stage_seconds: dict[str, float]
    mean_eer: float
    peak_store_bytes: int = 0


def compute_mean_eer(scores_directory: Path) -> float:
    """Return the EER in percent, averaged over the conditions of dev and eval."""
    catalog, eers = Catalog.load(ROOT / "data_catalog.yaml"), []
    for split in ("dev", "eval"):
        trials = catalog.trials(f"reference-{split}").trials
        values = read_scores(scores_directory / f"{split}.txt", trials)
        eers += [evaluate(values[rows], trials.is_target[rows]).eer_percent for rows in trials.conditions.values()]
    return float(np.mean(eers))


def get_stage_seconds(run_directory: Path) -> dict[str, float]:
    """Return a run's CPU seconds for each stage of the comparison."""
    seconds = dict.fromkeys([*STAGES, "back end"], 0.0)
    for name, step_group in voxfactor.status(run_directory).activities.items():
        stage = next((stage for stage, stage_names in STAGES.items() if name.split()[0] in stage_names), "back end")
        seconds[stage] += step_group.cpu_seconds
    return seconds


def count_bytes(directory: Path) -> int:
    """Return the size of the files under `directory`, which a run may be changing."""
    total = 0
    for path in directory.glob("*/*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def write_short_corpus(corpus: Path, target: Path) -> None:
    """Copy the lists of `corpus` to `target`, with each recording reduced to its middle SHORT_SECONDS."""
    shutil.copytree(corpus, target, ignore=shutil.ignore_patterns("*.wav"))
    for list_path in target.rglob("wav.scp"):
        lines = []
        for utterance, path in (line.split(maxsplit=1) for line in list_path.read_text().splitlines()):
            samples, rate = soundfile.read(path, dtype="int16")
            start = max(len(samples) - SHORT_SECONDS * rate, 0) // 2
            soundfile.write(target / f"{utterance}.wav", samples[start : start + SHORT_SECONDS * rate], rate)
            lines.append(f"{utterance} {target / utterance}.wav\n")
        list_path.write_text("".join(lines))


def measure_run(job: Job, checkout: Path, corpus: Path, directory: Path, worker_count: int = 1) -> Measurement:
    """Run `job` with the code and workflows of `checkout` into a new store, and remove the store."""
    run_directory = Path(tempfile.mkdtemp(dir=directory))
    command = [*VOXFACTOR, "run", checkout / "workflows" / job.workflow, "--out", run_directory, *job.options]
    environment = {"PYTHONPATH": str(checkout / "pipeline"), "VOXFACTOR_CORPUS": str(corpus)}
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(measure_command, [*command, "--workers", worker_count], None, environment)
        peak_store_bytes = 0
        while wait([future], timeout=1).not_done:
            peak_store_bytes = max(peak_store_bytes, count_bytes(run_directory / "store"))
    usage, peak_store_bytes = future.result(), max(peak_store_bytes, count_bytes(run_directory / "store"))
    mean_eer = compute_mean_eer(run_directory / "scores" / job.system)
    measurement = Measurement(usage, get_stage_seconds(run_directory), mean_eer, peak_store_bytes)
    shutil.rmtree(run_directory)
    return measurement


def measure_kaldi(corpus: Path, directory: Path) -> Measurement:
    """Run Kaldi's recipe in `directory`, and remove its files."""
    stages = dict(kaldi_recipe.run_recipe(corpus, directory))
    stage_seconds = {stage: usage.cpu_seconds for stage, usage in stages.items()}
    wall_seconds, peak_bytes = zip(*((usage.wall_seconds, usage.peak_bytes) for usage in stages.values()), strict=True)
    usage = ResourceUsage(sum(stage_seconds.values()), sum(wall_seconds), max(peak_bytes), 0)
    measurement = Measurement(usage, stage_seconds, compute_mean_eer(directory))
    shutil.rmtree(directory)
    return measurement


def prepare_checkouts(directory: Path) -> dict[str, Path]:
    """Return both versions' directories, after compiling their modules and kernels."""
    release = directory / "release"
    subprocess.run(["git", "-C", ROOT, "archive", "--output", f"{release}.tar", RELEASE_COMMIT], check=True)
    shutil.unpack_archive(f"{release}.tar", release)
    checkouts = {"0.1.0": release, "now": ROOT}
    for version, checkout in checkouts.items():
        measure_command([VOXFACTOR[0], "-m", "compileall", "-q", checkout / "pipeline"])
        command = [*VOXFACTOR, "demo", "--out", directory / f"demo-{version}"]
        measure_command(command, None, {"PYTHONPATH": str(checkout / "pipeline")})
    return checkouts


def print_table(measurements: dict[str, Measurement]) -> None:
    """Print one column for each measurement."""

    def print_row(title: str, values: list[float], number_format: str = ".1f") -> None:
        print(f"{title:28}" + "".join(f"{value:15{number_format}}" for value in values))

    usages, stages, eers, store_sizes = zip(*measurements.values(), strict=True)
    print(f"\n{'CPU seconds':28}" + "".join(f"{name:>15}" for name in measurements))
    for stage in stages[0]:
        print_row(stage, [seconds[stage] for seconds in stages])
    overheads = [usage.cpu_seconds - sum(seconds.values()) for usage, seconds in zip(usages, stages, strict=True)]
    print_row("start-up, planning and Dask", overheads)
    print_row("total", [usage.cpu_seconds for usage in usages])
    print_row("wall seconds", [usage.wall_seconds for usage in usages])
    print_row("GiB, the largest process", [usage.peak_bytes / GIB for usage in usages], ".2f")
    print_row("GB, the store at its peak", [size / 1e9 for size in store_sizes], ".2f")
    print_row("mean EER %", list(eers), ".2f")
    print(flush=True)


def compare_cpu_time(names: list[str], checkouts: dict[str, Path], corpus: Path, directory: Path) -> None:
    """Run the JOBS in `names` with both versions, and Kaldi's recipe if it is in `names` and installed."""
    jobs, corpora = {name: job for name, job in JOBS.items() if name in names}, {"short": directory / "short"}
    if "short" in jobs:
        write_short_corpus(corpus, corpora["short"])
    with ThreadPoolExecutor(2) as executor:
        futures = {}
        if "Kaldi" in names and shutil.which("ivector-extract"):
            futures["Kaldi"] = executor.submit(measure_kaldi, corpus, directory / "kaldi")
        for name, job in jobs.items():
            for version, checkout in checkouts.items():
                arguments = job, checkout, corpora.get(name, corpus), directory
                futures[f"{name} {version}"] = executor.submit(measure_run, *arguments)
    measurements = {name: future.result() for name, future in futures.items()}
    print_table(measurements)
    for name, job in jobs.items():
        release, current = (measurements[f"{name} {version}"] for version in checkouts)
        speed_ratio = release.usage.cpu_seconds / current.usage.cpu_seconds
        report_target(f"{name}, speed against 0.1.0", speed_ratio, "×", minimum=job.min_speed_ratio)
        if name == "best":
            report_target("best, store at its peak", current.peak_store_bytes / 1e9, "GB", maximum=7)
        elif name != "short" and (kaldi := measurements.get("Kaldi")):
            report_target(f"{name}, mean EER against Kaldi's", current.mean_eer / kaldi.mean_eer, "×", maximum=1.05)
            ratios = (kaldi.usage.cpu_seconds / run.usage.cpu_seconds for run in (current, release))
            print("{}, speed against Kaldi: {:.1f} × now, {:.1f} × in 0.1.0".format(name, *ratios))


def compare_wall_time(corpus: Path, directory: Path) -> None:
    """Run the diagonal system with one worker and with two."""
    one, two = (measure_run(JOBS["diagonal"], ROOT, corpus, directory, worker_count) for worker_count in (1, 2))
    print_table({"one worker": one, "two workers": two})
    report_target(
        "two workers against one, wall time", one.usage.wall_seconds / two.usage.wall_seconds, "×", minimum=1.8
    )


if __name__ == "__main__":
    parts = [*JOBS, "Kaldi", "workers", "kernels"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    names, corpus = parser.parse_args().only, get_corpus_directory()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        checkouts = prepare_checkouts(directory)
        if JOBS.keys() & names:
            compare_cpu_time(names, checkouts, corpus, directory)
        if "workers" in names:
            compare_wall_time(corpus, directory)
        if "kernels" in names:
            kernels.main(corpus, directory / "kernels")
