"""Blocks: files that each contain one record, and are named by the key of the step that computed it."""

import io
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Generic, Self, TypeVar

import numpy as np

from voxfactor.errors import NewerFormatError, StoreError, format_suggestion
from voxfactor.files import write_atomically
from voxfactor.serialization import Record, count_array_bytes, deserialize, serialize
from voxfactor.store.zarr_zip import ArrayInfo, GroupReader, write_group

RecordT = TypeVar("RecordT", bound=Record, covariant=True)

BLOCK_SUFFIX = ".zip"
QUARANTINE_SUFFIX = ".damaged"
CACHE_BYTES = 256 << 20

_cache: OrderedDict["Block[Any]", Any] = OrderedDict()
_cache_lock = Lock()


class CorruptBlockError(StoreError):
    """A block that is missing, or that failed its checks and was quarantined. The next plan recomputes it."""

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Return the error for the block file at `path`."""
        return cls("corrupt_file", path, "the block is missing or damaged; `voxfactor run` recomputes it")

    @property
    def path(self) -> str:
        """The path of the block's file."""
        return self.problems[0].location


@dataclass(frozen=True, slots=True)
class Block(Generic[RecordT]):
    """A reference to the file `store/stage/key.zip`, which may not exist yet.

    Reading raises CorruptBlockError if the file is missing or corrupt, and StoreError for any other I/O failure.
    """

    store: str
    stage: str
    key: str

    @property
    def name(self) -> str:
        """The block's identifier within its store, `stage/key`."""
        return f"{self.stage}/{self.key}"

    @property
    def path(self) -> Path:
        """The path of the block's file."""
        return Path(self.store, self.stage, self.key + BLOCK_SUFFIX)

    def write(self, record: Record, attributes: Mapping[str, Any] | None = None) -> None:
        """Write `record` atomically. `attributes` are JSON values that `read_attributes` returns."""
        description, arrays = serialize(record)
        header = {"block": self.name, "content": description, "arrays": list(arrays), "notes": attributes or {}}
        with write_atomically(self.path) as file:
            write_group(file, header, arrays)

    def read(self) -> RecordT:
        """Return the stored record."""
        with self._open_reader() as group:
            arrays = group.read_arrays(group.attributes["arrays"])
            return deserialize(group.attributes["content"], arrays)

    def read_array(self, name: str) -> np.ndarray:
        """Return one array without reading the others."""
        return self.read_arrays(name)[0]

    def read_arrays(self, *names: str) -> list[np.ndarray]:
        """Return the arrays called `names` without reading the others. The file is opened once."""
        with self._open_reader() as group:
            for name in names:
                if name not in group.attributes["arrays"]:
                    suggestion = format_suggestion(name, group.attributes["arrays"])
                    raise StoreError("unknown_name", self.path, f'the block has no array "{name}"{suggestion}')
            return [group.read_array(name) for name in names]

    def read_array_info(self) -> dict[str, ArrayInfo]:
        """Return the axes, shape and dtype of each array without reading its values."""
        with self._open_reader() as group:
            return {name: group.read_array_info(name) for name in group.attributes["arrays"]}

    def read_attributes(self) -> dict[str, Any]:
        """Return the attributes that were passed to `write`."""
        with self._open_reader() as group:
            return group.attributes["notes"]

    def read_cached(self) -> RecordT:
        """Return the stored record through this process's LRU cache. The caller must not modify it."""
        with _cache_lock:
            if self in _cache:
                _cache.move_to_end(self)
                return _cache[self]
            # Sizes are measured again on each miss, since a model grows when it caches derived arrays.
            cached_bytes = sum(map(count_array_bytes, _cache.values()))
            while cached_bytes > CACHE_BYTES:
                cached_bytes -= count_array_bytes(_cache.popitem(last=False)[1])
        record = self.read()  # Outside the lock, so that a slow read does not block other threads.
        with _cache_lock:
            return _cache.setdefault(self, record)

    @contextmanager
    def _open_reader(self) -> Iterator[GroupReader]:
        try:
            with self.path.open("rb") as file, zipfile.ZipFile(file) as archive:
                yield self._open_group(archive)
        except NewerFormatError as error:
            raise error.prefix_location(self.path) from None
        except (MemoryError, ImportError, StoreError):
            raise
        except Exception as error:  # A flipped bit in a zip header can raise almost any exception.
            raise self._classify_failure(error) from error

    def _open_group(self, archive: zipfile.ZipFile) -> GroupReader:
        group = GroupReader(archive)
        if group.attributes["block"] != self.name:
            raise ValueError(f"the file contains the block {group.attributes['block']}")
        return group

    def _classify_failure(self, error: Exception) -> StoreError:
        """Return the error to raise for a failed read. Quarantine the block only if its bytes are corrupt.

        `zipfile` reports some I/O errors as parse errors, so the file is read in full and then verified in memory.
        """
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return CorruptBlockError.from_path(self.path)
        except OSError as read_error:
            error = read_error
        else:
            if self._is_corrupt(content):
                with suppress(OSError):
                    self.path.replace(self.path.with_suffix(QUARANTINE_SUFFIX))
                return CorruptBlockError.from_path(self.path)
        cause = getattr(error, "strerror", None) or error
        message = f"cannot read the block: {cause}; check the file system, and run the same command again"
        return StoreError("io_failure", self.path, message)

    def _is_corrupt(self, content: bytes) -> bool:
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                group = self._open_group(archive)
                for name in group.attributes["arrays"]:
                    group.read_array(name)
        except (MemoryError, ImportError, NewerFormatError):
            raise
        except Exception:
            return True
        return False
