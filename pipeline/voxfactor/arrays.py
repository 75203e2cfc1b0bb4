"""Array type aliases and indexing functions. Shapes are documented where an alias is used."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

Float16 = NDArray[np.float16]
Float32 = NDArray[np.float32]
Float64 = NDArray[np.float64]
Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]
Strings = NDArray[Any]  # The dtype is NumPy's variable-width StringDType.

FLOAT32_NORM: Final = "forward"
"""A `norm` of `np.fft.rfft`, which divides by the length. With the default, NumPy converts float32 input to float64,
and takes up to nine times as long."""


def as_string_array(values: object) -> Strings:
    """Return `values` as an array of variable-width strings."""
    return np.asarray(values, dtype=np.dtypes.StringDType())


def factorize(labels: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Return the sorted distinct labels, and the index of each label among them."""
    # `return_index` selects the stable sort. NumPy 2.4's quicksort crashes on some orderings of strings.
    distinct_labels, _, codes = np.unique(labels, return_index=True, return_inverse=True)
    return distinct_labels, codes


def compact_indices(indices: Ints, size: int) -> tuple[Ints, Ints]:
    """Return the sorted distinct `indices`, all less than `size`, and the int32 position of each index among them.

    The result equals that of `factorize`, but takes linear time.
    """
    occurs = np.zeros(size, bool)
    occurs[indices] = True
    return np.flatnonzero(occurs), (np.cumsum(occurs, dtype=np.int32) - 1)[indices]


def iter_batches(items: Iterable[T], get_size: Callable[[T], float], max_size: float) -> Iterator[list[T]]:
    """Yield consecutive `items` in lists whose sizes sum to at most `max_size`. A larger item is a list of its own."""
    batch: list[T] = []
    batch_size = 0.0
    for item in items:
        if batch and batch_size + get_size(item) > max_size:
            yield batch
            batch, batch_size = [], 0.0
        batch.append(item)
        batch_size += get_size(item)
    if batch:
        yield batch


def iter_slices(length: int, batch_size: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `batch_size` items that cover `range(length)`."""
    return (slice(start, min(start + batch_size, length)) for start in range(0, length, batch_size))
