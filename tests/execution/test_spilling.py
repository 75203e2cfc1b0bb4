import pickle
import tempfile
import weakref

import numpy as np
import pytest

from voxfactor.execution.plan import TaskResult
from voxfactor.execution.spilling import SpillableTerm, spill_terms


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_waiting_term_moves_to_a_private_file_that_is_removed_with_it(tmp_path):
    term = SpillableTerm(np.arange(5.0))
    array_reference = weakref.ref(term.load())
    assert array_reference() is not None
    assert not list(tmp_path.iterdir())
    with spill_terms():
        assert array_reference() is None
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]
    assert (term + term).load().tolist() == [0, 2, 4, 6, 8]
    assert TaskResult(term, 0).__sizeof__() == 40
    del term
    assert not list(tmp_path.iterdir())


def test_received_term_is_spilled_only_inside_the_block(tmp_path):
    message = pickle.dumps(SpillableTerm(np.arange(3)))
    with spill_terms():
        terms = [pickle.loads(message)]
    terms.append(pickle.loads(pickle.dumps(terms[0])))
    assert len(list(tmp_path.iterdir())) == 1
    assert [term.load().tolist() for term in terms] == [[0, 1, 2]] * 2


def test_term_stays_in_memory_if_it_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    term = SpillableTerm(np.arange(3))
    with spill_terms():
        assert term.load().tolist() == [0, 1, 2]
