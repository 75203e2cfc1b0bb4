import numpy as np
import pytest
from sklearn.decomposition import FactorAnalysis
from sklearn.mixture import GaussianMixture

from voxfactor import em
from voxfactor.errors import DataError
from voxfactor.mixtures import DiagonalGmm, FullGmm, Mixture, MixtureTrainer, MlAfa, OriginalAfa, Pruning, Ubm
from voxfactor.mixtures.afa import update_factor_analysis

DIMENSION, FACTOR_COUNT = 8, 2
KINDS = [DiagonalGmm(), FullGmm(), MlAfa(factors=FACTOR_COUNT, residual="isotropic"), MlAfa(factors=FACTOR_COUNT)]


def sample_mixture(separation, frame_count=150000, isotropic=False):
    rng = np.random.default_rng(3)
    weights, means = np.array([0.1, 0.2, 0.3, 0.4]), rng.normal(size=(4, DIMENSION))
    # Two pairs, as EM finds a local optimum.
    means[:, :2] += separation * np.array([[-4, -2], [-4, 2], [4, -2], [4, 2]])
    loadings = rng.normal(size=(4, DIMENSION, FACTOR_COUNT))
    residual = rng.uniform(0.2, 1, (4, 1 if isotropic else DIMENSION)) * np.ones(DIMENSION)
    components = rng.choice(4, frame_count, p=weights)
    frames = means[components] + np.einsum(
        "tiq,tq->ti", loadings[components], rng.normal(size=(frame_count, FACTOR_COUNT))
    )
    frames += np.sqrt(residual[components]) * rng.normal(size=frames.shape)
    covariances = loadings @ loadings.mT + residual[:, :, None] * np.eye(DIMENSION)
    return Mixture(weights, means, covariances, loadings, residual), frames.astype(np.float32)


def make_exact_trainer(kind, component_count=4):
    return MixtureTrainer(
        kind, component_count, Pruning(floor=0, shortlist=component_count), variance_floor=1e-6, min_frames=1
    )


def make_initial_mixture(frames):
    return Mixture(np.full(4, 0.25), frames[:4].astype(float), np.full((4, DIMENSION), 3.0))


@pytest.mark.parametrize("kind", KINDS, ids=repr)
def test_objective_never_decreases(kind):
    _, frames = sample_mixture(separation=1, frame_count=4000)
    _, objectives = em.fit(make_initial_mixture(frames), [make_exact_trainer(kind)] * 25, np.array_split(frames, 3))
    assert np.diff(objectives).min() > -1e-6
    assert objectives[-1] > objectives[1] + 0.1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("kind", "covariance_type"), [(DiagonalGmm(), "diag"), (FullGmm(), "full")])
def test_gmm_matches_scikit_learn(kind, covariance_type):
    _, frames = sample_mixture(separation=1, frame_count=4000)
    initial_mixture = make_initial_mixture(frames)
    precisions = (
        1 / initial_mixture.covariances
        if covariance_type == "diag"
        else np.eye(DIMENSION) / initial_mixture.covariances[:, :, None]
    )
    reference = GaussianMixture(4, covariance_type=covariance_type, max_iter=6, tol=0, reg_covar=0, random_state=0)
    reference.set_params(
        weights_init=initial_mixture.weights, means_init=initial_mixture.means, precisions_init=precisions
    )
    reference.fit(frames.astype(float))
    mixture, objectives = em.fit(initial_mixture, [make_exact_trainer(kind)] * 6, [frames])
    np.testing.assert_allclose(mixture.weights, reference.weights_, atol=1e-5)
    np.testing.assert_allclose(mixture.means, reference.means_, atol=1e-4)
    np.testing.assert_allclose(mixture.covariances, reference.covariances_, atol=1e-4)
    assert objectives[-1] == pytest.approx(reference.lower_bound_, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS, ids=repr)
def test_training_recovers_true_parameters(kind):
    true_mixture, frames = sample_mixture(separation=4, isotropic=getattr(kind, "residual", "") == "isotropic")
    estimated = (
        Ubm(model=kind, components=4, keep_frames=(1, 1), iterations=(10, 30), refinements=20).fit(frames).mixture
    )
    estimated = estimated.select_components(np.argsort(estimated.weights))
    np.testing.assert_allclose(estimated.weights, true_mixture.weights, atol=0.01)
    np.testing.assert_allclose(estimated.means, true_mixture.means, atol=0.1)
    expected = true_mixture.variances if estimated.is_diagonal else true_mixture.covariances
    np.testing.assert_allclose(estimated.covariances, expected, rtol=0.07, atol=0.15)
    if estimated.residual is not None:
        np.testing.assert_allclose(estimated.residual, true_mixture.residual, atol=0.15)


def test_factor_update_matches_published_formula():
    true_mixture, _ = sample_mixture(separation=1, frame_count=1)
    scatter = true_mixture.covariances[0]
    initial_loadings = true_mixture.loadings[1]
    initial_residual = true_mixture.residual[1]
    inverse, eye = np.diag(1 / initial_residual), np.eye(FACTOR_COUNT)
    factor_covariance = np.linalg.inv(eye + initial_loadings.T @ inverse @ initial_loadings)
    expected = (
        scatter
        @ inverse
        @ initial_loadings
        @ np.linalg.inv(eye + factor_covariance @ initial_loadings.T @ inverse @ scatter @ inverse @ initial_loadings)
    )
    loadings, residual = update_factor_analysis(scatter[None], initial_loadings[None], initial_residual[None])
    np.testing.assert_allclose(loadings[0], expected)
    np.testing.assert_allclose(
        residual[0], np.diag(scatter - scatter @ inverse @ initial_loadings @ factor_covariance @ expected.T)
    )


