from operator import attrgetter, methodcaller

import dask
import numpy as np
import pytest

from voxfactor import em
from voxfactor.execution.clusters import LocalProfile, open_cluster
from voxfactor.execution.driver import run_steps
from voxfactor.execution.em import EmIteration, EmStage, plan_em
from voxfactor.execution.plan import Plan, StepCost
from voxfactor.execution.schedule import Schedule
from voxfactor.execution.work_units import MAX_SEQUENCE_CPU_SECONDS
from voxfactor.ivectors import IvectorExtractor
from voxfactor.ivectors.training import ExtractorTrainer
from voxfactor.mixtures import Mixture, Ubm
from voxfactor.store import CorruptBlockError, Store
from voxfactor.workflow.embedders.ubm import TrainingFrames

SOURCE_COUNT = 37  # 32 shards of unequal lengths, which are summed in two levels.


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with open_cluster(LocalProfile(workers=2), store=directory, logs=directory, notify=print) as cluster:
        yield cluster


def plan_training(plan, read_batch, initial_model, trainers, sources):
    iterations = [EmIteration(trainer, sources, SOURCE_COUNT, StepCost()) for trainer in trainers]
    return plan_em(
        plan, EmStage("model", 1, read_batch), plan.add_constant("start", initial_model, label=""), iterations, label=""
    )


def train_on_cluster(cluster, plan, read_batch, initial_model, trainers, sources):
    """Return the trained model, its objectives, and the role of each task in the last iteration."""
    checkpoint = plan_training(plan, read_batch, initial_model, trainers, sources)
    objectives = []
    run_steps(plan.get_missing_steps([checkpoint]), cluster, lambda step, result: objectives.append(result.value))
    assert checkpoint.read_attributes()["objective"] == objectives[-1]
    roles = [key.partition("-")[0].split()[-1] for key in plan.steps[checkpoint].build_graph()[0]]
    return checkpoint.read(), objectives[-len(trainers) :], roles


def test_mixture_trained_in_shards_matches_training_in_memory(cluster, tmp_path):
    rng, plan = np.random.default_rng(0), Plan(Store(tmp_path))
    batches = [
        np.float32(rng.standard_normal((60, 3)) + rng.choice([-4, 4], (60, 1)) * [2, 1, 0]) for _ in range(SOURCE_COUNT)
    ]
    ubm = Ubm(components=2, model="full", iterations=(2, 2), refinements=2)
    trainers = [trainer for trainer, _ in ubm.get_split_schedule() + ubm.get_refinement_schedule()]
    blocks = [plan.add_constant("frames", TrainingFrames(batch), label="") for batch in batches]
    actual, objectives, roles = train_on_cluster(
        cluster, plan, methodcaller("read_array", "frames"), Mixture.make_standard_normal(3), trainers, blocks
    )
    expected, expected_objectives = em.fit(Mixture.make_standard_normal(3), trainers, batches)
    assert (roles.count("accumulate"), roles.count("sum")) == (32, 8 + 2)
    assert objectives == pytest.approx(expected_objectives, rel=1e-5)
    for get_parameter in map(attrgetter, ("weights", "means", "covariances")):
        assert np.allclose(get_parameter(actual), get_parameter(expected), atol=1e-4)


def test_extractor_solved_in_slices_matches_training_in_memory_and_a_serial_run(cluster, tmp_path):
    rng = np.random.default_rng(0)
    batches = [
        (np.float32(rng.uniform(1, 9, (4, 7))), np.float32(rng.normal(0, 5, (4, 7, 3)))) for _ in range(SOURCE_COUNT)
    ]
    initial_model = IvectorExtractor(np.float32(rng.normal(0, 0.3, (7, 3, 5))))
    actual, objectives, roles = train_on_cluster(
        cluster, Plan(Store(tmp_path)), tuple, initial_model, [ExtractorTrainer(3)] * 2, batches
    )
    expected, expected_objectives = em.fit(initial_model, [ExtractorTrainer(1)] * 2, batches)
    assert (roles.count("accumulate"), roles.count("sum"), roles.count("solve")) == (32, 3 * (8 + 2), 3)
    assert objectives == pytest.approx(expected_objectives, rel=1e-4)
    assert np.allclose(actual.matrix, expected.matrix, atol=1e-4)

    serial_plan = Plan(Store(tmp_path / "serial"))
    checkpoint = plan_training(serial_plan, tuple, initial_model, [ExtractorTrainer(3)] * 2, batches)
    for step in serial_plan.steps.values():
        dask.get(*step.build_graph())
    assert checkpoint.read().matrix.tobytes() == actual.matrix.tobytes()


