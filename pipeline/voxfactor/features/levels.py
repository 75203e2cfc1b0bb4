"""The level of each 10 ms frame of a recording, and an estimate of the signal-to-noise ratio from those levels."""

import numpy as np

from voxfactor.arrays import Float32, Float64
from voxfactor.errors import AudioError
from voxfactor.features.dither import SILENCE_POWER, slice_mirrored
from voxfactor.jit import jit

FRAME_SHIFT_SECONDS = 0.01  # The shift of frame levels and of VAD decisions.
SILENCE_DB = float(10 * np.log10(SILENCE_POWER)) + 0.01  # Digital silence is just below this level.
_MAX_AMPLITUDE = 100  # 40 dB above full scale.
_DIFFERENCE_LAG_SECONDS = 0.0005
_BIN_WIDTH_DB = 0.5
_BIN_COUNT = 300  # from silence to above the level of _MAX_AMPLITUDE
_EM_ITERATIONS = 20


def check_sample_range(samples: Float32, rate: int) -> None:
    """Raise `AudioError` for a sample that is not finite, or is far above full scale."""
    if not _is_in_range(samples):
        index = np.argmin(np.abs(samples) <= _MAX_AMPLITUDE)
        raise AudioError(
            "invalid_samples",
            "",
            f"the sample at {index / rate:.3f} s is {samples[index]:g}; audio must be finite and near ±1",
        )


def compute_frame_levels(samples: Float32, rate: int) -> Float32:
    """Return the power of the 20 ms around each frame's centre, in dB relative to full scale.

    It is measured on (x[t] − x[t − ½ ms])/√2, which removes DC offset and most hum and rumble, as psophometric
    weighting does, and preserves the level of white noise.
    """
    samples = np.ascontiguousarray(samples, np.float32)
    check_sample_range(samples, rate)
    energies = _compute_frame_energies(
        samples, round(FRAME_SHIFT_SECONDS * rate), round(_DIFFERENCE_LAG_SECONDS * rate)
    )
    return np.float32(10 / np.log(10)) * np.log(energies)


def estimate_snr(levels: Float32) -> float:
    """Return the distance in dB between the means of two Gaussians fitted to `levels`, or 0 if they are constant.

    EM runs on a histogram with 0.5 dB bins, so its cost is independent of the duration. Digital silence is excluded,
    since it carries no information about the noise.
    """
    return _compute_mean_separation(np.asarray(levels, np.float32)) * _BIN_WIDTH_DB


def smooth_levels(levels: Float32, radius: int) -> Float32:
    """Return the level in dB of the mean power within `radius` frames on each side."""
    powers = slice_mirrored(
        np.exp(np.float32(np.log(10) / 10) * levels, dtype=np.float32), -radius, len(levels) + radius
    )
    return 10 * np.log10(np.convolve(powers, np.full(2 * radius + 1, 1 / (2 * radius + 1), np.float32), "valid"))


@jit
def _is_in_range(samples: Float32) -> bool:
    valid_count = 0
    for index in range(len(samples)):
        valid_count += abs(samples[index]) <= np.float32(_MAX_AMPLITUDE)
    return valid_count == len(samples)


@jit
def _compute_frame_energies(samples: Float32, shift: int, lag: int) -> Float32:
    energies = np.empty(len(samples) // shift, np.float32)
    for frame in range(len(energies)):
        centre = frame * shift + shift // 2
        start = max(centre - shift, lag)
        later, earlier = samples[start : centre + shift], samples[start - lag :]
        total = np.float32(0)
        for index in range(len(later)):
            total += (later[index] - earlier[index]) * (later[index] - earlier[index])
        energies[frame] = max(float(total) / (2 * len(later)), SILENCE_POWER)
    return energies


@jit
def _compute_mean_separation(levels: Float32) -> float:
    """Return the distance in bins between two Gaussians fitted to a histogram by EM, initialised at its mean."""
    histogram = np.zeros(_BIN_COUNT)
    for level in levels:
        if level > np.float32(SILENCE_DB):
            histogram[min(int((level - np.float32(SILENCE_DB)) / np.float32(_BIN_WIDTH_DB)), _BIN_COUNT - 1)] += 1
    bin_indices = np.flatnonzero(histogram)
    if len(bin_indices) < 2:
        return 0.0
    positions, counts = bin_indices.astype(np.float64), histogram[bin_indices]
    posteriors = (positions * counts.sum() > (positions * counts).sum()).astype(np.float64)
    for _ in range(_EM_ITERATIONS):
        quiet_count, quiet_mean, quiet_variance = _estimate_gaussian(positions, counts, posteriors, 0.0)
        loud_count, loud_mean, loud_variance = _estimate_gaussian(positions, counts, posteriors, 1.0)
        log_prior_ratio = np.log(quiet_count / loud_count * np.sqrt(loud_variance / quiet_variance))
        for index in range(len(positions)):
            loud_offset, quiet_offset = positions[index] - loud_mean, positions[index] - quiet_mean
            distances = loud_offset * loud_offset / loud_variance - quiet_offset * quiet_offset / quiet_variance
            posteriors[index] = 1 / (1 + np.exp(np.float32(min(max(log_prior_ratio + distances / 2, -80), 80))))
    return abs(loud_mean - quiet_mean)


@jit
def _estimate_gaussian(
    positions: Float64, counts: Float64, posteriors: Float64, component: float
) -> tuple[float, float, float]:
    """Return the count, mean and variance of the upper (1) or lower (0) Gaussian, given the upper one's posteriors."""
    count = first_order = second_order = 1e-9
    for index in range(len(positions)):
        weight = counts[index] * (1 - abs(component - posteriors[index]))
        count += weight
        first_order += weight * positions[index]
        second_order += weight * positions[index] * positions[index]
    mean = first_order / count
    return count, mean, max(second_order / count - mean * mean, 1.0)
