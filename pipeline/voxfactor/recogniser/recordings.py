"""Audio inputs. Each source is read once, and is then hashed and decoded from that snapshot of its bytes."""

import hashlib
import io
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self, cast

import numpy as np

from voxfactor.arrays import Float32, iter_batches
from voxfactor.audio import Channel, Clip, as_mono, read_audio
from voxfactor.audio.access import open_recording, run_command, stat_regular_file, translate_errors
from voxfactor.audio.reading import describe_clip, read_header
from voxfactor.errors import AudioError, DataError, SettingsError
from voxfactor.io.channels import CHANNEL_HINT, CHANNELS
from voxfactor.recogniser.results import ArrayFormat
from voxfactor.scoring.der import Turn

MAX_CACHED_SECONDS = 600
"""The duration of audio that is held in memory at its source rate and at every rate that a model needs."""

_MAX_SNAPSHOT_MEMORY_BYTES = 64 << 20
_COPY_CHUNK_BYTES = 1 << 20
_EACH_CHANNEL = "each"


@dataclass(frozen=True, eq=False)
class Recording:
    """One channel of an input, which no longer depends on its file. `load_audio` creates it."""

    file: str
    """The path as the caller wrote it, or a name such as "array 1"."""
    part: str
    """The selected channel and interval, such as "channel 2". Empty if nothing was selected."""
    name: str
    """The file's stem, with a suffix such as `_A` if the file was split into channels."""
    sha256: str
    """The hash of all the input's bytes."""
    sample_rate: int
    """The input's sample rate, in Hz."""
    seconds: float
    array: ArrayFormat | None
    _decode: Callable[[int], Float32] = field(repr=False)
    excluded_intervals: tuple[tuple[float, float], ...] = ()
    """The start and end in seconds, in ascending order, of each interval that `read_samples` omits.
    With `turns`, they are times in the concatenated turns."""
    channel_index: Channel = None
    """The selected channel: an index from 0, "mix", or None."""
    speaker: str = ""
    """The label of `turns`."""
    turns: tuple[Turn, ...] | None = None
    """The ascending intervals that `read_samples` concatenates, or None for the entire recording."""
    is_single_speaker: bool = False
    """Whether the recording is known to contain one speaker, so that the check for a second one is skipped."""

    @property
    def selected_seconds(self) -> float:
        """The duration of `turns`, or else of the entire recording."""
        return self.seconds if self.turns is None else sum(turn.end - turn.start for turn in self.turns)

    @property
    def label(self) -> str:
        """The name of the recording in messages."""
        return f"{self.file} ({self.part})" if self.part else self.file

    def read_samples(self, sample_rate: int) -> Float32:
        """Return the mono samples at `sample_rate` Hz, with full scale at ±1."""
        try:
            samples = self._decode(sample_rate)
        except AudioError as error:  # the decoder does not know the name of an array
            raise error.from_problems(replace(problem, location=self.file) for problem in error.problems) from None
        if self.turns is not None:
            excerpts = [samples[round(start * sample_rate) : round(end * sample_rate)] for start, end, _ in self.turns]
            samples = np.concatenate([samples[:0], *excerpts])
        if not self.excluded_intervals:
            return samples
        boundaries = [round(seconds * sample_rate) for interval in self.excluded_intervals for seconds in interval]
        return np.concatenate(np.split(samples, boundaries)[::2])

    def with_sample_cache(self) -> Self:
        """Return this recording with a cache, so that calls of `read_samples` share one decoding."""
        return replace(self, _decode=_SampleCache(self._decode, self.sample_rate, self.seconds).read)


AudioSource = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Clip | np.ndarray | Recording
AudioSources = AudioSource | Iterable[AudioSource]
ChannelChoice = str | int | None
"""A, B, a number from 1, "mix", or "each". It applies only to recordings with several channels."""


