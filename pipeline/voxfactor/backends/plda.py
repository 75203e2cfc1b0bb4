"""Gaussian PLDA: x = m + Vy + ε, with a speaker factor y ~ N(0, I) and ε ~ N(0, W)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from operator import add
from typing import Literal

import numpy as np
from pydantic import Field

from voxfactor.arrays import Float32, Float64, Floats
from voxfactor.backends.discriminant import compute_whitening
from voxfactor.backends.estimators import MomentsEstimator
from voxfactor.backends.principal_axes import compute_principal_axes
from voxfactor.backends.sample import Sample, iter_row_batches, shrink_covariance
from voxfactor.backends.scorer import SpeakerModels, TrainedScorer, stack_columns
from voxfactor.backends.speaker_moments import SpeakerMoments
from voxfactor.backends.transforms import AffineTransform
from voxfactor.em import SummableFields
from voxfactor.serialization import axes


def compute_gaussian_terms(means: Float32, counts: Floats, between: Float64) -> Float32:
    """Return each model's coefficients of a test vector's [x, x², 1], in the space where W = I and B = diag ψ.

    `between` is ψ. Given n utterances with mean e, a test vector of the same speaker is distributed as N(nψe / (nψ +
    1), 1 + ψ / (nψ + 1)), and one of another speaker as N(0, 1 + ψ) (Ioffe 2006).
    """
    distinct_counts, count_indices = np.unique(counts, return_inverse=True)  # Most models have one of a few counts.
    variances, count_column = between.astype(np.float32), distinct_counts.astype(np.float32)[:, None]
    posterior_variances = variances / (count_column * variances + 1)
    precision = 1 / (1 + posterior_variances)
    predicted_means = means * (count_column * posterior_variances)[count_indices]
    linear = predicted_means * precision[count_indices]
    constant = np.log((1 + variances) * precision).sum(axis=1)[count_indices] - np.vecdot(linear, predicted_means)
    return stack_columns(linear, ((1 / (1 + variances) - precision) / 2)[count_indices], constant / 2)


@dataclass(frozen=True, eq=False)
class PldaScorer(TrainedScorer):
    """Computes PLDA log likelihood ratios after a projection that makes W = I and B = diag(`between`)."""

    projection: AffineTransform
    exact: bool
    between: Float64 = axes("factor")

    @property
    def averages_enrolment(self) -> bool:
        return not self.exact

    def project(self, vectors: Floats) -> Float32:
        return self.projection.transform(vectors)

    def compute_model_terms(self, speaker_models: SpeakerModels) -> Float32:
        return compute_gaussian_terms(speaker_models.vectors, speaker_models.counts, self.between)

    def compute_test_terms(self, tests: Floats) -> Float32:
        projected = self.project(tests)
        return stack_columns(projected, np.square(projected), 1.0)


@dataclass(frozen=True, eq=False)
class TwoCovarianceModel:
    """The mean and the between- and within-speaker covariances, to which every Gaussian PLDA reduces."""

    mean: Float64  # (dimension,)
    between: Float64  # (dimension, dimension)
    within: Float64  # (dimension, dimension)

    def compute_diagonalisation(self) -> tuple[Float64, Float64]:
        """Return ψ in ascending order, and the matrix A for which AᵀWA = I and AᵀBA = diag ψ."""
        whitening = compute_whitening(self.within)
        between, rotation = np.linalg.eigh(whitening.T @ self.between @ whitening)
        return np.maximum(between, 0), whitening @ rotation

    def adapt(self, sample: Sample, between_weight: float, within_weight: float) -> "TwoCovarianceModel":
        """Return the model adapted to an unlabelled `sample`, as by Kaldi's PldaUnsupervisedAdaptor.

        The mean becomes that of `sample`. Its variance about the old mean, where it exceeds the model's, is added to
        the two covariances with the weights `between_weight` and `within_weight`.
        """
        mean, covariance = sample.compute_mean_and_covariance()
        total = self.between + self.within
        observed_covariance = covariance + np.outer(mean - self.mean, mean - self.mean)
        ratios, directions = TwoCovarianceModel(mean, observed_covariance, total).compute_diagonalisation()
        excess_root = total @ directions * np.sqrt(np.maximum(ratios - 1, 0))
        excess = excess_root @ excess_root.T
        return TwoCovarianceModel(mean, self.between + between_weight * excess, self.within + within_weight * excess)


@dataclass(frozen=True, eq=False)
class PldaParameters:
    """The PLDA parameters at one EM iteration."""

    mean: Float64  # (dimension,)
    loadings: Float64  # (dimension, factor)
    within: Float64  # (dimension, dimension)
    objective: float  # the log likelihood per utterance, without its constant term


def iterate_em(
    moments: SpeakerMoments, factor_count: int | None, channel_factors: int | None = None
) -> Iterator[PldaParameters]:
    """Yield the LDA initialisation, then the parameters after each EM iteration, without end.

    Each iteration includes a minimum-divergence step (Brümmer 2010). It reads only `moments`, never the vectors.
    """
    moments.check_between_speaker_variation()
    mean, speaker_count, utterance_count = (
        moments.compute_mean(by_utterance=False),
        moments.speaker_count,
        moments.utterance_count,
    )
    centred = moments.compute_deviations(mean)
    scatter = (utterance_count - speaker_count) * moments.within + centred.T @ (moments.counts[:, None] * centred)

    whitening = compute_whitening(moments.within)
    eigenvalues, directions = compute_principal_axes(centred @ whitening, factor_count or len(mean))
    loadings = moments.within @ whitening @ directions * np.sqrt(eigenvalues / speaker_count)
    within, residual = moments.within, np.diag(moments.within) / 2
    while True:
        if channel_factors is not None:
            within, residual = _update_channel_subspace(within, residual, channel_factors)
        whitening = compute_whitening(within)
        white_loadings = whitening.T @ loadings
        subspace_eigenvalues, rotation = np.linalg.eigh(white_loadings.T @ white_loadings)
        posteriors = _accumulate_posteriors(
            moments, centred, whitening @ white_loadings @ rotation, subspace_eigenvalues
        )
        twice_log_likelihood = posteriors.twice_log_likelihood_gain - np.vdot(whitening, scatter @ whitening)
        yield PldaParameters(
            mean, loadings, within, twice_log_likelihood / (2 * utterance_count) + np.log(np.diag(whitening)).sum()
        )

        loadings = np.linalg.solve(posteriors.weighted_second_moment, posteriors.cross_moment.T).T.astype(np.float64)
        within = (scatter - loadings @ posteriors.cross_moment.T) / utterance_count
        within = (within + within.T) / 2
        loadings = loadings @ np.linalg.cholesky(posteriors.second_moment / speaker_count)


@dataclass(frozen=True, eq=False)
class _PldaAccumulator(SummableFields):
    """Sums over speakers of the posterior moments of y. A speaker has n utterances, whose centred mean is m."""

    cross_moment: Float64  # (dimension, factor): Σ n m E[y]ᵀ
    weighted_second_moment: Float64  # (factor, factor): Σ n E[yyᵀ]
    second_moment: Float64  # (factor, factor): Σ E[yyᵀ]
    twice_log_likelihood_gain: float  # over the model with V = 0


def _accumulate_posteriors(
    moments: SpeakerMoments, centred: Float64, projection: Float64, eigenvalues: Float64
) -> _PldaAccumulator:
    """Run the E-step in the basis where VᵀW⁻¹V = diag(`eigenvalues`). `projection` is W⁻¹V in that basis."""
    multiplicities = moments.multiplicities

    def accumulate_rows(rows: slice) -> _PldaAccumulator:
        counts, speaker_counts = moments.counts[rows, None], multiplicities[rows]
        linear_term = counts * centred[rows] @ projection
        variances = 1 / (1 + counts * eigenvalues)
        speaker_factors = linear_term * variances
        weighted_factors = counts * speaker_factors
        return _PldaAccumulator(
            centred[rows].T @ weighted_factors,
            speaker_factors.T @ weighted_factors + np.diag(speaker_counts @ (counts * variances)),
            speaker_factors.T @ speaker_factors + np.diag(speaker_counts @ variances),
            float(np.vdot(linear_term, speaker_factors) + speaker_counts @ np.log(variances).sum(axis=1)),
        )

    return reduce(add, map(accumulate_rows, iter_row_batches(*centred.shape)))


def _update_channel_subspace(covariance: Float64, residual: Float64, factor_count: int) -> tuple[Float64, Float64]:
    """Return UUᵀ + D and D, fitted to `covariance`: the optimal U for D = diag(`residual`), then an EM step for D."""
    scale = np.sqrt(residual)
    variances, directions = np.linalg.eigh(covariance / np.outer(scale, scale))
    factor_scales = np.sqrt(np.maximum(variances[::-1][:factor_count] - 1, 0))
    loadings = scale[:, None] * directions[:, ::-1][:, :factor_count] * factor_scales
    residual = np.diag(covariance) - np.square(loadings).sum(axis=1)
    return loadings @ loadings.T + np.diag(residual), residual


class SpeakerSubspaceEstimator(MomentsEstimator[TrainedScorer]):
    """The base class of the scorers that start from a PLDA model."""

    speaker_factors: int | None = Field(None, ge=1)
    """The maximum rank of the speaker subspace. By default only the dimension and the speaker count limit it."""
    iterations: int = Field(10, ge=1, le=1000)
    """The number of EM iterations."""
    within_shrinkage: float = Field(0.0, ge=0, le=1)
    """The shrinkage coefficient of the within-speaker covariance toward a multiple of the identity."""

    def estimate_parameters(
        self,
        sample: Sample,
        factor_count: int | None,
        channel_factors: int | None = None,
        weights: Floats | None = None,
    ) -> PldaParameters:
        """Return the PLDA parameters after `iterations` EM iterations. `weights` has the shape (utterance,)."""
        moments = SpeakerMoments.from_sample(sample, self.within_shrinkage, weights)
        return next(islice(iterate_em(moments, factor_count, channel_factors), self.iterations, None))


class Plda(SpeakerSubspaceEstimator):
    """Gaussian PLDA, with optional unsupervised domain adaptation."""

    kind: Literal["plda"] = "plda"
    channel_factors: int | None = Field(None, ge=0)
    """The rank of a channel subspace with a diagonal residual. By default the residual is a full covariance."""
    shrinkage: float = Field(0.0, ge=0, le=1)
    """The shrinkage coefficient of the between-speaker covariance toward a multiple of the identity."""
    enrolment: Literal["average", "exact"] = "average"
    """Whether a model's mean counts as one utterance (`average`, as in Hasan and Hansen) or as all of them."""
    adapt: str | None = None
    """An unlabelled list from the deployment domain, to which the model is adapted."""
    adapt_between: float = Field(0.7, ge=0, le=1)
    """The fraction of that list's excess variance that is added to the between-speaker covariance."""
    adapt_within: float = Field(0.3, ge=0, le=1)
    """The fraction that is added to the within-speaker covariance."""

    def get_training_lists(self, default_list: str) -> dict[str, bool]:
        return ({} if self.adapt is None else {self.adapt: False}) | super().get_training_lists(default_list)

    def fit(self, samples: Mapping[str, Sample], default_list: str) -> PldaScorer:
        with self.open_list(samples, self.train or default_list) as sample:
            model = self.estimate_covariances(self.assign_labels(sample))
        if self.adapt is not None:
            with self.open_list(samples, self.adapt) as sample:
                model = model.adapt(sample, self.adapt_between, self.adapt_within)
        between, projection = model.compute_diagonalisation()
        is_nonzero = between > 1e-9 * between[-1]
        return PldaScorer(
            AffineTransform.from_parameters(model.mean, projection[:, is_nonzero]),
            self.enrolment == "exact",
            between[is_nonzero],
        )

    def estimate_covariances(self, sample: Sample) -> TwoCovarianceModel:
        """Return the two-covariance model of a labelled `sample`, with shrinkage and without adaptation."""
        model = self.estimate_parameters(sample, self.speaker_factors, self.channel_factors)
        return TwoCovarianceModel(
            model.mean, shrink_covariance(model.loadings @ model.loadings.T, self.shrinkage), model.within
        )
