"""Partial sums that move to a worker's temporary directory while it computes another large accumulator.

With fewer workers than shards, the finished branches of a reduction tree wait for the remaining shards. Dask spills
by a fraction of the memory limit and cannot foresee a task's allocations, so it would keep them in memory.
"""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from voxfactor.serialization import count_array_bytes

_lock = threading.RLock()
_resident_terms: "weakref.WeakSet[SpillableTerm]" = weakref.WeakSet()
_spilling_thread_count = 0


class SpillableTerm:
    """A term of a sum. It is in memory until `spill_terms` moves it to a file, which is removed with this object."""

    def __init__(self, value: Any) -> None:
        self.nbytes = count_array_bytes(value)
        self._value = value
        self._path: Path | None = None
        with _lock:
            _resident_terms.add(self)
            if _spilling_thread_count:
                self.spill()

    def load(self) -> Any:
        """Return the value. A spilled value is read on every call."""
        value = self._value  # `spill` sets the path before it clears the value.
        if self._path is None:
            return value
        with self._path.open("rb") as file:
            return pickle.load(file)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.load() + other.load())

    def __reduce__(self) -> tuple[type[Self], tuple[Any]]:
        return type(self), (self.load(),)

    def spill(self) -> None:
        """Move the value to a file that only this user can read. If the disk is full, it stays in memory."""
        with suppress(OSError):
            descriptor, name = tempfile.mkstemp(prefix="voxfactor-term-")
            remove_file = weakref.finalize(self, Path(name).unlink, missing_ok=True)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    pickle.dump(self._value, file, protocol=5)
            except OSError:
                remove_file()
                raise
            self._path = Path(name)
            self._value = None
            _resident_terms.discard(self)


@contextmanager
def spill_terms() -> Iterator[None]:
    """Spill every `SpillableTerm` of this process, including those that arrive before the `with` block ends."""
    global _spilling_thread_count
    try:
        with _lock:
            _spilling_thread_count += 1
            _spill_resident_terms()
        yield
    finally:
        with _lock:
            _spilling_thread_count -= 1


def _spill_resident_terms() -> None:
    """Spill the terms in a separate frame, so that no local variable keeps the last one alive."""
    for term in list(_resident_terms):
        term.spill()
