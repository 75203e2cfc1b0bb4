"""Measure a worker's peak memory in one exact iteration of the extractor at the paper's size, on random statistics."""

import argparse
import hashlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import measure_command, report_target

from voxfactor.execution.clusters import LocalProfile, open_cluster
from voxfactor.execution.driver import run_steps
from voxfactor.execution.em import EmIteration, plan_em
from voxfactor.execution.plan import Plan, StepCost
from voxfactor.ivectors import IvectorExtractor, TotalVariability
from voxfactor.store import Store
from voxfactor.store.rows import BlockRows
from voxfactor.workflow.embedders.ivector import _EXTRACTOR_STAGE
from voxfactor.workflow.embedders.ubm import Statistics

COMPONENT_COUNT, FACTOR_COUNT, RANK = 1024, 48, 600
UTTERANCES_PER_SHARD = 200


def run_iteration(directory: Path, shard_count: int, worker_count: int) -> str:
    """Run one iteration with the store in `directory`, and return the hash of the updated matrix."""
    rng, plan = np.random.default_rng(0), Plan(Store(directory))
    shape, ones = (UTTERANCES_PER_SHARD, COMPONENT_COUNT), np.ones(UTTERANCES_PER_SHARD, np.float32)
    counts, first_order = rng.random(shape, np.float32), rng.standard_normal((*shape, FACTOR_COUNT), np.float32)
    statistics = plan.add_constant(
        "statistics", Statistics(ones.astype("T"), counts, first_order, ones, ones), label=""
    )
    # Different masks give each shard a different accumulator, so that the hash depends on the order of the sums.
    sources = [BlockRows(statistics, rng.random(UTTERANCES_PER_SHARD) < 0.9) for _ in range(shard_count)]
    matrix = rng.standard_normal((COMPONENT_COUNT, FACTOR_COUNT, RANK), np.float32) / 100
    trainer = TotalVariability(rank=RANK).make_trainer(COMPONENT_COUNT, FACTOR_COUNT)
    initial_model = plan.add_constant("start", IvectorExtractor(matrix), label="")
    iteration = EmIteration(trainer, sources, shard_count, StepCost())
    checkpoint = plan_em(plan, _EXTRACTOR_STAGE, initial_model, [iteration], label="")
    with open_cluster(LocalProfile(workers=worker_count), store=directory, logs=directory, notify=print) as cluster:
        run_steps(plan.get_missing_steps([checkpoint]), cluster, lambda step, result: None)
    return hashlib.sha256(checkpoint.read().matrix.data).hexdigest()


def measure_iterations(shard_count: int, worker_counts: list[int]) -> None:
    """Print the time and memory of the iteration for each worker count. Exit if the results differ."""
    hashes = set()
    for worker_count in worker_counts:
        usage = measure_command(
            [sys.executable, __file__, "--shards", shard_count, "--child", "--workers", worker_count]
        )
        hashes.add(usage.output.split()[-1])
        name = f"{shard_count} shards on {worker_count} workers, {usage.cpu_seconds:.0f} s of CPU: largest worker"
        report_target(name, usage.child_peak_bytes / 1e9, "GB", maximum=3.5)
    if len(hashes) > 1:
        sys.exit("the updated matrix depends on the worker count")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=32)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--child", action="store_true", help="run the iteration in this process, and print its hash")
    options = parser.parse_args()
    if options.child:
        with tempfile.TemporaryDirectory() as temporary_directory:
            print(run_iteration(Path(temporary_directory), options.shards, options.workers[0]))
    else:
        measure_iterations(options.shards, options.workers)
