"""Complete systems, compared with the same models trained on in-memory arrays."""

from functools import partial

import numpy as np
import pytest
import soundfile

import voxfactor
from voxfactor.backends import Sample
from voxfactor.embedders.base import Waveform
from voxfactor.errors import DataError
from voxfactor.scoring import Calibration, compound_llr

HUM = {
    "noises": {"hum": {"kind": "machines", "count": 2, "seconds": 3}},
    "copies": {"hum": {"kind": "noise", "noise": "hum", "snr_db": 5}},
}
# With every variance at 1, rounding picks the feature of the first split, and so the order of the frames would matter.
UNSCALED = {"normalisation": "mean"}


def load_subsystem(study, system="gmm", group=""):
    return study.plan_experiment().results[system].models[group].read().subsystems[0]


def read_samples(study, name):
    return soundfile.read(study.get_audio_path(name), dtype="float32")[0]


def make_names(subset, speakers, numbers):
    return [f"{subset}{speaker:03}-{n}" for speaker in speakers for n in numbers]


def embed_files(study, embedder, utterances):
    return embed_samples(embedder, [read_samples(study, name) for name in utterances])


def embed_samples(embedder, waveforms):
    return embedder.embed_features(embedder.extract_features(Waveform(samples)) for samples in waveforms)


def compute_reference_scores(back_end, embed_utterances, speakers):
    """Enrol model eval speaker from two utterances, and score the other three utterances of every speaker."""
    tests = make_names("eval", speakers, [2, 3, 4])
    enrolled = back_end.enrol(
        embed_utterances(make_names("eval", speakers, [0, 1])), np.arange(len(speakers)).repeat(2)
    )
    return {
        (f"synthetic-eval{speaker:03}", f"synthetic-{test}"): float(score)
        for speaker, row in zip(speakers, back_end.score(enrolled, embed_utterances(tests)), strict=True)
        for test, score in zip(tests, row, strict=True)
    }


def assert_scores_close(actual, expected):
    assert actual == pytest.approx({trial: expected[trial] for trial in actual}, abs=5e-3, rel=1e-3)


def is_target(scores):
    return np.array([test.startswith(model) for model, test in scores])


def to_array(scores):
    return np.array(list(scores.values()))


def test_scores_match_a_system_trained_on_in_memory_arrays(study):
    study.edit(front_end=UNSCALED)
    study.run()
    train = make_names("train", range(18), range(5))
    settings = study.plan_experiment().workflow.systems["gmm"]

    def extract_frames(name):
        return settings.front_end.extract(read_samples(study, name)).frames

    ubm = settings.ubm.fit(np.concatenate([extract_frames(name) for name in train]))

    def compute_statistics(utterances):
        return map(
            np.concatenate, zip(*(ubm.compute_statistics(extract_frames(name)) for name in utterances), strict=True)
        )

    extractor = settings.extractor.fit(*compute_statistics(train))

    def embed_utterances(utterances):
        return extractor.transform(*compute_statistics(utterances))

    back_end = settings.back_end.fit({"train": Sample(embed_utterances(train), np.arange(18).repeat(5))})
    assert len(study.read_scores()) == 2 * 3 * 9
    assert_scores_close(study.read_scores(), compute_reference_scores(back_end, embed_utterances, range(6)))


def test_each_gender_is_trained_and_scored_separately(study):
    study.edit(systems={"split": {"split_by": "gender"}})
    study.run()
    expected = {}
    for first_speaker, gender in enumerate("fm"):
        subsystem = load_subsystem(study, "split", gender)
        expected |= compute_reference_scores(
            subsystem.back_end, partial(embed_files, study, subsystem.embedder), range(first_speaker, 6, 2)
        )
        training_vectors = embed_files(
            study, subsystem.embedder, make_names("train", range(first_speaker, 18, 2), range(5))
        )
        assert np.allclose(subsystem.back_end.transforms[0].mean, training_vectors.mean(axis=0), atol=1e-4)
        utterances = voxfactor.open_artifact(study.out, f"features split ({gender})")["utterance"].values
        assert {int(name.split("-")[1][-3:]) % 2 for name in utterances} == {first_speaker}
    assert len(expected) == len(study.read_scores("split"))
    assert_scores_close(study.read_scores("split"), expected)


def test_each_model_trains_on_its_configured_list(study):
    lists = {gender: {"data": "train", "where": {"gender": gender}} for gender in "fm"}
    study.edit(front_end=UNSCALED, lists=lists | {"train": ["train", "dev-test"]})
    overrides = "ubm.train=f", "extractor.train=m"
    experiment = study.compute(*overrides)
    subsystem, settings = experiment.results["gmm"].models[""].read().subsystems[0], experiment.workflow.systems["gmm"]

    def extract_frames(first_speaker):
        waveforms = (read_samples(study, n) for n in make_names("train", range(first_speaker, 18, 2), range(5)))
        return [settings.front_end.extract(samples).frames.astype(np.float16) for samples in waveforms]

    ubm = subsystem.embedder.background
    assert np.allclose(ubm.mixture.means, settings.ubm.fit(np.concatenate(extract_frames(0))).mixture.means, atol=1e-3)
    statistics = map(np.concatenate, zip(*map(ubm.compute_statistics, extract_frames(1)), strict=True))
    assert np.allclose(subsystem.embedder.extractor.matrix, settings.extractor.fit(*statistics).matrix, atol=1e-3)
    vectors = embed_files(
        study, subsystem.embedder, make_names("train", range(18), range(5)) + make_names("dev", range(6), [2, 3, 4])
    )
    assert np.allclose(subsystem.back_end.transforms[0].mean, vectors.mean(axis=0), atol=1e-4)


