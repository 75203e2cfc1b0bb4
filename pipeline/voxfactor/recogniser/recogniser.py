"""The recogniser: four steps over an exported model, and the tasks that are composed of them."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import numpy as np

from voxfactor.arrays import Float32, Floats
from voxfactor.diarisation.diariser import Diariser
from voxfactor.embedders.base import format_bandwidth_warning
from voxfactor.errors import AudioError, DataError, ProblemCollector, SettingsError, format_suggestion
from voxfactor.recogniser.blas import limit_blas_threads
from voxfactor.recogniser.coverage import embed_covered_recordings
from voxfactor.recogniser.diarisation import Diarisation, diarise_recording, select_speakers
from voxfactor.recogniser.embedding import embed_recordings
from voxfactor.recogniser.gallery.bulk import enrol_stored_vectors
from voxfactor.recogniser.gallery.entries import check_speaker_name
from voxfactor.recogniser.gallery.loaded import GalleryCache
from voxfactor.recogniser.gallery.thresholds import IdentificationRule, choose_false_accept_threshold
from voxfactor.recogniser.model import MODEL_FILE, ExportedModel, TrainedSystem
from voxfactor.recogniser.recordings import (
    AudioSource,
    AudioSources,
    ChannelChoice,
    Recording,
    iter_recording_batches,
    iter_recordings,
    load_audio,
    selects_all_channels,
)
from voxfactor.recogniser.results import (
    Decision,
    Identification,
    InputInfo,
    Threshold,
    Verification,
    raise_input_problems,
)
from voxfactor.recogniser.trials import EnrolledSpeakers, TrialScores, enrol_speakers, score_tests
from voxfactor.recogniser.turns import TurnSource, iter_one_speaker_per_file
from voxfactor.recogniser.vectors import InputVector, load_vectors
from voxfactor.recogniser.voiceprints import (
    Voiceprints,
    VoiceprintSet,
    check_model,
    deduplicate_records,
)
from voxfactor.scoring import CalibrationSummary

Input = TypeVar("Input", Recording, InputVector)


class Embedding(NamedTuple):
    """The vector of one recording. `name` and `file` are as in `Recording`."""

    name: str
    file: str
    vector: Float32
    speech_seconds: float
    warning: str


@dataclass(frozen=True, repr=False)
class Recogniser:
    """An exported model, ready to score. It is safe to call from several threads.

    Recognition has four steps: `load_audio`, `compute_voiceprints`, `enrol_speakers` and `score`. `verify`, `enrol`
    and `identify` are compositions of them.

    An input is a path, the bytes of an audio file, a binary file object, a `Clip`, an array or a loaded recording. A
    model that was trained on imported vectors accepts paths and arrays of vectors instead. `rate` is the sample rate
    of arrays, in Hz. `channel` selects one of several channels: A, B, a number from 1, or "mix".
    """

    model: ExportedModel
    sha256: str
    _system: TrainedSystem = field(init=False, compare=False)
    """`model.system`, in which equal embedders and equal augmentations are one object."""
    _galleries: GalleryCache = field(init=False, compare=False)

    def __post_init__(self) -> None:
        system = self.model.system
        object.__setattr__(self, "_system", replace(system, subsystems=deduplicate_records(system.subsystems)))
        object.__setattr__(self, "_galleries", GalleryCache(self._system, self.sha256))

    def __repr__(self) -> str:
        return f"<Recogniser {self.model.name!r}, SHA-256 {self.sha256:.12}…>"

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the recogniser of the model file at `path`."""
        return cls(*MODEL_FILE.read(Path(path)))

    @property
    def rate(self) -> int | None:
        """The highest sample rate that the model analyses, in Hz, or None if it accepts vectors."""
        return max((embedder.sample_rate for embedder in self._system.embedders), default=None)

    @property
    def calibrated(self) -> bool:
        """Whether the scores are LLRs."""
        return self._system.calibrator is not None

    @property
    def calibration(self) -> CalibrationSummary | None:
        """What the model file records of its calibration, or None if the model is not calibrated."""
        system = self._system
        if system.calibration_summary or system.calibrator is None or system.false_accepts is None:
            return system.calibration_summary
        return CalibrationSummary(
            nontarget_count=system.false_accepts.nontargets,
            min_llr=system.calibrator.min_llr,
            max_llr=system.calibrator.max_llr,
        )

    @property
    def members(self) -> list[str]:
        """The names of a fusion's systems, or the name of the only system."""
        return [subsystem.name for subsystem in self._system.subsystems]

    @property
    def diariser(self) -> Diariser:
        """The diariser of the model's embedders. Raises DataError if none of them can embed short windows."""
        if (diariser := Diariser.from_embedders(self._system.embedders)) is None:
            message = f'"{self.model.name}" cannot diarise; use a model with a neural or an i-vector embedder'
            raise DataError("no_embedder", "", message)
        return diariser

    load_audio = staticmethod(load_audio)

    def diarise(
        self,
        source: AudioSource,
        *,
        speakers: int | None = None,
        rate: int | None = None,
        channel: ChannelChoice = None,
    ) -> Diarisation:
        """Return who speaks when in `source`. The number of `speakers` is estimated if it is None."""
        return diarise_recording(self.diariser, load_audio(source, rate=rate, channel=channel), speakers)

    def select_speakers(
        self,
        sources: AudioSources,
        *,
        turns: TurnSource | None = None,
        label: str | None = None,
        speakers: int | None = None,
        rate: int | None = None,
        channel: ChannelChoice = None,
    ) -> list[Recording]:
        """Return a recording for each speaker of each source, as inputs for the other methods.

        The speakers are the labels in `turns`, or come from diarisation into `speakers`. `label` selects one of them.
        With `speakers=1`, each recording is used whole, and is not checked for a second speaker.
        """
        if self.rate is None:
            message = f'"{self.model.name}" accepts vectors, which have no turns; use a model that was trained on audio'
            raise DataError("no_embedder", "", message)
        recordings = list(iter_recordings(sources, rate=rate, channel=channel))
        return select_speakers(lambda: self.diariser, recordings, turns, label, speakers)

    def compute_voiceprints(
        self,
        recordings: AudioSources,
        *,
        for_enrolment: bool = False,
        rate: int | None = None,
        channel: ChannelChoice = None,
    ) -> VoiceprintSet:
        """Return the voiceprints of `recordings`. With `for_enrolment`, they include the model's augmentations.

        A recording that the calibration does not cover has a `problem` in the result's `inputs`, and no voiceprints.
        Raises AudioError if a recording cannot be read or decoded.
        """
        if for_enrolment:
            _check_enrolment_channel(channel)
        if self.rate is None:
            return self._import_vectors(load_vectors(recordings))
        return self._embed_recordings(iter_recordings(recordings, rate=rate, channel=channel), for_enrolment)

    def enrol_speakers(self, voiceprints: VoiceprintSet, speakers: str | Sequence[str]) -> EnrolledSpeakers:
        """Return one model per speaker. `speakers` is one name for all of `voiceprints.inputs`, or a name for each.

        Rejected inputs are skipped, and a speaker's repeated recording counts once. Raises AudioError if every input
        was rejected.
        """
        check_model(voiceprints.model_sha256, self.sha256, "voiceprints")
        names = [speakers] * len(voiceprints.inputs) if isinstance(speakers, str) else speakers
        return enrol_speakers(self._system, voiceprints, names)

    def score(self, speakers: EnrolledSpeakers, tests: VoiceprintSet) -> TrialScores:
        """Return the score of every accepted test against every speaker.

        A test that is identical to an enrolled recording is rejected. Raises DataError if a score is not finite.
        """
        check_model(speakers.model_sha256, self.sha256, "speakers")
        check_model(tests.model_sha256, self.sha256, "tests")
        return score_tests(self._system, self.calibration, speakers, tests)

    def verify(
        self,
        enrol: AudioSources,
        test: AudioSource,
        *,
        rate: int | None = None,
        channel: ChannelChoice = None,
        test_channel: ChannelChoice = None,
        prior: float | None = None,
        false_accept: float | None = None,
    ) -> Verification:
        """Return the strength of the evidence that `test` is from the speaker of all the recordings in `enrol`.

        The result includes a decision if there is a `prior` probability of the same speaker, or a maximum
        `false_accept` rate. Raises AudioError if any recording is rejected.
        """
        self._check_decision_options(prior, false_accept)
        threshold = self._compute_threshold(prior, false_accept)
        enrolment = self._compute_enrolment_voiceprints(enrol, rate, channel)
        tests = self._compute_test_voiceprints(test, rate, channel if test_channel is None else test_channel)
        raise_input_problems(enrolment.inputs + tests.inputs)
        return self._verify_speaker(self.enrol_speakers(enrolment, "known"), enrolment.inputs, tests, threshold, prior)

    def verify_each(
        self,
        enrol: AudioSources,
        tests: AudioSources,
        *,
        rate: int | None = None,
        channel: ChannelChoice = None,
        prior: float | None = None,
        false_accept: float | None = None,
    ) -> list[Verification | InputInfo]:
        """Return the result of `verify` for each of `tests`, such as the speakers of a call, embedding `enrol` once.

        A rejected test gives its description, which has an `error`. Raises AudioError if all tests are rejected.
        """
        self._check_decision_options(prior, false_accept)
        threshold = self._compute_threshold(prior, false_accept)
        enrolment = self._compute_enrolment_voiceprints(enrol, rate, channel)
        voiceprints = self.compute_voiceprints(tests, rate=rate, channel=channel)
        raise_input_problems(enrolment.inputs)
        speaker = self.enrol_speakers(enrolment, "known")
        inputs = self.score(speaker, voiceprints).tests
        if all(info.problem for info in inputs):
            raise_input_problems(inputs)
        return [
            info
            if info.problem
            else self._verify_speaker(speaker, enrolment.inputs, voiceprints.select([index]), threshold, prior)
            for index, info in enumerate(inputs)
        ]

    def verify_claim(
        self,
        gallery: str | os.PathLike[str],
        speaker: str,
        recording: AudioSource,
        *,
        rate: int | None = None,
        channel: ChannelChoice = None,
        prior: float | None = None,
        false_accept: float | None = None,
        gallery_threshold: bool = True,
    ) -> Verification:
        """Return what `verify` does for `recording` and the recordings of `speaker` in `gallery`.

        A decision at `false_accept` uses the stricter of the model's threshold and, unless `gallery_threshold` is
        false, the one measured on the gallery's speakers. Raises DataError if `speaker` is not enrolled.
        """
        self._check_decision_options(prior, false_accept)
        loaded_gallery = self._galleries.get_gallery(gallery)
        enrolled, enrol_inputs = loaded_gallery.read_speaker(speaker)
        if false_accept is not None and gallery_threshold:
            assert self._system.false_accepts is not None
            impostors = loaded_gallery.get_pair_scores()
            threshold: Threshold | None = choose_false_accept_threshold(
                false_accept, self._system.false_accepts, impostors
            )
        else:
            threshold = self._compute_threshold(prior, false_accept)
        tests = self._compute_test_voiceprints(recording, rate, channel)
        return self._verify_speaker(enrolled, enrol_inputs, tests, threshold, prior)

    def enrol(
        self,
        gallery: str | os.PathLike[str],
        speaker: str,
        recordings: AudioSources,
        *,
        rate: int | None = None,
        channel: ChannelChoice = None,
        search_all: bool = False,
    ) -> list[InputInfo]:
        """Add `recordings` to `speaker` in the file `gallery`, creating either if necessary, and describe each one.

        A rejected recording is skipped, and its description has an `error`. Raises AudioError if all are rejected.
        One that matches another speaker has a `likely_duplicate`. Only the latest 10,000 enrolments are searched for
        that, unless `search_all` is true.
        """
        check_speaker_name(speaker)
        voiceprints = self._compute_enrolment_voiceprints(recordings, rate, channel)
        if not voiceprints.accepted_inputs:
            raise_input_problems(voiceprints.inputs)
        loaded_gallery = self._galleries.get_gallery(gallery)
        inputs = loaded_gallery.mark_likely_duplicates(voiceprints, speaker, search_all=search_all)
        loaded_gallery.add_voiceprints(voiceprints, [speaker] * len(voiceprints.accepted_inputs))
        return inputs

    def enrol_vectors(
        self,
        gallery: str | os.PathLike[str],
        speakers: Sequence[str],
        vectors: Floats,
        *,
        labels: Sequence[str] | None = None,
    ) -> None:
        """Add `vectors` (recording, dimension) to `gallery` in bulk, without a search for duplicates.

        `speakers` names the speaker of each row, and `labels` is what the gallery lists as each row's file. For a
        model that takes audio, the vectors are those of `embed`.
        """
        enrol_stored_vectors(self._system, self._galleries.get_gallery(gallery), speakers, vectors, labels)

    def load_gallery(self, gallery: str | os.PathLike[str]) -> None:
        """Load `gallery` into memory now, so that the first `identify` is fast. Create it if it does not exist."""
        self._galleries.get_gallery(gallery).load()

    def migrate_gallery(self, gallery: str | os.PathLike[str]) -> None:
        """Convert `gallery` to the current format, and record this model's embedder in it."""
        self._galleries.get_gallery(gallery).migrate()

    def identify(
        self,
        gallery: str | os.PathLike[str],
        tests: AudioSources,
        *,
        rate: int | None = None,
        channel: ChannelChoice = None,
        unknown_prior: float = 0.5,
        top: int = 5,
        false_accept: float | None = None,
        gallery_threshold: bool = True,
    ) -> list[Identification]:
        """Return, for each test, the most probable speaker in `gallery`, if any, and the `top` candidates.

        `unknown_prior` is the prior probability that the speaker is not enrolled. `false_accept` is the largest
        fraction of unknown speakers who may get any name. By default it is 5%, if the gallery is large enough to
        measure that, and the prior must also favour the speaker. If `gallery_threshold` is false, nothing is measured
        on the gallery. The result of a rejected test has an `error`. Raises AudioError if all tests are rejected.
        """
        calibration = self._require_calibration("identification")
        _check_probability(unknown_prior, "unknown_prior")
        if top < 1:
            raise SettingsError("invalid_value", "top", f"it is {top}; request at least one candidate")
        self._check_decision_options(None, false_accept)
        loaded_gallery = self._galleries.get_gallery(gallery)
        loaded_gallery.check_not_empty()  # before the tests are embedded
        voiceprints = self.compute_voiceprints(tests, rate=rate, channel=channel)
        rule = IdentificationRule(unknown_prior, false_accept, gallery_threshold)
        results = loaded_gallery.identify(voiceprints, calibration, top, rule)
        if all(result.error for result in results):
            raise_input_problems(result.test for result in results)
        return results

    def embed(
        self,
        recordings: AudioSources,
        *,
        rate: int | None = None,
        channel: ChannelChoice = None,
        member: str | None = None,
    ) -> Float32:
        """Return the vectors before the back end, as (recording, dimension).

        The vectors of a fusion's distinct embedders are concatenated, unless `member` names one system. The limits of
        the calibration do not apply. Raises AudioError if a recording has no speech.
        """
        embeddings = self.compute_embeddings(recordings, rate=rate, channel=channel, member=member)
        return np.array([embedding.vector for embedding in embeddings])

    @limit_blas_threads()
    def compute_embeddings(
        self,
        recordings: AudioSources,
        *,
        rate: int | None = None,
        channel: ChannelChoice = None,
        member: str | None = None,
    ) -> list[Embedding]:
        """Return each vector of `embed` with its recording's name, speech duration and warning."""
        if self.rate is None:
            message = f'"{self.model.name}" was trained on imported vectors; use a model that was trained on audio'
            raise DataError("no_embedder", "", message)
        if member is not None and member not in self.members:
            message = f'the model has no member "{member}"{format_suggestion(member, self.members)}'
            raise SettingsError("unknown_name", "member", message)
        by_embedder = {item.embedder: item for item in self._system.subsystems if member in (None, item.name)}
        embeddings: list[Embedding] = []
        problems = ProblemCollector()
        for batch in iter_recording_batches(iter_recordings(recordings, rate=rate, channel=channel)):
            voiceprints = embed_recordings(list(by_embedder.values()), batch, augment=False)
            embeddings += _describe_embeddings(batch, voiceprints, self.rate, problems)
        problems.raise_if_any(AudioError)
        return embeddings

    @limit_blas_threads()
    def _embed_recordings(self, recordings: Iterable[Recording], for_enrolment: bool) -> VoiceprintSet:
        sets = [
            VoiceprintSet(*embed_covered_recordings(self._system, batch, for_enrolment=for_enrolment), self.sha256)
            for batch in iter_recording_batches(recordings)
        ]
        return VoiceprintSet.concatenate(sets)

    def _import_vectors(self, vectors: Sequence[InputVector]) -> VoiceprintSet:
        voiceprints = Voiceprints.from_vectors(np.array([item.vector for item in vectors]))
        for subsystem in self._system.subsystems:  # raises for a wrong dimension, which must not reach a gallery
            subsystem.back_end.transform(voiceprints.vectors[0, :1])
        inputs = tuple(InputInfo(item.file, item.part, item.sha256, None, None, "") for item in vectors)
        return VoiceprintSet(inputs, (voiceprints,) * len(self._system.subsystems), self.sha256)

    def _compute_enrolment_voiceprints(
        self, sources: AudioSources, rate: int | None, channel: ChannelChoice
    ) -> VoiceprintSet:
        """Return the voiceprints of one speaker's distinct recordings."""
        _check_enrolment_channel(channel)
        if self.rate is None:
            return self._import_vectors(list(_iter_distinct(load_vectors(sources))))
        recordings = iter_one_speaker_per_file(iter_recordings(sources, rate=rate, channel=channel))
        return self._embed_recordings(_iter_distinct(recordings), for_enrolment=True)

    def _compute_test_voiceprints(self, test: AudioSource, rate: int | None, channel: ChannelChoice) -> VoiceprintSet:
        tests = self.compute_voiceprints(test, rate=rate, channel=channel)
        if len(tests.inputs) > 1:
            message = f"it contains {len(tests.inputs):,} tests; choose one channel, or one vector as in FILE:NAME"
            raise DataError("several_tests", tests.inputs[0].file, message)
        return tests

    def _verify_speaker(
        self,
        speaker: EnrolledSpeakers,
        enrol_inputs: Sequence[InputInfo],
        test: VoiceprintSet,
        threshold: Threshold | None,
        prior: float | None,
    ) -> Verification:
        scores = self.score(speaker, test)
        raise_input_problems(scores.tests)
        score, calibration = scores.score.item(), self.calibration
        llr = log10_llr = bound = decision = None
        if calibration is not None and scores.llr is not None:
            llr, bound = scores.llr.item(), calibration.find_bound(score)
            log10_llr = llr / math.log(10)
            if threshold is not None:
                decision = Decision.from_threshold(score, llr, threshold, prior)
        inputs = list(enrol_inputs), scores.tests[0]
        return Verification(llr, log10_llr, score, decision, *inputs, self.sha256, bound, calibration)

    def _check_decision_options(self, prior: float | None, false_accept: float | None) -> None:
        if prior is not None and false_accept is not None:
            message = "prior and false_accept each determine the threshold; pass only one"
            raise SettingsError("conflicting_settings", "", message)
        for parameter, value in (("prior", prior), ("false_accept", false_accept)):
            if value is not None:
                self._require_calibration("a decision")
                _check_probability(value, parameter)

    def _compute_threshold(self, prior: float | None, false_accept: float | None) -> Threshold | None:
        if prior is not None:
            return Threshold(math.log((1 - prior) / prior), "prior")
        if false_accept is not None:
            assert self._system.false_accepts is not None
            return Threshold(self._system.false_accepts.threshold(false_accept), "model", false_accept)
        return None

    def _require_calibration(self, purpose: str) -> CalibrationSummary:
        if (calibration := self.calibration) is None:
            raise DataError(
                "not_calibrated",
                "",
                f'{purpose} needs LLRs, but "{self.model.name}" is not calibrated; '
                "add `calibration: {train: dev}` to its workflow, run it, and export the model again",
            )
        return calibration


