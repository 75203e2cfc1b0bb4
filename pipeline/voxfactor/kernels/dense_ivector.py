"""The i-vector kernels on the array API, which factorise a whole batch of precisions at once. See `Kernels`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from voxfactor.arrays import Float32, iter_slices
from voxfactor.kernels.accumulators import ExtractorAccumulator, SubspaceAccumulator
from voxfactor.kernels.array_library import Array, ArrayLibrary, rebatch
from voxfactor.kernels.interface import StatisticsBatch, make_non_finite_error
from voxfactor.kernels.packed import get_packed_size, get_unpacking_indices

if TYPE_CHECKING:
    from voxfactor.ivectors import IvectorExtractor

_MAX_BATCH_ROWS = 512
_LEAF_SIZE = 32  # Larger matrices are factorised faster by products than by a GPU's batched solvers.


class DenseIvectorKernels:
    """Keeps the most recently used extractor on the device."""

    def __init__(self, library: ArrayLibrary) -> None:
        self._library = library
        self._load_extractor = lru_cache(1)(lambda model: _DeviceExtractor(library, model.matrix))

    def accumulate_subspace(self, directions: Float32, batches: Iterable[StatisticsBatch]) -> SubspaceAccumulator:
        """Multiply `directions` by each batch's scatter matrix, as two products with the batch."""
        library, xp = self._library, self._library.xp
        matrix = library.to_device(directions.reshape(-1, directions.shape[2]))
        product, total_counts = xp.zeros_like(matrix), library.allocate_zeros(len(directions), dtype=xp.float64)
        utterance_count, energy = 0, library.allocate_zeros(dtype=xp.float64)
        for counts, first_order in rebatch(library, batches, _get_batch_rows(library, directions.shape)):
            scaled = xp.reshape(first_order / xp.sqrt(counts[:, :, None] + 1), (counts.shape[0], -1))
            coordinates = scaled @ matrix
            product += scaled.T @ coordinates
            total_counts += xp.sum(counts, axis=0, dtype=xp.float64)
            energy += xp.sum(coordinates * coordinates, dtype=xp.float64)
            utterance_count += counts.shape[0]
        return SubspaceAccumulator(
            library.to_host(product).reshape(directions.shape),
            library.to_host(total_counts),
            utterance_count,
            float(energy),
        )

    def accumulate_extractor(self, matrix: Float32, batches: Iterable[StatisticsBatch]) -> ExtractorAccumulator:
        """Sum each batch's posterior moments on the device."""
        library, xp = self._library, self._library.xp
        self._load_extractor.cache_clear()  # Frees its device memory.
        model = _DeviceExtractor(library, matrix)
        weighted_second_moments, cross_moments = xp.zeros_like(model.products), xp.zeros_like(model.matrix)
        second_moment_sum = xp.zeros_like(model.products[0, :])
        frame_count, log_likelihood_gain = (library.allocate_zeros(dtype=xp.float64) for _ in range(2))
        utterance_count = 0
        for counts, first_order in rebatch(library, batches, _get_batch_rows(library, matrix.shape)):
            vectors, second_moments, objective = model.compute_moments(counts, first_order)
            weighted_second_moments += counts.T @ second_moments
            cross_moments += xp.reshape(first_order, (counts.shape[0], -1)).T @ vectors
            second_moment_sum += xp.sum(second_moments, axis=0)
            frame_count += xp.sum(counts, dtype=xp.float64)
            log_likelihood_gain += objective
            utterance_count += counts.shape[0]
        if not xp.isfinite(log_likelihood_gain):
            raise make_non_finite_error()
        return ExtractorAccumulator(
            library.to_host(weighted_second_moments),
            library.to_host(cross_moments).reshape(matrix.shape),
            library.to_host(second_moment_sum),
            utterance_count,
            float(frame_count),
            float(log_likelihood_gain),
        )

    def extract_ivectors(self, extractor: "IvectorExtractor", batches: Iterable[StatisticsBatch]) -> Float32:
        """Keep the i-vectors on the device until the last batch, so that no batch waits for a transfer."""
        library, shape = self._library, extractor.matrix.shape
        results = [library.allocate_zeros(0, shape[2])]
        for batch in rebatch(library, batches, _get_batch_rows(library, shape)):
            with library.lock:
                results.append(self._load_extractor(extractor).compute_posteriors(*batch)[0])
        vectors = library.to_host(library.xp.concat(results))
        if not np.isfinite(vectors).all():
            raise make_non_finite_error()
        return vectors


