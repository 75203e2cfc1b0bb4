"""A Zarr v3 group in an uncompressed zip file, with each array as one chunk.

Any Zarr reader opens these files. They are written and read here through `zipfile`, since zarr's array API
takes about twice as long on a large block and twenty times as long on a small one. The zip checksums detect corruption.
"""

import json
import math
import zipfile
from collections.abc import Iterable, Mapping
from typing import IO, Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32  # four times as fast as zlib's

from voxfactor.arrays import as_string_array
from voxfactor.serialization import NamedArray, make_newer_format_error

_METADATA_FILE = "zarr.json"
_STRING_CODECS = [{"name": "vlen-utf8", "configuration": {}}]
_NUMBER_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}]
_DATA_TYPES = {"string", *(np.dtype(code).name for code in "?bBhHiIqQefd")}
_LENGTH_BYTES = 4  # A string chunk starts with its item count, and each item starts with its length.
_MEMBER_ATTRIBUTES = 0o600 << 16  # The Unix permissions that `zipfile` gives a member.
_ZIP64_MARGIN = 1.05  # `zipfile` allows for expansion by a compressor when it chooses the header format.


class ArrayInfo(NamedTuple):
    """The metadata of a stored array."""

    axes: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    """The name of a NumPy dtype, or "string"."""


def write_group(file: IO[bytes], attributes: Mapping[str, Any], arrays: Mapping[str, NamedArray]) -> None:
    """Write a group to `file`. Equal attributes and arrays always produce the same bytes."""
    with zipfile.ZipFile(file, "w") as archive:
        group_metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        _write_member(archive, _METADATA_FILE, json.dumps(group_metadata).encode())
        for name, (axes, values) in arrays.items():
            _write_member(archive, f"{name}/{_METADATA_FILE}", json.dumps(_build_array_metadata(axes, values)).encode())
            if values.size:
                _write_member(archive, _get_chunk_name(name, values.ndim), _encode_chunk(values))


def _write_member(archive: zipfile.ZipFile, name: str, content: Any) -> None:
    """Append the bytes that `ZipFile.writestr` would, which uses zlib's slower CRC and seeks back to the header."""
    file: Any = archive.fp
    member = zipfile.ZipInfo(name)  # A default ZipInfo has a fixed timestamp.
    member.file_size = member.compress_size = len(content)
    member.CRC, member.header_offset, member.external_attr = crc32(content), archive.start_dir, _MEMBER_ATTRIBUTES
    header = member.FileHeader(zip64=_ZIP64_MARGIN * len(content) > zipfile.ZIP64_LIMIT)
    file.write(header)
    file.write(content)
    archive.start_dir += len(header) + len(content)
    archive.filelist.append(member)


class GroupReader:
    """Reads a group. Exceptions from `zipfile` propagate if the file is corrupt or a member is missing.

    Every stated size is compared with the size of the file before memory is allocated for it.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._member_bytes_limit = archive.start_dir  # The members precede the central directory.
        self.attributes: dict[str, Any] = json.loads(archive.read(_METADATA_FILE))["attributes"]

    def read_arrays(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return the arrays called `names`, by name."""
        return {name: self.read_array(name) for name in names}

    def read_array_info(self, name: str) -> ArrayInfo:
        """Return an array's metadata. Raises NewerFormatError for an unknown data type or codec."""
        metadata = json.loads(self._archive.read(f"{name}/{_METADATA_FILE}"))
        if metadata["data_type"] not in _DATA_TYPES or metadata["codecs"] not in (_STRING_CODECS, _NUMBER_CODECS):
            raise make_newer_format_error(f'the data type or codec of the array "{name}"')
        return ArrayInfo(tuple(metadata["dimension_names"]), tuple(metadata["shape"]), metadata["data_type"])

    def read_array(self, name: str) -> np.ndarray:
        """Return an array after verifying its checksum."""
        _, shape, dtype = self.read_array_info(name)
        if 0 in shape:
            return np.empty(shape, np.dtypes.StringDType() if dtype == "string" else dtype)
        chunk = self._archive.getinfo(_get_chunk_name(name, len(shape)))
        content = self._read_member(chunk)
        if dtype == "string":
            return _decode_strings(content, shape)
        return content.view(np.dtype(dtype).newbyteorder("<")).astype(dtype, copy=False).reshape(shape)

    def _read_member(self, member: zipfile.ZipInfo) -> np.ndarray:
        """Return a member's bytes, read directly into an array. `ZipFile.read` would copy them twice more."""
        file: Any = self._archive.fp
        with self._archive.open(member):  # Validates the member's header, and positions the file just after it.
            if member.file_size > self._member_bytes_limit:
                raise zipfile.BadZipFile(f"{member.filename} is larger than its file")
            content = np.empty(member.file_size, np.uint8)
            if file.readinto(content) != member.file_size or crc32(content.data) != member.CRC:
                raise zipfile.BadZipFile(f"{member.filename} fails its checksum")
        return content


def _get_chunk_name(name: str, ndim: int) -> str:
    return f"{name}/c" + "/0" * ndim


def _make_string_codec() -> Any:
    from numcodecs import VLenUTF8

    return VLenUTF8()


def _decode_strings(content: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    item_count = int.from_bytes(content[:_LENGTH_BYTES].tobytes(), "little")
    if item_count != math.prod(shape) or _LENGTH_BYTES * item_count > len(content):
        raise ValueError(f"a chunk of {len(content):,} bytes with shape {shape} states {item_count:,} strings")
    return as_string_array(_make_string_codec().decode(content)).reshape(shape)


def _is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "TU"


def _encode_chunk(values: np.ndarray) -> Any:
    if _is_text(values):
        return _make_string_codec().encode(values.astype(object).ravel())
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def _build_array_metadata(axes: tuple[str, ...], values: np.ndarray) -> dict[str, Any]:
    is_text = _is_text(values)
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": values.shape,
        "data_type": "string" if is_text else values.dtype.name,
        "dimension_names": axes,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(size, 1) for size in values.shape]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "" if is_text else values.dtype.type(0).item(),
        "codecs": _STRING_CODECS if is_text else _NUMBER_CODECS,
    }
