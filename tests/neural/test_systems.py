"""Systems with `onnx:`, and Silero as the VAD of any system, from the workflow file to the exported model."""

import hashlib
import json
import shutil
import sys
import tracemalloc

import kaldi_native_fbank
import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr

import voxfactor
from voxfactor.api.run import plan_and_validate
from voxfactor.devices import use_device
from voxfactor.embedders.base import Waveform
from voxfactor.embedders.onnx import load_onnx_embedder
from voxfactor.errors import VoxfactorError
from voxfactor.execution.clusters import LocalProfile
from voxfactor.store import Store
from voxfactor.workflow.loading import load_workflow

BACK_END = {"steps": ["length-norm", {"kind": "wccn", "shrinkage": 0.5}], "scorer": "cosine"}
SILERO = {"vad": "networks/vad.onnx"}
SYSTEMS = {
    "neural": {
        "onnx": "networks/speaker.onnx",
        "front_end": SILERO,
        "back_end": BACK_END,
        "enrolment": {"copies": ["noisy"]},
        "calibration": {"train": "dev"},
    },
    "ivector": {"front_end": SILERO},
}
ENROLMENT, TEST = ["eval000-0", "eval000-1"], "eval002-4"

needs_cpu_build = pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="needs the CPU build of onnxruntime"
)


@pytest.fixture(scope="module")
def finished_neural_study(finished_study, network_directory, tmp_path_factory):
    study = finished_study.copy(tmp_path_factory.mktemp("neural") / "study")
    shutil.copytree(network_directory, study.directory / "networks")
    study.edit(
        noises={"hum": {"kind": "machines", "count": 1, "seconds": 3}},
        copies={"noisy": {"kind": "noise", "noise": "hum", "snr_db": 10}},
        systems=SYSTEMS,
    )
    study.run()
    return study


@pytest.fixture
def neural_study(finished_neural_study, tmp_path):
    return finished_neural_study.copy(tmp_path / "study")


@pytest.fixture(scope="module")
def speech(finished_study):
    return soundfile.read(finished_study.get_audio_path(TEST), dtype="float32")[0]


def embed_samples(embedder, samples):
    return embedder.compute_embeddings([embedder.extract_features(Waveform(samples))])


def load_embedder(study, *overrides):
    return study.compute(*overrides).results["neural"].models[""].read().subsystems[0].embedder


@pytest.mark.parametrize("sample_count", [15_960, 15_999])
def test_vector_without_vad_equals_direct_computation(network_directory, speech, sample_count):
    samples = np.resize(speech, sample_count)
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    fbank = kaldi_native_fbank.OnlineFbank(options)
    fbank.accept_waveform(16000, soxr.resample(samples, 8000, 16000).tolist())
    frames = np.array([fbank.get_frame(index) for index in range(fbank.num_frames_ready)], np.float64)
    expected = np.maximum((frames - frames.mean(axis=0)) @ np.load(network_directory / "weights.npy"), 0).mean(axis=0)
    embedder = load_onnx_embedder(network_directory / "speaker.onnx", vad="none", rate=8000)
    np.testing.assert_allclose(embed_samples(embedder, samples).vectors[0], expected, rtol=1e-4)


@pytest.mark.parametrize("vad", [None, "vad.onnx"])
def test_pauses_are_not_embedded_by_default(network_directory, speech, vad):
    path, pause = network_directory / "speaker.onnx", np.random.default_rng(0).normal(0, 1e-4, 64_000)
    short, long = (np.concatenate([pause[:count], speech, pause[:count]], dtype=np.float32) for count in (6400, None))

    def compute_difference(embedder):
        first, second = (embed_samples(embedder, samples).vectors[0] for samples in (short, long))
        return np.linalg.norm(first - second) / np.linalg.norm(first)

    assert compute_difference(load_onnx_embedder(path, vad=vad and network_directory / vad, rate=8000)) < 0.02
    assert compute_difference(load_onnx_embedder(path, vad="none", rate=8000)) > 0.2


def test_memory_beside_the_samples_is_less_than_their_filter_banks(network_directory, speech):
    embedder, samples = load_onnx_embedder(network_directory / "speaker.onnx", rate=8000), np.resize(speech, 900 * 8000)
    embed_samples(embedder, speech)
    tracemalloc.start()
    speech_seconds = embed_samples(embedder, samples).speech_seconds[0]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < speech_seconds * 100 * 80 * 4


