"""One linear SVM for each model, against a background of other speakers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from voxfactor.arrays import Float32, Floats, Ints
from voxfactor.backends.estimators import Estimator
from voxfactor.backends.sample import Sample
from voxfactor.backends.scorer import SpeakerModels, TrainedScorer, stack_columns, validate_enrolment_weights
from voxfactor.backends.transforms import Standardiser
from voxfactor.serialization import axes


@dataclass(frozen=True, eq=False)
class SpeakerSvmScorer(TrainedScorer):
    """Represents each speaker model by the weights and the bias of its SVM."""

    standardiser: Standardiser
    cost: float
    background: Float32 = axes("member", "dimension")

    @property
    def averages_enrolment(self) -> bool:
        return False

    def enrol(self, vectors: Floats, model_codes: Ints, weights: Floats | None = None) -> SpeakerModels:
        from sklearn import config_context
        from sklearn.svm import SVC

        weights = validate_enrolment_weights(vectors, model_codes, weights)
        weighted_rows = np.flatnonzero(weights)
        counts = np.bincount(model_codes[weighted_rows])
        rows_by_model = np.split(
            weighted_rows[np.argsort(model_codes[weighted_rows], kind="stable")], counts.cumsum()[:-1]
        )
        background_count, gram = len(self.background), self.background @ self.background.T
        hyperplanes = np.empty((len(counts), self.background.shape[1] + 1), np.float32)
        for count in np.unique(counts):
            # Models with the same utterance count reuse one kernel matrix, of which only the border changes.
            kernel, is_model = (
                np.pad(gram.astype(np.float64), (0, count)),
                np.arange(background_count + count) >= background_count,
            )
            for model in np.flatnonzero(counts == count):
                model_vectors, model_weights = (
                    self.standardiser.transform(vectors[rows_by_model[model]]),
                    weights[rows_by_model[model]],
                )
                kernel[background_count:] = np.hstack(
                    [model_vectors @ self.background.T, model_vectors @ model_vectors.T]
                )
                kernel[:, background_count:] = kernel[background_count:].T
                with config_context(assume_finite=True, skip_parameter_validation=True):
                    svm = SVC(kernel="precomputed", C=self.cost, random_state=0)
                    svm.fit(
                        kernel,
                        is_model,
                        np.append(np.ones(background_count), background_count * model_weights / model_weights.sum()),
                    )
                is_background = svm.support_ < background_count
                support_vectors = np.vstack(
                    [
                        self.background[svm.support_[is_background]],
                        model_vectors[svm.support_[~is_background] - background_count],
                    ]
                )
                hyperplanes[model] = np.append(svm.dual_coef_[0].astype(np.float32) @ support_vectors, svm.intercept_)
        return SpeakerModels(hyperplanes, np.bincount(model_codes, weights).astype(np.float32))

    def compute_model_terms(self, speaker_models: SpeakerModels) -> Float32:
        return speaker_models.vectors

    def compute_test_terms(self, tests: Floats) -> Float32:
        return stack_columns(self.standardiser.transform(tests), 1.0)


class SpeakerSvm(Estimator[TrainedScorer]):
    """One SVM per model, with the training list as the background. Both classes have the same total weight."""

    kind: Literal["speaker-svm"] = "speaker-svm"
    cost: float = Field(1.0, gt=0, le=1e6)
    """C, for vectors scaled to a mean squared length of 1."""
    size: int = Field(4000, ge=2, le=10_000)
    """The maximum number of utterances in the background. A longer list is subsampled."""
    seed: int = Field(0, ge=0)
    """The seed of the subsampling."""

    def fit_sample(self, sample: Sample) -> SpeakerSvmScorer:
        background = sample.subsample_vectors(self.size, self.seed)
        standardiser = Standardiser.from_vectors(background)
        return SpeakerSvmScorer(standardiser, self.cost, standardiser.transform(background))

    def estimate_memory(self, shape: tuple[int, int], speakers: Ints | None) -> int:
        return super().estimate_memory((min(shape[0], self.size), shape[1]), speakers)
