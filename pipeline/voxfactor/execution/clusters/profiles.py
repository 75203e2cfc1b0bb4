"""Cluster profiles: where a run executes, and with which resources. Only `device` affects numerical results."""

import math
import re
import shlex
import socket
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import psutil
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from voxfactor.config.base import OneOrMore, Settings, validate
from voxfactor.config.yaml import expand_variables, read_yaml
from voxfactor.devices import Device
from voxfactor.errors import ClusterError, SettingsError, format_suggestion
from voxfactor.execution.clusters.allocation import Allocation
from voxfactor.execution.clusters.environment import CONNECTION_TIMEOUT_SECONDS
from voxfactor.resources import count_usable_cores, get_usable_memory

GIB = 2**30
DRIVER_MEMORY_BYTES = GIB
MIN_DEFAULT_WORKER_BYTES = 2 * GIB


def parse_duration(text: str) -> int:
    """Return the number of seconds in a duration, in any format that `sbatch --time` accepts."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text.strip())
    if not match:
        raise ValueError(f'"{text}" is not a wall time; write HOURS:MINUTES:SECONDS, DAYS-HOURS or MINUTES')
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    return 86400 * int(match[1] or 0) + sum(field * unit for field, unit in zip(fields, units, strict=False))


def _use_binary_units(value: Any) -> Any:
    """Interpret a bare K, M, G or T as a binary unit, as SLURM does: 4G is 4 GiB."""
    return re.sub(r"(?i)(?<=[\d ][KMGT])$", "iB", value.strip()) if isinstance(value, str) else value


def _validate_memory(size: ByteSize) -> ByteSize:
    if size < GIB // 4:
        raise ValueError(f"found {size:,} bytes, but a process needs 256 MiB or more; specify a unit, as in 4 GiB")
    return size


def _parse_minutes(value: Any) -> int:
    """Return a wall time in minutes, rounded up as SLURM rounds it."""
    return math.ceil(parse_duration(str(value)) / 60)


def _validate_name(value: str) -> str:
    if not re.fullmatch(r"[\w.,:@+=/-]+", value):
        raise ValueError(f"found {value!r}, but it should be one name, without spaces or quotes")
    return value


def _parse_sbatch_option(value: str) -> str:
    option = value.strip().removeprefix("#SBATCH").lstrip()
    if not option.startswith("-") or not option.isprintable():
        raise ValueError(f"found {value!r}, but it should be an option of sbatch on one line, such as --constraint=a")
    shlex.split(option, comments=True)  # Raises ValueError for an unclosed quotation.
    return option


Memory = Annotated[ByteSize, BeforeValidator(_use_binary_units), AfterValidator(_validate_memory)]
Minutes = Annotated[int, Field(ge=1, le=365 * 24 * 60), BeforeValidator(_parse_minutes)]
Name = Annotated[str, AfterValidator(_validate_name)]
OmittableOption = Literal[
    "--mem", "--cpus-per-task", "--ntasks", "-n", "--time", "-t", "--no-requeue", "--requeue", "--gres"
]
SbatchOptions = Annotated[tuple[Annotated[str, AfterValidator(_parse_sbatch_option)], ...], OneOrMore]


class _GpuSettings(Settings):
    """The settings of profiles that start their own workers."""

    device: Device = "cpu"
    """The device for UBMs, i-vector extractors and neural embedders."""
    gpus: int = Field(1, ge=1, le=64)
    """The number of GPUs on this machine or on each SLURM node, unless `device` is cpu. One worker owns each."""

    @model_validator(mode="after")
    def _require_device(self) -> Self:
        if "gpus" in self.model_fields_set and "device" not in self.model_fields_set:
            raise ValueError('"gpus" has no effect on its own; add "device: cuda"')
        return self

    def get_gpu_count(self) -> int:
        """Return the number of workers per node that own a GPU."""
        return 0 if self.device == "cpu" else self.gpus

    def _check_gpu_owners(self, setting: str, worker_count: int) -> None:
        if worker_count < self.gpus:
            raise ValueError(f'"gpus" is {self.gpus}, but each GPU needs a worker and "{setting}" is {worker_count}')


class LocalProfile(_GpuSettings):
    """Worker processes on this machine."""

    kind: Literal["local"] = "local"
    workers: int | None = Field(None, ge=1, le=1024)
    """The number of worker processes. The default is one per usable core, but at most one per 2 GiB of memory."""
    memory: Memory | None = None
    """Memory per worker. By default, the usable memory minus 1 GiB for the driver is divided equally."""

    @model_validator(mode="after")
    def _validate_gpus(self) -> Self:
        self._check_gpu_owners("workers", self.workers or self.gpus)
        return self

    def get_worker_count(self) -> int:
        """Return the number of worker processes."""
        if self.workers:
            return self.workers
        worker_bytes = self.memory or MIN_DEFAULT_WORKER_BYTES
        return max(self.gpus, min(count_usable_cores(), _subtract_driver_memory(get_usable_memory()) // worker_bytes))

    def get_worker_memory(self) -> int:
        """Return the memory per worker in bytes."""
        return int(self.memory or _subtract_driver_memory(get_usable_memory()) // self.get_worker_count())


def _subtract_driver_memory(total_bytes: int) -> int:
    return max(total_bytes - DRIVER_MEMORY_BYTES, total_bytes // 2)


class DriverJob(Settings):
    """Overrides of the worker settings for the driver. All except `interface` apply only to `voxfactor submit`.

    With `allocation: single` the driver has no job of its own, so only `memory` and `interface` apply.
    """

    partition: Name | None = None
    """The default is the workers' value."""
    qos: Name | None = None
    """The default is the workers' value."""
    memory: Memory = ByteSize(4 * GIB)
    """Memory for the driver's job."""
    walltime: Minutes | None = None
    """The wall time of each driver job. The default is the workers' value."""
    directives: SbatchOptions | None = None
    """Additional options of sbatch. The default is the workers' value."""
    interface: Name | None = None
    """The network interface of the scheduler. The default is the workers' value."""


