"""Symmetric matrices stored as row-major lower triangles, which halves the cost of the largest products."""

import numpy as np
import scipy

from voxfactor.arrays import Float32, Floats, Ints
from voxfactor.jit import jit


def get_packed_size(rank: int) -> int:
    """Return the number of elements in the lower triangle of a `rank` × `rank` matrix."""
    return rank * (rank + 1) // 2


def get_unpacking_indices(rank: int) -> Ints:
    """Return the index in the packed form of each element of a symmetric `rank` × `rank` matrix."""
    indices, (rows, columns) = np.empty((rank, rank), np.int64), np.tril_indices(rank)
    indices[rows, columns] = indices[columns, rows] = np.arange(len(rows))
    return indices


@jit
def unpack(packed: Float32, ridge: float, square: Floats) -> None:
    """Copy `packed` into the lower triangle of `square`, and add `ridge` to the diagonal."""
    for i in range(len(square)):
        source, row = packed[i * (i + 1) // 2 :], square[i]
        for j in range(i + 1):
            row[j] = source[j]
        row[i] += ridge


@jit
def pack(square: Float32, vector: Float32, packed: Float32) -> None:
    """Write the lower triangle of `square` + vvᵀ to `packed`, where v is `vector`."""
    for i in range(len(square)):
        target, row, scale = packed[i * (i + 1) // 2 :], square[i], vector[i]
        for j in range(i + 1):
            target[j] = row[j] + scale * vector[j]


def add_product(total: Float32, left: Float32, right: Float32) -> None:
    """Add leftᵀ right to `total` in place, without a temporary array."""
    scipy.linalg.blas.sgemm(1.0, right.T, left.T, beta=1.0, c=total.T, trans_b=True, overwrite_c=True)


def compute_packed_products(matrix: Float32) -> Float32:
    """Return the packed TᵀT of each component of `matrix`, which has the shape (component, factor, rank)."""
    component_count, _, rank = matrix.shape
    products, zero_vector = np.empty((component_count, get_packed_size(rank)), np.float32), np.zeros(rank, np.float32)
    for component_matrix, packed in zip(matrix, products, strict=True):
        pack(component_matrix.T @ component_matrix, zero_vector, packed)
    return products
