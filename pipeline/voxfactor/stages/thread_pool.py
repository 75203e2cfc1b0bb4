"""A thread pool for per-file work, whose thread count follows the time that each file takes."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any, TypeVar

from voxfactor.resources import count_usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8
_MAX_BATCH_SIZE = 200
_INTERPRETER_SECONDS_PER_ITEM = 70e-6  # about the time for which the Python code for one file holds the GIL
_SATURATED_CPU_FRACTION = 0.75
_POLL_SECONDS = 0.1


def map_in_batches(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[list[Result]]:
    """Yield the results of `function` for the `count` `items`, in order, as one list for each batch.

    Threads hide the latency of a network file system, and hash or decode on several cores. For small cached files
    they only contend for the GIL. So a batch starts beside others only if those are slower than the interpreter,
    and a core is idle.
    """
    iterator, batch_size = iter(items), min(max(count // (8 * MAX_THREADS), 1), _MAX_BATCH_SIZE)
    core_count = count_usable_cores()
    futures: deque[Future[list[Result]]] = deque()
    running: set[Future[list[Result]]] = set()
    pool = ThreadPoolExecutor(MAX_THREADS)
    try:
        while batch := list(islice(iterator, batch_size)):
            running = _wait_for_capacity(running, batch_size * _INTERPRETER_SECONDS_PER_ITEM, core_count)
            futures.append(pool.submit(list, map(function, batch)))
            running.add(futures[-1])
            while futures and futures[0].done():
                yield futures.popleft().result()
        yield from (future.result() for future in futures)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _wait_for_capacity(running: set[Future[Any]], min_seconds: float, core_count: int) -> set[Future[Any]]:
    """Wait until another batch may start, and return those of `running` that have not finished."""
    while True:
        start_time, start_cpu_time = time.monotonic(), time.process_time()
        running = wait(running, min_seconds).not_done
        if len(running) >= MAX_THREADS:
            return wait(running, return_when=FIRST_COMPLETED).not_done
        busy_cores = (time.process_time() - start_cpu_time) / (time.monotonic() - start_time + 1e-9)
        if len(running) < core_count or busy_cores < _SATURATED_CPU_FRACTION * core_count:
            return running
        if len(unfinished := wait(running, _POLL_SECONDS, FIRST_COMPLETED).not_done) < len(running):
            return unfinished
