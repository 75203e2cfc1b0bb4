import hashlib
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Test processes run in parallel.

import numpy as np
import pytest
import yaml
from hypothesis import settings
from threadpoolctl import threadpool_limits

# Match the workers, so that a task gives the same bytes here. Zarr's pytest plugin has already imported NumPy.
threadpool_limits(1, "blas")

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of real speech and audio formats beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "corpus").is_dir():
        pytest.skip("needs the reference corpus in ../shared")
    return directory


def pytest_addoption(parser):
    parser.addoption("--fault-rounds", type=int, default=3, help="the number of faults that the fault test injects")


TINY_WORKFLOW = {
    "catalog": "data_catalog.yaml",
    "report": False,
    "blocks": {"utterances": 16, "lane_utterances": 20},
    "lists": {"train": "train"},
    "evaluations": {"dev": "dev", "eval": "eval"},
    "ubm": {
        "components": 4,
        "keep_frames": [1, 1],
        "iterations": [1, 2],
        "refinements": 2,
        "frames_per_component": None,
    },
    "extractor": {"rank": 12, "iterations": 3, "rough_iterations": 1},
    "back_end": {"steps": ["centre", "length-norm", {"kind": "lda", "dimension": 8}]},
    "systems": {"gmm": {}},
}


class Study:
    """A directory of synthetic voices with a catalog, a workflow and a run. Overrides are strings, as for --set.

    There are 18 speakers to train on and 6 in each of dev and eval, with five utterances each.
    """

    def __init__(self, directory):
        self.directory = directory
        self.workflow, self.catalog = directory / "study.yaml", directory / "data_catalog.yaml"
        self.out, self.store = directory / "run", directory / "run" / "store"

    def copy(self, directory):
        """Return a copy of the study in `directory`, including its store."""
        return Study(Path(shutil.copytree(self.directory, directory)))

    def edit(self, **settings):
        """Replace top-level settings of the workflow."""
        self.workflow.write_text(yaml.safe_dump(yaml.safe_load(self.workflow.read_text()) | settings, sort_keys=False))

    def add_entry(self, section, name, entry):
        catalog = yaml.safe_load(self.catalog.read_text())
        catalog.setdefault(section, {})[name] = entry
        self.catalog.write_text(yaml.safe_dump(catalog))

    def get_audio_path(self, name):
        """Return the path of an utterance such as `train003-1` or `dev000-2`."""
        return self.directory / "synthetic" / name.split("-")[0][:-3] / "wav" / f"synthetic-{name}.wav"

    def plan_experiment(self, *overrides):
        from voxfactor.store import Store
        from voxfactor.workflow.experiment import plan_experiment

        return plan_experiment(self.workflow, overrides, Store(self.store))

    def count_missing_blocks(self, *overrides):
        """Return the number of blocks of each stage that a run would compute."""
        experiment = self.plan_experiment(*overrides)
        return Counter(step.block.stage for step in experiment.plan.get_missing_steps(experiment.get_target_blocks()))

    def compute(self, *overrides):
        """Run the missing steps serially in this process, which avoids the start-up time of a cluster."""
        import dask

        experiment = self.plan_experiment(*overrides)
        experiment.plan.store.create()
        for step in experiment.plan.get_missing_steps(experiment.get_target_blocks()):
            dask.get(*step.build_graph())
        return experiment

    def run(self, *overrides):
        import voxfactor

        self.compute(*overrides)
        return voxfactor.run(self.workflow, self.out, overrides=overrides, quiet=True)

    def read_scores(self, system="gmm", evaluation="eval"):
        """Return the scores of the run, indexed by model and test."""
        lines = (self.out / "scores" / system / f"{evaluation}.txt").read_text().splitlines()
        return {(model, test): float(score) for model, test, score in map(str.split, lines)}

    def hash_outputs(self):
        """Return the SHA-256 of every score file and block."""
        files = [*self.out.glob("scores/*/*.txt"), *self.store.glob("*/*.zip")]
        return {str(file.relative_to(self.out)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory):
    """A study whose run has finished. Tests must not modify it."""
    from voxfactor.api.demo import write_demo

    study = Study(tmp_path_factory.mktemp("study"))
    write_demo(study.directory, speakers=18, utterances=5, seconds=2).unlink()
    for scp_path in study.directory.glob("synthetic/**/wav.scp"):  # With relative paths, a copy reads its own audio.
        scp_path.write_text(scp_path.read_text().replace(f"{study.directory}/", ""))
    study.workflow.write_text(yaml.safe_dump(TINY_WORKFLOW, sort_keys=False))
    study.run()
    return study


@pytest.fixture
def study(finished_study, tmp_path):
    """A private copy of the finished study."""
    return finished_study.copy(tmp_path / "study")


@pytest.fixture(params=["numpy", "cuda"])
def dense_device(request):
    """Each available device that runs the dense kernels."""
    from voxfactor.devices import check_device
    from voxfactor.errors import ClusterError

    try:
        check_device(request.param)
    except ClusterError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def start_run():
    """A function that starts `voxfactor run` on a study, in a process that is killed when the test ends."""
    processes = []

    def start(study, *arguments, **options):
        command = [sys.executable, "-B", "-m", "voxfactor", "run", study.workflow, "--out", study.out, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, **pipes | options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def speaker_directory(tmp_path_factory):
    """Twelve speakers, each a directory of four short recordings. Tests must not modify it."""
    from voxfactor.audio import Voice, rng_for, write_audio

    directory = tmp_path_factory.mktemp("voices")
    for number in range(12):
        speaker = f"{number:03}"
        rng = rng_for(speaker, 0)
        voice = Voice.random(rng, "fm"[number % 2])
        (directory / speaker).mkdir()
        for index in range(4):
            write_audio(directory / speaker / f"{index}.wav", voice.speak(2, 8000, rng), 8000)
    return directory


@pytest.fixture(scope="session")
def build_graph():
    """Build an OnnxGraph. `inputs` and `outputs` map names to shapes; `length` and `sr` are int64, the rest float32."""
    from onnx import TensorProto, helper, numpy_helper

    from voxfactor.neural import OnnxGraph

    def describe_tensors(shapes):
        return [
            helper.make_tensor_value_info(
                name, TensorProto.INT64 if name in ("length", "sr") else TensorProto.FLOAT, shape
            )
            for name, shape in shapes.items()
        ]

    def build(nodes, inputs, outputs, constants=None, metadata=None):
        initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
        graph = helper.make_graph(nodes, "test", describe_tensors(inputs), describe_tensors(outputs), initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        helper.set_model_props(model, metadata or {})
        return OnnxGraph.from_bytes(model.SerializeToString(), "test.onnx")

    return build


@pytest.fixture(scope="session")
def network_directory(build_graph, tmp_path_factory):
    """A directory of tiny networks. Tests must not modify it.

    `speaker.onnx` has 3D-Speaker's tensors, and returns the mean of ReLU(features × `weights.npy`). `vad.onnx` has
    Silero's tensors, and returns 50 times the RMS of its input.
    """
    from onnx.helper import make_node

    directory = tmp_path_factory.mktemp("networks")
    weights = np.random.default_rng(0).normal(size=(80, 16)).astype(np.float32)
    np.save(directory / "weights.npy", weights)
    speaker_nodes = [
        make_node("MatMul", ["x", "weights"], ["projected"]),
        make_node("Relu", ["projected"], ["hidden"]),
        make_node("ReduceMean", ["hidden"], ["embedding"], axes=[1], keepdims=0),
    ]
    speaker = build_graph(speaker_nodes, {"x": ["N", "T", 80]}, {"embedding": None}, {"weights": weights})
    speaker.content.tofile(directory / "speaker.onnx")
    vad_nodes = [
        make_node("Mul", ["input", "input"], ["squares"]),
        make_node("ReduceMean", ["squares"], ["power"], axes=[1]),
        make_node("Sqrt", ["power"], ["rms"]),
        make_node("Mul", ["rms", "gain"], ["output"]),
        make_node("Identity", ["state"], ["stateN"]),
    ]
    vad_inputs = {"input": ["N", "T"], "state": [2, "N", 128], "sr": []}
    vad = build_graph(vad_nodes, vad_inputs, {"output": None, "stateN": None}, {"gain": np.float32(50)})
    vad.content.tofile(directory / "vad.onnx")
    return directory


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text, without newline translation, to a path relative to `tmp_path`."""

    def write_file(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write_file
