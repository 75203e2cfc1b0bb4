"""Training lists that are read by blocks."""

import weakref

import numpy as np
import pytest
from scipy.linalg import eigh

from voxfactor.backends import BackEnd, Centre, Lda, Nap, Plda, Sample, Wccn, speaker_moments
from voxfactor.backends.sample import BlockedSample
from voxfactor.backends.speaker_moments import SpeakerMoments
from voxfactor.errors import DataError
from voxfactor.execution.estimates import ResourceEstimate
from voxfactor.execution.plan import Plan, StepCost
from voxfactor.serialization import serialize
from voxfactor.stages.back_end import TrainingVectors, plan_back_end
from voxfactor.stages.vectors import _GATHER_STAGE, Vectors
from voxfactor.store import Store

SPEAKER_COUNT, DIMENSION = 150, 8


@pytest.fixture
def sample(make_sample):
    """A shuffled list in which some utterance counts are shared by many speakers, and others by few."""
    ordered = make_sample(SPEAKER_COUNT, np.r_[np.arange(140) % 3 + 1, 4:14])
    order = np.random.default_rng(0).permutation(len(ordered.speakers))
    return Sample(ordered.vectors[order].astype(np.float32), ordered.speakers[order])


@pytest.fixture
def blocked_sample(sample, monkeypatch):
    """The same list in unequal blocks, one of them empty, with 64 speakers in each pass."""
    monkeypatch.setattr(speaker_moments, "MEANS_BYTES_PER_PASS", 64 * 8 * DIMENSION)

    def read_blocks():
        references = []
        for rows in np.split(sample.vectors, [1, 1, 50, 120, 200, 300]):
            assert all(reference() is None for reference in references[:-1]), "an earlier block is still in memory"
            block = rows.copy()
            references.append(weakref.ref(block))
            yield block

    return BlockedSample(read_blocks, sample.shape, sample.speakers)


def compute_reference_moments(sample):
    """Return the counts, the means and the within-speaker covariance, shrunk by the minimum coefficient."""
    groups = [sample.vectors[sample.speakers == speaker].astype(np.float64) for speaker in range(SPEAKER_COUNT)]
    deviations = np.vstack([group - group.mean(axis=0) for group in groups])
    within = deviations.T @ deviations / (len(deviations) - SPEAKER_COUNT)
    within = (1 - 1e-6) * within + 1e-6 * np.trace(within) / DIMENSION * np.eye(DIMENSION)
    return np.array([len(group) for group in groups]), np.array([group.mean(axis=0) for group in groups]), within


def test_centring_lda_and_wccn_match_float64_definitions(sample, blocked_sample):
    counts, means, within = compute_reference_moments(sample)
    mean = sample.vectors.astype(np.float64).mean(axis=0)
    directions = eigh((means - mean).T @ (counts[:, None] * (means - mean)), within)[1][:, -3:]
    centre, lda, wccn = (step.fit_sample(blocked_sample) for step in (Centre(), Lda(dimension=3), Wccn()))
    np.testing.assert_allclose([centre.mean, lda.mean, wccn.mean], [mean] * 3, rtol=1e-6)
    np.testing.assert_allclose(lda.matrix @ lda.matrix.T, directions @ directions.T, atol=1e-6)
    np.testing.assert_allclose(wccn.matrix @ wccn.matrix.T, np.linalg.inv(within), atol=1e-6)


