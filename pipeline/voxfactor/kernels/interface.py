"""The operations that each device implements."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from voxfactor.arrays import Float32, Floats, Ints
from voxfactor.errors import DataError
from voxfactor.kernels.accumulators import ExtractorAccumulator, GmmAccumulator, SubspaceAccumulator

if TYPE_CHECKING:
    from voxfactor.ivectors import IvectorExtractor
    from voxfactor.mixtures import BackgroundModel, Mixture, Pruning

StatisticsBatch = tuple[Float32, Float32]
"""Counts (utterance, component) and projected first-order statistics (utterance, component, factor)."""


class Kernels(Protocol):
    """Arguments and results are NumPy arrays, so records and block keys are independent of the device."""

    def accumulate_gmm(
        self, mixture: "Mixture", pruning: "Pruning", batches: Iterable[Floats], *, full_covariance: bool
    ) -> GmmAccumulator:
        """Return Σγ, Σγ(x − μ) and Σγ(x − μ)(x − μ)ᵀ over `batches` of shape (frame, feature).

        Unless `full_covariance` is true, only the diagonal of the second-order statistics is accumulated.
        """

    def compute_statistics(self, background: "BackgroundModel", frames: Floats, offsets: Ints) -> StatisticsBatch:
        """Return N = Σγ and F = AᵀΣγ(x − μ) of each utterance u, which is `frames[offsets[u] : offsets[u + 1]]`."""

    def accumulate_subspace(self, directions: Float32, batches: Iterable[StatisticsBatch]) -> SubspaceAccumulator:
        """Return Σ zzᵀ times `directions`, of shape (component, factor, dimension), where z = F/√(N + 1)."""

    def accumulate_extractor(self, matrix: Float32, batches: Iterable[StatisticsBatch]) -> ExtractorAccumulator:
        """Return the sums of the i-vectors' posterior moments under the total variability matrix `matrix`."""

    def extract_ivectors(self, extractor: "IvectorExtractor", batches: Iterable[StatisticsBatch]) -> Float32:
        """Return the i-vectors of all `batches` in order, as (utterance, dimension)."""


def make_non_finite_error() -> DataError:
    """Return the error for an utterance whose posterior precision has no Cholesky factor."""
    message = "an utterance's statistics are too large or not finite; split very long recordings into segments"
    return DataError("non_finite_value", "", message)
