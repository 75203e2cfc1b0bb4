import errno
import itertools
import os
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pytest
from distributed import Future, wait

from voxfactor.errors import AudioError, ClusterError
from voxfactor.execution.clusters import LocalProfile, open_cluster
from voxfactor.execution.driver import run_steps
from voxfactor.execution.plan import Plan, Stage, StepCost
from voxfactor.scoring.curves import DetCurve
from voxfactor.store import CorruptBlockError, Store

RECORD = DetCurve(np.zeros(1), np.zeros(1), np.zeros(1))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    with open_cluster(LocalProfile(workers=1), store=directory, logs=directory, notify=print) as cluster:
        yield cluster


@dataclass
class PlanFixture:
    """A plan of trivial steps, which are identified by their labels."""

    plan: Plan
    completed: list

    def add(self, label, *inputs, error=None, reads_audio=False, iteration=None):
        def compute_record(label, *inputs):
            for block in inputs:
                block.read()
            if error:
                raise error
            return RECORD

        stage = Stage("stage", 1, compute_record, reads_audio=reads_audio)
        block = self.plan.add(stage, label, *inputs, label=label, cost=StepCost())
        self.plan.steps[block] = replace(self.plan.steps[block], iteration=iteration)
        return block

    def run(self, cluster):
        steps = self.plan.get_missing_steps(self.plan.steps)
        run_steps(steps, cluster, lambda step, result: self.completed.append(step.label))


@pytest.fixture
def steps(tmp_path):
    return PlanFixture(Plan(Store(tmp_path)), [])


def test_each_step_runs_once_after_its_inputs(cluster, steps):
    root = steps.plan.add_constant("constant", RECORD, label="root")
    left, right = steps.add("left", root), steps.add("right", root, root)
    steps.add("join", left, right)
    steps.run(cluster)
    assert steps.completed in (["root", "left", "right", "join"], ["root", "right", "left", "join"])


def test_em_iteration_is_submitted_before_earlier_ready_steps(cluster, steps):
    for index in range(8):
        steps.add(f"scores {index}")
    steps.add("ubm", iteration=1)
    steps.run(cluster)
    assert steps.completed.index("ubm") < 3


def test_at_most_two_steps_per_thread_plus_one_are_in_flight(cluster, steps, monkeypatch):
    graph_sizes, in_flight_counts, submit_graph = [], [], cluster.client.get

    def count_and_submit(graph, *args, **kwargs):
        graph_sizes.append(len(graph))
        in_flight_counts.append(sum(graph_sizes) - len(steps.completed))
        return submit_graph(graph, *args, **kwargs)

    monkeypatch.setattr(cluster.client, "get", count_and_submit)
    for index in range(10):
        steps.add(f"scores {index}")
    steps.run(cluster)
    assert (graph_sizes[0], sum(graph_sizes), max(in_flight_counts)) == (3, 10, 3)


@pytest.mark.parametrize("has_failure", [False, True])
def test_steps_that_complete_simultaneously_are_each_handled(cluster, steps, monkeypatch, has_failure):
    futures, submit_graph = [], cluster.client.get

    def submit_and_wait(*args, **kwargs):
        futures.extend(submit_graph(*args, **kwargs))
        wait(futures)
        return futures

    monkeypatch.setattr(cluster.client, "get", submit_and_wait)
    monkeypatch.setattr(Future, "add_done_callback", lambda future, callback: callback(future))
    steps.add("a")
    steps.add("b", error=AudioError("truncated_audio", "b.wav", "too short") if has_failure else None)
    steps.add("c")
    with pytest.raises(AudioError) if has_failure else nullcontext():
        steps.run(cluster)
    assert steps.completed == (["a", "c"] if has_failure else ["a", "b", "c"])


def test_first_phase_has_only_audio_steps_that_need_no_training(cluster, steps):
    steps.add("ubm", iteration=1)
    acoustic_model = steps.add("projection", steps.add("acoustic model", iteration=1))
    steps.add("mllr", acoustic_model, reads_audio=True)
    steps.add("features", steps.add("noise"), reads_audio=True)
    steps.run(cluster)
    assert steps.completed[:2] == ["noise", "features"]
    assert steps.completed.index("ubm") < steps.completed.index("mllr")


def test_bad_audio_is_reported_once_per_file_before_training(cluster, steps):
    features = steps.add("good", reads_audio=True)
    steps.add("ubm", features, iteration=1)
    for label, path in [("clean a", "a.wav"), ("noisy a", "a.wav"), ("clean b", "b.wav")]:
        steps.add(label, reads_audio=True, error=AudioError("truncated_audio", path, "two\nlines"))
    with pytest.raises(AudioError) as raised:
        steps.run(cluster)
    summary, *problems = raised.value.problems
    assert (summary.code, summary.message[:4]) == ("bad_audio", "2 of")
    assert sorted((problem.code, problem.location) for problem in problems) == [
        ("truncated_audio", "a.wav"),
        ("truncated_audio", "b.wav"),
    ]
    assert steps.completed == ["good"]


def test_corrupt_input_is_raised_after_running_steps_finish(cluster, steps):
    block = steps.add("features")
    block.write(RECORD)
    block.path.write_bytes(b"corrupt")
    steps.add("dependant", steps.add("statistics", block))
    steps.add("independent")
    with pytest.raises(CorruptBlockError) as raised:
        steps.run(cluster)
    assert raised.value.path == str(block.path)
    assert steps.completed == ["independent"]


def test_memory_error_names_the_step(cluster, steps):
    steps.add("gmm", error=MemoryError())
    with pytest.raises(ClusterError) as raised:
        steps.run(cluster)
    assert (raised.value.code, raised.value.problems[0].location) == ("out_of_memory", 'step "stage gmm"')


def test_timeout_error_from_a_task_stops_the_run(cluster, steps, monkeypatch):
    poll_counter = itertools.count()

    def check_poll_count():
        assert next(poll_counter) < 300, "the driver keeps waiting for a task that has failed"

    monkeypatch.setattr(cluster, "check_health", check_poll_count)
    steps.add("features", error=OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT), "/mnt/corpus"))
    with pytest.raises(TimeoutError, match="/mnt/corpus"):
        steps.run(cluster)
