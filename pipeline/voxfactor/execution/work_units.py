"""Work units: the steps that the driver submits as one Dask graph.

Steps with a shared input run as one task, and so do consecutive short EM iterations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from voxfactor.devices import Device
from voxfactor.execution.plan import (
    AddTask,
    AudioCheck,
    SharedInput,
    Step,
    StepCost,
    TaskResult,
    run_on_device,
    run_timed,
)
from voxfactor.store import Block

if TYPE_CHECKING:
    from dask.task_spec import TaskRef

MAX_SHARED_TASK_BYTES = 256 << 20
"""The memory limit of a task with several steps, without their shared input. Further steps form another task."""

MAX_SEQUENCE_CPU_SECONDS = 2
"""The limit on the estimated CPU time of a task with several EM iterations, which are reported only when it ends."""


class WorkUnit(NamedTuple):
    """A computation, and the steps whose blocks it writes."""

    task: Step
    """The step to submit. It has the block and the label of the first step, and the cost of the whole unit."""
    steps: tuple[Step, ...]

    def split_result(self, result: TaskResult) -> list[TaskResult]:
        """Return the result of each of `steps`, from the `result` of `task`."""
        if isinstance(self.task.work, _IterationSequence):
            return list(result.value)
        return [TaskResult(result.value, result.cpu_seconds / len(self.steps)) for _ in self.steps]


@dataclass(frozen=True)
class _FunctionCall:
    function: Callable[[], None]

    def add_tasks(self, add_task: AddTask, block: Block[Any], device: Device) -> "TaskRef":
        return add_task("", run_timed, self.function)


@dataclass(frozen=True)
class _IterationSequence:
    """Builds one task that runs the only task of each of `steps` in order, and returns the list of their results."""

    steps: Sequence[Step]

    def add_tasks(self, add_task: AddTask, block: Block[Any], device: Device) -> "TaskRef":
        calls = [call for step in self.steps for call in _list_task_calls(step, device)]
        return add_task("update", run_on_device, device, partial(_run_calls, calls))


def group_steps(steps: Sequence[Step]) -> list[WorkUnit]:
    """Return the work units of `steps`, ordered by their first steps."""
    groups: list[list[Step]] = []
    open_groups: dict[str, list[Step]] = {}
    for step in steps:
        group = open_groups.get(step.shared_input.key, []) if step.shared_input else []
        if group and sum(map(_get_unshared_memory, (*group, step))) <= MAX_SHARED_TASK_BYTES:
            group.append(step)
            continue
        groups.append([step])
        if step.shared_input:
            open_groups[step.shared_input.key] = groups[-1]
    return [WorkUnit(_merge_steps(group), tuple(group)) for group in groups]


def merge_short_iterations(units: Sequence[WorkUnit]) -> list[WorkUnit]:
    """Return `units` with consecutive single-task EM iterations merged, since a round trip can cost more than one.

    An iteration without an estimate of its CPU time is not merged.
    """
    groups: list[list[WorkUnit]] = []
    open_groups: dict[Block[Any], list[WorkUnit]] = {}  # By the checkpoint of the last iteration.
    for unit in units:
        step, group = unit.task, []
        if _is_short_iteration(step):
            checkpoint = next((block for block in step.inputs if block in open_groups), None)
            if checkpoint and _can_append_iteration([member.task for member in open_groups[checkpoint]], step):
                group = open_groups.pop(checkpoint)
            open_groups[step.block] = group
        if not group:
            groups.append(group)
        group.append(unit)
    return [group[0] if len(group) == 1 else _make_sequence_unit([unit.task for unit in group]) for group in groups]


def make_check_unit(step: Step, check: AudioCheck) -> WorkUnit:
    """Return a unit that runs the check of `step`, and writes no block."""
    return WorkUnit(replace(step, inputs=(), work=_FunctionCall(check.function), cost=check.cost), ())


def _list_task_calls(step: Step, device: Device) -> list[Callable[[], TaskResult]]:
    """Return the function of each task of `step`, bound to its arguments."""
    graph, _ = step.build_graph(device)
    return [partial(task.func, *task.args) for task in graph.values()]


def _run_calls(calls: Sequence[Callable[[], TaskResult]]) -> list[TaskResult]:
    return [call() for call in calls]


def _is_short_iteration(step: Step) -> bool:
    is_short = step.iteration is not None and 0 < step.cost.cpu_seconds < MAX_SEQUENCE_CPU_SECONDS
    return is_short and len(_list_task_calls(step, "cpu")) == 1


def _can_append_iteration(steps: Sequence[Step], step: Step) -> bool:
    """Return whether `step` can run after `steps` in their task. It must add no dependency to that task."""
    return (
        step.group_name == steps[0].group_name
        and {steps[-1].block, *steps[0].inputs}.issuperset(step.inputs)
        and sum(member.cost.cpu_seconds for member in (*steps, step)) <= MAX_SEQUENCE_CPU_SECONDS
    )


def _make_sequence_unit(steps: Sequence[Step]) -> WorkUnit:
    disk, memory, cached, cpu_seconds = zip(*(step.cost for step in steps), strict=True)
    cost = StepCost(sum(disk), max(memory), max(cached), sum(cpu_seconds))
    return WorkUnit(replace(steps[0], work=_IterationSequence(steps), cost=cost), tuple(steps))


def _get_shared_input(step: Step) -> SharedInput:
    assert step.shared_input is not None
    return step.shared_input


def _get_unshared_memory(step: Step) -> float:
    return step.cost.memory - _get_shared_input(step).cost.memory


def _merge_steps(steps: Sequence[Step]) -> Step:
    if len(steps) == 1:
        return steps[0]
    shared_input = _get_shared_input(steps[0])
    arguments = [_get_shared_input(step).argument for step in steps]
    compute_records = partial(shared_input.compute_records, arguments)
    total_costs = map(sum, zip(*(step.cost for step in steps), strict=True))
    costs = (total - (len(steps) - 1) * shared for total, shared in zip(total_costs, shared_input.cost, strict=True))
    return replace(
        steps[0],
        inputs=tuple(block for step in steps for block in step.inputs),
        work=_FunctionCall(partial(_write_blocks, [step.block for step in steps], compute_records)),
        cost=StepCost(*costs),
    )


def _write_blocks(blocks: Sequence[Block[Any]], compute_records: Callable[[], Any]) -> None:
    for block, record in zip(blocks, compute_records(), strict=True):
        block.write(record)
