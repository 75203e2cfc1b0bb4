import numpy as np
import pytest

from voxfactor.kernels.cholesky import allocate_identity, factorise, invert, solve


@pytest.mark.parametrize("size", [1, 5, 6, 16, 17, 47, 48, 200])
def test_determinant_solution_and_inverse_match_numpy(size):
    rng = np.random.default_rng(size)
    samples, right_side = rng.normal(size=(size, 2 * size)), rng.normal(size=size)
    matrix = np.eye(size) + samples @ samples.T / size
    factor, workspace, inverse = (allocate_identity(size) for _ in range(3))
    factor[:size, :size] = np.tril(matrix)
    vector = np.pad(right_side, (0, factor.shape[1] - size)).astype(np.float32)

    assert 2 * factorise(factor) == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-5)
    solve(factor, vector)
    invert(factor, workspace, inverse)
    np.testing.assert_allclose(vector[:size], np.linalg.solve(matrix, right_side), atol=1e-5)
    np.testing.assert_allclose(np.tril(inverse[:size, :size]), np.tril(np.linalg.inv(matrix)), atol=1e-5)


@pytest.mark.parametrize("value", [2, np.nan, np.inf])
def test_matrix_that_is_not_positive_definite_has_no_finite_determinant(value):
    matrix = allocate_identity(20)
    matrix[15, 2] = value
    assert not np.isfinite(factorise(matrix))
