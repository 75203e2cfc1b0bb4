"""A Dask task that is cheap to submit."""

from dask.task_spec import Task


class UniqueTask(Task):
    """A task whose key is never reused. Dask would otherwise pickle its arguments several times to hash the graph."""

    __slots__ = ()

    def __dask_tokenize__(self) -> str:
        return str(self.key)
