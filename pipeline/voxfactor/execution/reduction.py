"""Tree reduction of task results. The shape of the tree depends only on the number of terms, never on the workers."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

from voxfactor.execution.plan import AddTask, run_timed

if TYPE_CHECKING:
    from dask.task_spec import TaskRef

FAN_IN = 4


def tree_reduce(add_task: AddTask, terms: Sequence["TaskRef"], role: str, finish: Callable[[Any], Any]) -> "TaskRef":
    """Add the tasks that sum `terms`, and return the root task, which has `role` and returns `finish(total)`.

    Each task sums at most FAN_IN consecutive terms from left to right, so a few terms need only the root task.
    """
    while len(terms) > FAN_IN:
        groups = (terms[start : start + FAN_IN] for start in range(0, len(terms), FAN_IN))
        terms = [add_task("sum", run_timed, _sum_terms, *group) for group in groups]
    return add_task(role, run_timed, _finish_sum, finish, *terms)


def _sum_terms(*terms: Any) -> Any:
    return reduce(add, terms)


def _finish_sum(finish: Callable[[Any], Any], *terms: Any) -> Any:
    return finish(_sum_terms(*terms))
