"""Voiceprints: the embeddings of recordings, with their speech durations and SNRs, for each subsystem."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from voxfactor.arrays import Bools, Float32, Ints
from voxfactor.errors import DataError, format_list
from voxfactor.recogniser.model import Subsystem
from voxfactor.recogniser.results import InputInfo
from voxfactor.serialization import Record, axes
from voxfactor.store.archive import get_content_key

_RECORDING_AXIS = 1


@dataclass(frozen=True, eq=False)
class Voiceprints(Record):
    """One subsystem's voiceprints. Version 0 is the unmodified recording, and the others are its augmentations."""

    vectors: Float32 = axes("version", "recording", "dimension")
    seconds: Float32 = axes("version", "recording")
    """The speech duration. An imported vector counts as one second, at an SNR of 0 dB."""
    snr_db: Float32 = axes("version", "recording")

    @classmethod
    def from_vectors(cls, vectors: Float32) -> Self:
        """Return the voiceprints of imported `vectors`, which have the shape (recording, dimension)."""
        shape = 1, len(vectors)
        return cls(vectors[None], np.ones(shape, np.float32), np.zeros(shape, np.float32))

    @classmethod
    def concatenate(cls, items: Sequence[Self], axis: int = _RECORDING_AXIS) -> Self:
        """Return `items` concatenated along `axis`."""
        if len(dimensions := {item.vectors.shape[2] for item in items}) > 1:
            message = f"the vectors have the dimensions {format_list(sorted(dimensions))}; use one embedder"
            raise DataError("dimension_mismatch", "", message)
        return cls(*(np.concatenate([getattr(item, field.name) for item in items], axis) for field in fields(cls)))

    def select(self, rows: Bools | Ints) -> "Voiceprints":
        """Return the voiceprints of the recordings that `rows` indexes."""
        return Voiceprints(self.vectors[:, rows], self.seconds[:, rows], self.snr_db[:, rows])


@dataclass(frozen=True, eq=False)
class VoiceprintSet:
    """The result of `Recogniser.compute_voiceprints`."""

    inputs: tuple[InputInfo, ...]
    """Every input in order, including those that were rejected."""
    subsystems: tuple[Voiceprints, ...]
    """Each subsystem's voiceprints of the accepted inputs. It may be empty if there are none."""
    model_sha256: str

    @property
    def is_accepted(self) -> Bools:
        """Whether each of `inputs` has voiceprints."""
        return np.array([info.problem is None for info in self.inputs], bool)

    @property
    def accepted_inputs(self) -> list[InputInfo]:
        """The inputs that have voiceprints."""
        return [info for info in self.inputs if info.problem is None]

    @classmethod
    def concatenate(cls, sets: Sequence[Self]) -> Self:
        """Return the inputs and voiceprints of all `sets`, which must come from one model."""
        for item in sets:
            check_model(item.model_sha256, sets[0].model_sha256, "voiceprints")
        by_subsystem = zip(*(item.subsystems for item in sets if item.subsystems), strict=True)
        inputs = tuple(info for item in sets for info in item.inputs)
        return cls(inputs, tuple(map(Voiceprints.concatenate, by_subsystem)), sets[0].model_sha256)

    def select(self, indices: slice | Sequence[int] | Ints) -> Self:
        """Return the set of the `inputs` at `indices`."""
        input_indices, is_accepted = np.arange(len(self.inputs))[indices], self.is_accepted
        rows = (np.cumsum(is_accepted) - 1)[input_indices[is_accepted[input_indices]]]
        inputs = tuple(self.inputs[index] for index in input_indices.tolist())
        return replace(self, inputs=inputs, subsystems=tuple(item.select(rows) for item in self.subsystems))


def check_model(actual_sha256: str, expected_sha256: str, location: object) -> None:
    """Raise DataError unless the data at `location` come from the model with `expected_sha256`."""
    if actual_sha256 != expected_sha256:
        raise DataError(
            "model_mismatch",
            location,
            f"created with the model of SHA-256 {actual_sha256:.12}…, but this model's is {expected_sha256:.12}…; "
            "use that model, or process the recordings again with this one",
        )


def deduplicate_records(subsystems: Iterable[Subsystem]) -> tuple[Subsystem, ...]:
    """Return `subsystems`, with equal embedders and equal augmentations replaced by one shared object."""
    records: dict[object, Any] = {}

    def get_shared(record: Record | None) -> Any:
        return record and records.setdefault(get_content_key(record), record)

    return tuple(
        replace(subsystem, embedder=get_shared(subsystem.embedder), copies=tuple(map(get_shared, subsystem.copies)))
        for subsystem in subsystems
    )
