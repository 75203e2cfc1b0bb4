from itertools import islice

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal

from voxfactor.backends import HeavyTailedPlda, Plda, Sample
from voxfactor.backends.plda import TwoCovarianceModel, iterate_em
from voxfactor.backends.speaker_moments import SpeakerMoments
from voxfactor.scoring import evaluate


def compute_joint_log_density(model, vectors):
    """Return the log density of vectors from one speaker, as a single joint Gaussian."""
    count = len(vectors)
    covariance = np.kron(np.ones((count, count)), model.between) + np.kron(np.eye(count), model.within)
    return multivariate_normal(np.tile(model.mean, count), covariance).logpdf(np.ravel(vectors))


def compute_reference_llr(model, enrolment, test):
    return (
        compute_joint_log_density(model, [*enrolment, test])
        - compute_joint_log_density(model, enrolment)
        - compute_joint_log_density(model, [test])
    )


def draw_plda_sample(rng, speaker_count, utterance_count, loadings, noise_root, degrees_of_freedom=None):
    codes = np.repeat(np.arange(speaker_count), utterance_count)
    noise = rng.normal(size=(len(codes), noise_root.shape[1])) @ noise_root.T
    if degrees_of_freedom:
        noise *= np.sqrt(degrees_of_freedom / rng.chisquare(degrees_of_freedom, (len(codes), 1)))
    return Sample(rng.normal(size=(speaker_count, loadings.shape[1]))[codes] @ loadings.T + noise + 1, codes)


@pytest.mark.parametrize("enrolment", ["average", "exact"])
@pytest.mark.parametrize("factors", [None, 3])
def test_scores_match_joint_gaussians(make_sample, enrolment, factors):
    plda, sample = Plda(enrolment=enrolment, speaker_factors=factors), make_sample()
    model, scorer, held_out = (
        plda.estimate_covariances(sample),
        plda.fit({"train": sample}, "train"),
        make_sample(3, [1, 2, 4], seed=1),
    )
    groups = [held_out.vectors[held_out.speakers == speaker] for speaker in range(3)]
    groups = groups if enrolment == "exact" else [[group.mean(axis=0)] for group in groups]
    expected = [[compute_reference_llr(model, group, test) for test in held_out.vectors] for group in groups]
    actual = scorer.score(scorer.enrol(held_out.vectors, held_out.speakers), held_out.vectors)
    np.testing.assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize(("factors", "channel_factors"), [(None, None), (2, None), (3, 2), (3, 0)])
def test_em_never_lowers_the_likelihood(make_sample, factors, channel_factors):
    sample = make_sample(40, np.arange(40) % 5 + 1)
    models = list(islice(iterate_em(SpeakerMoments.from_sample(sample), factors, channel_factors), 25))
    objectives = np.array([model.objective for model in models])
    assert np.diff(objectives).min() > -1e-12
    assert objectives[-1] > objectives[0] + 1e-3
    final_model = TwoCovarianceModel(models[-1].mean, models[-1].loadings @ models[-1].loadings.T, models[-1].within)
    reference = sum(
        compute_joint_log_density(final_model, sample.vectors[sample.speakers == speaker]) for speaker in range(40)
    ) / len(sample.vectors)
    assert objectives[-1] - 4 * np.log(2 * np.pi) == pytest.approx(reference, abs=1e-4)


@pytest.mark.parametrize("channel_factors", [None, 2])
def test_true_covariances_are_recovered(channel_factors):
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(8, 3)) / 2
    noise_root = np.hstack([rng.normal(size=(8, 2)), np.diag(np.linspace(0.5, 1.5, 8))])
    sample = draw_plda_sample(rng, 20_000, np.arange(20_000) % 4 + 1, loadings, noise_root)
    model = Plda(speaker_factors=3, channel_factors=channel_factors, iterations=40).estimate_covariances(sample)
    np.testing.assert_allclose(model.between, loadings @ loadings.T, atol=0.1)
    np.testing.assert_allclose(model.within, noise_root @ noise_root.T, atol=0.1)


def test_full_shrinkage_leaves_multiples_of_the_identity(make_sample):
    reference, shrunk = (
        Plda().estimate_covariances(make_sample()),
        Plda(shrinkage=1).estimate_covariances(make_sample()),
    )
    np.testing.assert_allclose(shrunk.between, np.trace(reference.between) / 8 * np.eye(8))
    within = Plda(within_shrinkage=1).estimate_covariances(make_sample()).within
    assert np.linalg.cond(within) < 1.2 < 3 < np.linalg.cond(reference.within)


