import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dct

from voxfactor.features.deltas import with_deltas
from voxfactor.features.dither import DITHER_AMPLITUDE, slice_with_dither
from voxfactor.features.logarithm import compute_fast_log
from voxfactor.features.mfcc import Mfcc
from voxfactor.features.normalisation import MeanAndVariance, MeanOnly
from voxfactor.features.spectra import Framing
from voxfactor.jit import jit, simd


def compute_reference_spectra(samples, length, shift, size, emphasis):
    padded_samples = np.pad(samples.astype(float), length + 1, mode="symmetric")
    powers, energies = [], []
    for index in range(len(samples) // shift):
        start = length + 1 + index * shift + shift // 2 - length // 2
        frame = padded_samples[start - 1 : start + length] - padded_samples[start : start + length].mean()
        energies.append(np.mean(frame[1:] ** 2))
        powers.append(np.abs(np.fft.rfft((frame[1:] - emphasis * frame[:-1]) * np.hamming(length), size))[1:] ** 2)
    return np.array(powers), np.array(energies)


def compute_reference_deltas(static, order, width):
    derivatives, lags = [static.astype(float)], np.arange(-width, width + 1)
    for _ in range(order):
        neighbours = derivatives[-1][np.clip(np.arange(len(static))[:, None] + lags, 0, len(static) - 1)]
        derivatives.append(np.einsum("k,tkd->td", lags, neighbours) / (lags**2).sum())
    return np.hstack(derivatives)


@pytest.mark.parametrize(("rate", "window"), [(8000, 0.025), (8000, 0.02), (16000, 0.025), (22050, 0.03), (8100, 0.02)])
@pytest.mark.parametrize("count", [250, 30_011])
def test_spectra_match_an_fft(rate, window, count):
    samples = (np.random.default_rng(0).normal(size=count) * 0.05 + 0.3).astype(np.float32)
    framing = Framing.from_seconds(rate, window, 0.01, pre_emphasis=0.9)
    power, energy = (np.concatenate(chunks) for chunks in zip(*framing.spectra(samples), strict=True))
    expected_power, expected_energy = compute_reference_spectra(
        samples, framing.length, framing.shift, framing.size, 0.9
    )
    np.testing.assert_allclose(np.sqrt(power), np.sqrt(expected_power), atol=1e-5)
    np.testing.assert_allclose(energy, expected_energy, rtol=1e-4)


@pytest.mark.parametrize("window", [0.02, 0.025, 0.04])
def test_frame_centres_are_independent_of_window_length(window):
    samples = np.zeros(8000, np.float32)
    samples[2999:3001] = 1  # on either side of 37.5 shifts
    (spectra,) = Framing.from_seconds(8000, window, 0.01).spectra(samples)
    totals = spectra.power.sum(axis=1)
    assert len(totals) == 100
    assert np.average(np.arange(100), weights=totals) == pytest.approx(37, abs=0.01)


@pytest.mark.parametrize(("knee", "floor"), [(700, 0), (700, 0.05), (1e6, 0)])
def test_mfccs_match_reference(make_noisy_speech, knee, floor):
    samples, _ = make_noisy_speech()
    power, energy = compute_reference_spectra(samples, 200, 80, 208, 0.97)
    mels = 1127 * np.log(1 + np.array([20, 3700, *np.fft.rfftfreq(208, 1 / 8000)[1:]]) / knee)
    edges = np.linspace(mels[0], mels[1], 26)
    filter_bank = np.array([np.interp(mels[2:], edges[index : index + 3], [0, 1, 0]) for index in range(24)])
    energy, bands = (values + floor * values.mean(axis=0) for values in (energy, power @ filter_bank.T))
    static = np.column_stack([np.log(energy), dct(np.log(bands), norm="ortho")[:, 1:20]])
    actual = Mfcc(knee=knee, floor=floor).compute(samples, 8000, np.ones(1200, bool))
    np.testing.assert_allclose(actual, compute_reference_deltas(static, 2, 2), atol=2e-3)


def test_masked_mfccs_equal_rows_of_unmasked_mfccs(make_noisy_speech):
    samples, frame_mask = make_noisy_speech()
    frame_mask[[0, 3, 250, 1199]] = True
    all_frames = Mfcc().compute(samples, 8000, np.ones(1200, bool))
    np.testing.assert_allclose(Mfcc().compute(samples, 8000, frame_mask), all_frames[frame_mask], atol=1e-3)


@given(st.integers(1, 30), st.integers(0, 3), st.integers(1, 4))
def test_deltas_match_reference(count, order, width):
    static = np.random.default_rng(count).normal(size=(count, 13)).astype(np.float32)
    np.testing.assert_allclose(
        with_deltas(static, order, width), compute_reference_deltas(static, order, width), atol=1e-5
    )


@pytest.mark.parametrize("count", [1, 40, 300, 301, 302, 1000])
def test_sliding_normalisation_matches_reference(count):
    frames = (np.random.default_rng(0).normal(size=(count, 7)).cumsum(axis=0) + 50).astype(np.float32)
    windows = [
        frames[start : start + 300].astype(float) for start in np.clip(np.arange(count) - 150, 0, max(count - 300, 0))
    ]
    centred_frames = frames - [window.mean(axis=0) for window in windows]
    deviations = np.maximum([window.std(axis=0) for window in windows], 1e-4)
    np.testing.assert_allclose(MeanOnly().apply(frames, 100), centred_frames, atol=1e-4)
    np.testing.assert_allclose(MeanAndVariance().apply(frames, 100), centred_frames / deviations, atol=1e-4)


def test_dither_changes_only_runs_of_zeros():
    samples = np.full(20_000, 0.1, np.float32)
    samples[100:115] = samples[200:216] = samples[1000:19_000] = 0
    output = slice_with_dither(samples, 0, len(samples))
    assert np.flatnonzero(output != samples).tolist() == [*range(200, 216), *range(1000, 19_000)]
    noise = output[1000:19_000] / DITHER_AMPLITUDE
    assert np.abs(noise).max() <= 1
    assert (noise.mean(), noise.var(), np.mean(noise[1:] * noise[:-1])) == pytest.approx((0, 1 / 3, 0), abs=0.015)
    np.testing.assert_array_equal(slice_with_dither(samples, 215, 1001), output[215:1001])


def test_fast_log_is_accurate_over_the_range_of_float32():
    @jit
    def compute_logs(values):
        for start in range(0, len(values), simd.LANE_COUNT):
            simd.store(compute_fast_log(simd.load(values, start)), values, start)
        return values

    values = np.geomspace(1e-37, 1e38, 5000).astype(np.float32)
    np.testing.assert_allclose(compute_logs(values.copy()), np.log(values.astype(float)), rtol=2e-7, atol=2e-7)
