"""Exported models against the runs that trained them, and runs that start from them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import yaml

import voxfactor
from voxfactor.api.demo import write_demo
from voxfactor.embedders.ivector import IvectorEmbedder
from voxfactor.errors import DataError, SettingsError
from voxfactor.io.vectors import write_vectors

TOLERANCE = 1e-3  # as docs/models.md states

SETTINGS = yaml.safe_load("""
catalog: data_catalog.yaml
report: false
noises:
  machines: {kind: machines, count: 2, seconds: 1}
copies:
  noisy: {kind: noise, noise: machines, snr_db: [6, 15]}
  room: [reverb, {kind: noise, noise: machines, snr_db: 10}]
lists: {train: train}
evaluations:
  dev: {trials: dev, test_copies: [clean, noisy]}
  eval: eval
ubm: {components: 4, keep_frames: [3, 9], iterations: [2, 2], refinements: 1}
extractor: {rank: 10, iterations: 2}
back_end: {steps: [centre, length-norm]}
calibration: {train: dev}
systems:
  plain: {}
  raw: {calibration: null}
  robust:
    back_end: {normalisation: {kind: adaptive-s, top: 20}}
    enrolment: {copies: [noisy, room], snr_db: [0, 80]}
    calibration: {quality: [duration, snr]}
  afa:
    front_end: {rate: 6000, mfcc: {high: 2800}}
    ubm: {model: {kind: ml-afa, residual: diagonal, factors: 8}}
    back_end: {scorer: cosine}
  split: {split_by: gender}
fusions:
  fusion: {systems: [robust, plain, afa], calibration: {quality: [duration, snr]}}
