"""Selection of a decoder by the content of a recording."""

import io
import os
import shlex
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from itertools import pairwise
from typing import BinaryIO, Protocol, cast

import soundfile

from voxfactor.arrays import Float32, Ints
from voxfactor.audio.access import (
    AudioAccessError,
    FileRange,
    LatestValueCache,
    MonitoredFile,
    open_file,
    open_recording,
    run_command,
    stat_regular_file,
)
from voxfactor.audio.clips import Clip, DecodeError
from voxfactor.audio.containers import find_part_offsets
from voxfactor.audio.conversion import check_sample_rate, convert_to_float32, resample_chunks
from voxfactor.audio.libsndfile import LibsndfileDecoder, has_exact_length
from voxfactor.audio.wav import WAV_PREFIX_BYTES, WavDecoder, parse_canonical_header
from voxfactor.errors import AudioError

Content = bytes | BinaryIO
"""An encoded recording, as bytes or as a seekable binary file that starts at offset 0."""

_SPHERE_MAGIC = b"NIST_1A"
_MP3_MAGIC = (b"ID3", b"\xff")

_part_offset_cache: LatestValueCache[list[int]] = LatestValueCache()


class Decoder(Protocol):
    """An open recording. A frame is one sample of every channel."""

    sample_rate: int
    channel_count: int
    frame_count: int
    is_irregular: bool
    """As in `AudioHeader`."""
    has_float_samples: bool
    """Whether the samples are stored as floats, whose full scale the format does not fix."""

    def iter_chunks(self, start: int, stop: int) -> Iterator[Float32 | Ints]:
        """Yield frames `start` to `stop` as (frame, channel) arrays. Integers use the full range of their dtype."""


@contextmanager
def open_decoder(clip: Clip, content: Content | None = None, *, use_descriptor: bool = True) -> Iterator[Decoder]:
    """Open `content`, or the clip's recording if `content` is None.

    With `use_descriptor`, libsndfile reads a file directly. That is faster, but it reports I/O errors as bad audio.
    """
    if content is None and clip.command:
        content = _get_command_output(clip.path, _get_argument_versions(clip.path))
    opened_file: AbstractContextManager[BinaryIO]
    version: Hashable
    if content is None:
        version, opened_file = _get_file_version(clip.path), open_file(clip.path)
    elif isinstance(content, bytes):
        version, opened_file = content, io.BytesIO(content)
    else:
        version, opened_file = object(), nullcontext(content)  # The caller may rewrite it, so no cached result applies.
        content.seek(0)
    with opened_file as file:
        prefix = file.read(WAV_PREFIX_BYTES)
        if prefix.startswith(b"RIFF") and (header := parse_canonical_header(prefix, file.seek(0, io.SEEK_END))):
            yield WavDecoder(file, header)
            return
        has_descriptor = use_descriptor and content is None and not isinstance(file, io.BytesIO)
        with ExitStack() as stack:
            monitored_file = stack.enter_context(MonitoredFile(file))
            yield _open_parts(monitored_file, prefix[:16], file.fileno() if has_descriptor else None, version, stack)


def is_audio_file(path: str) -> bool:
    """Return whether `path` is a readable file that a decoder recognises by its start. Raise for a device error."""
    from voxfactor.audio.ffmpeg import has_audio_stream

    try:
        with open_recording(path) as raw_file, MonitoredFile(raw_file) as file:
            magic = file.read(16)
            file.seek(0)
            if not magic.startswith(_MP3_MAGIC):
                with suppress(soundfile.LibsndfileError), soundfile.SoundFile(file):
                    return True
            return magic.startswith(_SPHERE_MAGIC) or has_audio_stream(file)
    except AudioError as error:
        if isinstance(error, AudioAccessError) and error.is_device_error:
            raise
        return False


def _open_parts(file: BinaryIO, magic: bytes, descriptor: int | None, version: Hashable, stack: ExitStack) -> Decoder:
    if not magic:
        raise DecodeError("undecodable_audio", "the file is empty (0 bytes); copy or export the recording again")
    offsets = _part_offset_cache.get(version, partial(find_part_offsets, file, magic))
    if len(offsets) == 1:
        return _select_decoder(file, magic, descriptor, version, stack)
    decoders = []
    for start, stop in pairwise([*offsets, file.seek(0, io.SEEK_END)]):
        part = stack.enter_context(MonitoredFile(cast(BinaryIO, FileRange(file, start, stop))))
        decoders.append(_select_decoder(part, magic, None, (version, start), stack))
    return _ConcatenationDecoder(decoders)


def _select_decoder(
    file: BinaryIO, magic: bytes, descriptor: int | None, version: Hashable, stack: ExitStack
) -> Decoder:
    file.seek(0)
    if magic.startswith(_SPHERE_MAGIC):
        from voxfactor.audio.sphere import SphereDecoder

        return SphereDecoder(file, version)
    if magic.startswith(b"OggS"):
        return _open_ogg(file, descriptor, version, stack)
    if not magic.startswith(_MP3_MAGIC) and (decoder := _open_libsndfile(file, descriptor, stack)):
        return decoder
    from voxfactor.audio.ffmpeg import FfmpegDecoder

    return FfmpegDecoder(file, version)


