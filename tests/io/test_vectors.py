import kaldi_native_io as kaldi
import numpy as np
import pytest

from voxfactor.errors import DataError
from voxfactor.io.vectors import read_vectors, write_vectors

NAMES = ["file", "007", "a/b.wav"]
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4) / 8 - 1


def assert_contains_vectors(path):
    names, matrix = read_vectors(path)
    assert (names.tolist(), matrix.tolist(), matrix.dtype) == (NAMES, MATRIX.tolist(), np.float32)


@pytest.mark.parametrize("specifier", ["ark,scp", "ark,t,scp"])
@pytest.mark.parametrize(("writer", "dtype"), [(kaldi.FloatVectorWriter, "f4"), (kaldi.DoubleVectorWriter, "f8")])
def test_reads_archives_written_by_kaldi(tmp_path, specifier, writer, dtype):
    with writer(f"{specifier}:{tmp_path}/x.ark,{tmp_path}/x.scp") as archive:
        for name, vector in zip(NAMES, MATRIX.astype(dtype), strict=True):
            archive.write(name, vector)
    assert_contains_vectors(tmp_path / "x.ark")
    assert_contains_vectors(tmp_path / "x.scp")


def test_written_vectors_are_readable_by_kaldi_and_numpy(tmp_path):
    expected = dict(zip(NAMES, MATRIX.tolist(), strict=True))
    for name in ("x.ark", "x.npz"):
        write_vectors(tmp_path / name, NAMES, MATRIX)
        assert_contains_vectors(tmp_path / name)
    with kaldi.SequentialFloatVectorReader(f"ark:{tmp_path}/x.ark") as archive:
        assert {name: vector.tolist() for name, vector in archive} == expected
    with np.load(tmp_path / "x.npz") as archive:
        assert {name: vector.tolist() for name, vector in archive.items()} == expected


def test_reads_matrix_with_separate_names(tmp_path, write_file):
    np.save(tmp_path / "x.npy", MATRIX.astype(float))
    write_file("x.txt", "\r\n".join(NAMES))
    np.savez(tmp_path / "x.npz", ids=NAMES, embeddings=MATRIX[:, None])
    assert_contains_vectors(tmp_path / "x.npy")
    assert_contains_vectors(tmp_path / "x.npz")


@pytest.mark.parametrize(
    ("arrays", "expected_code", "expected_text"),
    [
        ({"a": [1.0, 2.0], "b": [1.0, np.nan]}, "non_finite_value", '"b"'),
        ({"a": [1.0, 2.0], "b": [1.0, 2.0], "c": [1.0, 2.0, 3.0]}, "dimension_mismatch", '"c"'),
        ({"a": np.array([{}, {}])}, "invalid_file", "pickles"),
        ({"names": ["a", "a"], "vectors": np.eye(2)}, "duplicate_name", '"a"'),
        ({"names": ["a"], "vectors": np.eye(2)}, "dimension_mismatch", "2 vectors, but 1 names"),
    ],
)
def test_invalid_vectors_are_rejected(tmp_path, arrays, expected_code, expected_text):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(DataError, match=expected_text, check=lambda error: error.code == expected_code):
        read_vectors(tmp_path / "x.npz")


def test_truncated_archive_and_command_are_rejected(tmp_path, write_file):
    write_vectors(tmp_path / "x.ark", NAMES, MATRIX)
    (tmp_path / "x.ark").write_bytes((tmp_path / "x.ark").read_bytes()[:-3])
    with pytest.raises(DataError, check=lambda error: error.code == "corrupt_file"):
        read_vectors(tmp_path / "x.ark")
    with pytest.raises(DataError, match="line 1", check=lambda error: error.code == "command_not_allowed"):
        read_vectors(write_file("x.scp", "a copy-vector x.ark - |\n"))


@pytest.mark.parametrize("method", ["kSpeechFeature", "kTwoByteAuto", "kOneByteAuto"])
def test_scp_ranges_select_rows_of_a_compressed_matrix(tmp_path, method):
    matrix = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
    with kaldi.CompressedMatrixWriter(f"ark:{tmp_path}/x.ark") as archive:
        archive.write("m", matrix, getattr(kaldi.CompressionMethod, method))
    with kaldi.RandomAccessFloatMatrixReader(f"ark:{tmp_path}/x.ark") as archive:
        expected = np.array(archive["m"])[[3, 11], 1:4]
    (tmp_path / "x.scp").write_text("a x.ark:2[3:3,1:3]\nb x.ark:2[11:11,1:3]\n")
    np.testing.assert_allclose(read_vectors(tmp_path / "x.scp")[1], expected, atol=1e-5)


def test_scp_range_selects_elements_of_a_vector(tmp_path):
    write_vectors(tmp_path / "x.ark", ["v"], MATRIX[:1])
    (tmp_path / "x.scp").write_text("v x.ark:2[1:2]\n")
    assert read_vectors(tmp_path / "x.scp")[1].tolist() == MATRIX[:1, 1:3].tolist()


def test_directory_of_npy_files_is_named_by_relative_path(tmp_path):
    (tmp_path / "anna").mkdir()
    np.save(tmp_path / "anna/x.npy", MATRIX[:1])
    np.save(tmp_path / "y.npy", MATRIX[1])
    names, matrix = read_vectors(tmp_path)
    assert (names.tolist(), matrix.tolist()) == (["anna/x", "y"], MATRIX[:2].tolist())


def test_npz_members_may_differ_in_type_and_shape(tmp_path):
    matrix = np.arange(21, dtype=np.float32).reshape(7, 3)
    arrays = [*matrix[:2], matrix[2].astype(">f4"), matrix[3].astype(np.int32), *matrix[4:6, None], matrix[6]]
    np.savez_compressed(tmp_path / "x.npz", *arrays)
    np.testing.assert_array_equal(read_vectors(tmp_path / "x.npz")[1], matrix)
