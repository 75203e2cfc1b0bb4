"""Planning of a system, from its embedder to its raw scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from voxfactor.backends import TrainedBackEnd
from voxfactor.recogniser.augmentation import AugmentationStep, EnrolmentAugmentation
from voxfactor.recogniser.enrolment import NoisyEnrolment
from voxfactor.recogniser.model import Subsystem
from voxfactor.stages.audio import Augmentation
from voxfactor.stages.back_end import TrainingVectors, plan_back_end
from voxfactor.stages.scores import Scores, ScoringInputs, plan_scores
from voxfactor.stages.vectors import Vectors, plan_bounded_gather, plan_gather
from voxfactor.store import Block, CompositeRecord, Stored
from voxfactor.workflow.context import Group, PlanContext, get_column_values
from voxfactor.workflow.embedders.base import EmbedderRecipe, PlannedEmbedder
from voxfactor.workflow.embedders.exported import load_subsystem, plan_model_augmentations
from voxfactor.workflow.embedders.registry import get_embedder_recipe
from voxfactor.workflow.evaluations import PlannedTrials
from voxfactor.workflow.selection import Selection
from voxfactor.workflow.settings import System

UNGROUPED = ""
"""The name of the only group of a system without `split_by`."""


@dataclass(frozen=True)
class UncalibratedSystem:
    """The raw scores and the trained models of a system."""

    scores: dict[str, list[Block[Scores]]]
    """Indexed by evaluation."""
    subsystems: dict[str, CompositeRecord[Subsystem]]
    """Indexed by group."""
    embedders: dict[str, PlannedEmbedder]
    """One for each group, indexed by its label."""


class _PlannedBackEnd(NamedTuple):
    model: Stored[TrainedBackEnd]
    enrolment: NoisyEnrolment
    augmentations: list[Augmentation]


class _VectorSource:
    """An embedder for one group, with a cache of the vectors that have been planned with it."""

    def __init__(self, recipe: EmbedderRecipe, context: PlanContext, group: Group | None, label: str) -> None:
        self.group, self.sample_rate = group, recipe.sample_rate
        self.embedder = recipe.plan(context, group, label)
        self._plan = context.plan
        self._blocks: dict[tuple[str, ...], Block[Vectors]] = {}
        self._training_blocks: dict[str, tuple[Block[Vectors], ...]] = {}

    def plan_vectors(self, selection: Selection, key: tuple[str, ...], label: str) -> Block[Vectors]:
        """Return one block with the vectors of `selection`, which `key` identifies."""
        if key not in self._blocks:
            self._blocks[key] = plan_gather(self._plan, self.embedder.plan_embeddings(selection), label)
        return self._blocks[key]

    def plan_training_vectors(self, selection: Selection, list_name: str, label: str) -> tuple[Block[Vectors], ...]:
        """Return blocks of bounded size with the vectors of `selection`, which is the training list `list_name`."""
        if list_name not in self._training_blocks:
            rows = self.embedder.plan_embeddings(selection)
            self._training_blocks[list_name] = plan_bounded_gather(self._plan, rows, label)
        return self._training_blocks[list_name]


class SystemPlanner:
    """Plans the systems of a workflow. Systems with equal embedder recipes share their vectors."""

    def __init__(self, context: PlanContext, evaluations: dict[str, PlannedTrials]) -> None:
        self._context, self._evaluations = context, evaluations
        self._sources: dict[tuple[EmbedderRecipe, Group | None], _VectorSource] = {}

    def plan_system(self, name: str, system: System) -> UncalibratedSystem:
        """Add the steps that train `system` for each of its groups, and score every evaluation."""
        context = self._context
        recipe = get_embedder_recipe(system, context.workflow, context.catalog)
        recipe = recipe.resolve_defaults(self._iter_representative_data(system))
        scoring_inputs: dict[str, list[ScoringInputs]] = {evaluation: [] for evaluation in self._evaluations}
        subsystems, embedders = {}, {}
        for group in self._find_groups(system):
            label = name if group is None else f"{name} ({group.value})"
            if (source := self._sources.get((recipe, group))) is None:
                source = self._sources[recipe, group] = _VectorSource(recipe, context, group, label)
            back_end = self._plan_back_end(name, system, source, label)
            for evaluation, trials in self._evaluations.items():
                if group is None or group.value in trials.get_groups(group.column):
                    scoring_inputs[evaluation].append(_plan_scoring_inputs(trials, source, back_end, label))
            subsystems[UNGROUPED if group is None else group.value] = _build_subsystem(name, source.embedder, back_end)
            embedders[label] = source.embedder
        scores = {
            evaluation: plan_scores(context.plan, trials.trial_blocks, scoring_inputs[evaluation], name)
            for evaluation, trials in self._evaluations.items()
        }
        return UncalibratedSystem(scores, subsystems, embedders)

    def _iter_representative_data(self, system: System) -> Iterator[Selection]:
        """Yield both sides of the calibration's evaluation or of the first one, or else the first training list."""
        if not self._evaluations:
            yield self._context.select_training_list(system.get_first_training_list(), None)
            return
        name = system.calibration.train if system.calibration else next(iter(self._evaluations))
        utterances = self._evaluations[name].select_utterances(None, ())
        yield from (*utterances.enrol, utterances.test)

    def _find_groups(self, system: System) -> list[Group | None]:
        """Return the groups of the speaker models or, with no evaluations, those of the first training list."""
        if (column := system.split_by) is None:
            return [None]
        if self._evaluations:
            values = {value for trials in self._evaluations.values() for value in trials.get_groups(column)}
        else:
            data_names = self._context.get_list_settings(system.get_first_training_list()).data
            data_sets = map(self._context.catalog.data, data_names)
            values = {value for data in data_sets for value in get_column_values(data, column).unique()}
        return [Group(column, value) for value in sorted(values)]

    def _plan_back_end(self, name: str, system: System, source: _VectorSource, label: str) -> _PlannedBackEnd:
        context, plan = self._context, self._context.plan
        if system.keeps_back_end:
            subsystem = load_subsystem(system)
            block = plan.add_constant("kept-back-end", subsystem.back_end, label=label)
            return _PlannedBackEnd(block, subsystem.enrolment, plan_model_augmentations(plan, subsystem, label))
        training_lists, row_counts = {}, {}
        for list_name, needs_labels in system.get_back_end_lists().items():
            selection = context.select_training_list(list_name, source.group)
            speakers = selection.get_speaker_codes(f"systems.{name}.back_end") if needs_labels else None
            blocks = source.plan_training_vectors(selection, list_name, label)
            training_lists[list_name] = TrainingVectors.from_blocks(blocks, speakers)
            row_counts[list_name] = selection.table.height
        model = plan_back_end(plan, system.back_end, training_lists, row_counts=row_counts, label=label)
        augmentations = [
            context.plan_augmentation(augmentation, source.sample_rate, for_enrolment=True)
            for augmentation in system.enrolment.copies
            if source.sample_rate is not None
        ]
        return _PlannedBackEnd(model, system.enrolment, augmentations)


