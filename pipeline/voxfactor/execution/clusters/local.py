"""A cluster of worker processes on the driver's machine."""

import signal
from contextlib import ExitStack

from distributed import Scheduler, SchedulerPlugin

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters.base import ClusterContext
from voxfactor.execution.clusters.environment import get_search_path
from voxfactor.execution.clusters.logs import format_log_tail
from voxfactor.execution.clusters.node_process import acquire_node
from voxfactor.execution.clusters.profiles import LocalProfile
from voxfactor.execution.clusters.scheduler import LOOPBACK, EmbeddedScheduler, create_credentials_directory
from voxfactor.execution.clusters.worker import WorkerConfig

MAX_NODE_STARTS = 20
_BATCH_INTERVAL_SECONDS = 0.001


class _BatchIntervalPlugin(SchedulerPlugin):
    """Shortens the intervals of 5 to 10 ms in which Dask collects messages. Each sequential step waits for several."""

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        scheduler.stream_comms[worker].interval = _BATCH_INTERVAL_SECONDS


class LocalCluster:
    """One node process and its workers. They exit when the pipe from the driver closes, whatever the cause."""

    def __init__(self, profile: LocalProfile, context: ClusterContext, exit_stack: ExitStack) -> None:
        self._node = acquire_node()  # Its imports overlap the start of the scheduler.
        exit_stack.callback(self._stop_node)
        self._credentials_directory = exit_stack.enter_context(create_credentials_directory(None))
        scheduler = EmbeddedScheduler(LOOPBACK, self._credentials_directory, context, exit_stack)
        self.client = scheduler.client
        self.client.scheduler_comm.interval = _BATCH_INTERVAL_SECONDS
        self.client.register_plugin(_BatchIntervalPlugin())
        self.dashboard: str | None = scheduler.dashboard
        self.device = profile.device
        self._config = WorkerConfig(
            host=LOOPBACK,
            port=scheduler.port,
            worker_count=profile.get_worker_count(),
            memory_bytes=profile.get_worker_memory(),
            search_path=get_search_path(),
            is_profiling=context.is_profiling,
            device=profile.device,
            gpu_count=profile.get_gpu_count(),
            scratch_directory=str(self._credentials_directory),  # Removed with the key, even if the node is killed.
        )
        self._config.write(self._credentials_directory)
        self._log_path = context.log_directory / "workers.log"
        self._start_count = 0
        self._start_workers()
        exit_stack.callback(self._stop_node)  # Again, so that the node stops before the scheduler does.

    def count_threads(self) -> int:
        """Return the number of workers, each of which has one thread."""
        return self._config.worker_count

    def check_health(self) -> None:
        """Restart the node process if a signal killed it. Raise ClusterError if it exited by itself."""
        exit_status = self._node.process.poll()
        if exit_status is None:
            return
        was_killed = exit_status < 0 or exit_status == 128 + signal.SIGTERM
        if not was_killed or self._start_count == MAX_NODE_STARTS:
            message = f"the local workers exited with status {exit_status}. {format_log_tail(self._log_path)}"
            raise ClusterError("worker_failed", "", message)
        self._stop_node()
        self._node = acquire_node()
        self._start_workers()

    def _start_workers(self) -> None:
        self._start_count += 1
        self._log_path.touch()
        arguments = [str(self._credentials_directory), "--name", f"local{self._start_count}", "--parent-pipe"]
        self._node.serve(arguments, self._log_path)

    def _stop_node(self) -> None:
        self._node.stop()
