"""Cholesky factors and inverses in float32. At a few hundred rows, LAPACK reaches only a quarter of the product rate.

A matrix is factorised as A = LᵀL with L lower triangular, from its last row to its first, so that every vector
operation runs along a row of the lower triangle. All matrices have the shape of `allocate_identity`, and are zero
outside their triangle.
"""

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.jit import jit, simd
from voxfactor.jit.simd import LANE_COUNT, load, load_wide, store
from voxfactor.kernels.products import (
    PANEL_WIDTH,
    ROW_COUNT,
    allocate_square,
    compute_gram_triangle,
    get_row_range,
    multiply_rows,
)


@jit
def allocate_identity(size: int) -> Float32:
    """Return an identity matrix of the shape of `allocate_square`."""
    matrix = allocate_square(size)
    for i in range(len(matrix)):
        matrix[i, i] = 1
    return matrix


@jit
def factorise(matrix: Float32) -> float:
    """Replace the lower triangle of A with L, and return ln |L|. That is not finite unless A is positive definite."""
    log_determinant = 0.0
    for block in range(len(matrix) - ROW_COUNT, -1, -ROW_COUNT):
        for column in range(0, block + ROW_COUNT, PANEL_WIDTH):
            _subtract_later_blocks(matrix, matrix, block, column, len(matrix))
        for i in range(block + ROW_COUNT - 1, block - 1, -1):
            square = matrix[i, i]
            for k in range(i + 1, block + ROW_COUNT):
                square -= matrix[k, i] * matrix[k, i]
            log_determinant += 0.5 * np.log(square)
            _finish_row(matrix, matrix, i, np.sqrt(square), 0, i + 1)
            matrix[i, i + 1 : block + ROW_COUNT + PANEL_WIDTH] = 0
    return log_determinant


@jit
def solve(factor: Float32, vector: Float32) -> None:
    """Replace b in `vector`, which is padded with zeros to the width of `factor`, with A⁻¹b."""
    solution = np.zeros_like(vector)
    for i in range(len(factor) - 1, -1, -1):
        solution[i] = value = vector[i] / factor[i, i]
        for j in range(0, i, LANE_COUNT):
            store(load(vector, j) - value * load(factor, i, j), vector, j)
    vector[:] = 0
    for i in range(len(factor)):
        total = simd.fill(0, PANEL_WIDTH)
        for j in range(0, i, PANEL_WIDTH):
            total += load_wide(PANEL_WIDTH, factor, i, j) * load_wide(PANEL_WIDTH, vector, j)
        vector[i] = (solution[i] - simd.sum_lanes(total)) / factor[i, i]


@jit
def invert(factor: Float32, workspace: Float32, inverse: Float32) -> None:
    """Write the lower triangle of A⁻¹ = VᵀV to `inverse`. The upper triangular V = L⁻ᵀ is computed in `workspace`."""
    size = len(factor)
    workspace.fill(0)
    for block in range(size - ROW_COUNT, -1, -ROW_COUNT):
        for column in range(block - block % PANEL_WIDTH, size, PANEL_WIDTH):
            _subtract_later_blocks(factor, workspace, block, column, min(column + PANEL_WIDTH, size))
        for i in range(block + ROW_COUNT - 1, block - 1, -1):
            workspace[i, i] = 1
            _finish_row(factor, workspace, i, factor[i, i], i - i % PANEL_WIDTH, size)
    compute_gram_triangle(workspace, inverse, True)


@jit
def _subtract_later_blocks(factor: Float32, target: Float32, block: int, column: int, stop: int) -> None:
    """In one panel of `target`, subtract Σₖ L[k, i] × row k from each row i of `block`, for k in the later blocks."""
    products = multiply_rows(factor.T, get_row_range(block), target, column, block + ROW_COUNT, stop)
    for row in range(ROW_COUNT):
        store(load_wide(PANEL_WIDTH, target, block + row, column) - products[row], target, block + row, column)


@jit
def _finish_row(factor: Float32, target: Float32, i: int, pivot: np.float32, start: int, stop: int) -> None:
    """Subtract L[k, i] × row k from row i of `target`, for the later rows k of its block, and divide by `pivot`."""
    scale = np.float32(1) / pivot
    for column in range(start, stop, PANEL_WIDTH):
        values = load_wide(PANEL_WIDTH, target, i, column)
        for k in range(i + 1, i - i % ROW_COUNT + ROW_COUNT):
            values -= factor[k, i] * load_wide(PANEL_WIDTH, target, k, column)
        store(scale * values, target, i, column)
