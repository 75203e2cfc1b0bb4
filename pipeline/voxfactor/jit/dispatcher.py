"""Numba dispatchers with the options and the disk cache that all kernels share."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

import voxfactor.jit.simd_lowering  # noqa: F401 - registers the vector operations

# These flags permit vectorisation. `nnan` and `ninf` are excluded, because kernels rely on NaN and infinity.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz", "afn"}


def create_dispatcher(function: Callable[..., Any]) -> Any:
    """Return the dispatcher that compiles `function`, or loads it from the cache, for each signature."""
    dispatcher: Any = numba.njit(function, nogil=True, fastmath=_FASTMATH_FLAGS, error_model="numpy")
    # RuntimeError: no cache directory is writable. A shared one such as /tmp is unsafe, since the cache contains code.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function)
    return dispatcher


class _ProcessorSpecificFiles(CompileResultCacheImpl):
    """Gives each processor type its own cache files.

    Numba numbers a function's files without a lock. If two types compiled at once on a shared file system, both could
    choose one number, and one type would from then on load the other's machine code.
    """

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        processor_type = repr(cpu_target.target_context.codegen().magic_tuple())
        digest = hashlib.sha256(processor_type.encode()).hexdigest()[:8]
        return f"{super().get_filename_base(fullname, abiflags)}.{digest}"


class _KernelCache(FunctionCache):
    """Numba's cache, without the 0.3 s in which it registers every typing and lowering rule before the first load.

    Compiled code needs only the memory runtime, and the compiler registers the rules itself after a cache miss.
    A kernel must not hash strings, since that needs symbols which only the registration defines.
    """

    _impl_class = _ProcessorSpecificFiles

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
