"""Mixtures of acoustic factor analysers (Hasan and Hansen, 2014)."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from voxfactor.arrays import Float64
from voxfactor.kernels import get_array_library
from voxfactor.kernels.array_library import Array
from voxfactor.mixtures.kinds import FullGmm, MixtureKind
from voxfactor.mixtures.mixture import Mixture


class _FactorKind(MixtureKind):
    factors: int = Field(48, ge=1)
    """q, the number of acoustic factors of each component."""
    variance_kept: float | None = Field(None, gt=0, lt=1)
    """Overrides `factors`: each component has the minimum number of factors that explain this variance fraction."""

    def width(self, dimension: int) -> int:
        """Return the maximum factor count. Raise ValueError unless `factors` is less than `dimension`."""
        if self.variance_kept is None and self.factors >= dimension:
            raise ValueError(f"factors is {self.factors}, but must be under the {dimension} features of the front end")
        return self.factors if self.variance_kept is None else dimension - 1

    def _compute_principal_factors(self, scatter: Float64) -> tuple[Float64, Float64, Float64]:
        """Return W = U(Λ − σ²I)^½, the leading eigenvalues Λ, and σ², the mean of the remaining eigenvalues.

        Components with fewer factors than the maximum are padded with zero columns, which EM leaves at zero.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(scatter)
        eigenvalues, eigenvectors = eigenvalues[:, ::-1], eigenvectors[:, :, ::-1]
        component_count, dimension = eigenvalues.shape
        factor_counts = np.full(component_count, self.factors)
        if self.variance_kept is not None:
            is_below_target = eigenvalues.cumsum(axis=1) < self.variance_kept * eigenvalues.sum(axis=1, keepdims=True)
            factor_counts = np.minimum(is_below_target.sum(axis=1) + 1, dimension - 1)
        is_principal = np.arange(dimension) < factor_counts[:, None]
        noise_variance = (eigenvalues * ~is_principal).sum(axis=1) / (dimension - factor_counts)
        loadings = (
            eigenvectors * np.sqrt(is_principal * np.maximum(eigenvalues - noise_variance[:, None], 0))[:, None, :]
        )
        return loadings[:, :, : factor_counts.max()], eigenvalues[:, : factor_counts.max()], noise_variance


class MlAfa(_FactorKind):
    """AFA with C = Ψ + WWᵀ, fitted by maximum likelihood. Its statistics are those of the posterior mean factors."""

    kind: Literal["ml-afa"] = "ml-afa"
    residual: Literal["isotropic", "diagonal"] = "diagonal"
    """The form of Ψ: σ²I, or a general diagonal matrix."""
    repeats: int = Field(5, ge=1, le=1000)
    """The number of updates of W and Ψ in each EM iteration."""
    as_gmm: bool = False
    """Whether to whiten the statistics, as a full-covariance GMM does, instead of projecting them onto the factors."""

    def constrain(self, estimate: Mixture, previous: Mixture, floor: Float64) -> Mixture:
        """Fit W and Ψ to the scatter, starting from `previous`, or from PCA in the first iteration."""
        scatter, loadings, residual = estimate.covariances, previous.loadings, previous.residual
        if loadings is None or residual is None:
            loadings, _, noise_variance = self._compute_principal_factors(scatter)
            residual = np.broadcast_to(noise_variance[:, None], estimate.means.shape)
        library = get_array_library()
        fitted = self._fit_factors(*map(library.to_device_float64, (scatter, loadings, residual, floor)))
        loadings, residual = map(library.to_host, fitted)
        covariances = compute_factor_covariances(loadings, residual)
        return replace(estimate, covariances=covariances, loadings=loadings, residual=residual)

    def _fit_factors(self, scatter: Array, loadings: Array, residual: Array, floor: Array) -> tuple[Array, Array]:
        """Return W and Ψ after `repeats` updates. The arrays are on the current device."""
        xp = get_array_library().xp
        for _ in range(self.repeats):
            loadings, residual = update_factor_analysis(scatter, loadings, residual)
            if self.residual == "isotropic":
                residual = xp.maximum(xp.mean(residual, axis=1, keepdims=True), xp.min(floor) * xp.ones_like(floor))
            else:
                residual = xp.maximum(residual, floor)
        return loadings, residual

    def projection(self, mixture: Mixture) -> Float64:
        """Return A = Ψ⁻¹W(I + WᵀΨ⁻¹W)⁻¹, or the whitening matrices if `as_gmm` is set."""
        if self.as_gmm or mixture.loadings is None or mixture.residual is None:
            return mixture.compute_whitening()
        library = get_array_library()
        loadings, residual = map(library.to_device_float64, (mixture.loadings, mixture.residual))
        return library.to_host(_compute_factor_posterior(loadings, residual)[0])

    def get_training_kind(self) -> MixtureKind:
        """Return this kind without `as_gmm`, which does not affect training."""
        return self.model_copy(update={"as_gmm": False})

    def width(self, dimension: int) -> int:
        """Return the maximum factor count, or `dimension` if `as_gmm` is set."""
        factor_count = super().width(dimension)
        return dimension if self.as_gmm else factor_count


class OriginalAfa(_FactorKind):
    """A full-covariance GMM whose statistics are projected onto each component's principal factors."""

    kind: Literal["original-afa"] = "original-afa"

    def projection(self, mixture: Mixture) -> Float64:
        """Return A = UΛ⁻¹(Λ − σ²I)^½, as (component, feature, factor)."""
        loadings, eigenvalues, _ = self._compute_principal_factors(mixture.covariances)
        return loadings / eigenvalues[:, None, :]

    def get_training_kind(self) -> MixtureKind:
        """Return the full-covariance GMM, whose parameters this kind uses unchanged."""
        return FullGmm()


def compute_factor_covariances(loadings: Float64, residual: Float64) -> Float64:
    """Return C = Ψ + WWᵀ as (component, feature, feature)."""
    return loadings @ loadings.mT + residual[:, :, None] * np.eye(residual.shape[1])


def _compute_factor_posterior(loadings: Array, residual: Array) -> tuple[Array, Array]:
    """Return A = Ψ⁻¹WK⁻¹, which maps a centred frame to its mean factors, and their covariance K⁻¹ = (I + WᵀΨ⁻¹W)⁻¹."""
    library, weighted_loadings = get_array_library(), loadings / residual[:, :, None]
    identity = library.to_device_float64(np.eye(loadings.shape[2]))
    covariance = library.invert_positive_definite(identity + loadings.mT @ weighted_loadings)
    return weighted_loadings @ covariance, covariance


def update_factor_analysis(scatter: Array, loadings: Array, residual: Array) -> tuple[Array, Array]:
    """Return one EM update of factor analysis for the scatter S: W′ = SA(K⁻¹ + AᵀSA)⁻¹ and Ψ′ = diag(S − SAW′ᵀ)."""
    xp = get_array_library().xp
    projection, covariance = _compute_factor_posterior(loadings, residual)
    cross_covariance = scatter @ projection
    loadings = xp.linalg.solve(covariance + projection.mT @ cross_covariance, cross_covariance.mT).mT
    return loadings, xp.linalg.diagonal(scatter) - xp.sum(cross_covariance * loadings, axis=2)
