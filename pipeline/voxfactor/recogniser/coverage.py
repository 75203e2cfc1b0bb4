"""Checks that a model's calibration covers a recording. A recording that fails one gets a problem and no score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from voxfactor.diarisation.counting import MIN_SPEAKER_SECONDS
from voxfactor.diarisation.diariser import Diariser
from voxfactor.embedders.base import format_bandwidth_warning
from voxfactor.errors import Problem
from voxfactor.features.bandwidth import estimate_bandwidth
from voxfactor.features.speech_detection import (
    ANALYSIS_RATE,
    Violation,
    classify_segments,
    find_music_intervals,
    find_non_speech,
)
from voxfactor.recogniser.embedding import embed_recordings
from voxfactor.recogniser.model import TrainedSystem
from voxfactor.recogniser.recordings import Recording
from voxfactor.recogniser.results import InputInfo
from voxfactor.recogniser.voiceprints import Voiceprints

MIN_SPEECH_SECONDS = 0.6
MIN_NARROW_BANDWIDTH_HZ, MIN_WIDE_BANDWIDTH_HZ = 2250, 5000
_WIDE_BAND_SAMPLE_RATE = 16000
_MIN_BANDWIDTH_FRACTION = 0.75  # of the 5th percentile of an adapted model's population
_MAX_SNR_LIMIT_DB = 12  # the estimate for clean speech with few pauses is only slightly higher
_LEVEL_RANGE_OVER_SNR_DB = 10  # the level range of noisy speech exceeds its SNR by less than this


@dataclass(frozen=True)
class CoverageLimits:
    """The least speech duration, SNR and bandwidth that a model accepts."""

    min_speech_seconds: float
    min_snr_db: float
    min_bandwidth_hz: float

    @classmethod
    def from_system(cls, system: TrainedSystem, *, for_enrolment: bool) -> Self:
        """Return the limits. An enrolment recording may be one of many, so the calibration's durations do not apply."""
        min_speech_seconds, min_snr_db = MIN_SPEECH_SECONDS, 0.0
        summary = system.calibration_summary
        if summary and summary.test_speech_seconds and not for_enrolment:
            min_speech_seconds = max(min_speech_seconds, summary.test_speech_seconds.p1 / 4)
        if summary and summary.test_snr_db:
            min_snr_db = min(summary.test_snr_db.p1 / 2, _MAX_SNR_LIMIT_DB)
        # The roll-off of a codec or a resampler can leave no energy at the top of the filter bank.
        usable_hz = 0.85 * max(embedder.max_frequency_hz for embedder in system.embedders)
        min_bandwidth_hz: float = MIN_WIDE_BANDWIDTH_HZ if usable_hz > ANALYSIS_RATE / 2 else MIN_NARROW_BANDWIDTH_HZ
        if summary and summary.bandwidth_hz:
            min_bandwidth_hz = min(min_bandwidth_hz, _MIN_BANDWIDTH_FRACTION * summary.bandwidth_hz.p5)
        return cls(min_speech_seconds, min_snr_db, min(min_bandwidth_hz, usable_hz))


class ScreenedRecording(NamedTuple):
    """The result of the checks that need no embedder."""

    recording: Recording
    """With long tones and music excluded."""
    problem: Problem | None
    level_range_db: float = 0.0
    """The median over the speech segments."""


def embed_covered_recordings(
    system: TrainedSystem, recordings: Sequence[Recording], *, for_enrolment: bool
) -> tuple[tuple[InputInfo, ...], tuple[Voiceprints, ...]]:
    """Return a description of every recording, and each subsystem's voiceprints of those that are covered."""
    limits = CoverageLimits.from_system(system, for_enrolment=for_enrolment)
    model_rate = max(embedder.sample_rate for embedder in system.embedders)
    screened = [_screen_signal(recording, limits) for recording in recordings]
    inputs = [_describe_recording(item.recording, model_rate, item.problem) for item in screened]
    indices = [index for index, item in enumerate(screened) if item.problem is None]
    if not indices:
        return tuple(inputs), ()
    voiceprints = embed_recordings(
        system.subsystems, [screened[index].recording for index in indices], augment=for_enrolment
    )
    diariser = Diariser.from_embedders(system.embedders)
    # The VADs of a fusion differ, and the vector of a subsystem that detects no speech is meaningless.
    speech_seconds = voiceprints[0].seconds[0] * np.all([item.seconds[0] for item in voiceprints], axis=0)
    for index, seconds, snr_db in zip(indices, speech_seconds.tolist(), voiceprints[0].snr_db[0].tolist(), strict=True):
        problem = _find_quality_problem(screened[index], seconds, snr_db, limits)
        problem = problem or _find_mixture_problem(screened[index].recording, seconds, diariser)
        inputs[index] = replace(
            inputs[index], speech_seconds=round(seconds, 3), snr_db=round(snr_db, 1), problem=problem
        )
    is_covered = np.array([inputs[index].problem is None for index in indices])
    return tuple(inputs), tuple(item.select(is_covered) for item in voiceprints)


