"""Numba kernels that select each frame's most likely components from a dense matrix of log likelihoods."""

import numpy as np

from voxfactor.arrays import Float32, Ints
from voxfactor.jit import jit, simd

MASK_WIDTH = 64
"""Rows of scores are padded to a multiple of this, the number of comparisons that fit in one integer."""

_SCAN_WIDTH = 32
_GUIDED_STEP_COUNT = 6
_TYPICAL_SCORE_GAP = 0.2  # between consecutive scores at the end of a shortlist; it affects only speed


@jit
def _find_maximum(scores: Float32, frame: int) -> np.float32:
    maxima = simd.load_wide(_SCAN_WIDTH, scores, frame)
    for start in range(_SCAN_WIDTH, scores.shape[1], _SCAN_WIDTH):
        maxima = simd.maximum(simd.load_wide(_SCAN_WIDTH, scores, frame, start), maxima)
    return simd.max_lanes(maxima)


@jit
def _count_at_least(scores: Float32, frame: int, threshold: np.float32) -> np.float32:
    counts = simd.fill(0, _SCAN_WIDTH)
    for start in range(0, scores.shape[1], _SCAN_WIDTH):
        counts += simd.where(simd.load_wide(_SCAN_WIDTH, scores, frame, start) >= threshold, 1, 0)
    return simd.sum_lanes(counts)


@jit
def _find_threshold(
    scores: Float32, frame: int, max_count: int, low: np.float32, high: np.float32, threshold: np.float32
) -> np.float32:
    """Return a value from `low` to `high` that `max_count` scores reach, or `low` if fewer reach that.

    The search starts at `threshold`. It first takes steps in proportion to the count's error, and then bisects.
    """
    edge = low
    for step in range(_GUIDED_STEP_COUNT + 32):
        excess = _count_at_least(scores, frame, threshold) - np.float32(max_count)
        if excess == 0 or (excess < 0 and threshold <= edge):
            return threshold
        low, high = (threshold, high) if excess > 0 else (low, threshold)
        threshold += np.float32(_TYPICAL_SCORE_GAP) * excess
        if low == edge and excess < 0 and (threshold <= edge or step >= _GUIDED_STEP_COUNT):
            threshold = edge
        elif step >= _GUIDED_STEP_COUNT or not low < threshold < high:
            threshold = np.float32(0.5) * (low + high)
    return high


@jit
def select_best_components(
    scores: Float32, beam: float, max_count: int, offsets: Ints, components: Ints, selected_scores: Float32
) -> None:
    """Append each row's `max_count` best scores within `beam` of its maximum to CSR arrays, from entry offsets[0]."""
    end, distance = np.uintp(offsets[0]), np.float32(beam)
    for frame in range(len(offsets) - 1):
        max_score, limit = _find_maximum(scores, frame), end + np.uintp(max_count)
        threshold = max_score - np.float32(beam)
        if max_count < scores.shape[1]:
            threshold = _find_threshold(scores, frame, max_count, threshold, max_score, max_score - distance)
            distance = min(max_score - threshold, np.float32(beam))  # The next frame is usually similar.
        for start in range(0, scores.shape[1], MASK_WIDTH):
            bits = simd.pack_bits(simd.load_wide(MASK_WIDTH, scores, frame, start) >= threshold)
            while bits and end < limit:
                component = np.uintp(start + simd.count_trailing_zeros(bits))
                components[end], selected_scores[end] = component, scores[frame, component]
                end += np.uintp(1)
                bits &= bits - np.uint64(1)
        offsets[frame + 1] = end


@jit
def normalise_posteriors(offsets: Ints, components: Ints, scores: Float32, beam: float) -> float:
    """Prune the scores outside `beam` and convert the rest to posteriors, in place. Return Σ log p(x)."""
    log_likelihood, start, output_end = 0.0, np.uintp(0), np.uintp(0)
    for frame in range(len(offsets) - 1):
        stop, output_start = np.uintp(offsets[frame + 1]), output_end
        max_score = np.float32(-np.inf)
        for i in range(start, stop):
            max_score = max(max_score, scores[i])
        for i in range(start, stop):
            score = scores[i] - max_score
            components[output_end], scores[output_end] = components[i], score
            output_end += np.uintp(score >= np.float32(-beam))
        normaliser = np.float32(0)
        for i in range(output_start, output_end):
            scores[i] = np.exp(scores[i])
            normaliser += scores[i]
        for i in range(output_start, output_end):
            scores[i] /= normaliser
        log_likelihood += max_score + np.log(normaliser)
        offsets[frame + 1], start = output_end, stop
    return log_likelihood


@jit
def group_by_component(offsets: Ints, components: Ints, component_count: int) -> tuple[Ints, Ints, Ints]:
    """Sort CSR entries by component with a counting sort.

    Return the start offset of each component, and the original index and the frame index of each sorted entry.
    """
    starts = np.zeros(component_count + 1, np.int32)
    for entry in range(offsets[-1]):
        starts[np.uintp(components[entry] + 1)] += 1
    starts = np.cumsum(starts).astype(np.int32)
    next_indices = starts[:-1].copy()
    entries, frame_indices = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.int32)
    for frame in range(len(offsets) - 1):
        for entry in range(np.uintp(offsets[frame]), np.uintp(offsets[frame + 1])):
            component = np.uintp(components[entry])
            index = np.uintp(next_indices[component])
            entries[index], frame_indices[index] = entry, frame
            next_indices[component] += 1
    return starts, entries, frame_indices
