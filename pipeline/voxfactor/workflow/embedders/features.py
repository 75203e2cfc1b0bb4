"""The stage that extracts and stores the speech frames of i-vector systems."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from voxfactor.arrays import Float16, Float32, Float64, Ints, Strings, as_string_array
from voxfactor.errors import AudioError
from voxfactor.execution.keys import compute_key
from voxfactor.execution.plan import AudioCheck, Plan, SharedInput, Stage, StepCost
from voxfactor.features import FrontEnd
from voxfactor.features.front_end import extract_features
from voxfactor.features.levels import check_sample_range
from voxfactor.features.vad import get_vad_graph
from voxfactor.float16 import to_float16
from voxfactor.serialization import Record, axes
from voxfactor.stages.audio import AudioBlock, UtteranceAudio
from voxfactor.stages.diagnostics import format_utterance_warning
from voxfactor.store import Block

SPEECH_FRACTION = 0.85
"""The fraction of audio that is assumed to be speech in estimates of disk space and work."""

# CPU time per sample.
_DECODING_SECONDS = 3e-9
_AUGMENTATION_SECONDS = 2.5e-8
_SHARED_SECONDS = 1.2e-8  # Decoding, levels and spectra.
_FRONT_END_SECONDS = 8.5e-9


@dataclass(frozen=True, eq=False)
class Features(Record):
    """Speech frames. Utterance u is `frames[offsets[u] : offsets[u + 1]]`; an unusable utterance has no frames."""

    utterance: Strings = axes("utterance")
    frames: Float16 = axes("frame", "feature")
    offsets: Ints = axes("boundary")
    seconds: Float32 = axes("utterance")
    """The duration of speech."""
    snr_db: Float32 = axes("utterance")
    notice: Strings = axes("utterance")
    """A warning for the report, or an empty string."""


class _UtteranceFeatures(NamedTuple):
    frames: Float16
    snr_db: float
    warning: str


def _iter_features(audio_block: AudioBlock, front_ends: Sequence[FrontEnd]) -> Iterator[Features]:
    """Yield the features of each of `front_ends`, from one pass over the audio."""

    def extract_utterance(audio: UtteranceAudio) -> list[_UtteranceFeatures]:
        return [
            _UtteranceFeatures(
                to_float16(extraction.frames),
                extraction.snr_db,
                format_utterance_warning(audio.source_rate, audio_block.rate, has_speech=len(extraction.frames) > 0),
            )
            for extraction in extract_features(front_ends, audio.samples, audio.interviewer)
        ]

    results = list(audio_block.map_utterances(extract_utterance))
    for index, front_end in enumerate(front_ends):
        empty_frames = np.empty((0, front_end.dimension), np.float16)
        utterances = (
            _UtteranceFeatures(empty_frames, 0.0, str(result)) if isinstance(result, AudioError) else result[index]
            for result in results
        )
        frames, snr_db, warnings = zip(*utterances, strict=True)
        offsets = np.cumsum([0, *map(len, frames)])
        yield Features(
            utterance=as_string_array(audio_block.names),
            frames=np.concatenate(frames),
            offsets=offsets,
            seconds=(np.diff(offsets) / front_end.frames_per_second).astype(np.float32),
            snr_db=np.array(snr_db, np.float32),
            notice=as_string_array(warnings),
        )


def _extract_features(audio_block: AudioBlock, front_end: FrontEnd) -> Features:
    return next(_iter_features(audio_block, [front_end]))


def _check_audio(audio_block: AudioBlock) -> None:
    """Raise an AudioError that lists every utterance that cannot be decoded, or that a front end would reject."""

    def check_utterance(audio: UtteranceAudio) -> None:
        for samples in (audio.samples, audio.interviewer):
            if samples is not None:
                check_sample_range(samples, audio_block.rate)

    list(audio_block.map_utterances(check_utterance))


FEATURES_STAGE = Stage("features", 1, _extract_features, reads_audio=True, is_intermediate=True)


def estimate_frame_counts(audio_block: AudioBlock, front_end: FrontEnd) -> Float64:
    """Return the expected number of speech frames in each utterance."""
    return audio_block.seconds * front_end.frames_per_second * SPEECH_FRACTION


def plan_front_end_fields(plan: Plan, front_end: FrontEnd, label: str) -> dict[str, object]:
    """Return an embedder's fields `front_end` and `vad_graph`, adding the step that stores the VAD's network."""
    graph = get_vad_graph(front_end.vad)
    return {"front_end": front_end, "vad_graph": graph and plan.add_constant("vad-network", graph, label=label)}


def plan_features(plan: Plan, audio_block: AudioBlock, front_end: FrontEnd, label: str) -> Block[Features]:
    """Add the step that extracts the speech frames of `audio_block`."""
    block_bytes = 2 * front_end.dimension * estimate_frame_counts(audio_block, front_end).sum()
    waveform_bytes = 16 * audio_block.rate * audio_block.partition.seconds.max()  # Four float32 copies.
    sample_count = audio_block.rate * audio_block.seconds.sum()
    shared_seconds = sample_count * (_SHARED_SECONDS + _AUGMENTATION_SECONDS * (audio_block.augmentation is not None))
    cpu_seconds = shared_seconds + sample_count * _FRONT_END_SECONDS
    shared_input = SharedInput(
        compute_key(audio_block)[0],
        StepCost(memory=waveform_bytes, cpu_seconds=shared_seconds),
        partial(_iter_features, audio_block),
        front_end,
    )
    check = AudioCheck(
        f"{audio_block.partition.digest} {audio_block.rate}",
        partial(_check_audio, replace(audio_block, augmentation=None)),
        StepCost(memory=waveform_bytes, cpu_seconds=sample_count * _DECODING_SECONDS),
    )
    return plan.add(
        FEATURES_STAGE,
        audio_block,
        front_end,
        label=label,
        cost=StepCost(block_bytes, 2 * block_bytes + waveform_bytes, cpu_seconds=cpu_seconds),
        shared_input=shared_input,
        check=None if audio_block.skip_bad else check,
    )
