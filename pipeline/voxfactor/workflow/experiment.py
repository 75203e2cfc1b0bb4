"""Planning of a complete workflow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxfactor.code_policy import is_code_allowed
from voxfactor.corpus import Catalog
from voxfactor.errors import Problem, SettingsError
from voxfactor.execution.keys import find_blocks
from voxfactor.execution.plan import Plan
from voxfactor.execution.temporary_blocks import TemporaryBlocks
from voxfactor.stages.diagnostics import UtteranceWarnings
from voxfactor.store import Block, Store
from voxfactor.workflow.context import PlanContext
from voxfactor.workflow.embedders.features import FEATURES_STAGE
from voxfactor.workflow.embedders.ubm import FRAMES_STAGE
from voxfactor.workflow.evaluations import PlannedTrials
from voxfactor.workflow.loading import Overrides, load_workflow
from voxfactor.workflow.reporting import ReportSources, plan_report
from voxfactor.workflow.results import SystemResult, plan_result
from voxfactor.workflow.settings import Workflow
from voxfactor.workflow.systems import SystemPlanner
from voxfactor.workflow.validation import find_problems

FEATURE_STAGE_NAMES = (FEATURES_STAGE.name, FRAMES_STAGE.name)
"""The stages whose blocks are temporary with `keep_features: false`."""


@dataclass(frozen=True)
class Experiment:
    """A workflow with its plan, and the blocks that will contain its results."""

    path: Path
    workflow: Workflow
    plan: Plan
    evaluations: dict[str, PlannedTrials]
    results: dict[str, SystemResult]
    """Indexed by the name of a system or fusion."""
    warnings: list[Block[UtteranceWarnings]]
    audio_problems: list[Problem]
    """One for each recording that could not be opened."""
    report: ReportSources | None
    context: PlanContext
    restores_features: bool = False
    """Whether features are targets, even if no other missing block needs them."""

    def get_target_blocks(self) -> list[Block[Any]]:
        """Return the blocks that a run's output files, report and exports need."""
        trial_blocks = [trials.trial_blocks for trials in self.evaluations.values()]
        checkpoints = [step.block for step in self.plan.steps.values() if step.iteration is not None]
        report_blocks = map(self.plan.store.get_block, self.report.iter_block_names() if self.report else ())
        features = self._get_feature_sizes() if self.restores_features else ()
        return [*find_blocks([self.results, self.warnings, trial_blocks]), *checkpoints, *report_blocks, *features]

    def get_temporary_blocks(self, run_directory: Path) -> TemporaryBlocks:
        """Return the blocks that a run in `run_directory` removes after their last use."""
        sizes = {} if self.workflow.keep_features else self._get_feature_sizes()
        return TemporaryBlocks(sizes, self.plan.store, run_directory)

    def _get_feature_sizes(self) -> dict[Block[Any], float]:
        return {block: step.cost.disk for block, step in self.plan.steps.items() if block.stage in FEATURE_STAGE_NAMES}


def read_settings(path: Path, overrides: Overrides = (), *, needs_systems: bool = True) -> tuple[Workflow, Catalog]:
    """Return a workflow and its catalog, validated against each other without reading any data."""
    workflow = load_workflow(path, overrides)
    catalog = Catalog.load(workflow.catalog)
    if problems := list(find_problems(workflow, catalog, needs_systems=needs_systems)):
        raise SettingsError.from_problems(problems).prefix_location(path)
    return workflow, catalog


def plan_experiment(
    path: Path, overrides: Overrides, store: Store, *, hash_audio: bool = True, checkpoint_hashes: bool = False
) -> Experiment:
    """Read and plan a workflow under the current code policy. `PlanContext` describes the keyword arguments."""
    context = PlanContext(
        *read_settings(path, overrides),
        Plan(store),
        str(path),
        run_commands=is_code_allowed(),
        hash_audio=hash_audio,
        checkpoint_hashes=checkpoint_hashes,
    )
    return plan_workflow(context)


def plan_workflow(context: PlanContext) -> Experiment:
    """Add the steps of every evaluation, system and fusion of a valid workflow to `context.plan`."""
    workflow, plan = context.workflow, context.plan
    evaluations = {name: PlannedTrials(name, settings, context) for name, settings in workflow.evaluations.items()}
    planner = SystemPlanner(context, evaluations)
    systems, results = {}, {}
    for name, settings in workflow.systems.items():
        systems[name] = planner.plan_system(name, settings)
        results[name] = plan_result(plan, name, settings, [systems[name]], evaluations)
    for name, fusion in workflow.fusions.items():
        results[name] = plan_result(plan, name, fusion, [systems[member] for member in fusion.systems], evaluations)
    return Experiment(
        path=Path(context.location),
        workflow=workflow,
        plan=plan,
        evaluations=evaluations,
        results=results,
        warnings=list(dict.fromkeys(context.warning_blocks)),
        audio_problems=context.get_audio_problems(),
        report=plan_report(context, systems, results, evaluations) if workflow.report else None,
        context=context,
    )
