"""Time-averaged statistics of noises and impulse responses, and synthesis from them.

No statistic has a time axis or a phase, so the waveform cannot be reconstructed or found by cross-correlation.
"""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxfactor.arrays import FLOAT32_NORM, Float32, Float64
from voxfactor.audio.filters import Filter, find_fast_fft_length
from voxfactor.audio.levels import scale_to_power
from voxfactor.audio.sounds import Sound

MIN_RT60_SECONDS, MAX_RT60_SECONDS = 0.01, 5
MODULATION_BAND_COUNT = 8

_NOISE_WINDOW_SECONDS = 0.064  # This resolves harmonics more finely than a front end's window.
_RESPONSE_WINDOW_SECONDS = 0.008  # This resolves the coloration, but not the room's modes.
_SPECTRUM_FLOOR = 1e-9
_LEVEL_FLOOR = 0.01  # Relative to the mean power; digital silence would otherwise dominate the modulation.
_MODULATION_EDGES_HZ = 2.0 ** np.arange(MODULATION_BAND_COUNT - 1) / 8  # The outer bands are open-ended.
_LOOP_SECONDS = 16
_DIRECT_PATH_SECONDS = 0.0025
_MIN_REVERBERANT_FRACTION = 1e-6


def measure_noise(sound: Sound) -> tuple[Float32, Float32]:
    """Return the long-term spectrum (frequency,) and the modulation depth (octave band,), both in dB.

    The depth is the standard deviation of the frame level in each octave of modulation frequency. The level is measured
    after whitening by the long-term spectrum, so that a steady rumble does not mask fluctuations at other frequencies.
    """
    powers = _compute_power_spectra(sound, _NOISE_WINDOW_SECONDS, "wrap")
    spectrum = powers.mean(axis=0, dtype=np.float64)
    frame_powers = powers @ (1 / (spectrum + _SPECTRUM_FLOOR * spectrum.max())).astype(np.float32)
    levels_db = 10 * np.log10(np.maximum(frame_powers / frame_powers.mean(), _LEVEL_FLOOR))
    variances = np.abs(np.fft.fft(levels_db - levels_db.mean(), norm="forward")) ** 2
    bands = _assign_modulation_bands(len(levels_db))
    depths_db = np.sqrt(np.bincount(bands, variances, MODULATION_BAND_COUNT))
    return _convert_to_relative_db(spectrum), depths_db.astype(np.float32)


def synthesise_noise(spectrum_db: Float32, depths_db: Float32, rate: int, rng: np.random.Generator) -> Sound:
    """Return periodic Gaussian noise with `spectrum_db`, modulated by a log-normal gain with `depths_db`."""
    length = find_fast_fft_length(_LOOP_SECONDS * rate)
    bin_count = length // 2 + 1
    coefficients = rng.standard_normal(2 * bin_count, np.float32).view(np.complex64)
    coefficients *= _interpolate_evenly(10 ** (spectrum_db / 20), bin_count)
    samples = np.fft.irfft(coefficients, length, norm="ortho").astype(np.float32, copy=False)

    frame_count = round(2 * _LOOP_SECONDS / _NOISE_WINDOW_SECONDS)
    bands = _assign_modulation_bands(frame_count)
    magnitudes = (depths_db / np.sqrt(np.bincount(bands)))[bands]
    phases = np.angle(np.fft.fft(rng.standard_normal(frame_count)))  # conjugate symmetric, so that the levels are real
    gains = 10 ** (np.fft.ifft(magnitudes * np.exp(1j * phases), norm="forward").real / 20)
    samples *= _interpolate_evenly(np.append(gains, gains[0]), length)
    return Sound(samples, rate)


