"""Heavy-tailed PLDA in the fast form of Silnova, Brümmer, Garcia-Romero, Snyder and Burget (2018).

x = m + Vy + ε / √b, where each utterance has its own precision b ~ Gamma(ν/2, ν/2). The D − d directions outside the
speaker subspace contain only noise, so their squared length r² gives b ≈ (ν + D − d) / (ν + r²). Conditional on b, the
model is Gaussian.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from voxfactor.arrays import Float32, Float64, Floats, Ints
from voxfactor.backends.discriminant import compute_whitening
from voxfactor.backends.plda import PldaParameters, SpeakerSubspaceEstimator, compute_gaussian_terms
from voxfactor.backends.sample import Sample
from voxfactor.backends.scorer import (
    SpeakerModels,
    TrainedScorer,
    compute_model_means,
    stack_columns,
    validate_enrolment_weights,
)
from voxfactor.backends.transforms import AffineTransform
from voxfactor.serialization import axes

_REWEIGHTING_COUNT = 4
_PRECISION_RANGE = (1 / 32, 8.0)
_LOG_MIDPOINT, _LOG_RADIUS = np.log(_PRECISION_RANGE).mean(), np.ptp(np.log(_PRECISION_RANGE)) / 2
_CHEBYSHEV_NODES = np.cos(np.pi * (np.arange(10) + 0.5) / 10)


@dataclass(frozen=True, eq=False)
class HeavyTailedScorer(TrainedScorer):
    """Scores by interpolation in the test vector's precision b.

    A score is a smooth function of ln b. It is evaluated at ten values of b and interpolated, so that a score matrix
    remains one matrix product. This requires b to be clipped to [1/32, 8].
    """

    projection: AffineTransform
    """Whitens the noise. The first output dimensions span the speaker subspace."""
    degrees_of_freedom: float
    between: Float64 = axes("factor")

    @classmethod
    def from_plda(cls, model: PldaParameters, degrees_of_freedom: float) -> "HeavyTailedScorer":
        """Return the scorer that has the mean, loadings and within-speaker covariance of `model`."""
        whitening = compute_whitening(model.within)
        rotation, singular_values, _ = np.linalg.svd(whitening.T @ model.loadings)
        return cls(
            AffineTransform.from_parameters(model.mean, whitening @ rotation), degrees_of_freedom, singular_values**2
        )

    @property
    def averages_enrolment(self) -> bool:
        return False

    def project_with_precisions(self, vectors: Floats) -> tuple[Float32, Float64]:
        """Return the coordinates (utterance, factor) in the speaker subspace, and the precisions b (utterance,)."""
        speaker_coordinates, noise = np.hsplit(self.projection.transform(vectors), [len(self.between)])
        degrees_of_freedom = self.degrees_of_freedom
        precisions = (degrees_of_freedom + noise.shape[1]) / (
            degrees_of_freedom + np.vecdot(noise, noise).astype(np.float64)
        )
        return speaker_coordinates, precisions.clip(*_PRECISION_RANGE)

    def enrol(self, vectors: Floats, model_codes: Ints, weights: Floats | None = None) -> SpeakerModels:
        speaker_coordinates, precisions = self.project_with_precisions(vectors)
        return SpeakerModels(
            *compute_model_means(
                speaker_coordinates, model_codes, precisions * validate_enrolment_weights(vectors, model_codes, weights)
            )
        )

    def compute_model_terms(self, speaker_models: SpeakerModels) -> Float32:
        # After scaling by √b, a test vector has unit noise variance, as in Gaussian PLDA.
        return np.hstack(
            [
                compute_gaussian_terms(
                    speaker_models.vectors * np.float32(np.sqrt(precision)),
                    speaker_models.counts / precision,
                    self.between * precision,
                )
                for precision in np.exp(_LOG_MIDPOINT + _LOG_RADIUS * _CHEBYSHEV_NODES)
            ]
        )

    def compute_test_terms(self, tests: Floats) -> Float32:
        from numpy.polynomial.chebyshev import chebvander

        speaker_coordinates, precisions = self.project_with_precisions(tests)
        scaled = speaker_coordinates * np.sqrt(precisions[:, None], dtype=np.float32)
        degree = len(_CHEBYSHEV_NODES) - 1
        node_weights = chebvander((np.log(precisions) - _LOG_MIDPOINT) / _LOG_RADIUS, degree) @ np.linalg.inv(
            chebvander(_CHEBYSHEV_NODES, degree)
        )
        return np.hstack(node_weights.T[:, :, None].astype(np.float32) * stack_columns(scaled, np.square(scaled), 1.0))


class HeavyTailedPlda(SpeakerSubspaceEstimator):
    """Heavy-tailed PLDA. It needs no length normalisation; `speaker_factors` defaults to 2/3 of the dimension."""

    kind: Literal["heavy-tailed-plda"] = "heavy-tailed-plda"
    weights_utterances = True
    degrees_of_freedom: float = Field(2.0, gt=0, le=1e9)
    """ν. Lower values give heavier tails, and a very high value gives Gaussian PLDA."""

    def fit_sample(self, sample: Sample) -> HeavyTailedScorer:
        factor_count = self.speaker_factors or max(1, 2 * sample.shape[1] // 3)
        scorer = HeavyTailedScorer.from_plda(self.estimate_parameters(sample, factor_count), self.degrees_of_freedom)
        for _ in range(_REWEIGHTING_COUNT):
            precisions = np.concatenate([scorer.project_with_precisions(block)[1] for _, block in sample.iter_blocks()])
            # Dividing by the mean is the minimum-divergence step for b.
            model = self.estimate_parameters(sample, factor_count, weights=precisions / precisions.mean())
            scorer = HeavyTailedScorer.from_plda(model, self.degrees_of_freedom)
        return scorer
