"""The front end: voice activity detection, cepstra and normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from voxfactor.arrays import Bools, Float32
from voxfactor.config.base import Settings
from voxfactor.errors import AudioError
from voxfactor.features.interviews import detect_interviewer_speech
from voxfactor.features.levels import FRAME_SHIFT_SECONDS, compute_frame_levels, estimate_snr
from voxfactor.features.mfcc import Mfcc, compute_mfccs
from voxfactor.features.normalisation import MeanAndVariance, Normalisation
from voxfactor.features.vad import SohnVad, Vad, attach_vad_graph
from voxfactor.neural import OnnxGraph


@dataclass(frozen=True)
class Extraction:
    """The output of the front end for one recording."""

    frames: Float32
    """The features, with shape (speech frame, feature)."""
    speech: Bools
    """The speech mask, with shape (frame,)."""
    snr_db: float
    """The estimated signal-to-noise ratio."""


class FrontEnd(Settings):
    """An MFCC front end. The defaults are Hasan and Hansen's: 60 features for each 10 ms of speech."""

    rate: int = Field(8000, ge=4000, le=48000)
    """The sample rate of the analysis, in Hz."""
    mfcc: Mfcc = Field(default_factory=Mfcc)
    normalisation: Normalisation = Field(default_factory=MeanAndVariance)
    """Applied to speech frames only, so that pauses do not bias its statistics."""
    vad: Vad = Field(default_factory=SohnVad)

    @model_validator(mode="after")
    def _check_filter_bank(self) -> Self:
        low, high = self.mfcc.get_band_edges(self.rate)
        if high > self.rate / 2:
            raise ValueError(f"mfcc.high ({high:g} Hz) must not exceed half of rate ({self.rate / 2:g} Hz)")
        if low >= high:
            raise ValueError(f"mfcc.low ({low:g} Hz) must be less than mfcc.high ({high:g} Hz)")
        if not self.mfcc.build_filter_bank(self.rate).any(axis=0).all():
            raise ValueError(
                f"mfcc.filters ({self.mfcc.filters}) leaves a filter without any frequency bin; "
                "use fewer filters, a wider band or a longer mfcc.window"
            )
        return self

    @property
    def dimension(self) -> int:
        """The number of features per frame."""
        return self.mfcc.dimension

    @property
    def frames_per_second(self) -> float:
        """The frame rate, with the shift rounded to an integer number of samples."""
        return self.rate / self.mfcc.get_framing(self.rate).shift

    def with_vad_graph(self, graph: OnnxGraph | None) -> Self:
        """Return these stored settings with the network of their VAD, which a record stores in another field."""
        return self if graph is None else self.model_copy(update={"vad": attach_vad_graph(self.vad, graph)})

    def extract(self, samples: Float32, interviewer: Float32 | None = None) -> Extraction:
        """Return the features of mono `samples` at `rate`, with full scale at ±1. Audio without speech has no frames.

        `interviewer` is the second channel of an interview; its speaker's turns are excluded.
        """
        return extract_features([self], samples, interviewer)[0]

    def resample_mask(self, mask: Bools, samples: Float32) -> Bools:
        """Resample a mask with a shift of 10 ms to the frame shift of the features."""
        framing, vad_shift = self.mfcc.get_framing(self.rate), round(FRAME_SHIFT_SECONDS * self.rate)
        if framing.shift == vad_shift:
            return mask
        centres = np.arange(framing.count(samples)) * framing.shift + framing.shift // 2
        return np.append(mask, False)[centres // vad_shift]


def extract_features(
    front_ends: Sequence[FrontEnd], samples: Float32, interviewer: Float32 | None = None
) -> list[Extraction]:
    """Return what `extract` returns for each of `front_ends`, which have one rate. They share VADs and spectra."""
    (rate,) = {front_end.rate for front_end in front_ends}
    masks, snr_db = detect_speech([front_end.vad for front_end in front_ends], samples, rate, interviewer)
    masks = [front_end.resample_mask(mask, samples) for front_end, mask in zip(front_ends, masks, strict=True)]
    cepstra = compute_mfccs([front_end.mfcc for front_end in front_ends], samples, rate, masks)
    return [
        Extraction(front_end.normalisation.apply(frames, front_end.frames_per_second), mask, snr_db)
        for front_end, frames, mask in zip(front_ends, cepstra, masks, strict=True)
    ]


def detect_speech(
    vads: Sequence[Vad], samples: Float32, rate: int, interviewer: Float32 | None = None
) -> tuple[list[Bools], float]:
    """Return each VAD's speech mask at a shift of 10 ms, without the turns of `interviewer`, and the SNR in dB."""
    if samples.ndim != 1:
        raise AudioError("channel_required", "", f"the samples have shape {samples.shape}; choose one channel")
    if interviewer is not None and interviewer.shape != samples.shape:
        raise AudioError(
            "dimension_mismatch",
            "",
            f"the interviewer's samples have shape {interviewer.shape} and the interviewee's {samples.shape}; "
            "pass two channels of one recording",
        )
    levels = compute_frame_levels(samples, rate)
    masks: list[Bools] = []
    for index, vad in enumerate(vads):
        first_index = vads.index(vad)
        masks.append(vad.detect(samples, rate, levels) if first_index == index else masks[first_index])
    if interviewer is not None:
        is_interviewer = detect_interviewer_speech(interviewer, rate, levels)
        masks = [mask & ~is_interviewer for mask in masks]
    return masks, estimate_snr(levels)
