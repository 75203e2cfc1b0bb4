import os
import signal
import socket
import time

import psutil
import pytest

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters import SlurmProfile
from voxfactor.execution.clusters.slurm_commands import JobQueue, RetryPolicy
from voxfactor.execution.status import open_status_writer, read_status

pytestmark = pytest.mark.slurm


def make_profile(**changes):
    return SlurmProfile(**{"jobs": 1, "cores": 1, "memory": "1G", "interface": "lo", "poll_interval": 0.5} | changes)


def test_job_gets_what_the_profile_requests(slurm, open_test_cluster, wait_for_result, tmp_path, classify_ports):
    logs = tmp_path / 'it\'s "100%j" #1 $(touch run); `x`'
    profile = make_profile(
        cores=2,
        walltime="1-2",
        partition="main",
        account="speech",
        setup=[f"export NODE_DISK='{tmp_path}/node disk' OPENBLAS_NUM_THREADS=2"],
        scratch="$NODE_DISK/scratch",
        directives=["--comment='a b'"],
    )
    with open_test_cluster(profile, logs=logs) as cluster:
        environment = wait_for_result(cluster, cluster.client.submit(lambda: dict(os.environ)))
        cluster.client.wait_for_workers(2, timeout=30)
        (job,) = slurm.list_jobs()
        assert slurm("squeue", "-h", "-j", job, "-o", "%P|%a|%c|%m|%l|%k") == "main|speech|2|2G|1-02:00:00|a b"
        assert environment["OPENBLAS_NUM_THREADS"] == "1"
        assert environment["TMPDIR"].startswith(f"{tmp_path}/node disk/scratch/")

        ports = classify_ports([psutil.Process(), *slurm.list_processes(job)])
        assert {address.ip for address in ports["plain"]} == {"127.0.0.1"}
        addresses = {f"tls://{address.ip}:{address.port}" for address in ports["tls"]}
        assert addresses == {cluster.client.scheduler.address, *cluster.client.nthreads()}
    assert {path.name for path in logs.iterdir()} == {"scheduler.log", f"worker-{job}.log"}
    assert not list((tmp_path / "store").iterdir())


def test_cancelled_job_is_replaced_and_its_task_finishes(
    slurm, open_test_cluster, wait_for_result, notifications, tmp_path, wait_until
):
    def hang_on_first_attempt():
        if not (tmp_path / "busy").exists():
            (tmp_path / "busy").touch()
            time.sleep(600)
        return os.environ["SLURM_JOB_ID"]

    (tmp_path / "logs/.voxfactor-keys-of-a-killed-driver").mkdir(parents=True)
    with open_test_cluster(make_profile()) as cluster:
        future = cluster.client.submit(hang_on_first_attempt)
        wait_until((tmp_path / "busy").exists, on_poll=cluster.check_health)
        (first,) = slurm.list_jobs()
        slurm("scancel", first)
        assert int(wait_for_result(cluster, future)) > int(first)
    assert f"Worker job {first} ended (CANCELLED); replacing it" in notifications
    assert not list(tmp_path.glob("logs/.*"))


def test_waiting_is_shown_with_its_reason_and_the_queue_is_capped(slurm, open_test_cluster, notifications, wait_until):
    with open_test_cluster(make_profile(jobs=5, max_queued=2, directives="--begin=now+3600")) as cluster:
        wait_until(lambda: notifications[-1].endswith("queue: 2 for BeginTime"), on_poll=cluster.check_health)
        assert len(slurm.list_jobs()) == 2
    assert not slurm.list_jobs()


def test_jobs_that_are_always_lost_are_not_replaced_indefinitely(slurm, open_test_cluster, wait_for_result):
    profile = make_profile(setup=['scancel "$SLURM_JOB_ID"', "sleep 60"])
    with (
        pytest.raises(ClusterError, match="the last 5 jobs", check=lambda error: error.code == "no_progress"),
        open_test_cluster(profile) as cluster,
    ):
        wait_for_result(cluster, cluster.client.submit(abs, -1))


