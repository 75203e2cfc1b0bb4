"""Sparse frame posteriors γ = p(g | x) of the components of a mixture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from voxfactor.arrays import Float32, Floats, Ints
from voxfactor.float16 import to_float32
from voxfactor.jit import jit, simd
from voxfactor.jit.simd import LANE_COUNT, load, load_wide, store
from voxfactor.kernels.products import (
    PANEL_WIDTH,
    ROW_COUNT,
    get_row_indices,
    get_row_range,
    multiply_rows,
    split_into_panels,
)
from voxfactor.kernels.selection import MASK_WIDTH, group_by_component, normalise_posteriors, select_best_components

if TYPE_CHECKING:
    from voxfactor.mixtures import Mixture, Pruning

_CHUNK_FRAME_COUNT = 4096  # Gives each component enough frames to amortise loading its parameters.
_TILE_FRAME_COUNT = 8 * ROW_COUNT  # These frames stay in the L1 cache while every panel of components scores them.
_TYPICAL_SELECTION_COUNT = 16
_NO_LIMIT = 1 << 30
_PADDING_SCORE = -1e30


class Posteriors(NamedTuple):
    """The posteriors of a chunk of frames, in CSR form.

    Entries `offsets[t]` to `offsets[t + 1]` of `components` and `weights` belong to frame t.
    """

    frames: Float32
    """The frames as `PosteriorComputer.centre_rows` returns them."""
    offsets: Ints
    components: Ints
    weights: Float32
    log_likelihood: float


class PosteriorComputer:
    """Computes pruned posteriors from a mixture's parameters, rearranged for float32 matrix products."""

    def __init__(self, mixture: "Mixture", pruning: "Pruning") -> None:
        self._pruning = pruning
        self._centre = mixture.overall_mean.astype(np.float32)
        component_count = len(mixture.means)
        coefficients = np.pad(mixture.compute_diagonal_coefficients(), ((0, 0), (0, -component_count % PANEL_WIDTH)))
        coefficients[-1, component_count:] = _PADDING_SCORE
        self._diagonal_panels = split_into_panels(coefficients)
        self._full_parameters: tuple[Float32, ...] = ()
        if not mixture.is_diagonal:
            whitening = mixture.compute_whitening()
            constants = mixture.log_scaled_weights + np.log(np.einsum("gii->gi", whitening)).sum(axis=1)
            shifts = (self._centre - mixture.means)[:, None, :] @ whitening
            self._full_parameters = split_into_panels(np.hstack([whitening, shifts])), constants.astype(np.float32)

    def centre_rows(self, rows: Floats) -> Float32:
        """Return frames or means minus the mixture's overall mean, padded with zero columns to whole SIMD vectors."""
        if rows.shape[1:] != self._centre.shape:
            raise ValueError(f"the frames have shape {rows.shape}, but the mixture has {len(self._centre)} features")
        return _centre_rows(to_float32(rows), self._centre)

    def iter_posteriors(self, frames: Floats) -> Iterator[Posteriors]:
        """Yield the posteriors of `frames`, of shape (frame, feature), in chunks of bounded size."""
        pruning, panels = self._pruning, self._diagonal_panels
        for start in range(0, len(frames), _CHUNK_FRAME_COUNT):
            chunk = self.centre_rows(frames[start : start + _CHUNK_FRAME_COUNT])
            if self._full_parameters:
                selection = _select_components(chunk, panels, pruning.MAX_BEAM, pruning.shortlist)
                _rescore_shortlist(chunk, *selection, *self._full_parameters)
            else:
                selection = _select_components(chunk, panels, pruning.beam, _NO_LIMIT)
            yield Posteriors(chunk, *selection, normalise_posteriors(*selection, pruning.beam))


@jit
def _centre_rows(rows: Float32, centre: Float32) -> Float32:
    row_count, dimension = rows.shape
    centred = np.empty((row_count, dimension + -dimension % LANE_COUNT), np.float32)
    tail_start = dimension - dimension % LANE_COUNT
    for row in range(row_count):
        store(simd.fill(0, LANE_COUNT), centred, row, centred.shape[1] - LANE_COUNT)
        for i in range(0, tail_start, LANE_COUNT):
            store(load(rows, row, i) - load(centre, i), centred, row, i)
        for i in range(tail_start, dimension):
            centred[row, i] = rows[row, i] - centre[i]
    return centred


