"""Heteroscedastic linear discriminant analysis (Kumar and Andreou, 1998), by Gales's row update."""

import numpy as np
import scipy

from voxfactor.arrays import Float64
from voxfactor.mllr.transforms import RowStatistics, update_rows


def estimate_hlda(
    counts: Float64, means: Float64, covariances: Float64, output_dimension: int, iteration_count: int = 100
) -> Float64:
    """Return a square matrix A whose first `output_dimension` rows separate the classes, initialised by LDA.

    Each class is a diagonal Gaussian along those rows, and all classes share one Gaussian along the rest. With Σ the
    total covariance, A maximises ln|det A| − ½ Σ_retained Σ_j (N_j/N) ln a_iᵀΣ_ja_i − ½ Σ_rejected ln a_iᵀΣa_i.
    `counts` is (class,), `means` is (class, feature), and `covariances` is (class, feature, feature).
    """
    class_priors = counts / counts.sum()
    within_covariance = np.tensordot(class_priors, covariances, 1)
    centred_means = means - class_priors @ means
    total_covariance = within_covariance + (centred_means.T * class_priors) @ centred_means
    transform = scipy.linalg.eigh(total_covariance, within_covariance)[1].T[::-1].copy()
    for _ in range(iteration_count):
        retained, rejected = transform[:output_dimension], transform[output_dimension:]
        quadratic = np.concatenate(
            [
                np.tensordot(class_priors / project_variances(retained, covariances).T, covariances, 1),
                total_covariance / project_variances(rejected, total_covariance)[:, None, None],
            ]
        )
        transform = update_rows(transform, RowStatistics(1.0, np.zeros_like(transform), quadratic), sweep_count=2)
    return transform


def project_variances(rows: Float64, covariances: Float64) -> Float64:
    """Return a_iᵀΣa_i as (..., row), for `rows` (row, feature) and `covariances` (..., feature, feature)."""
    return ((rows @ covariances) * rows).sum(axis=-1)
