import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from operator import length_hint

import numpy as np
import pytest

import voxfactor
from voxfactor.devices import GPU_THREAD_COUNT, get_device, read_batches, use_device
from voxfactor.errors import SettingsError
from voxfactor.store import Store

DEVICE_STAGES = {"ubm", "statistics", "subspace", "extractor", "ivectors"}


def test_device_applies_only_to_its_block_and_thread():
    with use_device("numpy"), ThreadPoolExecutor(1) as executor:
        assert (get_device(), executor.submit(get_device).result()) == ("numpy", "cpu")
    assert get_device() == "cpu"


def test_prefetching_is_concurrent_ordered_and_bounded():
    barrier, sources = threading.Barrier(GPU_THREAD_COUNT, timeout=30), iter(range(25 * GPU_THREAD_COUNT))

    def read_batch(source):
        barrier.wait()
        return -source

    with use_device("numpy"):
        batches = read_batches(read_batch, sources)
        assert next(batches) == 0
        assert length_hint(sources) > 20 * GPU_THREAD_COUNT
        assert list(batches) == [-source for source in range(1, 25 * GPU_THREAD_COUNT)]


def test_unknown_device_raises_error_with_the_nearest_name(study):
    with pytest.raises(SettingsError, match='nearest is "cuda"'), use_device("cuda:0"):
        pass
    with pytest.raises(SettingsError, match="device"):
        voxfactor.run(study.workflow, study.out, device="tpu")


def test_absent_gpu_stops_the_run_before_it_writes_anything(study, start_run, monkeypatch):
    shutil.rmtree(study.out)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    process = start_run(study, "--device", "cuda")
    _, error_output = process.communicate()
    assert process.returncode == 1
    assert "PyTorch" in error_output
    assert not study.out.exists()


def test_workflow_on_dense_kernels_matches_cpu_and_resumes_on_it(study, dense_device):
    def get_blocks(stages):
        return [block for block in Store(study.store).list_blocks() if block.stage in stages]

    def assert_scores_match():
        scores = study.read_scores()
        differences = [scores[trial] - score for trial, score in expected.items()]
        assert 0 < np.abs(differences).max() < 0.01 * np.std(list(expected.values()))

    overrides = ["ubm.model=ml-afa"]
    study.run(*overrides)
    expected = study.read_scores()
    shutil.rmtree(study.out)
    voxfactor.run(study.workflow, study.out, overrides=overrides, workers=4, device=dense_device, quiet=True)
    assert_scores_match()
    assert {block.read_attributes()["device"] for block in get_blocks(DEVICE_STAGES)} == {dense_device}
    assert not any(block.read_attributes() for block in get_blocks({"features", "scores"}))

    for block in get_blocks({"extractor", "ivectors", "vectors", "back-end", "transformed", "scores", "metrics"}):
        block.path.unlink()
    study.run(*overrides)
    assert_scores_match()
    assert not any("device" in block.read_attributes() for block in get_blocks({"extractor", "ivectors"}))
    assert {block.read_attributes()["device"] for block in get_blocks({"ubm", "statistics"})} == {dense_device}
