"""Just-in-time compilation of the numerical kernels. Numba is imported on the first call of a kernel."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def jit(function: FunctionT) -> FunctionT:
    """Compile `function` with Numba on first use, and cache the result on disk if that is possible.

    The compiled function releases the GIL, so that a Dask worker can send heartbeats while it runs.
    """
    return cast(FunctionT, _LazyDispatcher(function))


class _LazyDispatcher:
    """A proxy for a Numba dispatcher. Importing Numba takes 0.3 s, and many commands call no kernel."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function

    @cached_property
    def dispatcher(self) -> Any:
        from voxfactor.jit.dispatcher import create_dispatcher

        return create_dispatcher(self._function)

    @property
    def _numba_type_(self) -> Any:
        """Numba reads this when it compiles a kernel that calls this one."""
        return self.dispatcher._numba_type_

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.dispatcher(*args, **kwargs)
