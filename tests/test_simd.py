"""Each compiled vector operation is compared with the NumPy function that defines it."""

import numpy as np
import pytest

from voxfactor.jit import jit, simd


def apply_operations(values, output):
    left, right = simd.load_wide(16, values, 0, 3), simd.load_wide(16, values, 1)
    simd.store((left + 1) * right - 2 / left, output, 0)
    simd.store(simd.minimum(left, right) - simd.maximum(0.5, left), output, 1)
    simd.store(simd.where((left < right) & (left >= 1), 7, right), output, 2)
    mantissa, exponent = simd.split_exponent(left)
    simd.store(mantissa, output, 3)
    simd.store(exponent, output, 4)
    simd.store(simd.fill(3, 8) * simd.load(values, 2, 5), output, 5, 2)
    bits = simd.pack_bits(simd.load_wide(64, values, 0) >= 1.5)
    return simd.sum_lanes(left), simd.max_lanes(right), simd.count_trailing_zeros(bits), bits


def transpose_square(source, target):
    simd.transpose(source, 5, 21, target, 2, 11)


def test_compiled_operations_match_numpy():
    values = np.random.default_rng(0).lognormal(size=(4, 20)).astype(np.float32)
    actual, expected = np.zeros((2, 6, 16), np.float32)
    *actual_scalars, actual_bits = jit(apply_operations)(values, actual)
    *expected_scalars, expected_bits = apply_operations(values, expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(actual_scalars, expected_scalars, rtol=1e-6)
    assert actual_bits == expected_bits


@pytest.mark.parametrize("function", [transpose_square, jit(transpose_square)], ids=["numpy", "compiled"])
def test_transpose_writes_only_the_square(function):
    source, target = np.arange(1, 169, dtype=np.float32).reshape(8, 21), np.zeros((8, 11), np.float32)
    function(source, target)
    np.testing.assert_array_equal(target, np.pad(source[:, 5:13].T, ((0, 0), (2, 1))))


@pytest.mark.parametrize("source", [np.zeros((8, 21)), np.zeros((8, 42), np.float32)[:, ::2]])
def test_array_that_is_not_contiguous_float32_is_rejected(source):
    with pytest.raises(TypeError, match="C-contiguous array of float32"):
        jit(transpose_square)(source, np.zeros((8, 11), np.float32))
