"""An array API namespace, with the few operations that the standard lacks or that a library can do faster."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Lock
from types import ModuleType
from typing import Any

import numpy as np

from voxfactor.float16 import to_float32

Array = Any
"""An array of an `ArrayLibrary`, on its device."""


@dataclass(frozen=True)
class ArrayLibrary:
    """A namespace and one of its devices. These methods use only the standard; subclasses override them."""

    xp: ModuleType = np
    device: Any = None
    batch_values: int = 200_000_000
    """The maximum element count of a temporary array. It fixes the batch sizes, and so the peak memory."""
    lock: Lock = field(default_factory=Lock)
    """Held by kernels that threads run concurrently, so that only one has temporary arrays at a time."""

    def to_device(self, array: np.ndarray) -> Array:
        """Return `array` on the device, as float32 if it has any floating-point type. It may share memory."""
        return self.xp.asarray(to_float32(array) if array.dtype.kind == "f" else array, device=self.device)

    def to_device_float64(self, array: np.ndarray) -> Array:
        """Return `array` on the device as float64, for an M-step. It may share memory."""
        return self.xp.asarray(array, dtype=self.xp.float64, device=self.device)

    def to_host(self, array: Array) -> np.ndarray:
        """Return `array` as a NumPy array."""
        return np.from_dlpack(array, device="cpu", copy=True)

    def allocate_zeros(self, *shape: int, dtype: Any = None) -> Array:
        """Return zeros on the device, as float32 by default."""
        return self.xp.zeros(shape, dtype=dtype or self.xp.float32, device=self.device)

    def create_range(self, count: int) -> Array:
        """Return the integers from 0 to `count` − 1 on the device."""
        return self.xp.arange(count, device=self.device)

    def find_largest(self, rows: Array, count: int) -> Array:
        """Return the column indices of the `count` largest values of each row, in any order."""
        return self.xp.argsort(rows, axis=1, stable=False)[:, -count:]

    def scatter_columns(self, values: Array, columns: Array, column_count: int) -> Array:
        """Return the matrix with `values[i, j]` at (i, `columns[i, j]`), and zeros. A row's columns are distinct."""
        result, all_columns = self.allocate_zeros(values.shape[0], column_count), self.create_range(column_count)
        for index in range(values.shape[1]):
            result = self.xp.where(columns[:, index, None] == all_columns, values[:, index, None], result)
        return result

    def invert_positive_definite(self, matrices: Array) -> Array:
        """Return the inverse of each positive definite matrix."""
        return self.xp.linalg.inv(matrices)

    def invert_cholesky(self, matrices: Array) -> Array:
        """Return C⁻¹ for each small matrix CCᵀ, with C lower triangular. A failed factorisation gives NaN."""
        try:
            return self.xp.tril(self.xp.linalg.inv(self.xp.linalg.cholesky(matrices)))
        except np.linalg.LinAlgError:
            return matrices * np.nan


def rebatch(library: ArrayLibrary, batches: Iterable[Sequence[np.ndarray]], batch_rows: int) -> Iterator[list[Array]]:
    """Yield the rows of the arrays of `batches` on the device. Every batch except the last has `batch_rows` rows."""
    pending: list[list[Array]] = []
    free_rows = batch_rows
    for arrays in batches:
        while row_count := min(free_rows, len(arrays[0])):
            pending.append([library.to_device(array[:row_count]) for array in arrays])
            arrays, free_rows = [array[row_count:] for array in arrays], free_rows - row_count
            if not free_rows:
                yield list(map(library.xp.concat, zip(*pending, strict=True)))
                pending, free_rows = [], batch_rows
    if pending:
        yield list(map(library.xp.concat, zip(*pending, strict=True)))
