"""The i-vector embedder."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from voxfactor.arrays import Float32, Floats, iter_batches
from voxfactor.embedders.base import UtteranceFeatures, Waveform
from voxfactor.embedders.front_end import FrontEndEmbedder
from voxfactor.features import Extraction, FrontEnd
from voxfactor.float16 import to_float16
from voxfactor.ivectors import IvectorExtractor
from voxfactor.mixtures import BackgroundModel, FactorBackgroundModel
from voxfactor.neural import OnnxGraph

_BATCH_FRAMES = 16384
_MIN_UTTERANCE_FRAMES = 128  # A shorter utterance counts as this many, which bounds the memory of a batch's statistics.


@dataclass(frozen=True, eq=False)
class IvectorEmbedder(FrontEndEmbedder):
    """Maps speech frames to statistics under a UBM, and those to an i-vector."""

    background: BackgroundModel | FactorBackgroundModel
    extractor: IvectorExtractor
    vad_graph: OnnxGraph | None = None
    """The network of `front_end.vad`, if it has one."""

    @property
    def dimension(self) -> int:
        return self.extractor.matrix.shape[2]

    def get_front_end(self) -> FrontEnd:
        return self.front_end.with_vad_graph(self.vad_graph)

    def convert_extraction(self, extraction: Extraction, waveform: Waveform) -> UtteranceFeatures:
        """Return the speech frames only, rounded to float16 as a workflow stores them."""
        frame_count, frame_rate = len(extraction.frames), self.front_end.frames_per_second
        return UtteranceFeatures(
            frames=to_float16(extraction.frames),
            frame_times=(np.flatnonzero(extraction.speech) + 0.5) / frame_rate,
            speech_mask=np.ones(frame_count, bool),
            speech_seconds=frame_count / frame_rate,
            snr_db=extraction.snr_db,
        )

    def embed_features(self, utterances: Iterable[UtteranceFeatures]) -> Float32:
        """Return i-vectors. They are batched, because one pass over a model's matrices serves many utterances."""
        frame_arrays = (features.frames for features in utterances)
        batches = iter_batches(frame_arrays, lambda frames: max(len(frames), _MIN_UTTERANCE_FRAMES), _BATCH_FRAMES)
        return self.extractor.transform_batches(map(self._compute_statistics, batches))

    def _compute_statistics(self, frame_arrays: list[Floats]) -> tuple[Float32, Float32]:
        frames = frame_arrays[0] if len(frame_arrays) == 1 else np.concatenate(frame_arrays)
        return self.background.compute_statistics(frames, np.cumsum([0, *map(len, frame_arrays)]))
