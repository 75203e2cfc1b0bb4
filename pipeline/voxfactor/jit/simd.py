"""Explicit float32 vectors for kernels whose loops are too short, or too deeply nested, to vectorise automatically.

These NumPy functions define the operations. Inside a `jit` kernel, `simd_lowering` replaces each with portable LLVM
vector instructions. Vectors support +, −, × and ÷ with vectors and scalars; `<` and `>=` return masks, which
support `&`. Compiled code checks no bounds, and needs constant lane counts and C-contiguous float32 arrays.
"""

from typing import Any, TypeAlias

import numpy as np

LANE_COUNT = 8
"""One AVX2 register. A wider vector occupies several registers, whose operations run in parallel."""

Vector: TypeAlias = Any
Mask: TypeAlias = Any


def round_up_to_lanes(count: int, lane_count: int = LANE_COUNT) -> int:
    """Return the smallest multiple of `lane_count` that is at least `count`. It cannot be called in a kernel."""
    return -(-count // lane_count) * lane_count


def fill(value: Any, lane_count: int) -> Vector:
    """Return a vector with `value` in every lane."""
    return np.full(lane_count, value, np.float32)


def load(array: np.ndarray, *index: Any) -> Vector:
    """Return the LANE_COUNT consecutive elements that start at `index`. Omitted trailing indices are 0."""
    return load_wide(LANE_COUNT, array, *index)


def load_wide(lane_count: int, array: np.ndarray, *index: Any) -> Vector:
    """Return `lane_count` consecutive elements, as `load` does."""
    return _get_elements_from(array, index)[:lane_count].copy()


def store(vector: Vector, array: np.ndarray, *index: Any) -> None:
    """Write `vector` to the consecutive elements that start at `index`, as in `load`."""
    _get_elements_from(array, index)[: len(vector)] = vector


def _get_elements_from(array: np.ndarray, index: tuple[int, ...]) -> np.ndarray:
    return array.reshape(-1)[np.ravel_multi_index(index + (0,) * (array.ndim - len(index)), array.shape) :]


def transpose(
    source: np.ndarray, source_start: int, source_stride: int, target: np.ndarray, target_start: int, target_stride: int
) -> None:
    """Copy a square of LANE_COUNT rows, transposed. Starts and row strides count elements of the flattened arrays."""
    rows, columns = np.indices((LANE_COUNT, LANE_COUNT))
    target.flat[target_start + columns * target_stride + rows] = source.flat[
        source_start + rows * source_stride + columns
    ]


def minimum(left: Vector, right: Vector) -> Vector:
    """Return the lesser value in each lane, or that of `right` if either is NaN. One argument may be a scalar."""
    return where(left < right, left, right)


def maximum(left: Vector, right: Vector) -> Vector:
    """Return the greater value in each lane, or that of `right` if either is NaN. One argument may be a scalar."""
    return where(right < left, left, right)


def where(mask: Mask, if_true: Vector, if_false: Vector) -> Vector:
    """Select each lane by `mask`. The values may be scalars."""
    return np.asarray(np.where(mask, if_true, if_false), np.float32)


def sum_lanes(vector: Vector) -> np.float32:
    """Return the sum of the lanes."""
    return vector.sum()


def max_lanes(vector: Vector) -> np.float32:
    """Return the maximum of the lanes."""
    return vector.max()


def split_exponent(vector: Vector) -> tuple[Vector, Vector]:
    """Return m in [√½, √2) and the integer e with x = 2ᵉm, for each positive, normal x."""
    mantissa, exponent = np.frexp(vector)
    is_low = mantissa < np.float32(np.sqrt(0.5))
    return where(is_low, 2 * mantissa, mantissa), (exponent - is_low).astype(np.float32)


def pack_bits(mask: Mask) -> np.uint64:
    """Return an integer whose bit i is lane i of `mask`, which has at most 64 lanes."""
    return np.uint64(sum(1 << int(lane) for lane in np.flatnonzero(mask)))


def count_trailing_zeros(bits: np.uint64) -> int:
    """Return the index of the lowest set bit of `bits`, which must not be zero."""
    return (int(bits) & -int(bits)).bit_length() - 1
