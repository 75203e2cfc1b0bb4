"""The likelihood ratio of speech in each frame, and its smoothing.

J. Sohn, N. S. Kim and W. Sung, "A statistical model-based voice activity detection" (1999).
"""

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.features.levels import FRAME_SHIFT_SECONDS
from voxfactor.features.logarithm import compute_fast_log
from voxfactor.features.noise_tracking import estimate_noise_spectra
from voxfactor.features.spectra import Framing
from voxfactor.jit import jit, simd
from voxfactor.jit.simd import LANE_COUNT, load, maximum, minimum, store

_SNR_DECAY = np.float32(np.exp(-FRAME_SHIFT_SECONDS / 0.396))  # For the decision-directed a priori SNR.
_MIN_SNR, _MAX_SNR = np.float32(1e-4), np.float32(1000)
_ONSET_PROBABILITY = FRAME_SHIFT_SECONDS / 0.05  # The mean duration of silence is 50 ms.
_OFFSET_PROBABILITY = FRAME_SHIFT_SECONDS / 0.1  # The mean duration of speech is 100 ms.
_OVERSUBTRACTION, _SPECTRAL_FLOOR = np.float32(3), np.float32(0.3)


def compute_log_likelihood_ratios(samples: Float32, rate: int, *, enhance: bool) -> Float32:
    """Return the mean over bins of γξ/(1 + ξ) − ln(1 + ξ) for each 10 ms frame.

    γ and ξ are the a posteriori and a priori SNRs. With `enhance`, spectral subtraction is applied first.
    """
    framing = Framing.from_seconds(rate, 2 * FRAME_SHIFT_SECONDS, FRAME_SHIFT_SECONDS)
    chunks = estimate_noise_spectra(spectra.power for spectra in framing.spectra(samples))
    if enhance:
        chunks = estimate_noise_spectra(subtract_noise(power, noise) for power, noise in chunks)
    speech_snr = np.ones(framing.size // 2, np.float32)
    return np.concatenate([_compute_chunk_log_ratios(power, noise, speech_snr) for power, noise in chunks])


def subtract_noise(power: Float32, noise: Float32) -> Float32:
    """Return max(P − aN, bN), the spectral subtraction of Berouti, Schwartz and Makhoul (1979)."""
    return np.maximum(power - _OVERSUBTRACTION * noise, _SPECTRAL_FLOOR * noise)


@jit
def compute_speech_probabilities(log_ratios: Float32) -> Float32:
    """Return the forward probabilities of a two-state HMM: odds′ = Λ (a₀₁ + a₁₁ odds) / (a₀₀ + a₁₀ odds)."""
    probabilities = np.empty_like(log_ratios)
    probability = _ONSET_PROBABILITY / (_ONSET_PROBABILITY + _OFFSET_PROBABILITY)
    for frame in range(len(log_ratios)):
        prior = _ONSET_PROBABILITY + (1 - _OFFSET_PROBABILITY - _ONSET_PROBABILITY) * probability
        probability = prior / (prior + (1 - prior) * np.exp(-min(log_ratios[frame], np.float32(30))))
        probabilities[frame] = probability
    return probabilities


@jit
def _compute_chunk_log_ratios(power: Float32, noise: Float32, speech_snr: Float32) -> Float32:
    """Return the (frame,) log likelihood ratios of one chunk, and update `speech_snr` in place for the next chunk.

    `speech_snr` is the previous frame's squared speech amplitude divided by its noise power. The amplitude estimator
    is Ephraim and Malah's (1984). With g = ξ/(1 + ξ) and v = gγ, its square is g (π/4) ₁F₁(−½; 1; −v)², which
    g (v + ½ + (π/4 − ½)/(1 + v)) approximates to 1% without Bessel functions.
    """
    frame_count, bin_count = power.shape
    ratios = np.empty(frame_count, np.float32)
    for frame in range(frame_count):
        total = simd.fill(0, LANE_COUNT)
        for k in range(0, bin_count, LANE_COUNT):
            posterior = maximum(minimum(load(power, frame, k) / load(noise, frame, k), _MAX_SNR), _MIN_SNR)
            prior = _SNR_DECAY * load(speech_snr, k) + (1 - _SNR_DECAY) * maximum(posterior - 1, 0)
            gain = prior / (1 + prior)
            v = gain * posterior
            store(gain * (v + 0.5 + (np.pi / 4 - 0.5) / (1 + v)), speech_snr, k)
            total += v - compute_fast_log(1 + prior)
        ratios[frame] = simd.sum_lanes(total) / np.float32(bin_count)
    return ratios
