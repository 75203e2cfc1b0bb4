"""Time the GPU kernels and a whole workflow at the paper's size (M = 1024, d = 60, R = 600), on synthetic voices."""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from measuring import GIB, VOXFACTOR, measure_command, report_target

from voxfactor.audio import Voice, write_audio
from voxfactor.devices import use_device
from voxfactor.features import FrontEnd
from voxfactor.ivectors import ExtractorTrainer, Subspace
from voxfactor.mixtures import MlAfa, Ubm

COMPONENT_COUNT, DIMENSION, RANK = 1024, 60, 600
SAMPLE_RATE, RECORDING_SECONDS, FRAMES_PER_RECORDING = 8000, 28, 2800
BLOCK_RECORDING_COUNT = 85  # The default `blocks.seconds` divided by RECORDING_SECONDS.
BLOCK_COUNT = 200  # Repetitions of the block in each timed call.
RECORDINGS_PER_SPEAKER, ENROLMENT_RECORDING_COUNT, EVALUATION_SPEAKER_COUNT = 8, 2, 300
NOISE_COPY_COUNT = 3
MEMORY_LIMIT_BYTES = 7 * GIB  # Leaves 1 GiB of an 8 GiB card for the CUDA context.


def synthesise_speaker(speaker_index: int, recording_count: int) -> list[np.ndarray]:
    """Return the samples of each recording of one synthetic speaker."""
    rng = np.random.default_rng(speaker_index)
    voice = Voice.random(rng, "fm"[speaker_index % 2])
    return [voice.speak(RECORDING_SECONDS, SAMPLE_RATE, rng) for _ in range(recording_count)]


def measure_wall_seconds(function: Callable[[], object]) -> float:
    """Return the median wall time of three calls of `function`, after one warm-up call."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def report_difference(name: str, function: Callable[[], np.ndarray]) -> None:
    """Print the norm of the difference between the results of `function` on the GPU and the CPU, over its norm."""
    with use_device("cpu"):
        expected = function()
    print(f"{name}: relative difference {np.linalg.norm(function() - expected) / np.linalg.norm(expected):.1e}")


@use_device("cuda")
def measure_kernels() -> None:
    """Time each kernel from host arrays to host arrays."""
    import torch

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    # Without a limit, PyTorch's allocator keeps every freed block of a large GPU.
    torch.cuda.set_per_process_memory_fraction(min(1.0, MEMORY_LIMIT_BYTES / torch.cuda.mem_get_info()[1]))
    offsets = np.arange(BLOCK_RECORDING_COUNT + 1) * FRAMES_PER_RECORDING
    recordings = (synthesise_speaker(index, 1)[0] for index in range(2 * BLOCK_RECORDING_COUNT))
    frames = np.concatenate([FrontEnd().extract(samples).frames for samples in recordings])
    frames = frames[: offsets[-1]].astype(np.float16)
    ubm = Ubm(model=MlAfa(), components=COMPONENT_COUNT, keep_frames=(1, 1), iterations=(1, 2), refinements=1)
    background = ubm.fit(frames)
    compute_statistics = partial(background.compute_statistics, frames, offsets)
    seconds = measure_wall_seconds(compute_statistics)
    report_target("ML-AFA alignment with statistics, per frame", 1e9 * seconds / len(frames), "ns", maximum=210)

    diagonal = ubm.model_copy(update={"model": Ubm().model}).fit(frames)  # Its statistics have all 60 features.
    batches = [diagonal.compute_statistics(frames, offsets)] * BLOCK_COUNT
    extractor = Subspace.initialise_randomly(COMPONENT_COUNT, DIMENSION, RANK, seed=0).to_extractor()
    accumulate, recording_count = partial(ExtractorTrainer().accumulate, extractor), BLOCK_COUNT * len(offsets[1:])
    seconds = measure_wall_seconds(lambda: extractor.transform_batches(batches))
    report_target("extraction, per recording", 1e6 * seconds / recording_count, "µs", maximum=85)
    seconds = measure_wall_seconds(lambda: accumulate(batches))
    report_target("E-step, per recording", 1e6 * seconds / recording_count, "µs", maximum=100)
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    peak_bytes = total_bytes - free_bytes - torch.cuda.memory_reserved() + torch.cuda.max_memory_reserved()
    report_target("peak GPU memory, with PyTorch's cache and the CUDA context", peak_bytes / GIB, "GiB", maximum=8)

    report_difference("ML-AFA statistics", lambda: compute_statistics()[1])
    report_difference("i-vectors", lambda: extractor.transform(*batches[0]))
    report_difference("E-step", lambda: accumulate(batches[:1]).weighted_second_moments)


def write_speaker(directory: Path, evaluation_count: int, speaker_index: int) -> None:
    """Write one speaker's recordings. The first `evaluation_count` speakers are not for training."""
    for index, samples in enumerate(synthesise_speaker(speaker_index, RECORDINGS_PER_SPEAKER)):
        subset = "enrol" if index < ENROLMENT_RECORDING_COUNT else "test"
        subset = subset if speaker_index < evaluation_count else "train"
        path = directory / subset / f"s{speaker_index}" / f"s{speaker_index}-{index}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_audio(path, samples, SAMPLE_RATE)


