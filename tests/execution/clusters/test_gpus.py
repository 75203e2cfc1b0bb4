import os
import signal
import time

import numpy as np
import pytest

import voxfactor
from voxfactor.devices import get_device
from voxfactor.errors import SettingsError
from voxfactor.execution.clusters import LocalProfile, choose_profile
from voxfactor.execution.driver import run_steps
from voxfactor.execution.plan import Plan, Stage, StepCost
from voxfactor.scoring.curves import DetCurve
from voxfactor.store import Store


def test_each_gpu_has_one_worker_which_runs_all_device_steps(open_test_cluster, tmp_path, monkeypatch):
    def record_environment(index):
        if index == 0 and not (tmp_path / "killed").exists():  # The replacement must own the same GPU.
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / f"{index}.txt").write_text(f"{get_device()} {os.environ['CUDA_VISIBLE_DEVICES']}")
        return DetCurve(*np.zeros((3, 1)))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3,7")
    plan = Plan(Store(tmp_path / "store"))
    for index in range(12):
        plan.add(Stage("stage", 1, record_environment, uses_device=index < 8), index, label="", cost=StepCost())
    with open_test_cluster(LocalProfile(workers=3, device="numpy", gpus=2)) as cluster:
        run_steps(list(plan.steps.values()), cluster, lambda step, result: None)
        cluster.client.wait_for_workers(3, timeout=60)
        visible_gpus = cluster.client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
    assert sorted(visible_gpus.values()) == ["3", "5", "5,3,7"]
    environments = [(tmp_path / f"{index}.txt").read_text() for index in range(12)]
    assert set(environments[:8]) <= {"numpy 5", "numpy 3"}
    assert all(environment.startswith("cpu ") for environment in environments[8:])


def test_steps_that_wait_for_the_gpu_share_its_threads_and_delay_no_cpu_step(open_test_cluster, tmp_path):
    def wait_for_other_steps(index):
        (tmp_path / f"{index}.pid").write_text(str(os.getpid()))
        deadline = time.monotonic() + 60
        while index < 20 and not all((tmp_path / f"{required}.pid").exists() for required in (0, 1, 20)):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return DetCurve(*np.zeros((3, 1)))

    plan = Plan(Store(tmp_path / "store"))
    for index in range(21):
        plan.add(Stage("stage", 1, wait_for_other_steps, uses_device=index < 20), index, label="", cost=StepCost())
    with open_test_cluster(LocalProfile(workers=4, device="numpy")) as cluster:
        cluster.client.wait_for_workers(3, timeout=60)
        run_steps(list(plan.steps.values()), cluster, lambda step, result: None)
        assert sorted(cluster.client.nthreads().values()) == [1, 1, 2]
    assert len({(tmp_path / f"{index}.pid").read_text() for index in range(20)}) == 1


@pytest.mark.parametrize(
    ("settings", "device", "expected_directives"),
    [
        ("", None, []),
        ("", "cuda", ["#SBATCH --gres=gpu:1"]),
        ("device: cuda\ngpus: 2", None, ["#SBATCH --gres=gpu:2"]),
        ("device: cuda\ngpus: 2", "cpu", []),
        ("device: cuda\nomit_directives: --gres", None, []),
    ],
)
def test_only_worker_jobs_request_gpus(finished_study, tmp_path, settings, device, expected_directives):
    (tmp_path / "site.yaml").write_text(f"kind: slurm\n{settings}")
    submission = voxfactor.submit(
        finished_study.workflow, tmp_path / "run", cluster=tmp_path / "site.yaml", device=device, dry_run=True
    ).submission
    assert [line for line in submission.worker_script.splitlines() if "--gres" in line] == expected_directives
    assert "--gres" not in submission.driver_script
    assert (f"--device={device}" in submission.driver_script) == (device is not None)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("kind: local\ngpus: 2", 'add "device: cuda"'),
        ("kind: local\ndevice: cuda\ngpus: 2\nworkers: 1", '"workers" is 1'),
        ("kind: slurm\ndevice: cuda\ngpus: 8", '"cores" is 4'),
    ],
)
def test_profile_that_would_leave_a_gpu_unused_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "site.yaml").write_text(text)
    with pytest.raises(SettingsError, match=expected_message):
        choose_profile(tmp_path / "site.yaml")
