"""A local node process that imports its libraries first, and then reads its arguments from standard input.

The driver can therefore start it during planning, when there is no scheduler and no directory for the log yet.
"""

import gc
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from voxfactor.execution.clusters.environment import WORKER_VARIABLES, get_search_path

_EXIT_TIMEOUT_SECONDS = 10

_preloaded_node: ContextVar["NodeProcess | None"] = ContextVar("preloaded_node", default=None)


class NodeProcess:
    """The driver's handle of a node. The node exits when the pipe from the driver closes, whatever the cause."""

    def __init__(self) -> None:
        self._context = _get_process_context()
        self._is_serving = False
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=self._context[1],
            start_new_session=True,  # Only the driver receives Ctrl-C.
        )

    def is_reusable(self) -> bool:
        """Return whether the process awaits its arguments, with the directory and environment of a new one."""
        return not self._is_serving and self.process.poll() is None and self._context == _get_process_context()

    def serve(self, arguments: Sequence[str], log_path: Path) -> None:
        """Make the process run `worker.main` with the command-line `arguments`, and append its output to `log_path`."""
        assert self.process.stdin is not None
        self._is_serving = True
        with suppress(BrokenPipeError):  # The caller polls the exit status.
            self.process.stdin.write(json.dumps([str(log_path), *arguments]).encode() + b"\n")

    def stop(self) -> None:
        """Let the node reap its workers, so that the run's CPU time includes theirs. Then kill its process group."""
        assert self.process.stdin is not None
        if self.process.stdin.closed:
            return
        self.process.stdin.close()
        if self._is_serving:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_TIMEOUT_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def preload_node() -> Iterator[None]:
    """Start the process that `acquire_node` returns within the `with` block. It is stopped when the block exits."""
    node = NodeProcess()
    token = _preloaded_node.set(node)
    try:
        yield
    finally:
        _preloaded_node.reset(token)
        node.stop()


def acquire_node() -> NodeProcess:
    """Return the preloaded node if it is reusable, and otherwise a new one. The caller must stop it."""
    node = _preloaded_node.get()
    return node if node is not None and node.is_reusable() else NodeProcess()


def _get_process_context() -> tuple[Path, dict[str, str]]:
    """Return the working directory and the environment of a new node."""
    return Path.cwd(), os.environ | WORKER_VARIABLES | {"PYTHONPATH": os.pathsep.join(get_search_path())}


def _run_node() -> int:
    gc.disable()  # `Node.prepare` enables it after the imports.
    with suppress(Exception):  # A failed import is repeated below, where its traceback reaches the log.
        from voxfactor.execution.clusters.worker import import_libraries

        import_libraries()
    if not (line := sys.stdin.readline()):
        return 0
    log_path, *sys.argv[1:] = json.loads(line)
    with Path(log_path).open("ab") as log_file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log_file.fileno(), stream.fileno())
    from voxfactor.execution.clusters.worker import main

    return main()


if __name__ == "__main__":
    os._exit(_run_node())  # Interpreter finalisation would take 0.1 s.
