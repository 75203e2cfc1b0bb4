import tracemalloc

import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from voxfactor.config.base import validate
from voxfactor.errors import AudioError, SettingsError
from voxfactor.features import FrontEnd, spectra
from voxfactor.features.front_end import extract_features


@pytest.mark.parametrize(
    ("settings", "dimension", "frame_count"),
    [
        ({}, 60, 1200),
        ({"rate": 16000, "vad": "energy", "normalisation": "mean"}, 60, 1200),
        ({"mfcc": {"shift": 0.02, "cepstra": 12, "delta_order": 1}}, 26, 600),
        ({"mfcc": {"shift": 0.007, "delta_order": 0}, "normalisation": "none"}, 20, 1714),
    ],
)
def test_extraction_contains_speech_frames(make_noisy_speech, settings, dimension, frame_count):
    front_end = FrontEnd(**settings)
    samples, true_mask = make_noisy_speech(rate=front_end.rate)
    extraction = front_end.extract(samples)
    assert extraction.frames.shape == (extraction.speech.sum(), dimension)
    assert (extraction.frames.dtype, extraction.frames.flags.c_contiguous) == (np.float32, True)
    assert (front_end.dimension, len(extraction.speech)) == (dimension, frame_count)
    seconds = (np.arange(frame_count) + 0.5) / front_end.frames_per_second
    assert np.mean(extraction.speech == true_mask[(seconds * 100).astype(int)]) > 0.88


def test_features_ignore_gain_and_offset(make_noisy_speech):
    samples, _ = make_noisy_speech()
    front_end = FrontEnd(vad="none")
    np.testing.assert_allclose(
        front_end.extract(samples / 4 + 0.1).frames, front_end.extract(samples).frames, atol=0.01
    )


@pytest.mark.parametrize("vad", ["sohn", "energy", "none"])
@pytest.mark.parametrize(
    "samples",
    [np.zeros(0), np.ones(1), np.random.default_rng(0).normal(size=700) / 10, np.zeros(9000), np.full(9000, 0.7)],
    ids=["empty", "one sample", "short", "silent", "constant"],
)
def test_silent_or_short_input_has_no_frames(vad, samples):
    extraction = FrontEnd(vad=vad).extract(samples.astype(np.float32), samples.astype(np.float32))
    assert extraction.frames.shape == (0, 60)
    assert extraction.speech.tolist() == [False] * (len(samples) // 80)
    assert np.isfinite(extraction.snr_db)


@pytest.mark.parametrize("vad", ["sohn", {"kind": "sohn", "enhance_below_db": 200}, "energy", "none"])
def test_features_of_extreme_signals_are_finite_and_deterministic(vad):
    rng = np.random.default_rng(0)
    signals = [
        np.full(9000, 0.5),
        np.sign(np.sin(np.arange(9000) / 9)) * 50,
        np.zeros(40_000),
        rng.normal(size=900) * 1e-20,
    ]
    for _ in range(8):
        samples = np.concatenate([signals[index] for index in rng.permutation(4)]).astype(np.float32)
        first, second = (FrontEnd(vad=vad).extract(samples) for _ in range(2))
        assert np.isfinite(first.frames).all() and np.isfinite(first.snr_db)
        assert first.frames.tobytes() == second.frames.tobytes()


def test_features_are_independent_of_chunk_size(make_noisy_speech, monkeypatch):
    samples, _ = make_noisy_speech(10)
    samples[20_000:21_000] = 0  # This run of zeros spans a chunk boundary.
    front_end = FrontEnd(vad={"kind": "sohn", "enhance_below_db": 100})
    chunked = front_end.extract(samples)
    monkeypatch.setattr(spectra, "CHUNK_FRAMES", 10_000)
    unchunked = front_end.extract(samples)
    np.testing.assert_array_equal(chunked.speech, unchunked.speech)
    np.testing.assert_allclose(chunked.frames, unchunked.frames, atol=1e-3)


def test_peak_memory_is_about_twice_the_feature_size(make_noisy_speech):
    samples = np.tile(make_noisy_speech()[0], 50)
    FrontEnd().extract(samples[:30_000])
    tracemalloc.start()
    frames = FrontEnd().extract(samples).frames
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * frames.nbytes


@pytest.mark.parametrize("leak_db", [-100, -20, -10])
@pytest.mark.parametrize("gain_db", [-15, 0, 15])
def test_interviewer_turns_are_removed(make_turns, leak_db, gain_db):
    interviewee, interviewee_mask = make_turns([(2.5, 5), (8, 11), (13.5, 15.5)], 16)
    interviewer, interviewer_mask = make_turns([(0.5, 2), (5.5, 7.5), (11.5, 13)], 16, pitch=200, seed=1)
    noise = np.random.default_rng(2).normal(size=(2, len(interviewee))) * 0.02
    interviewee_channel = 0.02 * (interviewee + 0.3 * interviewer + noise[0])
    interviewer_channel = 0.02 * 10 ** (gain_db / 20) * (interviewer + 10 ** (leak_db / 20) * interviewee + noise[1])
    assert FrontEnd().extract(interviewee_channel).speech[interviewer_mask].mean() > 0.9
    speech = FrontEnd().extract(interviewee_channel, interviewer_channel).speech
    assert not speech[interviewer_mask].any()
    assert speech[interviewee_mask].mean() > 0.97
    assert speech[~binary_dilation(interviewee_mask, iterations=15)].mean() < 0.02


def test_crosstalk_on_interviewer_channel_does_not_remove_speech(make_turns):
    interviewee, interviewee_mask = make_turns([(1, 4), (5, 9)], 10)
    noise = np.random.default_rng(2).normal(size=(2, len(interviewee))) * 0.02
    speech = FrontEnd().extract(0.02 * (interviewee + noise[0]), 0.02 * (0.2 * interviewee + noise[1])).speech
    assert speech[interviewee_mask].mean() > 0.97


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mfcc": {"cepstra": 24}}, r"mfcc: cepstra \(24\) must be fewer than filters"),
        ({"mfcc": {"shift": 0.03}}, "mfcc: shift"),
        ({"mfcc": {"high": 7000}}, "mfcc.high"),
        ({"mfcc": {"low": 3900}}, "mfcc.low"),
        ({"mfcc": {"filters": 200}}, "mfcc.filters"),
        ({"vad": "son"}, 'the nearest is "sohn"'),
        ({"vad": {"kind": "energy", "padding": -1}}, "vad.padding"),
    ],
)
def test_invalid_setting_is_reported_with_its_name(settings, message):
    with pytest.raises(SettingsError, match=message, check=lambda error: error.code == "invalid_value"):
        validate(FrontEnd, settings, "workflow.yaml")


