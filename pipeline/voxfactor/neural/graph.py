"""A self-contained ONNX graph in memory, and its onnxruntime session."""

import ctypes
import hashlib
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from voxfactor.errors import DataError, SettingsError
from voxfactor.neural.dependencies import import_dependency, import_onnx_schema
from voxfactor.neural.rewriting import lift_convolutions
from voxfactor.serialization import UNKEYED, Record, axes

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
# An exhaustive search for convolution algorithms would repeat for each input length.
_PROVIDER_OPTIONS = {CUDA_PROVIDER: {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}}
_LOG_SEVERITY_FATAL = 4  # Every error that onnxruntime logs is also raised.

_sessions: dict[tuple[str, str], "InferenceSession"] = {}  # by SHA-256 and execution provider
_sessions_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class OnnxGraph(Record):
    """The content of an ONNX file. Only `content` is stored and keyed. Instances are picklable and thread-safe."""

    content: NDArray[np.uint8] = axes("byte")
    location: str = field(default="stored ONNX graph", metadata=UNKEYED)
    """The path or hub name, for error messages."""
    revision: str | None = field(default=None, metadata=UNKEYED)
    """The hub's commit hash."""

    @classmethod
    def from_bytes(cls, content: bytes, location: str, revision: str | None = None) -> Self:
        """Return the graph with `content`, without copying or validating it."""
        return cls(np.frombuffer(content, np.uint8), location, revision)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content.data).hexdigest()

    def get_session(self, provider: str = CPU_PROVIDER) -> "InferenceSession":
        """Return this process's session for the content. The first call validates the graph and creates it."""
        key = (self.sha256, provider)
        with _sessions_lock:
            if key not in _sessions:
                _sessions[key] = _create_session(self, provider)
                _release_free_heap()
            return _sessions[key]

    def run_session(
        self,
        output_names: Sequence[str],
        inputs: Mapping[str, np.ndarray],
        provider: str = CPU_PROVIDER,
        *,
        shrink_arena: bool = False,
    ) -> list[np.ndarray]:
        """Return the named outputs. Raise DataError if the graph fails on `inputs`.

        The session's memory arena retains its peak size, unless `shrink_arena` releases it after this run.
        """
        session, run_options = self.get_session(provider), None
        if shrink_arena:
            run_options = import_dependency("onnxruntime").RunOptions()
            run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        try:
            return session.run(output_names, inputs, run_options)
        except Exception as error:  # onnxruntime's exceptions have no narrower base class.
            shapes = ", ".join(f"{name} {values.shape}" for name, values in inputs.items())
            raise DataError(
                "network_failed",
                self.location,
                f"the network failed on the inputs {shapes} ({_format_cause(error)}); "
                "check that it was exported with float32 inputs and dynamic axes",
            ) from error


def check_provider(provider: str) -> None:
    """Raise SettingsError unless the installed build of onnxruntime has `provider`. This needs no GPU."""
    available_providers = import_dependency("onnxruntime").get_available_providers()
    if provider not in available_providers:
        fix = f"install its build of onnxruntime, or use one of: {', '.join(available_providers)}"
        if provider == CUDA_PROVIDER:
            fix = "run `pip uninstall onnxruntime` and `pip install onnxruntime-gpu`, or pass --device cpu"
        raise SettingsError(
            "unavailable_provider", "onnxruntime", f'execution provider "{provider}" is unavailable; {fix}'
        )


def format_signature(session: "InferenceSession") -> str:
    """Return the names and shapes of the inputs and outputs, such as `x (N, T, 80) -> embedding (N, 192)`."""
    return " -> ".join(
        ", ".join(f"{tensor.name} ({', '.join(str(size or '?') for size in tensor.shape)})" for tensor in tensors)
        for tensors in (session.get_inputs(), session.get_outputs())
    )


def _parse_model(graph: OnnxGraph) -> "ModelProto":
    """Parse the content. Reject a graph that refers to other files, before onnxruntime can open one of them."""
    model = import_onnx_schema().ModelProto()
    try:
        model.ParseFromString(graph.content.data)
    except import_dependency("google.protobuf.message").DecodeError:
        model.Clear()
    if not model.HasField("graph"):
        raise DataError(
            "not_onnx",
            graph.location,
            f"not an ONNX file, or truncated ({len(graph.content):,} bytes, starting with "
            f"{graph.content[:24].tobytes()!r}); download it again, or export the network to ONNX",
        )
    if (reference := next(_find_external_references(model), None)) is not None:
        raise DataError(
            "external_data",
            graph.location,
            f"{reference} refers to an external file; if you trust its source, "
            "save the network as a single file with `onnx.save(onnx.load(PATH), NEW_PATH)`",
        )
    return model


def _find_external_references(message: Any) -> Iterator[str]:
    """Describe each reference to a file in a protobuf message.

    The traversal follows every field, and so covers subgraphs, attributes, sparse tensors and functions.
    """
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL or message.external_data:
            yield f"tensor {message.name!r}"
        return
    if message.DESCRIPTOR.name == "NodeProto" and message.op_type == "EPContext":  # loads a precompiled binary
        yield f"EPContext node {message.name!r}"
    for descriptor, value in message.ListFields():
        if descriptor.message_type is not None:
            for child in value if isinstance(value, Sequence) else [value]:
                yield from _find_external_references(child)


def _create_session(graph: OnnxGraph, provider: str) -> "InferenceSession":
    onnxruntime, model = import_dependency("onnxruntime"), _parse_model(graph)
    check_provider(provider)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _LOG_SEVERITY_FATAL
    options.enable_mem_pattern = False  # A pattern is cached for each input length, and lengths rarely repeat.
    # The content was validated as ONNX, so it must not be parsed as onnxruntime's own format.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        lift_convolutions(model)
        providers = [(provider, _PROVIDER_OPTIONS.get(provider, {}))]
        # A session that is created from bytes retains them, which is another copy of the weights.
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "graph.onnx")
            path.write_bytes(model.SerializeToString())
            del model
            _release_free_heap()
            session = onnxruntime.InferenceSession(path, options, providers=providers, enable_fallback=False)
    except OSError as error:
        message = f"cannot write a temporary copy of the network: {error.strerror}; free space, or set TMPDIR"
        raise DataError("io_failure", tempfile.gettempdir(), message) from None
    except Exception as error:
        raise DataError(
            "invalid_graph",
            graph.location,
            f"onnxruntime {onnxruntime.__version__} cannot load the graph ({_format_cause(error)}); "
            "upgrade onnxruntime, or export the network again",
        ) from error
    if provider not in session.get_providers():  # onnxruntime omits a provider whose libraries fail to load.
        message = f'cannot start "{provider}"; install the versions of CUDA and cuDNN that it was built for'
        raise SettingsError("unavailable_provider", f"onnxruntime {onnxruntime.__version__}", message)
    return session


def _release_free_heap() -> None:
    """Return freed memory to the operating system. glibc otherwise retains more than a copy of the parsed weights."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _format_cause(error: Exception) -> str:
    return " ".join(str(error).split())
