"""The i-vector kernels for a CPU, which factorise one precision matrix per utterance. `Kernels` documents them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.jit import jit
from voxfactor.kernels.accumulators import ExtractorAccumulator, SubspaceAccumulator
from voxfactor.kernels.cholesky import allocate_identity, factorise, invert, solve
from voxfactor.kernels.interface import StatisticsBatch, make_non_finite_error
from voxfactor.kernels.packed import add_product, compute_packed_products, pack, unpack
from voxfactor.kernels.products import allocate_square

if TYPE_CHECKING:
    from voxfactor.ivectors import IvectorExtractor

BATCH_ROWS = 256  # Large enough that the product with the packed TᵀT is compute-bound, not memory-bound.


def accumulate_subspace(directions: Float32, batches: Iterable[StatisticsBatch]) -> SubspaceAccumulator:
    """Multiply `directions` by each batch's scatter matrix, as two products with the batch."""
    matrix = directions.reshape(-1, directions.shape[2])
    product, total_counts = np.zeros_like(matrix), np.zeros(len(directions))
    utterance_count, energy = 0, 0.0
    for counts, first_order in _rebatch(batches):
        scaled = (first_order * (counts[:, :, None] + 1) ** -0.5).reshape(len(first_order), -1)
        coordinates = scaled @ matrix
        add_product(product, scaled, coordinates)
        total_counts += counts.sum(axis=0)
        utterance_count, energy = utterance_count + len(counts), energy + float(np.vdot(coordinates, coordinates))
    return SubspaceAccumulator(product.reshape(directions.shape), total_counts, utterance_count, energy)


def accumulate_extractor(matrix: Float32, batches: Iterable[StatisticsBatch]) -> ExtractorAccumulator:
    """Sum each batch's posterior moments in place."""
    products = compute_packed_products(matrix)
    weighted_second_moments, cross_moments = np.zeros_like(products), np.zeros_like(matrix)
    second_moment_sum, buffer = np.zeros(products.shape[1], np.float32), _allocate_precision_buffer(products)
    utterance_count, frame_count, log_likelihood_gain = 0, 0.0, 0.0
    for counts, first_order in _rebatch(batches):
        vectors, second_moments, objective = _compute_posteriors(
            matrix, products, (counts, first_order), buffer, with_second_moments=True
        )
        add_product(weighted_second_moments, counts, second_moments)
        add_product(
            cross_moments.reshape(-1, cross_moments.shape[2]), first_order.reshape(len(first_order), -1), vectors
        )
        second_moment_sum += second_moments.sum(axis=0)
        utterance_count += len(counts)
        frame_count += float(counts.sum())
        log_likelihood_gain += objective
    return ExtractorAccumulator(
        weighted_second_moments, cross_moments, second_moment_sum, utterance_count, frame_count, log_likelihood_gain
    )


def extract_ivectors(extractor: "IvectorExtractor", batches: Iterable[StatisticsBatch]) -> Float32:
    """Solve for each utterance's posterior mean with the Cholesky factor of its precision."""
    buffer = _allocate_precision_buffer(extractor.packed_products)
    vectors = [
        _compute_posteriors(extractor.matrix, extractor.packed_products, batch, buffer, with_second_moments=False)[0]
        for batch in _rebatch(batches)
    ]
    return np.concatenate([np.empty((0, extractor.matrix.shape[2]), np.float32), *vectors])


def _rebatch(batches: Iterable[StatisticsBatch]) -> Iterator[StatisticsBatch]:
    """Yield the same rows in batches of about `BATCH_ROWS`, by merging small batches and splitting large ones."""
    pending: list[StatisticsBatch] = []
    for counts, first_order in batches:
        for start in range(0, len(counts), BATCH_ROWS):
            pending.append((counts[start : start + BATCH_ROWS], first_order[start : start + BATCH_ROWS]))
            if sum(len(pending_counts) for pending_counts, _ in pending) >= BATCH_ROWS * 2 // 3:
                yield _concatenate_batches(pending)
                pending = []
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(batches: list[StatisticsBatch]) -> StatisticsBatch:
    counts, first_order = zip(*batches, strict=True)
    return batches[0] if len(batches) == 1 else (np.concatenate(counts), np.concatenate(first_order))


def _allocate_precision_buffer(products: Float32) -> Float32:
    """Return a reusable buffer for one batch's packed precisions. Allocating one per batch would add 10% in time."""
    return np.empty((2 * BATCH_ROWS, products.shape[1]), np.float32)


def _compute_posteriors(
    matrix: Float32, products: Float32, batch: StatisticsBatch, buffer: Float32, *, with_second_moments: bool
) -> tuple[Float32, Float32, float]:
    """Return the posterior means w = L⁻¹ΣTᵀF, where L = I + ΣN TᵀT, the second moments and the objective.

    The packed second moments E = L⁻¹ + wwᵀ (a view of `buffer`) are valid only if `with_second_moments` is true. The
    objective is Σ ½(wᵀLw − ln|L|). `products` is the packed TᵀT of each component.
    """
    counts, first_order = batch
    rank = matrix.shape[2]
    linear_terms = first_order.reshape(len(first_order), -1) @ matrix.reshape(-1, rank)
    packed = np.matmul(counts, products, out=buffer[: len(counts)])  # Each row contains L − I until E overwrites it.
    vectors, log_determinant = _solve_precisions(packed, linear_terms, with_second_moments)
    if not np.isfinite(log_determinant):
        raise make_non_finite_error()
    return vectors, packed, float((vectors * linear_terms).sum(dtype=np.float64) - log_determinant) / 2


@jit
def _solve_precisions(packed: Float32, linear_terms: Float32, with_second_moments: bool) -> tuple[Float32, float]:
    """Return each w and Σ ln|L|. With `with_second_moments`, replace each L − I in `packed` with E."""
    rank = linear_terms.shape[1]
    factor, workspace, covariance = allocate_identity(rank), allocate_square(rank), allocate_square(rank)
    vectors, vector = np.empty_like(linear_terms), np.empty(factor.shape[1], np.float32)
    log_determinant = 0.0
    for utterance in range(len(packed)):
        unpack(packed[utterance], 1.0, factor[:rank])
        log_determinant += 2 * factorise(factor)
        vector[:rank], vector[rank:] = linear_terms[utterance], 0
        solve(factor, vector)
        vectors[utterance] = vector[:rank]
        if with_second_moments:
            invert(factor, workspace, covariance)
            pack(covariance[:rank], vector, packed[utterance])
    return vectors, log_determinant
