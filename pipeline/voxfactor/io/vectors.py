"""Embeddings in the file formats of other toolkits: Kaldi's ark and scp, and NumPy's npy and npz.

Kaldi archives are parsed here because Kaldi's own reader executes the commands that an scp file contains.
"""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from voxfactor.arrays import Float32, Floats, Strings, as_string_array
from voxfactor.errors import DataError, Problem, ProblemCollector, format_list
from voxfactor.files import write_atomically
from voxfactor.io.directories import find_files
from voxfactor.io.kaldi import check_kaldi_names, find_recipe_root
from voxfactor.io.kaldi_matrices import parse_binary_matrix
from voxfactor.io.rows import LINE, format_line_location, raise_problems
from voxfactor.io.tables import make_read_error, read_whitespace_table

MAX_UNCOMPRESSED_BYTES = 1 << 35
_MAX_BUFFERED_BYTES = 1 << 20

_ARK_NAME = re.compile(rb"\s*(\S+)[ \t]")
_SCP_REFERENCE = r"^(?<archive>.*?)(?::(?<offset>\d{1,18}))?(?:\[(?<ranges>(?:\d+:\d+|:)(?:,(?:\d+:\d+|:))?)\])?$"
_ARK_TEXT_VECTOR = re.compile(rb"\s*\[\s*([^\]\n]*)\s*\]")
_ARK_END = re.compile(rb"\s*\Z")

NamedVectors = tuple[Sequence[str], Sequence[Floats] | Floats]


def read_vectors(path: Path | str) -> tuple[Strings, Float32]:
    """Return the names and the (name, dimension) matrix of a vector file, in file order.

    The names for `x.npy` are read from `x.txt` or `x.names`, one per line. In a directory of npy files, the name of
    a vector is its relative path without the suffix.
    """
    path = Path(path)
    reader = _read_npy_directory if path.is_dir() else _READERS.get(path.suffix.lower())
    if reader is None:
        raise DataError("wrong_file_kind", path, f"expected vectors in a file that ends in {format_list(_READERS)}")
    try:
        names, vectors = reader(path)
        matrix = _stack_vectors(path, names, vectors)
    except OSError as error:
        raise make_read_error(path, error) from None
    except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        # NumPy raises a plain ValueError for object arrays, whose message suggests enabling pickles.
        cause = "it contains pickles, which can execute code" if "pickle" in str(error) else error
        raise DataError(
            "invalid_file", path, f"cannot be read as numeric arrays ({cause}); save the vectors again"
        ) from None
    _validate_vectors(path, names, matrix)
    return as_string_array(names), matrix


def _stack_vectors(path: Path, names: Sequence[str], vectors: Sequence[Floats] | Floats) -> Float32:
    if not len(vectors):
        raise DataError("empty_input", path, "contains no vectors")
    if len(names) != len(vectors):
        raise DataError("dimension_mismatch", path, f"has {len(vectors):,} vectors, but {len(names):,} names")
    if not isinstance(vectors, np.ndarray) or vectors.ndim != 2:
        vectors = [np.atleast_1d(vector.squeeze()) for vector in vectors]
        dimension = Counter(vector.shape[-1] for vector in vectors).most_common(1)[0][0]
        problems = [
            Problem("dimension_mismatch", str(path), f'"{name}" has the shape {vector.shape}; expected ({dimension},)')
            for name, vector in zip(names, vectors, strict=True)
            if vector.shape != (dimension,)
        ]
        raise_problems(problems, len(problems))
    with np.errstate(over="ignore"):
        matrix = np.asarray(vectors).astype(np.float32, casting="same_kind", copy=False)
    if matrix.shape[1] < 2:
        raise DataError(
            "dimension_mismatch", path, f"its vectors have dimension {matrix.shape[1]}; expected at least 2"
        )
    return matrix


