"""The base class of embedders that detect speech with an MFCC front end."""

from collections.abc import Sequence
from dataclasses import dataclass

from voxfactor.embedders.base import Embedder, UtteranceFeatures, Waveform
from voxfactor.features import Extraction, FrontEnd
from voxfactor.features.front_end import extract_features


@dataclass(frozen=True, eq=False)
class FrontEndEmbedder(Embedder):
    """An embedder whose `front_end` sets the sample rate and the analysed band, and detects speech."""

    front_end: FrontEnd

    @property
    def sample_rate(self) -> int:
        return self.front_end.rate

    @property
    def max_frequency_hz(self) -> float:
        return self.front_end.mfcc.get_band_edges(self.sample_rate)[1]

    def get_front_end(self) -> FrontEnd:
        """Return `front_end` with the network of its VAD, if it has one."""
        raise NotImplementedError

    def convert_extraction(self, extraction: Extraction, waveform: Waveform) -> UtteranceFeatures:
        """Return the features of `waveform`, given the front end's output for it."""
        raise NotImplementedError

    def extract_features(self, waveform: Waveform) -> UtteranceFeatures:
        return extract_shared_features([self], waveform)[0]


def extract_shared_features(embedders: Sequence[Embedder], waveform: Waveform) -> list[UtteranceFeatures]:
    """Return `extract_features` of each of `embedders`, which have one rate. Front ends share VADs and spectra."""
    front_ends = [embedder.get_front_end() for embedder in embedders if isinstance(embedder, FrontEndEmbedder)]
    extractions = iter(extract_features(front_ends, waveform.samples, waveform.interviewer) if front_ends else ())
    return [
        embedder.convert_extraction(next(extractions), waveform)
        if isinstance(embedder, FrontEndEmbedder)
        else embedder.extract_features(waveform)
        for embedder in embedders
    ]
