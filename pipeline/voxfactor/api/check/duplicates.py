"""Detection of audio that training and evaluation data share, without decoding the corpus.

Three filters of increasing cost each keep only the clips that match a clip of the opposite set: by duration or content
hash, by a hash of the first samples, and by the fingerprint that `check` computes for every clip.
"""

import hashlib

import polars as pl

from voxfactor.api.check.audio import CLIP_KEY, AudioScan, get_channel_identifiers, map_clips, scan_clips
from voxfactor.audio import Clip
from voxfactor.audio.reading import read_prefix
from voxfactor.errors import AudioError

_PREFIX_SECONDS = 0.25
_LISTED_DURATION_TOLERANCE_SECONDS = 1.0  # A list may round a duration, and a segment may overrun its recording.


def scan_possible_duplicates(training_clips: pl.DataFrame, evaluation_clips: pl.DataFrame) -> AudioScan:
    """Return a scan with the `file` of each clip, and its `fingerprint` if the opposite set may contain a duplicate.

    Both arguments have the columns of `Partition.clips`.
    """
    training_clips, evaluation_clips = (
        clips.select(*CLIP_KEY, "seconds", "rate", "version", "is_canonical").unique(CLIP_KEY, maintain_order=True)
        for clips in (training_clips, evaluation_clips)
    )
    # `rate` is null if the duration comes from a list and not from the file's header.
    is_exact = not (training_clips["rate"].has_nulls() or evaluation_clips["rate"].has_nulls())
    tolerance = 0.0 if is_exact else _LISTED_DURATION_TOLERANCE_SECONDS
    candidates = pl.concat(
        [
            _select_candidates(training_clips, evaluation_clips, tolerance).with_columns(is_training=True),
            _select_candidates(evaluation_clips, training_clips, tolerance).with_columns(is_training=False),
        ]
    )
    prefixes = map_clips(candidates, _hash_prefix, pl.Schema({"prefix": pl.String}), quiet=True).drop_nulls("prefix")
    matches = prefixes.filter(pl.col("is_training").n_unique().over("prefix") == 2).select(CLIP_KEY).unique()
    fingerprints = scan_clips(matches, decode=True, quiet=True).select(*CLIP_KEY, "fingerprint")
    clips = pl.concat([training_clips, evaluation_clips]).select(CLIP_KEY).unique(maintain_order=True)
    clips = clips.with_columns(file=get_channel_identifiers(clips))
    return AudioScan(clips.join(fingerprints, on=CLIP_KEY, how="left", nulls_equal=True, maintain_order="left"))


def _select_candidates(clips: pl.DataFrame, reference_clips: pl.DataFrame, tolerance_seconds: float) -> pl.DataFrame:
    """Return the clips that may equal a reference clip. Two canonical clips are compared by their content hashes."""
    seconds, other_references = clips["seconds"], reference_clips.filter(~pl.col("is_canonical"))
    return clips.filter(
        clips["version"].is_in(reference_clips.filter("is_canonical")["version"].implode())
        | _match_durations(seconds, other_references["seconds"], tolerance_seconds)
        | (_match_durations(seconds, reference_clips["seconds"], tolerance_seconds) & ~clips["is_canonical"])
    )


def _match_durations(seconds: pl.Series, reference_seconds: pl.Series, tolerance_seconds: float) -> pl.Series:
    durations = reference_seconds.sort()
    start_index = durations.search_sorted(seconds - tolerance_seconds, side="left")
    return durations.search_sorted(seconds + tolerance_seconds, side="right") > start_index


def _hash_prefix(clip: Clip) -> tuple[str | None]:
    try:
        return (hashlib.sha256(read_prefix(clip, _PREFIX_SECONDS).data).hexdigest(),)
    except AudioError:
        return (None,)  # The stage that reads the clip reports or skips it.
