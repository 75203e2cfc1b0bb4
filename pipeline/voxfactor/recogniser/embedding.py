"""The embedding of recordings and their augmentations by all of a model's subsystems."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np

from voxfactor.arrays import iter_batches
from voxfactor.embedders.base import Embedder, Embeddings, UtteranceFeatures, Waveform
from voxfactor.embedders.front_end import extract_shared_features
from voxfactor.errors import AudioError, DataError
from voxfactor.recogniser.augmentation import EnrolmentAugmentation
from voxfactor.recogniser.model import Subsystem
from voxfactor.recogniser.recordings import MAX_CACHED_SECONDS, Recording
from voxfactor.recogniser.voiceprints import Voiceprints

Version = EnrolmentAugmentation | None
"""None is the unmodified recording."""


def embed_recordings(
    subsystems: Sequence[Subsystem], recordings: Sequence[Recording], *, augment: bool
) -> tuple[Voiceprints, ...]:
    """Return each subsystem's voiceprints. An embedder or augmentation object that several share is run once."""
    versions = {subsystem: (None, *(subsystem.copies if augment else ())) for subsystem in subsystems}
    versions_by_embedder: dict[Embedder, dict[Version, None]] = {}
    for subsystem in subsystems:
        assert subsystem.embedder is not None
        versions_by_embedder.setdefault(subsystem.embedder, {}).update(dict.fromkeys(versions[subsystem]))

    # The embedders of a group analyse the same signals. A long recording has a group for each, which bounds the memory.
    is_long = any(recording.seconds > MAX_CACHED_SECONDS for recording in recordings)
    groups: dict[object, list[Embedder]] = {}
    for embedder, embedder_versions in versions_by_embedder.items():
        groups.setdefault(embedder if is_long else (embedder.sample_rate, *embedder_versions), []).append(embedder)
    voiceprints: dict[Embedder | None, dict[Version, Voiceprints]] = {}
    for embedders in groups.values():
        group_versions = list(versions_by_embedder[embedders[0]])
        voiceprints.update(zip(embedders, _embed_versions(embedders, group_versions, recordings), strict=True))
    return tuple(
        Voiceprints.concatenate([voiceprints[subsystem.embedder][version] for version in versions[subsystem]], axis=0)
        for subsystem in subsystems
    )


def _embed_versions(
    embedders: Sequence[Embedder], versions: Sequence[Version], recordings: Sequence[Recording]
) -> list[dict[Version, Voiceprints]]:
    """Return each embedder's voiceprints of each version. The embedders have one sample rate."""
    signals = iter_batches(product(recordings, versions), lambda signal: signal[0].seconds, MAX_CACHED_SECONDS)
    batches = [_embed_signals(embedders, batch) for batch in signals]
    results = []
    for embeddings in zip(*batches, strict=True):
        columns = [np.concatenate(arrays, dtype=np.float32) for arrays in zip(*embeddings, strict=True)]
        results.append(
            {
                version: Voiceprints(*(column[None, index :: len(versions)] for column in columns))
                for index, version in enumerate(versions)
            }
        )
    return results


def _embed_signals(embedders: Sequence[Embedder], signals: Sequence[tuple[Recording, Version]]) -> list[Embeddings]:
    """Return each embedder's embeddings of `signals`, on one thread for each embedder."""

    def extract_features(recording: Recording, version: Version) -> list[UtteranceFeatures]:
        sample_rate = embedders[0].sample_rate
        samples = recording.read_samples(sample_rate)
        try:
            samples = samples if version is None else version.apply(samples, sample_rate)
            return extract_shared_features(embedders, Waveform(samples))
        except AudioError as error:
            raise error.prefix_location(recording.label) from None

    def embed_features(embedder: Embedder, utterances: Sequence[UtteranceFeatures]) -> Embeddings:
        embeddings = embedder.compute_embeddings(utterances)
        for (recording, _), vector, seconds in zip(signals, embeddings.vectors, embeddings.speech_seconds, strict=True):
            if seconds and not np.isfinite(vector).all():
                message = "its embedding contains NaN or infinity; check the recording, or export the model again"
                raise DataError("non_finite_value", recording.label, message)
        return embeddings

    with ThreadPoolExecutor(len(embedders)) as pool:
        map_function = pool.map if len(embedders) > 1 else map
        features = map_function(extract_features, *zip(*signals, strict=True))
        return list(map_function(embed_features, embedders, zip(*features, strict=True)))
