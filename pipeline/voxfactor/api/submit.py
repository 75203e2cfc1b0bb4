"""The `submit` command: run a workflow with its driver in a SLURM job."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from voxfactor.api.paths import PathLike, resolve_run_directory, resolve_store_directory
from voxfactor.api.run import plan_and_validate
from voxfactor.code_policy import apply_code_policy
from voxfactor.devices import Device
from voxfactor.errors import SettingsError
from voxfactor.execution.clusters import SlurmProfile, choose_profile
from voxfactor.execution.clusters.submission import Submission, prepare_submission
from voxfactor.store import Store
from voxfactor.workflow.loading import Overrides, load_workflow


@dataclass(frozen=True)
class SubmitResult:
    """The job scripts of a run, and the job that was queued."""

    directory: Path
    """The run directory."""
    submission: Submission
    job_id: str | None
    """The ID of the driver's first job. None for a dry run."""


def submit(
    workflow: PathLike,
    out: PathLike | None = None,
    *,
    cluster: PathLike,
    store: PathLike | None = None,
    overrides: Overrides = (),
    device: Device | None = None,
    performance_report: bool = False,
    dry_run: bool = False,
) -> SubmitResult:
    """Queue `run` as a chain of SLURM jobs, and return without waiting. The start-up checks of `run` apply first.

    Parameters
    ----------
    workflow : str or Path
        The workflow file.
    out : str or Path, optional
        The run directory. The default is `runs/NAME` for the workflow `NAME.yaml`.
    cluster : str or Path
        A cluster profile of kind "slurm".
    store : str or Path, optional
        The store directory. The default is `store` inside the run directory.
    overrides : sequence of str, or mapping
        Settings to override, as `"name=value"` strings or as values by dotted name.
    device : {"cpu", "cuda", "numpy"}, optional
        The device for UBMs, i-vector extractors and neural embedders. The default is the profile's, or "cpu".
    performance_report : bool
        Whether to save Dask's performance report as performance.html in the run directory.
    dry_run : bool
        Whether only to prepare the job scripts. This needs neither SLURM nor the data, and executes no custom model.

    Returns
    -------
    SubmitResult
        The run directory, the job scripts and the job ID.
    """
    profile = choose_profile(Path(cluster), device=device)
    if not isinstance(profile, SlurmProfile):
        message = 'submitting needs a profile of kind "slurm"; use `voxfactor run` with this one'
        raise SettingsError("invalid_value", cluster, message)
    directory = resolve_run_directory(workflow, out)
    block_store = Store(resolve_store_directory(directory, store))
    if isinstance(overrides, Mapping):
        overrides = [f"{name}={json.dumps(value, default=str)}" for name, value in overrides.items()]

    command = [sys.executable, "-P", "-m", "voxfactor", "run", str(Path(workflow).absolute())]
    command += [f"--out={directory.absolute()}", f"--store={block_store.directory}"]
    command += [f"--cluster={Path(cluster).absolute()}", *(f"--set={text}" for text in overrides)]
    if device is not None:
        command.append(f"--device={device}")
    if performance_report:
        command.append("--performance-report")
    submission = prepare_submission(
        command, profile, run=directory, store=block_store.directory, logs=directory / "logs"
    )
    if dry_run:
        with apply_code_policy(allow_code=False):
            load_workflow(Path(workflow), overrides)
        return SubmitResult(directory, submission, None)

    plan_and_validate(Path(workflow), overrides, directory, block_store, profile)
    return SubmitResult(directory, submission, submission.submit())
