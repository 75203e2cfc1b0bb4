"""The interface of a trained step, affine transforms, centring and length normalisation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from voxfactor.arrays import Float32, Floats, Ints
from voxfactor.backends.estimators import Estimator, StatelessEstimator
from voxfactor.backends.sample import Sample, check_vectors, iter_row_batches, normalise_length
from voxfactor.serialization import Record, axes


@dataclass(frozen=True, eq=False)
class Transform(Record):
    """The base class of trained steps."""

    def transform(self, vectors: Floats) -> Floats:
        """Return transformed enrolment or test vectors (utterance, dimension)."""
        raise NotImplementedError

    def transform_list(self, vectors: Floats, name: str) -> Floats:
        """Return the transformed vectors of the training list `name`, on which later steps are fitted."""
        return self.transform(vectors)


@dataclass(frozen=True, eq=False)
class AffineTransform(Transform):
    """Computes (x − mean) @ matrix, or x − mean if `matrix` is None."""

    mean: Float32 = axes("input")
    matrix: Float32 | None = axes("input", "output")

    @classmethod
    def from_parameters(cls, mean: Floats, matrix: Floats | None = None) -> "AffineTransform":
        """Return the transform with its parameters converted to float32."""
        return cls(mean.astype(np.float32), None if matrix is None else np.ascontiguousarray(matrix, np.float32))

    def transform(self, vectors: Floats) -> Float32:
        check_vectors(vectors, len(self.mean))
        if self.matrix is None:
            return np.subtract(vectors, self.mean, dtype=np.float32)
        transformed = np.empty((len(vectors), self.matrix.shape[1]), np.float32)
        for rows in iter_row_batches(*vectors.shape):
            np.matmul(np.subtract(vectors[rows], self.mean, dtype=np.float32), self.matrix, out=transformed[rows])
        return transformed


@dataclass(frozen=True, eq=False)
class Standardiser(Transform):
    """Centres and scales to a mean squared length of 1, which makes SVM settings independent of the input scale."""

    centre: AffineTransform
    scale: float

    @classmethod
    def from_vectors(cls, vectors: Floats) -> "Standardiser":
        """Return the standardiser fitted on `vectors`."""
        centre = Centre().fit_sample(Sample(vectors))
        centred = centre.transform(vectors)
        return cls(centre, float(np.einsum("ij,ij", centred, centred, dtype=np.float64) / len(vectors)) ** -0.5)

    def transform(self, vectors: Floats) -> Float32:
        return self.centre.transform(vectors) * self.scale


@dataclass(frozen=True, eq=False)
class LengthNormaliser(Transform):
    """Scales each vector to length 1."""

    def transform(self, vectors: Floats) -> Float32:
        check_vectors(vectors)
        return normalise_length(vectors)


class Centre(Estimator[Transform]):
    """Subtract the mean of the training list."""

    kind: Literal["centre"] = "centre"

    def fit_sample(self, sample: Sample) -> AffineTransform:
        return AffineTransform.from_parameters(sample.compute_mean())

    def estimate_memory(self, shape: tuple[int, int], speakers: Ints | None) -> int:
        return 0


class LengthNorm(StatelessEstimator[Transform]):
    """Scale each vector to length 1 (Garcia-Romero and Espy-Wilson 2011)."""

    kind: Literal["length-norm"] = "length-norm"
    trained_type = LengthNormaliser
