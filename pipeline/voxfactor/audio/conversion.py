"""Conversion of chunks of samples: to float32, to one channel, and to another sample rate."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from voxfactor.arrays import Float32
from voxfactor.audio.clips import MAX_RATE, MIN_RATE, Channel, DecodeError

_MAX_AMPLITUDE = 2.0**32  # Above this, sums of squares overflow float32.
_MAX_CHANNEL_DIFFERENCE = 1e-4  # Lossy coding makes identical channels differ by less than this fraction of the power.
_MAX_INVERTED_DIFFERENCE = 0.05  # The same for inverted copies, which joint stereo coding distorts more.
_MAX_INVERTED_CORRELATION = -0.8


def check_sample_rate(sample_rate: int) -> None:
    """Raise the `limit_exceeded` error if `sample_rate` is outside the limits."""
    if not MIN_RATE <= sample_rate <= MAX_RATE:
        raise DecodeError(
            "limit_exceeded",
            f"the sample rate of {sample_rate:,} Hz is outside the limits of {MIN_RATE:,} to {MAX_RATE:,} Hz; "
            "resample the recording",
        )


def convert_to_float32(chunk: np.ndarray) -> Float32:
    """Return `chunk` as float32. Integers are scaled by the range of their dtype."""
    if chunk.dtype.kind == "f":
        if not -_MAX_AMPLITUDE <= float(chunk.min(initial=0)) <= float(chunk.max(initial=0)) <= _MAX_AMPLITUDE:
            raise DecodeError(
                "invalid_samples", "some samples are NaN, infinite or larger than 2³²; repair or replace the recording"
            )
        return np.ascontiguousarray(chunk, np.float32)
    samples = chunk.astype(np.float32, order="C")
    samples *= 2.0 ** (1 - 8 * chunk.dtype.itemsize)
    return samples - 1 if chunk.dtype.kind == "u" else samples


def select_channel(chunks: Iterable[np.ndarray], channel: Channel) -> Iterator[Float32]:
    """Yield `channel` of each chunk. If `channel` is None, yield the mean, and raise at the end if channels differ.

    Before the mean is taken, a channel that has so far been an inverted copy of the first is negated.
    """
    mean_energy = difference_energy = 0.0
    energies = products = np.zeros(1)
    max_difference = _MAX_CHANNEL_DIFFERENCE
    for chunk in chunks:
        if chunk.shape[1] == 1 or channel not in (None, "mix"):
            yield convert_to_float32(chunk[:, 0 if channel in (None, "mix") else channel])
            continue
        signals = [convert_to_float32(column) for column in chunk.T]
        energies = energies + np.array([signal @ signal for signal in signals])
        products = products + np.array([signal @ signals[0] for signal in signals])
        is_inverted = products < _MAX_INVERTED_CORRELATION * np.sqrt(energies * energies[0])
        max_difference = _MAX_INVERTED_DIFFERENCE if is_inverted.any() else _MAX_CHANNEL_DIFFERENCE
        signals = [-signal if negate else signal for signal, negate in zip(signals, is_inverted, strict=True)]
        mean: Float32 = np.sum(signals, axis=0) / len(signals)
        if channel is None:
            mean_energy += float(mean @ mean)
            difference_energy += max(float(np.square(signal - mean).sum()) for signal in signals)
        yield mean
    if difference_energy > max_difference * mean_energy:
        raise DecodeError(
            "channel_required",
            "its channels or audio tracks differ, and may contain different speakers; "
            'choose one channel (1 or A, 2 or B), "mix" for their mean, or "each" to process them separately',
        )


def resample_chunks(
    chunks: Iterable[Float32], source_rate: int, target_rate: int, frame_shape: tuple[int, ...] = ()
) -> Iterator[Float32]:
    """Yield `chunks` at `target_rate`. Their shape is (frame, *frame_shape): () for mono, or (channel,)."""
    resampler = soxr.ResampleStream(source_rate, target_rate, max(frame_shape, default=1), dtype="float32")
    yield from map(resampler.resample_chunk, chunks)
    yield resampler.resample_chunk(np.empty((0, *frame_shape), np.float32), last=True)
