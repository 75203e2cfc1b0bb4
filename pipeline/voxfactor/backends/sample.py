"""A list of training vectors, and the statistics that steps and scorers compute from it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import numpy as np

from voxfactor.arrays import Float32, Float64, Floats, Ints, factorize, iter_slices
from voxfactor.errors import DataError
from voxfactor.jit import jit

SCATTER_BATCH_ROWS = 4096
_BATCH_ELEMENT_COUNT = 1 << 22
_MIN_SHRINKAGE = 1e-6


class Sample:
    """One training list: vectors (utterance, dimension) and optional speaker codes (utterance,).

    The methods read the vectors through `iter_blocks`, so they also apply to a `BlockedSample`.
    """

    def __init__(self, vectors: Floats, speakers: Ints | None = None) -> None:
        check_vectors(vectors)
        if speakers is not None and speakers.shape != (len(vectors),):
            raise DataError(
                "dimension_mismatch",
                "",
                f"{len(vectors):,} vectors have {speakers.size:,} speaker labels; pass one label per vector",
            )
        self.vectors, self.speakers, self.shape = vectors, speakers, vectors.shape

    def iter_blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Yield consecutive ranges of rows with their vectors."""
        yield slice(0, len(self.vectors)), self.vectors

    def get_speaker_codes(self) -> Ints:
        """Return the speaker codes, renumbered consecutively from 0."""
        if self.speakers is None:
            raise DataError(
                "missing_labels", "", "the vectors have no speaker labels; add labels, or set `speakers: cluster`"
            )
        return factorize(self.speakers)[1]

    def has_distinct_vectors(self) -> bool:
        """Return whether any two vectors differ."""
        first_vector = None
        for _, block in self.iter_blocks():
            if first_vector is None and len(block):
                first_vector = block[0].copy()
            if any((vector != first_vector).any() for vector in block):
                return True
        return False

    def compute_mean(self) -> Float64:
        """Return the mean vector."""
        return np.sum([block.sum(axis=0, dtype=np.float64) for _, block in self.iter_blocks()], axis=0) / self.shape[0]

    def compute_mean_and_covariance(self) -> tuple[Float64, Float64]:
        """Return the mean and the maximum-likelihood covariance of the vectors."""
        mean, scatter = self.compute_mean(), np.zeros((self.shape[1],) * 2)
        for _, block in self.iter_blocks():
            scatter += compute_scatter(block, mean)
        return mean, scatter / self.shape[0]

    def subsample_vectors(self, max_count: int, seed: int) -> Float32:
        """Return at most `max_count` randomly selected vectors, in their original order."""
        is_selected = np.zeros(self.shape[0], bool)
        is_selected[np.random.default_rng(seed).permutation(self.shape[0])[:max_count]] = True
        return np.concatenate([block[is_selected[rows]] for rows, block in self.iter_blocks()], dtype=np.float32)


class BlockedSample(Sample):
    """A training list of the given `shape`, whose blocks of rows are read one at a time from `read_blocks()`."""

    def __init__(
        self, read_blocks: Callable[[], Iterable[Floats]], shape: tuple[int, int], speakers: Ints | None = None
    ) -> None:
        self._read_blocks, self.shape, self.speakers = read_blocks, shape, speakers

    def iter_blocks(self) -> Iterator[tuple[slice, Floats]]:
        start = 0
        for block in self._read_blocks():
            check_vectors(block, self.shape[1], row_offset=start)
            yield slice(start, start + len(block)), block
            start += len(block)

    @cached_property
    def vectors(self) -> Floats:  # type: ignore[override]
        """All vectors in one array, for the estimators that cannot work by blocks."""
        vectors = np.empty(self.shape, np.float32)
        for rows, block in self.iter_blocks():
            vectors[rows] = block
        return vectors