def _plan_scoring_inputs(
    trials: PlannedTrials, source: _VectorSource, back_end: _PlannedBackEnd, label: str
) -> ScoringInputs:
    utterances = trials.select_utterances(source.group, back_end.enrolment.copies)
    enrol_vectors = tuple(
        source.plan_vectors(selection, (trials.name, "enrol", selection.partitions[0].augmentation), label)
        for selection in utterances.enrol
    )
    return ScoringInputs(
        back_end=back_end.model,
        enrolment=back_end.enrolment,
        enrol=enrol_vectors,
        enrol_rows=utterances.enrol_rows,
        enrol_models=utterances.enrol_models,
        test=source.plan_vectors(utterances.test, (trials.name, "test"), label),
        test_rows=utterances.test_rows,
    )


def _build_subsystem(name: str, embedder: PlannedEmbedder, back_end: _PlannedBackEnd) -> CompositeRecord[Subsystem]:
    fields = {
        "name": name,
        "embedder": embedder.model,
        "back_end": back_end.model,
        "enrolment": back_end.enrolment,
        "copies": tuple(map(_build_augmentation_record, back_end.augmentations)),
    }
    return CompositeRecord(Subsystem, fields)


def _build_augmentation_record(augmentation: Augmentation) -> CompositeRecord[EnrolmentAugmentation]:
    steps = tuple(
        CompositeRecord(AugmentationStep, {"corruption": corruption, "sounds": bank.blocks if bank else ()})
        for corruption, bank in zip(augmentation.corruptions, augmentation.sounds, strict=True)
    )
    fields = {"name": augmentation.name, "steps": steps, "is_seeded_by_content": True}
    return CompositeRecord(EnrolmentAugmentation, fields)
