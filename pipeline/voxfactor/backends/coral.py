"""Correlation alignment (CORAL; Sun, Feng and Saenko 2016), which maps training vectors to another domain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from voxfactor.arrays import Float32, Float64, Floats, Ints
from voxfactor.backends.estimators import BaseEstimator
from voxfactor.backends.sample import Sample, estimate_covariance_bytes, regularise_covariance
from voxfactor.backends.transforms import AffineTransform, Transform
from voxfactor.config.base import OneOrMore
from voxfactor.serialization import axes


@dataclass(frozen=True, eq=False)
class CoralTransform(Transform):
    """Maps the training lists in `lists`. Enrolment and test vectors are already in the target domain."""

    lists: tuple[str, ...]
    recolouring: AffineTransform
    target_mean: Float32 = axes("dimension")

    def transform(self, vectors: Floats) -> Floats:
        return vectors

    def transform_list(self, vectors: Floats, name: str) -> Floats:
        return self.recolouring.transform(vectors) + self.target_mean if name in self.lists else vectors


class Coral(BaseEstimator):
    """Map the training list s to the target list t: x′ = (x − μₛ) Cₛ^−½ Cₜ^½ + μₜ."""

    kind: Literal["coral"] = "coral"
    target: str
    """An unlabelled list from the deployment domain."""
    also: Annotated[tuple[str, ...], OneOrMore] = ()
    """Other lists from the training domain that later steps or the scorer read. They are mapped in the same way."""
    shrinkage: float = Field(0.1, ge=0, le=1)
    """The shrinkage coefficient of both covariances toward a multiple of the identity."""

    def get_training_lists(self, default_list: str) -> dict[str, bool]:
        return super().get_training_lists(default_list) | {self.target: False}

    def fit(self, samples: Mapping[str, Sample], default_list: str) -> CoralTransform:
        source = self.train or default_list
        source_mean, whitening = self._compute_covariance_power(samples, source, -0.5)
        target_mean, colouring = self._compute_covariance_power(samples, self.target, 0.5)
        recolouring = AffineTransform.from_parameters(source_mean, whitening @ colouring)
        return CoralTransform((source, *self.also), recolouring, target_mean.astype(np.float32))

    def estimate_memory(self, shape: tuple[int, int], speakers: Ints | None) -> int:
        return estimate_covariance_bytes(shape[1])

    def _compute_covariance_power(
        self, samples: Mapping[str, Sample], name: str, power: float
    ) -> tuple[Float64, Float32]:
        """Return the mean of the list `name`, and its regularised covariance raised to `power`."""
        from scipy.linalg import eigh

        with self.open_list(samples, name) as sample:
            mean, covariance = sample.compute_mean_and_covariance()
        covariance = regularise_covariance(covariance, sample.shape[0] - 1, self.shrinkage)
        variances, directions = eigh(covariance.astype(np.float32), driver="evd")
        return mean, directions * np.maximum(variances, 1e-7 * variances[-1]) ** power @ directions.T
