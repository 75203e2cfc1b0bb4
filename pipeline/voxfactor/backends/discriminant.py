"""Steps that are fitted on within-speaker variation: LDA, WCCN and NAP."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from voxfactor.arrays import Float32, Float64, Floats
from voxfactor.backends.estimators import MomentsEstimator, SupervisedEstimator
from voxfactor.backends.principal_axes import compute_principal_axes
from voxfactor.backends.sample import Sample, check_vectors, compute_group_means, iter_row_batches
from voxfactor.backends.speaker_moments import SpeakerMoments, check_within_speaker_variation
from voxfactor.backends.transforms import AffineTransform, Transform
from voxfactor.errors import DataError
from voxfactor.serialization import axes


def compute_whitening(covariance: Float64) -> Float64:
    """Return a matrix A with AᵀCA = I, where C is `covariance`."""
    from scipy.linalg import cholesky, lapack

    return lapack.dtrtri(cholesky(covariance, check_finite=False), overwrite_c=True)[0]


class Lda(MomentsEstimator[Transform]):
    """Keep the directions with the highest ratio of between- to within-speaker variance, and whiten the latter."""

    kind: Literal["lda"] = "lda"
    dimension: int = Field(150, ge=1)
    """The maximum output dimension. It is also limited by the input dimension and by the speaker count minus one."""
    shrinkage: float = Field(0.0, ge=0, le=1)
    """The shrinkage coefficient of the within-speaker covariance toward a multiple of the identity."""

    def fit_sample(self, sample: Sample) -> AffineTransform:
        moments = SpeakerMoments.from_sample(sample, self.shrinkage)
        moments.check_between_speaker_variation()
        mean = moments.compute_mean(by_utterance=True)
        whitening = compute_whitening(moments.within)
        weighted_means = moments.compute_deviations(mean) * np.sqrt(moments.counts[:, None])
        return AffineTransform.from_parameters(
            mean, whitening @ compute_principal_axes(weighted_means @ whitening, self.dimension)[1]
        )


class Wccn(MomentsEstimator[Transform]):
    """Centre, and make the within-speaker covariance the identity (Hatch, Kajarekar and Stolcke 2006)."""

    kind: Literal["wccn"] = "wccn"
    shrinkage: float = Field(0.0, ge=0, le=1)
    """The shrinkage coefficient of the within-speaker covariance toward a multiple of the identity."""

    def fit_sample(self, sample: Sample) -> AffineTransform:
        moments = SpeakerMoments.from_sample(sample, self.shrinkage)
        return AffineTransform.from_parameters(
            moments.compute_mean(by_utterance=True), compute_whitening(moments.within)
        )


@dataclass(frozen=True, eq=False)
class NapProjection(Transform):
    """Computes x − UUᵀx, where the orthonormal columns of U are `directions`."""

    directions: Float32 = axes("input", "direction")

    def transform(self, vectors: Floats) -> Float32:
        check_vectors(vectors, len(self.directions))
        projected = vectors.astype(np.float32)
        for rows in iter_row_batches(*vectors.shape):
            projected[rows] -= projected[rows] @ self.directions @ self.directions.T
        return projected


DirectionCount = Annotated[int, Field(ge=1)]


class Nap(SupervisedEstimator[Transform]):
    """Nuisance attribute projection (Solomonoff, Campbell and Boardman 2005).

    It removes the directions of largest within-speaker variance. With several lists, each list's directions are
    estimated after those of the preceding lists have been removed.
    """

    kind: Literal["nap"] = "nap"
    directions: DirectionCount | Annotated[dict[str, DirectionCount], Field(min_length=1)] = 20
    """The number of directions to remove, or a number for each of several training lists."""

    def get_training_lists(self, default_list: str) -> dict[str, bool]:
        return dict.fromkeys(self._get_direction_counts(default_list), self.speakers is None)

    def fit(self, samples: Mapping[str, Sample], default_list: str) -> NapProjection:
        projection = None
        for name, count in self._get_direction_counts(default_list).items():
            with self.open_list(samples, name) as sample:
                projection = _extend_projection(projection, self.assign_labels(sample), count)
        assert projection is not None
        return projection

    def _get_direction_counts(self, default_list: str) -> dict[str, int]:
        if isinstance(self.directions, int):
            return {self.train or default_list: self.directions}
        return dict(sorted(self.directions.items()))  # Equal settings must give equal results in any key order.


def _extend_projection(projection: NapProjection | None, sample: Sample, count: int) -> NapProjection:
    """Return `projection` with the `count` leading within-speaker directions that remain in `sample` added."""
    directions = np.empty((sample.vectors.shape[1], 0), np.float32) if projection is None else projection.directions
    if directions.shape[1] + count >= len(directions):
        raise DataError(
            "invalid_value",
            "",
            f"removing {directions.shape[1] + count} directions leaves no dimension of the {len(directions)}; "
            "reduce `directions`",
        )
    speakers = sample.get_speaker_codes()
    deviations = NapProjection(directions).transform(sample.vectors)
    means = compute_group_means(deviations, speakers)[0]
    for rows in iter_row_batches(*deviations.shape):
        deviations[rows] -= means[speakers[rows]]
    check_within_speaker_variation(float(np.vdot(deviations, deviations)), means)
    return NapProjection(np.hstack([directions, compute_principal_axes(deviations, count)[1]], dtype=np.float32))