def test_test_augmentations_and_values_of_by_become_conditions(study, finished_study):
    study.edit(**HUM, evaluations={"eval": {"trials": "eval", "test_copies": ["clean", "hum"], "by": "gender"}})
    metrics = study.run().metrics
    conditions = {"all", "clean", "hum", "f + clean", "f + hum", "m + clean", "m + hum"}
    assert set(metrics["condition"]) == conditions
    clean, actual = finished_study.read_scores(), study.read_scores()
    assert len(actual) == 2 * len(clean)
    assert_scores_close(clean, actual)
    assert all(actual[model, f"{test}-hum"] != actual[model, test] for model, test in clean)
    clean_metrics = voxfactor.run(
        finished_study.workflow, study.directory / "plain", store=study.store, quiet=True
    ).metrics
    (before,) = clean_metrics.filter(evaluation="eval")["min_cllr"]
    assert metrics.filter(condition="clean")["min_cllr"].item() == pytest.approx(before, abs=1e-4)


def test_noisy_enrolment_weight_increases_with_test_noise(study):
    def make_enrolment_settings(**extra_settings):
        return {"enrolment": {"copies": "hum", **extra_settings}}

    systems = {
        "noisy": make_enrolment_settings(),
        "low": make_enrolment_settings(snr_db=[500, 600]),
        "high": make_enrolment_settings(snr_db=[-600, -500]),
    }
    study.edit(**HUM, systems={"gmm": {}, **systems})
    study.run()
    assert_scores_close(study.read_scores("high"), study.read_scores("gmm"))
    assert_scores_close(study.read_scores("low"), study.read_scores("noisy"))

    subsystem, waveforms = (
        load_subsystem(study, "noisy"),
        [read_samples(study, f"eval000-{n}") for n in (0, 1)],
    )
    waveforms += [subsystem.copies[0].apply(samples, 8000) for samples in waveforms]
    vectors = embed_samples(subsystem.embedder, waveforms)
    enrolled = subsystem.back_end.enrol(vectors, np.zeros(4, int), np.full(4, 0.5))
    expected = subsystem.back_end.score(enrolled, embed_files(study, subsystem.embedder, ["eval002-3"])).item()
    trial = "synthetic-eval000", "synthetic-eval002-3"
    assert study.read_scores("noisy")[trial] == pytest.approx(expected, abs=5e-3)
    assert study.read_scores("gmm")[trial] != pytest.approx(expected, abs=5e-3)


def test_speed_copies_train_a_system(study):
    study.edit(copies={"fast": {"kind": "speed", "factor": 1.25}})
    study.run("lists.train.copies=[clean, fast]")
    features = voxfactor.open_artifact(study.out, "features gmm")
    seconds = dict(zip(features["utterance"].values, features["seconds"].values, strict=True))
    fast = [name for name in seconds if name.endswith("-fast")]
    ratio = sum(seconds[name] for name in fast) / sum(seconds[name.removesuffix("-fast")] for name in fast)
    assert (len(fast), ratio) == (90, pytest.approx(0.8, abs=0.04))


def test_interviewers_turn_is_excluded_from_the_features(study):
    interviewee, interviewer = (soundfile.read(study.get_audio_path(name))[0] for name in ("train000-0", "train001-0"))
    channel_a, channel_b = (
        np.concatenate([interviewee, 0.5 * interviewer]),
        np.concatenate([0.01 * interviewee, interviewer]),
    )
    (study.directory / "interviews").mkdir()
    soundfile.write(study.directory / "interviews" / "talk.wav", np.column_stack([channel_a, channel_b]), 8000)
    seconds = []
    for extra_settings in ({}, {"interviewer": "B"}):
        study.add_entry(
            "data", "interviews", {"kind": "folder", "path": "interviews", "channel": "A", **extra_settings}
        )
        study.run("lists.extended=[train, interviews]", "extractor.train=extended")
        features = voxfactor.open_artifact(study.out, "features gmm")
        seconds.append(features["seconds"].values[features["utterance"].values == "talk"].item())
    assert 0.8 < seconds[1] <= 2.1 < seconds[0]


