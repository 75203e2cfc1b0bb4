import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import next_fast_len

from voxfactor.audio import apply_psophometric_weighting, measure_active_power
from voxfactor.audio.filters import Filter, find_fast_fft_length


def convert_to_db(power):
    return 10 * np.log10(power)


@given(st.integers(1, 10**7))
def test_fast_fft_length_matches_scipy(min_length):
    assert find_fast_fft_length(min_length) == next_fast_len(min_length, real=True)


@given(st.integers(1, 5000), st.integers(1, 700), st.floats(0, 0.999))
def test_filter_matches_direct_convolution(length, tap_count, centre_fraction):
    rng = np.random.default_rng(length)
    samples, response, centre = (
        rng.standard_normal(length),
        rng.standard_normal(tap_count),
        int(centre_fraction * tap_count),
    )
    actual = Filter(np.float32(response), centre)(np.float32(samples))
    np.testing.assert_allclose(actual, np.convolve(samples, response)[centre:][:length], atol=2e-4)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_weighting_matches_o41_table(o41_table, rate):
    for frequency_hz, expected in o41_table[o41_table[:, 0] < rate / 2]:
        tone = np.sin(2 * np.pi * frequency_hz / rate * np.arange(2 * rate)).astype(np.float32)
        actual = convert_to_db(2 * np.mean(apply_psophometric_weighting(tone, rate)[rate // 2 : -rate // 2] ** 2))
        assert actual == pytest.approx(expected, abs=0.1 if frequency_hz >= 100 else 1 if frequency_hz >= 50 else 4), (
            frequency_hz
        )


@pytest.mark.parametrize("rate", [8000, 16000])
def test_weighting_matches_reference(make_speech, reference_weighting, rate):
    expected = reference_weighting(make_speech(rate), rate)
    assert np.linalg.norm(apply_psophometric_weighting(make_speech(rate), rate) - expected) < 2e-3 * np.linalg.norm(
        expected
    )


@given(st.sampled_from([8000, 16000]), st.integers(0, 1000), st.floats(0.05, 5), st.floats(0, 3))
def test_active_level_matches_reference(make_speech, reference_active_db, rate, seed, gain, pause_seconds):
    samples = np.insert(gain * make_speech(rate, seed), rate, np.zeros(round(pause_seconds * rate)))
    assert convert_to_db(measure_active_power(samples, rate)) == pytest.approx(
        reference_active_db(samples, rate), abs=1e-6
    )


def test_active_level_ignores_trailing_silence():
    tone = 0.5 * np.sin(np.arange(20 * 8000, dtype=np.float32))
    assert convert_to_db(measure_active_power(np.pad(tone, (0, 60 * 8000)), 8000)) == pytest.approx(
        convert_to_db(0.125), abs=0.1
    )


@pytest.mark.parametrize("gain", [2.0**-14, 2.0**15])
def test_active_level_scales_with_the_signal(make_speech, gain):
    assert measure_active_power(gain * make_speech(8000), 8000) == pytest.approx(
        gain**2 * measure_active_power(make_speech(8000), 8000)
    )


def test_active_power_is_zero_for_silence_and_finite_for_impulse():
    samples = np.zeros(8000, np.float32)
    assert measure_active_power(samples, 8000) == measure_active_power(samples[:0], 8000) == 0
    samples[100] = 1
    assert 1 / 8000 < measure_active_power(samples, 8000) < 1
