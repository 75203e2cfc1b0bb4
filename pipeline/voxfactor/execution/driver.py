"""The driver: submits a plan's steps to a cluster, a bounded number at a time. Steps share data via the store."""

import heapq
import queue
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from voxfactor.devices import GPU_THREAD_COUNT
from voxfactor.errors import AudioError, ClusterError, Problem
from voxfactor.execution.clusters.base import GPU_RESOURCE
from voxfactor.execution.plan import Step, TaskResult, run_on_device
from voxfactor.execution.schedule import Schedule
from voxfactor.execution.temporary_blocks import TemporaryBlocks
from voxfactor.serialization import Record
from voxfactor.store import Block, CorruptBlockError

if TYPE_CHECKING:
    from dask.task_spec import Task
    from dask.typing import Key
    from distributed import Future

    from voxfactor.execution.clusters import Cluster

POLL_INTERVAL_SECONDS = 0.5
RESULT_TIMEOUT_SECONDS = 5

StepCallback = Callable[[Step, TaskResult], None]


def run_steps(
    steps: Sequence[Step],
    cluster: "Cluster",
    on_completed: StepCallback,
    temporary_blocks: TemporaryBlocks | None = None,
) -> None:
    """Run `steps`, which are in topological order, as `Schedule` orders them, and call `on_completed` after each.

    Each of `temporary_blocks` is removed after its last reader. One AudioError lists all bad files.
    CorruptBlockError is raised once the steps that are already running have finished.
    """
    _Driver(steps, cluster, on_completed, temporary_blocks).run()


def make_bad_audio_error(problems: Iterable[Problem]) -> AudioError:
    """Return an error with a summary, whose code is `bad_audio`, followed by each distinct problem."""
    problems = dict.fromkeys(problems)
    message = f"{len(problems):,} of the recordings cannot be used; fix them, or set `bad_audio: skip` to exclude them:"
    return AudioError.from_problems([Problem("bad_audio", "", message), *problems])


