"""The base class of pretrained embedders, which map the speech segments of a waveform to a vector."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.embedders.base import Embedder, UtteranceFeatures, Waveform
from voxfactor.features.front_end import detect_speech
from voxfactor.features.levels import FRAME_SHIFT_SECONDS
from voxfactor.features.vad import Vad


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleFeatures(UtteranceFeatures):
    """The speech mask of an utterance, with a reference to its samples. `frames` has no columns.

    Filter banks for three hours would take 330 MiB, so they are computed in blocks during embedding.
    """

    samples: Float32
    sample_rate: int

    def iter_segments(self, overlap_seconds: float = 0) -> Iterator[Float32]:
        """Yield the samples of each run of speech frames, extended at its end by `overlap_seconds`."""
        shift = round(FRAME_SHIFT_SECONDS * self.sample_rate)
        shift_seconds, overlap = shift / self.sample_rate, round(overlap_seconds * self.sample_rate)
        mask = self.speech_mask
        # After `select`, consecutive rows may be far apart in time.
        continues_run = mask[:-1] & mask[1:] & (np.diff(self.frame_times) < 1.5 * shift_seconds)
        first_times = self.frame_times[mask & ~np.append(False, continues_run)]
        last_times = self.frame_times[mask & ~np.append(continues_run, False)]
        for first_time, last_time in zip(first_times, last_times, strict=True):
            start, stop = int(first_time / shift_seconds), int(last_time / shift_seconds) + 1
            yield self.samples[start * shift : stop * shift + overlap]


@dataclass(frozen=True, eq=False)
class SegmentEmbedder(Embedder):
    """An embedder that needs no training. A subclass implements `get_vad` and `embed_utterance`."""

    def get_vad(self) -> Vad:
        """Return the detector that selects the speech."""
        raise NotImplementedError

    def embed_utterance(self, features: SampleFeatures) -> Float32:
        """Return the (dimension,) vector of the speech in `features`, or zeros if there is none."""
        raise NotImplementedError

    def extract_features(self, waveform: Waveform) -> SampleFeatures:
        """Run speech detection. The result refers to `waveform.samples`, which must not be modified afterwards."""
        (speech_mask,), snr_db = detect_speech(
            [self.get_vad()], waveform.samples, self.sample_rate, waveform.interviewer
        )
        shift_seconds = round(FRAME_SHIFT_SECONDS * self.sample_rate) / self.sample_rate
        return SampleFeatures(
            frames=np.empty((len(speech_mask), 0), np.float32),
            frame_times=(np.arange(len(speech_mask)) + 0.5) * shift_seconds,
            speech_mask=speech_mask,
            speech_seconds=int(speech_mask.sum()) * shift_seconds,
            snr_db=snr_db,
            samples=waveform.samples,
            sample_rate=self.sample_rate,
        )

    def embed_features(self, utterances: Iterable[UtteranceFeatures]) -> Float32:
        """Embed each utterance separately, so that no vector depends on its batch."""
        vectors = []
        for features in utterances:
            assert isinstance(features, SampleFeatures)
            vectors.append(self.embed_utterance(features))
        return np.array(vectors, np.float32).reshape(-1, self.dimension)
