"""Speech/non-speech classification by level, voicing and harmonics. A VAD detects any sound above the noise floor.

A recording is split into segments of about 4 s, and each must pass every test in `_classify_segment`. The limits were
chosen on read speech in noise down to 6 dB, telephone calls and synthetic voices, against many other sounds.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxfactor.arrays import FLOAT32_NORM, Bools, Float32, Float64

ANALYSIS_RATE = 8000
SEGMENT_SECONDS = 4.0

MIN_LEVEL_RANGE_DB = 9.0
MIN_VOICED_FRACTION, MIN_VOICED_FRACTION_IN_NOISE = 0.22, 0.1
MAX_SUSTAINED_FRACTION, MAX_SUSTAINED_FRACTION_OF_SINGLE_SOURCE = 0.35, 0.65
MIN_TIMBRE_VARIATION_DB = 1.5
MAX_TUNING_CONCENTRATION = 0.75
MIN_PAUSE_FRACTION = 0.28
MIN_SPEECH_FRACTION, MIN_SPEECH_FRACTION_WITH_MUSIC = 0.33, 0.15

_WINDOW_LENGTH, _HOP_LENGTH, _FFT_SIZE = 400, 80, 512  # 50 ms, which resolves the harmonics of a low voice, and 10 ms
_BIN_HZ = ANALYSIS_RATE / _FFT_SIZE
_BIN_COUNT = round(3400 / _BIN_HZ)
_HUM_BIN_COUNT = round(250 / _BIN_HZ)
_PITCH_BIN_COUNT = round(2000 / _BIN_HZ)
_STEPS_PER_SEMITONE = 8
_PITCH_CANDIDATES_HZ = 55 * 2 ** (np.arange(48 * _STEPS_PER_SEMITONE) / (12 * _STEPS_PER_SEMITONE))
_MAX_PITCH_HZ = 500
_MIN_PITCH_SALIENCE = 0.4  # Noise stays below about 0.35.
_MIN_VOICED_FRAMES = 4
_MIN_SUSTAINED_FRAMES = 21  # The pitch of a vowel is constant for less time than this.
_MIN_NOTE_SECONDS = 0.5  # Less voiced audio can have a constant pitch or timbre by chance.
_NOISY_LEVEL_RANGE_DB = 25  # Below this range, noise may mask the voicing.
_SINGLE_SOURCE_VOICED_FRACTION, _SINGLE_SOURCE_LEVEL_RANGE_DB = 0.7, 18  # overlapping sources do not reach both
_AUDIBLE_MUSIC_DB = 15  # A tone further below the speech level is background hum, not hold music.
_COMPETING_LEVEL_DB = 6  # A segment further below the speech level is background.


class SegmentMeasures(NamedTuple):
    """The measurements of one segment.

    Foreground frames are those in the upper half of the level range, and within 20 dB of `peak_db`.
    """

    peak_db: float
    """The 97th percentile of the frame level between 250 and 3400 Hz, with an arbitrary reference."""
    level_range_db: float
    """The distance from the 5th percentile of the level to `peak_db`."""
    pause_fraction: float
    """The fraction of frames 10 to 15 dB below `peak_db` (by level range), or in the lowest quarter of the range."""
    voiced_fraction: float
    """The fraction of foreground frames with a continuous pitch below 500 Hz and at least three harmonics."""
    voiced_seconds: float
    tone_fraction: float
    """The fraction of foreground frames with 90% of their power in ten bins, as for one or two sinusoids."""
    sustained_fraction: float
    """The amplitude-weighted fraction of foreground spectral peaks whose frequency is constant for 0.2 s."""
    timbre_variation_db: float
    """The median RMS deviation of the first eight harmonics' relative levels from their medians."""
    tuning_concentration: float
    """The mean resultant length of the pitch modulo a semitone: 1 if all frames lie on one equal-tempered scale."""


@dataclass(frozen=True)
class Violation:
    """A measure that is outside its limit."""

    measure: str
    value: float
    limit: float
    unit: str = ""

    def __str__(self) -> str:
        bound = "minimum" if self.value < self.limit else "maximum"
        value, limit = (f"{round(number, 2):,g} {self.unit}".strip() for number in (self.value, self.limit))
        return f"{self.measure} is {value}, and the {bound} is {limit}"


class SoundClass(StrEnum):
    """The class of a segment. The values are the descriptions used in error messages."""

    SPEECH = "speech"
    STEADY = "silence or a steady sound"
    NOISE = "noise or clicks"
    MUSIC = "tones or music"
    BABBLE = "babble"


