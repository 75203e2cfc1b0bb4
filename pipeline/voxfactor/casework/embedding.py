"""Screening and embedding of a population's recordings in each of a case's conditions."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from voxfactor.arrays import Float32, Float64, iter_batches, iter_slices
from voxfactor.audio import Clip, as_mono, read_audio, rng_for
from voxfactor.audio.access import open_recording, translate_errors
from voxfactor.casework.conditions import Simulation
from voxfactor.casework.measurement import extract_noise_floor, measure_powers
from voxfactor.casework.population import Population
from voxfactor.embedders.base import Embedder, UtteranceFeatures, Waveform
from voxfactor.embedders.front_end import extract_shared_features
from voxfactor.errors import AudioError, Problem
from voxfactor.recogniser.blas import limit_blas_threads
from voxfactor.recogniser.coverage import MIN_SPEECH_SECONDS, measure_bandwidth, screen_speech
from voxfactor.recogniser.model import TrainedSystem
from voxfactor.recogniser.recordings import load_audio
from voxfactor.recogniser.voiceprints import Voiceprints, deduplicate_records
from voxfactor.resources import count_usable_cores

Tracker = Callable[[Iterable[Any], str, int], Iterable[Any]]
"""Yields the items of its first argument while it reports progress, given a description and their count."""

_MAX_THREADS = 8
_TASK_SIZE = 8  # recordings
_MAX_BATCH_SECONDS = 120  # A batch shares the passes over an embedder's matrices, and holds its recordings' features.
_FATAL_CODES = ("channel_required", "unknown_channel")  # They need an option, and would recur in every recording.


@dataclass(frozen=True, eq=False)
class SideEmbeddings:
    """A population's recordings in the conditions of one side."""

    voiceprints: tuple[Voiceprints, ...]
    """For each subsystem, without augmentations."""
    bandwidth_hz: Float64  # (recording,)
    measured_snr_db: Float64  # (recording,), by `measure_powers`, whereas `snr_db` is the model's estimate

    def get_vectors(self, subsystem_index: int) -> Float32:
        """Return one subsystem's vectors (recording, dimension)."""
        return self.voiceprints[subsystem_index].vectors[0]

    @property
    def speech_seconds(self) -> Float32:
        return self.voiceprints[0].seconds[0]

    @property
    def snr_db(self) -> Float32:
        return self.voiceprints[0].snr_db[0]


@dataclass(frozen=True, eq=False)
class EmbeddedPopulation:
    """The usable recordings of a population, and their embeddings for each simulation."""

    population: Population
    sides: tuple[SideEmbeddings, ...]
    sha256: str
    """A hash of the usable recordings' files and of their partition into speakers and sessions."""
    excluded: list[Problem]
    """The reason for excluding each of the other recordings."""


@dataclass(frozen=True, eq=False)
class _Crop:
    """A recording in one simulation, before it is embedded."""

    features: dict[Embedder, UtteranceFeatures]
    bandwidth_hz: float
    measured_snr_db: float


class _Embedding(NamedTuple):
    vectors: dict[Embedder, Voiceprints]
    bandwidth_hz: float
    measured_snr_db: float


