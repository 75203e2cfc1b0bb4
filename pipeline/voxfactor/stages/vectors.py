"""The record of one vector per utterance, and the stage that gathers selected vectors into larger blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise

import numpy as np

from voxfactor.arrays import Bools, Float32, Strings
from voxfactor.errors import DataError
from voxfactor.execution.plan import Plan, Stage, StepCost
from voxfactor.serialization import Record, axes
from voxfactor.store import Block
from voxfactor.store.rows import BlockRows, concatenate_selected

MAX_SINGLE_BLOCK_BYTES = 256 << 20
SPLIT_BLOCK_BYTES = 64 << 20


@dataclass(frozen=True, eq=False)
class Vectors(Record):
    """One vector for each utterance, with its quality measures."""

    utterance: Strings = axes("utterance")
    vectors: Float32 = axes("utterance", "dimension")
    seconds: Float32 = axes("utterance")
    """The duration of speech. Where it is 0, the vector is meaningless. An imported vector counts as one second."""
    snr_db: Float32 = axes("utterance")

    @property
    def usable(self) -> Bools:
        """Whether each utterance has speech."""
        return self.seconds > 0


def make_no_speech_error(description: str, example_utterance: str) -> DataError:
    """Return the error for a list with no usable vector. `description` names one of its recordings in general."""
    return DataError(
        "no_speech",
        "",
        f'no speech was found in any {description}, such as "{example_utterance}"; '
        "check that audio, its channels and front_end.vad",
    )


def _gather_vectors(rows: Sequence[BlockRows]) -> Vectors:
    return Vectors(*(concatenate_selected(rows, field.name) for field in fields(Vectors)))


_GATHER_STAGE = Stage("vectors", 1, _gather_vectors)


def plan_gather(plan: Plan, rows: Sequence[BlockRows], label: str) -> Block[Vectors]:
    """Add the step that concatenates the selected rows of several blocks of vectors."""
    block_bytes = sum(_estimate_selected_bytes(plan, rows))
    return plan.add(_GATHER_STAGE, rows, label=label, cost=StepCost(block_bytes, 2 * block_bytes))


def plan_bounded_gather(plan: Plan, rows: Sequence[BlockRows], label: str) -> tuple[Block[Vectors], ...]:
    """Add the steps that concatenate `rows`: into one block, or above MAX_SINGLE_BLOCK_BYTES into several."""
    selected_bytes = np.array(_estimate_selected_bytes(plan, rows))
    if selected_bytes.sum() <= MAX_SINGLE_BLOCK_BYTES:
        return (plan_gather(plan, rows, label),)
    block_indices = (selected_bytes.cumsum() - selected_bytes) // SPLIT_BLOCK_BYTES
    boundaries = [0, *np.flatnonzero(np.diff(block_indices)) + 1, len(rows)]
    return tuple(plan_gather(plan, rows[start:stop], label) for start, stop in pairwise(boundaries))


def _estimate_selected_bytes(plan: Plan, rows: Sequence[BlockRows]) -> list[float]:
    return [plan.steps[block].cost.disk * mask.mean() for block, mask in rows]
