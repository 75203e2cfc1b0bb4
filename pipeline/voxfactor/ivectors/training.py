"""Training the total variability matrix by EM with minimum divergence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from pydantic import Field

from voxfactor import em
from voxfactor.arrays import Float32
from voxfactor.config.base import Settings
from voxfactor.ivectors.extractor import IvectorExtractor, check_utterance_count
from voxfactor.ivectors.subspace import Subspace, SubspaceTrainer
from voxfactor.kernels import ExtractorAccumulator, StatisticsBatch, get_kernels
from voxfactor.kernels.packed import get_packed_size, unpack

_SLICE_BYTES = 32 << 20
_RIDGE = 1e-6  # Makes the solution zero for a component with no occupancy.


@dataclass(frozen=True)
class ExtractorTrainer(em.SlicedTrainer[IvectorExtractor, StatisticsBatch, ExtractorAccumulator]):
    """One exact EM iteration, whose M-step is solved in `slice_count` slices of components."""

    slice_count: int = 1

    def accumulate(self, model: IvectorExtractor, batches: Iterable[StatisticsBatch]) -> ExtractorAccumulator:
        """Return the sums of the i-vectors' posterior moments over `batches`."""
        return get_kernels().accumulate_extractor(model.matrix, batches)

    def split(self, accumulator: ExtractorAccumulator) -> list[ExtractorAccumulator]:
        """Split `accumulator` by component into `slice_count` slices."""
        slices = zip(
            *(
                np.array_split(array, self.slice_count)
                for array in (accumulator.weighted_second_moments, accumulator.cross_moments)
            ),
            strict=True,
        )
        return [
            replace(accumulator, weighted_second_moments=weighted, cross_moments=cross) for weighted, cross in slices
        ]

    def solve(self, accumulator: ExtractorAccumulator) -> Float32:
        """Return T = (Σ F wᵀ)(Σ N E)⁻¹ for each component, after minimum divergence: T ← T chol(mean E)."""
        check_utterance_count(accumulator.utterance_count)
        rank = accumulator.cross_moments.shape[2]
        matrix, square = np.empty_like(accumulator.cross_moments), np.zeros((rank, rank))
        for packed, cross_moments, component_matrix in zip(
            accumulator.weighted_second_moments, accumulator.cross_moments, matrix, strict=True
        ):
            unpack(packed, _RIDGE, square)
            _, solution, lapack_status = scipy.linalg.lapack.dposv(square.T, cross_moments.T, overwrite_a=True)
            component_matrix[:] = 0 if lapack_status else solution.T
        unpack(accumulator.second_moment_sum, 0.0, square)
        return matrix @ np.linalg.cholesky(square / accumulator.utterance_count).astype(np.float32)

    def merge_solutions(self, model: IvectorExtractor, solutions: Sequence[Float32]) -> IvectorExtractor:
        """Return the extractor whose matrix is the concatenation of `solutions`."""
        return IvectorExtractor(np.concatenate(solutions))


class TotalVariability(Settings):
    """The settings of the i-vector extractor."""

    train: str = "train"
    """The training list."""
    rank: int = Field(200, ge=1, le=2000)
    """R, the dimension of an i-vector."""
    iterations: int = Field(5, ge=1, le=1000)
    """The total iteration count, including the subspace iterations."""
    rough_iterations: int = Field(4, ge=0, le=1000)
    """The number of initial subspace iterations. The last iteration is always exact EM; 0 gives plain EM."""

    @property
    def schedule(self) -> tuple[int, int]:
        """The counts of subspace iterations and of exact iterations."""
        subspace_count = min(self.rough_iterations, self.iterations - 1)
        return subspace_count, self.iterations - subspace_count

    def estimate_accumulator_bytes(self, component_count: int, factor_count: int) -> int:
        """Return the size in bytes of an `ExtractorAccumulator` for all components."""
        return 4 * component_count * (get_packed_size(self.rank) + factor_count * self.rank)

    def make_trainer(self, component_count: int, factor_count: int) -> ExtractorTrainer:
        """Return a trainer whose accumulator slices are about 32 MiB or less."""
        return ExtractorTrainer(
            min(component_count, -(-self.estimate_accumulator_bytes(component_count, factor_count) // _SLICE_BYTES))
        )

    def fit(self, counts: Float32, first_order: Float32, *, seed: int = 0) -> IvectorExtractor:
        """Train an extractor in memory on one `StatisticsBatch`."""
        component_count, factor_count = first_order.shape[1:]
        batches = [(counts, first_order)]
        subspace_count, exact_count = self.schedule
        subspace, _ = em.fit(
            Subspace.initialise_randomly(component_count, factor_count, self.rank, seed),
            [SubspaceTrainer()] * subspace_count,
            batches,
        )
        return em.fit(
            subspace.to_extractor(), [self.make_trainer(component_count, factor_count)] * exact_count, batches
        )[0]
