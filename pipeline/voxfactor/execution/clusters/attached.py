"""An existing Dask cluster, which voxfactor neither starts nor stops."""

import json
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from distributed import Client, Security, Worker, WorkerPlugin

from voxfactor.devices import check_device
from voxfactor.errors import ClusterError
from voxfactor.execution.clusters.base import GPU_RESOURCE, ClusterContext
from voxfactor.execution.clusters.environment import (
    check_worker_environment,
    create_store_marker,
    extend_search_path,
    get_environment_versions,
    get_search_path,
)
from voxfactor.execution.clusters.profiles import AttachedProfile

CONNECT_TIMEOUT_SECONDS = 15
POLL_INTERVAL_SECONDS = 5


class AttachedCluster:
    """Checks each worker when it joins, and limits it to one BLAS thread for the duration of the run."""

    def __init__(self, profile: AttachedProfile, context: ClusterContext, exit_stack: ExitStack) -> None:
        self._notify = context.notify
        self.device = profile.device
        self._address = profile.address or _read_address(profile.scheduler_file)  # type: ignore[arg-type]
        self._audio_paths = context.audio_paths
        self._store_marker = exit_stack.enter_context(create_store_marker(context.store_directory))
        self._versions = get_environment_versions()
        self.client = _connect_client(self._address, profile)
        exit_stack.callback(self.client.close)
        self.dashboard: str | None = self.client.dashboard_link
        self._notify(f"Dashboard: {self.dashboard}")
        if not self.client.scheduler.address.startswith("tls://"):
            self._notify(f"{self._address} does not use TLS: anyone who can connect to it can run code on its workers")

        self._thread_counts: dict[str, int] | None = None
        self._poll_workers()
        if self.device != "cpu":
            self._check_gpu_workers()
        plugin_name = f"voxfactor{self._store_marker.name}"
        try:
            self.client.register_plugin(_SingleThreadPlugin(get_search_path()), name=plugin_name)
        except ImportError as error:
            message = f"{error}; start the scheduler from the driver's environment"
            raise ClusterError("missing_dependency", self._address, message) from None
        exit_stack.callback(self._remove_plugin, plugin_name)

    def count_threads(self) -> int:
        """Return the number of worker threads at the last poll, and at least 1."""
        return max(1, sum((self._thread_counts or {}).values()))

    def check_health(self) -> None:
        """Raise ClusterError if the scheduler is unreachable, or if a new worker has the wrong environment."""
        if self.client.status != "running":
            message = "lost the connection to the scheduler; restart it, and run the same command to resume"
            raise ClusterError("scheduler_lost", self._address, message)
        if time.monotonic() - self._last_poll_time > POLL_INTERVAL_SECONDS:
            with suppress(OSError):  # If the scheduler has exited, the next call sees it in the client's status.
                self._poll_workers()

    def _poll_workers(self) -> None:
        self._last_poll_time = time.monotonic()
        thread_counts = self.client.nthreads()
        if not thread_counts and self._thread_counts != {}:
            self._notify(f"Waiting for workers to join {self._address}")
        if new_workers := [worker for worker in thread_counts if worker not in (self._thread_counts or {})]:
            self._check_workers(new_workers)
        self._thread_counts = thread_counts

    def _check_workers(self, workers: list[str]) -> None:
        try:
            arguments = self._store_marker, self._versions, self._audio_paths
            results = self.client.run(check_worker_environment, *arguments, workers=workers, on_error="return")
        except ImportError as error:
            results = {workers[0]: error}
        for worker, result in results.items():
            if isinstance(result, ImportError):
                message = f"{result}; start the workers from the driver's environment"
                raise ClusterError("missing_dependency", f"worker {worker}", message)
            if isinstance(result, ClusterError):
                raise result.prefix_location(f"worker {worker}")

    def _check_gpu_workers(self) -> None:
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        gpu_workers = [address for address, worker in workers.items() if worker["resources"].get(GPU_RESOURCE, 0) >= 1]
        if not gpu_workers:
            message = f"no worker has a GPU; start one with `--resources {GPU_RESOURCE}=1`, or pass --device cpu"
            raise ClusterError("device_unavailable", self._address, message)
        self.client.run(check_device, self.device, workers=gpu_workers)

    def _remove_plugin(self, plugin_name: str) -> None:
        if self.client.status == "running":
            with suppress(OSError):
                self.client.unregister_worker_plugin(plugin_name)


class _SingleThreadPlugin(WorkerPlugin):
    """Limits a worker to one BLAS thread before its first task, and restores the limit when its last run ends."""

    run_count = 0

    def __init__(self, search_path: list[str]) -> None:
        self.search_path = search_path

    def setup(self, worker: Worker) -> None:
        import scipy.linalg  # noqa: F401 (only a loaded library can be limited, and SciPy bundles a separate BLAS)
        from threadpoolctl import threadpool_limits

        extend_search_path(self.search_path)
        if not _SingleThreadPlugin.run_count:
            _SingleThreadPlugin.limits = threadpool_limits(1)  # type: ignore[attr-defined]
        _SingleThreadPlugin.run_count += 1

    def teardown(self, worker: Worker) -> None:
        _SingleThreadPlugin.run_count -= 1
        if not _SingleThreadPlugin.run_count:
            _SingleThreadPlugin.limits.restore_original_limits()  # type: ignore[attr-defined]


def _read_address(scheduler_file: Path) -> str:
    """Return the address in a scheduler file. Dask's client would wait indefinitely for a file that does not exist."""
    try:
        return str(json.loads(scheduler_file.read_text())["address"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ClusterError(
            "file_not_found" if isinstance(error, FileNotFoundError) else "invalid_file",
            scheduler_file,
            "not a scheduler file; specify the file that `dask scheduler --scheduler-file` writes, "
            "or an address such as tls://host:8786",
        ) from None


def _connect_client(address: str, profile: AttachedProfile) -> Client:
    paths = {"tls_ca_file": profile.tls_ca_file, "tls_client_cert": profile.tls_cert, "tls_client_key": profile.tls_key}
    if missing_paths := [path for path in paths.values() if path and not path.is_file()]:
        raise ClusterError("file_not_found", missing_paths[0], "no such TLS file; correct its path in the profile")
    security = Security(**{name: str(path) for name, path in paths.items() if path})
    if address.startswith("tls://") and not security.get_tls_config_for_role("client")["cert"]:
        message = "TLS needs a key; pass --cluster a profile of kind attached with tls_ca_file, tls_cert and tls_key"
        raise ClusterError("missing_setting", address, message)
    try:
        return Client(address, security=security, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, RuntimeError, ValueError) as error:
        raise ClusterError("connection_failed", address, f"cannot connect to the scheduler: {error}") from None