@pytest.fixture
def imported(study):
    """Replaces the study's audio with synthetic vectors. Returns a function that looks them up by name."""
    rng = np.random.default_rng(0)
    true_vectors = {}
    for subset, speakers in (("train", 18), ("dev", 6), ("eval", 6)):
        for speaker in range(speakers):
            centre = rng.standard_normal(20)
            true_vectors |= {name: centre + rng.standard_normal(20) for name in make_names(subset, [speaker], range(5))}
    for entry in ("train", "dev-enrol", "dev-test", "eval-enrol", "eval-test"):
        labels = study.directory / "synthetic" / entry.replace("-", "/")
        utterances = (labels / "utt2spk").read_text().split()[::2]
        np.savez(
            study.directory / f"{entry}.npz",
            **{name: true_vectors[name.removeprefix("synthetic-")] for name in utterances},
        )
        study.add_entry("data", entry, {"kind": "embeddings", "path": f"{entry}.npz", "labels": str(labels)})
    return lambda utterances: np.float32([true_vectors[name] for name in utterances])


def test_imported_vectors_need_no_audio_and_ignore_the_extractors_rank(study, imported):
    override = "back_end.steps.2.dimension=15"
    assert not {"features", "ubm", "extractor"} & set(study.count_missing_blocks(override))
    study.run(override)
    sample = Sample(imported(make_names("train", range(18), range(5))), np.arange(18).repeat(5))
    back_end = study.plan_experiment(override).workflow.systems["gmm"].back_end.fit({"train": sample})
    assert_scores_close(study.read_scores(), compute_reference_scores(back_end, imported, range(6)))
    assert np.isfinite(study.run("split_by=gender").metrics["eer_percent"].to_numpy()).all()


def test_long_training_list_is_split_into_blocks_and_gives_the_same_scores(study, imported, monkeypatch):
    monkeypatch.setattr("voxfactor.stages.vectors.MAX_SINGLE_BLOCK_BYTES", 4000)
    monkeypatch.setattr("voxfactor.stages.vectors.SPLIT_BLOCK_BYTES", 3000)
    overrides = "back_end.steps=[centre, length-norm, lda, wccn]", "blocks.utterances=8"
    assert study.count_missing_blocks(*overrides)["transformed"] >= 4 * 3
    study.run(*overrides)
    sample = Sample(imported(make_names("train", range(18), range(5))), np.arange(18).repeat(5))
    back_end = study.plan_experiment(*overrides).workflow.systems["gmm"].back_end.fit({"train": sample})
    assert_scores_close(study.read_scores(), compute_reference_scores(back_end, imported, range(6)))


def test_imported_vectors_have_no_copies(study, imported):
    with pytest.raises(DataError, match='"phone"', check=lambda error: error.code == "wrong_data_kind"):
        study.plan_experiment("copies.phone=telephone", "lists.train.copies=[clean, phone]")


def test_fusion_cross_validation_and_compound_llrs_match_in_memory_arrays(study):
    members = ["gmm", "cosine"]
    study.edit(
        systems={"gmm": {}, "cosine": {"back_end": {"scorer": "cosine"}}},
        fusions={
            "fused": members,
            "crossed": {"systems": members, "calibration": {"cross_validate": True}},
            "compound": {"systems": members, "compound_llr": 0.5},
        },
    )
    study.run()
    dev, test = (
        np.column_stack([to_array(study.read_scores(name, subset)) for name in members]) for subset in ("dev", "eval")
    )
    trials = study.read_scores("gmm", "dev")
    llrs = Calibration().fit(dev, is_target(trials)).apply(test)
    assert np.allclose(to_array(study.read_scores("fused")), llrs, atol=5e-3)
    assert study.read_scores("crossed") == study.read_scores("fused")

    speakers = np.array([[int(name.split("-")[1][-3:]) for name in trial] for trial in trials]).T
    crossed = Calibration().cross_validated(dev, is_target(trials), None, *speakers)
    assert np.allclose(to_array(study.read_scores("crossed", "dev")), crossed, atol=2e-2)

    tests, compound = np.array([test for _, test in study.read_scores()]), to_array(study.read_scores("compound"))
    for name in set(tests):
        assert np.allclose(compound[tests == name], compound_llr(llrs[tests == name, None]).ravel(), atol=1e-2)


def test_unlabelled_trials_are_scored_and_cannot_calibrate(study):
    before = study.read_scores()
    (study.directory / "synthetic/eval/trials").write_text("".join(f"{model} {test}\n" for model, test in before))
    assert study.run("calibration.train=dev").metrics["evaluation"].to_list() == ["dev"]
    study.run()
    assert study.read_scores() == before
    with pytest.raises(DataError, match='"eval"', check=lambda error: error.code == "missing_labels"):
        study.plan_experiment("calibration.train=eval")


@pytest.mark.parametrize("settings", [{}, {"split_by": "gender"}])
def test_workflow_without_evaluations_trains_its_models(study, settings):
    study.edit(evaluations={}, **settings)
    assert study.run().metrics.is_empty()
    models = study.plan_experiment().results["gmm"].models
    assert list(models) == (["f", "m"] if settings else [""])
    assert all(model.read().subsystems[0].back_end.transforms for model in models.values())
