"""Front ends that share one pass over the audio, and `keep_features: false`."""

import shutil

import dask
import numpy as np
import pytest
import soundfile

import voxfactor
from voxfactor.errors import AudioError, StoreError
from voxfactor.execution.clusters import LocalProfile, open_cluster
from voxfactor.execution.driver import run_steps
from voxfactor.execution.work_units import group_steps
from voxfactor.stages.audio_versions import PlannedClip
from voxfactor.store import Store

TEMPORARY = "keep_features=false"


@pytest.fixture(scope="module")
def reference_study(finished_study, tmp_path_factory):
    """Three front ends, with each step computed separately and all features kept."""
    study = finished_study.copy(tmp_path_factory.mktemp("reference_study") / "study")
    study.edit(
        noises={"machines": {"kind": "machines", "count": 1, "seconds": 3}},
        copies={"noisy": {"kind": "noise", "noise": "machines"}},
        enrolment={"copies": "noisy"},
        evaluations={"eval": "eval"},
        systems={
            "gmm": {},
            "floored": {"front_end": {"mfcc": {"floor": 0.05}}},
            "levelled": {"front_end": {"vad": "energy", "normalisation": "level", "mfcc": {"delta_order": 1}}},
        },
    )
    study.run()
    voxfactor.clean(study.out).remove()
    return study


@pytest.fixture
def finished(reference_study, tmp_path):
    return reference_study.copy(tmp_path / "study")


@pytest.fixture
def new_study(finished):
    shutil.rmtree(finished.out)
    return finished


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with open_cluster(LocalProfile(workers=1), store=directory, logs=directory, notify=print) as cluster:
        yield cluster


def list_features(study):
    return {*study.store.glob("features/*.zip"), *study.store.glob("frames/*.zip")}


def hash_permanent_outputs(study):
    temporary_names = {str(path.relative_to(study.out)) for path in list_features(study)}
    return {name: digest for name, digest in study.hash_outputs().items() if name not in temporary_names}


def run_temporary(study, cluster, on_completed):
    """Run the missing steps with `keep_features: false`, without writing the run directory."""
    experiment = study.plan_experiment(TEMPORARY)
    experiment.plan.store.create()
    steps = experiment.plan.get_missing_steps(experiment.get_target_blocks())
    run_steps(steps, cluster, on_completed, experiment.get_temporary_blocks(study.out))


@pytest.mark.parametrize("labels", [("gmm", "floored", "levelled"), ("floored", "levelled")])
def test_missing_front_ends_read_the_audio_once_and_write_the_same_bytes(finished, monkeypatch, labels):
    expected, clips, read_samples = finished.hash_outputs(), [], PlannedClip.read_samples
    steps = finished.plan_experiment().plan.steps.values()
    steps = [step for step in steps if step.block.stage == "features" and step.label in labels]
    for step in steps:
        step.block.path.unlink()
    monkeypatch.setattr(PlannedClip, "read_samples", lambda *args: clips.append(args[0]) or read_samples(*args))
    for unit in group_steps(steps):
        dask.get(*unit.task.build_graph())
    assert finished.hash_outputs() == expected
    assert len(clips) == 90 + 30 + 12  # Training, evaluation, and noisy enrolment utterances.


def test_interrupted_run_without_features_has_the_same_results_and_a_smaller_peak(reference_study, new_study, cluster):
    feature_counts, completed_blocks = [], []

    def record_step(step, result):
        feature_counts.append(len(list_features(new_study)))
        completed_blocks.append(step.block)
        if step.block.stage == "features":
            assert result.cpu_seconds > 0
        if step.block.stage == "statistics" and sum(block.stage == "statistics" for block in completed_blocks) == 5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run_temporary(new_study, cluster, record_step)
    run_temporary(new_study, cluster, record_step)
    assert not list_features(new_study)
    assert max(feature_counts) < 0.75 * len(list_features(reference_study))
    computed_features = [block for block in completed_blocks if block.stage in ("features", "frames")]
    assert len(computed_features) == len(list_features(reference_study))

    voxfactor.run(new_study.workflow, new_study.out, overrides=[TEMPORARY], quiet=True)
    assert not (new_study.out / "logs").exists()
    assert new_study.hash_outputs() == hash_permanent_outputs(reference_study)


def test_bad_test_audio_is_listed_with_bad_training_audio_before_training(new_study, cluster):
    bad_samples = {"train000-0": np.nan, "eval001-3": np.nan, "eval002-0": np.nan, "eval003-4": 1e6}
    for name, value in bad_samples.items():
        soundfile.write(new_study.get_audio_path(name), np.full(16000, value), 8000, subtype="FLOAT")
    with pytest.raises(AudioError) as raised:
        run_temporary(new_study, cluster, lambda step, result: None)
    locations = sorted(problem.location for problem in raised.value.problems[1:])
    assert locations == sorted(str(new_study.get_audio_path(name)) for name in bad_samples)
    assert not (new_study.store / "ubm").exists()


def test_features_that_another_run_registers_during_the_run_are_kept(new_study, cluster):
    features = [block for block in new_study.plan_experiment().plan.steps if block.stage == "features"]

    def register_other_run(step, result):
        if step.block.stage == "ubm":
            Store(new_study.store).register_run(new_study.directory, features[::2])

    run_temporary(new_study, cluster, register_other_run)
    assert list_features(new_study) == {block.path for block in features[::2]}


def test_features_are_removed_when_the_last_run_that_keeps_them_no_longer_does(finished):
    features, second_run = list_features(finished), finished.directory / "second"
    voxfactor.run(finished.workflow, second_run, store=finished.store, overrides=[TEMPORARY], quiet=True)
    assert list_features(finished) == features
    finished.run(TEMPORARY)
    assert not list_features(finished)


def test_run_without_features_can_be_exported_and_can_restore_them(finished):
    expected = finished.hash_outputs()
    finished.run(TEMPORARY)
    assert not finished.count_missing_blocks(TEMPORARY)
    assert "features" not in finished.count_missing_blocks(TEMPORARY, "extractor.rank=10")
    assert all(group.done == group.steps for group in voxfactor.status(finished.out).activities.values())
    assert not voxfactor.clean(finished.out).files
    voxfactor.export(finished.out, "floored", finished.directory / "model.zip")
    assert voxfactor.open_artifact(finished.out, "statistics gmm").sizes["utterance"] == 132
    with pytest.raises(StoreError, match="keep_features=true", check=lambda error: error.code == "file_not_found"):
        voxfactor.open_artifact(finished.out, "features gmm")

    pending_groups = [group for group in voxfactor.plan(finished.workflow, finished.out).step_groups if group.reason]
    assert {group.name.split()[0] for group in pending_groups} == {"features", "frames"}
    voxfactor.run(finished.workflow, finished.out, workers=1, quiet=True)
    assert finished.hash_outputs() == expected


def test_plan_estimates_less_disk_space_without_features(new_study):
    kept, temporary = (
        voxfactor.plan(new_study.workflow, new_study.out, overrides=overrides) for overrides in ([], [TEMPORARY])
    )
    training_fraction = 90 / 132
    feature_bytes = sum(group.resources.disk_bytes for group in kept.step_groups if group.name.startswith("features"))
    saved_bytes = kept.resources.disk_bytes - temporary.resources.disk_bytes
    assert saved_bytes > (1 - training_fraction) * feature_bytes
    assert temporary.resources.disk_bytes > training_fraction * feature_bytes