FAULTS = {
    "dies": ("echo no such module; exit 3", r"ended \(FAILED\) before its workers connected.*no such module"),
    "hangs": ("echo loading; sleep 600", r'has not connected in 5 s \("start_timeout"\).*loading'),
    "sees another store": (
        "mv {directory}/store {directory}/shared; mkdir {directory}/store",
        "cannot access the store",
    ),
    "has another version": (
        "mkdir -p {directory}/old/soxr-0.1.dist-info; "
        "echo 'Version: 0.1' > {directory}/old/soxr-0.1.dist-info/METADATA; "
        "export PYTHONPATH={directory}/old:$PYTHONPATH",
        r"soxr is 0\.1 on \S+ but \S+ on the driver",
    ),
    "finds the port closed": (
        """sed -i 's/"port": [0-9]*/"port": {closed}/' {directory}/logs/.voxfactor-keys-*/workers.json""",
        r"cannot reach the scheduler at tls://127\.0\.0\.1",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_job_that_cannot_serve_ends_the_run_with_the_cause_and_its_log(
    slurm, open_test_cluster, wait_for_result, tmp_path, fault
):
    line, cause = FAULTS[fault]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        setup = line.format(directory=tmp_path, closed=closed.getsockname()[1])
        profile = make_profile(setup=setup, start_timeout=5 if fault == "hangs" else 60)
        with pytest.raises(ClusterError, match=f"(?s){cause}") as raised, open_test_cluster(profile) as cluster:
            wait_for_result(cluster, cluster.client.submit(abs, -1))
    assert f"{tmp_path}/logs/worker-" in str(raised.value)


def test_rejected_job_ends_the_run_at_once_unless_the_option_is_omitted(slurm, open_test_cluster, wait_for_result):
    with (
        pytest.raises(ClusterError, match="Memory", check=lambda error: error.code == "slurm_failure"),
        open_test_cluster(make_profile(memory="1T")),
    ):
        pass
    with open_test_cluster(make_profile(memory="1T", omit_directives="--mem")) as cluster:
        assert wait_for_result(cluster, cluster.client.submit(abs, -1)) == 1


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_stopped_driver_leaves_only_other_jobs(slurm, start_driver, signal_number, tmp_path, wait_until):
    unrelated_job = slurm("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600")
    driver = start_driver(make_profile(jobs=2, cores=2))
    assert slurm.list_jobs("PENDING")

    os.killpg(driver.pid, signal_number)
    _, stderr = driver.communicate(timeout=30)

    assert stderr == b""
    wait_until(lambda: slurm.list_jobs(name="") == [unrelated_job], 30)
    assert not list(tmp_path.glob("logs/.*")) + list(tmp_path.glob("store/.*"))


def read_driver_logs(directory):
    return [
        path.read_text() for path in sorted(directory.glob("logs/driver-*.log"), key=lambda log: log.stat().st_mtime)
    ]


def test_failing_driver_is_not_resubmitted(slurm, submit, tmp_path, wait_until):
    job = submit("raise SystemExit('it\\'s $HOME')", make_profile())
    wait_until(lambda: not slurm.list_jobs())
    assert job in slurm.list_jobs("FAILED")
    assert read_driver_logs(tmp_path) == ["it's $HOME\n"]


def test_killed_drivers_that_store_no_block_are_not_replaced_indefinitely(slurm, submit, tmp_path, wait_until):
    with open_status_writer(tmp_path):
        pass
    submit("import os; os.kill(os.getpid(), 9)", make_profile())
    wait_until(lambda: not slurm.list_jobs())
    assert read_status(tmp_path).successor in slurm.list_jobs("FAILED")
    *earlier, last = read_driver_logs(tmp_path)
    assert len(earlier) == 2 and all("killed by signal 9" in log for log in earlier)
    assert "3 consecutive driver jobs have stored no block" in last


def test_run_is_queued_only_once_and_ends_when_cancelled(slurm, submit, tmp_path, wait_until):
    job = submit("import time; print('started', flush=True); time.sleep(600)", make_profile())
    with pytest.raises(ClusterError, match=f"job {job}", check=lambda error: error.code == "already_submitted"):
        submit("pass", make_profile())
    wait_until(lambda: read_driver_logs(tmp_path) == ["started\n"])
    slurm("scancel", job)
    wait_until(lambda: not slurm.list_jobs())
    assert len(read_driver_logs(tmp_path)) == 1
    assert slurm.get_job_field(job, "State") == "CANCELLED"


SOCKET_TIMEOUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
FAIL_FIRST_CALL = f'if mkdir "$0.called" 2>/dev/null; then {{}}; {SOCKET_TIMEOUT}; fi'
SBATCH_FAULTS = {
    "request is lost": FAIL_FIRST_CALL.format(":") + '; real "$@"',
    "reply is lost": FAIL_FIRST_CALL.format('real "$@"') + '; real "$@"',
    "request is delayed": FAIL_FIRST_CALL.format("cat >script") + '; real "$@" <script >/dev/null; real "$@"',
}


@pytest.mark.parametrize("fault", SBATCH_FAULTS)
def test_retried_sbatch_leaves_one_job(slurm, wrap_command, notifications, fault):
    wrap_command("sbatch", SBATCH_FAULTS[fault])
    queue = JobQueue("voxfactor-retried", "", RetryPolicy(60, notifications.append))
    job = queue.submit("#!/bin/sh\n#SBATCH --hold\n")
    assert slurm.list_jobs() == [job.number]
    assert notifications == ["sbatch failed: error: Socket timed out on send/recv operation; retrying"]


SQUEUE_FAULTS = {
    "fails once": FAIL_FIRST_CALL.format(":") + '; real "$@"',
    "has no time left": """real "$@" | sed -E 's/[|][0-9]+(:[0-9]+)+[|]/|INVALID|/'""",
    "omits the job": 'real "$@" | sed "/^$SLURM_JOB_ID|/d"',
}


@pytest.mark.parametrize("fault", SQUEUE_FAULTS)
def test_driver_job_survives_failing_commands(slurm, wrap_command, submit, tmp_path, wait_until, monkeypatch, fault):
    monkeypatch.setenv("SLURM_RESTART_COUNT", "2")  # As when a requeued job submits its successor.
    for name, script in {"squeue": SQUEUE_FAULTS[fault], "sbatch": SBATCH_FAULTS["reply is lost"]}.items():
        wrap_command(name, f'[ -z "$SLURM_JOB_ID" ] && {{ real "$@"; exit; }}\n{script}')
    marker = tmp_path / "killed"
    program = f"import os; os.path.exists('{marker}') or (os.mkdir('{marker}'), os.kill(os.getpid(), 9)); print('done')"
    first_job = submit(program, make_profile())
    wait_until(lambda: not slurm.list_jobs())
    first_log, second_log = read_driver_logs(tmp_path)
    assert f"killed by signal 9; job {int(first_job) + 1} resumes the run" in first_log
    assert second_log == "done\n"


def test_profile_overrides_inherited_sbatch_variables(slurm, open_test_cluster, wait_for_result, tmp_path, monkeypatch):
    inherited = {"ACCOUNT": "other", "PARTITION": "urgent", "TIMELIMIT": "7", "MEM_PER_CPU": "3G", "EXPORT": "NONE"}
    inherited |= {"OUTPUT": f"{tmp_path}/other.out", "ERROR": f"{tmp_path}/other.err", "NETWORK": "unstated"}
    for name, value in inherited.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    monkeypatch.setenv("CORPUS", "exported")
    profile = make_profile(account="speech", partition="main", walltime=30, setup="echo logged >&2")
    with open_test_cluster(profile) as cluster:
        assert wait_for_result(cluster, cluster.client.submit(os.getenv, "CORPUS")) == "exported"
        (job,) = slurm.list_jobs()
        assert slurm("squeue", "-h", "-j", job, "-o", "%a|%P|%l|%m") == "speech|main|30:00|1G"
        assert slurm.get_job_field(job, "Network") == "unstated"
    assert (tmp_path / f"logs/worker-{job}.log").read_text().startswith("logged\n")
    assert not list(tmp_path.glob("other.*"))
