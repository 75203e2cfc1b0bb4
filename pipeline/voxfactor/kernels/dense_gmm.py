"""The mixture kernels on the array API. `Kernels` documents them.

A diagonal Gaussian's log density is linear in [z, z², 1], where z is x minus the mixture's overall mean. So one product
scores every component. The pruned posteriors are a dense matrix, and a second product accumulates the statistics.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from voxfactor.arrays import Float64, Floats, Ints, iter_slices
from voxfactor.kernels.accumulators import GmmAccumulator
from voxfactor.kernels.array_library import Array, ArrayLibrary, rebatch
from voxfactor.kernels.dense_shortlist import ShortlistScorer
from voxfactor.kernels.interface import StatisticsBatch
from voxfactor.kernels.packed import get_unpacking_indices

if TYPE_CHECKING:
    from voxfactor.mixtures import BackgroundModel, Mixture, Pruning

_MAX_CHUNK_FRAME_COUNT = 65536  # Fills a GPU, and bounds the rounding error of a float32 sum.
_MAX_TILE_FRAME_COUNT = 256
_WIDTH_MULTIPLE = 8  # A GPU gathers and multiplies aligned rows fastest.
_CACHED_MODEL_COUNT = 4


class DenseGmmKernels:
    """Keeps the most recently used background models on the device."""

    def __init__(self, library: ArrayLibrary) -> None:
        self._library = library
        self._load_background = lru_cache(_CACHED_MODEL_COUNT)(lambda model: _DeviceBackground(library, model))

    def accumulate_gmm(
        self, mixture: "Mixture", pruning: "Pruning", batches: Iterable[Floats], *, full_covariance: bool
    ) -> GmmAccumulator:
        """Accumulate each chunk's monomials in float32, and sum the chunks in float64."""
        library, xp = self._library, self._library.xp
        device_mixture = _DeviceMixture(library, mixture, pruning)
        component_count, dimension = mixture.means.shape
        indices = _get_monomial_indices(dimension, full_covariance)
        device_indices = library.to_device(indices)
        sums = library.allocate_zeros(component_count, indices.shape[1], dtype=xp.float64)
        log_likelihood = library.allocate_zeros(dtype=xp.float64)
        for (frames,) in rebatch(library, zip(batches), device_mixture.get_chunk_frame_count(indices.shape[1])):
            augmented = device_mixture.augment_frames(frames)
            posteriors, log_likelihoods = device_mixture.compute_posteriors(augmented)
            sums += xp.astype(posteriors.T @ _compute_monomials(library, augmented, device_indices), xp.float64)
            log_likelihood += xp.sum(log_likelihoods, dtype=xp.float64)
        moments = _centre_moments(library.to_host(sums), mixture.means - mixture.overall_mean, full_covariance)
        return GmmAccumulator(*moments, float(log_likelihood))

    def compute_statistics(self, background: "BackgroundModel", frames: Floats, offsets: Ints) -> StatisticsBatch:
        """Process groups of utterances whose statistics fit in one temporary array."""
        component_count, dimension = background.mixture.means.shape
        counts = np.empty((len(offsets) - 1, component_count), np.float32)
        first_order = np.empty((*counts.shape, background.projections.shape[-1]), np.float32)
        group_size = max(1, self._library.batch_values // (component_count * _get_padded_width(dimension)))
        for rows in iter_slices(len(counts), group_size):
            bounds = offsets[rows.start : rows.stop + 1]
            with self._library.lock:
                model = self._load_background(background)
                statistics = model.compute_statistics(frames[bounds[0] : bounds[-1]], bounds - bounds[0])
            counts[rows], first_order[rows] = map(self._library.to_host, statistics)
        return counts, first_order


class _DeviceMixture:
    """A mixture on the device."""

    def __init__(self, library: ArrayLibrary, mixture: "Mixture", pruning: "Pruning") -> None:
        self._library, self._pruning = library, pruning
        self._component_count, self._dimension = component_count, dimension = mixture.means.shape
        self._width = width = _get_padded_width(dimension)
        self._centre = library.to_device(mixture.overall_mean)
        self._suffix = library.to_device(np.eye(1, width - dimension))
        coefficients = np.zeros((2 * width, component_count))
        coefficients[np.r_[:dimension, width : width + dimension + 1]] = mixture.compute_diagonal_coefficients()
        self._diagonal_coefficients = library.to_device(coefficients)
        self._scorer = None if mixture.is_diagonal else ShortlistScorer(library, mixture, width)
        self._shortlist_size = min(pruning.shortlist, component_count)

    def get_chunk_frame_count(self, values_per_frame: int) -> int:
        """Return the frame count of a chunk, if the caller's largest array has `values_per_frame` values per frame."""
        values_per_frame = max(values_per_frame, self._component_count, 2 * self._shortlist_size * self._width)
        return min(max(1, self._library.batch_values // values_per_frame), _MAX_CHUNK_FRAME_COUNT)

    def augment_frames(self, frames: Array) -> Array:
        """Return [z, 1, 0, …] of each frame."""
        xp = self._library.xp
        suffixes = xp.broadcast_to(self._suffix, (frames.shape[0], self._suffix.shape[1]))
        return xp.concat([frames - self._centre, suffixes], axis=1)

    def compute_posteriors(self, augmented: Array) -> tuple[Array, Array]:
        """Return the pruned posteriors as (frame, component), and log p(x) as (frame, 1)."""
        library, xp = self._library, self._library.xp
        scores = xp.concat([augmented, augmented * augmented], axis=1) @ self._diagonal_coefficients
        if self._scorer is None:
            return self._normalise_scores(scores)
        shortlist = library.find_largest(scores, self._shortlist_size)
        scores = xp.take_along_axis(scores, shortlist, axis=1)
        is_in_beam = scores >= xp.max(scores, axis=1, keepdims=True) - self._pruning.MAX_BEAM
        scores = xp.where(is_in_beam, self._scorer.compute_scores(augmented, shortlist), xp.full_like(scores, -xp.inf))
        posteriors, log_likelihoods = self._normalise_scores(scores)
        return library.scatter_columns(posteriors, shortlist, self._component_count), log_likelihoods

    def _normalise_scores(self, scores: Array) -> tuple[Array, Array]:
        """Return the pruned softmax of each row of `scores`, which are overwritten, and its log normaliser."""
        xp = self._library.xp
        max_scores = xp.max(scores, axis=1, keepdims=True)
        scores -= max_scores
        posteriors = xp.where(scores >= -self._pruning.beam, xp.exp(scores), xp.zeros_like(max_scores))
        normalisers = xp.sum(posteriors, axis=1, keepdims=True)
        posteriors /= normalisers
        return posteriors, max_scores + xp.log(normalisers)


class _DeviceBackground(_DeviceMixture):
    """A background model on the device."""

    def __init__(self, library: ArrayLibrary, background: "BackgroundModel") -> None:
        super().__init__(library, background.mixture, background.pruning)
        self._means = library.to_device(background.mixture.means - background.mixture.overall_mean)
        self._projections = library.to_device(background.projections)

    def compute_statistics(self, frames: Floats, offsets: Ints) -> tuple[Array, Array]:
        """Return the counts and the projected first-order statistics of the utterances that `offsets` delimits.

        Each utterance is padded with zeros to tiles of equal length, so one batched product serves all of them.
        """
        library, xp, utterance_count = self._library, self._library.xp, len(offsets) - 1
        tile_size = min(max(1, len(frames) // (4 * utterance_count)), _MAX_TILE_FRAME_COUNT)
        tile_utterances, tile_starts, tile_stops = _split_into_tiles(offsets, tile_size)
        sums = library.allocate_zeros(utterance_count, self._component_count * self._width)
        chunk_tile_count = max(1, self.get_chunk_frame_count(sums.shape[1] // tile_size) // tile_size)
        for tiles in iter_slices(len(tile_starts), chunk_tile_count):
            start, stop = tile_starts[tiles][0], tile_stops[tiles][-1]
            bounds = library.to_device(np.stack([tile_starts[tiles], tile_stops[tiles]], axis=1) - start)
            indices = bounds[:, :1] + library.create_range(tile_size)
            is_frame = xp.astype(indices < bounds[:, 1:], xp.float32)
            chunk = library.to_device(frames[start:stop])
            augmented = self.augment_frames(xp.take(chunk, xp.reshape(indices, (-1,)) % chunk.shape[0], axis=0))
            posteriors = xp.reshape(self.compute_posteriors(augmented)[0], (*indices.shape, -1))
            tile_sums = posteriors.mT @ (xp.reshape(augmented, (*indices.shape, -1)) * is_frame[:, :, None])
            first, last = tile_utterances[tiles][[0, -1]].tolist()
            membership = np.arange(first, last + 1)[:, None] == tile_utterances[tiles]
            membership = xp.astype(library.to_device(membership), xp.float32)
            sums[first : last + 1, :] += membership @ xp.reshape(tile_sums, (indices.shape[0], -1))
        sums = xp.reshape(sums, (utterance_count, -1, self._width))[..., : self._dimension + 1]
        first_order = sums[..., :-1] - sums[..., -1:] * self._means
        if self._projections.ndim == 2:
            return sums[..., -1], first_order * self._projections
        return sums[..., -1], xp.permute_dims(xp.permute_dims(first_order, (1, 0, 2)) @ self._projections, (1, 0, 2))


def _get_padded_width(dimension: int) -> int:
    """Return the column count of [z, 1, 0, …] for `dimension` features."""
    return (dimension // _WIDTH_MULTIPLE + 1) * _WIDTH_MULTIPLE


def _split_into_tiles(offsets: Ints, tile_size: int) -> tuple[Ints, Ints, Ints]:
    """Return the utterance index, the first frame and the end frame of each tile of at most `tile_size` frames."""
    tile_counts = -(-np.diff(offsets) // tile_size)
    utterances = np.repeat(np.arange(len(tile_counts)), tile_counts)
    positions = np.arange(len(utterances)) - (tile_counts.cumsum() - tile_counts)[utterances]
    starts = offsets[utterances] + tile_size * positions
    return utterances, starts, np.minimum(starts + tile_size, offsets[utterances + 1])


def _get_monomial_indices(dimension: int, full_covariance: bool) -> Ints:
    """Return (i, j) of each monomial as (2, monomial): the linear ones, the quadratic ones, and then the constant."""
    features, constant = np.arange(dimension), np.full(dimension, dimension)
    quadratic = np.tril_indices(dimension) if full_covariance else (features, features)
    return np.concatenate([(features, constant), quadratic, [[dimension], [dimension]]], axis=1)


def _compute_monomials(library: ArrayLibrary, augmented: Array, indices: Array) -> Array:
    """Return zᵢzⱼ as (frame, monomial). It is built transposed, because whole rows are gathered fastest."""
    xp = library.xp
    features = xp.reshape(xp.reshape(augmented.T, (-1,)), augmented.T.shape)  # A contiguous copy.
    monomials = xp.take(features, indices[0, :], axis=0)
    monomials *= xp.take(features, indices[1, :], axis=0)
    return monomials.T


def _centre_moments(sums: Float64, means: Float64, full_covariance: bool) -> tuple[Float64, Float64, Float64]:
    """Convert each component's sums of monomials to moments of order 0, 1 and 2 about its row of `means`."""
    dimension = means.shape[1]
    counts, linear, quadratic = sums[:, -1].copy(), sums[:, :dimension], sums[:, dimension:-1]
    first_order = linear - counts[:, None] * means
    if not full_covariance:
        return counts, first_order, quadratic - (linear + first_order) * means
    second_order = quadratic[:, get_unpacking_indices(dimension)]
    second_order -= linear[:, :, None] * means[:, None] + means[:, :, None] * first_order[:, None]
    return counts, first_order, second_order