def embed_population(
    system: TrainedSystem,
    population: Population,
    simulations: Sequence[Simulation],
    track: Tracker,
    case_hashes: Collection[str] = (),
) -> EmbeddedPopulation:
    """Embed each usable recording once for each distinct simulation. Raises DataError if too few remain.

    A speaker is excluded entirely if the SHA-256 of any of their files is in `case_hashes`.
    """
    population.check_size(population.name)
    hashes, problems = _hash_recordings(population, case_hashes)
    rows = [row for row in range(len(population)) if row not in problems]
    _select_usable(population, problems)  # fails before the embedding
    embedders = replace(system, subsystems=deduplicate_records(system.subsystems)).embedders
    embed = partial(_embed_recordings, list(dict.fromkeys(embedders)), simulations)
    inputs = [(population.clips[row], hashes[row]) for row in rows]
    embeddings = []
    with limit_blas_threads(), ThreadPoolExecutor(min(count_usable_cores(), _MAX_THREADS)) as pool:
        try:
            results = chain.from_iterable(
                pool.map(embed, (inputs[task] for task in iter_slices(len(rows), _TASK_SIZE)))
            )
            for result, row in zip(track(results, "Embedding the population", len(rows)), rows, strict=True):
                if isinstance(result, Problem):
                    problems[row] = result
                else:
                    embeddings.append(result)
        finally:
            pool.shutdown(cancel_futures=True)
    usable = _select_usable(population, problems)
    sides = tuple(
        SideEmbeddings(
            tuple(Voiceprints.concatenate([item.vectors[embedder] for item in side]) for embedder in embedders),
            np.array([item.bandwidth_hz for item in side]),
            np.array([item.measured_snr_db for item in side]),
        )
        for side in zip(*embeddings, strict=True)
    )
    content = [hashes[row] for row in rows if row not in problems], usable.speakers.tolist(), usable.sessions.tolist()
    return EmbeddedPopulation(usable, sides, _hash_text(repr(content)), [problems[row] for row in sorted(problems)])


