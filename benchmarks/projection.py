"""Measure the driver's overhead on the paper's job with sleeping workers, and project the times of other jobs.

The system is diagonal ML-AFA at M = 1024 and R = 600, on five-minute recordings. The overhead is the measured wall time
minus that of an ideal driver, which starts each task at the instant when its inputs and a worker are available.
"""

import argparse
import heapq
import tempfile
from collections.abc import Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from measuring import report_target
from scale import write_utterance_workflow
from scipy.optimize import brentq
from sleeping_cluster import make_sleeping_step, run_sleeping_steps
from task_costs import RECORDING_SECONDS, TaskCost, TaskEstimator, load_task_costs

from voxfactor.execution.estimates import ResourceEstimate
from voxfactor.execution.plan import Step
from voxfactor.serialization import Record
from voxfactor.store import Store
from voxfactor.workflow.experiment import plan_experiment

PAPER_RECORDING_COUNT = 20_000
TARGET_WORKER_COUNT, MAX_OVERHEAD_PERCENT = 64, 10
SCENARIOS = {120: (2,), 12_000: (64,), PAPER_RECORDING_COUNT: (16,), 120_000: (256,)}  # Worker counts.
LAST_STAGES = ("frames", "background", "statistics", "extractor", "ivectors")
"""The last stage of each phase that is reported. The final phase, the back end, ends with the run."""


class SimulatedTask(NamedTuple):
    """One task of the whole job."""

    stage: str
    seconds: float
    inputs: list[int]
    """Indices of other tasks."""
    is_em: bool


class DriverCost(NamedTuple):
    """The driver's part in each task. The defaults are those of an ideal driver."""

    dispatch_seconds: float = 0
    """The CPU time of the driver and the scheduler, which handle one task at a time."""
    latency_seconds: float = 0
    """The further time for which the task occupies its worker."""


def plan_job(directory: Path, recording_count: int) -> list[Step]:
    """Return the real plan for `recording_count` recordings."""
    job_directory = directory / str(recording_count)
    workflow = write_utterance_workflow(job_directory, recording_count, (RECORDING_SECONDS, RECORDING_SECONDS))
    store = Store(job_directory / "store")
    store.create()
    experiment = plan_experiment(workflow, (), store)
    return experiment.plan.get_missing_steps(experiment.get_target_blocks())


def make_sleeping_job(
    steps: Sequence[Step], costs: dict[str, TaskCost], recording_count: int, worker_count: int
) -> list[Step]:
    """Return `steps` with tasks that sleep for their estimated durations on `worker_count` workers."""
    estimator = TaskEstimator(steps, costs, recording_count, worker_count)
    return [make_sleeping_step(step, estimator.estimate_task) for step in steps]


def list_tasks(sleeping_steps: Sequence[Step]) -> list[SimulatedTask]:
    """Return the tasks of all steps, in topological order. Constants have none."""
    tasks, output_indices = [], {}
    for step in (step for step in sleeping_steps if not isinstance(step.work, Record)):
        graph, output_key = step.build_graph()
        indices = {key: index for index, key in enumerate(graph, len(tasks))}
        step_inputs = [output_indices[block] for block in step.inputs if block in output_indices]
        for task in graph.values():
            inputs = [indices[key] for key in task.dependencies] or step_inputs
            tasks.append(SimulatedTask(step.block.stage, task.args[0], inputs, step.iteration is not None))
        output_indices[step.block] = indices[output_key]
    return tasks


def simulate_run(tasks: Sequence[SimulatedTask], worker_count: int, driver_cost: DriverCost) -> dict[str, float]:
    """Return the time at which each stage ends, if each free worker takes the first ready task, EM tasks first."""
    dispatch_seconds, latency_seconds = driver_cost
    sorter = TopologicalSorter({index: task.inputs for index, task in enumerate(tasks)})
    sorter.prepare()
    ready, running, end_seconds, current_time, driver_time = [], [], {}, 0.0, 0.0
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, (not tasks[index].is_em, index))
        while ready and len(running) < worker_count:
            index = heapq.heappop(ready)[1]
            driver_time = max(driver_time, current_time) + dispatch_seconds
            heapq.heappush(running, (driver_time + latency_seconds + tasks[index].seconds, index))
        current_time, index = heapq.heappop(running)
        end_seconds[tasks[index].stage] = current_time
        sorter.done(index)
    return end_seconds


