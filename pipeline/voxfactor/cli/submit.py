"""The command that submits a run to SLURM."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import voxfactor
from voxfactor.cli.options import DeviceOption, Json, Out, Overrides, PerformanceReport, StoreDirectory, Workflow
from voxfactor.cli.printing import print_json


def submit(
    workflow: Workflow,
    cluster: Annotated[Path, typer.Option(help="A SLURM profile.", show_default=False)],
    out: Out = None,
    store: StoreDirectory = None,
    overrides: Overrides = None,
    device: DeviceOption = None,
    performance_report: PerformanceReport = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the job scripts, and submit nothing.")] = False,
    json: Json = False,
) -> None:
    """Run on SLURM, with the driver in a batch job too."""
    result = voxfactor.submit(
        workflow,
        out,
        cluster=cluster,
        store=store,
        overrides=overrides or (),
        device=device,
        performance_report=performance_report,
        dry_run=dry_run,
    )
    submission = result.submission
    if json:
        print_json({"folder": result.directory, "job": result.job_id, **vars(submission)})
    elif result.job_id is None:
        print(
            f"# The driver's job\n{submission.driver_script}\n# The workers\n{submission.worker_script}",
            end="",
        )
    else:
        run_argument = shlex.quote(str(result.directory))
        print(f"Submitted job {result.job_id}.")
        print(f"  Its log: {submission.logs}/driver-{result.job_id}.log")
        print(f"  Its progress and dashboard URL, once it has started: voxfactor status {run_argument}")
        print(f"  To stop it: {submission.format_stop_command()}")
