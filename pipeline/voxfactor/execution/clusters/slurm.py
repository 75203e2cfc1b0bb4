"""A cluster of workers on the nodes of a SLURM site."""

import socket
import threading
from contextlib import ExitStack

from voxfactor.execution.clusters.allocation import Allocation
from voxfactor.execution.clusters.base import ClusterContext
from voxfactor.execution.clusters.environment import create_store_marker, get_environment_versions, get_search_path
from voxfactor.execution.clusters.profiles import SlurmProfile, get_interface_address
from voxfactor.execution.clusters.scheduler import (
    ALL_INTERFACES,
    EmbeddedScheduler,
    create_credentials_directory,
    remove_stale_credentials,
)
from voxfactor.execution.clusters.worker import NodeFailure, WorkerConfig
from voxfactor.execution.clusters.worker_jobs import WorkerJobs
from voxfactor.execution.clusters.worker_pool import WorkerPool
from voxfactor.execution.clusters.worker_steps import WorkerSteps

FIRST_POLL_DELAY_SECONDS = 1.0


class SlurmCluster:
    """Maintains workers for the duration of the run: in the enclosing allocation, or in jobs that it submits.

    SLURM is polled on a thread, so the driver keeps its workers busy while the controller is unavailable.
    """

    def __init__(self, profile: SlurmProfile, context: ClusterContext, exit_stack: ExitStack) -> None:
        interface = profile.driver.interface or profile.interface
        host = get_interface_address(interface) if interface else None
        remove_stale_credentials(context.log_directory)  # A run directory has one driver at a time.
        self._credentials_directory = exit_stack.enter_context(create_credentials_directory(context.log_directory))
        store_marker = exit_stack.enter_context(create_store_marker(context.store_directory))
        scheduler = EmbeddedScheduler(
            host or ALL_INTERFACES, self._credentials_directory, context, exit_stack, profile.connection_timeout
        )
        self.client = scheduler.client
        self.dashboard: str | None = scheduler.dashboard
        self.device = profile.device
        WorkerConfig(
            host=host or socket.gethostname(),
            port=scheduler.port,
            worker_count=profile.cores,
            memory_bytes=profile.get_worker_memory(),
            search_path=get_search_path(),
            is_profiling=context.is_profiling,
            device=profile.device,
            gpu_count=profile.get_gpu_count(),
            interface=profile.interface,
            scratch_directory=profile.scratch,
            store_marker=str(store_marker),
            versions=get_environment_versions(),
            audio_paths=list(context.audio_paths),
            connection_timeout=profile.connection_timeout,
        ).write(self._credentials_directory)

        arguments = profile, context, self._credentials_directory, scheduler.worker_tracker
        allocation = Allocation.from_environment() if profile.allocation == "single" else None
        self._pool: WorkerPool = WorkerSteps(*arguments, allocation) if allocation else WorkerJobs(*arguments)
        exit_stack.callback(self._pool.stop)
        self._pool.start()

        self._error: Exception | None = None
        thread = threading.Thread(target=self._poll_until_stopped, args=[profile.poll_interval], daemon=True)
        thread.start()
        exit_stack.callback(thread.join)
        exit_stack.callback(self._pool.retry_policy.stop_event.set)

    def count_threads(self) -> int:
        """Return the number of workers that the run requests, each of which has one thread."""
        return self._pool.worker_count

    def check_health(self) -> None:
        """Raise ClusterError if the nodes cannot run workers."""
        if self._error:
            raise self._error

    def _poll_until_stopped(self, poll_interval: float) -> None:
        delay = FIRST_POLL_DELAY_SECONDS
        try:
            while not self._pool.retry_policy.stop_event.wait(min(delay, poll_interval)):
                try:
                    has_new_members = self._pool.poll()
                finally:  # A node's own report explains more than the end of its job does.
                    self._check_node_failure()
                # Exponential backoff, capped at poll_interval, limits the load on slurmctld.
                delay = FIRST_POLL_DELAY_SECONDS if has_new_members else min(2 * delay, poll_interval)
        except Exception as error:
            self._error = error

    def _check_node_failure(self) -> None:
        if failure := NodeFailure.read(self._credentials_directory):
            raise self._pool.make_error(failure.code, failure.name, failure.message)
