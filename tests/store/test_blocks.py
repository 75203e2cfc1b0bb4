import errno
import io
import os
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from zarr.storage import ZipStore

from voxfactor.arrays import as_string_array
from voxfactor.errors import NewerFormatError, StoreError
from voxfactor.serialization import Record, axes, register_stored_type, serialize
from voxfactor.store import Block, CorruptBlockError
from voxfactor.store.xarray import open_blocks


@dataclass(frozen=True, eq=False)
class ExampleRecord(Record):
    utterance: np.ndarray = axes("utterance")
    frames: np.ndarray = axes("frame", "feature")
    offsets: np.ndarray = axes("boundary")
    flags: np.ndarray = axes("utterance")
    zeros: np.ndarray = axes("feature")
    empty: np.ndarray = axes("absent", "feature")
    rate: int = 8000


register_stored_type("ExampleRecord", ExampleRecord)


def make_record(seed=0, feature_count=3):
    frames = np.random.default_rng(seed).standard_normal((7, feature_count)).astype(np.float32)
    names = as_string_array(["007", "NA", f"é {seed}"])
    flags = np.array([True, False, True])
    return ExampleRecord(
        names, frames, np.array([0, 2, 2, 7]), flags, np.zeros(feature_count), np.zeros((0, feature_count))
    )


def write_block(directory, seed=0, feature_count=3):
    block = Block(str(directory), "stage", f"{seed:032x}")
    block.write(make_record(seed, feature_count), {"objective": -1.5})
    return block


def get_arrays(record):
    return {name: array.values for name, array in serialize(record)[1].items()}


def assert_arrays_equal(actual, record):
    for name, values in get_arrays(record).items():
        assert np.asarray(actual[name]).tolist() == values.tolist()


def test_block_returns_its_record_and_attributes(tmp_path):
    block = write_block(tmp_path)
    record = block.read()
    assert_arrays_equal(get_arrays(record), make_record())
    assert (record.frames.dtype, record.empty.shape, record.rate) == (np.float32, (0, 3), 8000)
    assert block.read_attributes() == {"objective": -1.5}
    assert [path.name for path in block.path.parent.iterdir()] == [block.path.name]


@pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 100])
def test_block_has_the_bytes_that_zipfile_writes(tmp_path, monkeypatch, zip64_limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    path, expected = write_block(tmp_path).path, io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(expected, "w") as copy:
        for name in archive.namelist():
            copy.writestr(zipfile.ZipInfo(name), archive.read(name))
    assert path.read_bytes() == expected.getvalue()


def test_block_opens_in_zarr_and_xarray(tmp_path):
    with ZipStore(write_block(tmp_path).path, mode="r") as store:
        assert_arrays_equal(
            {name: array[...] for name, array in zarr.open_group(store, mode="r").arrays()}, make_record()
        )
        data = xarray.open_zarr(store, consolidated=False)
        assert_arrays_equal(data, make_record())
        assert data["frames"].dims == ("frame", "feature")


def test_every_block_of_a_run_opens_in_xarray(finished_study):
    for stage in {path.parent for path in finished_study.store.glob("*/*.zip")}:
        path = min(stage.glob("*.zip"))
        with ZipStore(path, mode="r") as store:
            record = Block(str(finished_study.store), stage.name, path.stem).read()
            assert_arrays_equal(xarray.open_zarr(store, consolidated=False), record)


def test_flipped_bits_are_detected_or_have_no_effect(tmp_path):
    block, rng, detection_count = write_block(tmp_path), np.random.default_rng(0), 0
    content = block.path.read_bytes()
    for position in rng.choice(len(content), 1500, replace=False):
        corrupt_content = bytearray(content)
        corrupt_content[position] ^= 1 << rng.integers(8)
        block.path.write_bytes(corrupt_content)
        try:
            assert_arrays_equal(get_arrays(block.read()), make_record())
        except CorruptBlockError:
            detection_count += 1
            assert not block.path.exists()
    assert detection_count > 1000


def test_truncated_block_is_detected(tmp_path):
    block = write_block(tmp_path)
    content = block.path.read_bytes()
    for length in [0, len(content) - 1, *np.random.default_rng(0).integers(len(content), size=200)]:
        block.path.write_bytes(content[:length])
        with pytest.raises(CorruptBlockError):
            block.read()


@pytest.mark.parametrize("read", [Block.read, lambda block: open_blocks([block]).load()])
def test_missing_chunk_is_not_read_as_zeros(tmp_path, read):
    block = write_block(tmp_path)
    with zipfile.ZipFile(block.path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != "frames/c/0/0"}
    with zipfile.ZipFile(block.path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(CorruptBlockError, check=lambda error: error.path == str(block.path)):
        read(block)


def test_request_for_absent_array_keeps_block(tmp_path):
    block = write_block(tmp_path)
    with pytest.raises(StoreError, match='"frames"', check=lambda error: error.code == "unknown_name"):
        block.read_array("frame")
    assert_arrays_equal(get_arrays(block.read()), make_record())


@pytest.mark.parametrize("is_transient", [True, False])
@pytest.mark.parametrize("method", ["seek", "read", "readinto"])
@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE])
def test_io_error_keeps_block(tmp_path, monkeypatch, code, method, is_transient):
    block = write_block(tmp_path)

    def raise_io_error(*arguments):
        raise OSError(code, os.strerror(code))

    failing_file_type = type("FailingFile", (io.FileIO,), {method: raise_io_error})
    content = block.path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda path, mode: failing_file_type(path))
        patch.setattr(Path, "read_bytes", (lambda path: content) if is_transient else raise_io_error)
        with pytest.raises(StoreError, check=lambda error: error.code == "io_failure") as raised:
            block.read()
    assert not isinstance(raised.value, CorruptBlockError)
    assert_arrays_equal(get_arrays(block.read()), make_record())


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [(b'"rate": {', b'"gain": {"value": 1}, "rate": {'), (b"ExampleRecord", b"Other"), (b'"bytes"', b'"zstd"')],
)
def test_block_from_newer_release_is_reported_and_kept(tmp_path, old_text, new_text):
    block = write_block(tmp_path)
    with zipfile.ZipFile(block.path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(block.path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old_text, new_text))
    with pytest.raises(NewerFormatError, check=lambda error: error.problems[0].location == str(block.path)):
        block.read()
    assert block.path.exists()


def test_renamed_block_is_rejected(tmp_path):
    first, second = write_block(tmp_path, 1), write_block(tmp_path, 2)
    first.path.replace(second.path)
    for block in (first, second):
        with pytest.raises(CorruptBlockError):
            block.read()


def test_blocks_concatenate_lazily_and_mismatched_shapes_are_skipped(tmp_path):
    data = open_blocks([write_block(tmp_path, 0, feature_count=5), write_block(tmp_path, 1), write_block(tmp_path, 2)])
    assert data["frames"].chunks == ((7, 7), (3,))
    assert np.array_equal(data["frames"], np.concatenate([make_record(1).frames, make_record(2).frames]))
    assert data["offsets"].values.tolist() == [0, 2, 2, 7, 9, 9, 14]
    assert data["utterance"].values.tolist() == ["007", "NA", "é 1", "007", "NA", "é 2"]


def test_slow_read_does_not_block_the_cache(tmp_path, monkeypatch):
    cached_block, slow_block = write_block(tmp_path, 1), write_block(tmp_path, 2)
    record = cached_block.read_cached()
    read_started, read_released = threading.Event(), threading.Event()

    def read_slowly(block):
        read_started.set()
        assert read_released.wait(10)
        return make_record()

    monkeypatch.setattr(Block, "read", read_slowly)
    with ThreadPoolExecutor() as executor:
        future = executor.submit(slow_block.read_cached)
        assert read_started.wait(10)
        assert cached_block.read_cached() is record
        read_released.set()
        assert future.result() is slow_block.read_cached()
