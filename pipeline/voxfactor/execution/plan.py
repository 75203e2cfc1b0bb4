"""The plan of a workflow: its blocks, and the step that computes each block. Planning computes nothing."""

import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from voxfactor.devices import Device, use_device
from voxfactor.execution.keys import compute_key
from voxfactor.serialization import Record, count_array_bytes
from voxfactor.store import Block, Store
from voxfactor.store.blocks import RecordT

if TYPE_CHECKING:
    from dask.task_spec import Task, TaskRef
    from dask.typing import Key

ConstantT = TypeVar("ConstantT", bound=Record)


@dataclass(frozen=True)
class Stage(Generic[RecordT]):
    """A function from settings and blocks to a record. Increment `version` whenever its results change."""

    name: str
    version: int
    function: Callable[..., RecordT]
    reads_audio: bool = False
    is_intermediate: bool = False
    """Whether `voxfactor clean --features` removes this stage's blocks, which no finished result needs."""
    uses_device: bool = False
    """Whether `function` runs on the run's device, which it gets from `devices.get_device`."""


class StepCost(NamedTuple):
    """Estimates in bytes: the block's size, the worker's peak memory, and what remains in the worker's block cache."""

    disk: float = 0
    memory: float = 0
    cached: float = 0
    cpu_seconds: float = 0
    """The arithmetic of a large step, on one core of the machine in docs/performance.md. It excludes overheads."""


class SharedInput(NamedTuple):
    """An input that is expensive to prepare. Steps with the same `key` can run as one task, which prepares it once."""

    key: str
    cost: StepCost
    """The part of each step's cost that such a task has only once."""
    compute_records: Callable[[Sequence[Any]], Iterable[Record]]
    """Returns the record of each step from its `argument`. A record must not depend on the other arguments."""
    argument: Any


class AudioCheck(NamedTuple):
    """A function that raises the AudioError of a step at a fraction of its cost. Equal keys denote the same audio."""

    key: str
    function: Callable[[], None]
    cost: StepCost


@dataclass(frozen=True)
class TaskResult:
    """The return value of a task, with the CPU time of that task and of its ancestors in the same graph.

    The value of a step's output task is the objective for an EM iteration, and None for any other step.
    """

    value: Any
    cpu_seconds: float

    def __sizeof__(self) -> int:  # Dask chooses the worker of a task by the sizes of its inputs.
        return count_array_bytes(self.value)


def run_timed(function: Callable[..., Any], *arguments: Any) -> TaskResult:
    """Call `function` and measure its CPU time. An argument that is a `TaskResult` is replaced by its value."""
    input_seconds = sum(argument.cpu_seconds for argument in arguments if isinstance(argument, TaskResult))
    start_time = time.thread_time()
    value = function(*(argument.value if isinstance(argument, TaskResult) else argument for argument in arguments))
    return TaskResult(value, input_seconds + time.thread_time() - start_time)


def run_on_device(device: Device, function: Callable[..., Any]) -> TaskResult:
    """Call `function` as `run_timed` does, with `device` as the current device."""
    with use_device(device):
        return run_timed(function)


def get_device_attributes(device: Device) -> dict[str, Any]:
    """Return the block attributes that record `device`. A block without them was computed on a CPU."""
    return {} if device == "cpu" else {"device": device}


class AddTask(Protocol):
    """Adds `Task(key, function, *arguments)` to a graph and returns a reference to it. `role` is part of the key."""

    def __call__(self, role: str, function: Callable[..., TaskResult], /, *arguments: Any) -> "TaskRef": ...


class GraphBuilder(Protocol):
    """The computation of one step."""

    def add_tasks(self, add_task: AddTask, block: Block[Any], device: Device) -> "TaskRef":
        """Add the tasks that compute `block` on `device`, and return the output task, which writes it."""