class _Driver:
    """The state of `run_steps`. Work units are identified by their index in the schedule."""

    def __init__(
        self,
        steps: Sequence[Step],
        cluster: "Cluster",
        on_completed: StepCallback,
        temporary_blocks: TemporaryBlocks | None,
    ) -> None:
        self._cluster, self._on_completed, self._temporary_blocks = cluster, on_completed, temporary_blocks
        self._schedule = Schedule(steps, temporary_blocks.get_removable_sizes() if temporary_blocks else ())
        self._steps = [unit.task for unit in self._schedule.units]
        # The CPU time of each audio check, which is reported with the deferred unit that has the same block.
        self._check_seconds: dict[Block[Any], float] = {}
        # By `_needs_gpu`. Each heap has its own limit, so steps that wait for a GPU leave no other worker idle.
        self._ready_heaps: dict[bool, list[tuple[int, int]]] = {True: [], False: []}
        self._running_counts = {True: 0, False: 0}
        self._running: dict[Future, int] = {}
        # `distributed.wait` cannot be polled: each call that times out leaks one asyncio task per pending future.
        self._completed: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._audio_problems: list[Problem] = []
        self._corrupt_block_error: CorruptBlockError | None = None

    def run(self) -> None:
        self._remove_blocks(self._schedule.unused_blocks)
        self._enqueue_ready_steps()
        try:
            while self._running or self._has_step_to_submit():
                if self._has_step_to_submit():
                    self._submit_ready_steps()
                self._cluster.check_health()
                if self._running:
                    self._wait_for_results()
        finally:
            for future in self._running:
                future.release()
        if self._corrupt_block_error:
            raise self._corrupt_block_error
        if self._audio_problems:
            raise make_bad_audio_error(self._audio_problems)

    def _has_step_to_submit(self) -> bool:
        return any(self._ready_heaps.values()) and self._corrupt_block_error is None

    def _needs_gpu(self, index: int) -> bool:
        return self._steps[index].uses_device and self._cluster.device != "cpu"

    def _submit_ready_steps(self) -> None:
        for needs_gpu, heap in self._ready_heaps.items():
            indices = []
            while heap and self._running_counts[needs_gpu] <= 2 * self._cluster.count_threads():
                index = heapq.heappop(heap)[1]
                step = self._steps[index]
                if isinstance(step.work, Record):  # Writing a constant here avoids sending it to a worker.
                    step.block.write(step.work)
                    self._mark_completed(index, TaskResult(None, cpu_seconds=0.0))
                else:
                    indices.append(index)
                    self._running_counts[needs_gpu] += 1
            if indices:
                self._submit_steps(indices, needs_gpu=needs_gpu)

    def _enqueue_ready_steps(self) -> None:
        for index in self._schedule.pop_ready_units():
            heapq.heappush(self._ready_heaps[self._needs_gpu(index)], (-self._schedule.get_priority(index), index))

    def _submit_steps(self, indices: Sequence[int], *, needs_gpu: bool) -> None:
        """Submit steps as one graph, since a graph costs the scheduler more than a task does."""
        graph: dict[Key, Task] = {}
        priorities: dict[Key, float] = {}
        resources: dict[Key, dict[str, float]] = {}
        output_keys = []
        for index in indices:
            step = self._steps[index]
            step_graph, output_key = step.build_graph(self._cluster.device)
            graph |= step_graph
            output_keys.append(output_key)
            # The fraction keeps steps of equal priority in the order of the plan, which Dask would not within a graph.
            priorities |= dict.fromkeys(step_graph, self._schedule.get_priority(index) - index / len(self._steps))
            # An E-step has exclusive use of a GPU. Other steps share one, so that their I/O overlaps its work.
            gpu_request = {GPU_RESOURCE: 1 / GPU_THREAD_COUNT if step.iteration is None else 1}
            resources |= {key: gpu_request if task.func is run_on_device else {} for key, task in step_graph.items()}
        # The scheduler calls `priority` and `resources` with each task's key.
        futures = self._cluster.client.get(
            graph, output_keys, sync=False, priority=priorities.get, resources=resources.get if needs_gpu else None
        )
        for future, index in zip(futures, indices, strict=True):
            self._running[future] = index
            future.add_done_callback(self._completed.put)

    def _wait_for_results(self) -> None:
        """Handle all completed steps, or return after POLL_INTERVAL_SECONDS if there is none."""
        try:
            futures = [self._completed.get(timeout=POLL_INTERVAL_SECONDS)]
        except queue.Empty:
            return
        futures += [self._completed.get() for _ in range(self._completed.qsize())]
        results = self._gather_results(futures) if len(futures) > 1 else {}
        for future in futures:
            self._handle_completed(future, results.get(future))

    def _gather_results(self, futures: Sequence["Future"]) -> dict["Future", TaskResult]:
        """Return the results of `futures` with one request, or none if any has failed or was lost with its worker."""
        client = self._cluster.client
        with suppress(Exception):
            results = client.sync(client.gather, futures, callback_timeout=RESULT_TIMEOUT_SECONDS)
            return dict(zip(futures, results, strict=True))
        return {}

    def _handle_completed(self, future: "Future", result: TaskResult | None) -> None:
        """Record the result or the error of a step. If `result` is None, it is requested from `future`."""
        from distributed import KilledWorker

        index, has_failed = self._running[future], future.status == "error"
        try:
            result = result or future.result(timeout=None if has_failed else RESULT_TIMEOUT_SECONDS)
        except TimeoutError:
            if has_failed:  # The task itself raised it, for example on ETIMEDOUT.
                raise
            # The worker died with the result, and Dask is recomputing it.
            future.add_done_callback(self._completed.put)
            return
        except CorruptBlockError as error:
            self._corrupt_block_error = error
        except AudioError as error:
            self._audio_problems += error.problems
        except (KilledWorker, MemoryError):
            raise ClusterError(
                "out_of_memory",
                f'step "{self._steps[index].group_name}"',
                "its worker was killed repeatedly or ran out of memory; `voxfactor plan` estimates the memory "
                "per worker. Increase `memory` in the cluster profile, or reduce --workers",
            ) from None
        else:
            self._mark_completed(index, result)
        del self._running[future]
        self._running_counts[self._needs_gpu(index)] -= 1

    def _mark_completed(self, index: int, result: TaskResult) -> None:
        unit = self._schedule.units[index]
        result = TaskResult(result.value, result.cpu_seconds + self._check_seconds.pop(unit.task.block, 0))
        if not unit.steps:
            self._check_seconds[unit.task.block] = result.cpu_seconds
        for step, step_result in zip(unit.steps, unit.split_result(result), strict=True):
            self._on_completed(step, step_result)
        self._remove_blocks(self._schedule.mark_completed(index))
        self._enqueue_ready_steps()

    def _remove_blocks(self, blocks: Sequence[Block[Any]]) -> None:
        if blocks and self._temporary_blocks:
            self._temporary_blocks.remove_blocks(blocks)