class SlurmProfile(_GpuSettings):
    """Workers on the nodes of a SLURM cluster."""

    kind: Literal["slurm"] = "slurm"
    allocation: Literal["separate", "single"] = "separate"
    """Whether each node has its own job, or one job has all nodes and starts the workers with `srun`."""
    jobs: int = Field(4, ge=1, le=4096)
    """The number of worker jobs to maintain, each on one node. With `allocation: single`, the number of nodes."""
    cores: int = Field(4, ge=1, le=1024)
    """Cores per node. Each core runs one worker."""
    memory: Memory = ByteSize(4 * GIB)
    """Memory per worker. A job requests `cores` times as much on each node."""
    walltime: Minutes = 240
    """The wall time of each worker job, written as for `sbatch --time` and stored in minutes."""
    partition: Name | None = None
    account: Name | None = None
    qos: Name | None = None
    max_queued: int = Field(16, ge=1, le=4096)
    """The maximum number of pending worker jobs."""
    interface: Name | None = None
    """The network interface between nodes, such as ib0. The default is the route to the driver's host name."""
    setup: Annotated[tuple[str, ...], OneOrMore] = ()
    """Shell commands, such as `module load`, that run at the start of each job."""
    directives: SbatchOptions = ()
    """Additional options of sbatch."""
    omit_directives: Annotated[tuple[OmittableOption, ...], OneOrMore] = ()
    """Options of sbatch that the site rejects."""
    scratch: str | None = Field(None, min_length=1)
    """A directory on each node's local disk, for temporary files. $VARIABLES are expanded in the job."""
    start_timeout: float = Field(600, ge=5, le=86400)
    """Seconds that a running job may take to connect."""
    poll_interval: float = Field(15, ge=0.5, le=600)
    """Seconds between calls of `squeue`."""
    connection_timeout: int = Field(CONNECTION_TIMEOUT_SECONDS, ge=15, le=3600)
    """Seconds after which the workers of a node that answers no packet are lost, and their tasks run elsewhere."""
    driver: DriverJob = Field(default_factory=DriverJob)

    @model_validator(mode="after")
    def _validate_gpus(self) -> Self:
        self._check_gpu_owners("cores", self.cores)
        return self

    def get_worker_memory(self) -> int:
        """Return the memory per worker in bytes."""
        return int(self.memory)

    def fit_worker_count(self, cpu_count: int, memory_bytes: int | None, *, has_driver: bool) -> int:
        """Return the number of workers for a node of an existing allocation: one per CPU, if its memory suffices."""
        limits = [cpu_count, self.cores] if "cores" in self.model_fields_set else [cpu_count]
        if memory_bytes is not None:
            limits.append((memory_bytes - has_driver * self.driver.memory) // self.memory)
        return max(min(limits), self.get_gpu_count(), 1)


class AttachedProfile(Settings):
    """A Dask cluster that is already running, and is left running."""

    kind: Literal["attached"] = "attached"
    address: str | None = Field(None, min_length=1)
    """The scheduler address, such as tls://host:8786."""
    scheduler_file: Path | None = None
    """The file that `dask scheduler --scheduler-file` wrote, in place of an address."""
    tls_ca_file: Path | None = None
    """The certificate authority. All three TLS files default to the values in Dask's configuration."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    device: Device = "cpu"
    """Any other device needs workers that were started with `--resources GPU=1`."""

    @model_validator(mode="after")
    def _validate_scheduler(self) -> Self:
        if (self.address is None) == (self.scheduler_file is None):
            raise ValueError('set either "address" or "scheduler_file"')
        return self

    def get_worker_memory(self) -> None:
        """Return None, since only the scheduler knows the memory per worker."""


Profile = Annotated[LocalProfile | SlurmProfile | AttachedProfile, Field(discriminator="kind")]


def choose_profile(
    cluster: Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: Device | None = None,
    *,
    allocation: Allocation | None = None,
) -> Profile:
    """Return the profile for a profile file, a local worker count, or a scheduler's address or file.

    Without any of them, the profile uses all of `allocation` if that has several nodes, and otherwise this machine.
    `device` overrides the profile's device.
    """
    if device is not None:
        device = validate(LocalProfile, {"device": device}, "").device
        return choose_profile(cluster, workers, scheduler, allocation=allocation).model_copy(update={"device": device})
    options = {"--cluster": cluster, "--workers": workers, "--scheduler": scheduler}
    if len(option_names := [name for name, value in options.items() if value is not None]) > 1:
        message = f"{' and '.join(option_names)} each select a cluster; pass only one"
        raise SettingsError("conflicting_settings", "", message)
    if cluster is not None:
        return _read_profile(cluster)
    if not option_names and allocation and len(allocation.cpu_counts) > 1:
        return _make_allocation_profile(allocation)
    if scheduler is None:
        return validate(LocalProfile, {"workers": workers}, "")
    is_address = re.search(r"://|:\d+$", scheduler)
    return validate(AttachedProfile, {"address" if is_address else "scheduler_file": scheduler}, "--scheduler")


def _make_allocation_profile(allocation: Allocation) -> SlurmProfile:
    """Divide each node's memory as on one machine. If the job has no limit, assume that every node is like this one."""
    worker_bytes = []
    for cpu_count, node_bytes in zip(allocation.cpu_counts, allocation.memory_bytes, strict=True):
        total_bytes = _subtract_driver_memory(node_bytes or get_usable_memory())
        worker_bytes.append(total_bytes // max(1, min(cpu_count, total_bytes // MIN_DEFAULT_WORKER_BYTES)))
    profile = SlurmProfile(allocation="single", driver=DriverJob(memory=ByteSize(DRIVER_MEMORY_BYTES)))
    return profile.model_copy(update={"memory": ByteSize(min(worker_bytes)), "gpus": allocation.gpu_count or 1})


def _read_profile(path: Path) -> Profile:
    profile: Profile = validate(Profile, read_yaml(path), str(path))  # type: ignore[arg-type]
    resolved_paths = {
        name: path.absolute().parent / Path(expand_variables(str(value), f"{path}: {name}")).expanduser()
        for name, value in profile
        if isinstance(value, Path)
    }
    return profile.model_copy(update=resolved_paths)


def get_interface_address(name: str) -> str:
    """Return this machine's IPv4 address on the named network interface."""
    addresses = {
        interface: address.address
        for interface, candidates in psutil.net_if_addrs().items()
        for address in reversed(candidates)
        if address.family == socket.AF_INET
    }
    if name not in addresses:
        message = f'{socket.gethostname()} has no network interface "{name}"{format_suggestion(name, addresses)}'
        raise ClusterError("unknown_name", "interface", message)
    return addresses[name]
