"""Distributed EM. Each iteration accumulates its shards, sums the accumulators, updates and writes a checkpoint."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from voxfactor.devices import Device, read_batches
from voxfactor.em import SlicedTrainer, Trainer
from voxfactor.execution.keys import compute_key
from voxfactor.execution.plan import (
    AddTask,
    Plan,
    Step,
    StepCost,
    TaskResult,
    get_device_attributes,
    run_on_device,
    run_timed,
)
from voxfactor.execution.reduction import tree_reduce
from voxfactor.execution.spilling import SpillableTerm, spill_terms
from voxfactor.store import Block
from voxfactor.store.blocks import RecordT

if TYPE_CHECKING:
    from dask.task_spec import TaskRef


@dataclass(frozen=True)
class EmStage:
    """A model trained by EM. `read` converts one source (a block, with its row mask if any) to a trainer's batch."""

    name: str
    version: int
    read_batch: Callable[[Any], Any]
    uses_device: bool = False
    """Whether the iterations run on the run's device. The slices of a `SlicedTrainer` are solved on CPUs."""


class EmIteration(NamedTuple):
    """One EM iteration: its trainer, its sources, and the maximum number of shards to partition them into."""

    trainer: Trainer[Any, Any, Any]
    sources: Sequence[Any]
    max_shard_count: float
    cost: StepCost


def plan_em(
    plan: Plan, stage: EmStage, initial_model: Block[RecordT], iterations: Iterable[EmIteration], *, label: str
) -> Block[RecordT]:
    """Add one step per iteration to `plan`, and return the last checkpoint.

    Each checkpoint's key includes the previous key, so increasing the iteration count resumes from the stored ones.
    """
    model = initial_model
    for iteration_number, (trainer, sources, max_shard_count, cost) in enumerate(iterations, 1):
        # Round down to a power of two, which divides evenly among common worker counts.
        shard_count = 1 << max(int(min(max_shard_count, len(sources))), 1).bit_length() - 1
        key, inputs = compute_key([stage.name, stage.version, model, trainer, sources, shard_count])
        builder = _IterationBuilder(stage.read_batch, model, trainer, sources, shard_count)
        checkpoint: Block[RecordT] = Block(plan.store.root, stage.name, key)
        model = plan.add_step(
            Step(checkpoint, tuple(inputs), builder, label, cost, iteration_number, uses_device=stage.uses_device)
        )
    return model


class _Shard(NamedTuple):
    """The inputs of the E-step on a subset of the sources."""

    trainer: Trainer[Any, Any, Any]
    model: Block[Any]
    read_batch: Callable[[Any], Any]
    sources: Sequence[Any]

    def accumulate(self) -> Any:
        return self.trainer.accumulate(self.model.read(), read_batches(self.read_batch, self.sources))


class _Checkpoint(NamedTuple):
    """The output block of an iteration, and the device of its E-step."""

    block: Block[Any]
    device: Device

    def write(self, model: Any, objective: float) -> float:
        self.block.write(model, {"objective": float(objective)} | get_device_attributes(self.device))
        return float(objective)


@dataclass(frozen=True)
class _IterationBuilder:
    """Builds the graph of one iteration. The order of the sums depends only on `shard_count`, never on the workers."""

    read_batch: Callable[[Any], Any]
    model: Block[Any]
    trainer: Trainer[Any, Any, Any]
    sources: Sequence[Any]
    shard_count: int

    def add_tasks(self, add_task: AddTask, block: Block[Any], device: Device) -> "TaskRef":
        trainer, model, checkpoint = self.trainer, self.model, _Checkpoint(block, device)
        # A GPU computes a shard in less time than it takes to load the model and to send the accumulator.
        shard_count = self.shard_count if device == "cpu" else 1
        shards = [
            _Shard(trainer, model, self.read_batch, self.sources[index::shard_count]) for index in range(shard_count)
        ]
        is_sliced = isinstance(trainer, SlicedTrainer) and trainer.slice_count > 1
        if self.shard_count == 1 or (shard_count == 1 and not is_sliced):
            return add_task("update", run_on_device, device, partial(_accumulate_and_update, shards[0], checkpoint))
        if isinstance(trainer, SlicedTrainer) and is_sliced:
            solutions = _add_solve_tasks(add_task, trainer, shards, device)
            return add_task("update", run_timed, _merge_solutions, trainer, model, checkpoint, *solutions)
        accumulators = [add_task("accumulate", run_on_device, device, shard.accumulate) for shard in shards]
        return tree_reduce(add_task, accumulators, "update", partial(_update_model, trainer, model, checkpoint))


def _add_solve_tasks(
    add_task: AddTask, trainer: SlicedTrainer[Any, Any, Any], shards: list[_Shard], device: Device
) -> list["TaskRef"]:
    """Add the tasks that sum and solve each slice separately, and return one solution per slice."""
    shard_results = [
        add_task("accumulate", run_on_device, device, partial(_accumulate_slices, trainer, shard)) for shard in shards
    ]
    slices = [
        [add_task("slice", _select_slice, shard_result, index) for shard_result in shard_results]
        for index in range(trainer.slice_count)
    ]
    return [tree_reduce(add_task, terms, "solve", partial(_solve_slice, trainer)) for terms in slices]


def _accumulate_slices(trainer: SlicedTrainer[Any, Any, Any], shard: _Shard) -> list[SpillableTerm]:
    with spill_terms():
        accumulator = shard.accumulate()
    return list(map(SpillableTerm, trainer.split(accumulator)))


def _select_slice(shard_result: TaskResult, index: int) -> TaskResult:
    """Return one slice with an equal fraction of the shard's CPU time, so that the step counts that time once."""
    return TaskResult(shard_result.value[index], shard_result.cpu_seconds / len(shard_result.value))


def _solve_slice(trainer: SlicedTrainer[Any, Any, Any], total: SpillableTerm) -> tuple[Any, float]:
    accumulator = total.load()
    return trainer.solve(accumulator), accumulator.objective


def _merge_solutions(
    trainer: SlicedTrainer[Any, Any, Any], model: Block[Any], checkpoint: _Checkpoint, *slice_results: Any
) -> float:
    solutions, objectives = zip(*slice_results, strict=True)
    return checkpoint.write(trainer.merge_solutions(model.read(), solutions), objectives[0])


def _update_model(
    trainer: Trainer[Any, Any, Any], model: Block[Any], checkpoint: _Checkpoint, accumulator: Any
) -> float:
    return checkpoint.write(trainer.update(model.read(), accumulator), accumulator.objective)


def _accumulate_and_update(shard: _Shard, checkpoint: _Checkpoint) -> float:
    return _update_model(shard.trainer, shard.model, checkpoint, shard.accumulate())