def _open_libsndfile(file: BinaryIO, descriptor: int | None, stack: ExitStack) -> Decoder | None:
    """Return None if libsndfile cannot read `file` to its declared end."""
    file.seek(0)
    with suppress(soundfile.LibsndfileError):
        # Neither source exposes the suffix. libsndfile closes a descriptor, even on failure.
        sound_file = stack.enter_context(soundfile.SoundFile(file if descriptor is None else os.dup(descriptor)))
        if has_exact_length(sound_file):
            decoder = LibsndfileDecoder(sound_file)
            if descriptor is None or not decoder.is_shorter_than_declared:
                return decoder
    # An I/O error must neither select another decoder nor shorten the recording.
    return None if descriptor is None else _open_libsndfile(file, None, stack)


def _open_ogg(file: BinaryIO, descriptor: int | None, version: Hashable, stack: ExitStack) -> Decoder:
    """Prefer libsndfile, which seeks exactly, unless FFmpeg finds further tracks or timestamp gaps."""
    from voxfactor.audio.ffmpeg import FfmpegDecoder
    from voxfactor.audio.timeline import MAX_JITTER_SECONDS

    ffmpeg_decoder = FfmpegDecoder(file, version)
    if not ffmpeg_decoder.is_irregular and (decoder := _open_libsndfile(file, descriptor, stack)):
        ffmpeg_seconds = ffmpeg_decoder.frame_count / ffmpeg_decoder.sample_rate
        if abs(decoder.frame_count / decoder.sample_rate - ffmpeg_seconds) <= MAX_JITTER_SECONDS:
            return _FallbackDecoder(decoder, ffmpeg_decoder)
        ffmpeg_decoder.is_irregular = True
    return ffmpeg_decoder


class _ConcatenationDecoder:
    """A decoder for files that were joined end to end."""

    is_irregular = True

    def __init__(self, parts: list[Decoder]) -> None:
        if len({part.channel_count for part in parts}) > 1:
            raise DecodeError(
                "undecodable_audio", "the file concatenates recordings with different channel counts; split it"
            )
        self._parts = parts
        self.sample_rate, self.channel_count = max(part.sample_rate for part in parts), parts[0].channel_count
        self.frame_count = sum(map(self._get_frame_count, parts))
        self.has_float_samples = all(part.has_float_samples for part in parts)

    def iter_chunks(self, start: int, stop: int) -> Iterator[Float32 | Ints]:
        for part in self._parts:
            frame_count = self._get_frame_count(part)
            if start < frame_count and stop > 0:
                yield from _read_at_rate(part, self.sample_rate, max(start, 0), min(stop, frame_count))
            start, stop = start - frame_count, stop - frame_count

    def _get_frame_count(self, part: Decoder) -> int:
        return part.frame_count * self.sample_rate // part.sample_rate


class _FallbackDecoder:
    """Continues with `fallback` where `primary` fails. libsndfile rejects inexact granule positions in Ogg Opus."""

    is_irregular = has_float_samples = False

    def __init__(self, primary: Decoder, fallback: Decoder) -> None:
        self._primary, self._fallback = primary, fallback
        self.sample_rate, self.channel_count = primary.sample_rate, primary.channel_count
        self.frame_count = primary.frame_count

    def iter_chunks(self, start: int, stop: int) -> Iterator[Float32 | Ints]:
        try:
            for chunk in self._primary.iter_chunks(start, stop):
                yield chunk
                start += len(chunk)
        except DecodeError:
            yield from _read_at_rate(self._fallback, self.sample_rate, start, stop)


def _read_at_rate(decoder: Decoder, sample_rate: int, start: int, stop: int) -> Iterator[Float32 | Ints]:
    """Return the chunks of `decoder` at `sample_rate`, at which `start` and `stop` are frame indices."""
    if decoder.sample_rate == sample_rate:
        return decoder.iter_chunks(start, stop)
    check_sample_rate(decoder.sample_rate)
    source_start, length = (count * decoder.sample_rate // sample_rate for count in (start, stop - start))
    chunks = map(convert_to_float32, decoder.iter_chunks(source_start, source_start + length))
    return resample_chunks(chunks, decoder.sample_rate, sample_rate, (decoder.channel_count,))


def _get_file_version(path: str) -> Hashable:
    status = stat_regular_file(path)
    # The path distinguishes the members of a Kaldi archive.
    return path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _get_argument_versions(command: str) -> Hashable:
    """Return the versions of the files that the arguments of `command` name."""
    try:
        arguments = shlex.split(command)
    except ValueError:
        arguments = command.split()
    return tuple(_get_file_version(path) for path in arguments if os.path.isfile(path))  # noqa: PTH113 - never raises


@lru_cache(maxsize=1)
def _get_command_output(command: str, version: Hashable) -> bytes:
    """Return the output of `command`. It is cached, so that the segments of one recording run the command once."""
    return run_command(command)
