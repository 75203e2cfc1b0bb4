"""Estimation of the noise power in each bin, by minimum statistics.

R. Martin, "Noise power spectral density estimation based on optimal smoothing and minimum statistics" (2001), with
its constants expressed as time constants, and the table of M(D) from his 2006 paper on bias compensation.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.features.levels import FRAME_SHIFT_SECONDS
from voxfactor.jit import jit, simd
from voxfactor.jit.simd import LANE_COUNT, load, maximum, minimum, store, sum_lanes, where

_SUBWINDOW_COUNT = 8
_SUBWINDOW_FRAMES = round(1.536 / _SUBWINDOW_COUNT / FRAME_SHIFT_SECONDS)
_WINDOW_FRAMES = _SUBWINDOW_COUNT * _SUBWINDOW_FRAMES
_M_WINDOW, _M_SUBWINDOW = 0.906, 0.698  # M(152) and M(19)
_CORRECTION_DECAY = np.exp(-FRAME_SHIFT_SECONDS / 0.0449)  # Also the minimum of α_c.
_ALPHA_MAX = np.exp(-FRAME_SHIFT_SECONDS / 0.392)
_ALPHA_MIN = np.exp(-FRAME_SHIFT_SECONDS / 0.0133)
_SNR_EXPONENT = FRAME_SHIFT_SECONDS / 0.064
_SNR_BREAKPOINT = _ALPHA_MIN ** (-1 / _SNR_EXPONENT)  # Above this SNR, SNR^−exponent < α_min.
_BETA_MAX = np.float32(np.exp(-FRAME_SHIFT_SECONDS / 0.0717))
_A_V = 2.12
_MAX_SLOPES_DB_PER_SECOND = (47, 31.4, 15.7, 4.1)
_MAX_RISE_FACTORS = tuple(
    10 ** (slope * _SUBWINDOW_FRAMES * FRAME_SHIFT_SECONDS / 10) for slope in _MAX_SLOPES_DB_PER_SECOND
)
_INVERSE_DOF_BOUNDS = (0.03, 0.05, 0.06)  # The bounds on the mean of 1/Q that select the maximum slope.
_INITIAL_GROUP_FRAMES = 8
_INITIAL_BIAS = 2.0  # In stationary noise, the minimum over the initial groups is about half the mean power.

_UNSET = np.float32(np.inf)


# The rows of the tracker's (row, bin) state.
_SMOOTHED = 0  # the smoothed power P
_MEAN = 1  # the mean of P
_MEAN_SQUARE = 2  # the mean of P²
_INVERSE_DOF = 3  # 1/Q
_NOISE = 4
_CURRENT_MIN = 5  # the current sub-window's minimum, with the bias correction of a full window
_LOCAL_MIN = 6  # the same minimum, with the bias correction of a sub-window
_MIN_POSITION = 7  # that minimum's frame within the sub-window
_WINDOW_MIN = 8  # the minimum over the window
_INVERSE_NOISE = 9
_ALPHA = 10  # the smoothing factor before its correction and limits
_MINIMA = 11  # the first of one row for each sub-window


def estimate_noise_spectra(chunks: Iterable[Float32]) -> Iterator[tuple[Float32, Float32]]:
    """Yield each chunk of (frame, bin) power spectra, at a shift of 10 ms, with its estimated noise power."""
    correction, frame_offset = 1.0, 0
    for power in chunks:
        if frame_offset == 0:
            state = _initialise_state(power)
        noise, correction = _update_noise_estimate(power, state, correction, frame_offset)
        frame_offset += len(power)
        yield power, noise


@jit
def _initialise_state(power: Float32) -> Float32:
    """Initialise each bin from its lowest-power group of frames in the first search window.

    Martin initialises from the first frame, which treats speech at the start of a recording as noise.
    """
    group_size = min(_INITIAL_GROUP_FRAMES, len(power))
    state = np.empty((_MINIMA + _SUBWINDOW_COUNT, power.shape[1]), np.float32)
    for k in range(0, power.shape[1], LANE_COUNT):
        min_sum = simd.fill(_UNSET, LANE_COUNT)
        for group in range(min(len(power), _WINDOW_FRAMES) // group_size):
            total = simd.fill(0, LANE_COUNT)
            for frame in range(group * group_size, (group + 1) * group_size):
                total += load(power, frame, k)
            min_sum = minimum(total, min_sum)
        initial_power = min_sum * (_INITIAL_BIAS / group_size)
        for row in range(len(state)):
            store(initial_power, state, row, k)
        store(initial_power * initial_power, state, _MEAN_SQUARE, k)
        store(simd.fill(_UNSET, LANE_COUNT), state, _CURRENT_MIN, k)
    return state


@jit
def _update_noise_estimate(
    power: Float32, state: Float32, correction: float, frame_offset: int
) -> tuple[Float32, float]:
    """Update `state` with the chunk at `frame_offset`, and return its (frame, bin) noise and the final α_c."""
    frame_count, bin_count = power.shape
    output = np.empty((frame_count, bin_count), np.float32)
    zeros = simd.fill(0, LANE_COUNT)
    for frame in range(frame_count):
        total = total_smoothed = total_noise = zeros
        for k in range(0, bin_count, LANE_COUNT):
            total += load(power, frame, k)
            total_smoothed += load(state, _SMOOTHED, k)
            total_noise += load(state, _NOISE, k)
            inverse_noise = 1 / load(state, _NOISE, k)
            excess = load(state, _SMOOTHED, k) * inverse_noise - 1
            store(inverse_noise, state, _INVERSE_NOISE, k)
            store(1 / (1 + excess * excess), state, _ALPHA, k)
        deviation = sum_lanes(total_smoothed) / sum_lanes(total) - 1
        instant_correction = max(1 / (1 + deviation * deviation), _CORRECTION_DECAY)
        correction = _CORRECTION_DECAY * correction + (1 - _CORRECTION_DECAY) * instant_correction
        snr = sum_lanes(total_smoothed) / sum_lanes(total_noise)
        min_alpha = snr ** np.float32(-_SNR_EXPONENT) if snr > _SNR_BREAKPOINT else np.float32(_ALPHA_MIN)
        max_alpha = _ALPHA_MAX * correction
        min_inverse_dof = 1 / (14 * (frame_offset + frame + 1))  # at most 14 degrees of freedom per frame

        total_inverse_dof = zeros
        for k in range(0, bin_count, LANE_COUNT):
            inverse_noise = load(state, _INVERSE_NOISE, k)
            alpha = maximum(max_alpha * load(state, _ALPHA, k), min_alpha)
            new_power = alpha * load(state, _SMOOTHED, k) + (1 - alpha) * load(power, frame, k)
            beta = minimum(alpha * alpha, _BETA_MAX)
            new_mean = beta * load(state, _MEAN, k) + (1 - beta) * new_power
            new_mean_square = beta * load(state, _MEAN_SQUARE, k) + (1 - beta) * new_power * new_power
            relative_variance = (new_mean_square - new_mean * new_mean) * inverse_noise * inverse_noise
            new_inverse_dof = maximum(0.5 * minimum(relative_variance, 1), min_inverse_dof)
            store(new_power, state, _SMOOTHED, k)
            store(new_mean, state, _MEAN, k)
            store(new_mean_square, state, _MEAN_SQUARE, k)
            store(new_inverse_dof, state, _INVERSE_DOF, k)
            total_inverse_dof += new_inverse_dof
        mean_inverse_dof = sum_lanes(total_inverse_dof) / np.float32(bin_count)
        bias_factor = np.float32(1) + np.float32(_A_V) * np.sqrt(mean_inverse_dof)

        subwindow, position = divmod(frame_offset + frame, _SUBWINDOW_FRAMES)
        for k in range(0, bin_count, LANE_COUNT):
            corrected_power = bias_factor * load(state, _SMOOTHED, k)
            candidate = corrected_power * _compute_bias(load(state, _INVERSE_DOF, k), _WINDOW_FRAMES, _M_WINDOW)
            local_candidate = corrected_power * _compute_bias(
                load(state, _INVERSE_DOF, k), _SUBWINDOW_FRAMES, _M_SUBWINDOW
            )
            is_lower = candidate < load(state, _CURRENT_MIN, k)
            store(where(is_lower, candidate, load(state, _CURRENT_MIN, k)), state, _CURRENT_MIN, k)
            store(where(is_lower, local_candidate, load(state, _LOCAL_MIN, k)), state, _LOCAL_MIN, k)
            store(where(is_lower, position, load(state, _MIN_POSITION, k)), state, _MIN_POSITION, k)
            if 0 < position < _SUBWINDOW_FRAMES - 1:
                store(minimum(load(state, _LOCAL_MIN, k), load(state, _WINDOW_MIN, k)), state, _WINDOW_MIN, k)
                store(load(state, _WINDOW_MIN, k), state, _NOISE, k)
            store(load(state, _NOISE, k), output, frame, k)
        if position == _SUBWINDOW_FRAMES - 1:
            _close_subwindow(state, subwindow % _SUBWINDOW_COUNT, mean_inverse_dof)
    return output, correction


@jit
def _compute_bias(inverse_dof: simd.Vector, frame_count: int, m: float) -> simd.Vector:
    """Return the mean-to-minimum ratio of D frames with Q degrees of freedom: B = 1 + 2(D − 1)(1 − M)/(Q − 2M)."""
    return 1 + 2 * (frame_count - 1) * (1 - m) * inverse_dof / (1 - 2 * m * inverse_dof)


@jit
def _close_subwindow(state: Float32, slot: int, mean_inverse_dof: np.float32) -> None:
    """Store the sub-window's minimum. An interior minimum slightly above the window's indicates rising noise."""
    slope_index = 0
    for limit in _INVERSE_DOF_BOUNDS:
        slope_index += int(mean_inverse_dof >= limit)
    for k in range(0, state.shape[1], LANE_COUNT):
        window_min = load(state, _CURRENT_MIN, k)
        store(window_min, state, _MINIMA + slot, k)
        store(simd.fill(_UNSET, LANE_COUNT), state, _CURRENT_MIN, k)
        for row in range(_MINIMA, len(state)):
            window_min = minimum(window_min, load(state, row, k))
        position, local_min = load(state, _MIN_POSITION, k), load(state, _LOCAL_MIN, k)
        is_interior = (position >= 1) & (position < _SUBWINDOW_FRAMES - 1)
        is_rising = is_interior & (window_min < local_min) & (local_min < _MAX_RISE_FACTORS[slope_index] * window_min)
        store(where(is_rising, local_min, window_min), state, _WINDOW_MIN, k)
        for row in range(_MINIMA, len(state)):
            store(where(is_rising, local_min, load(state, row, k)), state, row, k)
