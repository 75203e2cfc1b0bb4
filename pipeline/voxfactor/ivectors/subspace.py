"""Subspace ("rough") iterations, which estimate the extractor's subspace at a fifth of the cost of exact EM.

If all utterances had the same component occupancy proportions, F/√N would follow probabilistic PCA, and T would
follow from its principal directions (Travadi and Narayanan, 2016). Each iteration is one step of the power method
toward those directions, and needs no posterior covariances.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from voxfactor import em
from voxfactor.arrays import Float32, Float64
from voxfactor.ivectors.extractor import IvectorExtractor, check_utterance_count
from voxfactor.kernels import StatisticsBatch, SubspaceAccumulator, get_array_library, get_kernels
from voxfactor.serialization import Record, axes


@dataclass(frozen=True, eq=False)
class Subspace(Record):
    """The principal directions of the normalised statistics, their standard deviations, and the mean counts."""

    directions: Float32 = axes("component", "factor", "dimension")
    deviations: Float64 = axes("dimension")
    mean_counts: Float64 = axes("component")

    @classmethod
    def initialise_randomly(cls, component_count: int, factor_count: int, rank: int, seed: int) -> "Subspace":
        """Return a random initial subspace. Minimum divergence corrects its scale during training."""
        directions = np.random.default_rng(seed).standard_normal((component_count, factor_count, rank), np.float32)
        directions /= np.sqrt(component_count * factor_count)
        return cls(
            directions, np.full(rank, 0.3 * np.sqrt(component_count * factor_count / rank)), np.zeros(component_count)
        )

    def to_extractor(self) -> IvectorExtractor:
        """Return the extractor whose matrix is the directions, scaled by `deviations` / √(`mean_counts` + 1)."""
        scale = self.deviations / np.sqrt(self.mean_counts + 1)[:, None, None]
        return IvectorExtractor(self.directions * scale.astype(np.float32))


@dataclass(frozen=True)
class SubspaceTrainer(em.Trainer[Subspace, StatisticsBatch, SubspaceAccumulator]):
    """One iteration of the power method."""

    def accumulate(self, model: Subspace, batches: Iterable[StatisticsBatch]) -> SubspaceAccumulator:
        """Multiply the directions by the scatter matrix of the normalised statistics."""
        return get_kernels().accumulate_subspace(model.directions, batches)

    def update(self, model: Subspace, accumulator: SubspaceAccumulator) -> Subspace:
        """Orthonormalise the columns of the product. Their norms estimate the variances."""
        check_utterance_count(accumulator.utterance_count)
        library, shape, utterance_count = get_array_library(), accumulator.product.shape, accumulator.utterance_count
        product = library.to_device_float64(accumulator.product.reshape(-1, shape[2]))
        eigenvalues, eigenvectors = np.linalg.eigh(library.to_host(product.T @ product) / utterance_count**2)
        # The floor applies if there are fewer utterances than dimensions.
        variances = np.sqrt(np.maximum(eigenvalues, 1e-10 * eigenvalues[-1] + 1e-30))
        product = product @ library.to_device_float64(eigenvectors / (variances * utterance_count))
        directions = library.to_host(library.xp.astype(product, library.xp.float32)).reshape(shape)
        return Subspace(directions, np.sqrt(variances), accumulator.counts / utterance_count)
