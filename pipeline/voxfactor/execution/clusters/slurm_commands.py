"""Calls of `sbatch`, `squeue`, `scancel` and `scontrol`. All of them retry, through `run_command`."""

import argparse
import math
import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters.profiles import parse_duration

COMMAND_TIMEOUT_SECONDS = 120
OUTAGE_TIMEOUT_SECONDS = 1800
"""How long SLURM may be unavailable to a run that cannot continue without it."""
FIRST_RETRY_DELAY_SECONDS = 0.5
MAX_RETRY_DELAY_SECONDS = 15
MAX_REJECTED_ATTEMPTS = 3
"""The attempts at a command whose error is not in `_OUTAGE_MESSAGE`, and so is probably permanent."""
FINAL_STATES = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)

_OUTAGE_MESSAGE = re.compile(
    "unable to contact|timed out|zero bytes|connection|temporarily|try again|standby mode|authentication|munge", re.I
)
_SQUEUE_FIELDS = ("JobID", "Cluster", "State", "TimeLeft", "PreemptTime", "RestartCnt", "NodeList", "Reason", "Name")
_IGNORED_VARIABLES = re.compile(
    # Defaults that would hide jobs, make a command interactive or blocking, or break a job's log or environment.
    r"(SQUEUE|SCANCEL|SCONTROL|SRUN)_.*|SBATCH_(ARRAY_INX|ERROR|EXPORT|WAIT)|SLURM_(CLUSTERS|TIME_FORMAT)"
    # Properties of the enclosing job or step, which a new one would inherit.
    r"|SLURM_(NPROCS|NTASKS.*|(CPUS|MEM|TRES)_PER_.*|GPUS.*|(CPU|MEM|GPU)_BIND.*|DISTRIBUTION|RESTART_COUNT)"
)


class JobId(NamedTuple):
    """A job's id, which is unique only within its cluster. `cluster` is empty for the default cluster."""

    number: str
    cluster: str = ""


@dataclass(frozen=True)
class JobStatus:
    """One row of `squeue` output. The defaults describe a job that `squeue` no longer lists."""

    state: str = "UNKNOWN"
    time_left: str = "INVALID"
    preempt_time: str = "N/A"
    restart_count: str = ""
    node_list: str = ""
    reason: str = "None"
    name: str = ""

    @property
    def has_ended(self) -> bool:
        """Whether the job is in a final state."""
        return self.state in FINAL_STATES or self.state == "UNKNOWN"

    @property
    def is_preempted(self) -> bool:
        """Whether SLURM has selected the job for pre-emption. Its state shows this only once its processes exit."""
        return self.preempt_time[:1].isdigit()

    @property
    def seconds_left(self) -> float | None:
        """The remaining wall time: infinite if the job has no limit, and None if SLURM does not know it."""
        try:
            return math.inf if self.time_left == "UNLIMITED" else parse_duration(self.time_left)
        except ValueError:
            return None


@dataclass(frozen=True)
class RetryPolicy:
    """Commands are retried for `timeout_seconds`, or until `stop_event` is set. `notify` receives the first failure."""

    timeout_seconds: float
    notify: Callable[[str], None]
    stop_event: threading.Event = field(default_factory=threading.Event)


def run_command(
    command: Sequence[str], policy: RetryPolicy, *, stdin: str = "", recover: Callable[[], str | None] = lambda: None
) -> str:
    """Return the output of a SLURM command, retrying with exponential backoff.

    A command can take effect although it fails, if only the reply is lost. So `recover` is called before each retry,
    and any output that it returns is used instead.
    """
    deadline, delay, rejection_count = time.monotonic() + policy.timeout_seconds, FIRST_RETRY_DELAY_SECONDS, 0
    while True:
        try:
            return _run_once(command, stdin)
        except ClusterError as error:
            rejection_count += not _OUTAGE_MESSAGE.search(str(error))
            is_final = rejection_count == MAX_REJECTED_ATTEMPTS or time.monotonic() + delay > deadline
            if is_final or error.code != "slurm_failure":
                raise
            if delay == FIRST_RETRY_DELAY_SECONDS and not rejection_count:
                policy.notify(f"{error}; retrying")
            if policy.stop_event.wait(delay):
                raise
        if (output := recover()) is not None:
            return output
        delay = min(2 * delay, MAX_RETRY_DELAY_SECONDS)


