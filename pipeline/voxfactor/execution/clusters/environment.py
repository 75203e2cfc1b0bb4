"""The environment of a worker: its variables, Dask configuration, packages, and access to the store and audio."""

import os
import platform
import secrets
import socket
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from voxfactor.errors import AudioError, ClusterError, StoreError

PACKAGES = (
    *("voxfactor", "dask", "distributed", "cloudpickle", "msgpack", "pydantic", "polars", "zarr"),
    *("numpy", "scipy", "numba", "scikit-learn", "soundfile", "soxr", "av", "pocketsphinx"),
)
"""The packages that affect numerical results, or whose objects are sent between machines."""

CONNECTION_TIMEOUT_SECONDS = 120

LOGIN_NODE_VARIABLE = "VOXFACTOR_LOGIN_NODE"
"""Gives a driver in a batch job the name of the host that submitted it."""

# The thread count changes the last digits of a matrix product, so these override the user's values.
SINGLE_THREAD_VARIABLES = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "POLARS_MAX_THREADS",
    ),
    "1",
)

# By default glibc returns each large temporary array to the kernel, and the next one takes a page fault every 4 kB.
_MALLOC_VARIABLES = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
}

WORKER_VARIABLES = SINGLE_THREAD_VARIABLES | _MALLOC_VARIABLES


def get_dask_config(*, is_profiling: bool, connection_timeout: int = CONNECTION_TIMEOUT_SECONDS) -> dict[str, Any]:
    """Return the scheduler's and workers' configuration, tuned for long, single-threaded, stateless tasks."""
    config = {
        # Tasks also lose their workers when SLURM jobs are cancelled or expire.
        "scheduler.allowed-failures": 20,
        "scheduler.worker-ttl": "20 minutes",
        "scheduler.idle-timeout": None,
        "scheduler.no-workers-timeout": None,
        "comm.timeouts.connect": f"{min(connection_timeout, 60)}s",
        "comm.timeouts.tcp": f"{connection_timeout}s",
        # Tasks are queued on the scheduler until a worker is free, so late workers get tasks without work stealing.
        "scheduler.work-stealing": False,
        "scheduler.worker-saturation": 1.0,
        "scheduler.active-memory-manager.start": False,
        # A worker that paused because of memory that it cannot spill would never resume.
        "worker.memory.pause": False,
        "worker.memory.spill": False,
        "worker.memory.spill-compression": False,
        # Each scratch directory is private to one process, and some shared file systems do not support locks.
        "worker.use-file-locking": False,
        # By default these timers wake each process about 100 times per second.
        "worker.profile.enabled": is_profiling,
        "admin.tick.interval": "2s",
        "admin.tick.cycle": "10s",
        "admin.tick.limit": "60s",
        "admin.system-monitor.interval": "2s",
        "admin.system-monitor.disk": False,
        "admin.system-monitor.gil.enabled": False,
        "client.scheduler-info-interval": "30s",
        "diagnostics.nvml": False,
        "scheduler.http.routes": [
            f"distributed.http.{name}" for name in ("scheduler.info", "scheduler.json", "statics")
        ],
        "worker.http.routes": [],
    }
    return {f"distributed.{name}": value for name, value in config.items()}


def get_package_versions() -> dict[str, str]:
    """Return the installed version of each of PACKAGES, or "not installed"."""
    versions = {}
    for package in PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = "not installed"
    return versions


def get_environment_versions() -> dict[str, str]:
    """Return the versions that must be equal on the driver and the workers: Python's minor version and PACKAGES."""
    return {"Python": ".".join(platform.python_version_tuple()[:2])} | get_package_versions()


def get_search_path() -> list[str]:
    """Return `sys.path` as absolute paths, so that workers can import the user's models from any directory."""
    return [str(Path(entry).absolute()) for entry in sys.path]


def extend_search_path(entries: list[str]) -> None:
    """Append the `entries` that are not yet in `sys.path`."""
    sys.path += [entry for entry in entries if entry not in sys.path]


@contextmanager
def create_store_marker(store_directory: Path) -> Iterator[Path]:
    """Yield a temporary file in the store. Workers check for it, since a local directory may have the store's path."""
    marker = store_directory / f".driver-{secrets.token_hex(8)}"
    try:
        store_directory.mkdir(parents=True, exist_ok=True)
        marker.touch()
    except OSError as error:
        raise StoreError("io_failure", store_directory, f"cannot write to the store: {error.strerror}") from None
    try:
        yield marker
    finally:
        marker.unlink(missing_ok=True)


def check_worker_environment(
    store_marker: Path, driver_versions: Mapping[str, str], audio_paths: Iterable[str]
) -> None:
    """Raise ClusterError unless this process has the driver's store and package versions, and can read the audio."""
    host, store_directory = socket.gethostname(), store_marker.parent
    if not (os.access(store_marker, os.F_OK) and os.access(store_directory, os.W_OK)):
        message = f"{host} cannot access the store {store_directory}; put it on a file system that every node shares"
        raise ClusterError("store_not_shared", "", message)
    differences = [
        f"{package} is {version} on {host} but {driver_versions.get(package)} on the driver"
        for package, version in get_environment_versions().items()
        if version != driver_versions.get(package)
    ]
    if differences:
        message = f"{'; '.join(differences)}; start the workers from the driver's environment"
        raise ClusterError("version_mismatch", "", message)
    from voxfactor.audio.access import open_recording  # Deferred: the audio package is slow to import.

    for path in audio_paths:
        try:
            with open_recording(path):
                pass
        except AudioError as error:
            cause = error.problems[0].message.partition(";")[0]
            message = f"{host} cannot open the recording {path} ({cause}); mount the audio at that path on every node"
            raise ClusterError("audio_not_shared", "", message) from None