def _validate_vectors(path: Path, names: Sequence[str], matrix: Floats) -> None:
    duplicate_problems = [
        Problem("duplicate_name", str(path), f'two vectors are named "{name}"; remove one')
        for name, count in Counter(names).items()
        if count > 1
    ]
    non_finite_problems = [
        Problem("non_finite_value", str(path), f'the vector "{names[row]}" contains NaN or infinity')
        for row in np.flatnonzero(~np.isfinite(matrix).all(axis=1)).tolist()
    ]
    collector = ProblemCollector()
    for problems in (duplicate_problems, non_finite_problems):
        with collector.catch_errors():
            raise_problems(problems, len(problems))
    collector.raise_if_any(DataError)


def _parse_ark_vector(content: bytes, offset: int, location: str, ranges: str | None = None) -> tuple[Floats, int]:
    """Return the vector that starts at byte `offset` of an archive, and the offset at which it ends.

    `ranges` is an scp file's `first:last` or `first:last,first:last`. It must leave one row of a matrix.
    """
    parsed = parse_binary_matrix(content, offset)
    if parsed is None and (text := _ARK_TEXT_VECTOR.match(content, offset)):
        parsed = np.array([text[1].split()], np.float32), text.end()
    if parsed is not None:
        matrix = _select_ranges(parsed[0], ranges, location) if ranges else parsed[0]
        if len(matrix) == 1:
            return matrix[0], parsed[1]
    raise DataError(
        "corrupt_file", location, "no complete vector; the archive is truncated, or contains matrices such as features"
    )


def _select_ranges(matrix: Floats, ranges: str, location: str) -> Floats:
    """Return the rows and columns in Kaldi's inclusive `ranges`. A single range of a vector selects its elements."""
    is_element_range = len(matrix) == 1 and "," not in ranges and ranges != "0:0"
    slices = [slice(None)] * is_element_range
    for text, size in zip(ranges.split(","), matrix.shape[is_element_range:], strict=False):
        first, last = (0, size - 1) if text == ":" else map(int, text.split(":"))
        if not first <= last < size:
            raise DataError(
                "invalid_interval", location, f"the range [{text}] is not within [0:{size - 1}]; correct it"
            )
        slices.append(slice(first, last + 1))
    return matrix[tuple(slices)]


def _read_ark(path: Path) -> NamedVectors:
    content, offset = path.read_bytes().removeprefix(b"\xef\xbb\xbf"), 0
    names, vectors = [], []
    while not _ARK_END.match(content, offset):
        if not (name_match := _ARK_NAME.match(content, offset)):
            raise DataError(
                "corrupt_file", f"{path}, byte {offset:,}", "expected a name and a vector; the archive is truncated"
            )
        names.append(name_match[1].decode())
        vector, offset = _parse_ark_vector(content, name_match.end(), f'{path}, at "{names[-1]:.80}"')
        vectors.append(vector)
    return names, vectors


def _read_scp(path: Path) -> NamedVectors:
    rows = read_whitespace_table(path, "name", "path")
    rows.require_values("path")
    rows.reject_rows(
        "command_not_allowed",
        rows["path"].str.ends_with("|"),
        lambda row: "contains a command, which is never executed; write an archive with Kaldi's copy-vector",
    )
    rows.check_unique("name", "name")
    references = rows["path"].str.extract_groups(_SCP_REFERENCE).struct.unnest()
    root = find_recipe_root(references["archive"], path.absolute().parent)
    vectors_by_line: dict[int, Floats] = {}
    for (archive,), group in references.with_columns(rows[LINE]).group_by("archive", maintain_order=True):
        content = (root / str(archive)).read_bytes()
        for offset, ranges, line_number in group.select("offset", "ranges", LINE).iter_rows():
            vector, _ = _parse_ark_vector(content, int(offset or 0), format_line_location(path, line_number), ranges)
            vectors_by_line[line_number] = vector.copy()  # A view would keep the entire archive in memory.
    return rows["name"].to_list(), [vectors_by_line[line_number] for line_number in rows[LINE]]