def plan_short_iterations(directory, iteration_settings):
    """Return a plan and its iterations. Each setting is a source count, a shard count and a fraction of the limit."""
    rng, plan = np.random.default_rng(0), Plan(Store(directory))
    batches = np.float32(rng.standard_normal((2, 60, 3)))
    blocks = [plan.add_constant("frames", TrainingFrames(batch), label="") for batch in batches]
    trainer = Ubm(components=2).get_split_schedule()[-1][0]
    iterations = [
        EmIteration(trainer, blocks[:source_count], shard_count, StepCost(cpu_seconds=ratio * MAX_SEQUENCE_CPU_SECONDS))
        for source_count, shard_count, ratio in iteration_settings
    ]
    initial_model = plan.add_constant("start", Mixture.make_standard_normal(3), label="")
    plan_em(plan, EmStage("model", 1, methodcaller("read_array", "frames")), initial_model, iterations, label="")
    return plan, [step for step in plan.steps.values() if step.iteration]


@pytest.mark.parametrize(
    ("iteration_settings", "expected_units"),
    [
        pytest.param([(1, 1, 0.4)] * 5, [[1, 2], [3, 4], [5]], id="time limit"),
        pytest.param([(1, 1, 0.1)] * 2 + [(2, 1, 0.1)] * 2, [[1, 2], [3, 4]], id="additional input"),
        pytest.param([(2, 1, 0.1), (2, 2, 0.1), (2, 1, 0.1)], [[1], [2], [3]], id="several shards"),
        pytest.param([(1, 1, 0)] * 2, [[1], [2]], id="no estimate"),
    ],
)
def test_only_short_single_task_iterations_share_a_work_unit(tmp_path, iteration_settings, expected_units):
    _, steps = plan_short_iterations(tmp_path, iteration_settings)
    assert [[step.iteration for step in unit.steps] for unit in Schedule(steps).units] == expected_units


def test_merged_iterations_write_and_report_the_checkpoints_of_a_serial_run(cluster, tmp_path):
    (plan, steps), (serial_plan, serial_steps) = (
        plan_short_iterations(tmp_path / name, [(2, 1, 0.1)] * 4) for name in ("merged", "serial")
    )
    assert len(Schedule(steps).units) == 1
    results = {}
    run_steps(list(plan.steps.values()), cluster, lambda step, result: results.update({step.block: result}))
    for step in serial_plan.steps.values():
        dask.get(*step.build_graph())
    assert list(results)[-4:] == [step.block for step in steps]
    for step, serial_step in zip(steps, serial_steps, strict=True):
        assert step.block.path.read_bytes() == serial_step.block.path.read_bytes()
        assert results[step.block].value == serial_step.block.read_attributes()["objective"]


def test_merged_iterations_raise_the_error_of_a_corrupt_input(cluster, tmp_path):
    plan, steps = plan_short_iterations(tmp_path, [(1, 1, 0.1)] * 3)
    run_steps([step for step in plan.steps.values() if not step.iteration], cluster, lambda step, result: None)
    frames = next(block for block in steps[0].inputs if block.stage == "frames")
    frames.path.write_bytes(b"corrupt")
    with pytest.raises(CorruptBlockError) as raised:
        run_steps(steps, cluster, lambda step, result: None)
    assert raised.value.path == str(frames.path)
    assert not any(step.block.path.exists() for step in steps)
