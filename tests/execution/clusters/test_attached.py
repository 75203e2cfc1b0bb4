import json
import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from distributed import Client

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters import AttachedProfile, choose_profile
from voxfactor.execution.clusters.scheduler import create_credentials_directory, load_security


@pytest.fixture(scope="module")
def external_cluster(tmp_path_factory):
    """A scheduler with TLS from Dask's command line, a profile for it, and a function that starts workers."""
    directory = tmp_path_factory.mktemp("external_cluster")
    with ExitStack() as stack:
        credentials = stack.enter_context(create_credentials_directory(directory))
        shared_options = [f"--tls-{name}={credentials}/key.pem" for name in ("ca-file", "cert", "key")]
        shared_options += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard", "--protocol=tls"]
        shared_options += [f"--scheduler-file={directory}/scheduler.json"]

        def start(role, *options, **variables):
            command = [sys.executable, "-m", "dask", role, *shared_options, *options]
            process = subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.DEVNULL, cwd=directory)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port=0")
        start("worker", "--no-nanny", "--nthreads=3", OPENBLAS_NUM_THREADS="2")
        files = dict.fromkeys(("tls_ca_file", "tls_cert", "tls_key"), f"{credentials.name}/key.pem")
        (directory / "site.yaml").write_text(
            json.dumps({"kind": "attached", "scheduler_file": "scheduler.json"} | files)
        )
        admin_client = stack.enter_context(
            Client(
                scheduler_file=directory / "scheduler.json", security=load_security(credentials), set_as_default=False
            )
        )
        admin_client.wait_for_workers(1, timeout=60)
        yield SimpleNamespace(
            profile=choose_profile(directory / "site.yaml"),
            admin_client=admin_client,
            start=start,
            scheduler=scheduler,
        )


def test_device_without_a_gpu_worker_raises_error(external_cluster, open_test_cluster):
    profile = external_cluster.profile.model_copy(update={"device": "cuda"})
    with pytest.raises(ClusterError, match="--resources GPU=1"), open_test_cluster(profile):
        pass


def test_worker_that_cannot_open_the_audio_raises_error(external_cluster, open_test_cluster, tmp_path):
    with (
        pytest.raises(ClusterError, match=r"absent\.wav", check=lambda error: error.code == "audio_not_shared"),
        open_test_cluster(external_cluster.profile, audio_paths=[str(tmp_path / "absent.wav")]),
    ):
        pass


def test_workers_use_one_thread_only_during_the_run(external_cluster, open_test_cluster, wait_for_result):
    def get_thread_counts():
        import scipy.linalg  # noqa: F401
        import threadpoolctl

        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    before = external_cluster.admin_client.submit(get_thread_counts, pure=False).result()
    with open_test_cluster(external_cluster.profile) as cluster:
        assert cluster.count_threads() == 3
        assert wait_for_result(cluster, cluster.client.submit(get_thread_counts, pure=False)) == {1}
    assert external_cluster.admin_client.submit(get_thread_counts, pure=False).result() == before


def test_address_with_tls_needs_a_key(external_cluster, open_test_cluster):
    with (
        pytest.raises(ClusterError, check=lambda error: error.code == "missing_setting"),
        open_test_cluster(choose_profile(scheduler=external_cluster.admin_client.scheduler.address)),
    ):
        pass


def test_wrong_key_is_rejected(external_cluster, open_test_cluster, tmp_path):
    with create_credentials_directory(tmp_path) as credentials:
        files = dict.fromkeys(("tls_ca_file", "tls_cert", "tls_key"), credentials / "key.pem")
        profile = AttachedProfile(address=external_cluster.admin_client.scheduler.address, **files)
        with (
            pytest.raises(ClusterError, match="certificate", check=lambda error: error.code == "connection_failed"),
            open_test_cluster(profile),
        ):
            pass


def test_mistyped_scheduler_file_raises_without_waiting(open_test_cluster, tmp_path):
    profile = choose_profile(scheduler=str(tmp_path / "absent.json"))
    with pytest.raises(ClusterError, check=lambda error: error.code == "file_not_found"), open_test_cluster(profile):
        pass


def test_late_worker_with_another_version_ends_the_run(external_cluster, open_test_cluster, tmp_path, wait_until):
    (tmp_path / "soxr-0.1.dist-info").mkdir()
    (tmp_path / "soxr-0.1.dist-info/METADATA").write_text("Version: 0.1")
    with (
        pytest.raises(ClusterError, match=r"soxr is 0\.1 on", check=lambda error: error.code == "version_mismatch"),
        open_test_cluster(external_cluster.profile) as cluster,
    ):
        mismatched_worker = external_cluster.start("worker", "--no-nanny", "--nthreads=1", PYTHONPATH=str(tmp_path))
        wait_until(lambda: False, on_poll=cluster.check_health)
    mismatched_worker.kill()
    wait_until(lambda: len(external_cluster.admin_client.nthreads()) == 1)


def test_lost_scheduler_ends_the_run(external_cluster, open_test_cluster, wait_until):
    with (
        pytest.raises(ClusterError, check=lambda error: error.code == "scheduler_lost"),
        open_test_cluster(external_cluster.profile) as cluster,
    ):
        external_cluster.admin_client.close()
        external_cluster.scheduler.kill()
        wait_until(lambda: False, on_poll=cluster.check_health)
