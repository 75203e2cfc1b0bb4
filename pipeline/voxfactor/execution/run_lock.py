"""The lock that gives a run directory one driver. It needs neither file locks nor clocks that agree.

A driver holds the lock if its file `.lock.N` has the highest N. It creates that file exclusively, and rewrites it in
place as a heartbeat. A process on another host regards the holder as dead once it has watched the file stay unchanged
for HEARTBEAT_TIMEOUT_SECONDS. NFS revalidates a file when it is opened, so cached attributes cannot hide a heartbeat.
A holder that was only cut off or suspended finds its file removed at its next heartbeat, and stops.
"""

import errno
import logging
import os
import secrets
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from voxfactor.errors import StoreError

logger = logging.getLogger("voxfactor")

HEARTBEAT_INTERVAL_SECONDS = 2
HEARTBEAT_TIMEOUT_SECONDS = 60
_FILE_PREFIX = ".lock."
_POLL_INTERVAL_SECONDS = 0.25


class _Holder(BaseModel):
    """The first line of a lock file. The second line changes at each heartbeat."""

    token: str
    host: str
    process_namespace: str
    """Containers can share a host name, but not process ids."""
    process_id: int
    start_uptime: float
    """The process's start, in seconds since boot. It distinguishes processes that have had the same id."""
    slurm_job: str
    restart_count: int

    @classmethod
    def from_current_process(cls) -> Self:
        namespace_link, job_number = Path("/proc/self/ns/pid"), os.environ.get("SLURM_JOB_ID")
        return cls(
            token=secrets.token_hex(8),
            host=socket.gethostname(),
            process_namespace=str(namespace_link.readlink()) if namespace_link.is_symlink() else "",
            process_id=os.getpid(),
            start_uptime=_get_start_uptime(psutil.Process()),
            slurm_job=f"{os.environ.get('SLURM_CLUSTER_NAME')}:{job_number}" if job_number else "",
            restart_count=int(os.environ.get("SLURM_RESTART_COUNT", 0)),
        )

    def check_liveness(self) -> bool | None:
        """Return whether the holder is alive, or None if only its heartbeat can tell."""
        current = self.from_current_process()
        if self.slurm_job and self.slurm_job == current.slurm_job and self.restart_count < current.restart_count:
            return False  # SLURM has requeued the holder's job, and this process replaces it.
        if (self.host, self.process_namespace) != (current.host, current.process_namespace):
            return None
        try:
            process = psutil.Process(self.process_id)
            return process.status() != psutil.STATUS_ZOMBIE and abs(_get_start_uptime(process) - self.start_uptime) < 2
        except psutil.Error:  # Where /proc hides other users' processes, the holder may still exist.
            return None if psutil.pid_exists(self.process_id) else False


def _get_start_uptime(process: psutil.Process) -> float:
    return float(process.create_time() - psutil.boot_time())


class RunLock:
    """Acquires the lock of `run_directory`, or raises StoreError. The caller must call `send_heartbeat` regularly."""

    def __init__(self, run_directory: Path) -> None:
        self._run_directory = run_directory
        self._header = _Holder.from_current_process().model_dump_json().encode() + b"\n"
        self._is_lost = False
        try:
            run_directory.mkdir(parents=True, exist_ok=True)
            previous_files = _list_lock_files(run_directory)
            self._path = run_directory / f"{_FILE_PREFIX}{max(previous_files, default=0) + 1}"
            if previous_files and _is_holder_alive(previous_files[max(previous_files)], HEARTBEAT_TIMEOUT_SECONDS):
                raise self._make_locked_error()
            self._create_file(previous_files.values())
            for path in previous_files.values():
                path.unlink(missing_ok=True)
        except OSError as error:
            message = f"cannot write in this directory: {error.strerror}; choose another --out"
            raise StoreError("io_failure", run_directory, message) from None

    def _create_file(self, previous_paths: Iterable[Path]) -> None:
        try:
            with self._path.open("xb") as file:
                file.write(self._header)
        except FileExistsError:
            raise self._make_locked_error() from None
        except OSError:  # An empty file would make the next driver wait.
            self._path.unlink(missing_ok=True)
            raise
        # Numbers restart when the lock is released, so a concurrent driver may have chosen a different one.
        if set(_list_lock_files(self._run_directory).values()) - {self._path, *previous_paths}:
            self._path.unlink(missing_ok=True)
            raise self._make_locked_error()

    def _make_locked_error(self) -> StoreError:
        message = "another run is writing to this directory; wait for it, or choose another --out"
        return StoreError("run_locked", self._run_directory, message)

    def send_heartbeat(self) -> None:
        """Change the lock file, and note whether it has been removed. Other I/O errors may be temporary."""
        try:
            with self._path.open("r+b", buffering=0) as file:
                if file.read(len(self._header)) == self._header:
                    file.write(secrets.token_hex(8).encode())
                else:
                    self._is_lost = True
        except OSError as error:
            self._is_lost |= error.errno == errno.ENOENT

    def check_held(self) -> None:
        """Raise StoreError if a heartbeat has found that the lock is lost."""
        if self._is_lost:
            message = "another driver has taken over this directory, or it was removed, so this driver stops"
            raise StoreError("run_locked", self._run_directory, message)

    def close(self) -> None:
        """Remove the lock file, unless it belongs to another driver."""
        self.send_heartbeat()
        if not self._is_lost:
            with suppress(OSError):
                self._path.unlink()


def is_locked(run_directory: Path, timeout: float | None = None) -> bool:
    """Return whether a live driver holds the lock. One on another host has `timeout` seconds to send a heartbeat."""
    files = _list_lock_files(run_directory)
    return bool(files) and _is_holder_alive(files[max(files)], timeout or HEARTBEAT_TIMEOUT_SECONDS)


def remove_dead_local_locks(run_directory: Path) -> None:
    """Remove the lock files of this host's dead drivers, for which a driver on another host would have to wait."""
    for path in _list_lock_files(run_directory).values():
        if (holder := _parse_holder(_read_lock_file(path) or b"")) and holder.check_liveness() is False:
            path.unlink(missing_ok=True)


def _list_lock_files(run_directory: Path) -> dict[int, Path]:
    paths = run_directory.glob(f"{_FILE_PREFIX}*")
    return {int(path.suffix[1:]): path for path in paths if path.suffix[1:].isdecimal()}


def _read_lock_file(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _parse_holder(content: bytes) -> _Holder | None:
    try:
        return _Holder.model_validate_json(content.partition(b"\n")[0])
    except ValidationError:  # Its creator has not written it yet, or died first.
        return None


def _is_holder_alive(path: Path, timeout: float) -> bool:
    if (initial_content := _read_lock_file(path)) is None:
        return False
    holder = _parse_holder(initial_content)
    if holder and (is_alive := holder.check_liveness()) is not None:
        return is_alive
    poll_count = round(timeout / _POLL_INTERVAL_SECONDS)
    for poll_index in range(poll_count):
        if poll_index * _POLL_INTERVAL_SECONDS == 5 * HEARTBEAT_INTERVAL_SECONDS:
            host = holder.host if holder else "another host"
            logger.warning("Waiting up to %g s to confirm that the run's driver on %s is dead", timeout, host)
        time.sleep(_POLL_INTERVAL_SECONDS)
        if (content := _read_lock_file(path)) != initial_content:
            return content is not None
    return False
