"""The cores and memory that this process may use, under its affinity mask, control groups and SLURM allocation."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def count_usable_cores(root: Path = Path("/")) -> int:
    """Return the number of cores in this process's affinity mask, or its quota or allocation if that is lower."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *_read_cgroup_limits(root, "", "cpu.max"),
        *_read_cgroup_limits(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores, _count_allocated_cores() or cores, *(math.ceil(quota / period) for quota, period in quotas)])


def get_usable_memory(root: Path = Path("/")) -> int:
    """Return the machine's memory in bytes, or the limit of its control group or allocation if that is lower."""
    import psutil  # Deferred, since commands that only count cores must start quickly.

    total_bytes, allocated_cores = psutil.virtual_memory().total, _count_allocated_cores()
    allocated_bytes = get_allocated_memory(allocated_cores) if allocated_cores else None
    limits = [
        *_read_cgroup_limits(root, "", "memory.max"),
        *_read_cgroup_limits(root, "memory", "memory.limit_in_bytes"),
    ]
    return min([total_bytes, allocated_bytes or total_bytes, *(limit for (limit,) in limits)])


def get_allocated_memory(cpu_count: int) -> int | None:
    """Return the bytes that this SLURM job has on a node where it has `cpu_count` CPUs. None if there is no limit."""
    mebibytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or cpu_count * int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    return mebibytes * 2**20 or None


def _count_allocated_cores() -> int:
    """Return the CPUs of this SLURM job on this node, or 0 outside a job. Not every site confines a job to them."""
    return int(os.environ.get("SLURM_CPUS_ON_NODE", 0))


def _read_cgroup_limits(root: Path, controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the integers in the named files of each enclosing control group. For cgroup v2, `controller` is "".

    SLURM limits the job's group, which is an ancestor of the process's group. Dask does not read ancestors.
    """
    cgroup_list = root / "proc/self/cgroup"
    for line in cgroup_list.read_text().splitlines() if cgroup_list.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            files = [root / "sys/fs/cgroup" / controller / level / name for name in file_names]
            tokens = [token for file in files if os.access(file, os.R_OK) for token in file.read_text().split()]
            if tokens and tokens[0].isdigit():  # "max" and "-1" mean no limit.
                yield [int(token) for token in tokens]