def load_audio(source: AudioSource, *, rate: int | None = None, channel: ChannelChoice = None) -> Recording:
    """Read `source` once, and return a recording whose hash is that of the bytes that it decodes.

    `source` is a path, the bytes of an audio file, a binary file object (read from its current position), a `Clip`,
    or an array of samples at `rate` Hz. An array is not copied, so do not modify it while the recording is in use.
    `channel` is A, B, a number from 1, or "mix"; a `Clip`'s channel takes precedence.
    """
    if selects_all_channels(channel):
        raise SettingsError("invalid_value", "channel", '"each" selects several recordings; choose one channel')
    (recording,) = iter_recordings([source], rate=rate, channel=channel)
    return recording


def iter_recordings(
    sources: AudioSources, *, rate: int | None = None, channel: ChannelChoice = None
) -> Iterator[Recording]:
    """Yield `load_audio` of one source at a time. With `channel="each"`, yield every channel of each source."""
    is_split = selects_all_channels(channel)
    selected_channel = None if is_split else _parse_channel(channel)
    source_list = list_sources(sources)
    for source in source_list:  # a mistyped path must fail before hours of embedding
        if isinstance(source, str | os.PathLike):
            with translate_errors(os.fspath(source)):
                stat_regular_file(os.fspath(source))
    for number, source in enumerate(source_list, 1):
        if isinstance(source, Recording):
            yield source
        elif _is_encoded(source):
            yield from _load_encoded(source, number, selected_channel, is_split)
        else:
            yield from _load_array(np.asarray(source), f"array {number}", rate, selected_channel, is_split)


def list_sources(sources: Any) -> list[Any]:
    """Return `sources`, which is one source or an iterable of them, as a list that is not empty."""
    is_numeric_array = isinstance(sources, np.ndarray) and sources.dtype.kind in "fiu"
    if is_numeric_array or isinstance(sources, Recording) or _is_encoded(sources):
        return [sources]
    if not (source_list := list(sources)):
        raise DataError("empty_input", "", "the list of recordings or vectors is empty; pass at least one")
    return source_list


def selects_all_channels(channel: ChannelChoice) -> bool:
    """Return whether `channel` is "each"."""
    return str(channel).strip().lower() == _EACH_CHANNEL


def hash_array(array: np.ndarray) -> str:
    """Return the SHA-256 of the array's bytes in C order."""
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def _is_encoded(source: object) -> bool:
    return isinstance(source, str | os.PathLike | Clip | bytes | bytearray | memoryview) or hasattr(source, "read")


def _parse_channel(channel: ChannelChoice) -> Channel:
    if channel is None:
        return None
    if (code := CHANNELS.get(str(channel).strip().lower())) is None:
        raise SettingsError("unknown_channel", "channel", f'there is no channel "{channel}"; choose {CHANNEL_HINT}')
    return "mix" if code == "mix" else int(code)


def _select_channels(channel_count: int, channel: Channel, is_split: bool) -> dict[str, Channel]:
    """Return the channels to load, indexed by the suffix of the recording's name."""
    if channel_count > 1 and is_split:
        return {f"_{'AB'[index] if index < 2 else index + 1}": index for index in range(channel_count)}
    return {"": channel if channel_count > 1 else None}


def _format_part(channel: Channel, start: float | None = None, end: float | None = None) -> str:
    descriptions = [] if channel is None else ["mix" if channel == "mix" else f"channel {channel + 1}"]
    descriptions += [f"{word} {time:.10g} s" for word, time in (("from", start), ("to", end)) if time is not None]
    return " ".join(descriptions)


def _load_array(array: np.ndarray, name: str, rate: int | None, channel: Channel, is_split: bool) -> list[Recording]:
    if rate is None:
        raise AudioError("missing_setting", name, "the sample rate of an array is unknown; pass it, as in rate=16000")
    sha256, array_format = hash_array(array), ArrayFormat(rate, str(array.dtype), array.shape)
    seconds = max(array.shape, default=0) / max(rate, 1)
    recordings = []
    for suffix, index in _select_channels(min(array.shape) if array.ndim == 2 else 1, channel, is_split).items():
        decode = partial(as_mono, array, rate, channel=index)
        part = _format_part(index)
        recordings.append(
            Recording(name, part, name + suffix, sha256, rate, seconds, array_format, decode, channel_index=index)
        )
    return recordings


