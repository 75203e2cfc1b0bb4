"""The statistics of LDA, WCCN and PLDA, which are accumulated by blocks in memory that the dimension bounds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from voxfactor.arrays import Float64, Floats, Ints, iter_slices
from voxfactor.backends.sample import SCATTER_BATCH_ROWS, Sample, regularise_covariance
from voxfactor.errors import DataError
from voxfactor.jit import jit

MEANS_BYTES_PER_PASS = 256 << 20
"""A speaker's vectors may be in any block, so a list whose speaker means exceed this is read in several passes."""


@dataclass(frozen=True, eq=False)
class SpeakerMoments:
    """The sufficient statistics of a labelled sample for a Gaussian speaker model.

    Each speaker is a row [1, m], where m is its mean. The model needs only the Gram matrix of the rows that have one
    utterance count, so more than dimension + 1 such rows are replaced by the triangular factor of their QR
    decomposition. About √(2 · utterances · dimension) rows remain at most, for any number of speakers.
    """

    counts: Float64  # (row,): the utterance count, or total weight, of each speaker that the row represents
    rows: Float64  # (row, 1 + dimension)
    within: Float64  # (dimension, dimension): the unbiased estimate, regularised to be invertible
    speaker_count: int
    utterance_count: int

    @classmethod
    def from_sample(cls, sample: Sample, shrinkage: float = 0.0, weights: Floats | None = None) -> Self:
        """Return the moments of `sample`, with `shrinkage` applied to the within-speaker covariance.

        `weights` (utterance,) must be positive.
        """
        (utterance_count, dimension), speakers = sample.shape, sample.get_speaker_codes()
        weights = np.ones(utterance_count) if weights is None else np.asarray(weights, np.float64)
        counts = np.bincount(speakers, weights).astype(np.float64)
        order = np.argsort(counts, kind="stable")  # Speakers with equal counts then share a pass.
        counts, speakers = counts[order], np.argsort(order)[speakers]
        within, row_groups = np.zeros((dimension, dimension)), []
        for speaker_range in iter_slices(len(counts), get_speakers_per_pass(dimension)):
            row_groups += _compress_rows(
                counts[speaker_range], _accumulate_speakers(sample, speakers, weights, speaker_range, within)
            )
        row_counts, rows = map(np.concatenate, zip(*row_groups, strict=True))
        check_within_speaker_variation(float(np.trace(within)), rows[:, 1:])
        degrees_of_freedom = utterance_count - len(counts)
        within = regularise_covariance(within / degrees_of_freedom, degrees_of_freedom, shrinkage)
        return cls(row_counts, rows, within, len(counts), utterance_count)

    @property
    def multiplicities(self) -> Float64:
        """The number of speakers (row,) that each row represents, in sums that do not involve the means."""
        return np.square(self.rows[:, 0])

    def compute_mean(self, *, by_utterance: bool) -> Float64:
        """Return the mean of the utterances, or else the mean of the speaker means."""
        weights = self.rows[:, 0] * (self.counts if by_utterance else 1)
        weighted_sum = weights @ self.rows
        return weighted_sum[1:] / weighted_sum[0]

    def compute_deviations(self, mean: Float64) -> Float64:
        """Return rows (row, dimension) that have, for each count, the Gram matrix of the speaker means minus `mean`."""
        deviations = np.outer(self.rows[:, 0], -mean)
        deviations += self.rows[:, 1:]
        return deviations

    def check_between_speaker_variation(self) -> None:
        """Raise a DataError if all speakers have the same mean."""
        deviations, means = self.compute_deviations(self.compute_mean(by_utterance=False)), self.rows[:, 1:]
        if max(deviations.max(), -deviations.min()) <= 1e-7 * max(means.max(), -means.min()):
            raise DataError(
                "no_between_speaker_variation",
                "",
                "there are no two speakers whose vectors differ; train on more speakers",
            )


def get_speakers_per_pass(dimension: int) -> int:
    """Return the number of speakers whose means `SpeakerMoments.from_sample` computes in one pass over a list."""
    return max(1, MEANS_BYTES_PER_PASS // (8 * dimension))


def estimate_moments_bytes(speakers: Ints, dimension: int, *, is_weighted: bool) -> int:
    """Return the peak memory of computing the moments for the codes `speakers`, and of fitting a model to them."""
    utterance_counts = np.bincount(speakers)
    speaker_count = len(utterance_counts)
    row_count = speaker_count if is_weighted else int(np.bincount(utterance_counts).clip(max=dimension + 1).sum())
    return 8 * dimension * max(min(speaker_count, get_speakers_per_pass(dimension)) + row_count, 3 * row_count)


def _accumulate_speakers(
    sample: Sample, speakers: Ints, weights: Float64, speaker_range: slice, within: Float64
) -> Float64:
    """Return the row [1, mean] of each speaker in `speaker_range`, and add those speakers' scatter to `within`."""
    speaker_rows = np.zeros((speaker_range.stop - speaker_range.start, 1 + sample.shape[1]))
    for rows, block in sample.iter_blocks():
        codes = speakers[rows] - speaker_range.start
        selected = np.flatnonzero((codes >= 0) & (codes < len(speaker_rows)))
        for batch in iter_slices(len(selected), SCATTER_BATCH_ROWS):
            indices = selected[batch]
            deviations = np.ascontiguousarray(block[indices], np.float64)
            _update_means(deviations, codes[indices], weights[rows][indices], speaker_rows)
            within += deviations.T @ deviations
    speaker_rows[:, 0] = 1
    return speaker_rows


@jit
def _update_means(vectors: Float64, speakers: Ints, weights: Float64, speaker_rows: Float64) -> None:
    """Add `vectors` to the running [total weight, mean] of their speakers, by the weighted form of Welford's method.

    Each vector is overwritten with the row whose outer product is its contribution to the within-speaker scatter.
    """
    for index in range(len(vectors)):
        vector, state = vectors[index], speaker_rows[speakers[index]]
        fraction = weights[index] / (state[0] + weights[index])
        scale = np.sqrt(state[0] * fraction)
        state[0] += weights[index]
        mean = state[1:]
        for column in range(len(vector)):
            deviation = vector[column] - mean[column]
            mean[column] += fraction * deviation
            vector[column] = scale * deviation


def _compress_rows(counts: Float64, rows: Float64) -> list[tuple[Float64, Float64]]:
    """Return groups of (counts, rows) with the same Gram matrix for each count. `counts` is in ascending order."""
    _, starts, sizes = np.unique(counts, return_index=True, return_counts=True)
    is_large = sizes > rows.shape[1]
    is_unchanged = np.repeat(~is_large, sizes)
    groups = [(counts[is_unchanged], rows[is_unchanged])]
    for start, size in zip(starts[is_large], sizes[is_large], strict=True):
        factor = rows[:0]
        for batch in iter_slices(size, SCATTER_BATCH_ROWS):
            factor = np.asarray(np.linalg.qr(np.vstack([factor, rows[start:][batch]]), mode="r"))
        groups.append((np.full(len(factor), counts[start]), factor))
    return groups


def check_within_speaker_variation(within_sum_of_squares: float, means: Float64) -> None:
    """Raise a DataError if the within-speaker variation is negligible relative to the speaker `means`."""
    if within_sum_of_squares <= 1e-12 * np.einsum("ij,ij", means, means):
        raise DataError(
            "no_within_speaker_variation",
            "",
            "no speaker has two different vectors, so the within-speaker variation cannot be estimated; "
            "add utterances or augmented copies, or use `scorer: cosine` without supervised steps",
        )