@pytest.mark.parametrize("system", SYSTEMS)
def test_exported_model_reproduces_scores_without_the_network_files(neural_study, tmp_path, system):
    shutil.rmtree(neural_study.directory / "networks")
    voxfactor.export(neural_study.out, system, tmp_path / "model.zip")
    recogniser = voxfactor.Recogniser.load(tmp_path / "model.zip")
    result = recogniser.verify(list(map(neural_study.get_audio_path, ENROLMENT)), neural_study.get_audio_path(TEST))
    expected = neural_study.read_scores(system)["synthetic-eval000", f"synthetic-{TEST}"]
    assert result.score == pytest.approx(expected, abs=5e-3, rel=1e-3)
    assert result.test.warning == ""


def test_exported_model_identifies_an_enrolled_recording(finished_neural_study, tmp_path):
    recogniser = voxfactor.export(finished_neural_study.out, "neural", tmp_path / "model.zip")
    gallery, paths = tmp_path / "gallery.zip", finished_neural_study.get_audio_path
    for speaker in "eval000", "eval002":
        recogniser.enrol(gallery, speaker, [paths(f"{speaker}-0"), paths(f"{speaker}-1")])
    (result,) = recogniser.identify(gallery, [paths(TEST)])
    scores = finished_neural_study.read_scores("neural")
    expected = {name: scores[f"synthetic-{name}", f"synthetic-{TEST}"] for name in ("eval000", "eval002")}
    assert {item.speaker: item.score for item in result.candidates} == pytest.approx(expected, abs=5e-3)


def test_workflow_with_exported_model_reuses_the_vectors(neural_study):
    voxfactor.export(neural_study.out, "neural", neural_study.directory / "model.zip")
    neural_study.edit(systems={"adapted": {"model": "model.zip", "back_end": {"steps": [], "scorer": "cosine"}}})
    missing_blocks = neural_study.count_missing_blocks()
    assert (missing_blocks["embedded"], missing_blocks["scores"]) == (0, 2)


def test_blocks_are_keyed_by_the_content_of_networks(neural_study):
    networks = (neural_study.directory / "networks").rename(neural_study.directory / "moved")
    neural_study.workflow.write_text(neural_study.workflow.read_text().replace("networks/", "moved/"))
    assert not neural_study.count_missing_blocks()
    for name, expected_stages in ("speaker.onnx", {"embedded"}), ("vad.onnx", {"embedded", "features"}):
        content = (networks / name).read_bytes()
        (networks / name).write_bytes(content.replace(b"test", b"next"))
        assert neural_study.count_missing_blocks().keys() & {"embedded", "features"} == expected_stages
        (networks / name).write_bytes(content)


def test_run_records_the_source_and_hash_of_each_network(finished_neural_study):
    settings = json.loads((finished_neural_study.out / "run.json").read_text())["settings"]["systems"]["neural"]
    speaker, vad = (finished_neural_study.directory / "networks" / name for name in ("speaker.onnx", "vad.onnx"))
    assert (settings["onnx"]["network"], settings["onnx"]["revision"]) == (str(speaker), None)
    assert settings["onnx"]["sha256"] == hashlib.sha256(speaker.read_bytes()).hexdigest()
    assert settings["front_end"]["vad"]["sha256"] == hashlib.sha256(vad.read_bytes()).hexdigest()


def test_default_rate_is_the_lower_of_the_data_and_the_network(neural_study):
    neural_study.edit(systems={"neural": {"onnx": "networks/speaker.onnx", "back_end": BACK_END}})
    embedder = load_embedder(neural_study)
    assert (embedder.sample_rate, embedder.vad.kind) == (8000, "energy")
    assert load_embedder(neural_study, "front_end.rate=12000").sample_rate == 12000
    for path in neural_study.directory.glob("synthetic/dev/wav/*.wav"):
        soundfile.write(path, soxr.resample(soundfile.read(path)[0], 8000, 24000), 24000)
    assert load_embedder(neural_study).sample_rate == 16000


