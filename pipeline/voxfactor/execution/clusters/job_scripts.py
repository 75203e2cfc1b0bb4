"""The scripts of SLURM jobs and job steps.

A profile's `setup` lines are shell code. Every other value from the user is quoted.
"""

import math
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from voxfactor.errors import SettingsError
from voxfactor.execution.clusters.environment import WORKER_VARIABLES
from voxfactor.execution.clusters.profiles import SlurmProfile

SRUN_COMMAND = ("srun", "--overlap", "--mem=0", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--input=none")
"""Starts a step that shares all the job's memory and GPUs on its nodes, whatever the site's defaults."""

_JOBQUEUE_OPTION_NAMES = {"--ntasks": "-n", "--time": "-t"}
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def build_worker_script(
    profile: SlurmProfile, *, job_name: str, credentials_directory: Path, log_directory: Path, job_index: int = 0
) -> str:
    """Return the script of a run's worker job. `job_index` counts the worker jobs submitted before it.

    The workers retire shortly before the wall time, and transfer their results to other workers. Each job retires
    earlier by a different fraction of 10% of the wall time, so that jobs that started together do not exit together.
    """
    seconds = 60 * profile.walltime
    lifetime = seconds - min(max(seconds / 20, 10), 120) - (job_index * _GOLDEN_RATIO % 1) * seconds / 10
    seconds_left = f'"$(({lifetime:.0f} - SECONDS))"'
    if profile.allocation == "single":
        options = '--name "$SLURM_JOB_ID" --lifetime "$(($1 - SECONDS))"'
        command = [*SRUN_COMMAND, "--kill-on-bad-exit", "--wait=0", f"--cpus-per-task={profile.cores}"]
        command += ["bash", "-c", build_step_script(profile, credentials_directory, options), "bash"]
        lines = [f"exec {shlex.join(command)} {seconds_left}"]
    else:
        lines = _format_worker_lines(credentials_directory, f'--name "$SLURM_JOB_ID" --lifetime {seconds_left}')
    return build_job_script(
        profile, job_name=job_name, log_directory=log_directory, role="worker", options=["--no-requeue"], lines=lines
    )


def build_step_script(profile: SlurmProfile, credentials_directory: Path, worker_options: str) -> str:
    """Return the script that `srun` runs on each node. `worker_options` is shell code."""
    return "\n".join([*profile.setup, *_format_worker_lines(credentials_directory, worker_options)])


def _format_worker_lines(credentials_directory: Path, worker_options: str) -> list[str]:
    command = format_python_command("worker", credentials_directory)
    return [format_exports(WORKER_VARIABLES), f"exec {command} {worker_options}"]


def build_job_script(
    profile: SlurmProfile,
    *,
    job_name: str,
    log_directory: Path,
    role: str,
    options: Sequence[str],
    lines: Sequence[str],
    extra_memory_bytes: int = 0,
) -> str:
    """Return dask-jobqueue's header for `profile`, its `setup` lines, then `lines`. The log is `role-JOB.log`.

    `options` are further options of sbatch, which the profile can omit or override.
    """
    from dask_jobqueue.slurm import SLURMJob

    omitted_options = {_JOBQUEUE_OPTION_NAMES.get(option, option) for option in profile.omit_directives}
    directives = [f'--output="{_escape_log_directory(log_directory)}/{role}-%j.log"']
    directives += [option for option in options if option not in omitted_options]
    directives += [f"--qos={profile.qos}"] if profile.qos else []
    if profile.device == "cuda" and "--gres" not in omitted_options:
        directives.append(f"--gres=gpu:{profile.gpus}")
    if profile.allocation == "single":
        omitted_options.add("-n")
        directives += [f"--nodes={profile.jobs}", "--ntasks-per-node=1"]
    memory_bytes = profile.cores * profile.memory + extra_memory_bytes
    job = SLURMJob(
        job_name=job_name,
        queue=profile.partition,
        account=profile.account,
        cores=profile.cores,
        processes=profile.cores,
        memory=memory_bytes,
        job_cpu=profile.cores,
        job_mem=f"{math.ceil(memory_bytes / 2**20)}M",
        walltime=f"{profile.walltime // 60}:{profile.walltime % 60:02}:00",
        log_directory=None,
        job_directives_skip=[f"#SBATCH {option}" for option in omitted_options],
        job_extra_directives=[*directives, *profile.directives],
    )
    return "\n".join(["#!/usr/bin/env bash", job.job_header, *profile.setup, *lines, ""])


def format_exports(variables: Mapping[str, str]) -> str:
    """Return a shell command that exports `variables`."""
    return shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])


def format_python_command(module: str, *arguments: str | Path) -> str:
    """Return a shell command that runs a module of this package with the current interpreter."""
    return shlex.join([sys.executable, "-P", "-m", f"{__package__}.{module}", *map(str, arguments)])


def _escape_log_directory(log_directory: Path) -> str:
    """Return the path as literal text for a double-quoted filename pattern in a directive."""
    path = str(log_directory)
    if "\\" in path or not path.isprintable():
        message = "SLURM cannot log to a path with a backslash or a line break; choose another --out"
        raise SettingsError("invalid_value", repr(path), message)
    return path.replace("%", "%%").replace('"', '\\"')
