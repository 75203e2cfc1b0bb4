"""The interface between the driver and a cluster, and the signal handling that lets a cluster shut down."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Protocol

from voxfactor.devices import Device

if TYPE_CHECKING:
    from distributed import Client

CREDENTIALS_PREFIX = ".voxfactor-keys-"
"""The name prefix of the private directory that contains a run's TLS key and worker configuration."""
GPU_RESOURCE = "GPU"
"""The Dask resource of a worker that owns a GPU."""


class Cluster(Protocol):
    """Workers that are running or starting. Tasks can be submitted immediately, and wait for the first worker."""

    client: "Client"
    dashboard: str | None
    device: Device

    def count_threads(self) -> int:
        """Return the number of worker threads, including those that have not connected yet."""

    def check_health(self) -> None:
        """Replace lost workers, or raise ClusterError if the run cannot continue. Frequent calls are cheap."""


@dataclass(frozen=True)
class ClusterContext:
    """The settings of a run that every type of cluster needs. Paths are absolute."""

    store_directory: Path
    log_directory: Path
    notify: Callable[[str], None]
    is_profiling: bool
    audio_paths: Sequence[str] = ()
    """A sample of the recordings that the run reads, which workers on other machines check when they join."""


class Terminated(KeyboardInterrupt):
    """The process received SIGTERM or SIGHUP. A run handles this exception exactly as it handles Ctrl-C."""


def raise_on_sigterm() -> AbstractContextManager[None]:
    """Raise `Terminated` on SIGTERM and SIGHUP, unless they are already handled or ignored, as under nohup."""

    def raise_terminated(signal_number: int, frame: FrameType | None) -> None:
        raise Terminated(signal.Signals(signal_number).name)

    unhandled = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) is signal.SIG_DFL]
    return _handle_signals(unhandled, raise_terminated)


def ignore_signals() -> AbstractContextManager[None]:
    """Ignore SIGINT, SIGTERM and SIGHUP during cleanup, where a second Ctrl-C would leave jobs in the queue."""
    return _handle_signals((signal.SIGINT, signal.SIGTERM, signal.SIGHUP), lambda signal_number, frame: None)


@contextmanager
def _handle_signals(signal_numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {number: signal.signal(number, handler) for number in signal_numbers if is_main_thread}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
