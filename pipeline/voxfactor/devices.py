"""The device on which the current thread runs its kernels and neural networks."""

import os
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeVar, get_args

from voxfactor.errors import ClusterError, SettingsError, format_suggestion

Device = Literal["cpu", "cuda", "numpy"]
"""`numpy` runs the dense kernels of `cuda` on the CPU, which tests them without a GPU."""

SourceT = TypeVar("SourceT")
BatchT = TypeVar("BatchT")

GPU_THREAD_COUNT = 4
"""The number of threads that read and write blocks for one GPU, which is faster than any one of them."""

_current_device: ContextVar[Device] = ContextVar("device", default="cpu")


def get_device() -> Device:
    """Return the device of the enclosing `use_device` block, or `cpu` outside any."""
    return _current_device.get()


@contextmanager
def use_device(device: Device) -> Iterator[None]:
    """Make `device` the current thread's device within the `with` block."""
    if device not in get_args(Device):
        message = f'unknown device "{device}"{format_suggestion(device, get_args(Device))}'
        raise SettingsError("unknown_name", "device", message)
    token = _current_device.set(device)
    try:
        yield
    finally:
        _current_device.reset(token)


def read_batches(read_batch: Callable[[SourceT], BatchT], sources: Iterable[SourceT]) -> Iterator[BatchT]:
    """Yield `read_batch` of each source, in order. Unless the current device is the CPU, threads prefetch them."""
    if get_device() == "cpu":
        yield from map(read_batch, sources)
        return
    with ThreadPoolExecutor(GPU_THREAD_COUNT) as executor:
        pending: deque[Future[BatchT]] = deque()
        for source in sources:
            pending.append(executor.submit(read_batch, source))
            if len(pending) > 2 * GPU_THREAD_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def select_gpu(index: int) -> None:
    """Hide all visible GPUs except the one at `index` from this process, which must not have used CUDA yet."""
    visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus.split(",")[index] if visible_gpus else str(index)


def check_device(device: Device, gpu_count: int = 1) -> None:
    """Raise ClusterError unless this process can use `gpu_count` GPUs of the type `device`."""
    if device != "cuda":
        return
    try:
        import array_api_compat  # noqa: F401
        import torch
    except ImportError as error:
        message = f"cuda needs PyTorch, which {socket.gethostname()} cannot import ({error}); install voxfactor[gpu]"
        raise ClusterError("missing_dependency", "device", message) from None
    # Unlike `is_available`, `device_count` does not initialise CUDA, so the caller can still fork.
    if (visible_count := torch.cuda.device_count()) < gpu_count:
        raise ClusterError(
            "device_unavailable",
            "device",
            f"{gpu_count} CUDA GPU(s) requested, but PyTorch {torch.__version__} finds {visible_count} on "
            f"{socket.gethostname()}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or pass --device cpu",
        )
