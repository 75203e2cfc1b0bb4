"""Diarisation with trained embedders: windows, clustering and resegmentation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from voxfactor.arrays import Bools, Float32, Float64, Ints
from voxfactor.backends.sample import normalise_length
from voxfactor.diarisation.clustering import cluster_windows, compute_similarities
from voxfactor.diarisation.counting import (
    MIN_SPEAKER_WINDOWS,
    SpeakerThresholds,
    Windows,
    compute_distance,
    estimate_clusters,
    split_along_principal_axis,
)
from voxfactor.diarisation.resegmentation import refine_labels
from voxfactor.diarisation.windows import (
    WindowCepstra,
    compute_reference_level,
    compute_window_cepstra,
    find_speech_frames,
    get_frame_seconds,
    iter_window_embeddings,
    select_foreground,
    split_into_windows,
)
from voxfactor.embedders.base import Embedder, UtteranceFeatures, Waveform
from voxfactor.embedders.front_end import extract_shared_features
from voxfactor.embedders.ivector import IvectorEmbedder
from voxfactor.embedders.segments import SegmentEmbedder
from voxfactor.features.levels import compute_frame_levels
from voxfactor.features.vad import SileroVad
from voxfactor.scoring.der import Turn

_MAX_PAUSE_SECONDS = 0.5  # within one turn
_FOREGROUND_RANGE_DB, _CHECK_FOREGROUND_RANGE_DB = 25, 22
_MAX_LEVEL_SPREAD_DB = 15  # The foreground range would cut into the speech of a fainter speaker.
_MIN_WIDENING_FACTOR = 1.1  # Less additional speech does not justify a second embedding pass.
_MAX_NETWORK_SECONDS = 1.1  # A network embeds only the centre of a window, which is 20% faster at the same DER.
_MAX_CHECK_WINDOWS, _MIN_CHECK_WINDOW_FRAMES = 20, 50
_NETWORK_THRESHOLDS = SpeakerThresholds(separation=0.28, cepstral_distance=1.0)
_IVECTOR_THRESHOLDS = SpeakerThresholds(separation=0.5, cepstral_distance=1.3)  # Short i-vectors depend on the phones.
_ONE_SPEAKER_THRESHOLDS = SpeakerThresholds(separation=0.2, cepstral_distance=0.7)

ProgressCallback = Callable[[float], None]


class _Speech(NamedTuple):
    """A recording after feature extraction and speech detection."""

    samples: Float32
    features: list[UtteranceFeatures]  # for each embedder
    mask: Bools  # (frame,) what every embedder's VAD selects
    levels: Float32  # (frame,) in dB

    def split_foreground(self, range_db: float) -> Ints:
        """Return the (window, 2) frame indices of the speech within `range_db` of the loudest."""
        return split_into_windows(select_foreground(self.mask, self.levels, range_db))


class _Clustering(NamedTuple):
    cepstra: WindowCepstra
    windows: Windows
    labels: Ints  # (window,)


@dataclass(frozen=True)
class Diariser:
    """Finds speaker turns with `embedders`, which share one sample rate. Their vectors are concatenated."""

    embedders: tuple[Embedder, ...]

    @classmethod
    def from_embedders(cls, embedders: Sequence[Embedder]) -> Self | None:
        """Return the diariser of the first pretrained network, or else of the i-vector embedders, if there are any."""
        selected: list[Embedder] = [item for item in embedders if isinstance(item, SegmentEmbedder)]
        selected = selected[:1] or [item for item in dict.fromkeys(embedders) if isinstance(item, IvectorEmbedder)]
        if not selected:
            return None
        return cls(tuple(item for item in selected if item.sample_rate == selected[0].sample_rate))

    @property
    def sample_rate(self) -> int:
        """The sample rate, in Hz, that the methods expect."""
        return self.embedders[0].sample_rate

    @property
    def has_trained_vad(self) -> bool:
        """Whether the VAD distinguishes speech from other sounds. The other detectors select any loud sound."""
        embedder = self.embedders[0]
        return isinstance(embedder, SegmentEmbedder) and isinstance(embedder.get_vad(), SileroVad)

    @property
    def _is_network(self) -> bool:
        return isinstance(self.embedders[0], SegmentEmbedder)

    @property
    def _thresholds(self) -> SpeakerThresholds:
        return _NETWORK_THRESHOLDS if self._is_network else _IVECTOR_THRESHOLDS

    def find_turns(
        self,
        samples: Float32,
        speaker_count: int | None = None,
        *,
        excluded_intervals: Sequence[tuple[float, float]] = (),
        on_progress: ProgressCallback | None = None,
    ) -> list[Turn]:
        """Return turns without overlap, labelled speaker1, speaker2, … in order of first turn.

        `speaker_count` is estimated if it is None. `excluded_intervals` are in seconds, and count as non-speech.
        `on_progress` is called with the fraction of the windows that are embedded.
        """
        speech = self._detect_speech(samples, excluded_intervals)
        frames = speech.split_foreground(_FOREGROUND_RANGE_DB)
        if not len(frames):
            return []
        clustering = self._cluster_speech(speech, frames, speaker_count, on_progress)
        if range_db := _find_wider_range(speech, clustering, speaker_count):
            wider_frames = speech.split_foreground(range_db)
            if np.diff(wider_frames).sum() > _MIN_WIDENING_FACTOR * np.diff(frames).sum():
                candidate = self._cluster_speech(speech, wider_frames, speaker_count, on_progress)
                if self._thresholds.are_distinct_speakers(candidate.windows, candidate.labels):
                    clustering = candidate

        cepstra, windows, window_labels = clustering
        labels = window_labels[cepstra.window_indices]
        if window_labels.any():
            similarities = compute_similarities(windows.vectors, windows.seconds, window_labels)
            follows_pause = np.diff(cepstra.frame_indices, prepend=0) > 1
            labels = refine_labels(cepstra.frames, labels, similarities[cepstra.window_indices], follows_pause)
        return _join_frames(cepstra.frame_indices, labels, get_frame_seconds(self.sample_rate))

    def has_several_speakers(self, samples: Float32) -> bool:
        """Return whether `samples` clearly contain a second speaker, from evenly spaced windows of the foreground."""
        speech = self._detect_speech(samples)
        frames = speech.split_foreground(_CHECK_FOREGROUND_RANGE_DB)
        frames = frames[np.diff(frames).ravel() >= _MIN_CHECK_WINDOW_FRAMES]
        if len(frames) < 2 * MIN_SPEAKER_WINDOWS:
            return False
        frames = frames[np.linspace(0, len(frames) - 1, min(len(frames), _MAX_CHECK_WINDOWS)).round().astype(int)]
        # The cepstra alone clear most recordings of one speaker, and cost far less than embeddings.
        means = compute_window_cepstra(samples, self.sample_rate, frames).compute_whitened_means()
        distance = compute_distance(means, np.diff(frames).ravel().astype(float), split_along_principal_axis(means))
        if distance < self._thresholds.cepstral_distance:
            return False
        _, windows, labels = self._cluster_speech(speech, frames, 2)
        return self._thresholds.are_distinct_speakers(windows, labels)

    def _detect_speech(self, samples: Float32, excluded_intervals: Sequence[tuple[float, float]] = ()) -> _Speech:
        frame_seconds, levels = get_frame_seconds(self.sample_rate), compute_frame_levels(samples, self.sample_rate)
        features = extract_shared_features(self.embedders, Waveform(samples))
        mask = np.all([find_speech_frames(item, len(levels), frame_seconds) for item in features], axis=0)
        for start, end in excluded_intervals:
            mask[round(start / frame_seconds) : round(end / frame_seconds)] = False
        return _Speech(samples, features, mask, levels)

    def _cluster_speech(
        self, speech: _Speech, frames: Ints, speaker_count: int | None, on_progress: ProgressCallback | None = None
    ) -> _Clustering:
        intervals = frames.astype(np.float64) * get_frame_seconds(self.sample_rate)
        vectors = self._embed_intervals(speech, intervals, on_progress)
        cepstra = compute_window_cepstra(speech.samples, self.sample_rate, frames)
        windows = Windows(np.diff(intervals).ravel(), vectors, cepstra.compute_whitened_means())
        if speaker_count is None:
            return _Clustering(cepstra, windows, estimate_clusters(windows, self._thresholds))
        return _Clustering(cepstra, windows, cluster_windows(vectors, windows.seconds, speaker_count))

    def _embed_intervals(self, speech: _Speech, intervals: Float64, on_progress: ProgressCallback | None) -> Float32:
        """Return the unit vectors (window, dimension) of `intervals`, which is (window, 2) in seconds."""
        if self._is_network:
            intervals = intervals + (np.diff(intervals) - _MAX_NETWORK_SECONDS).clip(0) * [0.5, -0.5]
        iterators = (
            iter_window_embeddings(embedder, features, intervals)
            for embedder, features in zip(self.embedders, speech.features, strict=True)
        )
        batches = []
        for parts in zip(*iterators, strict=True):
            batches.append(normalise_length(np.hstack([normalise_length(part) for part in parts])))
            if on_progress:
                on_progress(sum(map(len, batches)) / len(intervals))
        return np.concatenate(batches)


def _find_wider_range(speech: _Speech, clustering: _Clustering, speaker_count: int | None) -> float | None:
    """Return the foreground range in dB that includes a possible faint speaker, such as a call's far end."""
    cepstra, windows, labels = clustering
    if (speaker_count or 1) > 1 and not _ONE_SPEAKER_THRESHOLDS.are_distinct_speakers(windows, labels):
        return np.inf
    levels, frame_labels = speech.levels[cepstra.frame_indices], labels[cepstra.window_indices]
    spread_db = np.ptp([compute_reference_level(levels[frame_labels == label]) for label in range(labels.max() + 1)])
    return _FOREGROUND_RANGE_DB + float(spread_db) if spread_db > _MAX_LEVEL_SPREAD_DB else None


def _join_frames(frame_indices: Ints, labels: Ints, frame_seconds: float) -> list[Turn]:
    """Return the turns of the frames at the ascending `frame_indices`, with times rounded to 10 ms."""
    is_boundary = (np.diff(labels) != 0) | (np.diff(frame_indices) - 1 > _MAX_PAUSE_SECONDS / frame_seconds)
    names: dict[int, str] = {}
    return [
        Turn(
            round(int(frame_indices[start]) * frame_seconds, 2),
            round(int(frame_indices[end - 1] + 1) * frame_seconds, 2),
            names.setdefault(int(labels[start]), f"speaker{len(names) + 1}"),
        )
        for start, end in pairwise([0, *np.flatnonzero(is_boundary) + 1, len(labels)])
    ]