def measure_response(sound: Sound) -> tuple[Float32, float, float]:
    """Return the smoothed spectrum in dB, the RT60 in seconds, and the direct-to-reverberant ratio in dB.

    The RT60 is three times the interval in which Schroeder's decay curve falls from −5 to −25 dB.
    """
    energies = np.append(sound.samples.astype(np.float64) ** 2, 0)
    tail_start = min(sound.direct_index + round(_DIRECT_PATH_SECONDS * sound.rate), len(sound.samples))
    decay_curve = energies[tail_start:][::-1].cumsum()[::-1]
    decay_sample_count = np.count_nonzero(
        (decay_curve < 10**-0.5 * decay_curve[0]) & (decay_curve >= 10**-2.5 * decay_curve[0])
    )
    rt60_seconds = np.clip(3 * decay_sample_count / sound.rate, MIN_RT60_SECONDS, MAX_RT60_SECONDS)
    direct_db = -10 * np.log10(max(decay_curve[0] / energies[:tail_start].sum(), _MIN_REVERBERANT_FRACTION))
    spectrum = _compute_power_spectra(sound, _RESPONSE_WINDOW_SECONDS, "constant").mean(axis=0, dtype=np.float64)
    return _convert_to_relative_db(spectrum), float(rt60_seconds), float(direct_db)


def synthesise_response(
    spectrum_db: Float32, rt60_seconds: float, direct_db: float, rate: int, rng: np.random.Generator
) -> Sound:
    """Return an impulse followed by decaying Gaussian noise, filtered to have `spectrum_db`."""

    def interpolate_gains(frequencies: Float64) -> Float64:
        return np.interp(frequencies, np.linspace(0, rate / 2, len(spectrum_db)), 10 ** (spectrum_db / 20))

    coloration = Filter.from_gains(interpolate_gains, rate, 2 * _RESPONSE_WINDOW_SECONDS)
    taps = add_direct_path(generate_reverberation(rt60_seconds, rate, rng), direct_db)
    return Sound(coloration(np.pad(taps, coloration.length)), rate)


def generate_reverberation(rt60_seconds: float, rate: int, rng: np.random.Generator) -> Float32:
    """Return Gaussian noise with the envelope 10^(−3t / RT60), with a zero at t = 0."""
    length = round(rt60_seconds * rate)
    taps = rng.standard_normal(length, np.float32) * np.logspace(0, -3, length, dtype=np.float32)
    taps[0] = 0
    return taps


def add_direct_path(reverberation: Float32, direct_db: float) -> Float32:
    """Return a unit impulse followed by `reverberation`, whose energy is scaled to `direct_db` below it."""
    taps = scale_to_power(reverberation, 10 ** (-direct_db / 10) / len(reverberation))
    taps[0] = 1
    return taps


def _compute_power_spectra(sound: Sound, window_seconds: float, padding: Literal["wrap", "constant"]) -> Float32:
    """Return (frame, frequency) for Hann windows that overlap by half, with an arbitrary scale."""
    hop = round(window_seconds * sound.rate / 2)
    padded = np.pad(scale_to_power(sound.samples, 1), (hop, hop - 1), mode=padding)
    window = np.hanning(2 * hop + 1)[:-1].astype(np.float32)
    return np.abs(np.fft.rfft(sliding_window_view(padded, 2 * hop)[::hop] * window, norm=FLOAT32_NORM)) ** 2


def _convert_to_relative_db(spectrum: Float64) -> Float32:
    return (10 * np.log10(np.maximum(spectrum / spectrum.max(), _SPECTRUM_FLOOR))).astype(np.float32)


def _assign_modulation_bands(frame_count: int) -> np.ndarray:
    """Return the octave band of each coefficient of the Fourier transform of `frame_count` frame levels."""
    return np.digitize(np.abs(np.fft.fftfreq(frame_count, _NOISE_WINDOW_SECONDS / 2)), _MODULATION_EDGES_HZ)


def _interpolate_evenly(values: np.ndarray, count: int) -> Float32:
    return np.interp(np.linspace(0, len(values) - 1, count), np.arange(len(values)), values).astype(np.float32)
