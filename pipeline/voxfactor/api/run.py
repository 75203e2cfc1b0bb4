"""The `run` command: compute the blocks that the store lacks, and write the results."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import polars as pl

from voxfactor.api.check import require_no_errors
from voxfactor.api.paths import PathLike, resolve_run_directory, resolve_store_directory
from voxfactor.api.report import write_report
from voxfactor.devices import Device, check_device
from voxfactor.errors import NoSpaceError, StoreError
from voxfactor.execution.clusters import Allocation, Cluster, LocalProfile, Profile, choose_profile, open_cluster
from voxfactor.execution.clusters.node_process import preload_node
from voxfactor.execution.driver import make_bad_audio_error, run_steps
from voxfactor.execution.estimates import check_resources
from voxfactor.execution.keys import compute_key
from voxfactor.execution.progress import ProgressDisplay, open_display
from voxfactor.execution.status import RunStatus, StatusWriter, open_status_writer
from voxfactor.io.scores import write_scores
from voxfactor.io.tables import write_table
from voxfactor.io.trial_keys import write_key
from voxfactor.io.trials import Trials
from voxfactor.neural.graph import CUDA_PROVIDER, check_provider
from voxfactor.reporting.results import build_metrics_table, read_system_metrics
from voxfactor.stages.audio_sample import sample_audio_paths
from voxfactor.stages.scores import ScoreBlocks
from voxfactor.store import CorruptBlockError, Store
from voxfactor.store.rows import concatenate_arrays
from voxfactor.workflow.experiment import Experiment, plan_experiment
from voxfactor.workflow.loading import Overrides
from voxfactor.workflow.manifest import Manifest
from voxfactor.workflow.run_directory import check_run_directory, record_start, request_removed_features, stage_settings
from voxfactor.workflow.run_outputs import (
    METRICS_FILE,
    PERFORMANCE_FILE,
    REPORT_FILE,
    get_key_file,
    get_score_file,
    list_outputs,
    update_outputs,
)

_MAX_RECOMPUTATIONS_PER_BLOCK = 3
_NO_SPACE_HINT = "`voxfactor clean` lists removable files. Then run the same command again; finished work is kept"


@dataclass(frozen=True)
class RunResult:
    """The result of a finished run."""

    directory: Path
    """The run directory."""
    metrics: pl.DataFrame
    """The content of metrics.tsv: one row for each system, evaluation and condition."""
    skipped: dict[str, str]
    """The reason for each utterance that was skipped."""


def run(
    workflow: PathLike,
    out: PathLike | None = None,
    *,
    store: PathLike | None = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: PathLike | None = None,
    scheduler: str | None = None,
    device: Device | None = None,
    performance_report: bool = False,
    quiet: bool = False,
) -> RunResult:
    """Train, score and report a workflow. Stored blocks are reused, and no cluster starts if none is missing.

    Parameters
    ----------
    workflow : str or Path
        The workflow file.
    out : str or Path, optional
        The run directory. The default is `runs/NAME` for the workflow `NAME.yaml`.
    store : str or Path, optional
        The store directory, which runs can share. The default is `store` inside the run directory.
    overrides : sequence of str, or mapping
        Settings to override, as `"name=value"` strings or as values by dotted name.
    workers : int, optional
        The number of local worker processes. By default, one runs on each core of this machine, or of every node
        if this process is in a SLURM allocation of several nodes.
    cluster : str or Path, optional
        A cluster profile.
    scheduler : str, optional
        The address or the scheduler file of a running Dask scheduler.
    device : {"cpu", "cuda", "numpy"}, optional
        The device for UBMs, i-vector extractors and neural embedders. The default is the profile's, or "cpu".
    performance_report : bool
        Whether to save Dask's performance report as performance.html in the run directory.
    quiet : bool
        Whether to suppress progress output.

    Returns
    -------
    RunResult
        The run directory, the table of metrics, and the skipped utterances.
    """
    directory = resolve_run_directory(workflow, out)
    block_store = Store(resolve_store_directory(directory, store))
    profile_path = None if cluster is None else Path(cluster)
    profile = choose_profile(profile_path, workers, scheduler, device, allocation=Allocation.from_environment())
    if isinstance(profile, LocalProfile):  # Other clusters check their own machines.
        check_device(profile.device, profile.gpus)
    with ExitStack() as stack:
        if isinstance(profile, LocalProfile) and not any(block_store.list_files()):
            stack.enter_context(preload_node())  # An empty store needs workers, whose imports overlap planning.
        experiment = plan_and_validate(Path(workflow), overrides, directory, block_store, profile)
        manifest = Manifest.from_experiment(experiment, directory)
        status_writer = stack.enter_context(open_status_writer(directory))
        block_store.create()
        record_start(manifest, directory, block_store, status_writer.status)
        display = stack.enter_context(open_display(status_writer, quiet=quiet))

        @cache
        def get_cluster() -> Cluster:
            running_cluster = stack.enter_context(
                open_cluster(
                    profile,
                    store=block_store.directory,
                    logs=directory / "logs",
                    notify=display.log_message,
                    performance_report=directory / PERFORMANCE_FILE if performance_report else None,
                    audio_paths=_sample_remote_audio(experiment, profile),
                )
            )
            status_writer.status.dashboard = running_cluster.dashboard
            return running_cluster

        corruption_counts: Counter[str] = Counter()
        while True:
            try:
                _compute_missing_steps(experiment, directory, get_cluster, status_writer, display)
                return _write_outputs(experiment, manifest, directory, status_writer.status)
            except CorruptBlockError as error:
                corruption_counts[error.path] += 1
                if corruption_counts[error.path] > _MAX_RECOMPUTATIONS_PER_BLOCK:
                    message = "is damaged each time it is computed; check that disk"
                    raise StoreError("corrupt_file", error.path, message) from None
                status_writer.record_failure(f"{error.path} was missing or damaged, and is recomputed")
            except NoSpaceError as error:
                raise NoSpaceError.from_problems(
                    replace(problem, message=f"{problem.message}. {_NO_SPACE_HINT}") for problem in error.problems
                ) from None


def plan_and_validate(
    workflow: Path, overrides: Overrides, run_directory: Path, store: Store, profile: Profile
) -> Experiment:
    """Plan a run, and raise any error that can be detected before it starts. Only the store's caches are written."""
    experiment = plan_experiment(workflow, overrides, store, checkpoint_hashes=True)
    check_run_directory(run_directory, workflow, store, Manifest.from_experiment(experiment, run_directory))
    experiment = request_removed_features(experiment, run_directory)
    if experiment.audio_problems and experiment.workflow.bad_audio == "stop":
        raise make_bad_audio_error(experiment.audio_problems)
    missing_steps = experiment.plan.get_missing_steps(experiment.get_target_blocks())
    check_resources(missing_steps, store, profile, experiment.get_temporary_blocks(run_directory).get_removable_sizes())
    if profile.device == "cuda" and any(step.uses_device and step.reads_audio for step in missing_steps):
        check_provider(CUDA_PROVIDER)  # Only ONNX embedders read audio on a GPU's worker.
    require_no_errors(experiment)
    experiment.context.prober.save_cache()
    return experiment


