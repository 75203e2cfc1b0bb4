"""Framing, power spectra and mel filters.

Frame i is centred on (i + ½) × shift regardless of its length, and a recording has ⌊samples / shift⌋ frames, so
all analyses with the same shift are aligned. The recording is mirrored at its ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from voxfactor.arrays import Bools, Float32, Float64, Ints
from voxfactor.features.dither import SILENCE_POWER, slice_with_dither
from voxfactor.features.fourier import SIZE_MULTIPLE, build_fourier_tables, compute_power
from voxfactor.jit import jit, simd
from voxfactor.jit.simd import LANE_COUNT, load, store

CHUNK_FRAMES = 1024  # A chunk's spectra fit in the L2 cache.


class Spectra(NamedTuple):
    """The spectra of one chunk of selected frames. No value is zero, so logarithms are safe."""

    power: Float32  # (frame, bin)
    energy: Float32  # (frame,) mean square about the frame's mean, before pre-emphasis and windowing


@dataclass(frozen=True)
class Framing:
    """The parameters for splitting audio into Hamming-windowed frames. Lengths are in samples."""

    rate: int
    length: int  # even
    shift: int
    pre_emphasis: float = 0.0

    @classmethod
    def from_seconds(cls, rate: int, window: float, shift: float, *, pre_emphasis: float = 0.0) -> "Framing":
        """Return the framing for `window` and `shift` in seconds. The length is rounded to an even sample count."""
        return cls(rate, 2 * round(window * rate / 2), round(shift * rate), pre_emphasis)

    @property
    def size(self) -> int:
        """The DFT size. Zero-padding to a power of two would add computation but no information."""
        return simd.round_up_to_lanes(self.length, SIZE_MULTIPLE)

    @property
    def frequencies(self) -> Float64:
        """The bin centres in Hz, up to half the rate. There is no bin at 0 Hz, since frames have zero mean."""
        return np.linspace(0, self.rate / 2, self.size // 2 + 1)[1:]

    def count(self, samples: Float32) -> int:
        """Return the number of frames in `samples`."""
        return len(samples) // self.shift

    def spectra(self, samples: Float32, frame_mask: Bools | None = None) -> Iterator[Spectra]:
        """Yield |DFT|² of all frames, or of those in `frame_mask`, one chunk at a time.

        Runs of digital zeros are dithered; then each frame is centred, pre-emphasised and windowed.
        """
        tile_mask = split_into_tiles(np.ones(self.count(samples), np.bool_) if frame_mask is None else frame_mask)
        for tile_indices, tiles in self.iter_tiles(samples, tile_mask):
            yield Spectra(*_select_frames(tiles, tile_indices, tile_mask))

    def iter_tiles(self, samples: Float32, tile_mask: Bools) -> Iterator[tuple[Ints, Float32]]:
        """Yield the indices and the spectra of the tiles that have a frame in `tile_mask`, one chunk at a time.

        Tile i has frame i × LANE_COUNT + j in lane j, so a frame's values are independent of the selection. The spectra
        have the shape (tile, 1 + bin, lane), with the energy in row 0.
        """
        samples = np.ascontiguousarray(samples, np.float32)
        window, tables = _build_window(self.length), build_fourier_tables(self.size)
        lane_bits = tile_mask.view(f"u{LANE_COUNT}")[:, 0]  # One integer per tile is faster to test than a row.
        for start in range(0, len(tile_mask), CHUNK_FRAMES // LANE_COUNT):
            indices = start + lane_bits[start : start + CHUNK_FRAMES // LANE_COUNT].nonzero()[0]
            if len(indices):
                yield indices, _compute_tiles(samples, indices, self.shift, window, self.pre_emphasis, *tables)


def split_into_tiles(frame_mask: Bools) -> Bools:
    """Return `frame_mask` as (tile, lane), padded with False."""
    padded = np.zeros(simd.round_up_to_lanes(len(frame_mask)), np.bool_)
    padded[: len(frame_mask)] = frame_mask
    return padded.reshape(-1, LANE_COUNT)


def mel_filters(frequencies: Float64, filters: int, low: float, high: float, *, knee: float = 700) -> Float32:
    """Return (bin, filter) triangles of height 1, evenly spaced from `low` to `high` Hz on the scale ln(1 + f/knee)."""
    edges, spacing = np.linspace(np.log1p(low / knee), np.log1p(high / knee), filters + 2, retstep=True)
    distances = np.abs(np.log1p(frequencies / knee)[:, None] - edges[1:-1])
    return np.maximum(1 - distances / spacing, 0).astype(np.float32)


@cache
def _build_window(length: int) -> Float32:
    return np.hamming(length).astype(np.float32)


@jit
def _compute_tiles(
    samples: Float32,
    tile_indices: Ints,
    shift: int,
    window: Float32,
    pre_emphasis: float,
    basis: Float32,
    twiddles: Float32,
) -> Float32:
    length, size, tile_shift = len(window), len(twiddles), LANE_COUNT * shift
    start = tile_indices[0] * tile_shift + shift // 2 - length // 2 - 1  # Pre-emphasis needs one earlier sample.
    stop = start + (tile_indices[-1] - tile_indices[0] + 1) * tile_shift + length + LANE_COUNT
    excerpt = slice_with_dither(samples, start, stop)
    tiles = np.empty((len(tile_indices), 1 + size // 2, LANE_COUNT), np.float32)
    frames = np.empty((length + LANE_COUNT, LANE_COUNT), np.float32)
    windowed = np.zeros((size, LANE_COUNT), np.float32)
    workspace = np.empty((2, SIZE_MULTIPLE + size, LANE_COUNT), np.float32)
    for tile in range(len(tile_indices)):
        offset = (tile_indices[tile] - tile_indices[0]) * tile_shift
        for time in range(0, length + 1, LANE_COUNT):
            simd.transpose(excerpt, offset + time, shift, frames, time * LANE_COUNT, LANE_COUNT)
        mean, energy = _compute_mean_and_energy(frames, length)
        previous = load(frames, 0) - mean
        for time in range(length):
            current = load(frames, time + 1) - mean
            store((current - pre_emphasis * previous) * window[time], windowed, time)
            previous = current
        compute_power(windowed, basis, twiddles, workspace, tiles[tile])
        store(energy, tiles, tile, 0)
    return tiles


@jit
def _compute_mean_and_energy(frames: Float32, length: int) -> tuple[simd.Vector, simd.Vector]:
    """Return the mean and the variance of rows 1 to `length`. The variance is at least that of dithered silence."""
    pivot = load(frames, 1)  # Subtracting this prevents cancellation when the DC offset is large.
    odd_sum = even_sum = odd_square_sum = even_square_sum = simd.fill(0, LANE_COUNT)
    for time in range(1, length, 2):  # Separate sums halve the chains of dependent additions.
        odd, even = load(frames, time) - pivot, load(frames, time + 1) - pivot
        odd_sum, odd_square_sum = odd_sum + odd, odd_square_sum + odd * odd
        even_sum, even_square_sum = even_sum + even, even_square_sum + even * even
    mean, mean_square = (odd_sum + even_sum) / length, (odd_square_sum + even_square_sum) / length
    return pivot + mean, simd.maximum(SILENCE_POWER, mean_square - mean * mean)


@jit
def _select_frames(tiles: Float32, tile_indices: Ints, tile_mask: Bools) -> tuple[Float32, Float32]:
    """Return the (frame, bin) power and the (frame,) energy of the frames of `tiles` that are in `tile_mask`."""
    tile_count, row_count, _ = tiles.shape
    bin_count, end = row_count - 1, 0
    power = np.empty((tile_count * LANE_COUNT, bin_count), np.float32)
    energy = np.empty(len(power), np.float32)
    for tile in range(tile_count):
        start = end
        for k in range(0, bin_count, LANE_COUNT):
            simd.transpose(
                tiles, (tile * row_count + 1 + k) * LANE_COUNT, LANE_COUNT, power, start * bin_count + k, bin_count
            )
        for lane in range(LANE_COUNT):
            if tile_mask[tile_indices[tile], lane]:
                for k in range(0, bin_count if end < start + lane else 0, LANE_COUNT):  # Close the gaps.
                    store(load(power, start + lane, k), power, end, k)
                energy[end] = tiles[tile, 0, lane]
                end += 1
    return power[:end], energy[:end]