def check_vectors(vectors: Floats, dimension: int | None = None, *, row_offset: int = 0) -> None:
    """Raise a DataError unless `vectors` is a finite matrix, with `dimension` columns if that is specified.

    `row_offset` is the index of the first row in its list.
    """
    if vectors.ndim != 2 or vectors.shape[1] == 0:
        raise DataError(
            "dimension_mismatch", "", f"vectors must have the shape (utterance, dimension), not {vectors.shape}"
        )
    if dimension is not None and vectors.shape[1] != dimension:
        raise DataError(
            "dimension_mismatch",
            "",
            f"the vectors have {vectors.shape[1]} dimensions, but the back end was trained on {dimension}; "
            "use vectors from the same embedder",
        )
    for rows in iter_row_batches(*vectors.shape):
        is_finite = np.isfinite(vectors[rows]).all(axis=1)
        if not is_finite.all():
            raise DataError(
                "non_finite_value",
                f"vector {row_offset + rows.start + is_finite.argmin() + 1}",
                "contains NaN or infinity; remove or recompute it",
            )


def iter_row_batches(row_count: int, column_count: int) -> Iterator[slice]:
    """Return slices of rows, sized so that the temporaries of a batch need a few tens of megabytes."""
    return iter_slices(row_count, max(1, _BATCH_ELEMENT_COUNT // max(column_count, 1)))


def normalise_length(vectors: Floats) -> Float32:
    """Return each row scaled to length 1. A row of zeros is unchanged."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    lengths[lengths == 0] = 1
    return np.divide(vectors, lengths[:, None], dtype=np.float32)


def compute_group_means(vectors: Floats, groups: Ints, weights: Floats | None = None) -> tuple[Float64, Float64]:
    """Return the weighted means (group, dimension) and total weights (group,). Group codes must be consecutive."""
    weights = np.ones(len(groups)) if weights is None else np.asarray(weights, np.float64)
    counts = np.bincount(groups, weights).astype(np.float64)
    sums = np.zeros((len(counts), vectors.shape[1]))
    # Small inputs, such as a typical enrolment, avoid Numba's start-up time.
    if len(groups) <= 1000:
        np.add.at(sums, groups, vectors * weights[:, None])
    else:
        _add_rows(vectors, groups.astype(np.int64), weights, sums)
    return sums / counts[:, None], counts


@jit
def _add_rows(vectors: Floats, groups: Ints, weights: Float64, sums: Float64) -> None:
    for row in range(len(vectors)):
        for column in range(vectors.shape[1]):
            sums[groups[row], column] += weights[row] * vectors[row, column]


def compute_scatter(vectors: Floats, mean: Float64) -> Float64:
    """Return Σ (x − m)(x − m)ᵀ over the rows x, where m is `mean`."""
    scatter = np.zeros((vectors.shape[1],) * 2)
    for rows in iter_slices(len(vectors), SCATTER_BATCH_ROWS):
        deviations = vectors[rows] - mean
        scatter += deviations.T @ deviations
    return scatter


def estimate_covariance_bytes(dimension: int) -> int:
    """Return the peak memory of accumulating and decomposing covariance matrices."""
    return 8 * dimension * (8 * dimension + 2 * SCATTER_BATCH_ROWS)


def shrink_covariance(covariance: Float64, coefficient: float) -> Float64:
    """Return (1 − α) C + α (tr C / d) I, where α is `coefficient` and d is the dimension."""
    shrunk = (1 - coefficient) * covariance
    shrunk[np.diag_indices_from(shrunk)] += coefficient * np.trace(covariance) / len(covariance)
    return shrunk


def regularise_covariance(covariance: Float64, degrees_of_freedom: int, coefficient: float) -> Float64:
    """Return `covariance` shrunk by `coefficient`, or more if it has under two degrees of freedom per dimension.

    The smallest eigenvalues of such an estimate are far too small or zero, so whitening would amplify noise.
    """
    return shrink_covariance(
        covariance, max(coefficient, _MIN_SHRINKAGE, 0.5 - degrees_of_freedom / (4 * len(covariance)))
    )
