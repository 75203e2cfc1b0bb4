"""The order in which steps run, and the point at which each temporary block is no longer needed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from graphlib import TopologicalSorter
from typing import Any

from voxfactor.execution.plan import Step
from voxfactor.execution.work_units import WorkUnit, group_steps, make_check_unit, merge_short_iterations
from voxfactor.store import Block

# Barriers: nodes of the dependency graph that have no work unit.
_AUDIO_VALIDATED, _MODELS_TRAINED = -1, -2


class Schedule:
    """The dependencies and priorities of the work units of `steps`. A unit is identified by its index in `units`.

    Audio steps that need no training run first, so that a bad file stops the run before training starts. The exception
    is a step with a temporary block that is read only together with a model (a UBM). It is *deferred* until all such
    models are trained, and if anything is to be trained, its audio is only checked beforehand.
    """

    def __init__(self, steps: Sequence[Step], temporary_blocks: Collection[Block[Any]] = ()) -> None:
        self._readers: dict[Block[Any], set[Block[Any]]] = defaultdict(set)
        for step in steps:
            for block in step.inputs:
                if block in temporary_blocks:
                    self._readers[block].add(step.block)
        self.unused_blocks = [block for block in temporary_blocks if block not in self._readers]
        """The temporary blocks that none of `steps` reads."""

        audio_blocks = _find_untrained_audio(steps)
        candidates = self._readers.keys() & audio_blocks
        models = _find_other_inputs(steps, candidates) - audio_blocks
        training_blocks = _find_ancestors(steps, models)
        self.units = merge_short_iterations(group_steps(steps))
        deferred_indices = {
            index
            for index, blocks in enumerate({step.block for step in unit.steps} for unit in self.units)
            if blocks & candidates and blocks.isdisjoint(training_blocks)
        }
        deferred_steps = [step for index in sorted(deferred_indices) for step in self.units[index].steps]
        first_phase = _find_ancestors(steps, audio_blocks) - {step.block for step in deferred_steps}
        if any(step.iteration is not None for step in steps):
            self.units += _make_check_units(deferred_steps, (step for step in steps if step.block in first_phase))

        indices = {step.block: index for index, unit in enumerate(self.units) for step in unit.steps}
        self._sorter = TopologicalSorter({_MODELS_TRAINED: [indices[block] for block in models & indices.keys()]})
        self._sorter.add(_AUDIO_VALIDATED)
        for index, unit in enumerate(self.units):
            self._sorter.add(index, *{indices[block] for block in unit.task.inputs if block in indices})
            if not unit.steps or unit.task.block in first_phase:
                self._sorter.add(_AUDIO_VALIDATED, index)
            else:
                self._sorter.add(index, _AUDIO_VALIDATED, *[_MODELS_TRAINED] * (index in deferred_indices))
        self._sorter.prepare()

    def pop_ready_units(self) -> list[int]:
        """Return the units whose dependencies have completed since the last call."""
        ready_indices = []
        while indices := self._sorter.get_ready():
            self._sorter.done(*(index for index in indices if index < 0))
            ready_indices += [index for index in indices if index >= 0]
        return ready_indices

    def get_priority(self, index: int) -> int:
        """Return 2 for an EM iteration, which blocks all later steps, 1 for a reader of a temporary block, or 0."""
        task = self.units[index].task
        return 2 if task.iteration is not None else int(any(block in self._readers for block in task.inputs))

    def mark_completed(self, index: int) -> list[Block[Any]]:
        """Record that a unit has completed, and return the temporary blocks that it was the last to read."""
        self._sorter.done(index)
        unused_blocks = []
        for step in self.units[index].steps:
            for block in self._readers.keys() & step.inputs:
                self._readers[block].remove(step.block)
                if not self._readers[block]:
                    unused_blocks.append(block)
        return unused_blocks


def _find_untrained_audio(steps: Sequence[Step]) -> set[Block[Any]]:
    """Return the blocks of the audio steps that depend on no EM iteration in `steps`."""
    trained_blocks: set[Block[Any]] = set()
    for step in steps:
        if step.iteration is not None or not trained_blocks.isdisjoint(step.inputs):
            trained_blocks.add(step.block)
    return {step.block for step in steps if step.reads_audio} - trained_blocks


def _find_other_inputs(steps: Sequence[Step], blocks: set[Block[Any]]) -> set[Block[Any]]:
    """Return the other inputs of the steps that read any of `blocks`."""
    return {block for step in steps if not blocks.isdisjoint(step.inputs) for block in step.inputs} - blocks


def _find_ancestors(steps: Sequence[Step], blocks: set[Block[Any]]) -> set[Block[Any]]:
    """Return `blocks` and all blocks that they depend on. `steps` is in topological order."""
    ancestors = set(blocks)
    for step in reversed(steps):
        if step.block in ancestors:
            ancestors.update(step.inputs)
    return ancestors


def _make_check_units(deferred_steps: Iterable[Step], first_steps: Iterable[Step]) -> list[WorkUnit]:
    """Return one unit for each distinct check of `deferred_steps`, unless one of `first_steps` reads that audio."""
    checked_keys = {step.check.key for step in first_steps if step.check}
    units = []
    for step in deferred_steps:
        if step.check and step.check.key not in checked_keys:
            checked_keys.add(step.check.key)
            units.append(make_check_unit(step, step.check))
    return units
