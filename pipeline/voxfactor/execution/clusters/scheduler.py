"""The Dask scheduler that runs on a thread of the driver, and the TLS credentials that protect it."""

import asyncio
import getpass
import os
import shutil
import socket
import tempfile
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import dask
from distributed import Client, Scheduler, SchedulerPlugin, Security
from tornado.ioloop import IOLoop

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters.base import CREDENTIALS_PREFIX, ClusterContext
from voxfactor.execution.clusters.dashboard import DashboardRouter
from voxfactor.execution.clusters.environment import CONNECTION_TIMEOUT_SECONDS, LOGIN_NODE_VARIABLE, get_dask_config
from voxfactor.execution.secret_urls import generate_secret

ResultT = TypeVar("ResultT")

LOOPBACK = "127.0.0.1"
ALL_INTERFACES = "0.0.0.0"
KEY_FILE = "key.pem"
_X509_V_FLAG_NO_CHECK_TIME = 0x200000  # An OpenSSL flag that the `ssl` module does not name.


class EmbeddedScheduler:
    """A scheduler that listens on `host` with mutual TLS, with its client and a dashboard on loopback."""

    def __init__(
        self,
        host: str,
        credentials_directory: Path,
        context: ClusterContext,
        exit_stack: ExitStack,
        connection_timeout: int = CONNECTION_TIMEOUT_SECONDS,
    ) -> None:
        config = get_dask_config(is_profiling=context.is_profiling, connection_timeout=connection_timeout)
        exit_stack.enter_context(dask.config.set(config))
        security = load_security(credentials_directory)
        loop = exit_stack.enter_context(_start_event_loop())
        self.worker_tracker = WorkerTracker()
        secret = generate_secret()

        async def start_scheduler() -> Scheduler:
            scheduler = _QueueingScheduler(
                host=host,
                protocol="tls",
                security=security,
                dashboard=False,
                dashboard_address=f"{LOOPBACK}:8787",
                plugins=[self.worker_tracker],
                local_directory=str(credentials_directory),
            )
            # The port is already open, but the event loop accepts no connection before the first `await`.
            scheduler.http_server.request_callback = DashboardRouter(scheduler, secret)
            return await scheduler

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port 8787 is already in use")  # Dask chooses a free port.
            warnings.filterwarnings("ignore", "Couldn't detect a suitable IP")  # Workers connect by host name.
            scheduler = _run_coroutine(loop, start_scheduler)
        exit_stack.callback(_run_coroutine, loop, scheduler.close)
        self.port: int = scheduler.port
        address = f"tls://{LOOPBACK if host == ALL_INTERFACES else host}:{self.port}"
        self.client = Client(address, security=security, loop=loop)
        exit_stack.callback(self.client.close)

        http_port = scheduler.http_server.port
        self.dashboard = f"http://{LOOPBACK}:{http_port}/{secret}/status"
        context.notify(f"Dashboard: {self.dashboard} (from another machine, first: {_format_ssh_command(http_port)})")


@contextmanager
def _start_event_loop() -> Iterator[IOLoop]:
    """Yield an event loop that runs on a new thread."""
    started: Future[tuple[IOLoop, asyncio.Event]] = Future()

    async def run_until_stopped() -> None:
        stop_event = asyncio.Event()
        started.set_result((IOLoop.current(), stop_event))
        await stop_event.wait()

    thread = threading.Thread(target=asyncio.run, args=[run_until_stopped()], name="scheduler", daemon=True)
    thread.start()
    loop, stop_event = started.result()
    try:
        yield loop
    finally:
        loop.add_callback(stop_event.set)
        thread.join(timeout=10)


def _run_coroutine(loop: Any, function: Callable[[], Coroutine[Any, Any, ResultT]]) -> ResultT:
    return asyncio.run_coroutine_threadsafe(function(), loop.asyncio_loop).result()


class WorkerTracker(SchedulerPlugin):
    """Counters that the scheduler's thread updates, so that the driver's thread can read them without an RPC."""

    def __init__(self) -> None:
        self.worker_counts: dict[str, int] = {}  # By node name, for every node that has ever connected.
        self.finished_task_count = 0

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._count_workers(scheduler)

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self._count_workers(scheduler)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self.finished_task_count += finish == "memory"

    def _count_workers(self, scheduler: Scheduler) -> None:
        current_counts = Counter(str(worker.name).partition("-")[0] for worker in scheduler.workers.values())
        self.worker_counts = dict.fromkeys(self.worker_counts, 0) | current_counts


class _QueueingScheduler(Scheduler):
    """Queues every task without dependencies until a worker is free.

    Dask assigns small groups of tasks in advance, which can leave one worker idle while another has two tasks.
    """

    def is_rootish(self, ts: Any) -> bool:
        is_restricted = ts.worker_restrictions or ts.resource_restrictions  # The queue ignores restrictions.
        return not (ts.dependencies or is_restricted) or super().is_rootish(ts)


def _format_ssh_command(port: int) -> str:
    user, host = getpass.getuser(), socket.gethostname()
    login_host = os.environ.get(LOGIN_NODE_VARIABLE, host)
    jump_option = f"-J {user}@{login_host} " if login_host != host else ""
    return f"ssh -N -L {port}:{LOOPBACK}:{port} {jump_option}{user}@{host}"


@contextmanager
def create_credentials_directory(parent: Path | None) -> Iterator[Path]:
    """Yield a new directory with mode 0700 that contains a new TLS key. `parent` defaults to the system's TMPDIR."""
    directory = Path(tempfile.mkdtemp(prefix=CREDENTIALS_PREFIX, dir=parent))
    try:
        if directory.stat().st_mode & 0o077:
            raise ClusterError(
                "insecure_file_system",
                directory.parent,
                "this file system cannot keep a directory private, and anyone who reads the run's TLS key can run "
                "code as you; put the run on a file system with Unix permissions",
            )
        credentials = Security.temporary().get_tls_config_for_role("scheduler")
        (directory / KEY_FILE).touch(mode=0o600)
        (directory / KEY_FILE).write_text(credentials["key"] + credentials["cert"])
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_stale_credentials(parent: Path) -> None:
    """Remove the credentials of drivers that were killed before a worker, which would have removed them, started."""
    for directory in parent.glob(f"{CREDENTIALS_PREFIX}*"):
        shutil.rmtree(directory, ignore_errors=True)


def load_security(credentials_directory: Path) -> Security:
    """Return a mutual TLS configuration that accepts only peers with the key in `credentials_directory`."""
    path = str(credentials_directory / KEY_FILE)
    files = {f"tls_{role}_{item}": path for role in ("client", "scheduler", "worker") for item in ("cert", "key")}
    return _ClockIndependentSecurity(require_encryption=True, tls_ca_file=path, tls_ciphers=None, **files)


class _ClockIndependentSecurity(Security):
    """Ignores the certificate's validity period, which starts at its creation: a node's clock may be behind.

    The period is not needed, since only one run trusts the certificate.
    """

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _disable_time_check(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _disable_time_check(super().get_listen_args(role))


def _disable_time_check(tls_arguments: dict[str, Any]) -> dict[str, Any]:
    tls_arguments["ssl_context"].verify_flags |= _X509_V_FLAG_NO_CHECK_TIME
    return tls_arguments
