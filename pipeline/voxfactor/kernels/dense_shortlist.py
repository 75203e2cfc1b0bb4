"""Full-covariance scores of shortlisted components, as one batched product on the array API.

The (frame, component) pairs are sorted by component and padded to tiles, each of which has one component. The tile
count is an upper bound that depends only on the shapes, so the host never waits for the device.
"""

from typing import TYPE_CHECKING

import numpy as np

from voxfactor.kernels.array_library import Array, ArrayLibrary

if TYPE_CHECKING:
    from voxfactor.mixtures import Mixture

_MAX_TILE_SIZE = 128


class ShortlistScorer:
    """Computes log π N(x) = constant − |Aᵀ(x − μ)|²/2 from z = [x − m, 1, 0, …], which has `width` columns."""

    def __init__(self, library: ArrayLibrary, mixture: "Mixture", width: int) -> None:
        component_count, dimension = mixture.means.shape
        whitening = mixture.compute_whitening()
        transforms = np.zeros((component_count, width, width), np.float32)
        transforms[:, :dimension, :dimension] = whitening
        transforms[:, dimension, :dimension] = np.vecmat(mixture.overall_mean - mixture.means, whitening)
        constants = mixture.log_scaled_weights + np.log(np.einsum("gii->gi", whitening)).sum(axis=1)
        self._library = library
        self._transforms, self._constants = library.to_device(transforms), library.to_device(constants)

    def compute_scores(self, augmented: Array, shortlist: Array) -> Array:
        """Return the scores of `shortlist`, which contains component indices as (frame, entry)."""
        xp, create_range = self._library.xp, self._library.create_range
        component_count, pair_count = self._transforms.shape[0], shortlist.shape[0] * shortlist.shape[1]
        tile_size = min(-(-pair_count // component_count), _MAX_TILE_SIZE)
        tile_count = pair_count // tile_size + component_count

        components = xp.reshape(shortlist, (-1,))
        order = xp.argsort(xp.astype(components, xp.int32))
        sorted_components = xp.take(components, order)
        pair_offsets = xp.searchsorted(sorted_components, create_range(component_count + 1))
        tile_counts = (pair_offsets[1:] - pair_offsets[:-1] + (tile_size - 1)) // tile_size
        tile_offsets = xp.cumulative_sum(tile_counts) - tile_counts
        padding_counts = tile_offsets * tile_size - pair_offsets[:-1]  # The padding before each component's tiles.
        tile_components = xp.searchsorted(tile_offsets, create_range(tile_count), side="right") - 1

        # Padding repeats other pairs, and its scores are not read.
        slots = xp.reshape(create_range(tile_count * tile_size), (tile_count, tile_size))
        pairs = xp.reshape(slots - xp.take(padding_counts, tile_components)[:, None], (-1,)) % pair_count
        tiles = xp.take(augmented, xp.take(order, pairs) // shortlist.shape[1], axis=0)
        whitened = xp.reshape(tiles, (*slots.shape, -1)) @ xp.take(self._transforms, tile_components, axis=0)
        scores = xp.take(self._constants, tile_components)[:, None] - xp.linalg.vector_norm(whitened, axis=2) ** 2 / 2

        pair_slots = xp.argsort(xp.astype(order, xp.int32)) + xp.take(padding_counts, components)
        return xp.reshape(xp.take(xp.reshape(scores, (-1,)), pair_slots), shortlist.shape)