class Segment(NamedTuple):
    """A classified interval of a recording. `violation` is None for speech."""

    start_seconds: float
    end_seconds: float
    peak_db: float
    level_range_db: float
    sound_class: SoundClass
    violation: Violation | None


def classify_segments(samples: Float32) -> list[Segment]:
    """Classify mono samples at `ANALYSIS_RATE`. Memory use does not grow with their length."""
    segment_count = max(round(len(samples) / ANALYSIS_RATE / SEGMENT_SECONDS), 1)
    segments = []
    for start, end in pairwise(np.linspace(0, len(samples), segment_count + 1).astype(int).tolist()):
        measures = measure_segment(samples[start:end])
        interval = start / ANALYSIS_RATE, end / ANALYSIS_RATE
        segments.append(Segment(*interval, measures.peak_db, measures.level_range_db, *_classify_segment(measures)))
    return segments


def _classify_segment(measures: SegmentMeasures) -> tuple[SoundClass, Violation | None]:
    # One clean, mostly voiced source needs no pauses as evidence, and all the harmonics of its long vowels are visible.
    is_single_source = (
        measures.voiced_fraction >= _SINGLE_SOURCE_VOICED_FRACTION
        and measures.level_range_db >= _SINGLE_SOURCE_LEVEL_RANGE_DB
    )
    max_sustained = MAX_SUSTAINED_FRACTION_OF_SINGLE_SOURCE if is_single_source else MAX_SUSTAINED_FRACTION
    is_noisy = measures.level_range_db < _NOISY_LEVEL_RANGE_DB
    min_voiced = MIN_VOICED_FRACTION_IN_NOISE if is_noisy else MIN_VOICED_FRACTION
    has_notes = measures.voiced_seconds >= _MIN_NOTE_SECONDS

    if (value := measures.sustained_fraction) > max_sustained:
        return SoundClass.MUSIC, Violation("sustained fraction", value, max_sustained)
    if (value := measures.level_range_db) < MIN_LEVEL_RANGE_DB:
        return SoundClass.STEADY, Violation("level range", value, MIN_LEVEL_RANGE_DB, "dB")
    if (value := measures.voiced_fraction) < min_voiced:
        sound_class = SoundClass.MUSIC if measures.tone_fraction > 0.5 else SoundClass.NOISE
        return sound_class, Violation("voiced fraction", value, min_voiced)
    if (value := measures.timbre_variation_db) < MIN_TIMBRE_VARIATION_DB:
        sound_class = SoundClass.MUSIC if has_notes else SoundClass.NOISE
        return sound_class, Violation("timbre variation", value, MIN_TIMBRE_VARIATION_DB, "dB")
    if (value := measures.tuning_concentration) > MAX_TUNING_CONCENTRATION and has_notes:
        return SoundClass.MUSIC, Violation("tuning concentration", value, MAX_TUNING_CONCENTRATION)
    if (value := measures.pause_fraction) < MIN_PAUSE_FRACTION and not is_single_source:
        return SoundClass.BABBLE, Violation("pause fraction", value, MIN_PAUSE_FRACTION)
    return SoundClass.SPEECH, None


def find_non_speech(segments: Sequence[Segment]) -> tuple[SoundClass, Violation] | None:
    """Return the dominant non-speech class of a recording and the violated limit, or None if it counts as speech.

    A few segments of any long recording pass by chance, so speech must be a minimum fraction of the segments of
    similar level. Tones and music are rarely classified as speech, so they may be a larger fraction than other sounds.
    """
    speech_count = sum(segment.sound_class is SoundClass.SPEECH for segment in segments)
    reference_db = _compute_reference_level(segments)
    non_speech = [
        (segment.sound_class, segment.violation)
        for segment in segments
        if segment.violation and segment.peak_db >= reference_db - _COMPETING_LEVEL_DB
    ]
    if not non_speech:
        return None
    counts = Counter(sound_class for sound_class, _ in non_speech)
    dominant = max(non_speech, key=lambda pair: counts[pair[0]])
    if not speech_count:
        return dominant
    for non_speech_count, limit in (
        (len(non_speech) - counts[SoundClass.MUSIC], MIN_SPEECH_FRACTION),
        (len(non_speech), MIN_SPEECH_FRACTION_WITH_MUSIC),
    ):
        if (fraction := speech_count / (speech_count + non_speech_count)) < limit:
            return dominant[0], Violation("speech fraction", fraction, limit)
    return None