def _sample_remote_audio(experiment: Experiment, profile: Profile) -> list[str]:
    """Return the recordings that a worker on another machine checks when it joins."""
    if isinstance(profile, LocalProfile):
        return []
    return sample_audio_paths(experiment.plan.get_missing_steps(experiment.get_target_blocks()))


def _compute_missing_steps(
    experiment: Experiment,
    directory: Path,
    get_cluster: Callable[[], Cluster],
    status_writer: StatusWriter,
    display: ProgressDisplay,
) -> None:
    steps = experiment.plan.get_missing_steps(experiment.get_target_blocks())
    status_writer.register_steps(experiment.plan.steps.values(), steps)
    display.set_step_count(len(steps))
    display.log_message(f"{len(steps):,} of {len(experiment.plan.steps):,} steps to compute")
    if steps:
        run_steps(steps, get_cluster(), display.record_step, experiment.get_temporary_blocks(directory))
    status_writer.save()


def _write_outputs(experiment: Experiment, manifest: Manifest, directory: Path, status: RunStatus) -> RunResult:
    """Replace the result in `directory` with that of `experiment`, atomically."""
    store, manifest_json = experiment.plan.store, manifest.model_dump_json()
    metrics = build_metrics_table(read_system_metrics(manifest, store))
    skipped: dict[str, str] = {}
    for warnings in (block.read() for block in experiment.warnings):
        skipped |= dict(zip(warnings.utterance[warnings.left_out], warnings.notice[warnings.left_out], strict=True))
    with update_outputs(directory) as update:
        update.remove_stale_outputs(list_outputs(manifest))
        stage_settings(update, manifest)
        for name, evaluation in experiment.evaluations.items():
            trials_key = compute_key([evaluation.trial_blocks, evaluation.trials.models, evaluation.trials.tests])[0]
            if name in manifest.key_files:
                update.update_file(get_key_file(name), trials_key, partial(write_key, trials=evaluation.trials))
            for system, result in experiment.results.items():
                write = partial(_write_score_file, evaluation.trials, result.scores[name])
                update.update_file(get_score_file(system, name), [trials_key, result.scores[name]], write)
        update.update_file(METRICS_FILE, manifest_json, lambda path: write_table(path, metrics))
        if manifest.report:
            cpu_seconds = [float(group.cpu_seconds) for group in status.activities.values()]
            update.update_file(
                REPORT_FILE, [manifest_json, cpu_seconds], partial(write_report, manifest, store, status)
            )
    experiment.get_temporary_blocks(directory).finish_run(experiment.plan.steps)
    return RunResult(directory, metrics, skipped)


def _write_score_file(trials: Trials, blocks: ScoreBlocks, path: Path) -> None:
    write_scores(path, trials, concatenate_arrays(blocks, "scores"))
