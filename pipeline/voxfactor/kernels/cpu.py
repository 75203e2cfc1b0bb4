"""NumPy and LAPACK, as the array library of the M-steps on a CPU."""

import numpy as np

from voxfactor.arrays import Float64
from voxfactor.kernels.array_library import ArrayLibrary


class CpuLibrary(ArrayLibrary):
    """NumPy, with LAPACK routines that the array API lacks."""

    def to_host(self, array: np.ndarray) -> np.ndarray:
        """Return `array` itself."""
        return array

    def invert_positive_definite(self, matrices: Float64) -> Float64:
        """Multiply the inverse Cholesky factors."""
        factors = compute_inverse_factors(matrices)
        return factors @ factors.mT


def compute_inverse_factors(matrices: Float64) -> Float64:
    """Return the upper triangular A with AAᵀ = C⁻¹ for each positive definite C of `matrices`."""
    from scipy.linalg import lapack

    factors = np.linalg.cholesky(matrices).astype(float, copy=False).mT
    for factor in factors:  # A general inverse takes three times as long.
        factor[:] = lapack.dtrtri(factor)[0]
    return factors
