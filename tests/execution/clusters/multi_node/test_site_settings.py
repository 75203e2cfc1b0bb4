"""Settings that differ between sites: GPUs, pre-emption by requeueing, a short MinJobAge, and several clusters."""

import getpass
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters import SlurmProfile

from ..slurm_site import create_daemon_directory, find_free_ports, start_daemon, start_munge, start_slurm, wait_until
from .network import LOGIN_HOST

pytestmark = pytest.mark.multi_node

SLEEPING_PROGRAM = "import time; print('started', flush=True); time.sleep(600)"
GPU_PROGRAM = """
import json, os, pathlib, socket, sys
from voxfactor.execution.clusters import SlurmProfile, open_cluster

def describe_worker(dask_worker):
    return socket.gethostname(), dask_worker.state.total_resources.get("GPU", 0), os.environ["CUDA_VISIBLE_DEVICES"]

profile, directory = SlurmProfile.model_validate_json(sys.argv[1]), pathlib.Path(sys.argv[2])
with open_cluster(profile, store=directory, logs=directory, notify=print) as cluster:
    cluster.client.wait_for_workers(6, timeout=300)
    print(json.dumps(sorted(cluster.client.run(describe_worker).values())))
"""
SLURMDBD_CONF = """\
AuthInfo=socket={munge_socket}
DbdHost=localhost
DbdPort={port}
SlurmUser={user}
PidFile={directory}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={database_port}
"""


def make_profile(**changes):
    return SlurmProfile(**{"jobs": 1, "cores": 1, "memory": "1G", "poll_interval": 1} | changes)


def count_starts(directory):
    return sum(path.read_text().count("started\n") for path in directory.glob("logs/driver-*.log"))


@pytest.mark.parametrize(
    ("allocation", "launcher"),
    [("separate", []), ("single", []), ("single", ["salloc", "--nodes=2", "--cpus-per-task=3", "--gres=gpu:2"])],
    ids=["separate", "single", "existing"],
)
def test_each_gpu_of_each_node_has_one_worker(slurm, tmp_path, allocation, launcher):
    """The device `numpy` assigns GPUs as `cuda` does, but needs no real ones."""
    profile = make_profile(allocation=allocation, jobs=2, cores=3, device="numpy", gpus=2, directives="--gres=gpu:2")
    command = [*launcher, sys.executable, "-c", GPU_PROGRAM, profile.model_dump_json(), tmp_path]
    workers = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    node_workers = [(0, "0,1"), (1, "0"), (1, "1")]
    assert workers == [[node.address, *worker] for node in slurm.nodes[:2] for worker in node_workers]


@pytest.mark.parametrize("extra_settings", ["PreemptMode=REQUEUE"], ids=["requeue"])
def test_requeued_driver_has_no_second_successor_and_ends_when_cancelled(slurm, submit, tmp_path):
    job = submit(SLEEPING_PROGRAM, make_profile(allocation="single", jobs=3))
    wait_until(lambda: count_starts(tmp_path) == 1)
    slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: count_starts(tmp_path) == 2, 180)
    assert slurm.list_jobs("all") == [job]
    assert slurm.get_job_field(job, "RestartCnt") == "1"
    slurm("scancel", job)
    wait_until(lambda: not slurm.list_jobs())
    assert slurm.list_jobs("all") == slurm.list_jobs("CANCELLED") == [job]


def test_preempted_driver_submits_a_job_where_requeueing_is_forbidden(slurm, submit, tmp_path):
    job = submit(SLEEPING_PROGRAM, make_profile(directives="--no-requeue"))
    wait_until(lambda: count_starts(tmp_path) == 1)
    slurm("sbatch", "--partition=urgent", "--exclusive", "--nodes=3", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: count_starts(tmp_path) == 2)
    assert slurm.list_jobs("PREEMPTED") == [job]
    assert len(slurm.list_jobs()) == 1


def test_single_allocation_requeues_itself_before_its_wall_time(slurm, submit, wrap_command, tmp_path):
    wrap_command("sbatch", '[ -z "$SLURM_JOB_ID" ] && real "$@"')
    job = submit(SLEEPING_PROGRAM, make_profile(allocation="single", jobs=3, walltime=1))
    wait_until(lambda: count_starts(tmp_path) == 2, 180)
    assert slurm.list_jobs("all") == [job]
    assert f"wall time is nearly over; job {job} resumes" in (tmp_path / f"logs/driver-{job}.log").read_text()


