"""The scores of a trial list by an exported model, computed as a workflow computes them."""

from collections.abc import Sequence

import numpy as np

from voxfactor.arrays import Float32, Ints, compact_indices
from voxfactor.audio import Clip
from voxfactor.casework.embedding import Tracker
from voxfactor.casework.trial_audio import TrialAudio
from voxfactor.errors import AudioError
from voxfactor.io.trials import Trials
from voxfactor.recogniser.blas import limit_blas_threads
from voxfactor.recogniser.embedding import embed_recordings
from voxfactor.recogniser.enrolment import enrol_models, score_trials
from voxfactor.recogniser.model import Subsystem, TrainedSystem
from voxfactor.recogniser.recordings import ChannelChoice, iter_recording_batches, load_audio
from voxfactor.recogniser.voiceprints import Voiceprints, deduplicate_records
from voxfactor.scoring import Quality


def score_trial_list(
    system: TrainedSystem, trials: Trials, audio: TrialAudio, channel: ChannelChoice, track: Tracker
) -> tuple[Float32, Ints]:
    """Return each trial's unbounded score, and the indices of the `audio.clips` that contain no speech.

    A trial without speech on one side scores 0. Raises AudioError if that is every trial.
    """
    subsystems, enrol_count = deduplicate_records(system.subsystems), audio.enrol_rows.max() + 1
    enrolled = _embed_clips(subsystems, audio.clips[:enrol_count], channel, track, augment=True)
    recordings = [Voiceprints(item.vectors[:1], item.seconds[:1], item.snr_db[:1]) for item in enrolled]
    if test_clips := audio.clips[enrol_count:]:
        tests = _embed_clips(subsystems, test_clips, channel, track, augment=False)
        recordings = [Voiceprints.concatenate(pair) for pair in zip(recordings, tests, strict=True)]
    has_speech = np.all([item.seconds[0] > 0 for item in recordings], axis=0)
    seconds, snr_db = recordings[0].seconds[0], recordings[0].snr_db[0]

    enrol_rows, models = (column[has_speech[audio.enrol_rows]] for column in (audio.enrol_rows, audio.enrol_models))
    model_seconds = np.bincount(models, seconds[enrol_rows], len(trials.models)).astype(np.float32)
    is_usable = (model_seconds > 0)[trials.model_index] & has_speech[audio.test_rows][trials.test_index]
    if not is_usable.any():
        message = "no speech was found, and no trial has speech on both sides; check the recordings and their channel"
        raise AudioError("no_speech", audio.clips[has_speech.argmin()].path, message)
    model_codes = np.cumsum(model_seconds > 0, dtype=np.int32) - 1
    trial_models = trials.model_index[is_usable]
    test_rows, test_index = compact_indices(audio.test_rows[trials.test_index[is_usable]], len(has_speech))
    columns = []
    for subsystem, versions, clean in zip(subsystems, enrolled, recordings, strict=True):
        members, back_end = versions.select(enrol_rows), subsystem.back_end
        model_sets = enrol_models(back_end, members.vectors, members.seconds > 0, model_codes[models])
        noisy_weights = subsystem.enrolment.compute_noisy_model_weight(clean.snr_db[0, test_rows])
        test_vectors = clean.vectors[0, test_rows]
        columns.append(
            score_trials(back_end, model_sets, test_vectors, noisy_weights, model_codes[trial_models], test_index)
        )
    scores = np.zeros(len(trials), np.float32)
    if system.calibrator:
        quality = Quality(seconds[test_rows][test_index], model_seconds[trial_models], snr_db[test_rows][test_index])
        scores[is_usable] = system.calibrator.apply(np.column_stack(columns), quality)
    else:
        scores[is_usable] = columns[0]
    return scores, np.flatnonzero(~has_speech)


@limit_blas_threads()
def _embed_clips(
    subsystems: Sequence[Subsystem], clips: Sequence[Clip], channel: ChannelChoice, track: Tracker, *, augment: bool
) -> list[Voiceprints]:
    description = "Embedding the models" if augment else "Embedding the tests"
    recordings = (load_audio(clip, channel=channel) for clip in track(clips, description, len(clips)))
    batches = [embed_recordings(subsystems, batch, augment=augment) for batch in iter_recording_batches(recordings)]
    return [Voiceprints.concatenate(items) for items in zip(*batches, strict=True)]