def write_workflow(directory: Path, speaker_count: int, evaluation_count: int = EVALUATION_SPEAKER_COUNT) -> Path:
    """Write a corpus with `speaker_count` training speakers and an ML-AFA workflow, and return the workflow's path."""
    with ProcessPoolExecutor() as executor:
        list(executor.map(partial(write_speaker, directory, evaluation_count), range(evaluation_count + speaker_count)))
    catalog = {
        "data": {name: {"kind": "folder", "path": name, "sessions": "per-file"} for name in ("train", "enrol", "test")},
        "trials": {"eval": {"kind": "rule", "enrol": "enrol", "test": "test"}},
    }
    noise = {"kind": "noise", "noise": "crowd", "snr_db": [0, 15]}
    copies = {f"crowd-{index}": noise for index in range(NOISE_COPY_COUNT)}
    workflow = {
        "catalog": "catalog.yaml",
        "report": False,
        "noises": {"crowd": {"kind": "crowd", "data": "train", "voices": 30, "count": 8, "seconds": 60}},
        "copies": copies,
        "lists": {"train": {"data": "train", "copies": ["clean", *copies]}},
        "evaluations": {"eval": {"trials": "eval", "test_copies": ["clean", *copies]}},
        "systems": {"afa": {"ubm": {"components": COMPONENT_COUNT, "model": "ml-afa"}, "extractor": {"rank": RANK}}},
    }
    (directory / "catalog.yaml").write_text(yaml.safe_dump(catalog))
    (directory / "workflow.yaml").write_text(yaml.safe_dump(workflow))
    return directory / "workflow.yaml"


def measure_workflow(workflow: Path, device: str) -> tuple[float, float]:
    """Run `workflow` from an empty store, and return its wall time and its mean EER over the conditions."""
    run_directory = workflow.parent / device
    usage = measure_command([*VOXFACTOR, "run", workflow, "--out", run_directory, "--device", device])
    eer = pl.read_csv(run_directory / "metrics.tsv", separator="\t")["eer_percent"].mean()
    print(f"--device {device}: {usage.wall_seconds:.1f} s, {usage.cpu_seconds:.0f} CPU seconds, mean EER {eer:.5g}")
    shutil.rmtree(run_directory / "store")
    return usage.wall_seconds, eer


def compare_devices(directory: Path, speaker_count: int) -> None:
    """Run one workflow with the GPU, and on all the cores alone."""
    small_workflow = write_workflow(directory / "warm-up", speaker_count=8, evaluation_count=2)
    small_models = ["--set=systems.afa.ubm.components=4", "--set=systems.afa.extractor.rank=4"]
    measure_command([*VOXFACTOR, "run", small_workflow, *small_models], small_workflow.parent)  # Fills Numba's cache.
    workflow = write_workflow(directory, speaker_count)
    os.sync()  # Otherwise the first run would compete with the write-back of the corpus.
    print(f"{speaker_count * RECORDINGS_PER_SPEAKER * (1 + NOISE_COPY_COUNT):,} training recordings, copies included")
    (gpu_seconds, gpu_eer), (cpu_seconds, cpu_eer) = (measure_workflow(workflow, name) for name in ("cuda", "cpu"))
    report_target("whole workflow, speed-up over the cores alone", cpu_seconds / gpu_seconds, "×", minimum=3)
    report_target("relative change in mean EER", 100 * abs(gpu_eer / cpu_eer - 1), "%", maximum=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speakers", type=int, default=1000, help="training speakers; 0 omits the workflow")
    options = parser.parse_args()
    if options.speakers:  # First, because a process cannot fork after it has initialised CUDA.
        with tempfile.TemporaryDirectory() as temporary_directory:
            compare_devices(Path(temporary_directory), options.speakers)
    measure_kernels()
