"""The duration of each task of diagonal ML-AFA at M = 1024 and R = 600, from CPU times measured on this machine."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from kernels import COMPONENT_COUNT, OFFSETS, QUICK_UBM_SETTINGS, RANK, RECORDING_COUNT, load_corpus_frames
from measuring import get_corpus_directory, measure_cpu_seconds
from threadpoolctl import threadpool_limits

from voxfactor.audio import Clip, read_audio
from voxfactor.execution.plan import Step
from voxfactor.features import FrontEnd
from voxfactor.ivectors import Subspace, SubspaceTrainer, TotalVariability
from voxfactor.mixtures import MlAfa, Ubm
from voxfactor.serialization import count_array_bytes

RECORDING_SECONDS = 300
AUDIO_BYTES_PER_RECORDING = 2 * 8000 * RECORDING_SECONDS
LINK_BYTES_PER_SECOND = 1e9  # assumed, for one worker's network link
STORE_BYTES_PER_SECOND = 5e9  # assumed, for the whole file system
_BLOCK_OPEN_SECONDS = 0.003  # assumed
_UTTERANCE_STAGES = {"features", "statistics", "ivectors", "vectors", "transformed"}
"""The inputs that a step reads from the store. Its other inputs are models, which a worker caches."""


class TaskCost(NamedTuple):
    """The CPU times of a stage, and the size of one shard's accumulator."""

    unit_seconds: float = 0
    setup_seconds: float = 0
    update_seconds: float = 0
    sum_seconds: float = 0
    accumulator_bytes: float = 0


def measure_em_cost(trainer: Any, model: Any, batch: Any, unit_count: int) -> TaskCost:
    """Fit the per-unit and set-up times of an E-step to two batch counts, and time one sum and the M-step."""
    short_seconds, long_seconds = (
        measure_cpu_seconds(lambda batch_count=batch_count: trainer.accumulate(model, [batch] * batch_count), 2)
        for batch_count in (4, 12)
    )
    accumulator = trainer.accumulate(model, [batch])
    return TaskCost(
        (long_seconds - short_seconds) / (8 * unit_count),
        max(1.5 * short_seconds - long_seconds / 2, 0),
        measure_cpu_seconds(lambda: trainer.update(model, accumulator), 2),
        measure_cpu_seconds(lambda: accumulator + accumulator, 2),
        count_array_bytes(accumulator),
    )


@threadpool_limits.wrap(limits=1)
def measure_task_costs(corpus: Path) -> dict[str, TaskCost]:
    """Return each stage's cost. The unit is a frame for UBM iterations, and a recording otherwise."""
    frames = load_corpus_frames(corpus)
    diagonal, ubm = Ubm(**QUICK_UBM_SETTINGS), Ubm(model=MlAfa(), **QUICK_UBM_SETTINGS)
    background = ubm.fit(frames)
    batch = background.compute_statistics(frames, OFFSETS)
    subspace = Subspace.initialise_randomly(COMPONENT_COUNT, ubm.model.factors, RANK, seed=0)
    extractor = subspace.to_extractor()
    clips = [Clip(line.split(maxsplit=1)[1]) for line in (corpus / "train/wav.scp").read_text().splitlines()[:100]]
    samples = np.concatenate([read_audio(clip, 8000) for clip in clips])[: 8000 * RECORDING_SECONDS]
    recording = FrontEnd().extract(samples).frames
    first_batch_seconds = measure_cpu_seconds(lambda: extractor.transform(*batch))
    extraction_seconds = measure_cpu_seconds(lambda: extractor.transform_batches([batch] * 8)) / (8 * RECORDING_COUNT)
    extractor_trainer = TotalVariability(rank=RANK).make_trainer(COMPONENT_COUNT, ubm.model.factors)
    return {
        "features": TaskCost(measure_cpu_seconds(lambda: FrontEnd().extract(samples), 3)),
        "diagonal": measure_em_cost(
            diagonal.get_split_schedule()[-1][0], diagonal.fit(frames).mixture, frames, len(frames)
        ),
        "ml-afa": measure_em_cost(ubm.get_refinement_schedule()[0][0], background.mixture, frames, len(frames)),
        "statistics": TaskCost(measure_cpu_seconds(lambda: background.compute_statistics(recording), 3)),
        "subspace": measure_em_cost(SubspaceTrainer(), subspace, batch, RECORDING_COUNT),
        "extractor": measure_em_cost(extractor_trainer, extractor, batch, RECORDING_COUNT),
        "ivectors": TaskCost(extraction_seconds, first_batch_seconds),
    }


def load_task_costs(path: Path) -> dict[str, TaskCost]:
    """Return the costs in the JSON file `path`. If it does not exist, measure them and write it."""
    if not path.exists():
        path.write_text(json.dumps(measure_task_costs(get_corpus_directory())))
    return {name: TaskCost(*values) for name, values in json.loads(path.read_text()).items()}


