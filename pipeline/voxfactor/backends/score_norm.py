"""Z-, T-, S- and adaptive S-norm, which standardise scores by scores against a cohort of other speakers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from voxfactor.arrays import Float32, Floats, Ints
from voxfactor.backends.estimators import BaseEstimator
from voxfactor.backends.sample import Sample, iter_row_batches
from voxfactor.backends.scorer import SpeakerModels, TrainedScorer
from voxfactor.serialization import Record, axes


@dataclass(frozen=True, eq=False)
class Cohort(Record):
    """A trained score normalisation.

    s′ is the mean, over the sides in use, of (s − μ) / σ, where μ and σ are the moments of that side's `top` highest
    scores against the cohort.
    """

    models: SpeakerModels | None
    """The cohort enrolled as models, for the test side's moments. None for Z-norm."""
    top: int
    tests: Float32 | None = axes("member", "dimension")
    """The cohort as test vectors, for the model side's moments. None for T-norm."""

    def add_model_moments(self, scorer: TrainedScorer, speaker_models: SpeakerModels) -> SpeakerModels:
        """Return `speaker_models` with `cohort_moments` set, if the model side is in use."""
        if self.tests is None or speaker_models.cohort_moments is not None:
            return speaker_models
        moments = np.empty((len(speaker_models), 2), np.float32)
        cohort_terms = scorer.compute_test_terms(self.tests)
        for rows in iter_row_batches(len(speaker_models), max(cohort_terms.shape)):
            moments[rows] = self._compute_top_moments(scorer.compute_model_terms(speaker_models[rows]) @ cohort_terms.T)
        return replace(speaker_models, cohort_moments=moments)

    def compute_moments(
        self, scorer: TrainedScorer, speaker_models: SpeakerModels, tests: Floats
    ) -> tuple[Float32 | None, Float32 | None]:
        """Return the means and standard deviations of the models (model, 2) and tests (test, 2); None if unused."""
        return self.add_model_moments(scorer, speaker_models).cohort_moments, self.compute_test_moments(scorer, tests)

    def compute_test_moments(self, scorer: TrainedScorer, tests: Floats) -> Float32 | None:
        """Return the mean and standard deviation (test, 2) of each test's cohort scores; None if unused."""
        if self.models is None:
            return None
        moments = np.empty((len(tests), 2), np.float32)
        cohort_terms = scorer.compute_model_terms(self.models)
        for rows in iter_row_batches(len(tests), max(cohort_terms.shape)):
            moments[rows] = self._compute_top_moments(scorer.compute_test_terms(tests[rows]) @ cohort_terms.T)
        return moments

    def _compute_top_moments(self, scores: Float32) -> Float32:
        if self.top < scores.shape[1]:
            scores.partition(-self.top, axis=1)
            scores = scores[:, -self.top :]
        mean, deviation = scores.mean(axis=1), scores.std(axis=1)
        # A zero vector has the same score against the whole cohort, so its standard deviation is zero.
        return np.column_stack([mean, np.where(deviation > 1e-5 * np.abs(mean), deviation, 1)])


def normalise_scores(scores: Float32, *side_moments: Float32 | None) -> Float32:
    """Return standardised scores. Each side has means and deviations (..., 2) that broadcast to `scores`, or None."""
    return np.mean(
        [(scores - moments[..., 0]) / moments[..., 1] for moments in side_moments if moments is not None], axis=0
    )


class ScoreNorm(BaseEstimator):
    """The settings of score normalisation. The training list is the cohort."""

    kind: Literal["z", "t", "s", "adaptive-s"] = "adaptive-s"
    """Use the cohort scores of the model, of the test, of both, or the highest of both (Matějka et al. 2017)."""
    top: int = Field(200, ge=2)
    """The number of highest cohort scores that `adaptive-s` uses."""
    size: int = Field(4000, ge=2, le=100_000)
    """The maximum number of utterances in the cohort. A longer list is subsampled."""
    seed: int = Field(0, ge=0)
    """The seed of the subsampling."""

    def fit(self, samples: Mapping[str, Sample], default_list: str, scorer: TrainedScorer) -> Cohort:
        """Return the cohort for `scorer`. The back end's steps must already have transformed `samples`."""
        with self.open_list(samples, self.train or default_list) as sample:
            vectors = sample.subsample_vectors(self.size, self.seed)
            return Cohort(
                tests=None if self.kind == "t" else vectors,
                models=None if self.kind == "z" else scorer.enrol(vectors, np.arange(len(vectors))),
                top=self.top if self.kind == "adaptive-s" else len(vectors),
            )

    def estimate_memory(self, shape: tuple[int, int], speakers: Ints | None) -> int:
        return super().estimate_memory((min(shape[0], self.size), shape[1]), speakers)