def _load_encoded(source: Any, number: int, channel: Channel, is_split: bool) -> list[Recording]:
    clip, snapshot = _create_snapshot(source, number)
    with snapshot.lock:
        header = read_header(clip, snapshot.file)
    seconds = describe_clip(clip, header).seconds
    channels = _select_channels(header.channels, channel, is_split) if clip.channel is None else {"": clip.channel}
    recordings = []
    for suffix, index in channels.items():
        decode = partial(snapshot.decode, replace(clip, channel=index))
        part, name = _format_part(index, clip.start, clip.end), Path(clip.path).stem + suffix
        recordings.append(
            Recording(clip.path, part, name, snapshot.sha256, header.rate, seconds, None, decode, channel_index=index)
        )
    return recordings


def _create_snapshot(source: Any, number: int) -> tuple[Clip, "_Snapshot"]:
    """Return a clip that names `source` in messages, and a copy of the source's bytes."""
    if isinstance(source, bytes | bytearray | memoryview):
        clip, source = Clip(f"bytes {number}"), io.BytesIO(source)
    elif isinstance(source, str | os.PathLike):
        clip = source = Clip(os.fspath(source))
    elif isinstance(source, Clip):
        clip = source
    else:
        name = getattr(source, "name", None)
        clip = Clip(name if isinstance(name, str) else f"file object {number}")
        if isinstance(source, io.TextIOBase):
            raise AudioError("invalid_value", clip.path, 'the file is open in text mode; open it with mode "rb"')
    with translate_errors(clip.path):
        if source is not clip:
            return clip, _Snapshot(source)
        if clip.command:
            return replace(clip, command=False), _Snapshot(io.BytesIO(run_command(clip.path)))
        with open_recording(clip.path) as file:
            return clip, _Snapshot(file)


class _Snapshot:
    """A private copy of an encoded input: in memory if it is small, and otherwise in an unnamed temporary file."""

    def __init__(self, source: BinaryIO) -> None:
        self.file = cast(BinaryIO, tempfile.SpooledTemporaryFile(_MAX_SNAPSHOT_MEMORY_BYTES))  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.lock = threading.Lock()  # decoders share the file position
        digest = hashlib.sha256()
        while chunk := source.read(_COPY_CHUNK_BYTES):
            digest.update(chunk)
            try:
                self.file.write(chunk)
            except OSError as error:
                message = f"cannot store a temporary copy of the audio: {error.strerror}; free space, or set TMPDIR"
                raise DataError("io_failure", tempfile.gettempdir(), message) from None
        self.sha256 = digest.hexdigest()

    def decode(self, clip: Clip, sample_rate: int) -> Float32:
        with self.lock:
            return read_audio(clip, sample_rate, self.file)


class _SampleCache:
    """The samples of one recording, by sample rate.

    A short recording is decoded once and resampled. One over `MAX_CACHED_SECONDS` is decoded directly to each rate,
    and only the latest rate is cached, so that its memory depends on neither its source rate nor the embedder count.
    """

    def __init__(self, decode: Callable[[int], Float32], source_rate: int, seconds: float) -> None:
        self._decode, self._source_rate, self._is_long = decode, source_rate, seconds > MAX_CACHED_SECONDS
        self._samples: dict[int, Float32] = {}
        self._lock = threading.RLock()

    def read(self, sample_rate: int) -> Float32:
        with self._lock:
            if sample_rate not in self._samples:
                if self._is_long:
                    self._samples.clear()
                if self._is_long or sample_rate == self._source_rate:
                    self._samples[sample_rate] = self._decode(sample_rate)
                else:
                    self._samples[sample_rate] = as_mono(self.read(self._source_rate), self._source_rate, sample_rate)
            return self._samples[sample_rate]


def iter_recording_batches(recordings: Iterable[Recording]) -> Iterator[list[Recording]]:
    """Yield batches of at most `MAX_CACHED_SECONDS`, or one longer recording, with sample caches.

    Each list is emptied when the next is requested, so that only one batch of samples is in memory.
    """
    cached_recordings = (recording.with_sample_cache() for recording in recordings)
    for batch in iter_batches(cached_recordings, lambda recording: recording.seconds, MAX_CACHED_SECONDS):
        yield batch
        batch.clear()
