"""The node process, which supervises the workers of one machine or one SLURM job until the driver exits.

It imports the libraries once and forks each worker, so a worker starts, or restarts after a crash, in a few
milliseconds. A Dask nanny would import them twice per worker, and would run the user's script again.
"""

import argparse
import asyncio
import gc
import json
import logging
import math
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Self

import dask
from distributed import Worker

from voxfactor.devices import GPU_THREAD_COUNT, Device, check_device, select_gpu
from voxfactor.errors import ClusterError, StoreError
from voxfactor.execution.clusters.base import GPU_RESOURCE
from voxfactor.execution.clusters.environment import (
    CONNECTION_TIMEOUT_SECONDS,
    check_worker_environment,
    extend_search_path,
    get_dask_config,
)
from voxfactor.execution.clusters.logs import LOG_FORMAT
from voxfactor.execution.clusters.profiles import get_interface_address
from voxfactor.execution.clusters.scheduler import load_security
from voxfactor.files import write_text_atomically

logger = logging.getLogger("voxfactor.node")

CONFIG_FILE = "workers.json"
FAILURE_FILE = "node-failure.json"
CONNECT_TIMEOUT_SECONDS = 30
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
"""The signals on which a node cleans up and exits. `srun` forwards only the second."""
START_FAILURE_STATUS = 70
"""The exit status of a worker that failed before it could accept tasks."""


