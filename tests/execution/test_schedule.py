from dataclasses import replace

import pytest

from voxfactor.execution.estimates import apportion_costs, estimate_resources
from voxfactor.execution.plan import AudioCheck, Plan, SharedInput, Stage, StepCost
from voxfactor.execution.schedule import Schedule
from voxfactor.execution.work_units import MAX_SHARED_TASK_BYTES, group_steps
from voxfactor.store import Store

GB = 1e9


@pytest.fixture
def plan(tmp_path):
    return Plan(Store(tmp_path))


def add_step(plan, stage, label, *inputs, disk=0, iteration=None):
    block = plan.add(Stage(stage, 1, print), label, *inputs, label=label, cost=StepCost(disk))
    plan.steps[block] = replace(plan.steps[block], iteration=iteration)
    return block


def add_features(plan, audio, front_end, memory=0):
    """Add a step that takes 3 s and 50 bytes of memory to read `audio`, and 1 s and `memory` for the front end."""
    return plan.add(
        Stage("features", 1, print, reads_audio=True),
        audio,
        front_end,
        label=f"{audio} {front_end}",
        cost=StepCost(10 * GB, 50 + memory, cpu_seconds=4),
        shared_input=SharedInput(audio, StepCost(memory=50, cpu_seconds=3), print, front_end),
        check=AudioCheck(audio.removeprefix("noisy-"), print, StepCost()),
    )


def add_system(plan, front_end, training_audio, other_audio):
    training_features = [add_features(plan, audio, front_end) for audio in training_audio]
    frames = add_step(plan, "frames", front_end, *training_features, disk=GB)
    ubm = add_step(plan, "ubm", front_end, frames, iteration=1)
    for audio in (*training_audio, *other_audio):
        add_step(plan, "statistics", f"{audio} {front_end}", add_features(plan, audio, front_end), ubm, disk=2 * GB)


def get_temporary_sizes(plan):
    return {block: step.cost.disk for block, step in plan.steps.items() if block.stage in ("features", "frames")}


def list_rounds(plan, temporary_blocks):
    """Return the names of the units that unlimited workers would run together, and the blocks that they release."""
    schedule, rounds = Schedule(list(plan.steps.values()), temporary_blocks), []
    while indices := schedule.pop_ready_units():
        units = [schedule.units[index] for index in indices]
        names = {task.group_name if steps else f"check {task.check.key}" for task, steps in units}
        assert len(names) == len(units)
        removed = {plan.steps[block].group_name for index in indices for block in schedule.mark_completed(index)}
        rounds.append((names, removed))
    return rounds


def test_many_front_ends_are_split_into_tasks_within_the_memory_limit(plan):
    for front_end in range(30):
        add_features(plan, "a", front_end, memory=MAX_SHARED_TASK_BYTES / 8)
        add_features(plan, "b", front_end, memory=2 * MAX_SHARED_TASK_BYTES)
    units = group_steps(list(plan.steps.values()))
    assert [len(steps) for task, steps in units if task.label.startswith("a")] == [8, 8, 8, 6]
    assert [len(steps) for task, steps in units if task.label.startswith("b")] == [1] * 30
    assert units[0].task.cost == StepCost(80 * GB, MAX_SHARED_TASK_BYTES + 50, cpu_seconds=3 + 8)


def test_steps_of_one_task_share_its_cpu_time_and_each_need_its_memory(plan):
    for front_end in range(3):
        add_features(plan, "a", front_end, memory=100)
    assert [step.cost for step in apportion_costs(list(plan.steps.values()))] == [StepCost(10 * GB, 350, 0, 2)] * 3


def test_temporary_features_of_tests_are_checked_first_and_computed_after_the_ubm(plan):
    add_system(plan, "x", ["train"], ["noisy-train", "test", "noisy-test"])
    deferred = {"features noisy-train x", "features test x", "features noisy-test x"}
    assert list_rounds(plan, get_temporary_sizes(plan)) == [
        ({"features train x", "check test"}, set()),
        ({"frames x"}, set()),
        ({"ubm x"}, {"frames x"}),
        ({"statistics train x", *deferred}, {"features train x"}),
        ({name.replace("features", "statistics") for name in deferred}, deferred),
    ]


def test_stored_features_are_all_computed_before_training_without_checks(plan):
    add_system(plan, "x", ["train"], ["test"])
    assert list_rounds(plan, ())[0] == ({"features train x", "features test x"}, set())


def test_audio_that_trains_any_ubm_is_not_deferred_for_the_other_front_ends(plan):
    add_system(plan, "x", ["a"], ["b"])
    add_system(plan, "y", ["b"], ["a"])
    rounds = list_rounds(plan, get_temporary_sizes(plan))
    assert rounds[0][0] == {"features a x", "features b x"}
    assert len(set().union(*(removed for _, removed in rounds))) == 6


def test_disk_estimate_is_the_peak_with_temporary_blocks(plan):
    add_system(plan, "x", ["a", "b"], ["c", "d", "e"])
    steps = list(plan.steps.values())
    assert estimate_resources(steps, {}).disk_bytes == pytest.approx((50 + 1 + 10) * GB, rel=1e-4)
    # The peak is the training features with the first block of statistics.
    assert estimate_resources(steps, get_temporary_sizes(plan)).disk_bytes == pytest.approx(22 * GB, rel=1e-4)
