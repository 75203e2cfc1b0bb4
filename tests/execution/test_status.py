import errno
import fcntl
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

import voxfactor
from voxfactor.errors import StoreError
from voxfactor.execution import run_lock, status
from voxfactor.execution.run_lock import RunLock
from voxfactor.execution.status import open_status_writer, read_status


def raises_code(code):
    return pytest.raises(StoreError, check=lambda error: error.code == code)


@pytest.fixture
def move_to_another_host(monkeypatch):
    """A function after whose call existing locks belong to another host. A timeout shortens the wait for heartbeats."""
    monkeypatch.setattr(status, "HEARTBEAT_INTERVAL_SECONDS", 0.1)

    def move(heartbeat_timeout=60):
        monkeypatch.setattr(socket, "gethostname", lambda: "another-host")
        monkeypatch.setattr(run_lock, "HEARTBEAT_TIMEOUT_SECONDS", heartbeat_timeout)

    return move


def test_run_directory_is_locked_until_the_run_ends(tmp_path):
    with open_status_writer(tmp_path), raises_code("run_locked"), open_status_writer(tmp_path):
        pass
    with open_status_writer(tmp_path):
        assert read_status(tmp_path).state == "running"


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_second_host_is_refused_on_a_file_system_without_locks(
    tmp_path, monkeypatch, move_to_another_host, error_number
):
    def raise_unsupported(descriptor, operation):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with open_status_writer(tmp_path):
        move_to_another_host()
        with raises_code("run_locked"), open_status_writer(tmp_path):
            pass
    assert read_status(tmp_path).state == "finished"


def test_one_of_several_drivers_replaces_a_dead_one(tmp_path, move_to_another_host):
    def try_to_lock(_):
        with suppress(StoreError):
            return RunLock(tmp_path)

    RunLock(tmp_path)
    move_to_another_host(heartbeat_timeout=0.5)
    with ThreadPoolExecutor(8) as pool:
        assert len(list(filter(None, pool.map(try_to_lock, range(8))))) == 1


def test_requeued_job_replaces_its_earlier_driver_which_then_stops(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "17")
    with ExitStack() as successor_stack:
        with raises_code("run_locked"), open_status_writer(tmp_path) as first_writer:
            monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
            successor_stack.enter_context(open_status_writer(tmp_path))
            first_writer.save()
        assert read_status(tmp_path).state == "running"
        assert run_lock.is_locked(tmp_path)


def test_live_run_is_not_shown_as_killed_on_a_host_whose_clock_is_ahead(tmp_path, monkeypatch, move_to_another_host):
    with open_status_writer(tmp_path) as writer:
        move_to_another_host()
        monkeypatch.setattr(status, "HEARTBEAT_INTERVAL_SECONDS", 2)
        monkeypatch.setattr(status, "time", SimpleNamespace(time=lambda: time.time() - 600))
        writer.save()
        monkeypatch.setattr(status, "time", time)
        assert read_status(tmp_path).state == "running"


def test_dead_run_on_another_host_is_shown_as_killed(tmp_path, move_to_another_host):
    writer = status.StatusWriter(tmp_path, RunLock(tmp_path))
    (tmp_path / "status.json").write_text(writer.status.model_dump_json())
    move_to_another_host()
    assert read_status(tmp_path).state == "killed"


def test_clean_spares_a_live_run_whose_status_file_is_out_of_date(study, move_to_another_host):
    lock, plan = RunLock(study.out), voxfactor.clean(study.out, features=True)
    move_to_another_host()
    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(plan.remove)
        while not removal.done():
            lock.send_heartbeat()
            time.sleep(0.05)
    with raises_code("run_in_progress"):
        removal.result()
    assert plan.files and all(path.exists() for path in plan.files)


def test_clean_spares_a_new_partial_file_on_a_host_whose_clock_is_ahead(study, monkeypatch):
    partial_path = study.store / "ubm" / f".{'0' * 32}.zip.0123456789ab.partial"
    partial_path.touch()
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9 + 7200)
    assert partial_path not in voxfactor.clean(study.store).files
    os.utime(partial_path, (0, 0))
    assert partial_path in voxfactor.clean(study.store).files
