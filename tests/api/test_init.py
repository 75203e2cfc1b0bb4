import shutil

import numpy as np
import pytest
import soundfile
import soxr
import yaml

import voxfactor
from voxfactor.api.init.bundled import find_bundled_directory
from voxfactor.api.init.recipe import RECIPE_FILE, build_scaled_recipe
from voxfactor.api.init.split import CorpusSplit, Subset
from voxfactor.api.init.yaml_writer import format_commented_yaml
from voxfactor.corpus import Catalog
from voxfactor.corpus.sessions import classify_target_sessions
from voxfactor.errors import AudioError, DataError
from voxfactor.workflow.experiment import read_settings
from voxfactor.workflow.loading import load_workflow


def test_workflow_for_a_dozen_speakers_passes_its_check_and_runs_unedited(corpus_directory, tmp_path):
    init_result = voxfactor.init(tmp_path / "study", corpus_directory, sessions="per-file")
    result = voxfactor.check(init_result.workflow)
    assert (result.errors, result.warnings) == ([], [])
    metrics = voxfactor.run(
        init_result.workflow, tmp_path / "run", overrides=["report=false"], workers=1, quiet=True
    ).metrics
    best = metrics.filter(system="best", evaluation="eval", condition="all").row(0, named=True)
    assert best["calibrated"] and best["eer_percent"] < 35
    assert set(metrics["sessions"]) == {"separate"}
    assert not list(tmp_path.glob("run/store/features/*"))


def test_split_of_a_table_has_disjoint_speakers_and_sessions(corpus_directory, tmp_path):
    rows = [
        f"{path};{path.parent.name};{path.parent.name}-{int(path.stem) // 2}"
        for path in corpus_directory.glob("*/*.wav")
    ]
    (tmp_path / "list.csv").write_text("\n".join(["File;Speaker;Session", *rows]))
    voxfactor.init(tmp_path / "study", tmp_path / "list.csv")
    catalog = Catalog.load(tmp_path / "study/data_catalog.yaml")
    subsets = [catalog.data(name).table["speaker"].unique().to_list() for name in ("train", "dev", "eval")]
    assert sorted(speaker for subset in subsets for speaker in subset) == [f"{n:03}" for n in range(12)]
    trials = catalog.trials("dev").trials
    assert trials.is_target.sum() == 3 * 2 * 2  # for each speaker and session, the other session's two files


