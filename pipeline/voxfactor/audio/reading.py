"""Conversion of recordings and arrays to mono float32 samples at a chosen sample rate, with full scale at ±1."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from voxfactor.arrays import Float32
from voxfactor.audio.access import translate_errors
from voxfactor.audio.clips import (
    CHUNK_SAMPLE_COUNT,
    MAX_CHANNELS,
    MAX_CLIP_HOURS,
    AudioHeader,
    AudioInfo,
    Channel,
    Clip,
    DecodeError,
)
from voxfactor.audio.conversion import check_sample_rate, resample_chunks, select_channel
from voxfactor.audio.decoders import Content, Decoder, open_decoder

Result = TypeVar("Result")

_MAX_OVERSHOOT_SECONDS = 0.5  # A segment may end this far past its recording, as in Kaldi's extract-segments.
_MIN_INT16_PEAK = 100  # 40 dB above a full scale of ±1, and 50 dB below one of ±2¹⁵.


def probe(clip: Clip, content: Content | None = None) -> AudioInfo:
    """Return the sample rate, channel count and duration of `clip` without decoding its samples.

    If `content` is not None, it is the encoded recording, and `clip.path` is only the location in errors.
    """
    return describe_clip(clip, read_header(clip, content))


def read_header(clip: Clip, content: Content | None = None) -> AudioHeader:
    """Return the header of the full recording of `clip`. `content` is as in `probe`."""
    return _apply_to_decoder(clip, content, _get_header)


def describe_clip(clip: Clip, header: AudioHeader) -> AudioInfo:
    """Validate the channel and times of `clip` against the header of its recording, and return its `AudioInfo`."""
    with translate_errors(clip.path):
        start, stop = _get_frame_range(clip, header)
    return AudioInfo(header.rate, header.channels, (stop - start) / header.rate)


def read_audio(clip: Clip, rate: int, content: Content | None = None) -> Float32:
    """Return the samples of `clip`, resampled to `rate` Hz. `content` is as in `probe`.

    The recording is decoded one chunk at a time, unless it is compressed with shorten.
    """

    def decode_samples(decoder: Decoder) -> Float32:
        start, stop = _get_frame_range(clip, _get_header(decoder))
        chunks = select_channel(decoder.iter_chunks(start, stop), clip.channel)
        return _normalize_float_scale(_collect_samples(chunks, stop - start, decoder.sample_rate, rate), decoder)

    return _apply_to_decoder(clip, content, decode_samples)


def read_prefix(clip: Clip, seconds: float) -> Float32:
    """Return at most the first `seconds` of `clip`, without resampling."""

    def decode_prefix(decoder: Decoder) -> Float32:
        start, stop = _get_frame_range(clip, _get_header(decoder))
        chunks = decoder.iter_chunks(start, min(stop, start + math.ceil(seconds * decoder.sample_rate)))
        samples = np.concatenate([np.empty(0, np.float32), *select_channel(chunks, clip.channel)])
        return _normalize_float_scale(samples, decoder)

    return _apply_to_decoder(clip, None, decode_prefix)


def prefetch_files(paths: Iterable[str]) -> None:
    """Ask the kernel to read `paths` into the page cache, so that disk I/O overlaps with computation."""
    for path in paths:
        with suppress(OSError, ValueError, AttributeError):  # posix_fadvise is only a hint, and not portable.
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def as_mono(samples: ArrayLike, source_rate: int, rate: int, channel: Channel = None) -> Float32:
    """Return one channel of `samples`, resampled from `source_rate` to `rate` Hz, with the checks of `read_audio`.

    `samples` has shape (frame,), (frame, channel) or (channel, frame); the shorter axis is the channel axis. Integers
    are scaled by the range of their dtype.
    """
    with translate_errors("the array of samples"):
        array = np.asarray(samples)
        if array.ndim not in (1, 2) or array.dtype.kind not in "fiu":
            raise DecodeError(
                "invalid_samples",
                f"it has dtype {array.dtype} and shape {array.shape}; pass real numbers as (frame, channel)",
            )
        if array.dtype.kind != "f" and array.dtype.itemsize > 4:
            raise DecodeError(
                "invalid_samples", f"the full scale of {array.dtype} is unknown; pass int16, int32 or floats within ±1"
            )
        array = np.atleast_2d(array)
        array = array.T if array.shape[0] < array.shape[1] or not array.shape[1] else array
        frame_count, channel_count = array.shape
        _check_format(source_rate, channel_count, channel)
        _check_length(frame_count, source_rate)
        chunk_length = CHUNK_SAMPLE_COUNT // channel_count
        chunks = (array[start : start + chunk_length] for start in range(0, frame_count, chunk_length))
        return _collect_samples(select_channel(chunks, channel), frame_count, source_rate, rate)


def _apply_to_decoder(clip: Clip, content: Content | None, function: Callable[[Decoder], Result]) -> Result:
    """Return `function(decoder)`. A file is reported as bad audio only after a retry that exposes I/O errors."""
    with translate_errors(clip.path):
        if content is None and not clip.command:
            with suppress(DecodeError), open_decoder(clip) as decoder:
                return function(decoder)
        with open_decoder(clip, content, use_descriptor=False) as decoder:
            return function(decoder)


def _get_header(decoder: Decoder) -> AudioHeader:
    return AudioHeader(decoder.sample_rate, decoder.channel_count, decoder.frame_count, decoder.is_irregular)


def _get_frame_range(clip: Clip, header: AudioHeader) -> tuple[int, int]:
    """Validate `clip` against `header`, and return its half-open range of frame indices."""
    _check_format(header.rate, header.channels, clip.channel)
    start, stop = 0, header.frames
    if clip.start is not None or clip.end is not None:
        duration = header.frames / header.rate
        start_time, end_time = clip.start or 0.0, duration if clip.end is None else clip.end
        segment = f"the segment from {start_time:g} to {end_time:g} s"
        if start_time >= duration or end_time > duration + _MAX_OVERSHOOT_SECONDS:
            raise DecodeError(
                "invalid_segment",
                f"{segment} runs past the recording's end at {duration:.2f} s; check that its times are in seconds",
            )
        if not 0 <= start_time < end_time:
            raise DecodeError(
                "invalid_segment", f"{segment} is invalid; it must start at 0 or later, and end after it starts"
            )
        start, stop = round(start_time * header.rate), min(round(end_time * header.rate), stop)
    _check_length(stop - start, header.rate)
    return start, stop


def _check_format(sample_rate: int, channel_count: int, channel: Channel) -> None:
    check_sample_rate(sample_rate)
    if not 1 <= channel_count <= MAX_CHANNELS:
        raise DecodeError(
            "limit_exceeded",
            f"the recording has {channel_count:,} channels, and the limit is {MAX_CHANNELS}; extract those you need",
        )
    if channel is not None and channel != "mix" and channel not in range(channel_count):
        channel_label = repr(channel) if isinstance(channel, str) else channel + 1
        choices = "1 (A)" if channel_count == 1 else f"one from 1 (A) to {channel_count}"
        raise DecodeError(
            "unknown_channel",
            f'the recording has no channel {channel_label}, counting from 1; choose {choices}, or "mix"',
        )


def _check_length(frame_count: int, sample_rate: int) -> None:
    if frame_count <= 0:
        raise DecodeError("empty_input", "the recording has no samples; replace it or exclude it")
    if (hours := frame_count / sample_rate / 3600) > MAX_CLIP_HOURS:
        raise DecodeError(
            "limit_exceeded",
            f"the recording lasts {hours:.1f} hours, and the limit is {MAX_CLIP_HOURS}; split it into segments",
        )


def _normalize_float_scale(samples: Float32, decoder: Decoder) -> Float32:
    """Scale `samples` to ±1 if their file stores floats in the 16-bit range, as Kaldi's tools and SciPy allow."""
    if not decoder.has_float_samples or -1 < samples.min(initial=0) <= samples.max(initial=0) < 1:
        return samples
    # A quiet segment or channel is ambiguous, so the rest of the file decides.
    if any(map(_has_int16_scale, chain([samples], decoder.iter_chunks(0, decoder.frame_count)))):
        samples /= 2**15
    return samples


def _has_int16_scale(chunk: np.ndarray) -> bool:
    """Return whether `chunk` is far above ±1. The test of the mean magnitude excludes an isolated spike."""
    magnitudes = np.abs(chunk)
    return bool(_MIN_INT16_PEAK < magnitudes.max() <= 2**16 and magnitudes.mean() > 1)


def _collect_samples(chunks: Iterable[Float32], frame_count: int, source_rate: int, target_rate: int) -> Float32:
    """Resample and concatenate `chunks`, which have at most `frame_count` samples in total."""
    if source_rate != target_rate:
        chunks = resample_chunks(chunks, source_rate, target_rate)
    # The output is preallocated, since np.concatenate would double the peak memory.
    samples, length = np.empty(math.ceil(frame_count * target_rate / source_rate) + 1, np.float32), 0
    for chunk in chunks:
        if source_rate == target_rate and len(chunk) == frame_count and chunk.flags.owndata:
            samples = chunk  # The only chunk needs no copy, unless it is a view of the caller's or a cached array.
        else:
            samples[length : length + len(chunk)] = chunk
        length += len(chunk)
    _check_length(length, target_rate)
    return samples[:length]