def test_adaptation_adds_only_the_excess_variance():
    model = TwoCovarianceModel(np.zeros(2), np.diag([3.0, 3.0]), np.eye(2))
    # The variances about the old mean are 10 and 1; the model's are both 4.
    vectors = np.array([[4.0, 1], [4, -1], [-2, 1], [-2, -1]])
    adapted = model.adapt(Sample(vectors), between_weight=0.7, within_weight=0.3)
    np.testing.assert_allclose(adapted.mean, [1, 0])
    np.testing.assert_allclose(adapted.between, np.diag([3 + 0.7 * 6, 3]), atol=1e-12)
    np.testing.assert_allclose(adapted.within, np.diag([1 + 0.3 * 6, 1]), atol=1e-12)


def evaluate_scorer(scorer, sample):
    models, tests = sample.vectors[::2], sample.vectors[1::2]
    scores = scorer.score(scorer.enrol(models, np.arange(len(models))), tests)
    return evaluate(scores.ravel(), np.eye(len(models), dtype=bool).ravel())


def test_adaptation_reduces_cllr_in_a_shifted_domain(make_sample):
    in_domain = Sample(make_sample(300, 2, seed=1).vectors + 6)
    samples = {"train": make_sample(), "field": in_domain}
    adapted, reference = (
        evaluate_scorer(plda.fit(samples, "train"), in_domain) for plda in (Plda(adapt="field"), Plda())
    )
    assert adapted.cllr < 0.7 * reference.cllr


def test_heavy_tailed_scores_match_the_papers_formula():
    rng = np.random.default_rng(0)
    sample = draw_plda_sample(rng, 100, 5, rng.normal(size=(12, 4)), np.eye(12), degrees_of_freedom=3)
    scorer = HeavyTailedPlda(speaker_factors=4).fit_sample(sample)
    vectors = sample.vectors[:40]
    whitened = (vectors - scorer.projection.mean) @ scorer.projection.matrix
    precisions = ((2 + 8) / (2 + np.square(whitened[:, 4:]).sum(axis=1))).clip(1 / 32, 8)
    linear_terms = precisions[:, None] * np.sqrt(scorer.between) * whitened[:, :4]

    def compute_log_expectation(rows):
        posterior = 1 + precisions[rows].sum() * scorer.between
        return (linear_terms[rows].sum(axis=0) ** 2 / posterior - np.log(posterior)).sum() / 2

    groups = np.arange(40).reshape(20, 2).tolist()
    expected = [
        [
            compute_log_expectation([*group, test_row])
            - compute_log_expectation(group)
            - compute_log_expectation([test_row])
            for test_row in range(40)
        ]
        for group in groups
    ]
    actual = scorer.score(scorer.enrol(vectors, np.arange(40) // 2), vectors)
    np.testing.assert_allclose(actual, expected, atol=0.01, rtol=1e-3)


def test_heavy_tailed_plda_with_light_tails_is_gaussian(make_sample):
    sample = make_sample()
    scorers = HeavyTailedPlda(degrees_of_freedom=1e9, speaker_factors=4), Plda(enrolment="exact", speaker_factors=4)
    trained = [scorer.fit({"train": sample}, "train") for scorer in scorers]
    scores = [scorer.score(scorer.enrol(sample.vectors, sample.speakers), sample.vectors) for scorer in trained]
    np.testing.assert_allclose(*scores, atol=0.01, rtol=1e-3)


def test_heavy_tailed_plda_beats_gaussian_on_heavy_tails():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(30, 6)) / 3
    train, test = (
        draw_plda_sample(rng, 400, utterance_count, loadings, np.eye(30), degrees_of_freedom=2)
        for utterance_count in (6, 2)
    )
    heavy_tailed = HeavyTailedPlda(speaker_factors=6).fit_sample(train)
    assert (
        evaluate_scorer(heavy_tailed, test).eer_percent
        < 0.85 * evaluate_scorer(Plda(speaker_factors=6).fit({"train": train}, "train"), test).eer_percent
    )
    assert subspace_angles(np.linalg.inv(heavy_tailed.projection.matrix)[:6].T, loadings).max() < 0.2