class _DeviceExtractor:
    """T as (component · factor, dimension), and the packed TᵀT of each component, on the device."""

    def __init__(self, library: ArrayLibrary, matrix: Float32) -> None:
        component_count, _, rank = matrix.shape
        self._library, self.rank = library, rank
        self._packing_indices = library.to_device(np.flatnonzero(np.tri(rank, dtype=bool)))
        self._unpacking_indices = library.to_device(get_unpacking_indices(rank).ravel())
        self._packed_identity = library.to_device(np.eye(rank)[np.tril_indices(rank)])
        components = library.to_device(matrix)
        self.matrix = library.xp.reshape(components, (-1, rank))
        self.products = library.allocate_zeros(component_count, get_packed_size(rank))
        for rows in iter_slices(component_count, _get_batch_rows(library, matrix.shape)):
            self.products[rows, :] = self._compute_packed_gram(components[rows, ...])

    def compute_posteriors(self, counts: Array, first_order: Array) -> tuple[Array, Array, Array]:
        """Return w = L⁻¹b, X and Xb, where b = ΣTᵀF, L = I + ΣN TᵀT, and X is lower triangular with XᵀX = L⁻¹."""
        xp, row_count = self._library.xp, counts.shape[0]
        precisions = xp.take(counts @ self.products + self._packed_identity, self._unpacking_indices, axis=1)
        roots = self._library.allocate_zeros(row_count, self.rank, self.rank)
        _invert_cholesky(self._library, xp.reshape(precisions, roots.shape), roots, start=0)
        whitened = (xp.reshape(first_order, (row_count, -1)) @ self.matrix)[:, None, :] @ roots.mT
        return (whitened @ roots)[:, 0, :], roots, whitened

    def compute_moments(self, counts: Array, first_order: Array) -> tuple[Array, Array, Array]:
        """Return the posterior means w, the packed second moments L⁻¹ + wwᵀ, and the objective Σ ½(wᵀLw − ln|L|)."""
        xp = self._library.xp
        vectors, roots, whitened = self.compute_posteriors(counts, first_order)
        objective = xp.sum(whitened[:, 0, :] ** 2 / 2 + xp.log(xp.linalg.diagonal(roots)), dtype=xp.float64)
        roots = xp.concat([roots, vectors[:, None, :]], axis=1)
        return vectors, self._compute_packed_gram(roots), objective

    def _compute_packed_gram(self, matrices: Array) -> Array:
        """Return the packed AᵀA of each matrix A."""
        xp = self._library.xp
        return xp.take(xp.reshape(matrices.mT @ matrices, (matrices.shape[0], -1)), self._packing_indices, axis=1)


def _invert_cholesky(library: ArrayLibrary, matrices: Array, output: Array, start: int) -> None:
    """Write the inverse Cholesky factors of `matrices` to the diagonal block of `output` that begins at `start`.

    Recursive bisection does almost all the work in matrix products.
    """
    size = matrices.shape[1]
    if size <= _LEAF_SIZE:
        output[:, start : start + size, start : start + size] = library.invert_cholesky(matrices)
        return
    middle = -(-size // (2 * _LEAF_SIZE)) * _LEAF_SIZE
    top, bottom = slice(start, start + middle), slice(start + middle, start + size)
    _invert_cholesky(library, matrices[:, :middle, :middle], output, top.start)
    coupling = matrices[:, middle:, :middle] @ output[:, top, top].mT
    _invert_cholesky(library, matrices[:, middle:, middle:] - coupling @ coupling.mT, output, bottom.start)
    output[:, bottom, top] = -(output[:, bottom, bottom] @ coupling @ output[:, top, top])


def _get_batch_rows(library: ArrayLibrary, shape: tuple[int, ...]) -> int:
    """Return the number of utterances in a batch, for an extractor of `shape` (component, factor, dimension)."""
    component_count, factor_count, rank = shape
    return min(max(1, library.batch_values // max(rank**2, component_count * factor_count)), _MAX_BATCH_ROWS)
