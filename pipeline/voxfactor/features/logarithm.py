"""A logarithm of SIMD vectors, which the C library does not have."""

from voxfactor.jit import jit, simd

_LOG_2 = 0.6931471805599453


@jit
def compute_fast_log(values: simd.Vector) -> simd.Vector:
    """Return ln x for each positive, normal float32, to within rounding.

    With x = 2ᵉm, m in [√½, √2) and s = (m − 1)/(m + 1): ln x = e ln 2 + 2(s + s³/3 + s⁵/5 + s⁷/7).
    """
    mantissa, exponent = simd.split_exponent(values)
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    return exponent * _LOG_2 + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
