"""`run` stops, before it computes anything, on every error of `check`."""

import shutil

import numpy as np
import pytest
import soundfile

import voxfactor
from voxfactor.api.check import duplicates, require_no_errors
from voxfactor.errors import DataError


def add_training_directory(study, name):
    """Add a data set `extra` to the training list, and return the path for its one file."""
    path = study.directory / "extra" / name
    path.parent.mkdir(parents=True)
    study.add_entry("data", "extra", {"kind": "folder", "path": "extra"})
    study.edit(lists={"train": {"data": ["train", "extra"]}})
    return path


def assert_run_raises_errors_of_check(study, expected, *overrides):
    blocks = study.hash_outputs()
    with pytest.raises(DataError, match=expected) as raised:
        voxfactor.run(study.workflow, study.out, overrides=overrides, quiet=True)
    assert str(raised.value).splitlines() == voxfactor.check(study.workflow, overrides=overrides).errors
    assert study.hash_outputs() == blocks


@pytest.mark.parametrize("identity", ["content", "time"])
@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_run_stops_on_renamed_copy_of_test_recording(study, suffix, identity):
    samples, rate = soundfile.read(study.get_audio_path("eval001-4"), dtype="int16")
    soundfile.write(add_training_directory(study, f"other/copy.{suffix}"), samples, rate)
    expected = r'trains on 1 of the tests \(synthetic-eval001-4\) of "eval"'
    assert_run_raises_errors_of_check(study, expected, f"blocks.audio_identity={identity}")


def test_run_stops_on_segment_that_equals_a_test_recording(study):
    samples, rate = soundfile.read(study.get_audio_path("eval001-4"), dtype="int16")
    soundfile.write(add_training_directory(study, "long.wav"), np.concatenate([samples[:rate], samples]), rate)
    tables = {"wav.scp": "long long.wav", "utt2spk": "copy other", "segments": f"copy long 1 {1 + len(samples) / rate}"}
    for name, line in tables.items():
        (study.directory / "extra" / name).write_text(f"{line}\n")
    study.add_entry("data", "extra", {"kind": "kaldi", "path": "extra"})
    assert_run_raises_errors_of_check(study, "trains on 1 of the tests")


def test_run_stops_on_copy_whose_listed_duration_is_rounded(study):
    shutil.copy(study.get_audio_path("eval001-4"), add_training_directory(study, "copy.wav"))
    for name, value in (("wav.scp", "copy.wav"), ("utt2spk", "other"), ("utt2dur", "2.3")):
        (study.directory / "extra" / name).write_text(f"copy {value}\n")
    study.add_entry("data", "extra", {"kind": "kaldi", "path": "extra"})
    assert_run_raises_errors_of_check(study, "trains on 1 of the tests")


def test_run_stops_on_test_speaker_but_permits_one_whose_enrolment_is_in_a_list(study):
    samples, rate = soundfile.read(study.get_audio_path("eval001-4"), dtype="int16")
    samples[-1] += 1  # equal in duration and prefix, but another recording
    soundfile.write(add_training_directory(study, "synthetic-eval001/new.wav"), samples, rate)
    assert_run_raises_errors_of_check(study, r"trains on 1 of the speakers \(synthetic-eval001\)")

    sre12_override = "lists.targets=eval-enrol"
    require_no_errors(study.plan_experiment(sre12_override))
    assert voxfactor.check(study.workflow, overrides=[sre12_override]).errors == []


def test_run_stops_on_speed_perturbed_test_speaker(study):
    samples, rate = soundfile.read(study.get_audio_path("eval001-4"))
    soundfile.write(add_training_directory(study, "sp1.1-synthetic-eval001/new.wav"), samples[:-800], rate)
    assert_run_raises_errors_of_check(study, r"trains on 1 of the speakers \(synthetic-eval001\)")


def test_run_stops_on_too_few_frames(study):
    assert_run_raises_errors_of_check(study, "too few for 4096 components", "ubm.components=4096")


def test_unchanged_rerun_decodes_no_audio_and_an_edit_is_compared_again(study, monkeypatch):
    path = add_training_directory(study, "other/copy.wav")
    soundfile.write(path, *soundfile.read(study.get_audio_path("train001-4")), subtype="PCM_24")
    read_paths, read_prefix = [], duplicates.read_prefix

    def record_read(clip, seconds):
        read_paths.append(clip.path)
        return read_prefix(clip, seconds)

    monkeypatch.setattr(duplicates, "read_prefix", record_read)
    require_no_errors(study.plan_experiment())
    assert str(path) in read_paths
    assert str(study.get_audio_path("train001-4")) not in read_paths  # Canonical files are compared by their hashes.
    read_paths.clear()
    require_no_errors(study.plan_experiment())
    assert read_paths == []

    shutil.copy(study.get_audio_path("dev001-4"), path)
    with pytest.raises(DataError, match=r'\(synthetic-dev001-4\) of "dev"'):
        require_no_errors(study.plan_experiment())
