"""The M-steps that run on the current device. Other tests compare their CPU results with independent references."""

import numpy as np
import pytest

from voxfactor.devices import use_device
from voxfactor.ivectors import Subspace, SubspaceTrainer
from voxfactor.kernels import SubspaceAccumulator
from voxfactor.mixtures import Mixture, MlAfa


@pytest.mark.parametrize("residual", ["isotropic", "diagonal"])
def test_factor_analysis_matches_cpu(dense_device, residual):
    roots = np.random.default_rng(0).normal(size=(5, 7, 20))
    estimate = Mixture(np.full(5, 0.2), np.zeros((5, 7)), roots @ roots.mT / 20)
    kind, floor = MlAfa(factors=3, residual=residual), np.linspace(0.55, 0.7, 7)
    expected = kind.constrain(estimate, estimate, floor)
    with use_device(dense_device):
        actual = kind.constrain(estimate, estimate, floor)
        projection = kind.projection(actual)
    np.testing.assert_allclose(actual.covariances, expected.covariances, rtol=0, atol=1e-10, strict=True)
    np.testing.assert_allclose(projection, kind.projection(expected), rtol=0, atol=1e-10, strict=True)


def test_subspace_update_matches_singular_value_decomposition(dense_device):
    product = np.random.default_rng(0).normal(size=(10, 6, 4)).astype(np.float32)
    accumulator = SubspaceAccumulator(product, np.ones(10), utterance_count=7, energy=0)
    with use_device(dense_device):
        subspace = SubspaceTrainer().update(Subspace.initialise_randomly(10, 6, 4, seed=0), accumulator)
    vectors, values, _ = np.linalg.svd(product.reshape(-1, 4).astype(float) / 7, full_matrices=False)
    np.testing.assert_allclose(subspace.deviations[::-1] ** 2, values, rtol=1e-10)
    np.testing.assert_allclose(np.abs(vectors.T @ subspace.directions.reshape(-1, 4)), np.eye(4)[::-1], atol=1e-6)
