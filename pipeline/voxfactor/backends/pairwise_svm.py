"""The pairwise SVM: a single classifier of pairs of vectors, with the functional form of a PLDA score."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from voxfactor.arrays import Float32, Float64, Floats, Ints
from voxfactor.backends.estimators import BaseEstimator
from voxfactor.backends.pair_hinge import PairProblem, compute_pair_terms, pack_parameters
from voxfactor.backends.plda import PldaParameters, SpeakerSubspaceEstimator
from voxfactor.backends.sample import Sample
from voxfactor.backends.scorer import SpeakerModels, TrainedScorer, stack_columns
from voxfactor.backends.transforms import Standardiser
from voxfactor.serialization import axes

_SAMPLED_PAIR_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class PairwiseSvmScorer(TrainedScorer):
    """Scores standardised vectors with the quadratic form defined in `pair_hinge`."""

    standardiser: Standardiser
    gap: float
    """The relative duality gap: more training could reduce the objective by at most this fraction."""
    parameters: Float32 = axes("parameter")

    def project(self, vectors: Floats) -> Float32:
        return self.standardiser.transform(vectors)

    def compute_model_terms(self, speaker_models: SpeakerModels) -> Float32:
        return stack_columns(*compute_pair_terms(self.parameters, speaker_models.vectors), 1.0)

    def compute_test_terms(self, tests: Floats) -> Float32:
        projected = self.project(tests)
        return stack_columns(projected, 1.0, compute_pair_terms(self.parameters, projected)[1])


class PairwiseSvm(SpeakerSubspaceEstimator):
    """An SVM that is initialised from PLDA and trained on all pairs of the training list."""

    kind: Literal["pairwise-svm"] = "pairwise-svm"
    regularisation: float = Field(30.0, ge=1e-3, le=1e6)
    """λ times the square of the dimension, for vectors scaled to a mean squared length of 1."""
    anchor: Literal["zero", "plda"] = "plda"
    """The centre of the regulariser. `zero` gives a standard SVM, which needs many speakers to perform well."""
    prior: float = Field(0.5, ge=1e-4, le=0.9)
    """The total weight of the target pairs in the loss."""
    tolerance: float = Field(0.01, ge=1e-5, le=1)
    """Training stops when the relative duality gap is at most this value."""

    def fit_sample(self, sample: Sample) -> PairwiseSvmScorer:
        standardiser = Standardiser.from_vectors(sample.vectors)
        vectors, speakers = standardiser.transform(sample.vectors), sample.get_speaker_codes()
        plda_parameters = _convert_plda_parameters(
            self.estimate_parameters(Sample(vectors, speakers), self.speaker_factors)
        )
        strength = self.regularisation / vectors.shape[1] ** 2
        is_anchored = self.anchor == "plda"
        start = _fit_scale_and_offset(plda_parameters, vectors, speakers, self.prior, 0 if is_anchored else strength)
        problem = PairProblem(vectors, speakers, self.prior, strength, start if is_anchored else np.zeros_like(start))
        parameters, gap = problem.solve(start, self.tolerance)
        return PairwiseSvmScorer(standardiser, gap, parameters.astype(np.float32))

    def estimate_memory(self, shape: tuple[int, int], speakers: Ints | None) -> int:
        return BaseEstimator.estimate_memory(self, shape, speakers)


def _convert_plda_parameters(model: PldaParameters) -> Float64:
    """Return the SVM parameters that reproduce the PLDA score of centred vectors, up to a constant.

    Λ = (W⁻¹ − (W + 2B)⁻¹) / 4 and Γ = (W + B)⁻¹ / 2 − (W⁻¹ + (W + 2B)⁻¹) / 4.
    """
    between = model.loadings @ model.loadings.T
    within_precision, total_precision, joint_precision = (
        np.linalg.inv(model.within + utterance_count * between) for utterance_count in range(3)
    )
    return pack_parameters(
        (within_precision - joint_precision) / 4,
        total_precision / 2 - (within_precision + joint_precision) / 4,
        np.zeros(len(between)),
        0,
    )


def _fit_scale_and_offset(
    parameters: Float64, vectors: Float32, speakers: Ints, prior: float, strength: float
) -> Float64:
    """Return `parameters` with the scale and offset that minimise the objective on a sample of the pairs."""
    from scipy.optimize import minimize

    cross_terms, self_terms = compute_pair_terms(parameters, vectors)
    order = np.argsort(speakers, kind="stable")
    neighbours = np.stack([order[:-1], order[1:]])
    random_pairs = np.random.default_rng(0).integers(len(order), size=(2, _SAMPLED_PAIR_COUNT))
    left, right = np.hstack([neighbours[:, :: 1 + len(order) // _SAMPLED_PAIR_COUNT], random_pairs])
    left, right = left[left != right], right[left != right]
    scores = np.vecdot(cross_terms[left], vectors[right]) + self_terms[left] + self_terms[right]
    is_target = speakers[left] == speakers[right]
    score_rms = float(np.sqrt(np.square(scores, dtype=np.float64).mean()))
    penalty = strength / 2 * (parameters @ parameters) / score_rms**2

    def compute_objective(coefficients: Float64) -> float:
        scaled_scores = coefficients[0] / score_rms * scores + coefficients[1]
        target_loss, nontarget_loss = (
            np.maximum(1 - scaled_scores[is_target], 0).mean(),
            np.maximum(1 + scaled_scores[~is_target], 0).mean(),
        )
        return penalty * coefficients[0] ** 2 + prior * target_loss + (1 - prior) * nontarget_loss

    scale, offset = minimize(compute_objective, [1.0, -0.5], method="Nelder-Mead").x
    return np.append(parameters[:-1] * scale / score_rms, offset)