def _read_npy(path: Path) -> NamedVectors:
    candidate_paths = [path.with_suffix(suffix) for suffix in (".txt", ".names")]
    names_path = next(filter(Path.exists, candidate_paths), None)
    if names_path is None:
        raise DataError("file_not_found", path, f"has no names; list them, one per line, in {candidate_paths[0]}")
    with path.open("rb") as stream:
        names = read_whitespace_table(names_path, "name")["name"].to_list()
        return names, np.lib.format.read_array(stream, allow_pickle=False)


def _read_npy_directory(directory: Path) -> NamedVectors:
    file_names = find_files(directory, [".npy"])
    vectors = [np.load(directory / name, allow_pickle=False) for name in file_names]
    return [name[: -len(".npy")] for name in file_names], vectors


def _read_npz(path: Path) -> NamedVectors:
    """Read either one array per name, or one array of names and one matrix."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_UNCOMPRESSED_BYTES:
            raise DataError("limit_exceeded", path, f"exceeds {MAX_UNCOMPRESSED_BYTES:,} bytes when uncompressed")
        arrays = list(_iter_npz_arrays(archive))
    string_arrays = [array for array in arrays if array.dtype.kind in "US"]
    numeric_arrays = [array for array in arrays if array.dtype.kind not in "US"]
    if len(string_arrays) == len(numeric_arrays) == 1:
        return string_arrays[0].astype(str).ravel().tolist(), numeric_arrays[0]
    return [member.filename.removesuffix(".npy") for member in members], arrays


def _iter_npz_arrays(archive: zipfile.ZipFile) -> Iterator[np.ndarray]:
    """Yield each member's array. Parsing a header takes longer than reading a vector, so a repeated one is reused."""
    header, array = b"", np.empty(0)
    for member in archive.infolist():
        if member.file_size > _MAX_BUFFERED_BYTES:  # A matrix is not copied.
            yield np.lib.format.read_array(archive.open(member), allow_pickle=False)
            continue
        content = archive.read(member)
        if header and content.startswith(header) and array.flags.c_contiguous:
            yield np.frombuffer(content, array.dtype, array.size, len(header)).reshape(array.shape)
        else:
            stream = io.BytesIO(content)
            array = np.lib.format.read_array(stream, allow_pickle=False)
            header = content[: stream.tell() - array.nbytes]
            yield array


_READERS: dict[str, Callable[[Path], NamedVectors]] = {
    ".ark": _read_ark,
    ".scp": _read_scp,
    ".npy": _read_npy,
    ".npz": _read_npz,
}
VECTOR_SUFFIXES = tuple(_READERS)


def write_vectors(path: Path | str, names: Iterable[str], matrix: Floats) -> None:
    """Write a (name, dimension) matrix as float32: to `.npz` with one array per name, or to a binary Kaldi `.ark`."""
    path, names = Path(path), [str(name) for name in names]
    writer = {".npz": _write_npz, ".ark": _write_ark}.get(path.suffix.lower())
    if writer is None:
        raise DataError("wrong_file_kind", path, "vectors can be written only to a file that ends in .npz or .ark")
    matrix = _stack_vectors(path, names, matrix)
    _validate_vectors(path, names, matrix)
    if writer is _write_ark:
        check_kaldi_names(names, path, hint="write .npz instead")
    with write_atomically(path) as stream:
        writer(stream, zip(names, matrix, strict=True))


def _write_npz(stream: IO[bytes], named_vectors: Iterator[tuple[str, Float32]]) -> None:
    # np.savez accepts names as keyword arguments, so it cannot write a vector named "file".
    with zipfile.ZipFile(stream, "w") as archive:
        for name, vector in named_vectors:
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.lib.format.write_array(member, vector)


def _write_ark(stream: IO[bytes], named_vectors: Iterator[tuple[str, Float32]]) -> None:
    for name, vector in named_vectors:
        header = name.encode() + b" \0BFV \x04" + len(vector).to_bytes(4, "little")
        stream.write(header + vector.astype("<f4").tobytes())