def test_wide_band_audio_and_a_noise_directory_are_used(corpus_directory, tmp_path):
    for path in corpus_directory.glob("*/*.wav"):
        soundfile.write(path, soxr.resample(soundfile.read(path)[0], 8000, 22050), 22050)
    (tmp_path / "my noise").mkdir()
    soundfile.write(tmp_path / "my noise/hiss.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 16000), 16000)
    workflow, catalog = read_settings(
        voxfactor.init(tmp_path / "study", corpus_directory, noise=tmp_path / "my noise", sessions="per-file").workflow
    )
    assert {system.front_end.rate for system in workflow.systems.values()} == {16000}
    assert "background" in {step.sound_source for steps in workflow.copies.values() for step in steps}
    assert [path.name for path in catalog.noise("background")] == ["hiss.wav"]


def make_split(speakers, utterances, hours):
    held_out = Subset([str(n) for n in range(30)], 1000, 2)
    return CorpusSplit(Subset([str(n) for n in range(speakers)], utterances, hours), held_out, held_out, 8000, True, [])


def load_scaled_systems(split, directory):
    (directory / "sized.yaml").write_text(format_commented_yaml("", build_scaled_recipe(split, has_noise=True), {}))
    return load_workflow(directory / "sized.yaml").systems


def test_recipe_keeps_its_sizes_for_a_corpus_like_the_reference_and_grows_with_a_larger(tmp_path):
    bundled_systems = load_workflow(find_bundled_directory() / RECIPE_FILE).systems
    assert load_scaled_systems(make_split(264, 4000, 10), tmp_path) == bundled_systems
    for name, system in load_scaled_systems(make_split(6000, 1_000_000, 2400), tmp_path).items():
        assert bundled_systems[name].ubm.components < system.ubm.components <= 2048
        assert bundled_systems[name].extractor.rank < system.extractor.rank <= 600
        assert system.ubm.keep_frames[1] > 10 * bundled_systems[name].ubm.keep_frames[1]


def test_too_little_data_or_no_labels_is_rejected_before_writing(corpus_directory, tmp_path):
    with pytest.raises(DataError, check=lambda error: error.code == "missing_labels"):
        voxfactor.init(tmp_path / "study", corpus_directory / "000")
    for speaker in ("000", "001", "002"):
        shutil.rmtree(corpus_directory / speaker)
    with pytest.raises(DataError, check=lambda error: error.code == "insufficient_data"):
        voxfactor.init(tmp_path / "study", corpus_directory, sessions="per-file")
    assert not (tmp_path / "study").exists()


def test_stereo_needs_a_choice_of_channel(corpus_directory, tmp_path):
    for path in corpus_directory.glob("*/*.wav"):
        samples = soundfile.read(path)[0]
        soundfile.write(path, np.column_stack([samples, samples[::-1]]), 8000)
    with pytest.raises(AudioError, match="--channel", check=lambda error: error.code == "channel_required"):
        voxfactor.init(tmp_path / "study", corpus_directory, sessions="per-file")
    assert not voxfactor.check(
        voxfactor.init(tmp_path / "study", corpus_directory, channel="A", sessions="per-file").workflow
    ).errors


def test_without_a_corpus_the_bundled_files_are_copied_and_never_overwritten(corpus_directory, tmp_path):
    init_result = voxfactor.init(tmp_path / "study")
    assert {"data_catalog.yaml", "slurm.yaml", "librispeech.yaml"} <= {path.name for path in init_result.files}
    assert read_settings(init_result.workflow)[1].path.resolve() == tmp_path / "study/data_catalog.yaml"
    init_result.workflow.write_text("mine")
    with pytest.raises(DataError, check=lambda error: error.code == "destination_exists"):
        voxfactor.init(tmp_path / "study", corpus_directory, sessions="per-file")
    assert init_result.workflow.read_text() == "mine"


def test_missing_session_labels_stop_init_with_both_choices(corpus_directory, tmp_path):
    with pytest.raises(DataError, match=r"48 of the 48 .* `--sessions per-file` .* `--sessions single`"):
        voxfactor.init(tmp_path / "study", corpus_directory)
    (corpus_directory / "000/monday").mkdir()
    (corpus_directory / "000/0.wav").rename(corpus_directory / "000/monday/0.wav")
    with pytest.raises(DataError, match="47 of the 48 utterances have no session label"):
        voxfactor.init(tmp_path / "study", corpus_directory)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(("sessions", "expected_status"), [("per-file", "separate"), ("single", "single")])
def test_catalog_records_the_session_layout(corpus_directory, tmp_path, sessions, expected_status):
    voxfactor.init(tmp_path / "study", corpus_directory, sessions=sessions)
    path = tmp_path / "study/data_catalog.yaml"
    assert yaml.safe_load(path.read_text())["data"]["corpus"]["sessions"] == sessions
    evaluation = Catalog.load(path).trials("eval")
    assert evaluation.trials.is_target.sum() == 3 * 3 * 3  # speakers, enrolled files, other files
    assert classify_target_sessions(evaluation) == expected_status


def test_one_labelled_session_for_each_speaker_needs_sessions_single(corpus_directory, tmp_path):
    rows = [f"{path},{path.parent.name},visit-{path.parent.name}" for path in corpus_directory.glob("*/*.wav")]
    (tmp_path / "list.csv").write_text("\n".join(["file,speaker,session", *rows]))
    with pytest.raises(DataError, match=r"0 several sessions.*`--sessions single`"):
        voxfactor.init(tmp_path / "study", tmp_path / "list.csv")
    voxfactor.init(tmp_path / "study", tmp_path / "list.csv", sessions="single")
    assert classify_target_sessions(Catalog.load(tmp_path / "study/data_catalog.yaml").trials("dev")) == "single"


def test_embedder_gives_a_neural_workflow_that_runs_from_any_directory(
    corpus_directory, network_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(network_directory)
    workflow = voxfactor.init(
        tmp_path / "study", corpus_directory, sessions="per-file", embedder="speaker.onnx"
    ).workflow
    monkeypatch.chdir(tmp_path)
    assert [path.name for path in workflow.parent.iterdir()] == ["neural.yaml"]
    result = voxfactor.check(workflow)
    assert (result.errors, result.warnings) == ([], [])
    voxfactor.run(workflow, tmp_path / "run", overrides=["report=false"], workers=1, quiet=True)
    recogniser = voxfactor.export(tmp_path / "run", "best", tmp_path / "model.zip")
    assert (recogniser.rate, recogniser.calibrated) == (8000, True)
    assert recogniser.embed([corpus_directory / "000/0.wav"]).shape == (1, 16)


def test_bad_embedder_stops_init_before_any_file_is_written(corpus_directory, tmp_path):
    with pytest.raises(DataError) as raised:
        voxfactor.init(tmp_path / "study", corpus_directory, embedder=corpus_directory / "000/0.wav")
    assert raised.value.problems[0].code == "not_onnx"
    assert not (tmp_path / "study").exists()