@jit
def _select_components(frames: Float32, panels: Float32, beam: float, max_count: int) -> tuple[Ints, Ints, Float32]:
    """Select each centred frame's best components under diagonal covariances, as CSR (offsets, components, scores).

    log π N(z) is the product of [z, z², 1] with `panels`.
    """
    frame_count, dimension, column_count = len(frames), panels.shape[1] // 2, len(panels) * PANEL_WIDTH
    max_tile_entries = _TILE_FRAME_COUNT * min(max_count, column_count)
    offsets = np.zeros(frame_count + 1, np.int32)
    components = np.empty(max_tile_entries + _TYPICAL_SELECTION_COUNT * frame_count, np.int32)
    selected_scores = np.empty(len(components), np.float32)
    expanded = np.zeros((_TILE_FRAME_COUNT, 2 * frames.shape[1]), np.float32)
    scores = np.full((_TILE_FRAME_COUNT, column_count + -column_count % MASK_WIDTH), _PADDING_SCORE, np.float32)
    for start in range(0, frame_count, _TILE_FRAME_COUNT):
        stop = min(start + _TILE_FRAME_COUNT, frame_count)
        for t in range(stop - start):
            for i in range(0, frames.shape[1], LANE_COUNT):
                store(load(frames, start + t, i), expanded, t, i)
            for i in range(0, frames.shape[1], LANE_COUNT):  # This overwrites the padding of z.
                store(load(frames, start + t, i) * load(frames, start + t, i), expanded, t, dimension + i)
        for panel in range(len(panels)):
            for row in range(0, stop - start, ROW_COUNT):
                products = multiply_rows(expanded, get_row_range(row), panels[panel], 0, 0, 2 * dimension)
                constants = load_wide(PANEL_WIDTH, panels, panel, 2 * dimension)
                for index in range(ROW_COUNT):
                    store(products[index] + constants, scores, row + index, panel * PANEL_WIDTH)
        if offsets[start] + max_tile_entries > len(components):
            components = np.concatenate((components, components))
            selected_scores = np.concatenate((selected_scores, selected_scores))
        select_best_components(scores, beam, max_count, offsets[start : stop + 1], components, selected_scores)
    return offsets, components[: offsets[-1]], selected_scores[: offsets[-1]]


@jit
def _rescore_shortlist(
    frames: Float32, offsets: Ints, components: Ints, scores: Float32, panels: Float32, constants: Float32
) -> None:
    """Replace the shortlisted scores by constant − |Aᵀ(x − μ)|²/2, for one component's frames at a time.

    A is upper triangular, so each of its `panels` needs only the features up to its last column. Their last row is
    the shift that accounts for μ.
    """
    component_count, panel_count, dimension = len(panels), panels.shape[1], panels.shape[2] - 1
    starts, entries, frame_indices = group_by_component(offsets, components, component_count)
    frame_indices = np.concatenate((frame_indices, np.zeros(ROW_COUNT, np.int32)))  # for the last, partial group
    squares = np.empty((ROW_COUNT, PANEL_WIDTH), np.float32)
    for component in range(component_count):
        for start in range(starts[component], starts[component + 1], ROW_COUNT):
            rows = get_row_indices(frame_indices, start)
            squares.fill(0)
            for panel in range(panel_count):
                stop = dimension - (panel_count - 1 - panel) * PANEL_WIDTH
                products = multiply_rows(frames, rows, panels[component, panel], 0, 0, stop)
                for row in range(ROW_COUNT):
                    whitened = products[row] + load_wide(PANEL_WIDTH, panels, component, panel, dimension)
                    store(load_wide(PANEL_WIDTH, squares, row) + whitened * whitened, squares, row)
            for row in range(min(ROW_COUNT, starts[component + 1] - start)):
                distance = simd.sum_lanes(load_wide(PANEL_WIDTH, squares, row))
                scores[entries[start + row]] = constants[component] - np.float32(0.5) * distance
