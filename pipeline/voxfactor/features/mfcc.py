"""Mel-frequency cepstral coefficients with their derivatives."""

from collections.abc import Sequence
from functools import cache, reduce
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from voxfactor.arrays import Bools, Float32, Ints
from voxfactor.config.base import Settings
from voxfactor.features.deltas import with_deltas
from voxfactor.features.logarithm import compute_fast_log
from voxfactor.features.masks import dilate_mask
from voxfactor.features.spectra import Framing, mel_filters, split_into_tiles
from voxfactor.jit import jit, simd
from voxfactor.jit.simd import LANE_COUNT, load, store


class Mfcc(Settings):
    """MFCC settings. A frame is the log energy and cepstra 1 to `cepstra`, followed by each order of derivative."""

    window: float = Field(0.025, ge=0.005, le=0.1)
    """The frame length, in seconds."""
    shift: float = Field(0.01, ge=0.002, le=0.1)
    """The frame shift, in seconds."""
    filters: int = Field(24, ge=2, le=256)
    """The number of triangular mel filters."""
    cepstra: int = Field(19, ge=1, le=255)
    """The number of cepstra, excluding the log energy."""
    low: float = Field(20.0, ge=0)
    """The lower edge of the first filter, in Hz."""
    high: float | None = Field(None, gt=0)
    """The upper edge of the last filter, in Hz. The default, 92.5% of half the rate, is below resampler roll-off."""
    knee: float = Field(700.0, ge=50, le=1e6)
    """Filters are evenly spaced on ln(1 + f/knee), with f in Hz: 700 is the mel scale, and 1e6 a linear scale."""
    floor: float = Field(0.0, ge=0, le=1)
    """The fraction of each filter's mean power that is added before the logarithm, to mask low-level noise."""
    pre_emphasis: float = Field(0.97, ge=0, le=1)
    """The coefficient a in x[n] − a x[n − 1]."""
    delta_order: int = Field(2, ge=0, le=3)
    """The number of derivatives: 2 appends Δ and ΔΔ."""
    delta_width: int = Field(2, ge=1, le=10)
    """The number of frames on each side in a derivative's regression."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.cepstra >= self.filters:
            raise ValueError(f"cepstra ({self.cepstra}) must be fewer than filters ({self.filters})")
        if self.shift > self.window:
            raise ValueError(f"shift ({self.shift:g} s) must not exceed window ({self.window:g} s), or audio is lost")
        return self

    @property
    def dimension(self) -> int:
        """The number of features per frame."""
        return (self.cepstra + 1) * (self.delta_order + 1)

    def get_framing(self, rate: int) -> Framing:
        """Return the frame length and shift in samples at `rate` Hz."""
        return Framing.from_seconds(rate, self.window, self.shift, pre_emphasis=self.pre_emphasis)

    def get_band_edges(self, rate: int) -> tuple[float, float]:
        """Return the lower and upper edge of the filter bank in Hz."""
        return self.low, self.high or 0.925 * rate / 2

    def build_filter_bank(self, rate: int) -> Float32:
        """Return the filter weights, with shape (bin, filter)."""
        return mel_filters(self.get_framing(rate).frequencies, self.filters, *self.get_band_edges(rate), knee=self.knee)

    def compute(self, samples: Float32, rate: int, frame_mask: Bools) -> Float32:
        """Return the (frame, feature) MFCCs selected by `frame_mask`. Derivatives also use unselected frames."""
        return compute_mfccs([self], samples, rate, [frame_mask])[0]


def compute_mfccs(mfccs: Sequence[Mfcc], samples: Float32, rate: int, frame_masks: Sequence[Bools]) -> list[Float32]:
    """Return what `compute` returns for each of `mfccs` and its frame mask. Equal framings share their spectra."""
    extractors = [_Extractor(mfcc, rate, frame_mask) for mfcc, frame_mask in zip(mfccs, frame_masks, strict=True)]
    for framing in {extractor.framing for extractor in extractors}:
        group = [extractor for extractor in extractors if extractor.framing == framing]
        tile_mask = reduce(np.logical_or, (extractor.tile_mask for extractor in group))
        for tile_indices, tiles in framing.iter_tiles(samples, tile_mask):
            for extractor in group:
                extractor.add_spectra(tile_indices, tiles)
    return [extractor.finish() for extractor in extractors]


class _Extractor:
    """Collects the filter energies of one recording from chunks of spectra, and converts them to MFCCs."""

    def __init__(self, mfcc: Mfcc, rate: int, frame_mask: Bools) -> None:
        self.framing, self._filter_bank, self._filter_bounds, self._dct_matrix = _build_matrices(mfcc, rate)
        context_mask = dilate_mask(frame_mask, mfcc.delta_order * mfcc.delta_width)
        self.tile_mask = split_into_tiles(context_mask)
        self._mfcc, self._output_mask = mfcc, frame_mask[context_mask]
        self._energies = np.empty((len(self.tile_mask), 1 + mfcc.filters, LANE_COUNT), np.float32)

    def add_spectra(self, tile_indices: Ints, tiles: Float32) -> None:
        _apply_filter_bank(tiles, tile_indices, self._filter_bank, self._filter_bounds, self._energies)

    def finish(self) -> Float32:
        static = _compute_log_energies(self._energies, self.tile_mask, self._mfcc.floor) @ self._dct_matrix
        del self._energies
        return with_deltas(static, self._mfcc.delta_order, self._mfcc.delta_width, self._output_mask)


@cache
def _build_matrices(mfcc: Mfcc, rate: int) -> tuple[Framing, Float32, Ints, Float32]:
    """Return the framing, the (filter, bin) weights, each filter's range of bins, and an orthonormal DCT-II.

    Row and column 0 of both matrices pass the frame's energy through.
    """
    filter_bank = np.pad(mfcc.build_filter_bank(rate).T, ((1, 0), (1, 0)))
    filter_bank[0, 0] = 1
    starts = (filter_bank > 0).argmax(axis=1)
    bounds = np.column_stack([starts, starts + np.count_nonzero(filter_bank, axis=1)])
    angles = np.pi / mfcc.filters * np.outer(np.arange(mfcc.filters) + 0.5, np.arange(1, mfcc.cepstra + 1))
    dct_matrix = np.eye(1 + mfcc.filters, 1 + mfcc.cepstra, dtype=np.float32)
    dct_matrix[1:, 1:] = np.sqrt(2 / mfcc.filters) * np.cos(angles)
    return mfcc.get_framing(rate), np.ascontiguousarray(filter_bank), bounds.astype(np.uintp), dct_matrix


@jit
def _apply_filter_bank(tiles: Float32, tile_indices: Ints, weights: Float32, bounds: Ints, energies: Float32) -> None:
    for tile in range(len(tiles)):
        for row in range(len(weights)):
            total = simd.fill(0, LANE_COUNT)
            for k in range(bounds[row, 0], bounds[row, 1]):
                total = total + weights[row, k] * load(tiles, tile, k)
            store(total, energies, tile_indices[tile], row)


@jit
def _compute_log_energies(energies: Float32, tile_mask: Bools, floor: float) -> Float32:
    """Return ln(e + `floor` × mean e) as (frame, row), for the frames of (tile, row, lane) `energies` in the mask."""
    row_count, frame_count = energies.shape[1], tile_mask.sum()
    sums, logs = np.zeros(row_count), np.empty((row_count, LANE_COUNT), np.float32)
    if floor and frame_count:
        for tile, lane in np.ndindex(tile_mask.shape):
            if tile_mask[tile, lane]:
                for row in range(row_count):
                    sums[row] += energies[tile, row, lane]
    offsets = (floor * sums / max(frame_count, 1)).astype(np.float32)
    output, frame = np.empty((frame_count, row_count), np.float32), np.uintp(0)
    for tile in range(len(energies)):
        if tile_mask[tile].any():
            for row in range(row_count):
                store(compute_fast_log(load(energies, tile, row) + offsets[row]), logs, row)
            for lane in range(LANE_COUNT):
                if tile_mask[tile, lane]:
                    for row in range(row_count):
                        output[frame, row] = logs[row, lane]
                    frame += np.uintp(1)
    return output
