"""The SLURM allocation that contains this process, as its environment variables describe it."""

import os
import re
from dataclasses import dataclass
from typing import Self

from voxfactor.resources import get_allocated_memory


@dataclass(frozen=True)
class Allocation:
    """The resources of a running job. The tuples have one entry per node, in the order of `node_list`."""

    job_number: str
    node_list: str
    """Node names in SLURM's compressed form, such as `node[1-3]`."""
    cpu_counts: tuple[int, ...]
    memory_bytes: tuple[int | None, ...]
    """None where the job has no memory limit."""
    gpu_count: int
    """The GPUs per node, or 0 if the environment does not state them."""
    local_node: str | None
    """The node of this process. None on a login node, where `salloc` starts its shell."""

    @classmethod
    def from_environment(cls) -> Self | None:
        """Return the allocation, or None outside one."""
        if not os.environ.keys() >= {"SLURM_JOB_ID", "SLURM_JOB_NODELIST", "SLURM_JOB_CPUS_PER_NODE"}:
            return None
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])  # Such as 8(x2),4.
        cpu_counts = tuple(int(cpu_count) for cpu_count, repeats in runs for _ in range(int(repeats or 1)))
        return cls(
            job_number=os.environ["SLURM_JOB_ID"],
            node_list=os.environ["SLURM_JOB_NODELIST"],
            cpu_counts=cpu_counts,
            memory_bytes=tuple(map(get_allocated_memory, cpu_counts)),
            gpu_count=int(os.environ.get("SLURM_GPUS_ON_NODE", 0)),
            local_node=os.environ.get("SLURMD_NODENAME"),
        )
