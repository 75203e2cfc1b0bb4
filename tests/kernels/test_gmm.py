import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from voxfactor.mixtures import BackgroundModel, Mixture, Pruning

COMPONENT_COUNT, DIMENSION = 21, 7
NO_PRUNING = Pruning(floor=0, shortlist=COMPONENT_COUNT)


def make_random_mixture(full_covariance, offset=0.0):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(COMPONENT_COUNT, DIMENSION, 3 * DIMENSION))
    covariances = roots @ roots.mT / (3 * DIMENSION)
    means = offset + rng.normal(size=(COMPONENT_COUNT, DIMENSION))
    return Mixture(
        rng.dirichlet(np.full(COMPONENT_COUNT, 5)),
        means,
        covariances if full_covariance else np.einsum("gii->gi", covariances),
    )


def make_random_frames(frame_count, offset=0.0):
    return (offset + 1.3 * np.random.default_rng(1).normal(size=(frame_count, DIMENSION))).astype(np.float32)


def compute_reference_scores(mixture, frames):
    parameters = zip(mixture.weights, mixture.means, mixture.covariances, strict=True)
    return np.column_stack(
        [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(frames)
            for weight, mean, covariance in parameters
        ]
    )


def compute_frame_posteriors(kernels, mixture, pruning, frames):
    """Return the counts of one utterance per frame, which are that frame's posteriors."""
    background = BackgroundModel(mixture, pruning, mixture.compute_whitening())
    return kernels.compute_statistics(background, frames, np.arange(len(frames) + 1))[0]


@pytest.mark.parametrize("full_covariance", [False, True])
@pytest.mark.parametrize("offset", [0, 300])
def test_unpruned_posteriors_match_float64(kernels, full_covariance, offset):
    mixture, frames = make_random_mixture(full_covariance, offset), make_random_frames(500, offset)
    posteriors = compute_frame_posteriors(kernels, mixture, NO_PRUNING, frames)
    scores = compute_reference_scores(mixture, frames)
    np.testing.assert_allclose(posteriors, softmax(scores, axis=1), atol=1e-4)


@pytest.mark.parametrize(("is_full", "full_covariance"), [(False, False), (False, True), (True, True)])
@pytest.mark.parametrize("offset", [0, 300])
def test_accumulator_matches_float64(kernels, is_full, full_covariance, offset):
    mixture, frames = make_random_mixture(is_full, offset), make_random_frames(9000, offset)
    batches = np.split(frames, [50, 50, 8500])
    accumulator = kernels.accumulate_gmm(mixture, NO_PRUNING, batches, full_covariance=full_covariance)
    scores = compute_reference_scores(mixture, frames)
    posteriors, centred = softmax(scores, axis=1), frames[:, None] - mixture.means
    second_order = np.einsum("tg,tgi,tgj->gij", posteriors, centred, centred)
    expected = {
        "zeroth_order": posteriors.sum(axis=0),
        "first_order": np.einsum("tg,tgi->gi", posteriors, centred),
        "second_order": second_order if full_covariance else np.einsum("gii->gi", second_order),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(accumulator, name), values, atol=1e-4 * np.abs(values).max(), err_msg=name)
    assert accumulator.log_likelihood == pytest.approx(logsumexp(scores, axis=1).sum(), rel=1e-5)


def test_posteriors_below_floor_are_pruned(kernels):
    mixture, frames = make_random_mixture(full_covariance=False), make_random_frames(500)
    expected = softmax(compute_reference_scores(mixture, frames), axis=1)
    expected *= expected >= 0.1 * expected.max(axis=1, keepdims=True)
    posteriors = compute_frame_posteriors(kernels, mixture, Pruning(floor=0.1), frames)
    np.testing.assert_allclose(posteriors, expected / expected.sum(axis=1, keepdims=True), atol=1e-4)


def test_shortlist_contains_best_components_under_diagonal_covariances(kernels):
    mixture, frames = make_random_mixture(full_covariance=True), make_random_frames(500)
    diagonal_scores = compute_reference_scores(Mixture(mixture.weights, mixture.means, mixture.variances), frames)
    shortlisted = diagonal_scores >= np.sort(diagonal_scores, axis=1)[:, [-4]]
    posteriors = compute_frame_posteriors(kernels, mixture, Pruning(floor=0, shortlist=4), frames)
    expected = softmax(np.where(shortlisted, compute_reference_scores(mixture, frames), -np.inf), axis=1)
    np.testing.assert_allclose(posteriors, expected, atol=1e-4)


@pytest.mark.parametrize("full_covariance", [False, True])
def test_statistics_match_float64(kernels, full_covariance):
    mixture, frames = make_random_mixture(full_covariance), make_random_frames(9000).astype(np.float16)
    offsets = np.array([0, 50, 50, 8500, 9000])
    background = BackgroundModel(mixture, NO_PRUNING, mixture.compute_whitening())
    counts, first_order = kernels.compute_statistics(background, frames, offsets)
    posteriors = softmax(compute_reference_scores(mixture, frames), axis=1)
    covariances = mixture.covariances if full_covariance else mixture.covariances[:, :, None] * np.eye(DIMENSION)
    for index, rows in enumerate(map(slice, offsets, offsets[1:])):
        centred = np.einsum("tg,tgi->gi", posteriors[rows], frames[rows, None] - mixture.means)
        whitened = np.linalg.solve(np.linalg.cholesky(covariances), centred[:, :, None])[:, :, 0]
        np.testing.assert_allclose(counts[index], posteriors[rows].sum(axis=0), rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(first_order[index], whitened, rtol=1e-3, atol=1e-2)


def test_utterances_without_frames_have_zero_statistics(kernels):
    mixture = make_random_mixture(full_covariance=True)
    background = BackgroundModel(mixture, Pruning(), mixture.compute_whitening()[:, :, :3])
    counts, first_order = kernels.compute_statistics(background, make_random_frames(0), np.zeros(3, int))
    np.testing.assert_array_equal(counts, np.zeros((2, COMPONENT_COUNT), np.float32), strict=True)
    np.testing.assert_array_equal(first_order, np.zeros((2, COMPONENT_COUNT, 3), np.float32), strict=True)


@pytest.mark.parametrize("frame_count", [1, 2000])
def test_shortlist_that_every_frame_shares_matches_float64(kernels, frame_count):
    mixture, frames = make_random_mixture(full_covariance=True), make_random_frames(frame_count) / 2
    selected = [3, 4, 17]
    mixture.means[np.setdiff1d(np.arange(COMPONENT_COUNT), selected)] += 4
    posteriors = compute_frame_posteriors(kernels, mixture, Pruning(floor=0, shortlist=3), frames)
    expected = np.zeros_like(posteriors)
    expected[:, selected] = softmax(compute_reference_scores(mixture, frames)[:, selected], axis=1)
    np.testing.assert_allclose(posteriors, expected, atol=1e-4)
