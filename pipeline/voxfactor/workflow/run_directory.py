"""The state of a run directory: the workflow that it belongs to, and any unfinished rerun."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import yaml
from pydantic import BaseModel, ValidationError

from voxfactor.errors import StoreError, format_list
from voxfactor.execution.status import RunStatus, StepGroup
from voxfactor.files import write_text_atomically
from voxfactor.store import Store
from voxfactor.workflow.experiment import Experiment
from voxfactor.workflow.manifest import MANIFEST_FILE, Manifest, NewerManifestError
from voxfactor.workflow.run_outputs import (
    METRICS_FILE,
    PERFORMANCE_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
    OutputUpdate,
    has_result,
    list_outputs,
    list_recorded_outputs,
    update_outputs,
)

_RERUN_FILE = ".rerun.json"


class Rerun(BaseModel):
    """A run that has started in a directory with a finished result, and has not yet replaced that result."""

    manifest: Manifest
    result_step_groups: dict[str, StepGroup]
    """The step groups of the finished result, which its report shows. status.json has those of the rerun."""


def read_rerun(directory: Path) -> Rerun | None:
    """Return the unfinished rerun in `directory`, or None if there is no readable record of one."""
    with suppress(OSError, ValidationError):
        return Rerun.model_validate_json((directory / _RERUN_FILE).read_bytes())
    return None


def read_block_names(directory: Path) -> set[str]:
    """Return the names of the blocks of the directory's result and of its unfinished rerun.

    Temporary blocks are included only until the run has finished.
    """
    manifests = _read_manifests(directory)
    names = {name for manifest in manifests for name in manifest.get_block_names()}
    if manifests and has_result(directory) and not (directory / _RERUN_FILE).exists():
        return names - manifests[0].get_temporary_block_names()
    return names


def request_removed_features(experiment: Experiment, directory: Path) -> Experiment:
    """Return `experiment`, with its features as targets if it keeps them and the run in `directory` did not."""
    if not experiment.workflow.keep_features:
        return experiment
    were_removed = any(manifest.get_temporary_block_names() for manifest in _read_manifests(directory))
    return replace(experiment, restores_features=were_removed)


def register_run_blocks(directory: Path, store: Store) -> None:
    """Register the blocks of `read_block_names` in `store`, which protects them from `clean`."""
    store.register_run(directory, map(store.get_block, sorted(read_block_names(directory))))


def record_start(manifest: Manifest, directory: Path, store: Store, previous_status: RunStatus) -> None:
    """Record the settings of a starting run and register its blocks. A finished result keeps its files and blocks."""
    if not _read_manifests(directory):
        store.detach_run(directory)
    with update_outputs(directory) as update:
        if has_result(directory):
            previous_rerun = read_rerun(directory)
            step_groups = previous_rerun.result_step_groups if previous_rerun else previous_status.activities
            rerun = Rerun(manifest=manifest, result_step_groups=step_groups)
            write_text_atomically(update.transaction.stage_file(_RERUN_FILE), rerun.model_dump_json())
        else:
            stage_settings(update, manifest)
    register_run_blocks(directory, store)


def stage_settings(update: OutputUpdate, manifest: Manifest) -> None:
    """Stage run.json and settings.yaml for `manifest`, and the removal of the record of a rerun."""
    settings = yaml.safe_dump(manifest.settings, sort_keys=False, allow_unicode=True)
    update.update_file(MANIFEST_FILE, manifest.model_dump_json(), manifest.save)
    update.update_file(SETTINGS_FILE, settings, partial(write_text_atomically, text=settings))
    update.transaction.remove_file(_RERUN_FILE)


def check_run_directory(directory: Path, workflow: Path, store: Store, manifest: Manifest | None = None) -> None:
    """Raise if running `workflow` in `directory` would replace another workflow's run, or a file that no run wrote.

    `manifest` is that of the new run, if it has been planned.
    """
    previous_manifests = _read_manifests(directory)
    if previous_manifests and not any(
        _is_same_workflow(previous, directory, workflow, store) or _is_renamed_workflow(previous, manifest)
        for previous in previous_manifests
    ):
        previous = previous_manifests[0]
        raise StoreError(
            "workflow_mismatch",
            directory,
            f"contains the run of {previous.workflow}, which a run of {workflow} would replace; choose "
            f"another --out. To reuse that run's blocks, add --store {directory / previous.store}",
        )
    names = list_outputs(manifest) if manifest else {MANIFEST_FILE, SETTINGS_FILE, METRICS_FILE, REPORT_FILE}
    if not previous_manifests and not (directory / ".lock").exists():
        names |= {"status.json", PERFORMANCE_FILE}
    new_names = sorted(names - list_recorded_outputs(directory))
    if conflicts := [name for name in new_names if (directory / name).exists()]:
        raise StoreError(
            "destination_exists",
            directory,
            f"has files that no run wrote, and that this run would replace: {format_list(conflicts)}; "
            "choose another --out, or move them",
        )


def _read_manifests(directory: Path) -> list[Manifest]:
    """Return the manifest in run.json and that of an unfinished rerun, where they are readable."""
    rerun = read_rerun(directory)
    manifests = [rerun.manifest] if rerun else []
    try:
        return [Manifest.load(directory), *manifests]
    except NewerManifestError:
        raise
    except StoreError:
        return manifests


def _is_same_workflow(previous: Manifest, directory: Path, workflow: Path, store: Store) -> bool:
    """Return whether `workflow` has its recorded path, either absolute or relative to the run directory."""
    if previous.workflow == str(workflow.resolve()):
        return True
    relative_path = os.path.relpath(workflow.resolve(), directory.resolve())
    if previous.relative_workflow is not None:
        return previous.relative_workflow == relative_path
    block_names = previous.get_block_names()  # Without that field, the store records the run's original directory.
    return any(
        block_names <= references.block_names
        and os.path.relpath(previous.workflow, references.recorded_run_directory) == relative_path
        for references in store.list_runs()
    )


def _is_renamed_workflow(previous: Manifest, manifest: Manifest | None) -> bool:
    """Return whether the recorded workflow file is missing, and the new run includes every block of the previous."""
    if manifest is None or os.path.exists(previous.workflow):  # noqa: PTH110 (Path.exists raises on EACCES)
        return False
    return previous.get_block_names() <= manifest.get_block_names()
