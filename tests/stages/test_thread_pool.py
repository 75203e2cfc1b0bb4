import threading

import pytest

from voxfactor.stages.thread_pool import MAX_THREADS, map_in_batches


@pytest.mark.parametrize("count", [0, 1, 1001])
def test_results_are_in_the_order_of_the_items(count):
    batches = map_in_batches(str, iter(range(count)), count)
    assert [result for batch in batches for result in batch] == list(map(str, range(count)))


def test_blocked_items_run_on_every_thread():
    barrier = threading.Barrier(MAX_THREADS, timeout=60)
    batches = map_in_batches(lambda item: barrier.wait(), range(MAX_THREADS), MAX_THREADS)
    assert sorted(index for (index,) in batches) == list(range(MAX_THREADS))


def test_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_in_batches(lambda item: 1 / item, range(-500, 500), 1000))
