"""What worker jobs and worker steps share: the interface to the cluster, and the limit on replacements."""

from abc import ABC, abstractmethod
from pathlib import Path

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters.base import ClusterContext
from voxfactor.execution.clusters.logs import format_log_tail
from voxfactor.execution.clusters.profiles import SlurmProfile
from voxfactor.execution.clusters.scheduler import WorkerTracker
from voxfactor.execution.clusters.slurm_commands import OUTAGE_TIMEOUT_SECONDS, RetryPolicy

MAX_RESTARTS_WITHOUT_PROGRESS = 4
"""How many replacements per member of the pool are allowed while no task finishes."""


class WorkerPool(ABC):
    """A fixed number of SLURM jobs or steps that run workers. A member's name is the prefix of its workers' names."""

    member_type: str
    """The word for a member in messages: "job" or "step"."""
    size: int
    worker_count: int

    def __init__(
        self, profile: SlurmProfile, context: ClusterContext, credentials_directory: Path, tracker: WorkerTracker
    ) -> None:
        self._profile, self._context = profile, context
        self._credentials_directory, self._tracker = credentials_directory, tracker
        self._losses_without_progress = self._finished_task_count = 0
        self._last_warning = ""
        self.retry_policy = RetryPolicy(OUTAGE_TIMEOUT_SECONDS, self._warn_once)

    @abstractmethod
    def start(self) -> None:
        """Start the first members."""

    @abstractmethod
    def poll(self) -> bool:
        """Replace lost members, and return whether any was started. Raise ClusterError if they cannot run workers."""

    @abstractmethod
    def stop(self) -> None:
        """End all members."""

    def get_log_path(self, name: str) -> Path:
        """Return the path of a member's log."""
        return self._context.log_directory / f"worker-{name}.log"

    def make_error(self, code: str, name: str, reason: str) -> ClusterError:
        """Return an error about a member, which ends with the last lines of its log."""
        return ClusterError(
            code, f"worker {self.member_type} {name}", f"{reason}. {format_log_tail(self.get_log_path(name))}"
        )

    def _record_loss(self, name: str, reason: str) -> None:
        if self._finished_task_count != self._tracker.finished_task_count:
            self._finished_task_count, self._losses_without_progress = self._tracker.finished_task_count, 0
        self._losses_without_progress += 1
        if self._losses_without_progress > MAX_RESTARTS_WITHOUT_PROGRESS * self.size:
            raise self.make_error(
                "no_progress",
                name,
                f"{reason}, and no task has finished in the last {self._losses_without_progress} {self.member_type}s; "
                'they may need a longer "walltime" or more "memory"',
            )
        self._context.notify(f"Worker {self.member_type} {name} {reason}; replacing it")

    def _make_start_timeout_error(self, name: str) -> ClusterError:
        reason = f'has not connected in {self._profile.start_timeout:g} s ("start_timeout")'
        return self.make_error("start_timeout", name, reason)

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            self._last_warning = message
            self._context.notify(message)

    def _has_workers(self) -> bool:
        return any(self._tracker.worker_counts.values())
