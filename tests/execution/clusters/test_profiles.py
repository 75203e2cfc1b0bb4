import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from voxfactor.errors import ClusterError, SettingsError
from voxfactor.execution.clusters import Allocation, AttachedProfile, LocalProfile, choose_profile
from voxfactor.execution.clusters.profiles import get_interface_address
from voxfactor.resources import count_usable_cores, get_usable_memory

GIB = 2**30


@pytest.fixture
def read_profile(tmp_path):
    def write_and_read(text):
        (tmp_path / "site.yaml").write_text(text)
        return choose_profile(tmp_path / "site.yaml")

    return write_and_read


@pytest.mark.parametrize("kind", ["local", "slurm", "attached"])
def test_bundled_profiles_are_valid(kind):
    assert choose_profile(Path(__file__).parents[3] / "cluster" / f"{kind}.yaml").kind == kind


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("30:00", 30), ("0:30", 1), ("4:00:00", 240), ("2-0", 2880), ("1-2:03", 1563), ("1-00:00:01", 1441)],
)
def test_wall_time_is_parsed_as_by_sbatch(read_profile, text, minutes):
    assert read_profile(f"kind: slurm\nwalltime: {text}").walltime == minutes


@pytest.mark.parametrize(("text", "size"), [("4G", 4 * GIB), ("512 m", GIB // 2), ("4 GiB", 4 * GIB), ("4GB", 4e9)])
def test_memory_is_read_with_its_unit(read_profile, text, size):
    assert read_profile(f"kind: slurm\nmemory: {text}").get_worker_memory() == size


@pytest.mark.parametrize(
    ("line", "setting", "detail"),
    [
        ("partiton: a", "partiton", '"partition"'),
        ("memory: 4000", "memory", "4,000 bytes"),
        ("walltime: 4h", "walltime", '"4h"'),
        ('account: "a\\nrm x"', "account", "one name"),
        ('directives: ["--gres=x\\nrm x"]', "directives.0", "on one line"),
        ("omit_directives: --memory", "omit_directives", '"--mem"'),
        ("jobs: 0", "jobs", "0"),
    ],
)
def test_invalid_setting_is_named(read_profile, line, setting, detail):
    with pytest.raises(SettingsError) as raised:
        read_profile(f"kind: slurm\n{line}")
    problem = raised.value.problems[0]
    assert "site.yaml" in problem.location and setting in str(problem)
    assert detail in problem.message


def test_paths_are_expanded_and_relative_to_the_profile(read_profile, tmp_path, monkeypatch):
    monkeypatch.setenv("KEYS", "/keys")
    profile = read_profile("kind: attached\nscheduler_file: dask.json\ntls_key: ${KEYS}/mine.key")
    assert (profile.scheduler_file, profile.tls_key) == (tmp_path / "dask.json", Path("/keys/mine.key"))


def test_options_map_to_profiles():
    assert choose_profile() == LocalProfile()
    assert choose_profile(workers=3) == LocalProfile(workers=3)
    assert choose_profile(scheduler="127.0.0.1:8786") == AttachedProfile(address="127.0.0.1:8786")
    assert choose_profile(scheduler="dask.json") == AttachedProfile(scheduler_file="dask.json")
    with pytest.raises(
        SettingsError, match="--workers and --scheduler", check=lambda error: error.code == "conflicting_settings"
    ):
        choose_profile(workers=1, scheduler="dask.json")


def test_choosing_a_profile_does_not_load_dask():
    program = "import sys, voxfactor.execution.clusters as c; c.choose_profile(); sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_local_workers_divide_the_memory_equally():
    assert 4 * LocalProfile(workers=4).get_worker_memory() == pytest.approx(LocalProfile(workers=1).get_worker_memory())
    assert LocalProfile(workers=1).get_worker_memory() < get_usable_memory()
    assert LocalProfile(memory=get_usable_memory()).get_worker_count() == 1


CONTROL_GROUPS = {
    "version 2": {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/memory.max": str(GIB // 2),
        "sys/fs/cgroup/job/cpu.max": "50000 100000",
        "sys/fs/cgroup/job/step/memory.max": "max",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000",
    },
    "version 1": {
        "proc/self/cgroup": "4:memory:/job\n2:cpu,cpuacct:/job\n0::/",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": str(GIB // 2),
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "9223372036854771712",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        "sys/fs/cgroup/cpu/job/cpu.cfs_quota_us": "100000",
        "sys/fs/cgroup/cpu/job/cpu.cfs_period_us": "100000",
    },
}


@pytest.mark.parametrize("version", CONTROL_GROUPS)
def test_limits_of_enclosing_control_groups_apply(tmp_path, version):
    assert get_usable_memory(tmp_path) == psutil.virtual_memory().total
    for name, text in CONTROL_GROUPS[version].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (count_usable_cores(tmp_path), get_usable_memory(tmp_path)) == (1, GIB // 2)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_limits_the_workers():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert LocalProfile().get_worker_count() == 1
    finally:
        os.sched_setaffinity(0, before)


def test_unknown_interface_is_named():
    with pytest.raises(ClusterError, match="absent0", check=lambda error: error.code == "unknown_name"):
        get_interface_address("absent0")


def test_allocation_limits_cores_and_memory_without_confinement(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    assert (count_usable_cores(), get_usable_memory()) == (1, GIB // 2)


@pytest.mark.parametrize(
    ("memory_variable", "expected_counts"),
    [("SLURM_MEM_PER_CPU=4096", [8, 8, 4]), ("SLURM_MEM_PER_NODE=9216", [4, 4, 4])],
)
def test_allocation_of_several_nodes_is_used_as_far_as_memory_allows(monkeypatch, memory_variable, expected_counts):
    variables = "SLURM_JOB_ID=7", "SLURM_JOB_NODELIST=n[1-3]", "SLURM_JOB_CPUS_PER_NODE=8(x2),4", "SLURM_GPUS_ON_NODE=2"
    for variable in (*variables, memory_variable):
        monkeypatch.setenv(*variable.split("="))
    allocation = Allocation.from_environment()
    profile = choose_profile(device="cuda", allocation=allocation)
    nodes = zip(allocation.cpu_counts, allocation.memory_bytes, strict=True)
    assert [profile.fit_worker_count(*node, has_driver=True) for node in nodes] == expected_counts
    assert profile.get_gpu_count() == 2
    assert choose_profile(workers=2, allocation=allocation) == LocalProfile(workers=2)
