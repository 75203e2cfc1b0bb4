"""The `plan` command: report what a run would compute and the resources that it would need."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxfactor.api.paths import PathLike, resolve_run_directory, resolve_store_directory
from voxfactor.code_policy import CodeNotAllowedError, apply_code_policy, record_skipped_commands
from voxfactor.errors import StoreError
from voxfactor.execution.estimates import ResourceEstimate, apportion_costs, estimate_resources
from voxfactor.execution.plan import Step
from voxfactor.store import Store
from voxfactor.workflow.experiment import plan_experiment
from voxfactor.workflow.loading import Overrides
from voxfactor.workflow.manifest import Manifest
from voxfactor.workflow.run_directory import request_removed_features


@dataclass(frozen=True)
class PlannedStepGroup:
    """The steps that produce one artifact, such as "features gmm"."""

    name: str
    step_count: int
    stored_count: int
    pending_count: int
    """The number of steps that a run would compute."""
    reason: str
    """Why those steps would be computed. Empty if there are none."""
    resources: ResourceEstimate


@dataclass(frozen=True)
class PlanSummary:
    """What a run would compute."""

    step_groups: list[PlannedStepGroup]
    changes: list[str]
    """The settings that differ from those of the last run in the same directory."""
    resources: ResourceEstimate
    unusable_audio: list[str]
    skipped: list[str]
    """The custom models and shell commands that were not executed without `allow_code`. If there are any, every block
    that is not known to be stored counts as pending, and `step_groups` is empty if no list can be read."""


def plan(
    workflow: PathLike,
    out: PathLike | None = None,
    *,
    store: PathLike | None = None,
    overrides: Overrides = (),
    allow_code: bool = False,
) -> PlanSummary:
    """Report which blocks are stored, which `run` would compute and why, and what they need. Nothing is written.

    Parameters
    ----------
    workflow : str or Path
        The workflow file.
    out : str or Path, optional
        The run directory. The default is `runs/NAME` for the workflow `NAME.yaml`.
    store : str or Path, optional
        The store directory. The default is `store` inside the run directory.
    overrides : sequence of str, or mapping
        Settings to override, as `"name=value"` strings or as values by dotted name.
    allow_code : bool
        Whether to execute the workflow's custom models and wav.scp commands.

    Returns
    -------
    PlanSummary
        The step counts of each artifact, the changed settings, and estimates of disk space and memory.
    """
    run_directory = resolve_run_directory(workflow, out)
    block_store = Store(resolve_store_directory(run_directory, store))
    with apply_code_policy(allow_code=allow_code) as skipped:
        try:
            # Without a store no key can match, so the audio need not be hashed.
            experiment = plan_experiment(Path(workflow), overrides, block_store, hash_audio=block_store.exists())
        except CodeNotAllowedError:
            return PlanSummary([], [], ResourceEstimate.from_steps([]), [], skipped)
        record_skipped_commands(experiment.context.prober.skipped_commands)
    experiment = request_removed_features(experiment, run_directory)
    manifest, previous_manifest = Manifest.from_experiment(experiment, run_directory), None
    with suppress(StoreError):
        previous_manifest = Manifest.load(run_directory)
    missing_steps = experiment.plan.get_missing_steps(experiment.get_target_blocks())
    stored_blocks = {block.name for block in block_store.list_blocks()}
    has_unknown_keys = bool(skipped and stored_blocks)
    step_groups = list(_summarise_groups(manifest, previous_manifest, missing_steps, stored_blocks, has_unknown_keys))
    changes = list(_iter_changes(previous_manifest.settings, manifest.settings, "")) if previous_manifest else []
    resources = estimate_resources(missing_steps, experiment.get_temporary_blocks(run_directory).get_removable_sizes())
    return PlanSummary(step_groups, changes, resources, list(map(str, experiment.audio_problems)), skipped)


def _summarise_groups(
    manifest: Manifest,
    previous_manifest: Manifest | None,
    missing_steps: Sequence[Step],
    stored_blocks: set[str],
    has_unknown_keys: bool,
) -> Iterator[PlannedStepGroup]:
    steps_by_group: dict[str, list[Step]] = {name: [] for name in manifest.activities}
    for step in apportion_costs(missing_steps):
        steps_by_group[step.group_name].append(step)
    producers = {step.block: step.group_name for step in missing_steps}
    for name, block_names in manifest.activities.items():
        steps = steps_by_group[name]
        previous_blocks = set(previous_manifest.activities.get(name, ()) if previous_manifest else ())
        input_groups = (producers.get(block, name) for step in steps for block in step.inputs)
        upstream_group = next((group for group in input_groups if group != name), None)
        reason = _format_reason(steps, previous_blocks, upstream_group, has_unknown_keys)
        stored_count = len(stored_blocks.intersection(block_names))
        yield PlannedStepGroup(
            name, len(block_names), stored_count, len(steps), reason, ResourceEstimate.from_steps(steps)
        )


def _format_reason(
    steps: Sequence[Step], previous_blocks: set[str], upstream_group: str | None, has_unknown_keys: bool
) -> str:
    if not steps:
        return ""
    if has_unknown_keys:
        return "unknown without --allow-code"
    if not previous_blocks:
        return "new"
    if all(step.block.name in previous_blocks for step in steps):
        return "unfinished or removed"
    return f"follows {upstream_group}" if upstream_group else "its settings or data changed"


def _iter_changes(old_value: Any, new_value: Any, name: str) -> Iterator[str]:
    if isinstance(old_value, Mapping) and isinstance(new_value, Mapping):
        for key in {**old_value, **new_value}:
            yield from _iter_changes(old_value.get(key), new_value.get(key), f"{name}.{key}".lstrip("."))
    elif old_value == new_value:
        return
    elif old_value is None or new_value is None:
        yield f"{name}: {'added' if old_value is None else 'removed'}"
    else:
        yield f"{name}: {old_value!s:.60} → {new_value!s:.60}"