""")


def run_workflow(directory, name, settings):
    (directory / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    return voxfactor.run(
        directory / f"{name}.yaml", directory / name, store=directory / "store", workers=1, quiet=True
    ).directory


def read_scores(run_directory, system):
    lines = (run_directory / "scores" / system / "eval.txt").read_text().splitlines()
    return {(model, test): float(score) for model, test, score in map(str.split, lines)}


def get_audio_path(directory, name):
    return directory / "synthetic/eval/wav" / f"{name}.wav"


def assert_scores_match(recogniser, scores, source):
    assert np.std(list(scores.values())) > 100 * TOLERANCE
    for (model, test), score in list(scores.items())[::5]:
        result = recogniser.verify([source(f"{model}-0"), source(f"{model}-1")], source(test))
        assert result.score == pytest.approx(score, abs=TOLERANCE)


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """A directory with the run `first`, and NAME.zip for each of its systems that is not split."""
    directory = tmp_path_factory.mktemp("study")
    write_demo(directory, speakers=18, utterances=4, seconds=2)
    run_workflow(directory, "first", SETTINGS)
    for name in ("plain", "raw", "robust", "fusion"):
        voxfactor.export(directory / "first", name, directory / f"{name}.zip")
    return directory


@pytest.mark.parametrize("system", ["plain", "raw", "robust", "fusion"])
def test_verify_reproduces_workflow_scores(study_directory, system):
    recogniser = voxfactor.Recogniser.load(study_directory / f"{system}.zip")
    assert_scores_match(
        recogniser, read_scores(study_directory / "first", system), lambda name: get_audio_path(study_directory, name)
    )


def test_identify_reproduces_workflow_scores(study_directory, tmp_path):
    recogniser, scores = (
        voxfactor.Recogniser.load(study_directory / "fusion.zip"),
        read_scores(study_directory / "first", "fusion"),
    )
    models, tests = (sorted(set(names)) for names in zip(*scores, strict=True))
    for index in (0, 1):
        for model in reversed(models):
            recogniser.enrol(tmp_path / "gallery", model, get_audio_path(study_directory, f"{model}-{index}"))
    results = recogniser.identify(
        tmp_path / "gallery", [get_audio_path(study_directory, test) for test in tests], top=len(models)
    )
    actual = {
        (item.speaker, test): item.score
        for test, result in zip(tests, results, strict=True)
        for item in result.candidates
    }
    assert {trial: actual[trial] for trial in scores} == pytest.approx(scores, abs=TOLERANCE)


def test_split_system_exports_one_group(study_directory, tmp_path):
    with pytest.raises(SettingsError, check=lambda error: error.code == "missing_setting"):
        voxfactor.export(study_directory / "first", "split", tmp_path / "model.zip")
    with pytest.raises(SettingsError, check=lambda error: error.code == "conflicting_settings"):
        voxfactor.export(study_directory / "first", "plain", tmp_path / "model.zip", group="f")
    recogniser = voxfactor.export(study_directory / "first", "split", tmp_path / "model.zip", group="m")
    male_scores = {
        trial: score
        for trial, score in read_scores(study_directory / "first", "split").items()
        if int(trial[0][-1]) % 2
    }
    assert_scores_match(recogniser, male_scores, lambda name: get_audio_path(study_directory, name))


def test_command_exports_the_same_bytes_without_dask(study_directory, tmp_path):
    script = "import sys; from voxfactor.cli import app; app(standalone_mode=False); assert 'dask' not in sys.modules"
    command = [
        sys.executable,
        "-c",
        script,
        "export",
        study_directory / "first",
        "fusion",
        tmp_path / "again.zip",
        "--json",
    ]
    output = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert output["members"] == ["robust", "plain", "afa"]
    assert (tmp_path / "again.zip").read_bytes() == (study_directory / "fusion.zip").read_bytes()


def test_shared_extractor_is_stored_and_run_once(study_directory, monkeypatch):
    recogniser = voxfactor.Recogniser.load(study_directory / "fusion.zip")
    robust, plain, _ = recogniser.model.system.subsystems
    assert robust.embedder.extractor.matrix is plain.embedder.extractor.matrix
    batches, embed_features = [], IvectorEmbedder.embed_features
    monkeypatch.setattr(
        IvectorEmbedder, "embed_features", lambda *args: batches.append(embed_features(*args)) or batches[-1]
    )
    file = get_audio_path(study_directory, "synthetic-eval000-0")
    recogniser.verify(file, get_audio_path(study_directory, "synthetic-eval000-1"))
    assert sorted(map(len, batches)) == [1, 1, 1, 3]  # two extractors on each side, and one has two augmentations
    concatenated = recogniser.embed(file)
    assert concatenated.shape == (1, 20)
    np.testing.assert_array_equal(concatenated[:, 10:], recogniser.embed(file, member="afa"))


def test_uncalibrated_model_returns_no_llr(study_directory, tmp_path):
    recogniser, file = (
        voxfactor.Recogniser.load(study_directory / "raw.zip"),
        get_audio_path(study_directory, "synthetic-eval000-0"),
    )
    result = recogniser.verify(file, get_audio_path(study_directory, "synthetic-eval000-1"))
    assert (result.llr, result.log10_llr) == (None, None)
    for decide in ({"prior": 0.5}, {"false_accept": 0.1}):
        with pytest.raises(DataError, check=lambda error: error.code == "not_calibrated"):
            recogniser.verify(file, file, **decide)
    with pytest.raises(DataError, check=lambda error: error.code == "not_calibrated"):
        recogniser.identify(tmp_path / "gallery", file)


def test_gallery_rejects_a_different_model(study_directory, tmp_path):
    plain, robust = (voxfactor.Recogniser.load(study_directory / f"{name}.zip") for name in ("plain", "robust"))
    file = get_audio_path(study_directory, "synthetic-eval000-0")
    plain.enrol(tmp_path / "gallery", "first", file)
    with pytest.raises(DataError, match=plain.sha256[:12]):
        robust.enrol(tmp_path / "gallery", "second", file)
    with pytest.raises(DataError, match=plain.sha256[:12]):
        robust.identify(tmp_path / "gallery", file)


@pytest.fixture(scope="module")
def restarted_directory(study_directory):
    """The workflow has none of the first one's extractor settings, and another meaning for the augmentation `room`."""
    settings = {name: SETTINGS[name] for name in ("catalog", "report", "noises", "lists", "evaluations")}
    quality = {"quality": ["duration", "snr"]}
    systems = {
        "refitted": {"model": "raw.zip", "back_end": SETTINGS["back_end"]},
        "cosine": {"model": "fusion.zip", "member": "afa", "back_end": {"steps": ["centre"], "scorer": "cosine"}},
        "reused": {"model": "fusion.zip", "keep": "back-end", "calibration": quality},
    }
    copies = SETTINGS["copies"] | {"room": "telephone"}
    return run_workflow(
        study_directory, "second", settings | {"copies": copies, "calibration": {"train": "dev"}, "systems": systems}
    )


@pytest.mark.parametrize(
    ("system", "original_system"), [("refitted", "plain"), ("reused", "fusion"), ("reused.robust", "robust")]
)
def test_starting_from_a_model_on_the_same_data_reproduces_scores(
    study_directory, restarted_directory, system, original_system
):
    assert read_scores(restarted_directory, system) == pytest.approx(
        read_scores(study_directory / "first", original_system), abs=TOLERANCE
    )


@pytest.mark.parametrize("system", ["cosine", "reused"])
def test_system_that_started_from_a_model_exports(study_directory, restarted_directory, tmp_path, system):
    recogniser = voxfactor.export(restarted_directory, system, tmp_path / "model.zip")
    assert_scores_match(
        recogniser, read_scores(restarted_directory, system), lambda name: get_audio_path(study_directory, name)
    )