@pytest.mark.parametrize("extra_settings", ["PreemptMode=CANCEL\nMinJobAge=2"], ids=["2 s"])
def test_job_that_is_purged_between_polls_is_replaced(slurm, wrap_command, open_test_cluster, notifications):
    gate = wrap_command("squeue", 'while [ -e gate ]; do sleep 0.2; done; real "$@"') / "gate"
    with open_test_cluster(make_profile(directives="--hold")) as cluster:
        gate.touch()
        try:
            (job,) = slurm.list_jobs()
            slurm("scancel", job)
            wait_until(lambda: not slurm.list_jobs("all"), 180)
        finally:
            gate.unlink()
        wait_until(slurm.list_jobs, on_poll=cluster.check_health)
    assert f"Worker job {job} left the queue; replacing it" in notifications


@pytest.fixture
def two_clusters(nodes, monkeypatch):
    """The clusters "home", which is the default, and "other". `--clusters` finds them in a real accounting database."""
    with ExitStack() as stack:
        munge_socket = stack.enter_context(start_munge(LOGIN_HOST))
        directory, (port, database_port) = stack.enter_context(create_daemon_directory()), find_free_ports(2)

        def start(program, *arguments, ready_text):
            stack.enter_context(start_daemon(LOGIN_HOST, program, *arguments, directory=directory))
            wait_until(lambda: ready_text in (directory / f"{program}-{LOGIN_HOST.name}.log").read_text(), 120)

        (directory / "data").mkdir()
        options = f"--datadir={directory}/data", f"--socket={directory}/database.sock", f"--port={database_port}"
        options += "--bind-address=127.0.0.1", "--skip-grant-tables", "--innodb-flush-log-at-trx-commit=0"
        start("mariadbd", "--no-defaults", *options, ready_text="ready for connections")
        (directory / "slurmdbd.conf").touch(mode=0o600)
        (directory / "slurmdbd.conf").write_text(
            SLURMDBD_CONF.format(
                munge_socket=munge_socket,
                port=port,
                user=getpass.getuser(),
                directory=directory,
                database_port=database_port,
            )
        )
        start("slurmdbd", "-D", ready_text=" started")

        settings = "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1\n"
        settings += f"AccountingStoragePort={port}\nAccountingStoragePass={munge_socket}\n"
        settings += "NodeName=DEFAULT CPUs=3 RealMemory=16000"
        home, other = (
            stack.enter_context(start_slurm(LOGIN_HOST, members, settings, cluster=name, munge_socket=munge_socket))
            for name, members in {"home": nodes[:1], "other": nodes[1:]}.items()
        )
        wait_until(lambda: home("sinfo", "--clusters=other", check=False))
        monkeypatch.setenv("SLURM_CONF", str(home.config_path))
        yield home, other


def test_jobs_on_another_cluster_are_tracked_and_cancelled(
    two_clusters, open_test_cluster, wait_for_result, notifications, submit, tmp_path
):
    home, other = two_clusters
    unrelated_jobs = [home("sbatch", "--parsable", "--hold", "--wrap=true") for _ in range(8)]  # With the same ids.
    with open_test_cluster(make_profile(jobs=3, cores=3, directives="--clusters=other")) as cluster:
        assert wait_for_result(cluster, cluster.client.submit(os.getenv, "SLURM_CLUSTER_NAME"), 300) == "other"
        job = other.list_jobs("RUNNING")[0]
        other("scancel", job)
        expected = f"Worker job {job} ended (CANCELLED); replacing it"
        wait_until(lambda: expected in notifications and len(other.list_jobs()) == 3, on_poll=cluster.check_health)
        assert other.list_jobs("PENDING")
    wait_until(lambda: not other.list_jobs())
    assert other.list_jobs("CANCELLED") == other.list_jobs("all")

    profile = make_profile(directives="--clusters=other")
    submit(SLEEPING_PROGRAM, profile)
    with pytest.raises(ClusterError, check=lambda error: error.code == "already_submitted") as raised:
        submit(SLEEPING_PROGRAM, profile)
    wait_until(lambda: count_starts(tmp_path) == 1)
    home(*str(raised.value).partition("to stop it: ")[2].split())
    wait_until(lambda: not other.list_jobs())
    assert home.list_jobs(name="") == unrelated_jobs
