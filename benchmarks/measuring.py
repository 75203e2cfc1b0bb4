"""Functions for all benchmarks: locating the corpus, and measuring the time and memory of commands and functions."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

GIB = 2**30
VOXFACTOR = [sys.executable, "-m", "voxfactor"]


@dataclass(frozen=True)
class ResourceUsage:
    """The time, peak memory and output of one command."""

    cpu_seconds: float  # of the command and all its descendants
    wall_seconds: float
    parent_peak_bytes: int  # resident memory of the command's process
    child_peak_bytes: int  # resident memory of its largest descendant
    output: str = ""

    @property
    def peak_bytes(self) -> int:
        """The peak resident memory of the largest process."""
        return max(self.parent_peak_bytes, self.child_peak_bytes)


def get_corpus_directory() -> Path:
    """Return the directory that VOXFACTOR_CORPUS names, or exit if it is unset."""
    return Path(os.environ.get("VOXFACTOR_CORPUS") or sys.exit("set VOXFACTOR_CORPUS to the prepared corpus"))


def write_subset(source: Path, target: Path, utterances: Sequence[str]) -> None:
    """Write a Kaldi data directory `target` that contains only `utterances` of `source`."""
    target.mkdir(parents=True)
    selected_names = set(utterances)
    for name in ("wav.scp", "utt2spk", "utt2session", "text", "spk2gender"):
        lines = (source / name).read_text().splitlines(keepends=True)
        selected_lines = (line for line in lines if name.startswith("spk") or line.split()[0] in selected_names)
        (target / name).write_text("".join(selected_lines))


def measure_command(
    command: Sequence[object],
    directory: Path | None = None,
    environment: dict[str, str] | None = None,
    stop_text: str | None = None,
) -> ResourceUsage:
    """Run `command` in `directory` and return its resource usage. Exit with its output if it fails.

    The command receives SIGTERM once its output contains `stop_text`.
    """
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process_environment = os.environ | (environment or {})
        process = psutil.Popen(
            list(map(str, command)), cwd=directory, env=process_environment, stdout=output, stderr=subprocess.STDOUT
        )
        peaks, stop_event = [0, 0], threading.Event()

        def poll_memory() -> None:
            while not stop_event.wait(0.05):
                with suppress(psutil.Error):
                    peaks[0] = max(peaks[0], process.memory_info().rss)
                    peaks[1] = max([peaks[1], *(child.memory_info().rss for child in process.children(recursive=True))])
                    if stop_text and stop_text.encode() in os.pread(output.fileno(), 1 << 16, 0):
                        process.terminate()
                        return

        threading.Thread(target=poll_memory, daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start
        stop_event.set()
        output.seek(0)
        output_text = output.read().decode()
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output_text[-3000:]}")
    return ResourceUsage(usage.ru_utime + usage.ru_stime, wall_seconds, *peaks, output_text)


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the minimum CPU time of `repeat_count` calls of `function`."""
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def report_target(
    name: str, value: float, unit: str, *, minimum: float | None = None, maximum: float | None = None
) -> None:
    """Print `value`, and whether it meets its target: either `minimum` or `maximum`."""
    is_met = value >= minimum if maximum is None else value <= maximum
    target = f"at least {minimum:g}" if maximum is None else f"at most {maximum:g}"
    print(f"{name:58}{value:8.2f} {unit:4} {target:14} {'met' if is_met else 'MISSED'}", flush=True)