def test_projection_matches_scikit_learn_posterior_factors():
    true_mixture, frames = sample_mixture(separation=1, frame_count=20)
    reference = FactorAnalysis(FACTOR_COUNT).fit(frames)
    reference.mean_ = true_mixture.means[0]
    reference.components_ = true_mixture.loadings[0].T
    reference.noise_variance_ = true_mixture.residual[0]
    factors = (frames - true_mixture.means[0]) @ MlAfa(factors=FACTOR_COUNT).projection(true_mixture)[0]
    np.testing.assert_allclose(factors, reference.transform(frames.astype(float)), atol=1e-9)


def test_original_afa_projects_like_isotropic_ml_afa_at_its_optimum():
    true_mixture, _ = sample_mixture(separation=1, frame_count=1, isotropic=True)
    original = OriginalAfa(factors=FACTOR_COUNT).projection(true_mixture)
    maximum_likelihood = MlAfa(factors=FACTOR_COUNT).projection(true_mixture)
    np.testing.assert_allclose(original @ original.mT, maximum_likelihood @ maximum_likelihood.mT, atol=1e-9)


def test_afa_used_as_a_gmm_shares_its_training_and_whitens():
    true_mixture, _ = sample_mixture(separation=1, frame_count=1)
    kind = MlAfa(factors=FACTOR_COUNT, as_gmm=True)
    projection = kind.projection(true_mixture)
    np.testing.assert_allclose(projection @ projection.mT, np.linalg.inv(true_mixture.covariances), atol=1e-9)
    assert Ubm(model=kind).get_refinement_schedule() == Ubm(model=MlAfa(factors=FACTOR_COUNT)).get_refinement_schedule()


def test_variance_kept_sets_factor_count_per_component():
    scatter = np.array([np.diag([90.0, 4, 3, 2, 1]), np.diag([40.0, 30, 20, 6, 4])])
    estimate = Mixture(np.full(2, 0.5), np.zeros((2, 5)), scatter)
    fitted = MlAfa(variance_kept=0.85).constrain(estimate, estimate, np.full(5, 1e-6))
    assert fitted.loadings.any(axis=1).sum(axis=1).tolist() == [1, 3]


def test_component_with_low_occupancy_is_replaced_by_split():
    true_mixture, frames = sample_mixture(separation=4)
    means = true_mixture.means.copy()
    means[0] = 1000
    mixture, _ = em.fit(
        Mixture(true_mixture.weights, means, true_mixture.variances), [make_exact_trainer(FullGmm())], [frames]
    )
    assert len(mixture.weights) == 4
    assert np.abs(mixture.means).max() < 20
    assert mixture.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("kind", KINDS, ids=repr)
def test_constant_and_repeated_features_stay_finite(kind):
    _, frames = sample_mixture(separation=2, frame_count=2000)
    frames[:, 0], frames[:, 1] = 1, frames[:, 2]
    counts, first_order = Ubm(model=kind, components=5, keep_frames=(1, 1)).fit(frames).compute_statistics(frames)
    assert counts.sum() == pytest.approx(len(frames), rel=1e-4)
    assert np.isfinite(first_order).all()


def test_too_few_frames_raises_error_that_suggests_fewer_components():
    with pytest.raises(
        DataError, match=r"lower ubm\.components", check=lambda error: error.code == "insufficient_data"
    ):
        Ubm(components=64).fit(sample_mixture(separation=1, frame_count=2000)[1])


def test_variance_floor_raises_only_the_directions_below_it():
    frames = np.random.default_rng(0).normal(size=(4000, 3)).astype(np.float32)
    frames[2000:, 0] += 30
    frames[2000:, 2] = frames[2000:, 1]  # The second component has no variance along (0, 1, −1).
    trainer = MixtureTrainer(FullGmm(), 2, Pruning(), variance_floor=1e-3, min_frames=1)
    initial_mixture = Mixture(np.full(2, 0.5), np.array([[0.0, 0, 0], [30, 0, 0]]), np.ones((2, 3)))
    mixture, _ = em.fit(initial_mixture, [trainer], [frames])
    scale = np.outer(*[np.sqrt(1e-3 * frames.var(axis=0))] * 2)
    scatter = np.array([np.cov(half.T, bias=True) for half in np.split(frames, 2)])
    expected = np.maximum(np.linalg.eigvalsh(scatter / scale), 1)
    assert (expected == 1).sum(axis=1).tolist() == [0, 1]
    np.testing.assert_allclose(np.linalg.eigvalsh(mixture.covariances / scale), expected, rtol=1e-3)


def test_split_ignores_variance_differences_from_float16_rounding():
    mixture = Mixture(np.ones(1), np.zeros((1, 3)), np.array([[0.9, 1 - 3e-5, 1]]))
    assert np.flatnonzero(mixture.split_components(2).means[0]).tolist() == [1]