def fit_driver_cost(
    tasks: Sequence[SimulatedTask], worker_count: int, dispatch_seconds: float, wall_seconds: float
) -> DriverCost:
    """Return `dispatch_seconds` with the latency for which the simulated run takes the measured `wall_seconds`."""

    def compute_excess_seconds(latency_seconds: float) -> float:
        end_seconds = simulate_run(tasks, worker_count, DriverCost(dispatch_seconds, latency_seconds))
        return max(end_seconds.values()) - wall_seconds

    if compute_excess_seconds(0) >= 0:
        return DriverCost(dispatch_seconds)
    return DriverCost(dispatch_seconds, brentq(compute_excess_seconds, 0, wall_seconds, xtol=1e-4))


def format_phases(end_seconds: dict[str, float]) -> str:
    """Return the total time, and the seconds from the end of each phase to the end of the next."""
    phases, start_time = [], 0.0
    for name, end_time in [*((stage, end_seconds[stage]) for stage in LAST_STAGES), ("end", max(end_seconds.values()))]:
        phases.append(f"{name} {max(end_time - start_time, 0):.1f}")
        start_time = max(start_time, end_time)
    return f"{start_time:8.1f} s; until {', '.join(phases)}"


def measure_driver(steps: Sequence[Step], costs: dict[str, TaskCost], worker_count: int, directory: Path) -> DriverCost:
    """Run the paper's job on sleeping workers, print the overhead, and return the driver's cost per task."""
    sleeping_steps = make_sleeping_job(steps, costs, PAPER_RECORDING_COUNT, worker_count)
    run = run_sleeping_steps(sleeping_steps, worker_count, directory / f"run-{worker_count}")
    tasks, wall_seconds = list_tasks(sleeping_steps), max(run.end_seconds.values())
    ideal_end_seconds = simulate_run(tasks, worker_count, DriverCost())
    driver_cost = fit_driver_cost(tasks, worker_count, run.driver_cpu_seconds / len(tasks), wall_seconds)
    print(f"\n{worker_count} sleeping workers, {len(steps):,} steps, {len(tasks):,} tasks")
    print(f"  measured    {format_phases(run.end_seconds)}\n  ideal driver{format_phases(ideal_end_seconds)}")
    print(f"  CPU time: driver {run.driver_cpu_seconds:.1f} s, workers {run.worker_cpu_seconds:.1f} s")
    print("  per task: {:.1f} ms of the driver, {:.1f} ms of latency".format(*(1000 * value for value in driver_cost)))
    overhead_percent = 100 * (1 - max(ideal_end_seconds.values()) / wall_seconds)
    if worker_count == TARGET_WORKER_COUNT:
        report_target("  overhead, of the wall time", overhead_percent, "%", maximum=MAX_OVERHEAD_PERCENT)
    else:
        print(f"  overhead: {overhead_percent:.1f}% of the wall time", flush=True)
    return driver_cost


def project_job(
    steps: Sequence[Step], costs: dict[str, TaskCost], recording_count: int, driver_costs: dict[int, DriverCost]
) -> None:
    """Print the simulated times of a job, with the driver's cost at the closest measured worker count."""
    print(f"\n{recording_count * RECORDING_SECONDS / 3600:,.0f} hours: {ResourceEstimate.from_steps(steps)}")
    for worker_count in (1, *SCENARIOS[recording_count]):
        driver_cost = driver_costs[min(driver_costs, key=lambda measured_count: abs(measured_count - worker_count))]
        tasks = list_tasks(make_sleeping_job(steps, costs, recording_count, worker_count))
        print(f"{worker_count:4} workers:{format_phases(simulate_run(tasks, worker_count, driver_cost))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[TARGET_WORKER_COUNT, 256])
    parser.add_argument("--costs", type=Path, help="a file of task costs to reuse; it is written if it does not exist")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        costs = load_task_costs(options.costs or directory / "costs.json")
        for name, cost in costs.items():
            print(f"{name:12}" + ", ".join(f"{field} {value:.3g}" for field, value in cost._asdict().items()))
        paper_steps = plan_job(directory, PAPER_RECORDING_COUNT)
        driver_costs = {count: measure_driver(paper_steps, costs, count, directory) for count in options.workers}
        for recording_count in SCENARIOS:
            steps = paper_steps if recording_count == PAPER_RECORDING_COUNT else plan_job(directory, recording_count)
            project_job(steps, costs, recording_count, driver_costs)


if __name__ == "__main__":
    main()
