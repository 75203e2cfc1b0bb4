"""Estimates of the disk space and memory that steps need, and the check that both are available."""

import heapq
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from rich.filesize import decimal

from voxfactor.errors import ClusterError, StoreError
from voxfactor.execution.clusters import Profile
from voxfactor.execution.plan import Step
from voxfactor.execution.schedule import Schedule
from voxfactor.execution.work_units import group_steps
from voxfactor.store import Block, Store
from voxfactor.store.blocks import CACHE_BYTES

_IDLE_WORKER_BYTES = 400e6  # The interpreter, its libraries and the compiled kernels.
_BLOCK_OVERHEAD_BYTES = 3000
STARTUP_SECONDS = 8
_STEP_OVERHEAD_SECONDS = 0.02
_SECONDS_PER_BYTE = 1e-9  # of working memory, for a step that does not state its arithmetic


@dataclass(frozen=True)
class ResourceEstimate:
    """The resources that a set of steps needs, assuming that 85% of the audio is speech."""

    disk_bytes: int
    """The peak growth of the store."""
    file_count: int
    worker_memory_bytes: int
    cpu_seconds: float = 0
    """The CPU time of the steps, summed over all workers, without the start-up of the run."""

    @classmethod
    def from_steps(cls, steps: Sequence[Step]) -> Self:
        """Return the total disk usage of `steps`, and the peak memory of a worker that computes each separately."""
        disk_bytes = sum(step.cost.disk + _BLOCK_OVERHEAD_BYTES for step in steps)
        resident_bytes = _IDLE_WORKER_BYTES + min(sum(step.cost.cached for step in steps), CACHE_BYTES)
        memory_bytes = max((step.cost.memory + resident_bytes for step in steps), default=0)
        cpu_seconds = sum(
            _STEP_OVERHEAD_SECONDS + (step.cost.cpu_seconds or _SECONDS_PER_BYTE * step.cost.memory) for step in steps
        )
        return cls(int(disk_bytes), len(steps), int(memory_bytes), round(float(cpu_seconds), 2))


def apportion_costs(steps: Sequence[Step]) -> list[Step]:
    """Return `steps`, each with the memory of its work unit and an equal share of the unit's CPU time."""
    costs = {
        step.block: task.cost._replace(disk=step.cost.disk, cpu_seconds=task.cost.cpu_seconds / len(unit_steps))
        for task, unit_steps in group_steps(steps)
        if len(unit_steps) > 1
        for step in unit_steps
    }
    return [replace(step, cost=costs[step.block]) if step.block in costs else step for step in steps]


def estimate_resources(steps: Sequence[Step], temporary_sizes: Mapping[Block[Any], float]) -> ResourceEstimate:
    """Return the resources of a run of `steps` that removes the blocks in `temporary_sizes` after their last use."""
    estimate = ResourceEstimate.from_steps(apportion_costs(steps))
    if not temporary_sizes:
        return estimate
    schedule = Schedule(steps, temporary_sizes)
    check_seconds = sum(unit.task.cost.cpu_seconds for unit in schedule.units if not unit.steps)
    return replace(
        estimate,
        disk_bytes=int(_simulate_peak_bytes(schedule, temporary_sizes)),
        cpu_seconds=round(float(estimate.cpu_seconds + check_seconds), 2),
    )


def _simulate_peak_bytes(schedule: Schedule, temporary_sizes: Mapping[Block[Any], float]) -> float:
    """Return the peak growth of the store if the units of `schedule` run one at a time."""
    ready_heap: list[tuple[int, int]] = []
    current_bytes = peak_bytes = 0.0
    while True:
        for index in schedule.pop_ready_units():
            heapq.heappush(ready_heap, (-schedule.get_priority(index), index))
        if not ready_heap:
            return peak_bytes
        _, index = heapq.heappop(ready_heap)
        current_bytes += sum(step.cost.disk + _BLOCK_OVERHEAD_BYTES for step in schedule.units[index].steps)
        peak_bytes = max(peak_bytes, current_bytes)
        current_bytes -= sum(temporary_sizes[block] + _BLOCK_OVERHEAD_BYTES for block in schedule.mark_completed(index))


def check_resources(
    steps: Sequence[Step], store: Store, profile: Profile, temporary_sizes: Mapping[Block[Any], float] | None = None
) -> None:
    """Raise if `steps` need more disk space or inodes than `store` has, or more memory than a worker of `profile`."""
    estimate = estimate_resources(steps, temporary_sizes or {})
    existing_directory = next(path for path in (store.directory, *store.directory.parents) if path.exists())
    free_bytes, file_system = shutil.disk_usage(existing_directory).free, os.statvfs(existing_directory)
    hint = "free some (see `voxfactor clean`), or put --store on another disk"
    if estimate.disk_bytes > free_bytes:
        message = f"the run needs about {decimal(estimate.disk_bytes)}, but {decimal(free_bytes)} is free; {hint}"
        raise StoreError("no_space", store.directory, message)
    if file_system.f_files and estimate.file_count > file_system.f_favail:
        message = f"the run needs {estimate.file_count:,} files, but {file_system.f_favail:,} inodes are free; {hint}"
        raise StoreError("no_space", store.directory, message)
    memory_bytes = profile.get_worker_memory()
    if memory_bytes is not None and estimate.worker_memory_bytes > memory_bytes:
        group_name = max(apportion_costs(steps), key=lambda step: step.cost.memory).group_name
        raise ClusterError(
            "insufficient_memory",
            "",
            f'"{group_name}" needs about {decimal(estimate.worker_memory_bytes)} on each worker, which has '
            f"{decimal(memory_bytes)}; increase `memory` in the profile, use fewer workers, or choose a smaller model",
        )