def _run_once(command: Sequence[str], stdin: str) -> str:
    try:
        result = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            env=get_command_environment(),
            timeout=COMMAND_TIMEOUT_SECONDS,
            start_new_session=True,  # A second Ctrl-C must not interrupt `scancel`.
        )
    except FileNotFoundError:
        message = f"{command[0]} is not on PATH; run this on a login node of a SLURM cluster"
        raise ClusterError("missing_dependency", "", message) from None
    except subprocess.TimeoutExpired:
        raise ClusterError("slurm_failure", "", f"{command[0]} timed out after {COMMAND_TIMEOUT_SECONDS} s") from None
    if result.returncode:
        raise ClusterError("slurm_failure", "", f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def get_command_environment() -> dict[str, str]:
    """Return the environment for SLURM's commands."""
    return {name: value for name, value in os.environ.items() if not _IGNORED_VARIABLES.fullmatch(name)}


def parse_directives(script: str) -> list[str]:
    """Return the `#SBATCH` lines of a script's header as command-line arguments."""
    header = takewhile(lambda line: line.startswith("#"), script.splitlines())
    directives = (line.removeprefix("#SBATCH") for line in header if line.startswith("#SBATCH"))
    return [argument for directive in directives for argument in shlex.split(directive, comments=True)]


def find_clusters(script: str) -> str:
    """Return the value of `--clusters` that `sbatch` would use for `script`, or "" for the default cluster."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-M", "--clusters", "--cluster", nargs="?")
    clusters = parser.parse_known_args(parse_directives(script))[0].clusters
    return clusters or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS", "")


def format_cluster_options(clusters: str) -> list[str]:
    """Return the options that direct a command to `clusters`, which is "" for the default cluster."""
    return [f"--clusters={clusters}"] if clusters else []


class JobQueue:
    """This user's jobs named `job_name`, or all of them if it is None. `clusters` is as `find_clusters` returns it."""

    def __init__(self, job_name: str | None, clusters: str, policy: RetryPolicy) -> None:
        self.policy = policy
        self._job_name, self._clusters = job_name, clusters
        self._polled_clusters = {clusters}
        self._known_jobs: set[JobId] | None = None

    def submit(self, script: str, *options: str) -> JobId:
        """Submit one job. If an attempt that seemed to fail has queued a job, no second job remains."""
        known_jobs = set(self.list_jobs()) if self._known_jobs is None else self._known_jobs
        has_retried = False

        def find_accepted_job() -> str | None:
            nonlocal has_retried
            has_retried = True
            # SLURM lists some rejected jobs too, as FAILED.
            return next((";".join(job) for job in self.list_active_jobs() if job not in known_jobs), None)

        # SBATCH_* variables override a script's directives, but not the command line.
        command = ["sbatch", *parse_directives(script), "--parsable", f"--job-name={self._job_name}"]
        command += [*format_cluster_options(self._clusters), *options]
        output = run_command(command, self.policy, stdin=script, recover=find_accepted_job)
        job = JobId(*output.splitlines()[-1].split(";", 1))  # A site's wrapper may print other lines first.
        if not self._clusters:
            self._polled_clusters.add(job.cluster)  # A wrapper may also choose the cluster.
        if has_retried:  # A busy controller may have accepted an earlier attempt after `find_accepted_job` looked.
            self.cancel([other for other in self.list_active_jobs() if other not in known_jobs | {job}])
        self._known_jobs = {job, *(self._known_jobs or ())}
        return job

    def list_jobs(self) -> dict[JobId, JobStatus]:
        """Return the jobs, including those that ended within the last `MinJobAge` seconds."""
        command = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}"]
        command += [f"--Format={':|,'.join(_SQUEUE_FIELDS)}:"]
        command += [f"--name={self._job_name}"] if self._job_name else []
        jobs = {}
        for clusters in self._polled_clusters:
            for line in run_command([*command, *format_cluster_options(clusters)], self.policy).splitlines():
                if len(values := line.split("|", len(_SQUEUE_FIELDS) - 1)) == len(_SQUEUE_FIELDS):  # Not a heading.
                    number, cluster, *status = map(str.strip, values)
                    jobs[JobId(number, cluster if clusters else "")] = JobStatus(*status)
        self._known_jobs = {*jobs, *(self._known_jobs or ())}
        return jobs

    def list_active_jobs(self) -> dict[JobId, JobStatus]:
        """Return the jobs that have not ended."""
        return {job: status for job, status in self.list_jobs().items() if not status.has_ended}

    def get_status(self, job_number: str) -> JobStatus:
        """Return the status of one job of a single cluster."""
        return next((status for job, status in self.list_jobs().items() if job.number == job_number), JobStatus())

    def cancel(self, jobs: Sequence[JobId]) -> None:
        """Cancel `jobs`. Those that have already ended are ignored."""
        for cluster in {job.cluster for job in jobs}:
            numbers = [job.number for job in jobs if job.cluster == cluster]
            run_command(["scancel", "--quiet", *format_cluster_options(cluster), *numbers], self.policy)

    def requeue(self, job_number: str, restart_count: str) -> None:
        """Return a job of a single cluster to the queue, unless it has been requeued since `restart_count`."""

        def find_requeued_job() -> str | None:
            return job_number if self.get_status(job_number).restart_count not in (restart_count, "") else None

        command = ["scontrol", *format_cluster_options(self._clusters), "requeue", job_number]
        run_command(command, self.policy, recover=find_requeued_job)
