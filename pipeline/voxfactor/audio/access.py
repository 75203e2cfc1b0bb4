"""Access to the bytes of a recording, from a file or a shell command. I/O failures are distinct from bad content."""

import errno
import io
import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Generic, TypeVar

from voxfactor.audio.clips import MAX_COMMAND_BYTES, DecodeError
from voxfactor.code_policy import require_code_allowed
from voxfactor.errors import AudioError

Value = TypeVar("Value")

_ARCHIVE_MEMBER = re.compile(r"(?P<archive>.*\.ark):(?P<offset>[0-9]{1,18})")
_PATH_ERRNOS = frozenset({errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG})


class AudioAccessError(AudioError):
    """A recording whose bytes could not be obtained. The content may be valid, and a retry may succeed."""

    is_device_error = False
    """The file system failed (EIO, ESTALE, ETIMEDOUT...), as opposed to a missing or forbidden path or a command."""


class translate_errors:
    """Convert `DecodeError` to `AudioError` and `OSError` to `AudioAccessError`, both with `location`."""

    def __init__(self, location: str) -> None:
        self._location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, cause: BaseException | None, traceback: object) -> None:
        if isinstance(cause, DecodeError):
            raise AudioError(cause.code, self._location, cause.message) from None
        if isinstance(cause, OSError):
            raise _make_access_error(cause, self._location) from None


def _make_access_error(cause: OSError, location: str) -> AudioAccessError:
    if cause.errno in (errno.ENOENT, errno.ENOTDIR):
        code, message = "file_not_found", "no such file; check the path and that its disk is mounted"
    else:
        code = "io_failure"
        message = f"the file cannot be read ({cause.strerror or cause}); check its permissions and its disk"
    error = AudioAccessError(code, location, message)
    error.is_device_error = cause.errno not in _PATH_ERRNOS
    return error


def _match_archive_member(path: str) -> re.Match[str] | None:
    return _ARCHIVE_MEMBER.fullmatch(path) if ".ark:" in path else None


def stat_regular_file(path: str) -> os.stat_result:
    """Return the status of a regular file. Other file types are rejected, since opening a FIFO blocks."""
    if "\0" in path:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    if member := _match_archive_member(path):
        path = member["archive"]
    status = os.stat(path)  # noqa: PTH116 - constructing a million Path objects takes seconds
    if not stat.S_ISREG(status.st_mode):
        raise DecodeError("wrong_file_kind", "the path is a directory, a pipe or a device; specify an audio file")
    return status


def open_file(path: str) -> BinaryIO:
    """Open `path` for unbuffered binary reading. Kaldi's `NAME.ark:OFFSET` is a WAV file inside an archive."""
    if not (member := _match_archive_member(path)):
        return io.FileIO(path)
    with io.FileIO(member["archive"]) as archive:
        archive.seek(int(member["offset"]))
        header = archive.read(8)
        if not header.startswith(b"RIFF"):
            raise DecodeError("undecodable_audio", "no WAV file starts at this offset; write the scp file again")
        return io.BytesIO(header + archive.read(int.from_bytes(header[4:], "little")))


@contextmanager
def open_recording(path: str) -> Iterator[BinaryIO]:
    """Open the regular file `path`. I/O errors, also in the `with` block, are raised as `AudioAccessError`."""
    with translate_errors(path):
        stat_regular_file(path)
        with open_file(path) as file:
            yield file


def read_file(path: str) -> bytes:
    """Return the bytes of the regular file `path`, or raise `AudioError`."""
    with open_recording(path) as file:
        return file.read()


class MonitoredFile:
    """A file wrapper that raises its first I/O error on exit, even if the decoder suppressed that error.

    libsndfile and FFmpeg report a failed read as a truncated or unknown format, or as the end of the audio.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: OSError | None = None

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._error is not None:
            raise self._error

    def read(self, size: int = -1) -> bytes:
        """Return at most `size` bytes. An I/O error is recorded and raised."""
        try:
            return self._file.read(size)
        except OSError as error:
            self._error = self._error or error
            raise

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` and return the byte count: 0 on error, since libsndfile's C callbacks cannot raise."""
        try:
            content = self.read(len(buffer))
        except OSError:
            return 0
        buffer[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Return the new position, or -1 for an invalid offset, which is caused by a corrupt header."""
        try:
            return self._file.seek(offset, whence)
        except ValueError:  # io.BytesIO's equivalent of EINVAL
            return -1
        except OSError as error:
            if error.errno == errno.EINVAL:
                return -1
            self._error = self._error or error
            raise

    def tell(self) -> int:
        """Return the current position in bytes."""
        return self._file.tell()


class FileRange:
    """A view of bytes `start` to `stop` of `file`, with its own position. `stop` defaults to the size of the file."""

    def __init__(self, file: BinaryIO, start: int = 0, stop: int | None = None) -> None:
        self._file, self._start, self._position = file, start, 0
        self._size = (file.seek(0, io.SEEK_END) if stop is None else stop) - start

    def read(self, size: int = -1) -> bytes:
        """Return at most `size` bytes, or the remainder of the range if `size` is negative."""
        if (remaining_size := self._size - self._position) <= 0:
            return b""
        self._file.seek(self._start + self._position)
        content = self._file.read(remaining_size if size < 0 else min(size, remaining_size))
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Return the new position, or -1 for a negative one."""
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        """Return the current position in bytes, relative to `start`."""
        return self._position


class LatestValueCache(Generic[Value]):
    """Holds a value for the most recent file, so that the segments and channels of a recording compute it once."""

    def __init__(self) -> None:
        self._entry: tuple[Hashable, Value] | None = None

    def get(self, version: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value for the file content that `version` identifies, calling `compute` unless it is cached."""
        entry = self._entry
        if entry is None or entry[0] != version:
            entry = self._entry = None  # Releases the previous value before the next is allocated.
            entry = self._entry = version, compute()
        return entry[1]


def run_command(command: str) -> bytes:
    """Return the standard output of a shell command."""
    require_code_allowed(f"the wav.scp command {command!r:.120}")
    # Without -R, SoX seeds its dither from the clock, and its output differs on every run.
    environment = os.environ | {"SOX_OPTS": f"-R {os.environ.get('SOX_OPTS', '')}".strip()}
    with (
        translate_errors(command),
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr, env=environment
        ) as process,
    ):
        assert process.stdout is not None
        output = io.BytesIO()
        while chunk := process.stdout.read(2**20):
            output.write(chunk)
            if output.tell() > MAX_COMMAND_BYTES:
                process.kill()
                raise DecodeError(
                    "limit_exceeded",
                    f"the command wrote over {MAX_COMMAND_BYTES >> 30} GiB; save its output to a file and list that",
                )
        # A pipeline exits with the status of its last program, so empty output is a failure too.
        if process.wait() or not output.tell():
            stderr.seek(0)
            message = " ".join(stderr.read()[-300:].decode(errors="replace").split()) or "no message"
            failure = f"exited with status {process.returncode}" if process.returncode else "wrote empty output"
            raise AudioAccessError("command_failed", command, f"the command {failure} ({message}); test it in a shell")
    return output.getvalue()