def test_limit_of_a_list_limits_the_embedded_utterances(neural_study):
    neural_study.edit(systems={"neural": SYSTEMS["neural"]})

    def read_training_vectors(*overrides):
        steps = neural_study.compute("lists.train.copies=[clean, noisy]", *overrides).plan.steps
        records = [block.read() for block in steps if block.stage == "embedded"]
        rows = (row for record in records for row in zip(record.utterance, record.vectors.tolist(), strict=True))
        return {name: vector for name, vector in rows if "train" in name}

    all_vectors, limited_vectors = read_training_vectors(), read_training_vectors("lists.train.limit=40")
    assert (len(all_vectors), len(limited_vectors)) == (180, 40)
    assert limited_vectors == {name: all_vectors[name] for name in limited_vectors}


def test_bundled_workflow_reads_networks_from_the_environment(network_directory, monkeypatch, request):
    path = request.config.rootpath / "workflows/neural.yaml"
    monkeypatch.chdir(network_directory)
    monkeypatch.setenv("VOXFACTOR_EMBEDDER", "speaker.onnx")
    monkeypatch.delenv("VOXFACTOR_VAD", raising=False)
    for system in load_workflow(path).systems.values():
        assert (system.onnx.network, system.front_end.vad.kind) == (str(network_directory / "speaker.onnx"), "energy")
    monkeypatch.setenv("VOXFACTOR_VAD", "vad.onnx")
    assert {system.front_end.vad.kind for system in load_workflow(path).systems.values()} == {"silero"}


@pytest.mark.parametrize(
    ("override", "code"),
    [
        ("systems.neural.onnx=absent.onnx", "unreadable_network"),
        ("systems.neural.onnx=networks", "unreadable_network"),
        ("systems.neural.onnx=study.yaml", "not_onnx"),
        ("systems.neural.onnx=networks/vad.onnx", "wrong_network_shape"),
        ("systems.neural.onnx=hf://owner/file.onnx", "invalid_hub_name"),
        ("systems.neural.onnx=${UNSET_VARIABLE}", "missing_variable"),
        ("systems.neural.onnx=[a, b]", "invalid_value"),
        ("systems.neural.onnx={}", "invalid_value"),
        ("systems.neural.onnx={network: networks/speaker.onnx, convention: nemo}", "wrong_network_shape"),
        ("systems.neural.onnx={network: networks/speaker.onnx, convension: nemo}", "unknown_setting"),
        (f"systems.neural.onnx={{network: networks/speaker.onnx, sha256: {'a' * 64}}}", "wrong_hash"),
        ("systems.neural.mllr={}", "conflicting_settings"),
        ("systems.ivector.front_end.vad=networks/speaker.onnx", "wrong_network_shape"),
        ("systems.ivector.front_end.vad=silero", "invalid_value"),
        (f"systems.ivector.front_end.vad={{kind: silero, sha256: {'a' * 64}}}", "missing_setting"),
    ],
)
def test_bad_network_is_rejected_before_any_work(finished_neural_study, override, code):
    with pytest.raises(VoxfactorError) as raised:
        finished_neural_study.plan_experiment(override)
    assert [problem.code for problem in raised.value.problems] == [code]


def test_missing_extra_is_reported_before_any_work(neural_study, monkeypatch):
    path = neural_study.directory / "networks/speaker.onnx"
    path.write_bytes(path.read_bytes().replace(b"test", b"cold"))  # This process has no session for the new content.
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(VoxfactorError) as raised:
        neural_study.plan_experiment()
    assert [problem.code for problem in raised.value.problems] == ["missing_extra"]


@needs_cpu_build
def test_missing_cuda_provider_is_an_error_before_any_work_if_the_network_must_run(neural_study):
    def validate():
        plan_and_validate(
            neural_study.workflow, (), neural_study.out, Store(neural_study.store), LocalProfile(device="cuda")
        )

    shutil.rmtree(neural_study.store / "ubm")
    validate()
    shutil.rmtree(neural_study.store)
    with pytest.raises(VoxfactorError, match="onnxruntime-gpu") as raised:
        validate()
    assert raised.value.problems[0].code == "unavailable_provider"


@needs_cpu_build
def test_cuda_device_never_falls_back_to_the_cpu(network_directory, speech):
    embedder = load_onnx_embedder(network_directory / "speaker.onnx", rate=8000)
    with use_device("cuda"), pytest.raises(VoxfactorError) as raised:
        embed_samples(embedder, speech)
    assert raised.value.problems[0].code == "unavailable_provider"
