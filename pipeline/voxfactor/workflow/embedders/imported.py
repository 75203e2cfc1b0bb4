"""Systems whose data sets contain vectors that another program computed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.corpus import Catalog
from voxfactor.errors import DataError, Problem
from voxfactor.execution.plan import Plan
from voxfactor.io.vectors import read_vectors
from voxfactor.stages.vectors import Vectors
from voxfactor.store import Block
from voxfactor.store.rows import BlockRows
from voxfactor.workflow.context import Group, PlanContext
from voxfactor.workflow.embedders.base import EmbedderRecipe, PlannedEmbedder
from voxfactor.workflow.selection import PartitionSelection, Selection
from voxfactor.workflow.settings import CLEAN, System, Workflow


def uses_imported_vectors(system: System, workflow: Workflow, catalog: Catalog) -> bool:
    """Return whether the first data set that `system` reads contains vectors. Unknown names count as audio.

    That data set is the enrolment data of the first evaluation or, with no evaluations, the first training data.
    """
    entries = catalog.entries
    if workflow.evaluations:
        trials = entries.trials.get(next(iter(workflow.evaluations.values())).trials)
        names = {trials.enrol} if trials else set()
    else:
        training_list = workflow.lists.get(system.get_first_training_list())
        names = {training_list.data[0]} if training_list else set()
    for _ in entries.data:  # No chain of merged data sets is longer than the catalog.
        names |= {member for name in names for member in getattr(entries.data.get(name), "of", ())}
    return any(entries.data[name].kind == "embeddings" for name in names if name in entries.data)


@dataclass(frozen=True, eq=False)
class ImportedRecipe(EmbedderRecipe):
    """The kind that reads each utterance's vector from its data set. It has no settings and no training."""

    @property
    def sample_rate(self) -> None:
        return None

    @property
    def dimension(self) -> None:
        return None

    def find_problems(self, system: System) -> Iterator[Problem]:
        if system.calibration and system.calibration.quality:
            message = "imported vectors have no duration or SNR; remove this setting"
            yield Problem("conflicting_settings", "calibration.quality", message)

    def plan(self, context: PlanContext, group: Group | None, label: str) -> PlannedEmbedder:
        read_cached = cache(_read_indexed_vectors)

        def read_partition(selected: PartitionSelection) -> Float32:
            data, names = selected.data, selected.partition.names
            if data.vectors is None:
                message = (
                    f'"{data.name}" contains audio, but this system uses imported vectors; name them with `vectors`'
                )
                raise DataError("wrong_data_kind", "", message)
            if selected.augmentation != CLEAN:
                cause = f'the copy "{selected.augmentation}" needs audio, but "{data.name}" contains vectors'
                message = f"{cause}; remove the copy"
                raise DataError("wrong_data_kind", "", message)
            row_indices, matrix = read_cached(data.vectors)
            rows = [row_indices[name] for name in names]
            is_consecutive = (np.diff(rows) == 1).all()  # A view then avoids a second copy in the driver's memory.
            return matrix[rows[0] : rows[-1] + 1] if rows and is_consecutive else matrix[rows]

        return PlannedEmbedder(None, lambda selection: plan_imported_vectors(context.plan, selection, read_partition))


def plan_imported_vectors(
    plan: Plan, selection: Selection, read_partition: Callable[[PartitionSelection], Float32]
) -> list[BlockRows]:
    """Add a block for each partition of `selection`, with the (utterance, dimension) result of `read_partition`."""

    def plan_partition(selected: PartitionSelection) -> Block[Vectors]:
        names = selected.partition.names
        seconds, snr_db = np.ones(len(names), np.float32), np.zeros(len(names), np.float32)
        record = Vectors(names, read_partition(selected), seconds, snr_db)
        return plan.add_constant("imported", record, label=selected.data.name)

    return selection.mask_blocks(map(plan_partition, selection.partitions))


def _read_indexed_vectors(path: Path) -> tuple[dict[str, int], Float32]:
    names, matrix = read_vectors(path)
    return {name: row for row, name in enumerate(names)}, matrix