def find_music_intervals(segments: Sequence[Segment]) -> list[tuple[float, float]]:
    """Return the start and end in seconds of each run of two or more music segments. One may be a long vowel."""
    min_db = _compute_reference_level(segments) - _AUDIBLE_MUSIC_DB
    groups = groupby(segments, lambda segment: segment.sound_class is SoundClass.MUSIC and segment.peak_db >= min_db)
    runs = [list(run) for is_music, run in groups if is_music]
    return [(run[0].start_seconds, run[-1].end_seconds) for run in runs if len(run) >= 2]


def _compute_reference_level(segments: Sequence[Segment]) -> float:
    """Return the median `peak_db` of the speech segments, or the maximum of all segments if there are none."""
    speech_levels = [segment.peak_db for segment in segments if segment.sound_class is SoundClass.SPEECH]
    return float(np.median(speech_levels)) if speech_levels else max(segment.peak_db for segment in segments)


def measure_segment(samples: Float32) -> SegmentMeasures:
    """Measure a few seconds of mono samples at `ANALYSIS_RATE`."""
    power = _compute_power_spectra(samples)
    levels = 10 * np.log10(power[:, _HUM_BIN_COUNT:].sum(axis=1))
    floor_db, peak_db = np.percentile(levels, [5, 97]).tolist()
    level_range_db = peak_db - floor_db
    is_foreground = levels >= peak_db - min(level_range_db / 2, 20)
    pause_depth_db = min(np.clip(level_range_db * 2 / 3, 10, 15), level_range_db * 3 / 4)
    is_pause = levels < peak_db - pause_depth_db

    relative_power = power / power[:, 6:].max(axis=1, keepdims=True)  # Bins 0 to 5 contain DC offset and mains hum.
    log_power = np.log(relative_power + np.float32(10**-3.5))
    fine_structure = log_power - log_power @ _build_smoothing_matrix()
    pitch_hz, has_pitch = _track_pitch(fine_structure)
    harmonics_db = _compute_harmonic_levels(power, pitch_hz)
    has_three_harmonics = np.count_nonzero(harmonics_db > -28, axis=1) >= 3
    is_voiced = _remove_short_runs(is_foreground & has_pitch & has_three_harmonics, _MIN_VOICED_FRAMES)
    voiced_count = int(is_voiced.sum())
    return SegmentMeasures(
        peak_db=peak_db,
        level_range_db=level_range_db,
        pause_fraction=float(is_pause.mean()),
        voiced_fraction=voiced_count / int(is_foreground.sum()),
        voiced_seconds=voiced_count * _HOP_LENGTH / ANALYSIS_RATE,
        tone_fraction=_compute_tone_fraction(power[is_foreground, _HUM_BIN_COUNT:]),
        sustained_fraction=_compute_sustained_fraction(relative_power, fine_structure, is_foreground),
        timbre_variation_db=_compute_timbre_variation(harmonics_db[is_voiced]) if voiced_count else 0.0,
        tuning_concentration=abs(np.exp(24j * np.pi * np.log2(pitch_hz[is_voiced])).sum()) / max(voiced_count, 1),
    )


def _compute_power_spectra(samples: Float32) -> Float32:
    """Return the (frame, bin) power spectra up to 3400 Hz. Every value is positive."""
    padded = np.pad(samples, (0, max(_WINDOW_LENGTH - len(samples), 0)))
    frames = sliding_window_view(padded, _WINDOW_LENGTH)[::_HOP_LENGTH]
    windowed = np.zeros((len(frames), _FFT_SIZE), np.float32)  # NumPy vectorises only transforms that need no padding.
    np.multiply(frames, (_FFT_SIZE * np.hanning(_WINDOW_LENGTH)).astype(np.float32), out=windowed[:, :_WINDOW_LENGTH])
    spectra = np.fft.rfft(windowed, norm=FLOAT32_NORM)[:, :_BIN_COUNT]
    return np.square(spectra.real) + np.square(spectra.imag) + np.float32(1e-12)


@cache
def _build_smoothing_matrix() -> Float32:
    """Return the (bin, bin) moving average over 400 Hz, which extracts the envelope of a log spectrum."""
    bins = np.arange(_BIN_COUNT)
    is_near = np.abs(bins[:, None] - bins) * _BIN_HZ < 200
    return (is_near / is_near.sum(axis=0)).astype(np.float32)