def _describe_embeddings(
    recordings: Sequence[Recording], voiceprints: Sequence[Voiceprints], model_rate: int, problems: ProblemCollector
) -> Iterator[Embedding]:
    for row, recording in enumerate(recordings):
        if not all(item.seconds[0, row] for item in voiceprints):
            message = "no speech was found; check the recording and its channel, or omit it"
            problems.add("no_speech", recording.label, message)
        vector = np.concatenate([item.vectors[0, row] for item in voiceprints])
        warning = format_bandwidth_warning(recording.sample_rate, model_rate)
        yield Embedding(recording.name, recording.file, vector, float(voiceprints[0].seconds[0, row]), warning)


def _iter_distinct(inputs: Iterable[Input]) -> Iterator[Input]:
    """Yield the first occurrence of each input."""
    keys = set()
    for item in inputs:
        if (key := (item.sha256, item.part)) not in keys:
            keys.add(key)
            yield item


def _check_enrolment_channel(channel: ChannelChoice) -> None:
    if selects_all_channels(channel):
        message = "the channels of a recording may contain different people; choose one to enrol"
        raise SettingsError("invalid_value", "channel", message)


def _check_probability(value: float, parameter: str) -> None:
    if not 0 < value < 1:
        message = f"{value:g} is not a valid probability; use a fraction between 0 and 1, such as 0.01"
        raise SettingsError("invalid_value", parameter, message)