class TaskEstimate(NamedTuple):
    """The duration of a task, with its reads, writes and transfers, and the size of its result."""

    seconds: float
    result_bytes: float = 0


class TaskEstimator:
    """Estimates the tasks of `steps`, a plan for `recording_count` recordings, on `worker_count` workers."""

    def __init__(
        self, steps: Sequence[Step], costs: dict[str, TaskCost], recording_count: int, worker_count: int
    ) -> None:
        self._steps = {step.block: step for step in steps}
        self._costs, self._recording_count, self._worker_count = costs, recording_count, worker_count
        self._step_counts, self._stage_bytes = Counter[str](), Counter[str]()
        for step in steps:
            self._step_counts[step.block.stage] += 1
            self._stage_bytes[step.block.stage] += step.cost.disk

    def estimate_task(self, step: Step, role: str, index: int, input_count: int) -> TaskEstimate:
        """Return the estimate for task `index` among those of `step` with `role`, which has `input_count` inputs."""
        if step.iteration is None:
            return TaskEstimate(self._estimate_stage_seconds(step))
        trainer, shard_count = step.work.trainer, step.work.shard_count
        if step.block.stage == "ubm":
            cost = TaskCost(*(value * trainer.size / COMPONENT_COUNT for value in self._costs[trainer.kind.kind]))
        else:
            cost = self._costs[step.block.stage]
        slice_count = getattr(trainer, "slice_count", 1) if shard_count > 1 else 1
        term_bytes = cost.accumulator_bytes / slice_count
        # A sum runs on the worker that has its first input, and receives the inputs that other workers have.
        transfer_seconds = (1 - 1 / self._worker_count) * term_bytes / LINK_BYTES_PER_SECOND
        sum_seconds = (input_count - 1) * (cost.sum_seconds / slice_count + transfer_seconds)
        checkpoint_seconds = 2 * step.cost.disk / LINK_BYTES_PER_SECOND
        match role:
            case "accumulate":
                return TaskEstimate(self._estimate_shard_seconds(step, cost, index), cost.accumulator_bytes)
            case "slice":
                return TaskEstimate(0, term_bytes)
            case "sum":
                return TaskEstimate(sum_seconds, term_bytes)
            case "solve":
                return TaskEstimate(sum_seconds + cost.update_seconds / slice_count, step.cost.disk / slice_count)
            case "update" if slice_count > 1:
                return TaskEstimate(step.cost.disk / LINK_BYTES_PER_SECOND + checkpoint_seconds)
            case "update":
                input_seconds = sum_seconds if input_count else self._estimate_shard_seconds(step, cost, 0)
                return TaskEstimate(input_seconds + cost.update_seconds + checkpoint_seconds)
        raise ValueError(f'no estimate for the role "{role}" of {step.group_name}')

    def _estimate_stage_seconds(self, step: Step) -> float:
        stage = step.block.stage
        cost = self._costs.get(stage, TaskCost())
        recording_count = self._recording_count * step.cost.disk / max(self._stage_bytes[stage], 1)
        input_bytes = sum(self._steps[block].cost.disk for block in step.inputs if block.stage in _UTTERANCE_STAGES)
        if stage == "notices":  # It reads only the warnings in each block.
            return _BLOCK_OPEN_SECONDS * len(step.inputs)
        audio_bytes = step.reads_audio * AUDIO_BYTES_PER_RECORDING * recording_count
        io_seconds = self._estimate_io_seconds(audio_bytes + input_bytes + step.cost.disk, self._step_counts[stage])
        return cost.setup_seconds + cost.unit_seconds * recording_count + io_seconds

    def _estimate_shard_seconds(self, step: Step, cost: TaskCost, index: int) -> float:
        shard_count = step.work.shard_count
        blocks = [getattr(source, "block", source) for source in step.work.sources[index::shard_count]]
        input_bytes = sum(self._steps[block].cost.disk for block in blocks)
        if step.block.stage == "ubm":
            unit_count = input_bytes / (2 * FrontEnd().dimension)
        else:
            unit_count = self._recording_count * input_bytes / self._stage_bytes["statistics"]
        io_seconds = self._estimate_io_seconds(input_bytes + step.cost.disk, shard_count)
        return cost.setup_seconds + cost.unit_seconds * unit_count + io_seconds

    def _estimate_io_seconds(self, byte_count: float, task_count: int) -> float:
        """Return the time to read or write `byte_count` while `task_count` similar tasks share the file system."""
        return byte_count / min(LINK_BYTES_PER_SECOND, STORE_BYTES_PER_SECOND / min(task_count, self._worker_count))
