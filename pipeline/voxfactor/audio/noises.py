"""Generation of babble noise and synthetic machine noise."""

from collections.abc import Iterable

import numpy as np

from voxfactor.arrays import Float32, Float64
from voxfactor.audio.filters import find_fast_fft_length
from voxfactor.audio.levels import measure_active_power, scale_to_power
from voxfactor.audio.sounds import slice_looped
from voxfactor.errors import DataError

_OUTPUT_POWER = 0.05**2  # This is far enough below full scale to be written without clipping.


def make_crowd(voices: Iterable[Float32], seconds: float, rate: int, rng: np.random.Generator) -> Float32:
    """Return `seconds` of babble noise: the sum of `voices`, each at the same P.56 active level.

    Each voice is looped from a random offset and circularly shifted by a second random offset, so that neither pauses
    nor loop points coincide. One voice is in memory at a time.
    """
    babble = np.zeros(round(seconds * rate), np.float32)
    for voice in voices:
        if power := measure_active_power(voice, rate):
            excerpt = slice_looped(voice * np.float32(power**-0.5), int(rng.integers(len(voice))), len(babble))
            babble += np.roll(excerpt, rng.integers(len(babble)))
    if not babble.any():
        raise DataError("silent_audio", "crowd noise", "all of the utterances are silent; use a data set of speech")
    return scale_to_power(babble, _OUTPUT_POWER)


def make_machine_noise(seconds: float, rate: int, rng: np.random.Generator) -> Float32:
    """Return `seconds` of synthetic noise that resembles ventilation, traffic or a room.

    It is amplitude-modulated coloured noise, plus hum with probability 0.7 and transients with probability 0.4.
    """
    sample_count = round(seconds * rate)
    length = find_fast_fft_length(sample_count)
    noise = _generate_coloured_noise(length, rate, rng, slope_db=rng.uniform(-8, 0)) * _generate_modulation(
        length, rate, rng
    )
    if rng.random() < 0.7:
        noise += _generate_hum(length, rate, rng) * 10 ** (rng.uniform(-15, 3) / 20)
    if rng.random() < 0.4:
        noise += _generate_transients(length, rate, rng) * 10 ** (rng.uniform(-15, 0) / 20)
    return scale_to_power(noise[:sample_count].astype(np.float32), _OUTPUT_POWER)


def _generate_shaped_noise(magnitudes: Float64, length: int, rng: np.random.Generator) -> Float64:
    """Return a periodic Gaussian signal of unit power, whose expected spectrum is proportional to `magnitudes`."""
    spectrum = magnitudes * rng.standard_normal(2 * len(magnitudes)).view(np.complex128)
    spectrum[0] = 0
    signal = np.fft.irfft(spectrum, length)
    return signal / (signal.std() or 1)


def _generate_coloured_noise(length: int, rate: int, rng: np.random.Generator, slope_db: float) -> Float64:
    """Return noise with a slope of `slope_db` per octave above a low corner frequency, and broad random resonances."""
    octaves = np.log2(np.maximum(np.fft.rfftfreq(length, 1 / rate) / rng.uniform(60, 400), 1))
    knots = np.arange(0, octaves[-1] + 1, 0.5)
    gains_db = np.interp(octaves, knots, slope_db * knots + rng.normal(0, 3, len(knots)))
    return _generate_shaped_noise(10 ** (gains_db / 20), length, rng)


def _generate_modulation(length: int, rate: int, rng: np.random.Generator) -> Float64:
    """Return a gain per sample with a standard deviation of up to 4 dB, drawn 0.3 to 6 times per second."""
    knot_count = max(round(length / rate * np.exp(rng.uniform(np.log(0.3), np.log(6)))), 1)
    gains_db = rng.normal(0, rng.uniform(0, 4), knot_count)
    gains = 10 ** (np.append(gains_db, gains_db[0]) / 20)
    return np.interp(np.arange(length), np.linspace(0, length, knot_count + 1), gains)


def _generate_hum(length: int, rate: int, rng: np.random.Generator) -> Float64:
    """Return harmonics of a mains or motor frequency."""
    fundamental = rng.choice([50, 60, 100, 120, rng.uniform(30, 300)])
    harmonics = np.arange(1, min(rng.integers(4, 40), rate / 2 / fundamental))
    magnitudes = np.zeros(length // 2 + 1)
    magnitudes[(harmonics * fundamental * length / rate).astype(int)] = harmonics ** -rng.uniform(0.3, 1.5)
    return _generate_shaped_noise(magnitudes, length, rng)


def _generate_transients(length: int, rate: int, rng: np.random.Generator) -> Float64:
    """Return bursts of broadband noise at random onsets, each of which decays within 0.4 s."""
    envelope = np.zeros(length)
    for onset in rng.integers(length, size=1 + rng.poisson(rng.uniform(0.5, 5) * length / rate)):
        decay = np.geomspace(1, 0.003, round(rng.uniform(0.03, 0.4) * rate))[:length]
        envelope[(onset + np.arange(len(decay))) % length] += rng.lognormal(0, 0.7) * decay
    bursts = envelope * _generate_coloured_noise(length, rate, rng, slope_db=rng.uniform(-3, 2))
    return bursts / (bursts.std() or 1)