def _describe_recording(recording: Recording, model_rate: int, problem: Problem | None) -> InputInfo:
    warnings = [format_bandwidth_warning(recording.sample_rate, model_rate)]
    if excluded_seconds := sum(end - start for start, end in recording.excluded_intervals):
        warnings.append(f"partly tones or music, of which {excluded_seconds:.0f} s were excluded")
    warning = "; ".join(filter(None, warnings))
    return InputInfo(recording.file, recording.part, recording.sha256, None, None, warning, recording.array, problem)


def screen_speech(recording: Recording) -> ScreenedRecording:
    """Check that `recording` is speech, and exclude its long tones and music."""
    segments = classify_segments(recording.read_samples(ANALYSIS_RATE))
    if non_speech := find_non_speech(segments):
        sound_class, violation = non_speech
        message = (
            f"no speech was found, or too little to outweigh {sound_class}: its {violation}; "
            "check the recording and its channel, trim it to one person's speech, or omit it"
        )
        return ScreenedRecording(recording, Problem("non_speech", recording.label, message))
    level_range_db = float(np.median([segment.level_range_db for segment in segments if not segment.violation]))
    without_music = replace(recording, excluded_intervals=tuple(find_music_intervals(segments)))
    return ScreenedRecording(without_music, None, level_range_db)


def measure_bandwidth(recording: Recording, sample_rate: float) -> float:
    """Return the bandwidth in Hz, up to 4000 if `sample_rate` is at most 8000 Hz, and otherwise up to 8000."""
    if sample_rate > ANALYSIS_RATE:
        samples = recording.read_samples(_WIDE_BAND_SAMPLE_RATE)
        return estimate_bandwidth(samples, _WIDE_BAND_SAMPLE_RATE, reference_hz=3250, max_drop_db=10)
    # Ventilation noise that masks the speech can fall steeply around 2000 Hz.
    return estimate_bandwidth(recording.read_samples(ANALYSIS_RATE), ANALYSIS_RATE, reference_hz=1750, max_drop_db=20)


def _screen_signal(recording: Recording, limits: CoverageLimits) -> ScreenedRecording:
    """Apply the checks that need no embedder."""
    seconds = recording.selected_seconds
    if seconds < limits.min_speech_seconds and (recording.speaker or recording.read_samples(ANALYSIS_RATE).any()):
        return ScreenedRecording(recording, _make_duration_problem(recording, "duration", seconds, limits))
    screened = screen_speech(recording)
    if screened.problem:
        return screened
    if (bandwidth_hz := measure_bandwidth(recording, 2 * limits.min_bandwidth_hz)) < limits.min_bandwidth_hz:
        violation = Violation("measured bandwidth", bandwidth_hz, round(limits.min_bandwidth_hz), "Hz")
        message = (
            f"too narrow a band for this model: its {violation}; use the original wide-band recording, "
            "or a model with a lower front_end.rate (8000 for telephone speech)"
        )
        return ScreenedRecording(recording, Problem("narrow_band", recording.label, message))
    return screened


def _find_quality_problem(
    screened: ScreenedRecording, speech_seconds: float, snr_db: float, limits: CoverageLimits
) -> Problem | None:
    if speech_seconds < limits.min_speech_seconds:
        return _make_duration_problem(screened.recording, "speech duration", speech_seconds, limits)
    # Without pauses, the estimate is low even for clean speech, so the level range must confirm it.
    if max(snr_db, screened.level_range_db - _LEVEL_RANGE_OVER_SNR_DB) < limits.min_snr_db:
        violation = Violation("estimated SNR", snr_db, limits.min_snr_db, "dB")
        message = (
            f"far noisier than the model's calibration: its {violation}; "
            "use a cleaner recording, or calibrate the model on speech as noisy as this"
        )
        return Problem("low_snr", screened.recording.label, message)
    return None


def _find_mixture_problem(recording: Recording, speech_seconds: float, diariser: Diariser | None) -> Problem | None:
    if diariser is None or recording.is_single_speaker or speech_seconds < 2 * MIN_SPEAKER_SECONDS:
        return None
    if not diariser.has_several_speakers(recording.read_samples(diariser.sample_rate)):
        return None
    message = (
        "it contains more than one speaker; pass --speakers 2 to diarise it and get a result for each, "
        "select one with --turns FILE --label NAME, or pass --speakers 1 if it has only one "
        "(for the known recordings of `verify`: --enrol-speakers, --enrol-turns, --enrol-label)"
    )
    return Problem("several_speakers", recording.label, message)


def _make_duration_problem(recording: Recording, measure: str, seconds: float, limits: CoverageLimits) -> Problem:
    violation = Violation(measure, seconds, limits.min_speech_seconds, "s")
    return Problem("too_little_speech", recording.label, f"too little speech: its {violation}; use a longer recording")
