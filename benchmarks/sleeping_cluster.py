"""The real driver and scheduler, with hundreds of Dask workers whose tasks only sleep.

A few processes host all the workers, and connect to the scheduler over TLS on loopback.
"""

import asyncio
import gc
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import dask
import psutil
from dask.task_spec import TaskRef

from voxfactor.devices import Device
from voxfactor.execution.clusters.base import ClusterContext
from voxfactor.execution.clusters.environment import get_dask_config
from voxfactor.execution.clusters.logs import redirect_dask_logs
from voxfactor.execution.clusters.scheduler import (
    LOOPBACK,
    EmbeddedScheduler,
    create_credentials_directory,
    load_security,
)
from voxfactor.execution.clusters.worker import NonBlockingWorker
from voxfactor.execution.driver import run_steps
from voxfactor.execution.plan import AddTask, GraphBuilder, Step, TaskResult
from voxfactor.execution.progress import open_display
from voxfactor.execution.status import open_status_writer
from voxfactor.serialization import Record
from voxfactor.store import Block

PROCESS_COUNT = 4

EstimateTask = Callable[[Step, str, int, int], tuple[float, float]]
"""Returns the seconds and the result's bytes of a task, from its step, role, index in that role and input count."""


@dataclass(frozen=True)
class _SizedResult(TaskResult):
    """A small result that reports a size, so that the scheduler assigns its dependents as in a real run."""

    size: int = 0

    def __sizeof__(self) -> int:
        return self.size


def sleep_task(seconds: float, result_bytes: float, *unused_arguments: Any) -> TaskResult:
    """Sleep instead of computing. The real function and arguments are passed too, so that they are serialised."""
    time.sleep(seconds)
    return _SizedResult(0.0, seconds, int(result_bytes))


@dataclass(frozen=True)
class _SleepingWork:
    """Builds the graph of `work` with the n-th task's function replaced by `sleep_task(*estimates[n])`."""

    work: GraphBuilder
    estimates: list[tuple[float, float]]

    def add_tasks(self, add_task: AddTask, block: Block[Any], device: Device) -> TaskRef:
        estimates = iter(self.estimates)
        return self.work.add_tasks(
            lambda role, *call: add_task(role, sleep_task, *next(estimates), *call), block, device
        )


def make_sleeping_step(step: Step, estimate_task: EstimateTask) -> Step:
    """Return `step` with the same graph, in which each task sleeps. A constant is unchanged."""
    if isinstance(step.work, Record):
        return step
    estimates, role_counts = [], Counter[str]()

    def record_task(role: str, *call: Any) -> TaskRef:
        input_count = sum(isinstance(argument, TaskRef) for argument in call)
        estimates.append(tuple(estimate_task(step, role, role_counts[role], input_count)))
        role_counts[role] += 1
        return TaskRef(role)

    step.work.add_tasks(record_task, step.block, "cpu")
    return replace(step, work=_SleepingWork(step.work, estimates))


class _SleepingCluster:
    """Implements `Cluster`. The constructor returns once all workers have connected."""

    device: Device = "cpu"

    def __init__(self, worker_count: int, directory: Path, exit_stack: ExitStack) -> None:
        exit_stack.enter_context(redirect_dask_logs(directory / "scheduler.log"))
        credentials_directory = exit_stack.enter_context(create_credentials_directory(directory))
        context = ClusterContext(directory, directory, lambda message: None, is_profiling=False)
        scheduler = EmbeddedScheduler(LOOPBACK, credentials_directory, context, exit_stack)
        self.client, self.dashboard, self._worker_count = scheduler.client, scheduler.dashboard, worker_count
        self._log_path, self.processes = directory / "workers.log", []
        log_file = exit_stack.enter_context(self._log_path.open("wb"))
        for index in range(min(PROCESS_COUNT, worker_count)):
            hosted_count = len(range(index, worker_count, PROCESS_COUNT))
            command = [sys.executable, __file__, credentials_directory, str(scheduler.port), str(hosted_count)]
            self.processes.append(
                exit_stack.enter_context(psutil.Popen(command, stdin=subprocess.PIPE, stderr=log_file))
            )
        while sum(scheduler.worker_tracker.worker_counts.values()) < worker_count:
            self.check_health()
            time.sleep(0.2)

    def count_threads(self) -> int:
        return self._worker_count

    def check_health(self) -> None:
        if any(process.poll() is not None for process in self.processes):
            sys.exit(f"a worker process exited:\n{self._log_path.read_text()[-3000:]}")

    def get_worker_cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)


class SleepingRun(NamedTuple):
    """The measurements of one run, from its first submission to its last result."""

    end_seconds: dict[str, float]  # by stage: when its last step completed
    driver_cpu_seconds: float  # including the scheduler's thread
    worker_cpu_seconds: float


def run_sleeping_steps(steps: Sequence[Step], worker_count: int, directory: Path) -> SleepingRun:
    """Run `steps` as `voxfactor run` does, with its status file and progress display. `directory` receives the logs."""
    with ExitStack() as exit_stack:
        status_writer = exit_stack.enter_context(open_status_writer(directory))
        display = exit_stack.enter_context(open_display(status_writer, quiet=True))
        status_writer.register_steps(steps, steps)
        cluster = _SleepingCluster(worker_count, directory, exit_stack)
        end_seconds = {}

        def record_step(step: Step, result: TaskResult) -> None:
            display.record_step(step, result)
            end_seconds[step.block.stage] = time.perf_counter() - start_time

        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        start_worker_cpu_time = cluster.get_worker_cpu_seconds()
        run_steps(steps, cluster, record_step)
        worker_cpu_seconds = cluster.get_worker_cpu_seconds() - start_worker_cpu_time
        return SleepingRun(end_seconds, time.process_time() - start_cpu_time, worker_cpu_seconds)


async def host_workers(credentials_directory: Path, port: int, worker_count: int) -> None:
    """Run `worker_count` workers until standard input closes."""
    import sleeping_cluster  # noqa: F401 (tasks refer to this module by name)

    import voxfactor.workflow.experiment  # noqa: F401 (the modules of the tasks' arguments)

    dask.config.set(get_dask_config(is_profiling=False))
    # Each worker would sample the same process, at a cost that a real cluster spreads over its nodes.
    dask.config.set({"distributed.admin.system-monitor.interval": "1 hour"})
    security = load_security(credentials_directory)
    workers = []
    for index in range(worker_count):
        worker = NonBlockingWorker(
            f"tls://{LOOPBACK}:{port}",
            name=f"{os.getpid()}-{index}",
            nthreads=1,
            host=LOOPBACK,
            protocol="tls",
            security=security,
            memory_limit=0,
            local_directory=str(credentials_directory),
        )
        workers.append(await worker)
    gc.freeze()  # A full collection would otherwise pause every worker while it scans the objects of all of them.
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(host_workers(Path(sys.argv[1]), *map(int, sys.argv[2:])))