@pytest.mark.parametrize("value", [np.nan, np.inf, -32768])
def test_invalid_sample_is_reported_with_its_time(make_noisy_speech, value):
    samples, _ = make_noisy_speech()
    samples[12_000] = value
    with pytest.raises(AudioError, match=r"at 1\.500 s", check=lambda error: error.code == "invalid_samples"):
        FrontEnd().extract(samples)


def test_mismatched_channels_are_rejected():
    with pytest.raises(AudioError, check=lambda error: error.code == "channel_required"):
        FrontEnd().extract(np.zeros((800, 2), np.float32))
    with pytest.raises(AudioError, check=lambda error: error.code == "dimension_mismatch"):
        FrontEnd().extract(np.zeros(800, np.float32), np.zeros(900, np.float32))


def test_level_normalisation_removes_gain_and_preserves_spectrum():
    rng = np.random.default_rng(0)
    samples = (0.1 * rng.standard_normal(16000) * np.sin(np.arange(16000) / 400)).astype(np.float32)
    level_front_end, raw_front_end = (FrontEnd(vad="none", normalisation=kind) for kind in ("level", "none"))
    frames = level_front_end.extract(samples).frames
    np.testing.assert_allclose(level_front_end.extract(samples / 8).frames, frames, atol=1e-3)
    np.testing.assert_array_equal(frames[:, 1:], raw_front_end.extract(samples).frames[:, 1:])


def test_front_ends_give_the_same_bytes_in_one_call_as_in_several(make_noisy_speech):
    samples, _ = make_noisy_speech(20)
    front_ends = [
        FrontEnd(mfcc={"floor": 0.05}),
        FrontEnd(vad="energy", normalisation="mean"),
        FrontEnd(vad="energy", normalisation="level", mfcc={"delta_order": 1, "knee": 1e6}),
        FrontEnd(vad="none", mfcc={"window": 0.03, "shift": 0.015}),
    ]
    for front_end, shared in zip(front_ends, extract_features(front_ends, samples), strict=True):
        separate = front_end.extract(samples)
        assert (shared.frames.tobytes(), shared.snr_db) == (separate.frames.tobytes(), separate.snr_db)
        np.testing.assert_array_equal(shared.speech, separate.speech)
