"""The submission of a run whose driver is in a SLURM job."""

import hashlib
import re
import shlex
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters.base import CREDENTIALS_PREFIX
from voxfactor.execution.clusters.driver_job import IDLE_COUNT_FILE
from voxfactor.execution.clusters.environment import LOGIN_NODE_VARIABLE, SINGLE_THREAD_VARIABLES
from voxfactor.execution.clusters.job_scripts import (
    build_job_script,
    build_step_script,
    build_worker_script,
    format_exports,
    format_python_command,
)
from voxfactor.execution.clusters.profiles import SlurmProfile
from voxfactor.execution.clusters.slurm_commands import JobQueue, RetryPolicy, find_clusters, format_cluster_options

SCRIPT_FILE = "driver.sh"
SUBMIT_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Submission:
    """The job scripts of a run."""

    name: str
    """The job name of each driver job."""
    driver_script: str
    worker_script: str
    """A preview of a worker job, or of a step with `allocation: single`. It has placeholders for names."""
    logs: Path

    def submit(self) -> str:
        """Submit the first driver job, and return its id."""
        policy = RetryPolicy(SUBMIT_TIMEOUT_SECONDS, partial(print, file=sys.stderr))
        queue = JobQueue(self.name, find_clusters(self.driver_script), policy)
        for job in queue.list_active_jobs():
            message = f"this run is already in the queue as job {job.number}; to stop it: {self.format_stop_command()}"
            raise ClusterError("already_submitted", "", message)
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            (self.logs / SCRIPT_FILE).write_text(self.driver_script)
            (self.logs / IDLE_COUNT_FILE).write_text("0")
        except OSError as error:
            raise ClusterError("io_failure", self.logs, f"cannot write the job script: {error.strerror}") from None
        return queue.submit(self.driver_script).number

    def format_stop_command(self) -> str:
        """Return the shell command that cancels the run. `scancel` accepts one cluster at a time."""
        return "; ".join(
            shlex.join(["scancel", *format_cluster_options(cluster), "--name", self.name])
            for cluster in find_clusters(self.driver_script).split(",")
        )


def prepare_submission(
    command: Sequence[str], profile: SlurmProfile, *, run: Path, store: Path, logs: Path
) -> Submission:
    """Return the scripts that repeat `command` until the run finishes. `run`, `store` and `logs` are directories.

    `command` must resume from the blocks in `store`. Nothing is written or submitted.
    """
    run, store, logs = run.resolve(), store.absolute(), logs.absolute()
    run_name = re.sub(r"[^\w.-]+", "_", run.name, flags=re.ASCII)[:32]
    job_name = f"voxfactor-{run_name}-{hashlib.sha256(bytes(run)).hexdigest()[:6]}"
    options = [f"--name={job_name}", f"--run={run}", f"--store={store}", f"--script={logs / SCRIPT_FILE}"]
    credentials_directory = logs / f"{CREDENTIALS_PREFIX}ID"
    if profile.allocation == "single":
        job_profile, extra_memory_bytes = profile, int(profile.driver.memory)
        options.append("--requeue")
        worker_script = build_step_script(profile, credentials_directory, f"--name ID --workers {profile.cores}") + "\n"
    else:
        driver_overrides = {setting: value for setting, value in profile.driver if value is not None}
        job_profile, extra_memory_bytes = profile.model_copy(update=driver_overrides | {"cores": 1, "device": "cpu"}), 0
        worker_script = build_worker_script(
            profile, job_name="voxfactor-worker-ID", credentials_directory=credentials_directory, log_directory=logs
        )
    supervisor_command = format_python_command("driver_job", *options, f"--walltime={job_profile.walltime}")
    driver_script = build_job_script(
        job_profile,
        job_name=job_name,
        log_directory=logs,
        role="driver",
        options=["--requeue", "--open-mode=append"],
        lines=[
            format_exports(SINGLE_THREAD_VARIABLES | {LOGIN_NODE_VARIABLE: socket.gethostname()}),
            f"exec {supervisor_command} -- {shlex.join(command)}",
        ],
        extra_memory_bytes=extra_memory_bytes,
    )
    return Submission(job_name, driver_script, worker_script, logs)
