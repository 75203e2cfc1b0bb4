"""The MLLR embedder. It has a separate module so that other models load without importing `voxfactor.mllr`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.embedders.base import UtteranceFeatures, Waveform
from voxfactor.embedders.front_end import FrontEndEmbedder
from voxfactor.features import Extraction, FrontEnd
from voxfactor.mllr import MllrExtractor
from voxfactor.mllr.alignment import FRAMES_PER_SECOND
from voxfactor.mllr.plp import resample_mask
from voxfactor.neural import OnnxGraph


@dataclass(frozen=True, eq=False)
class MllrEmbedder(FrontEndEmbedder):
    """Maps PLP frames to the transforms that adapt an acoustic model to them. The front end's cepstra are not used."""

    extractor: MllrExtractor
    vad_graph: OnnxGraph | None = None
    """The network of `front_end.vad`, if it has one."""

    @property
    def dimension(self) -> int:
        return self.extractor.dimension

    def get_front_end(self) -> FrontEnd:
        return self.front_end.with_vad_graph(self.vad_graph)

    def convert_extraction(self, extraction: Extraction, waveform: Waveform) -> UtteranceFeatures:
        """Return PLP frames for the full utterance, including pauses, which the acoustic model treats as silence."""
        frames = self.extractor.plp.compute(waveform.samples, self.sample_rate, extraction.speech)
        return UtteranceFeatures(
            frames=frames,
            frame_times=(np.arange(len(frames)) + 0.5) / FRAMES_PER_SECOND,
            speech_mask=resample_mask(extraction.speech, len(frames)),
            speech_seconds=len(extraction.frames) / self.front_end.frames_per_second,
            snr_db=extraction.snr_db,
            alignment=waveform.alignment,
        )

    def embed_features(self, utterances: Iterable[UtteranceFeatures]) -> Float32:
        """Return MLLR vectors. The acoustic model recognises the phones of an utterance that has no alignment."""
        vectors = [
            self.extractor.embed_frames(features.frames, features.speech_mask, features.alignment)
            for features in utterances
        ]
        return np.array(vectors, np.float32).reshape(-1, self.dimension)
