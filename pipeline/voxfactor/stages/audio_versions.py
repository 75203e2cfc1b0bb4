"""The version of a recording that enters a key, and reading that is guaranteed to return that version."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from voxfactor.arrays import Float32
from voxfactor.audio.access import AudioAccessError, open_file, run_command, stat_regular_file, translate_errors
from voxfactor.audio.clips import AudioHeader, Clip
from voxfactor.audio.reading import read_audio, read_header
from voxfactor.audio.wav import WAV_PREFIX_BYTES, parse_canonical_header
from voxfactor.errors import AudioError, DataError, Problem

Result = TypeVar("Result")

READ_RETRY_DELAYS_SECONDS = (0.2, 1.0, 4.0, 10.0)

_SECOND_NS = 10**9
_FINE_TICK_NS = 50_000_000  # an upper bound where timestamps have fractions; kernels update them every 1 to 16 ms
_COARSE_TICK_NS = 2 * _SECOND_NS  # FAT; Lustre and HFS+ have 1 s
_SAMPLE_BYTES = 4096

_get_identity_fields = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(2**18))  # Reused, since a new one takes a page fault every 4 kB.


_thread_state = _ThreadState()


def compute_signature(path: str, status: os.stat_result) -> str | None:
    """Return metadata that no copy or edit of the file at `path` preserves, or None if that is not yet certain.

    A program can set mtime but not ctime. The device number is omitted because it differs between the nodes of a
    cluster; signatures are only compared for equal paths. As in git's index, a file that changed within the last
    timestamp tick has no signature, since a second edit in that tick would leave its timestamps equal.
    """
    is_coarse = status.st_ctime_ns % _SECOND_NS == 0
    if time.time_ns() - status.st_ctime_ns <= (_COARSE_TICK_NS if is_coarse else _FINE_TICK_NS):
        return None
    signature = "{} {} {} {}".format(*_get_identity_fields(status))
    if is_coarse and status.st_ctime_ns == status.st_mtime_ns:
        # SquashFS and object-store mounts report mtime as ctime, so two images can agree in all their metadata.
        with open_file(path) as file:
            file.seek(max(0, status.st_size - _SAMPLE_BYTES) // 2)
            signature += " " + hashlib.sha256(file.read(_SAMPLE_BYTES)).hexdigest()[:16]
    return signature


def format_time_version(status: os.stat_result) -> str:
    """Return the version of a file under `audio_identity: time`."""
    return f"{status.st_size} {status.st_mtime_ns}"


def hash_file(path: str) -> str:
    """Return the SHA-256 of a recording, which is its version under `audio_identity: content`."""
    return scan_file(path)[0]


def scan_file(path: str) -> tuple[str, AudioHeader | None]:
    """Return `hash_file(path)` and, for a canonical WAV file, the header, from one pass over the file."""
    digest, buffer, prefix, size = hashlib.sha256(), _thread_state.buffer, b"", 0
    file: Any
    with open_file(path) as file:
        while byte_count := file.readinto(buffer):
            digest.update(buffer[:byte_count])
            prefix = prefix or bytes(buffer[: min(byte_count, WAV_PREFIX_BYTES)])
            size += byte_count
    return digest.hexdigest(), parse_canonical_header(prefix, size)


def hash_content(content: bytes) -> str:
    """Return the SHA-256 of a command's output."""
    return hashlib.sha256(content).hexdigest()


def check_unmodified(path: str, status: os.stat_result) -> None:
    """Raise `AudioAccessError` if the file no longer has the `status` that it had before it was read."""
    if _get_identity_fields(stat_regular_file(path)) != _get_identity_fields(status):
        raise AudioAccessError("input_changed", path, "the file changed while it was being read")


def create_access_failure(problem: Problem) -> DataError:
    """Return the error that stops a run. It is not an `AudioError`, so `bad_audio: skip` does not apply to it."""
    return DataError(
        "io_failure",
        problem.location,
        f"{problem.message}. Retries also failed. Restore access to the recording or remove it from its list, "
        "and run the same command again; finished work is kept",
    )


def encode_problem(error: AudioError) -> str:
    """Return the first problem of `error` as one string, for a column of a table."""
    problem = error.problems[0]
    return json.dumps([problem.code, problem.location, problem.message])


def decode_problem(text: str) -> Problem:
    """Return the problem that `encode_problem` encoded."""
    return Problem(*json.loads(text))


class PlannedClip(NamedTuple):
    """A clip, with the state of its recording at the time when its key was computed."""

    clip: Clip
    by_content: bool
    version: str
    signature: str | None
    problem: str | None
    """Why the clip is unusable, as `encode_problem` returns it."""

    def read_samples(self, rate: int, channel: int | None = None) -> Float32:
        """Return the samples of the clip, or of another `channel` of it.

        Raises `AudioError` only for what the key accounts for: undecodable content, or a known `problem`.
        """
        clip = self.clip if channel is None else replace(self.clip, channel=channel)
        return self._read_with_retries(partial(read_audio, clip, rate))

    def read_header(self) -> AudioHeader:
        """Return the header of the recording, with the same guarantees as `read_samples`."""
        return self._read_with_retries(partial(read_header, self.clip))

    def _read_with_retries(self, decode: Callable[[bytes | None], Result]) -> Result:
        if self.problem is not None:
            raise AudioError.from_problems([decode_problem(self.problem)])
        delays = iter(READ_RETRY_DELAYS_SECONDS)
        while True:
            try:
                return self._read_verified(decode)
            except AudioAccessError as error:
                if (delay := next(delays, None)) is None:
                    raise create_access_failure(error.problems[0]) from None
                time.sleep(delay)

    def _read_verified(self, decode: Callable[[bytes | None], Result]) -> Result:
        path = self.clip.path
        if self.clip.command:
            return decode(_run_verified_command(path, self.version) if self.by_content else None)
        with translate_errors(path):
            status = stat_regular_file(path)
            if self._get_current_version(status) != self.version:
                message = "the file changed after the run was planned; run the same command again to resume"
                raise DataError("input_changed", path, message)
            try:
                return decode(None)
            finally:
                check_unmodified(path, status)

    def _get_current_version(self, status: os.stat_result) -> str:
        if not self.by_content:
            return format_time_version(status)
        if (signature := compute_signature(self.clip.path, status)) is None:
            return hash_file(self.clip.path)
        return self.version if signature == self.signature else _hash_file_once(self.clip.path, signature)


@lru_cache(maxsize=256)
def _hash_file_once(path: str, signature: str) -> str:
    """Return `hash_file(path)`, cached so that the segments of one recording hash it once."""
    return hash_file(path)


@lru_cache(maxsize=1)
def _run_verified_command(command: str, version: str) -> bytes:
    """Return the command's output, whose hash must be `version`. Cached for the recording's other segments."""
    first_output = run_command(command)
    if hash_content(first_output) == version:
        return first_output
    output = run_command(command)
    # A command that adds unseeded noise never repeats its hash, so no later run can reuse what is stored under it.
    is_random = output != first_output and len(output) == len(first_output)
    if is_random or hash_content(output) == version:
        return output
    raise DataError(
        "input_changed",
        command,
        "the command's output changed after the run was planned; run the same command again. "
        "If its output is not deterministic, make it so or have it write a file",
    )