def test_model_is_keyed_by_its_content(study_directory, restarted_directory):
    def count_pending_steps():
        summary = voxfactor.plan(
            study_directory / "second.yaml", restarted_directory, store=study_directory / "store", overrides=[override]
        )
        return sum(group.pending_count for group in summary.step_groups)

    override = "systems.refitted.model=moved.zip"
    shutil.copy(study_directory / "raw.zip", study_directory / "moved.zip")
    assert count_pending_steps() == 0
    voxfactor.export(study_directory / "first", "split", study_directory / "moved.zip", group="f")
    assert count_pending_steps() > 0


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ({"model": "absent.zip"}, r"systems.custom: .*absent.zip: No such file"),
        ({"model": "fusion.zip"}, "is a fusion, whose weights are fitted again"),
        ({"model": "fusion.zip", "member": "afb"}, 'the nearest is "afa"'),
        ({"keep": "back-end"}, "model: model.zip"),
    ],
)
def test_invalid_model_settings_are_rejected(study_directory, system, message):
    with pytest.raises(SettingsError, match=message):
        run_workflow(study_directory, "wrong", {"catalog": "data_catalog.yaml", "systems": {"custom": system}})


def test_reused_model_needs_no_training_list_and_reports_skipped_audio(study_directory, tmp_path):
    shutil.copytree(study_directory / "synthetic", tmp_path / "synthetic")
    shutil.copy(study_directory / "data_catalog.yaml", tmp_path)
    wav_list = tmp_path / "synthetic/eval/test/wav.scp"
    wav_list.write_text(wav_list.read_text().replace(str(study_directory), str(tmp_path)))
    silent, missing = "synthetic-eval000-2", "synthetic-eval001-2"
    soundfile.write(get_audio_path(tmp_path, silent), np.zeros(8000), 8000)
    get_audio_path(tmp_path, missing).unlink()
    settings = {"catalog": "data_catalog.yaml", "bad_audio": "skip", "evaluations": {"eval": "eval"}, "report": False}
    settings |= {"model": str(study_directory / "raw.zip"), "keep": "back-end", "systems": {"custom": {}}}
    (tmp_path / "custom.yaml").write_text(yaml.safe_dump(settings))
    result = voxfactor.run(tmp_path / "custom.yaml", tmp_path / "run", workers=1, quiet=True)
    assert result.skipped.keys() == {silent, missing}
    assert result.skipped[silent] == "no speech was found"
    expected = {
        trial: 0 if trial[1] in result.skipped else score
        for trial, score in read_scores(study_directory / "first", "raw").items()
    }
    assert read_scores(result.directory, "custom") == pytest.approx(expected, abs=TOLERANCE)


def test_back_end_of_imported_vectors_accepts_vectors(study_directory, tmp_path):
    catalog = yaml.safe_load((study_directory / "data_catalog.yaml").read_text())
    files = sorted(study_directory.glob("synthetic/*/wav/*.wav"))
    matrix = voxfactor.Recogniser.load(study_directory / "plain.zip").embed(files)
    vectors = dict(zip((file.stem for file in files), matrix, strict=True))
    for name, entry in catalog["data"].items():
        names = (study_directory / entry["path"] / "utt2spk").read_text().split()[::2]
        write_vectors(study_directory / f"{name}.ark", names, np.array([vectors[item] for item in names]))
        catalog["data"][name] = {"kind": "embeddings", "path": f"{name}.ark", "labels": entry["path"]}
    (study_directory / "vectors_catalog.yaml").write_text(yaml.safe_dump(catalog))
    settings = {name: SETTINGS[name] for name in ("report", "lists", "back_end", "calibration")}
    settings |= {"catalog": "vectors_catalog.yaml", "evaluations": {"dev": "dev", "eval": "eval"}}
    directory = run_workflow(study_directory, "vectors", settings | {"systems": {"neural": {}}})
    recogniser, scores = (
        voxfactor.export(directory, "neural", study_directory / "neural.zip"),
        read_scores(directory, "neural"),
    )

    def save_npy(name):
        np.save(tmp_path / f"{name}.npy", vectors[name])
        return tmp_path / f"{name}.npy"

    voxfactor.embed(study_directory / "plain.zip", files, tmp_path / "all.npz")
    for source in (vectors.get, save_npy, lambda name: f"{tmp_path}/all.npz:{name}"):
        assert_scores_match(recogniser, scores, source)
    recogniser.enrol(tmp_path / "gallery", "first", matrix[:2])
    results = recogniser.identify(tmp_path / "gallery", study_directory / "eval-test.ark")
    assert {result.test.part for result in results} == {test for _, test in scores}
    with pytest.raises(DataError, check=lambda error: error.code == "several_tests"):
        recogniser.verify(matrix[0], tmp_path / "all.npz")
    with pytest.raises(DataError, check=lambda error: error.code == "dimension_mismatch"):
        recogniser.enrol(tmp_path / "new", "second", matrix[1, :5])
    with pytest.raises(DataError, match="expected vectors"):
        recogniser.verify(files[0], files[1])

    second_run = run_workflow(
        study_directory, "again", settings | {"systems": {"neural": {"model": "neural.zip", "keep": "back-end"}}}
    )
    assert read_scores(second_run, "neural") == pytest.approx(scores, abs=TOLERANCE)