@dataclass(frozen=True)
class WorkerConfig:
    """The settings that the driver passes to each node, in a file in the credentials directory."""

    host: str
    port: int
    worker_count: int
    memory_bytes: int
    """The memory limit of each worker."""
    search_path: list[str]
    is_profiling: bool
    device: Device = "cpu"
    gpu_count: int = 0
    """The number of workers that each own one GPU."""
    interface: str | None = None
    scratch_directory: str | None = None
    store_marker: str | None = None
    """If set, the node checks this file, `versions` and `audio_paths` with `check_worker_environment`."""
    versions: dict[str, str] = field(default_factory=dict)
    audio_paths: list[str] = field(default_factory=list)
    connection_timeout: int = CONNECTION_TIMEOUT_SECONDS

    @property
    def address(self) -> str:
        """The scheduler's address."""
        return f"tls://{self.host}:{self.port}"

    @property
    def gpu_thread_count(self) -> int:
        """The thread count of a GPU's worker. Each thread replaces one worker, up to half of `worker_count`."""
        return max(1, min(GPU_THREAD_COUNT, self.worker_count // (2 * max(1, self.gpu_count))))

    @property
    def process_count(self) -> int:
        """The number of worker processes, which have `worker_count` threads in total."""
        return self.worker_count - self.gpu_count * (self.gpu_thread_count - 1)

    def write(self, directory: Path) -> None:
        """Write these settings to CONFIG_FILE in `directory`."""
        (directory / CONFIG_FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the settings that `write` wrote to `directory`."""
        return cls(**json.loads((directory / CONFIG_FILE).read_text()))


@dataclass(frozen=True)
class NodeFailure:
    """Why a node cannot run workers. It reaches the driver in a file, since SLURM may not keep the job's status."""

    name: str
    code: str
    message: str

    def write(self, directory: Path) -> None:
        """Write this failure to FAILURE_FILE in `directory`, unless the driver has removed that directory."""
        if directory.exists():
            with suppress(StoreError):
                write_text_atomically(directory / FAILURE_FILE, json.dumps(asdict(self)))

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return a failure that `write` wrote to `directory`, or None."""
        try:
            return cls(**json.loads((directory / FAILURE_FILE).read_text()))
        except OSError:
            return None


class NonBlockingWorker(Worker):
    """A worker that closes without waiting for its running task, whose result would never be collected."""

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        """Open no HTTP port. The scheduler's dashboard gets its data from the workers over TLS."""

    async def close(self, *args: Any, **kwargs: Any) -> Any:
        kwargs["executor_wait"] = False
        return await super().close(*args, **kwargs)


class Node:
    """Forks and restarts workers named `name-HOST-PID-N`. The parameters are the arguments of `main`."""

    def __init__(
        self,
        credentials_directory: Path,
        name: str,
        lifetime_seconds: float,
        has_parent_pipe: bool,
        worker_count: int | None,
    ) -> None:
        self._credentials_directory, self._name = credentials_directory, name
        self._deadline = time.monotonic() + lifetime_seconds
        self._parent_pipes = [sys.stdin.fileno()] if has_parent_pipe else []
        try:
            self._config = WorkerConfig.read(credentials_directory)
        except OSError:
            raise ClusterError(
                "file_not_found",
                credentials_directory,
                f"{socket.gethostname()} cannot read this directory; unless the run has ended, put the run directory "
                "on a file system that every node shares",
            ) from None
        self._config = replace(self._config, worker_count=worker_count or self._config.worker_count)
        self._security = load_security(credentials_directory)
        self._workers: dict[int, BaseProcess] = {}  # By process sentinel.
        self._slots: dict[int, int] = {}  # By process sentinel. The worker in slot i < `gpu_count` owns GPU i.
        self._fork_count = 0

    def prepare(self) -> None:
        """Check this node's environment and its route to the scheduler, and import the libraries that workers share."""
        config = self._config
        extend_search_path(config.search_path)
        if config.store_marker:
            self._check_environment(Path(config.store_marker))
        if error := self._probe_scheduler():
            if self._parent_pipes:  # On the driver's machine, the only possible cause is that the driver has exited.
                self._remove_driver_files()
            raise ClusterError(
                "connection_failed",
                "",
                f"{socket.gethostname()} cannot reach the scheduler at {config.address} ({error}); set the profile's "
                '"interface" to a network that the nodes share, or use `voxfactor submit`',
            )
        self._host = get_interface_address(config.interface) if config.interface else self._local_address
        dask.config.set(get_dask_config(is_profiling=config.is_profiling, connection_timeout=config.connection_timeout))
        gc.disable()  # Imports create little garbage.
        import_libraries()
        gc.freeze()  # Otherwise each worker's collector would write to, and so copy, all inherited pages.
        gc.enable()

    def _check_environment(self, store_marker: Path) -> None:
        config = self._config
        try:
            check_worker_environment(store_marker, config.versions, config.audio_paths)
            if config.gpu_count:  # In a child process, since CUDA does not survive a fork.
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
                    executor.submit(check_device, config.device, config.gpu_count).result()
        except ClusterError as error:
            NodeFailure(self._name, error.code, str(error)).write(self._credentials_directory)
            raise

    def serve(self) -> None:
        """Start the workers and replace those that exit, until the driver exits or the lifetime expires."""
        scratch_directory = _create_scratch_directory(self._config.scratch_directory)
        try:
            for slot in range(self._config.process_count):
                self._start_worker(slot, scratch_directory)
            while self._workers:
                for sentinel in wait([*self._parent_pipes, *self._workers]):
                    if sentinel in self._parent_pipes:
                        return self._remove_driver_files()
                    slot = self._slots.pop(sentinel)  # type: ignore[arg-type]
                    exit_status = self._reap_worker(sentinel)  # type: ignore[arg-type]
                    if not self._is_scheduler_alive():
                        return self._remove_driver_files()
                    if exit_status == START_FAILURE_STATUS:
                        raise ClusterError("worker_failed", "", "a worker could not start; the cause is logged above")
                    if time.monotonic() < self._deadline:
                        self._start_worker(slot, scratch_directory)
            logger.info("Exiting before the wall time")
        finally:
            for worker in self._workers.values():
                worker.kill()
            for worker in self._workers.values():
                worker.join()
            shutil.rmtree(scratch_directory, ignore_errors=True)

    def _start_worker(self, slot: int, scratch_directory: Path) -> None:
        self._fork_count += 1
        arguments = f"{self._name}-{socket.gethostname()}-{os.getpid()}-{self._fork_count}", slot, scratch_directory
        worker = multiprocessing.get_context("fork").Process(target=self._run_worker_process, args=arguments)
        worker.start()
        self._workers[worker.sentinel], self._slots[worker.sentinel] = worker, slot

    def _reap_worker(self, sentinel: int) -> int | None:
        worker = self._workers.pop(sentinel)
        worker.join()
        logger.info("Worker process %s exited with status %s", worker.pid, worker.exitcode)
        return worker.exitcode

    def _is_scheduler_alive(self) -> bool:
        """Return False if the scheduler's port is closed. Raise ClusterError for any other connection failure."""
        error = self._probe_scheduler()
        if error and not isinstance(error, ConnectionRefusedError):
            raise ClusterError(
                "scheduler_lost", self._config.address, f"lost the connection to the scheduler ({error})"
            )
        return error is None

    def _probe_scheduler(self) -> OSError | None:
        try:
            with socket.create_connection((self._config.host, self._config.port), CONNECT_TIMEOUT_SECONDS) as probe:
                self._local_address: str = probe.getsockname()[0]
        except OSError as error:
            return error
        return None

    def _remove_driver_files(self) -> None:
        """Remove what a killed driver could not. Without the credentials, queued jobs exit as soon as they start."""
        logger.info("The driver has exited")
        shutil.rmtree(self._credentials_directory, ignore_errors=True)
        if self._config.store_marker:
            Path(self._config.store_marker).unlink(missing_ok=True)

    def _run_worker_process(self, name: str, slot: int, scratch_directory: Path) -> None:
        for stop_signal in STOP_SIGNALS:
            signal.signal(stop_signal, signal.SIG_DFL)
        os.environ["TMPDIR"] = tempfile.tempdir = str(scratch_directory)
        asyncio.run(self._run_worker(name, slot, scratch_directory))

    async def _run_worker(self, name: str, slot: int, scratch_directory: Path) -> None:
        owns_gpu = slot < self._config.gpu_count
        thread_count = self._config.gpu_thread_count if owns_gpu else 1
        try:
            if owns_gpu:
                select_gpu(slot)
                check_device(self._config.device)  # Imports PyTorch while the other workers compute features.
            worker = await NonBlockingWorker(
                self._config.address,
                name=name,
                nthreads=thread_count,
                resources={GPU_RESOURCE: 1} if owns_gpu else None,
                host=self._host,
                protocol="tls",
                security=self._security,
                memory_limit=thread_count * self._config.memory_bytes,
                local_directory=str(scratch_directory),
                death_timeout=4 * CONNECT_TIMEOUT_SECONDS,
                lifetime=max(1, self._deadline - time.monotonic()) if math.isfinite(self._deadline) else None,
            )
        except Exception:
            logger.exception("Worker %s could not start", name)
            os._exit(START_FAILURE_STATUS)
        await worker.finished()
        os._exit(0)  # A normal exit would join the task's thread.


def import_libraries() -> None:
    """Import the libraries that every worker needs, except polars, whose threads would not survive a fork."""
    import numcodecs  # noqa: F401
    import scipy.linalg  # noqa: F401

    import voxfactor.features
    import voxfactor.ivectors
    import voxfactor.mixtures  # noqa: F401
    from voxfactor.jit import jit

    jit(_load_numba)()


def _load_numba() -> None:
    """An empty kernel. Numba imports most of its modules on the first call of a compiled function."""


def _create_scratch_directory(parent: str | None) -> Path:
    if parent is not None:
        parent = os.path.expandvars(parent)
        if "$" in parent:
            message = f"{parent} contains a variable that is not set in the job; set it, or correct the profile"
            raise ClusterError("missing_variable", "scratch", message)
    try:
        if parent is not None:
            Path(parent).mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="voxfactor-", dir=parent))
    except OSError as error:
        message = f'{error}; set the profile\'s "scratch" to a directory that each node can write to'
        raise ClusterError("io_failure", "", message) from None


def main() -> int:
    """Run a node with the command-line arguments, and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument("credentials_directory", type=Path, help="the directory of the TLS key and the worker configuration")
    add_argument("--name", required=True, help="the prefix of the workers' names")
    add_argument(
        "--lifetime", dest="lifetime_seconds", type=float, default=math.inf, help="seconds until workers retire"
    )
    add_argument("--workers", dest="worker_count", type=int, help="overrides the configuration's worker count")
    add_argument("--parent-pipe", dest="has_parent_pipe", action="store_true", help="exit when standard input closes")
    arguments = parser.parse_args()
    logging.basicConfig(format=LOG_FORMAT)
    logger.setLevel(logging.INFO)
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda signal_number, frame: sys.exit(128 + signal_number))
    try:
        node = Node(**vars(arguments))
        node.prepare()
        node.serve()
    except ClusterError as error:
        logger.error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # Interpreter finalisation would take 0.1 s.