def test_plda_matches_float64_em_over_each_speaker(sample, blocked_sample):
    counts, means, within = compute_reference_moments(sample)
    centred = means - means.mean(axis=0)
    scatter = (counts.sum() - SPEAKER_COUNT) * within + centred.T @ (counts[:, None] * centred)
    eigenvalues, directions = eigh(centred.T @ centred / SPEAKER_COUNT, within)
    loadings = (within @ directions * np.sqrt(eigenvalues))[:, -3:]
    for _ in range(4):
        projection = np.linalg.solve(within, loadings)
        covariances = np.linalg.inv(np.eye(3) + counts[:, None, None] * (loadings.T @ projection))
        factors = np.einsum("sij,sj->si", covariances, counts[:, None] * centred @ projection)
        second_moments = covariances + factors[:, :, None] * factors[:, None]
        cross_moment = centred.T @ (counts[:, None] * factors)
        loadings = cross_moment @ np.linalg.inv(np.tensordot(counts, second_moments, 1))
        within = (scatter - loadings @ cross_moment.T) / counts.sum()
        loadings = loadings @ np.linalg.cholesky(second_moments.mean(axis=0))
    model = Plda(speaker_factors=3, iterations=4).estimate_covariances(blocked_sample)
    np.testing.assert_allclose(model.mean, means.mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(model.between, loadings @ loadings.T, atol=1e-10)
    np.testing.assert_allclose(model.within, within, atol=1e-10)


def test_weighted_moments_match_float64_definitions(sample, blocked_sample):
    weights = np.random.default_rng(0).uniform(0.1, 3, len(sample.speakers))
    membership = weights * (np.arange(SPEAKER_COUNT)[:, None] == sample.speakers)
    means = membership @ sample.vectors / membership.sum(axis=1, keepdims=True)
    deviations = sample.vectors - means[sample.speakers]
    moments = SpeakerMoments.from_sample(blocked_sample, weights=weights)
    expected_within = deviations.T @ (weights[:, None] * deviations) / (len(weights) - SPEAKER_COUNT)
    np.testing.assert_allclose(moments.within, expected_within, atol=1e-5)
    np.testing.assert_allclose(moments.rows[:, 1:], means[np.argsort(membership.sum(axis=1))], atol=1e-12)


def test_size_of_the_moments_is_independent_of_the_speaker_count(make_sample):
    shapes = {SpeakerMoments.from_sample(make_sample(count, 2)).rows.shape for count in (20, 5000)}
    assert shapes == {(DIMENSION + 1, DIMENSION + 1)}


@pytest.mark.parametrize(
    ("settings", "needs_all_vectors"),
    [
        ({"steps": [{"kind": "coral", "target": "train"}]}, False),
        ({"scorer": {"kind": "plda", "adapt": "train"}}, False),
        ({"scorer": {"kind": "speaker-svm", "size": 20}}, False),
        ({"steps": ["pca"]}, True),
        ({"steps": [Nap(directions=2)]}, True),
        ({"steps": [{"kind": "wccn", "speakers": {"kind": "cluster", "count": 20}}]}, True),
    ],
)
def test_other_estimators_match_the_list_in_one_array(sample, blocked_sample, settings, needs_all_vectors):
    back_end = BackEnd(**settings)
    estimator = back_end.steps[0] if "steps" in settings else back_end.scorer
    actual, expected = (serialize(estimator.fit({"train": source}, "train"))[1] for source in (blocked_sample, sample))
    for name, array in expected.items():
        np.testing.assert_allclose(np.abs(actual[name].values), np.abs(array.values), atol=1e-5)
    assert ("vectors" in vars(blocked_sample)) == needs_all_vectors
    assert (estimator.estimate_memory((10**7, 100), None) > 4e9) == needs_all_vectors


def test_non_finite_vector_is_reported_with_its_row_in_the_list(sample, blocked_sample):
    sample.vectors[130, 2] = np.nan
    with pytest.raises(DataError, match="vector 131") as raised:
        blocked_sample.compute_mean()
    assert raised.value.code == "non_finite_value"


def test_stored_blocks_omit_the_rows_without_speech(sample, tmp_path):
    plan, seconds = Plan(Store(tmp_path)), np.float32(np.arange(len(sample.speakers)) % 7)
    seconds[:10] = 0
    blocks = []
    for rows in np.split(np.arange(len(seconds)), [10, 200]):
        record = Vectors(rows.astype("T"), sample.vectors[rows], seconds[rows], seconds[rows])
        blocks.append(plan.add_constant("vectors", record, label=""))
        blocks[-1].write(record)
    actual = TrainingVectors.from_blocks(blocks, sample.speakers).read()
    np.testing.assert_array_equal(actual.vectors, sample.vectors[seconds > 0])
    np.testing.assert_array_equal(actual.speakers, sample.speakers[seconds > 0])


@pytest.mark.parametrize(("scorer", "fits_in_worker"), [("plda", True), ("pairwise-svm", False)])
def test_memory_estimate_for_five_million_vectors(tmp_path, scorer, fits_in_worker):
    plan, row_count = Plan(Store(tmp_path)), 5_000_000
    blocks = [plan.add(_GATHER_STAGE, index, label="", cost=StepCost(4 * 256 * row_count / 80)) for index in range(80)]
    training_lists = {"train": TrainingVectors.from_blocks(blocks, np.arange(row_count) // 5)}
    plan_back_end(plan, BackEnd(scorer=scorer), training_lists, row_counts={"train": row_count}, label="")
    assert (ResourceEstimate.from_steps(list(plan.steps.values())).worker_memory_bytes < 2 << 30) == fits_in_worker
