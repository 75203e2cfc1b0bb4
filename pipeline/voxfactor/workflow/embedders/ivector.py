"""I-vector systems: the stages that train and apply the extractor, and the recipe."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from voxfactor.backends.discriminant import Lda
from voxfactor.code_policy import is_code_allowed
from voxfactor.embedders.ivector import IvectorEmbedder
from voxfactor.errors import Problem
from voxfactor.execution.em import EmIteration, EmStage, plan_em
from voxfactor.execution.plan import Stage, StepCost
from voxfactor.features import FrontEnd
from voxfactor.ivectors import IvectorExtractor, Subspace, SubspaceTrainer, TotalVariability
from voxfactor.kernels import StatisticsBatch
from voxfactor.kernels.numba_ivector import BATCH_ROWS
from voxfactor.kernels.packed import get_packed_size
from voxfactor.mixtures import BackgroundModel, Ubm
from voxfactor.stages.figures import plan_covariances
from voxfactor.stages.vectors import Vectors
from voxfactor.store import Block, CompositeRecord
from voxfactor.store.rows import BlockRows
from voxfactor.workflow.context import Group, PlanContext
from voxfactor.workflow.embedders.base import EmbedderRecipe, PlannedEmbedder
from voxfactor.workflow.embedders.features import (
    FEATURES_STAGE,
    estimate_frame_counts,
    plan_features,
    plan_front_end_fields,
)
from voxfactor.workflow.embedders.ubm import (
    FRAMES_STAGE,
    STATISTICS_STAGE,
    Statistics,
    estimate_frame_seconds,
    plan_statistics,
    plan_ubm,
)
from voxfactor.workflow.selection import Selection
from voxfactor.workflow.settings import System

_FLOPS_PER_SECOND = 55e9  # on one core, including the conversion and packing of the statistics
_UTTERANCES_PER_STEP = 3 * BATCH_ROWS
_LARGE_ACCUMULATOR_BYTES = 200e6  # Above this, shards have fewer utterances, so that each takes at most about 10 s.


def _initialise_subspace(ubm: Block[BackgroundModel], rank: int, seed: int) -> Subspace:
    projections = ubm.read().projections
    return Subspace.initialise_randomly(len(projections), projections.shape[-1], rank, seed)


def _scale_subspace(subspace: Block[Subspace]) -> IvectorExtractor:
    return subspace.read().to_extractor()


def _read_training_batch(rows: BlockRows) -> StatisticsBatch:
    zeroth_order, first_order = rows.block.read_arrays("counts", "first")
    mask = rows.mask & zeroth_order.any(axis=1)
    return (zeroth_order, first_order) if mask.all() else (zeroth_order[mask], first_order[mask])


def _extract_ivectors(blocks: Sequence[Block[Statistics]], extractor: Block[IvectorExtractor]) -> Vectors:
    vectors = extractor.read_cached().transform_batches(
        (block.read_array("counts"), block.read_array("first")) for block in blocks
    )
    labels = [block.read_arrays("utterance", "seconds", "snr_db") for block in blocks]
    names, seconds, snr_db = map(np.concatenate, zip(*labels, strict=True))
    return Vectors(names, vectors, seconds, snr_db)


_START_STAGE = Stage("start", 2, _initialise_subspace)
_SUBSPACE_STAGE = EmStage("subspace", 1, _read_training_batch, uses_device=True)
_SCALING_STAGE = Stage("scaling", 1, _scale_subspace)
_EXTRACTOR_STAGE = EmStage("extractor", 1, _read_training_batch, uses_device=True)
_IVECTORS_STAGE = Stage("ivectors", 1, _extract_ivectors, uses_device=True)


@dataclass(frozen=True, eq=False)
class IvectorRecipe(EmbedderRecipe):
    """The default kind. It stores features and statistics, so that systems and EM iterations can share them."""

    intermediate_stages = (FEATURES_STAGE, FRAMES_STAGE, STATISTICS_STAGE)

    front_end: FrontEnd
    ubm: Ubm
    extractor: TotalVariability

    @classmethod
    def from_system(cls, system: System) -> Self:
        return cls(system.front_end, system.ubm, system.extractor)

    @property
    def sample_rate(self) -> int:
        return self.front_end.rate

    @property
    def dimension(self) -> int:
        return self.extractor.rank

    def get_training_lists(self) -> dict[str, str]:
        return {"ubm.train": self.ubm.train, "extractor.train": self.extractor.train}

    def find_problems(self, system: System) -> Iterator[Problem]:
        rank = self.extractor.rank
        try:
            supervector_size = self.ubm.components * self.ubm.model.width(self.front_end.dimension)
        except ValueError as error:
            yield Problem("invalid_value", "ubm.model", str(error))
        else:
            if rank > supervector_size:
                message = f"{rank} is more than the {supervector_size} statistics; lower it"
                yield Problem("conflicting_settings", "extractor.rank", message)
        for index, step in enumerate(system.back_end.steps):
            # The default `dimension` is only an upper bound, and is valid for any rank.
            if isinstance(step, Lda) and "dimension" in step.model_fields_set and step.dimension > rank:
                message = f"{step.dimension} is more than extractor.rank, {rank}; lower it"
                yield Problem("conflicting_settings", f"back_end.steps.{index}.dimension", message)

    def find_data_problems(self, selections: Mapping[str, Selection]) -> Iterator[Problem]:
        if (selection := selections.get(self.ubm.train)) is None:
            return
        for data in {selected.data for selected in selection.partitions}:
            # Vectors have no duration, and that of a command's output is unknown until it runs.
            if data.clips is None or (not is_code_allowed() and data.clips["command"].any()):
                return
        seconds = sum(selected.partition.seconds[selected.mask].sum() for selected in selection.partitions)
        frame_count = seconds * self.front_end.frames_per_second * self.ubm.keep_frames[0] / self.ubm.keep_frames[1]
        if frame_count < self.ubm.min_frames * self.ubm.components:
            yield Problem(
                "insufficient_data",
                "ubm",
                f'the list "{selection.name}" has at most {frame_count:,.0f} frames, too few for '
                f"{self.ubm.components} components; lower ubm.components, or raise ubm.keep_frames",
            )

    def plan(self, context: PlanContext, group: Group | None, label: str) -> PlannedEmbedder:
        planner = _IvectorPlanner(self, context, label)
        ubm = planner.plan_ubm(context.select_training_list(self.ubm.train, group))
        extractor = planner.plan_extractor(ubm, context.select_training_list(self.extractor.train, group))
        fields = plan_front_end_fields(context.plan, self.front_end, label)
        return PlannedEmbedder(
            CompositeRecord(IvectorEmbedder, fields | {"background": ubm, "extractor": extractor}),
            partial(planner.plan_ivectors, ubm, extractor),
            partial(plan_covariances, context.plan, ubm, extractor),
        )


class _IvectorPlanner:
    """Adds the steps of one i-vector system to a plan."""

    def __init__(self, recipe: IvectorRecipe, context: PlanContext, label: str) -> None:
        self._recipe, self._context, self._plan, self._label = recipe, context, context.plan, label
        self._rank = recipe.extractor.rank
        self._component_count = recipe.ubm.components
        self._factor_count = recipe.ubm.model.width(recipe.front_end.dimension)
        self._supervector_size = self._component_count * self._factor_count
        self._batch_bytes = 4 * BATCH_ROWS * (get_packed_size(self._rank) + 3 * self._supervector_size)
        extraction_flops = self._rank * (
            self._component_count * self._rank + 2 * self._supervector_size + self._rank**2
        )
        self._utterance_seconds = extraction_flops / _FLOPS_PER_SECOND

    def plan_ubm(self, selection: Selection) -> Block[BackgroundModel]:
        """Add the steps that train the UBM on `selection`."""
        front_end = self._recipe.front_end
        audio_blocks = self._context.get_audio_blocks(selection, front_end.rate)
        frame_counts = [
            estimate_frame_counts(audio_block, front_end)[selected.mask].sum()
            for audio_block, selected in zip(audio_blocks, selection.partitions, strict=True)
        ]
        return plan_ubm(
            self._plan,
            self._recipe.ubm,
            self._plan_features(selection),
            frame_counts=frame_counts,
            feature_count=front_end.dimension,
            max_shard_count=self._context.workflow.blocks.lanes,
            label=self._label,
        )

    def plan_extractor(self, ubm: Block[BackgroundModel], selection: Selection) -> Block[IvectorExtractor]:
        """Add the subspace iterations, and then the exact EM iterations, that train the extractor on `selection`."""
        plan, label, settings, workflow = self._plan, self._label, self._recipe.extractor, self._context.workflow
        statistics = self._plan_statistics(ubm, selection)
        subspace_iteration_count, exact_iteration_count = settings.schedule
        utterance_count = sum(int(mask.sum()) for _, mask in statistics)
        nominal_shard_count = utterance_count / workflow.blocks.lane_utterances
        model_bytes = 4 * self._supervector_size * self._rank
        conversion_cost = StepCost(model_bytes, 2 * model_bytes)

        subspace = plan.add(_START_STAGE, ubm, self._rank, workflow.seed, label=label, cost=conversion_cost)
        shard_count = min(nominal_shard_count, workflow.blocks.lanes)
        cpu_seconds = 4 * utterance_count * self._supervector_size * self._rank / _FLOPS_PER_SECOND
        cost = StepCost(model_bytes, 10 * model_bytes, cpu_seconds=cpu_seconds)
        iteration = EmIteration(SubspaceTrainer(), statistics, shard_count, cost)
        subspace = plan_em(plan, _SUBSPACE_STAGE, subspace, [iteration] * subspace_iteration_count, label=label)

        extractor = plan.add(_SCALING_STAGE, subspace, label=label, cost=conversion_cost)
        shape = self._component_count, self._factor_count
        accumulator_bytes = settings.estimate_accumulator_bytes(*shape)
        size_factor = max(accumulator_bytes / _LARGE_ACCUMULATOR_BYTES, 1)
        shard_count = min(nominal_shard_count * size_factor, workflow.blocks.lanes)
        # A worker holds the model's products and its accumulator, and with many shards the slices that it is summing.
        array_count = 2 if shard_count < 4 else 3
        m_step_seconds = self._component_count * self._rank**3 / _FLOPS_PER_SECOND
        cpu_seconds = 2 * utterance_count * self._utterance_seconds + m_step_seconds
        cost = StepCost(model_bytes, array_count * accumulator_bytes + self._batch_bytes, cpu_seconds=cpu_seconds)
        exact_iteration = EmIteration(settings.make_trainer(*shape), statistics, shard_count, cost)
        return plan_em(plan, _EXTRACTOR_STAGE, extractor, [exact_iteration] * exact_iteration_count, label=label)

    def plan_ivectors(
        self, ubm: Block[BackgroundModel], extractor: Block[IvectorExtractor], selection: Selection
    ) -> list[BlockRows]:
        """Add the steps that embed `selection`. Each reads several blocks, to amortise its pass over the extractor."""
        statistics = self._plan_statistics(ubm, selection)
        step_indices = np.cumsum([len(mask) for _, mask in statistics]) // _UTTERANCES_PER_STEP
        model_bytes = 4 * self._component_count * (get_packed_size(self._rank) + self._factor_count * self._rank)
        rows = []
        for indices in np.split(np.arange(len(statistics)), np.flatnonzero(np.diff(step_indices)) + 1):
            blocks = [statistics[index].block for index in indices]
            mask = np.concatenate([statistics[index].mask for index in indices])
            cost = StepCost(
                4 * self._rank * len(mask),
                model_bytes + self._batch_bytes,
                cpu_seconds=len(mask) * self._utterance_seconds,
            )
            ivectors = self._plan.add(_IVECTORS_STAGE, blocks, extractor, label=self._label, cost=cost)
            rows.append(BlockRows(ivectors, mask))
        return rows

    def _plan_features(self, selection: Selection) -> list[BlockRows]:
        front_end = self._recipe.front_end
        rows = selection.mask_blocks(
            plan_features(self._plan, audio_block, front_end, self._label)
            for audio_block in self._context.get_audio_blocks(selection, front_end.rate)
        )
        self._context.add_warnings(rows, self._label)
        return rows

    def _plan_statistics(self, ubm: Block[BackgroundModel], selection: Selection) -> list[BlockRows]:
        values_per_utterance = self._supervector_size + self._component_count
        feature_count, is_full = self._recipe.front_end.dimension, self._recipe.ubm.model.full_covariance
        frame_seconds = estimate_frame_seconds(self._component_count, feature_count, is_full=is_full)
        seconds_per_byte = frame_seconds / (2 * feature_count)  # Features are stored as float16.
        return selection.mask_blocks(
            plan_statistics(
                self._plan,
                features,
                ubm,
                value_count=len(mask) * values_per_utterance,
                cpu_seconds=seconds_per_byte * self._plan.steps[features].cost.disk,
                label=self._label,
            )
            for features, mask in self._plan_features(selection)
        )
