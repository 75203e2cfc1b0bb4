"""The store directory: its format version, its blocks, and the runs that refer to them."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voxfactor.errors import StoreError
from voxfactor.files import PARTIAL_SUFFIX, write_text_atomically
from voxfactor.store.blocks import BLOCK_SUFFIX, Block

FORMAT = 1
_MARKER_FILE = "voxfactor-store.json"
_RUNS_DIRECTORY = "runs"
_DETACHED_PREFIX = "missing-"
_KEYED_FILE_NAME = re.compile(r"\.?[0-9a-f]{32}\.")


@dataclass(frozen=True)
class RunReferences:
    """The names of the blocks that one run refers to, as recorded in `file`."""

    run_directory: Path
    block_names: frozenset[str]
    recorded_run_directory: Path
    """The run directory when `file` was written. `run` differs if the run has since moved with the store."""
    is_missing: bool
    """Whether the run is no longer at `run`. It may have been deleted, moved or unmounted."""
    path: Path


class Store:
    """A directory of blocks. The constructor validates the directory, and nothing is written until `create`."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).resolve()
        self.root = str(self.directory)
        if self.directory.is_file():
            raise StoreError("wrong_file_kind", self.directory, "this is a file; pass a directory to --store")
        # List the directory before checking for the marker, since a concurrent run writes the marker first.
        has_files = any(
            path.suffix != PARTIAL_SUFFIX and path.name != "lost+found" for path in self.directory.glob("*")
        )
        if self.exists():
            self._check_format()
        elif has_files:
            message = f"contains other files and no {_MARKER_FILE}; pass a new or empty directory to --store"
            raise StoreError("wrong_file_kind", self.directory, message)

    def exists(self) -> bool:
        """Return whether the store has been created."""
        return (self.directory / _MARKER_FILE).is_file()

    def create(self) -> None:
        """Create the directory and its format marker, unless they exist."""
        if not self.exists():
            write_text_atomically(self.directory / _MARKER_FILE, json.dumps({"format": FORMAT}))

    def get_block(self, name: str) -> Block[Any]:
        """Return the block whose `Block.name` is `name`."""
        return Block(self.root, *name.split("/"))

    def list_files(self) -> Iterator[Path]:
        """Yield the paths of blocks, partial writes and quarantined blocks, but of no file that a user added."""
        for stage_directory in self.directory.glob("*/"):
            if stage_directory.name not in (_RUNS_DIRECTORY, "lost+found"):
                yield from (path for path in stage_directory.iterdir() if _KEYED_FILE_NAME.match(path.name))

    def list_blocks(self) -> set[Block[Any]]:
        """Return the stored blocks, without verifying their contents."""
        return {
            Block(self.root, path.parent.name, path.stem) for path in self.list_files() if path.suffix == BLOCK_SUFFIX
        }

    def register_run(self, run_directory: Path, blocks: Iterable[Block[Any]]) -> None:
        """Record that a run refers to `blocks`, so that `voxfactor clean` keeps them."""
        references = {
            "run": str(run_directory.resolve()),
            "relative": self._get_relative_path(run_directory),
            "blocks": [block.name for block in blocks],
        }
        write_text_atomically(self._get_references_path(run_directory), json.dumps(references))

    def detach_run(self, run_directory: Path) -> None:
        """Mark the run registered at `run_directory` as missing, so that a new run there does not overwrite it."""
        path = self._get_references_path(run_directory)
        if path.exists():
            path.rename(path.with_name(f"{_DETACHED_PREFIX}{uuid.uuid4().hex[:16]}.json"))

    def list_runs(self) -> Iterator[RunReferences]:
        """Yield the references of each registered run."""
        for path in sorted((self.directory / _RUNS_DIRECTORY).glob("*.json")):
            try:
                references = json.loads(path.read_bytes())
            except ValueError:
                message = "the file is corrupt; remove it, and run its workflow again to restore it"
                raise StoreError("corrupt_file", path, message) from None
            recorded_directory = Path(references["run"])
            relocated_directory = (self.directory / references["relative"]).resolve()
            run_directory = relocated_directory if relocated_directory.is_dir() else recorded_directory
            is_missing = path.name.startswith(_DETACHED_PREFIX) or not run_directory.is_dir()
            yield RunReferences(run_directory, frozenset(references["blocks"]), recorded_directory, is_missing, path)

    def read_other_references(self, run_directory: Path) -> set[str]:
        """Return the names of the blocks that any run except the one in `run_directory` refers to."""
        own_path = self._get_references_path(run_directory)
        return {name for run in self.list_runs() if run.path != own_path for name in run.block_names}

    def get_references_version(self) -> set[tuple[int, int, int]]:
        """Return a value that changes whenever a run's references are written or removed, without reading them."""
        file_stats = (path.stat() for path in (self.directory / _RUNS_DIRECTORY).glob("*.json"))
        return {(stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in file_stats}

    def _check_format(self) -> None:
        marker_path = self.directory / _MARKER_FILE
        try:
            stored_format = int(json.loads(marker_path.read_bytes())["format"])
        except (ValueError, KeyError, TypeError):
            message = f'the file is corrupt; it should contain {{"format": {FORMAT}}}'
            raise StoreError("corrupt_file", marker_path, message) from None
        if stored_format > FORMAT:
            raise StoreError(
                "newer_format",
                self.directory,
                f"this is a store of format {stored_format}, and this voxfactor reads up to format {FORMAT}; "
                "upgrade voxfactor, or choose another --store",
            )

    def _get_relative_path(self, run_directory: Path) -> str:
        return os.path.relpath(run_directory.resolve(), self.directory)

    def _get_references_path(self, run_directory: Path) -> Path:
        run_id = hashlib.sha256(self._get_relative_path(run_directory).encode()).hexdigest()[:16]
        return self.directory / _RUNS_DIRECTORY / f"{run_id}.json"