@dataclass(frozen=True, slots=True)
class Step:
    """The computation of one block from its input blocks."""

    block: Block[Any]
    inputs: tuple[Block[Any], ...]
    work: GraphBuilder | Record
    """A record is a constant that is already in the driver's memory."""
    label: str
    cost: StepCost
    iteration: int | None = None
    """The number of the EM iteration, from 1. None if the step is not an EM iteration."""
    reads_audio: bool = False
    is_intermediate: bool = False
    uses_device: bool = False
    shared_input: SharedInput | None = None
    check: AudioCheck | None = None
    """Runs before training, if the step itself is deferred. See `Schedule`."""

    @property
    def group_name(self) -> str:
        """The stage and the label. Steps with one group name share a progress bar and an entry in `status.json`."""
        return f"{self.block.stage} {self.label}"

    def build_graph(self, device: Device = "cpu") -> tuple[dict["Key", "Task"], "Key"]:
        """Return this step's Dask graph and the key of its output, as `dask.get` and `Client.get` accept them."""
        from dask.task_spec import TaskRef

        from voxfactor.execution.unique_task import UniqueTask

        # The dashboard groups tasks by the text before the first hyphen. The token separates attempts and runs.
        prefix = self.block.stage.replace("-", "_") + ("" if self.iteration is None else f" {self.iteration} ")
        token = uuid.uuid4().hex
        graph: dict[Key, Task] = {}

        def add_task(role: str, function: Callable[..., TaskResult], /, *arguments: Any) -> TaskRef:
            key = f"{prefix}{role}-{len(graph)}-0{token}"
            graph[key] = UniqueTask(key, function, *arguments)
            return TaskRef(key)

        if isinstance(self.work, Record):
            return graph, add_task("", run_timed, self.block.write, self.work).key
        return graph, self.work.add_tasks(add_task, self.block, device if self.uses_device else "cpu").key


def split_group_name(group_name: str) -> tuple[str, str]:
    """Return the stage and the label of a `Step.group_name`, as stored in `run.json` and `status.json`."""
    stage, _, label = group_name.partition(" ")
    return stage, label


@dataclass(frozen=True)
class _StageCall:
    function: Callable[..., Record]
    arguments: tuple[Any, ...]

    def add_tasks(self, add_task: AddTask, block: Block[Any], device: Device) -> "TaskRef":
        return add_task("", run_on_device, device, partial(self._write_block, block, device))

    def _write_block(self, block: Block[Any], device: Device) -> None:
        block.write(self.function(*self.arguments), get_device_attributes(device))


class Plan:
    """Steps in topological order. Two requests for the same block produce one step."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.steps: dict[Block[Any], Step] = {}

    def add(
        self,
        stage: Stage[RecordT],
        *arguments: object,
        label: str,
        cost: StepCost,
        shared_input: SharedInput | None = None,
        check: AudioCheck | None = None,
    ) -> Block[RecordT]:
        """Return the block of `stage.function(*arguments)`. Its key depends only on the stage and the arguments."""
        key, inputs = compute_key([stage.name, stage.version, arguments])
        step = Step(
            Block(self.store.root, stage.name, key),
            tuple(inputs),
            _StageCall(stage.function, arguments),
            label,
            cost,
            reads_audio=stage.reads_audio,
            is_intermediate=stage.is_intermediate,
            uses_device=stage.uses_device,
            shared_input=shared_input,
            check=check,
        )
        return self.add_step(step)

    def add_constant(self, stage: str, record: ConstantT, *, label: str) -> Block[ConstantT]:
        """Return the block of a record that is already in memory. Its key is the hash of its content."""
        block: Block[ConstantT] = Block(self.store.root, stage, compute_key(record)[0])
        return self.add_step(Step(block, (), record, label, StepCost(count_array_bytes(record))))

    def add_step(self, step: Step) -> Block[Any]:
        """Add `step`, unless the plan already has a step for its block, and return the block."""
        return self.steps.setdefault(step.block, step).block

    def get_missing_steps(self, targets: Iterable[Block[Any]]) -> list[Step]:
        """Return, in topological order, the steps that must run to store `targets`. A stored block needs no inputs."""
        stored_blocks, required_blocks = self.store.list_blocks(), set(targets)
        missing_steps = []
        for step in reversed(self.steps.values()):
            if step.block in required_blocks and step.block not in stored_blocks:
                missing_steps.append(step)
                required_blocks.update(step.inputs)
        return missing_steps[::-1]
