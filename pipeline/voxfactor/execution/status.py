"""The state of a run, in status.json and run.log, which any process can read while the run is in progress."""

import datetime
import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from voxfactor.errors import StoreError
from voxfactor.execution.plan import Step, TaskResult
from voxfactor.execution.run_lock import (
    HEARTBEAT_INTERVAL_SECONDS,
    HEARTBEAT_TIMEOUT_SECONDS,
    RunLock,
    is_locked,
    remove_dead_local_locks,
)
from voxfactor.execution.secret_urls import redact_secrets, write_private_file
from voxfactor.files import write_text_atomically

STATUS_FILE = "status.json"
DASHBOARD_URL_FILE = ".dashboard-url"


class StepGroup(BaseModel):
    """The progress of the steps that have one `Step.group_name`. Field names are part of the stored format."""

    steps: int = 0
    done: int = 0
    cpu_seconds: float = 0
    """The CPU time of the steps that this run computed, summed over its restarts."""
    objectives: dict[int, float] = {}
    """The objective of each EM iteration, by iteration number."""


class RunStatus(BaseModel):
    """The contents of status.json. Field names are part of the stored format, and times are Unix timestamps."""

    state: Literal["running", "finished", "failed", "stopped", "killed"] = "running"
    host: str = ""
    process: int = 0
    started: float = 0
    updated: float = 0
    dashboard: str | None = None
    """The URL. Its secret is redacted in status.json, and `read_status` restores it for the run's owner."""
    activities: dict[str, StepGroup] = {}
    """The step groups, by name."""
    failures: list[str] = []
    """The failures since the run last started, including those that it recovered from."""
    successor: str | None = None
    """The id of the SLURM job that was queued to resume the run, if it has stopped or was killed."""


def read_status(run_directory: Path) -> RunStatus:
    """Return a run's status. The state is "killed" if the driver has exited or its heartbeat has stopped."""
    status = _load_status(run_directory)
    has_exited = status.host == socket.gethostname() and not _is_process_alive(status.process)
    seems_dead = has_exited or time.time() - status.updated > HEARTBEAT_TIMEOUT_SECONDS
    # This host's clock may be ahead of the driver's, or its copy of status.json out of date.
    if status.state == "running" and seems_dead and not is_locked(run_directory, 3 * HEARTBEAT_INTERVAL_SECONDS):
        status.state = "killed"
    with suppress(OSError):
        url = (run_directory / DASHBOARD_URL_FILE).read_text(encoding="utf-8")
        if redact_secrets(url) == status.dashboard:
            status.dashboard = url
    return status


def _load_status(run_directory: Path) -> RunStatus:
    try:
        return RunStatus.model_validate_json((run_directory / STATUS_FILE).read_bytes())
    except (OSError, ValidationError) as error:
        raise StoreError(
            "file_not_found" if isinstance(error, OSError) else "corrupt_file",
            run_directory,
            f"contains no readable {STATUS_FILE}; specify the output directory of `voxfactor run`",
        ) from None


def record_next_job(run_directory: Path, job_id: str) -> None:
    """Record the job that resumes a run whose driver has exited. Do nothing if the driver wrote no status."""
    with suppress(StoreError, OSError):
        remove_dead_local_locks(run_directory)
        status = read_status(run_directory)
        status.successor = job_id
        _write_status(run_directory, status)


def _write_status(run_directory: Path, status: RunStatus) -> None:
    write_text_atomically(run_directory / STATUS_FILE, redact_secrets(status.model_dump_json()))


def _is_process_alive(process_id: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


class StatusWriter:
    """Maintains a run's status.json and run.log. Write failures are ignored, since block writes report them."""

    def __init__(self, run_directory: Path, run_lock: RunLock) -> None:
        self.run_directory, self._run_lock = run_directory, run_lock
        self.status = RunStatus(host=socket.gethostname(), process=os.getpid(), started=time.time())
        self._lock = threading.Lock()
        self._saved_dashboard_url: str | None = None
        with suppress(StoreError):
            self.status.activities = _load_status(run_directory).activities

    def register_steps(self, steps: Iterable[Step], missing_steps: Iterable[Step]) -> None:
        """Count all `steps` except `missing_steps` as completed, and read their EM objectives from the store."""
        missing_blocks, groups = {step.block for step in missing_steps}, dict[str, StepGroup]()
        for step in steps:
            group = groups.setdefault(step.group_name, StepGroup())
            group.steps += 1
            if step.block not in missing_blocks:
                group.done += 1
                if step.iteration is not None:
                    group.objectives[step.iteration] = step.block.read_attributes()["objective"]
        with self._lock:
            for name, previous_group in self.status.activities.items():
                if name in groups and groups[name].done:
                    groups[name].cpu_seconds = previous_group.cpu_seconds
            self.status.activities = groups

    def record_step(self, step: Step, result: TaskResult) -> StepGroup:
        """Count a completed step, and return its updated group. Raise StoreError if the run's lock is lost."""
        self._run_lock.check_held()
        with self._lock:
            group = self.status.activities[step.group_name]
            group.done += 1
            group.cpu_seconds += result.cpu_seconds
            if step.iteration is not None:
                group.objectives[step.iteration] = result.value
        return group

    def record_failure(self, message: str) -> None:
        """Append `message` to the status's failures and to run.log."""
        self.status.failures.append(message)
        self.log(message)

    def log(self, message: str) -> None:
        """Append `message` to run.log, with a timestamp and with secrets redacted."""
        timestamp = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        with suppress(OSError), (self.run_directory / "run.log").open("a", encoding="utf-8") as log_file:
            log_file.write(f"{timestamp} {redact_secrets(message)}\n")

    def save(self) -> None:
        """Write status.json with the current time as its heartbeat. Raise StoreError if the run's lock is lost."""
        self._run_lock.send_heartbeat()
        self._run_lock.check_held()
        with self._lock, suppress(StoreError):
            self.status.updated = time.time()
            with suppress(OSError):
                self._save_dashboard_url()
            _write_status(self.run_directory, self.status)

    def _save_dashboard_url(self) -> None:
        path = self.run_directory / DASHBOARD_URL_FILE
        url = self.status.dashboard if self.status.state == "running" else None
        if url is None:
            path.unlink(missing_ok=True)
        elif url != self._saved_dashboard_url:
            write_private_file(path, url)
        self._saved_dashboard_url = url


@contextmanager
def open_status_writer(run_directory: Path) -> Iterator[StatusWriter]:
    """Lock `run_directory`, save its status periodically, and record the final state when the `with` block exits."""
    with closing(RunLock(run_directory)) as run_lock:
        writer, stop_event = StatusWriter(run_directory, run_lock), threading.Event()

        def send_heartbeats() -> None:
            with suppress(StoreError):
                while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
                    writer.save()

        writer.save()
        threading.Thread(target=send_heartbeats, daemon=True).start()
        try:
            yield writer
            writer.status.state = "finished"
        except KeyboardInterrupt:
            writer.status.state = "stopped"
            raise
        except Exception as error:
            writer.status.state = "failed"
            writer.record_failure(str(error) or repr(error))
            raise
        finally:
            stop_event.set()
            writer.log(writer.status.state)
            with suppress(StoreError):  # The status now belongs to another driver.
                writer.save()
