"""The `clean` command: free disk space in a store."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from voxfactor.api.paths import PathLike
from voxfactor.errors import StoreError
from voxfactor.execution.run_lock import is_locked
from voxfactor.execution.status import read_status
from voxfactor.files import PARTIAL_SUFFIX
from voxfactor.store import Store
from voxfactor.store.blocks import BLOCK_SUFFIX, QUARANTINE_SUFFIX
from voxfactor.workflow.embedders.registry import get_intermediate_stage_names
from voxfactor.workflow.manifest import MANIFEST_FILE, Manifest
from voxfactor.workflow.run_directory import read_block_names, register_run_blocks

_MAX_PARTIAL_FILE_AGE_SECONDS = 3600


@dataclass(frozen=True)
class CleanupPlan:
    """The files that can be removed from a store. Nothing is removed until `remove` is called."""

    store: Path
    files: dict[Path, int]
    """The size in bytes of each removable file."""
    missing_runs: list[Path]
    """Moved or deleted runs that are the only users of some blocks, which are in `files` only with `forget_missing`."""
    released_run: Path | None = None
    """The run whose features and statistics are to be removed."""
    forget_missing: bool = False

    def remove(self) -> None:
        """Remove the files, except those that a run has registered since they were listed."""
        if self.released_run:
            _check_not_running(self.released_run, await_heartbeat=True)
        store = Store(self.store)
        for path in _find_unreferenced_files(store, self.released_run, self.forget_missing):
            if path in self.files:
                path.unlink(missing_ok=True)
        for references in store.list_runs():
            if self.forget_missing and references.is_missing and references.run_directory in self.missing_runs:
                references.path.unlink(missing_ok=True)


def clean(path: PathLike, *, features: bool = False, forget_missing: bool = False) -> CleanupPlan:
    """List the files of a store that no run refers to.

    Parameters
    ----------
    path : str or Path
        A store, or a run directory whose store is to be cleaned.
    features : bool
        Whether to include the features and statistics of the run `path`, unless another run refers to them.
    forget_missing : bool
        Whether to include the blocks of runs that are no longer at their recorded paths. By default they are kept,
        because such a run may only have been moved.

    Returns
    -------
    CleanupPlan
        The files and their sizes. Its method `remove` deletes them.
    """
    directory = Path(path).resolve()
    is_run = (directory / MANIFEST_FILE).exists()
    if features and not is_run:
        message = "is not a run directory; --features needs the run whose features are to be removed"
        raise StoreError("wrong_file_kind", path, message)
    if features:
        _check_not_running(directory)
    store = Manifest.load(directory).open_store(directory) if is_run else Store(directory)
    if not store.exists():
        raise StoreError("wrong_file_kind", path, "is neither a store nor a run; name one of those directories")
    # Only a moved run is registered again, because the disk may be too full for any write.
    if is_run and all(
        references.is_missing or references.run_directory != directory for references in store.list_runs()
    ):
        register_run_blocks(directory, store)
    released_run = directory if features else None
    files = {file: file.stat().st_size for file in _find_unreferenced_files(store, released_run, forget_missing)}
    orphaned_blocks = set(map(_get_block_name, _find_unreferenced_files(store, released_run, forget_missing=True)))
    missing_runs = (
        references.run_directory
        for references in store.list_runs()
        if references.is_missing and references.block_names & orphaned_blocks
    )
    return CleanupPlan(store.directory, files, list(dict.fromkeys(missing_runs)), released_run, forget_missing)


def _check_not_running(run_directory: Path, *, await_heartbeat: bool = False) -> None:
    """With `await_heartbeat`, a driver on another host counts as dead only after the full heartbeat timeout."""
    if read_status(run_directory).state == "running" or (await_heartbeat and is_locked(run_directory)):
        message = "is still running, and needs its features; clean it when it has ended"
        raise StoreError("run_in_progress", run_directory, message)


def _get_file_system_time(directory: Path) -> float:
    """Return the time of the clock that dates the files in `directory`, or of this host if nothing can be written."""
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            return os.fstat(file.fileno()).st_mtime
    except OSError:
        return time.time()


def _get_block_name(path: Path) -> str:
    return f"{path.parent.name}/{path.stem}"


def _find_unreferenced_files(store: Store, released_run: Path | None, forget_missing: bool) -> Iterator[Path]:
    paths = list(store.list_files())  # Listed first, because a run registers its blocks before it writes any.
    referenced_blocks: set[str] = set()
    intermediate_stages = get_intermediate_stage_names()
    for references in store.list_runs():
        if not references.is_missing:
            names = references.block_names | read_block_names(
                references.run_directory
            )  # Another run may have moved to this path.
            if references.run_directory == released_run:
                names = frozenset(name for name in names if name.split("/")[0] not in intermediate_stages)
            referenced_blocks.update(names)
        elif not forget_missing:
            referenced_blocks.update(references.block_names)
    for path in paths:
        if path.suffix == PARTIAL_SUFFIX:
            with suppress(FileNotFoundError):  # Its writer has just renamed it.
                if _get_file_system_time(path.parent) - path.stat().st_mtime > _MAX_PARTIAL_FILE_AGE_SECONDS:
                    yield path
        elif path.suffix == QUARANTINE_SUFFIX or (
            path.suffix == BLOCK_SUFFIX and _get_block_name(path) not in referenced_blocks
        ):
            yield path