def _select_usable(population: Population, problems: dict[int, Problem]) -> Population:
    usable = population.select(~np.isin(np.arange(len(population)), list(problems)))
    if problems:
        explanation = f". {len(problems):,} recordings were excluded, such as {problems[min(problems)]}"
        usable.check_size(population.name, explanation)
    return usable


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _hash_recordings(population: Population, case_hashes: Collection[str]) -> tuple[dict[int, str], dict[int, Problem]]:
    """Return the hash of each readable recording, and the problem of each unreadable, repeated or case-related one."""

    @cache
    def hash_file(path: str, is_command: bool) -> str:
        if is_command:
            return _hash_text(path)
        with translate_errors(path), open_recording(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    first_paths: dict[str, str] = {}
    hashes, problems, case_speakers = {}, {}, []
    for row, clips in enumerate(population.clips):
        try:
            file_hashes = [hash_file(clip.path, clip.command) for clip in clips]
        except AudioError as error:
            problems[row] = error.problems[0]
            continue
        hashes[row] = _hash_text(repr((file_hashes, [(clip.channel, clip.start, clip.end) for clip in clips])))
        if any(file_hash in case_hashes for file_hash in file_hashes):
            case_speakers.append(population.speakers[row])
        if hashes[row] in first_paths:
            problems[row] = Problem("identical_audio", clips[0].path, f"identical to {first_paths[hashes[row]]}")
        first_paths.setdefault(hashes[row], clips[0].path)
    for row in np.flatnonzero(np.isin(population.speakers, case_speakers)).tolist():
        message = "a recording of its speaker is part of the case"
        problems[row] = Problem("case_speaker", population.clips[row][0].path, message)
    return hashes, problems


def _embed_recordings(
    embedders: Sequence[Embedder], simulations: Sequence[Simulation], inputs: Sequence[tuple[Sequence[Clip], str]]
) -> list[list[_Embedding] | Problem]:
    """Return an embedding for each simulation, or a problem, for each recording's clips and seed in `inputs`."""
    results: list[list[_Embedding] | Problem] = []
    recordings = (_crop_or_reject(embedders, simulations, clips, seed) for clips, seed in inputs)
    for batch in iter_batches(recordings, lambda recording: recording[1], _MAX_BATCH_SECONDS):
        crops = dict.fromkeys(crop for result, _ in batch if not isinstance(result, Problem) for crop in result)
        embeddings = {crop: _Embedding({}, crop.bandwidth_hz, crop.measured_snr_db) for crop in crops}
        for embedder in embedders:
            columns = embedder.compute_embeddings(crop.features[embedder] for crop in crops)
            for row, crop in enumerate(crops):
                embeddings[crop].vectors[embedder] = Voiceprints(*(column[None, [row]] for column in columns))
        results += [item if isinstance(item, Problem) else [embeddings[crop] for crop in item] for item, _ in batch]
    return results


def _crop_or_reject(
    embedders: Sequence[Embedder], simulations: Sequence[Simulation], clips: Sequence[Clip], seed: str
) -> tuple[list[_Crop] | Problem, float]:
    """Return a crop for each simulation, and the recording's duration in seconds."""
    try:
        rate = simulations[0].sample_rate
        recording = load_audio(np.concatenate([read_audio(clip, rate) for clip in clips]), rate=rate)
        recording, problem, _ = screen_speech(recording)
        if problem:
            raise AudioError.from_problems([problem])
        return _simulate_sides(embedders, simulations, recording.read_samples(rate), seed), recording.seconds
    except AudioError as error:
        if error.code in _FATAL_CODES:
            raise
        return replace(error.problems[0], location=clips[0].path), 0


def _simulate_sides(
    embedders: Sequence[Embedder], simulations: Sequence[Simulation], samples: Float32, seed: str
) -> list[_Crop]:
    """Return a crop for each simulation. Equal signals share their features, and equal crops are one object."""
    rate = simulations[0].sample_rate
    crops: dict[int, _Crop] = {}
    for signal_key in dict.fromkeys(simulation.signal_key for simulation in simulations):
        indices = [index for index, simulation in enumerate(simulations) if simulation.signal_key == signal_key]
        signal = simulations[indices[0]].apply(samples, rng_for(seed, indices[0]))
        durations = [simulations[index].conditions.seconds for index in indices]
        crops.update(zip(indices, _iter_crops(embedders, signal, rate, durations, seed), strict=True))
    return [crops[index] for index in range(len(simulations))]


def _iter_crops(
    embedders: Sequence[Embedder], samples: Float32, rate: int, durations: Sequence[float | None], seed: str
) -> Iterator[_Crop]:
    bandwidth_hz = measure_bandwidth(load_audio(samples, rate=rate), rate)
    snr_db = measure_powers(samples, extract_noise_floor(samples, rate), rate).snr_db
    features: dict[Embedder, UtteranceFeatures] = {}
    for embedder_rate in {embedder.sample_rate for embedder in embedders}:
        group = [embedder for embedder in embedders if embedder.sample_rate == embedder_rate]
        waveform = Waveform(as_mono(samples, rate, embedder_rate))
        features.update(zip(group, extract_shared_features(group, waveform), strict=True))

    @cache
    def select_interval(interval: tuple[float, float] | None) -> _Crop:
        selected = {key: item.select(np.array(interval)) if interval else item for key, item in features.items()}
        return _Crop(selected, bandwidth_hz, snr_db)

    if (speech_seconds := features[embedders[0]].speech_seconds) < MIN_SPEECH_SECONDS:
        message = f"it has {speech_seconds:.1f} s of speech, under the minimum of {MIN_SPEECH_SECONDS} s"
        raise AudioError("too_little_speech", "", message)
    for seconds in durations:
        crop = select_interval(_draw_interval(features[embedders[0]], seconds, rng_for(f"{seed} {seconds}", 0)))
        if not all(item.speech_seconds for item in crop.features.values()):
            raise AudioError("too_little_speech", "", "one of the model's speech detectors found no speech")
        yield crop


def _draw_interval(
    features: UtteranceFeatures, seconds: float | None, rng: np.random.Generator
) -> tuple[float, float] | None:
    """Return a random interval that contains `seconds` of speech, or None if the utterance has no more than that."""
    times = features.frame_times[features.speech_mask]
    frame_count = len(times) if seconds is None else round(len(times) * seconds / features.speech_seconds)
    if frame_count >= len(times):
        return None
    start = rng.integers(len(times) - frame_count)
    return float(times[start]), float(times[start + frame_count])
