"""Matrix products in blocks that stay in registers, for the shapes and triangles on which BLAS is slow."""

import numpy as np

from voxfactor.arrays import Float32, Floats, Ints
from voxfactor.jit import jit, simd

ROW_COUNT = 6
PANEL_WIDTH = 16
"""ROW_COUNT rows of this many columns fill 12 of AVX2's 16 registers."""


def split_into_panels(matrices: Floats) -> Float32:
    """Return (..., row, column) `matrices` as (..., panel, row, PANEL_WIDTH), with zero columns prepended to fit."""
    padding = [(0, 0)] * (matrices.ndim - 1) + [(-matrices.shape[-1] % PANEL_WIDTH, 0)]
    panels = np.pad(matrices, padding).reshape(*matrices.shape[:-1], -1, PANEL_WIDTH)
    return _copy_aligned(np.ascontiguousarray(panels.swapaxes(-2, -3), np.float32))


@jit
def _copy_aligned(array: Float32) -> Float32:
    """Numba aligns an array to a vector, so that no load spans two cache lines. NumPy aligns it to half of one."""
    return array.copy()


@jit
def get_row_indices(indices: Ints, start: int) -> tuple[int, ...]:
    """Return ROW_COUNT `indices` from `start`, for `multiply_rows`."""
    return (
        indices[start],
        indices[start + 1],
        indices[start + 2],
        indices[start + 3],
        indices[start + 4],
        indices[start + 5],
    )


@jit
def get_row_range(start: int) -> tuple[int, ...]:
    """Return ROW_COUNT consecutive indices from `start`, for `multiply_rows`."""
    return start, start + 1, start + 2, start + 3, start + 4, start + 5


@jit
def multiply_rows(
    left: Float32, rows: tuple[int, ...], right: Float32, column: int, start: int, stop: int
) -> tuple[simd.Vector, ...]:
    """Return left[row, start:stop] @ right[start:stop, column : column + PANEL_WIDTH] for each of ROW_COUNT `rows`."""
    y0 = y1 = y2 = y3 = y4 = y5 = simd.fill(0, PANEL_WIDTH)
    for k in range(np.uintp(start), np.uintp(stop)):  # Unsigned indices need no test for negative values.
        weights = simd.load_wide(PANEL_WIDTH, right, k, column)
        y0 += left[np.uintp(rows[0]), k] * weights
        y1 += left[np.uintp(rows[1]), k] * weights
        y2 += left[np.uintp(rows[2]), k] * weights
        y3 += left[np.uintp(rows[3]), k] * weights
        y4 += left[np.uintp(rows[4]), k] * weights
        y5 += left[np.uintp(rows[5]), k] * weights
    return y0, y1, y2, y3, y4, y5


@jit
def allocate_square(size: int) -> Float32:
    """Return zeros with at least `size` rows and columns, padded to whole blocks of `multiply_rows`."""
    row_count = size + -size % ROW_COUNT
    panel_count = -(-row_count // PANEL_WIDTH) | 1  # An odd count spreads a column over all cache sets.
    return np.zeros((row_count, panel_count * PANEL_WIDTH), np.float32)


@jit
def compute_gram_triangle(matrix: Float32, output: Float32, is_upper_triangular: bool) -> None:
    """Write at least the lower triangle of MᵀM to `output`, which is from `allocate_square` and as wide as `matrix`."""
    for column in range(0, len(output), PANEL_WIDTH):
        stop = min(column + PANEL_WIDTH, len(matrix)) if is_upper_triangular else len(matrix)
        for block in range(column - column % ROW_COUNT, len(output), ROW_COUNT):
            products = multiply_rows(matrix.T, get_row_range(block), matrix, column, 0, stop)
            for row in range(ROW_COUNT):
                simd.store(products[row], output, block + row, column)
