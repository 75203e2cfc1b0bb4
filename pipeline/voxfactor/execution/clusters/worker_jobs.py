"""Workers in SLURM jobs that the driver submits.

dask-jobqueue's `SLURMCluster` neither replaces a cancelled job nor detects one that exits before it connects, so the
driver polls the queue itself.
"""

import hashlib
import secrets
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters.base import ClusterContext
from voxfactor.execution.clusters.job_scripts import build_worker_script
from voxfactor.execution.clusters.profiles import SlurmProfile
from voxfactor.execution.clusters.scheduler import WorkerTracker
from voxfactor.execution.clusters.slurm_commands import (
    OUTAGE_TIMEOUT_SECONDS,
    JobId,
    JobQueue,
    JobStatus,
    RetryPolicy,
    find_clusters,
)
from voxfactor.execution.clusters.worker_pool import WorkerPool

RETRYABLE_STATES = frozenset({"CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "UNKNOWN"})
"""The ends that may not be the job's own fault. Under a short `MinJobAge`, any end can be UNKNOWN."""
CANCEL_TIMEOUT_SECONDS = 20


@dataclass
class _Job:
    last_healthy_time: float  # When the job was last pending or had connected workers.
    is_pending: bool = True


class WorkerJobs(WorkerPool):
    """Maintains `profile.jobs` jobs of one node, or with `allocation: single` one job of as many nodes."""

    member_type = "job"

    def __init__(
        self, profile: SlurmProfile, context: ClusterContext, credentials_directory: Path, tracker: WorkerTracker
    ) -> None:
        super().__init__(profile, context, credentials_directory, tracker)
        self.size = 1 if profile.allocation == "single" else profile.jobs
        self.worker_count = profile.jobs * profile.cores
        run_hash = hashlib.sha256(bytes(context.log_directory.resolve())).hexdigest()[:12]
        self._run_prefix = f"voxfactor-worker-{run_hash}-"
        self._job_name = self._run_prefix + secrets.token_hex(3)
        self._jobs: dict[JobId, _Job] = {}
        self._submission_count = 0
        self._last_healthy_time = time.monotonic()
        self._last_queue_summary = ""
        self._clusters = find_clusters(self._build_script())
        self._queue = JobQueue(self._job_name, self._clusters, self.retry_policy)

    def start(self) -> None:
        """Cancel any jobs of this run's earlier drivers, which may have died with their nodes, and submit new jobs."""
        user_queue = JobQueue(None, self._clusters, self.retry_policy)
        active_jobs = user_queue.list_active_jobs()
        user_queue.cancel([job for job, status in active_jobs.items() if status.name.startswith(self._run_prefix)])
        self._submit_missing_jobs()

    def poll(self) -> bool:
        submission_count = self._submission_count
        try:
            statuses = self._queue.list_jobs()
            for job_id in list(self._jobs):
                self._update_job(job_id, statuses.get(job_id, JobStatus()))
            self._report_pending_jobs(statuses)
            # An untracked job has lost its workers, or was queued by an `sbatch` that seemed to fail.
            active_jobs = (job for job, status in statuses.items() if not status.has_ended)
            self._queue.cancel([job for job in active_jobs if job not in self._jobs])
            self._submit_missing_jobs()
        except ClusterError as error:
            if error.code != "slurm_failure":
                raise
            self._handle_command_error(error)
        return self._submission_count > submission_count

    def stop(self) -> None:
        self._queue.policy = RetryPolicy(CANCEL_TIMEOUT_SECONDS, self._warn_once)
        try:
            self._queue.cancel(list(self._queue.list_active_jobs()))
        except ClusterError as error:
            if self._jobs:
                self._context.notify(f"{error}; the jobs named {self._job_name} will exit without the scheduler")

    def _build_script(self) -> str:
        return build_worker_script(
            self._profile,
            job_name=self._job_name,
            credentials_directory=self._credentials_directory,
            log_directory=self._context.log_directory,
            job_index=self._submission_count,
        )

    def _submit_missing_jobs(self) -> None:
        pending_count = sum(job.is_pending for job in self._jobs.values())
        for _ in range(min(self.size - len(self._jobs), self._profile.max_queued - pending_count)):
            if self.retry_policy.stop_event.is_set():
                break
            try:
                job_id = self._queue.submit(self._build_script())
            except ClusterError as error:
                if not self._jobs:
                    raise
                self._handle_command_error(error)  # The likely cause is a limit on the user's job count.
                break
            self._jobs[job_id] = _Job(last_healthy_time=time.monotonic())
            self._submission_count += 1

    def _update_job(self, job_id: JobId, status: JobStatus) -> None:
        job, name, now = self._jobs[job_id], job_id.number, time.monotonic()
        worker_count = self._tracker.worker_counts.get(name)  # None if the job has never connected.
        job.is_pending = status.state == "PENDING"
        if status.has_ended:
            reason = "left the queue" if status.state == "UNKNOWN" else f"ended ({status.state})"
            if worker_count is None and status.state not in RETRYABLE_STATES and not status.is_preempted:
                raise self.make_error("worker_failed", name, f"{reason} before its workers connected")
            del self._jobs[job_id]
            self._record_loss(name, "reached its wall time" if status.state == "COMPLETED" else reason)
        elif worker_count or status.state not in ("RUNNING", "COMPLETING"):
            job.last_healthy_time = self._last_healthy_time = now
        elif now - job.last_healthy_time > self._profile.start_timeout:
            if worker_count is None and status.state == "RUNNING":
                raise self._make_start_timeout_error(name)
            del self._jobs[job_id]
            self._record_loss(name, "has lost its workers")

    def _report_pending_jobs(self, statuses: dict[JobId, JobStatus]) -> None:
        reasons = Counter(statuses[job_id].reason for job_id, job in self._jobs.items() if job.is_pending)
        del reasons["None"]  # SLURM has not considered the job yet.
        queue_summary = ", ".join(f"{count} for {reason}" for reason, count in sorted(reasons.items()))
        if queue_summary and queue_summary != self._last_queue_summary:
            self._context.notify(f"Worker jobs are waiting in the queue: {queue_summary}")
        self._last_queue_summary = queue_summary

    def _handle_command_error(self, error: ClusterError) -> None:
        """Report a SLURM command that failed after its retries, since outages and job limits are temporary.

        Re-raise `error` if no job has been pending or connected for OUTAGE_TIMEOUT_SECONDS.
        """
        if self._has_workers():
            self._last_healthy_time = time.monotonic()
        if time.monotonic() - self._last_healthy_time > OUTAGE_TIMEOUT_SECONDS:
            raise error
        if not self.retry_policy.stop_event.is_set():
            self._warn_once(f"{error}; retrying later")
