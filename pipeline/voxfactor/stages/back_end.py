"""The stages that train a back end. Each step is stored separately, so back ends with a common prefix share it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from voxfactor.arrays import Floats, Ints
from voxfactor.backends import BackEnd, Cohort, Sample, ScoreNorm, TrainedBackEnd, TrainedScorer, Transform
from voxfactor.backends.sample import BlockedSample
from voxfactor.execution.plan import Plan, Stage, StepCost
from voxfactor.stages.vectors import Vectors, make_no_speech_error
from voxfactor.store import Block, CompositeRecord

_ROW_BYTES = 60  # A row's speaker code, weight and sort indices.
_SECONDS_PER_BYTE = 6e-9  # of a list that is read by blocks


class TrainingVectors(NamedTuple):
    """The vectors of a training list, with their speaker codes if an estimator needs them."""

    vectors: Block[Vectors] | tuple[Block[Vectors], ...]
    """A single block is not wrapped in a tuple, since this field is part of block keys."""
    speakers: Ints | None

    @classmethod
    def from_blocks(cls, blocks: Sequence[Block[Vectors]], speakers: Ints | None) -> Self:
        """Return the list whose rows are those of `blocks`, in order."""
        return cls(blocks[0] if len(blocks) == 1 else tuple(blocks), speakers)

    @property
    def blocks(self) -> tuple[Block[Vectors], ...]:
        """The blocks, in order."""
        return (self.vectors,) if isinstance(self.vectors, Block) else self.vectors

    def read(self) -> Sample:
        """Return the rows that have speech. Raises DataError if there are none. Several blocks are read on demand."""
        blocks = self.blocks
        masks = [block.read_array("seconds") > 0 for block in blocks]
        has_speech = np.concatenate(masks)
        if not has_speech.any():
            raise make_no_speech_error("recording of a training list", blocks[0].read_array("utterance")[0])
        speakers = None if self.speakers is None else self.speakers[has_speech]

        def read_blocks() -> Iterator[Floats]:
            for block, mask in zip(blocks, masks, strict=True):
                yield block.read_array("vectors")[slice(None) if mask.all() else mask]

        if len(blocks) == 1:
            return Sample(next(read_blocks()), speakers)
        dimension = blocks[0].read_array_info()["vectors"].shape[1]
        return BlockedSample(read_blocks, (int(has_speech.sum()), dimension), speakers)


def _read_samples(training_lists: Mapping[str, TrainingVectors]) -> dict[str, Sample]:
    return {name: training_list.read() for name, training_list in training_lists.items()}


def _fit_estimator(estimator: Any, training_lists: Mapping[str, TrainingVectors], default_list: str) -> Any:
    return estimator.fit(_read_samples(training_lists), default_list)


def _transform_vectors(vectors: Block[Vectors], transform: Block[Transform], list_name: str) -> Vectors:
    record = vectors.read()
    transformed_vectors = transform.read().transform_list(record.vectors, list_name)
    return replace(record, vectors=transformed_vectors.astype("float32", copy=False))


def _fit_cohort(
    settings: ScoreNorm, training_lists: Mapping[str, TrainingVectors], default_list: str, scorer: Block[TrainedScorer]
) -> Cohort:
    return settings.fit(_read_samples(training_lists), default_list, scorer.read())


_FIT_STAGE = Stage("back-end", 1, _fit_estimator)
_TRANSFORM_STAGE = Stage("transformed", 1, _transform_vectors)
_COHORT_STAGE = Stage("cohort", 1, _fit_cohort)


def plan_back_end(
    plan: Plan,
    settings: BackEnd,
    training_lists: Mapping[str, TrainingVectors],
    *,
    row_counts: Mapping[str, int],
    label: str,
) -> CompositeRecord[TrainedBackEnd]:
    """Add the steps that train a back end. `row_counts` is the number of vectors in each training list."""

    def get_block_bytes(list_name: str) -> list[float]:
        return [plan.steps[block].cost.disk for block in training_lists[list_name].blocks]

    def estimate_fit_cost(estimator: Any, list_name: str, speakers: Ints | None) -> StepCost:
        block_bytes, row_count = get_block_bytes(list_name), row_counts[list_name]
        list_bytes = sum(block_bytes)
        if len(block_bytes) == 1:
            return StepCost(list_bytes / 50, 3 * list_bytes)
        dimension = math.ceil(list_bytes / (4 * row_count))
        memory_bytes = estimator.estimate_memory((row_count, dimension), speakers)
        return StepCost(
            min(list_bytes / 50, 8 * dimension * getattr(estimator, "size", dimension)),
            memory_bytes + 3 * max(block_bytes) + _ROW_BYTES * row_count,
            cpu_seconds=_SECONDS_PER_BYTE * list_bytes,
        )

    def plan_fit(stage: Stage[Any], estimator: Any, *extra_arguments: object) -> Block[Any]:
        # Unused labels are omitted, so that they do not affect the key.
        inputs = {
            name: training_lists[name] if needs_labels else training_lists[name]._replace(speakers=None)
            for name, needs_labels in estimator.get_training_lists(settings.train).items()
        }
        costs = [estimate_fit_cost(estimator, name, speakers) for name, (_, speakers) in inputs.items()]
        cost = StepCost(*map(sum, zip(*costs, strict=True)))
        return plan.add(stage, estimator, inputs, settings.train, *extra_arguments, label=label, cost=cost)

    def plan_transform(name: str, transform: Block[Transform], dimension: float) -> TrainingVectors:
        block_bytes, blocks = get_block_bytes(name), []
        size_ratio = min(1, 4 * dimension * row_counts[name] / max(sum(block_bytes), 1))
        for block, input_bytes in zip(training_lists[name].blocks, block_bytes, strict=True):
            cost = StepCost(size_ratio * input_bytes, 3 * input_bytes)
            blocks.append(plan.add(_TRANSFORM_STAGE, block, transform, name, label=label, cost=cost))
        return TrainingVectors.from_blocks(blocks, training_lists[name].speakers)

    transforms = []
    for index, step in enumerate(settings.steps):
        transforms.append(plan_fit(_FIT_STAGE, step))
        dimension = getattr(step, "dimension", math.inf)
        remaining_lists = settings.get_training_lists(index + 1)
        training_lists = {name: plan_transform(name, transforms[-1], dimension) for name in remaining_lists}
    scorer = plan_fit(_FIT_STAGE, settings.scorer)
    cohort = settings.normalisation and plan_fit(_COHORT_STAGE, settings.normalisation, scorer)
    return CompositeRecord(TrainedBackEnd, {"transforms": tuple(transforms), "scorer": scorer, "cohort": cohort})