@cache
def _build_harmonic_templates() -> Float32:
    """Return (bin, pitch candidate) unit-norm cosines with a maximum at each harmonic, attenuated above the tenth."""
    harmonic_numbers = np.arange(_PITCH_BIN_COUNT)[:, None] * _BIN_HZ / _PITCH_CANDIDATES_HZ
    templates = np.cos(2 * np.pi * harmonic_numbers) * (harmonic_numbers > 0.6) / (1 + (harmonic_numbers / 10) ** 2)
    return (templates / np.linalg.norm(templates, axis=0)).astype(np.float32)


def _track_pitch(fine_structure: Float32) -> tuple[Float64, Bools]:
    """Return each frame's most salient pitch in Hz, and whether it is salient, continuous and in the range of a voice.

    Salience is the correlation of the spectral fine structure with a harmonic template. It is averaged with that of
    the frames 20 ms before and after, whose pitch may differ by a quarter of a semitone.
    """
    weights = np.linspace(1, 0.3, _PITCH_BIN_COUNT, dtype=np.float32)  # low harmonics survive noise and pitch changes
    weights[:5] = 0
    weighted = fine_structure[:, :_PITCH_BIN_COUNT] * weights
    weighted /= np.linalg.norm(weighted, axis=1, keepdims=True) + np.float32(1e-3)
    salience = weighted @ _build_harmonic_templates()
    dilated = salience.copy()
    np.maximum(dilated[:, 2:], salience[:, :-2], out=dilated[:, 2:])
    np.maximum(dilated[:, :-2], salience[:, 2:], out=dilated[:, :-2])
    salience[2:] += dilated[:-2]
    salience[:-2] += dilated[2:]
    indices = salience.argmax(axis=1)
    pitch_hz = _PITCH_CANDIDATES_HZ[indices]
    is_salient = salience[np.arange(len(indices)), indices] > 3 * _MIN_PITCH_SALIENCE
    is_continuous = np.abs(np.diff(indices, prepend=indices[0])) < _STEPS_PER_SEMITONE
    return pitch_hz, is_salient & is_continuous & (pitch_hz < _MAX_PITCH_HZ)


def _compute_harmonic_levels(power: Float32, pitch_hz: Float64) -> Float32:
    """Return the (frame, harmonic) levels of the first eight harmonics, in dB relative to the strongest."""
    bins = np.rint(pitch_hz[:, None] * np.arange(1, 9) / _BIN_HZ).astype(int)
    levels = 10 * np.log10(np.take_along_axis(power, np.minimum(bins, _BIN_COUNT - 1), axis=1))
    return levels - levels.max(axis=1, keepdims=True)


def _compute_timbre_variation(harmonics_db: Float32) -> float:
    """Return `timbre_variation_db`. Moving formants change relative harmonic levels; an oscillator's pitch does not."""
    clipped = np.maximum(harmonics_db, -20)  # weaker harmonics may be noise
    return float(np.median(np.sqrt(np.square(clipped - np.median(clipped, axis=0)).mean(axis=1))))


def _compute_tone_fraction(power: Float32) -> float:
    return float(np.mean(np.sort(power, axis=1)[:, -10:].sum(axis=1) > 0.9 * power.sum(axis=1)))


def _compute_sustained_fraction(relative_power: Float32, fine_structure: Float32, is_foreground: Bools) -> float:
    """Return `sustained_fraction`. A sustained peak stays within two adjacent bins.

    Peaks below 280 Hz are excluded, since the fundamental of a voice also satisfies that condition.
    """
    centre = relative_power[:, 1:-1]
    is_peak = (centre > relative_power[:, :-2]) & (centre > relative_power[:, 2:]) & (fine_structure[:, 1:-1] > 0.5)
    is_peak[:, : round(280 / _BIN_HZ)] = False
    is_sustained_pair = _remove_short_runs(is_peak[:, 1:] | is_peak[:, :-1], _MIN_SUSTAINED_FRAMES)
    is_sustained = is_sustained_pair[:, 1:] | is_sustained_pair[:, :-1]
    is_counted = (is_peak & (centre > 10**-2.5) & is_foreground[:, None])[:, 1:-1]
    amplitudes = np.sqrt(centre[:, 1:-1][is_counted])
    return float(amplitudes[is_sustained[is_counted]].sum() / max(amplitudes.sum(), 1e-9))


def _remove_short_runs(mask: Bools, min_length: int) -> Bools:
    """Return the morphological opening along axis 0: runs of True shorter than `min_length` become False."""
    start_count = max(len(mask) - min_length + 1, 0)
    is_run_start, output = mask[:start_count].copy(), np.zeros_like(mask)
    for offset in range(1, min_length):
        is_run_start &= mask[offset : offset + start_count]
    for offset in range(min_length):
        output[offset : offset + start_count] |= is_run_start
    return output
