"""The parameters of a Gaussian mixture with diagonal, full or factor-analysis covariances."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from voxfactor.arrays import Float64, Ints
from voxfactor.kernels.cpu import compute_inverse_factors
from voxfactor.serialization import Record, axes


@dataclass(frozen=True, eq=False)
class Mixture(Record):
    """A mixture p(x) = Σ π N(x; μ, C). Diagonal covariances have no third axis.

    A factor model also stores W (`loadings`) and Ψ (`residual`) of C = Ψ + WWᵀ, which initialise its next update.
    """

    weights: Float64 = axes("component")
    means: Float64 = axes("component", "feature")
    covariances: Float64 = axes("component", "feature", "feature_2")
    loadings: Float64 | None = axes("component", "feature", "factor", default=None)
    residual: Float64 | None = axes("component", "feature", default=None)

    @classmethod
    def make_standard_normal(cls, dimension: int) -> "Mixture":
        """Return a mixture of one standard normal component, the initial model of training."""
        return cls(np.ones(1), np.zeros((1, dimension)), np.ones((1, dimension)))

    @property
    def is_diagonal(self) -> bool:
        """Whether the covariances are diagonal."""
        return self.covariances.ndim == 2

    @property
    def variances(self) -> Float64:
        """The diagonals of the covariances, as (component, feature)."""
        return self.covariances if self.is_diagonal else np.einsum("gii->gi", self.covariances)

    @property
    def overall_mean(self) -> Float64:
        """The mean of the whole mixture, as (feature,)."""
        return self.weights @ self.means

    @property
    def log_scaled_weights(self) -> Float64:
        """log π − (d/2) log 2π, the part of each component's log density that depends on neither x nor C."""
        return np.log(self.weights) - self.means.shape[1] / 2 * np.log(2 * np.pi)

    def compute_diagonal_coefficients(self) -> Float64:
        """Return the (2d + 1, component) matrix that maps [z, z², 1] to log π N(x) under the diagonals of C.

        z is x minus `overall_mean`, which avoids float32 cancellation on features that are not normalised.
        """
        means, variances = self.means - self.overall_mean, self.variances
        constants = self.log_scaled_weights - (np.log(variances) + means**2 / variances).sum(axis=1) / 2
        return np.column_stack([means / variances, -0.5 / variances, constants]).T

    def compute_whitening(self) -> Float64:
        """Return A with AAᵀ = C⁻¹ for each component, in the shape of `covariances`."""
        if self.is_diagonal:
            return self.covariances**-0.5
        return compute_inverse_factors(self.covariances)

    def select_components(self, indices: Ints) -> "Mixture":
        """Return a mixture of the components at `indices`, without renormalising the weights."""
        arrays: dict[str, Any] = {
            name: array if array is None else array[indices] for name, array in vars(self).items()
        }
        return Mixture(**arrays)

    def split_components(self, target_count: int) -> "Mixture":
        """Split the components with the largest weights until there are `target_count` components.

        Each is split along its feature of maximum variance. The new means are those of the two half-Gaussians.
        """
        component_count = len(self.weights)
        if component_count >= target_count:
            return self
        parents = np.argsort(-self.weights, kind="stable")[: target_count - component_count]
        children = component_count + np.arange(len(parents))
        variances = self.variances[parents]
        # Normalised features can tie, and rounding must not choose between them. Float16 frames move their
        # variances apart by up to 3e-5.
        split_features = (variances >= (1 - 1e-4) * variances.max(axis=1, keepdims=True)).argmax(axis=1)
        offset = np.sqrt(2 / np.pi * self.variances[parents, split_features])
        mixture = self.select_components(np.concatenate([np.arange(component_count), parents]))
        for indices, sign in ((parents, -1), (children, 1)):
            mixture.means[indices, split_features] += sign * offset
            mixture.weights[indices] /= 2
        return mixture.split_components(target_count)
