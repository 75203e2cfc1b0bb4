"""The program of the driver's job, which runs the driver and queues the job that resumes it.

A driver that finishes or fails, or whose job is cancelled, has no successor. One that runs out of time or is killed has
one, unless MAX_IDLE_JOBS consecutive jobs have stored no block. SLURM itself requeues a job whose node fails, and
under `PreemptMode=REQUEUE` one that is pre-empted. Under `PreemptMode=CANCEL` this program requeues it.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from voxfactor.errors import ClusterError, VoxfactorError
from voxfactor.execution.clusters.base import ignore_signals, raise_on_sigterm
from voxfactor.execution.clusters.slurm_commands import (
    OUTAGE_TIMEOUT_SECONDS,
    JobQueue,
    JobStatus,
    RetryPolicy,
    find_clusters,
)
from voxfactor.execution.status import record_next_job
from voxfactor.store import Store

MAX_IDLE_JOBS = 3
IDLE_COUNT_FILE = "idle-jobs"
"""A file beside the script, with the number of consecutive jobs that have stored no block."""
TERMINATED_STATUS = 128 + signal.SIGTERM
STOP_TIMEOUT_SECONDS = 20
TIME_LEFT_TIMEOUT_SECONDS = 15


@dataclass
class DriverSupervisor:
    """Runs a driver inside its job. The fields are the command-line arguments of `main`."""

    command: Sequence[str]
    job_name: str
    run_directory: Path
    store_directory: Path
    script_path: Path
    walltime_minutes: int
    prefers_new_job: bool

    def __post_init__(self) -> None:
        self._job_number = os.environ["SLURM_JOB_ID"]
        self._restart_count = os.environ.get("SLURM_RESTART_COUNT", "0")
        self._script = self.script_path.read_text()
        self._driver: subprocess.Popen[bytes] | None = None
        # A dependency, or a job's number, is valid in one cluster only.
        self._cluster = os.environ["SLURM_CLUSTER_NAME"] if find_clusters(self._script) else ""
        self._queue = self._open_queue(OUTAGE_TIMEOUT_SECONDS)

    def run(self) -> int:
        """Run the driver until shortly before the wall time, queue any successor, and return the exit status."""
        try:
            with raise_on_sigterm():
                return self._run_driver()
        except KeyboardInterrupt:  # SLURM is ending the job, and allows `KillWait` seconds for that.
            with ignore_signals():
                return self._finish_terminated_job(self._queue.get_status(self._job_number))
        finally:
            self._stop_driver(STOP_TIMEOUT_SECONDS)

    def _run_driver(self) -> int:
        initial_blocks = Store(self.store_directory).list_blocks()
        self._driver = driver = subprocess.Popen(self.command)
        seconds_left = self._get_seconds_left()
        margin_seconds = min(max(seconds_left / 10, 20), 300)
        has_timed_out = False
        try:
            driver.wait(seconds_left - margin_seconds)
        except subprocess.TimeoutExpired:
            has_timed_out = True
            self._stop_driver(margin_seconds / 2)
        if driver.returncode == 0:
            return 0
        status = self._queue.get_status(self._job_number)
        if status.state not in ("RUNNING", "UNKNOWN") or status.is_preempted or self._is_requeued(status):
            with ignore_signals():  # The driver, or its workers, got SLURM's signal first.
                return self._finish_terminated_job(status)
        if driver.returncode > 0 and not has_timed_out:
            return driver.returncode
        self._count_idle_job(has_new_blocks=bool(Store(self.store_directory).list_blocks() - initial_blocks))
        cause = f"The driver was killed by signal {-driver.returncode}"
        self._queue_successor("The wall time is nearly over" if has_timed_out else cause, self.prefers_new_job)
        return 0

    def _open_queue(self, timeout_seconds: float) -> JobQueue:
        return JobQueue(self.job_name, self._cluster, RetryPolicy(timeout_seconds, _print_message))

    def _get_seconds_left(self) -> float:
        """Return the remaining wall time according to SLURM, or according to the profile if SLURM does not say."""
        with suppress(ClusterError):
            status = self._open_queue(TIME_LEFT_TIMEOUT_SECONDS).get_status(self._job_number)
            if status.seconds_left is not None:
                return status.seconds_left
        return 60 * self.walltime_minutes - (time.time() - psutil.Process().create_time())  # The script ran `exec`.

    def _is_requeued(self, status: JobStatus) -> bool:
        return status.restart_count not in (self._restart_count, "")

    def _finish_terminated_job(self, status: JobStatus) -> int:
        if status.is_preempted and not self._is_requeued(status):
            self._queue_successor("The job was pre-empted", prefers_new_job=False)
        elif self._is_requeued(status):
            self._announce_successor("SLURM has requeued the job", self._job_number)
        return TERMINATED_STATUS

    def _count_idle_job(self, *, has_new_blocks: bool) -> None:
        idle_count_path = self.script_path.with_name(IDLE_COUNT_FILE)
        idle_job_count = 0 if has_new_blocks else int(idle_count_path.read_text()) + 1
        if idle_job_count >= MAX_IDLE_JOBS:
            raise ClusterError(
                "no_progress",
                "",
                f"{idle_job_count} consecutive driver jobs have stored no block, so no more are submitted; "
                'increase "walltime" or "memory" for the driver in the profile, and submit the run again',
            )
        idle_count_path.write_text(str(idle_job_count))

    def _queue_successor(self, cause: str, prefers_new_job: bool) -> None:
        """Submit a new job or requeue this one. If the site refuses the preferred way, try the other."""
        methods = self._submit_job, self._requeue_job
        first, second = methods if prefers_new_job else reversed(methods)
        try:
            first(cause)
        except ClusterError as error:
            _print_message(str(error))
            second(cause)

    def _submit_job(self, cause: str) -> None:
        job = self._queue.submit(self._script, f"--dependency=afterany:{self._job_number}")
        self._announce_successor(cause, job.number)

    def _requeue_job(self, cause: str) -> None:
        with ignore_signals():  # SLURM sends SIGTERM to the job that it requeues.
            self._queue.requeue(self._job_number, self._restart_count)
            self._announce_successor(cause, self._job_number)

    def _announce_successor(self, cause: str, job_number: str) -> None:
        _print_message(f"{cause}; job {job_number} resumes the run")
        self._stop_driver(STOP_TIMEOUT_SECONDS)
        record_next_job(self.run_directory, job_number)

    def _stop_driver(self, timeout: float) -> None:
        """Send SIGTERM, so that the driver ends its workers, and SIGKILL after `timeout` seconds."""
        if self._driver is None:
            return
        with ignore_signals():
            self._driver.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._driver.wait(timeout)
            self._driver.kill()
            self._driver.wait()


def _print_message(message: str) -> None:
    print(message, flush=True)


def main() -> int:
    """Run a `DriverSupervisor` with the command-line arguments, and return the job's exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_option = partial(parser.add_argument, required=True)
    add_option("--name", dest="job_name", help="the name of this job and of the next")
    add_option("--run", dest="run_directory", type=Path, help="the run directory, whose status records the next job")
    add_option("--store", dest="store_directory", type=Path, help="the store in which new blocks indicate progress")
    add_option("--script", dest="script_path", type=Path, help="this job's script")
    add_option("--walltime", dest="walltime_minutes", type=int, help="the wall time that the job requested")
    parser.add_argument("--requeue", dest="prefers_new_job", action="store_false", help="resume by requeueing")
    parser.add_argument("command", nargs="+", help="the driver's command")
    try:
        return DriverSupervisor(**vars(parser.parse_args())).run()
    except VoxfactorError as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
