"""UBM training: a diagonal GMM is grown by splitting, and then refined into the configured kind."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from voxfactor import em
from voxfactor.arrays import Float64, Floats
from voxfactor.config.base import KindShorthand, Settings
from voxfactor.errors import DataError
from voxfactor.kernels import GmmAccumulator, get_kernels
from voxfactor.mixtures.afa import MlAfa, OriginalAfa
from voxfactor.mixtures.alignment import Pruning
from voxfactor.mixtures.background import BackgroundModel
from voxfactor.mixtures.custom import CustomKind
from voxfactor.mixtures.kinds import DiagonalGmm, FullGmm, MixtureKind
from voxfactor.mixtures.mixture import Mixture

Kind = Annotated[DiagonalGmm | FullGmm | MlAfa | OriginalAfa | CustomKind, Field(discriminator="kind"), KindShorthand]

_MIN_VARIANCE = 1e-10  # Applies to a constant feature.


@dataclass(frozen=True)
class MixtureTrainer(em.Trainer[Mixture, Floats, GmmAccumulator]):
    """One EM iteration, after which the mixture is split until it has `size` components.

    A component with an occupancy below `min_frames` is removed, and the split replaces it.
    """

    kind: MixtureKind
    size: int
    pruning: Pruning
    variance_floor: float
    min_frames: float

    def accumulate(self, model: Mixture, batches: Iterable[Floats]) -> GmmAccumulator:
        """Return the sufficient statistics of `batches` of shape (frame, feature)."""
        return get_kernels().accumulate_gmm(model, self.pruning, batches, full_covariance=self.kind.full_covariance)

    def update(self, model: Mixture, accumulator: GmmAccumulator) -> Mixture:
        """Re-estimate the mixture, floor and constrain its covariances, and split it to `size` components."""
        frame_count = accumulator.zeroth_order.sum()
        if not frame_count:
            raise DataError(
                "no_speech", "", "the background model's training list has no speech; check its audio and front_end.vad"
            )
        if frame_count < self.min_frames * self.size:
            raise DataError(
                "insufficient_data",
                "",
                f"the background model has {frame_count:,.0f} training frames, too few for {self.size} components; "
                "lower ubm.components, raise ubm.keep_frames, or train on more speech",
            )
        active = np.flatnonzero(accumulator.zeroth_order >= min(self.min_frames, accumulator.zeroth_order.max()))
        previous, counts = model.select_components(active), accumulator.zeroth_order[active]
        mean_shift = accumulator.first_order[active] / counts[:, None]
        if self.kind.full_covariance:
            scatter = (
                accumulator.second_order[active] / counts[:, None, None]
                - mean_shift[:, :, None] * mean_shift[:, None, :]
            )
        else:
            scatter = accumulator.second_order[active] / counts[:, None] - mean_shift**2
        unfloored = Mixture(counts / counts.sum(), previous.means + mean_shift, scatter)
        global_variances = unfloored.weights @ (
            unfloored.variances + (unfloored.means - unfloored.weights @ unfloored.means) ** 2
        )
        floor = np.maximum(self.variance_floor * global_variances, _MIN_VARIANCE)
        estimate = Mixture(unfloored.weights, unfloored.means, _apply_variance_floor(scatter, floor))
        return self.kind.constrain(estimate, previous, floor).split_components(self.size)


def _apply_variance_floor(scatter: Float64, floor: Float64) -> Float64:
    """Return the maximum-likelihood covariances that are at least diag(`floor`) in every direction."""
    if scatter.ndim == 2:
        return np.maximum(scatter, floor)
    from scipy.linalg.lapack import dpotrf

    # If S − diag(floor) has a Cholesky factor, S needs no flooring. That test is much faster than `eigh`.
    floor_matrix, scale = np.diag(floor), np.sqrt(np.outer(floor, floor))
    needs_floor = np.array([dpotrf(matrix - floor_matrix, lower=True)[1] != 0 for matrix in scatter])
    eigenvalues, eigenvectors = np.linalg.eigh(scatter[needs_floor] / scale)
    covariances = scatter + scatter.mT
    covariances /= 2
    covariances[needs_floor] = (eigenvectors * np.maximum(eigenvalues, 1)[:, None, :]) @ eigenvectors.mT * scale
    return covariances


def subsample_frames(frames: Floats, keep_frames: tuple[int, int]) -> Floats:
    """Return the first `count` of every `period` consecutive frames, where `keep_frames` is (count, period)."""
    count, period = keep_frames
    return frames[np.arange(len(frames)) % period < count]


class Iteration(NamedTuple):
    """One entry of a training schedule."""

    trainer: MixtureTrainer
    frame_limit: int | None  # The approximate number of frames to train on, or None for all.


class Ubm(Settings):
    """The settings of the universal background model."""

    train: str = "train"
    """The training list."""
    model: Kind = DiagonalGmm()
    components: int = Field(256, ge=1, le=16384)
    keep_frames: tuple[int, int] = (3, 30)
    """(n, period): train on the first n frames of every `period` consecutive frames."""
    iterations: tuple[Annotated[int, Field(ge=1)], Annotated[int, Field(ge=1, le=1000)]] = (4, 15)
    """The iteration counts of the diagonal GMM at its first and last size, interpolated linearly in between."""
    refinements: int = Field(6, ge=1, le=1000)
    """The iteration count of a full or AFA model, which is initialised from the diagonal GMM."""
    frames_per_component: int | None = Field(1000, ge=100)
    """The number of training frames per component of the diagonal GMM. Its last two iterations use all frames."""
    variance_floor: float = Field(0.001, gt=0, lt=1)
    """The minimum variance, as a fraction of the feature's overall variance."""
    min_frames: float = Field(10, gt=0)
    """A component with a lower occupancy is replaced by splitting the component with the largest weight."""
    pruning: Pruning = Pruning()

    @model_validator(mode="after")
    def _check_keep_frames(self) -> Self:
        if not 1 <= self.keep_frames[0] <= self.keep_frames[1]:
            raise ValueError(f"keep_frames is {list(self.keep_frames)}, but must be [count, period], as in [3, 30]")
        return self

    def get_split_schedule(self) -> list[Iteration]:
        """Return the iterations that grow one Gaussian into a diagonal GMM of full size. All kinds share them."""
        sizes = [min(2**exponent, self.components) for exponent in range(1, (self.components - 1).bit_length() + 1)]
        iteration_counts = np.linspace(*self.iterations[::-1], len(sizes)).round().astype(int)[::-1]
        input_sizes = [1, *np.repeat(sizes, iteration_counts).tolist()]
        output_sizes = [*input_sizes[1:], self.components]
        frame_limits = [self.frames_per_component and self.frames_per_component * size for size in output_sizes]
        frame_limits[-2:] = [None] * len(frame_limits[-2:])
        return [
            Iteration(self._make_trainer(DiagonalGmm(), size), frame_limit)
            for size, frame_limit in zip(output_sizes, frame_limits, strict=True)
        ]

    def get_refinement_schedule(self) -> list[Iteration]:
        """Return the iterations that refine the diagonal GMM into the configured kind."""
        kind = self.model.get_training_kind()
        return [Iteration(self._make_trainer(kind, self.components), None)] * (self.refinements * kind.full_covariance)

    def _make_trainer(self, kind: MixtureKind, size: int) -> MixtureTrainer:
        pruning = self.pruning if kind.full_covariance else Pruning(floor=self.pruning.floor)
        return MixtureTrainer(kind, size, pruning, self.variance_floor, self.min_frames)

    def fit(self, frames: Floats) -> BackgroundModel:
        """Train a UBM in memory on `frames` of shape (frame, feature)."""
        subsampled = subsample_frames(frames, self.keep_frames)
        mixture = Mixture.make_standard_normal(frames.shape[1])
        for trainer, frame_limit in self.get_split_schedule() + self.get_refinement_schedule():
            mixture, _ = em.fit(
                mixture, [trainer], [subsampled[:: max(1, len(subsampled) // frame_limit) if frame_limit else 1]]
            )
        return BackgroundModel.from_mixture(mixture, self.model, self.pruning)
