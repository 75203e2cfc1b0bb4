import dask
import pytest
from dask.task_spec import Task, TaskRef

from voxfactor.execution.plan import run_timed
from voxfactor.execution.reduction import tree_reduce


class Expression(str):
    """A term whose sum records the order of the additions."""

    __slots__ = ()

    def __add__(self, other):
        return Expression(f"({self}{other})")


@pytest.mark.parametrize(
    ("terms", "expected", "sum_task_count"),
    [("a", "A", 0), ("abcd", "(((AB)C)D)", 0), ("abcdefghij", "(((((AB)C)D)(((EF)G)H))(IJ))", 3)],
)
def test_tree_sums_consecutive_terms_and_finishes_in_the_root_task(terms, expected, sum_task_count):
    graph = {}

    def add_task(role, function, *arguments):
        key = f"{role}-{len(graph)}"
        graph[key] = Task(key, function, *arguments)
        return TaskRef(key)

    root = tree_reduce(add_task, [add_task("term", run_timed, Expression, term) for term in terms], "root", str.upper)
    assert dask.get(graph, root.key).value == expected
    assert len(graph) == len(terms) + sum_task_count + 1
