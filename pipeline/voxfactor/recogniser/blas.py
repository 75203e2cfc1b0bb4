"""A limit of one BLAS thread during a call. The recogniser's matrix products are too small to gain from more."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_caller_count = 0
_active_limit = ExitStack()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread.

    The limit is process-wide, so the first of several overlapping callers sets it and the last restores it.
    """
    global _caller_count
    with _lock:
        if not _caller_count:
            _active_limit.enter_context(_get_controller().limit(limits=1))
        _caller_count += 1
    try:
        yield
    finally:
        with _lock:
            _caller_count -= 1
            if not _caller_count:
                _active_limit.close()


@cache
def _get_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (only a loaded library can be limited, and SciPy bundles a separate BLAS)

    return ThreadpoolController()
