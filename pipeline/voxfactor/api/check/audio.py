"""A scan of every recording: whether it is readable, its sample rate, and a fingerprint of its samples."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import NamedTuple, Self

import polars as pl
from rich.console import Console
from rich.progress import Progress

from voxfactor.audio import Clip, probe, read_audio
from voxfactor.code_policy import is_code_allowed, record_skipped_commands
from voxfactor.corpus.datasets import DataSet, get_clips
from voxfactor.embedders.base import format_bandwidth_warning
from voxfactor.errors import AudioError, Problem, format_list
from voxfactor.stages.thread_pool import map_in_batches

CLIP_KEY = ("path", "channel", "start", "end", "command")

_PROBLEM_COLUMNS = ("problem_code", "problem_location", "problem_message")
_CLIP_INFO_SCHEMA = pl.Schema(
    {
        "rate": pl.Int64,
        "seconds": pl.Float64,
        "fingerprint": pl.String,
        "is_silent": pl.Boolean,
        **dict.fromkeys(_PROBLEM_COLUMNS, pl.String),
    }
)
_SCAN_SCHEMA = pl.Schema([("file", pl.String()), *_CLIP_INFO_SCHEMA.items()])
_MAX_BATCH_ROWS = 2000
_FINGERPRINT_SAMPLE_RATE = 8000


class _ClipInfo(NamedTuple):
    """One row of `_CLIP_INFO_SCHEMA`."""

    rate: int | None = None
    seconds: float = 0.0
    fingerprint: str | None = None
    is_silent: bool = False
    problem_code: str | None = None
    problem_location: str | None = None
    problem_message: str | None = None


@dataclass(frozen=True, eq=False)
class AudioScan:
    """The properties of a set of clips."""

    clips: pl.DataFrame | None
    """The columns of `CLIP_KEY`, and some or all of those that `scan_clips` adds. None if there is no audio."""

    @classmethod
    def from_data_sets(cls, data_sets: Sequence[DataSet], *, decode: bool, quiet: bool) -> Self:
        """Scan the clips of `data_sets`. A clip that several of them contain is opened once."""
        tables = [data_set.clips.select(CLIP_KEY) for data_set in data_sets if data_set.clips is not None]
        if not tables:
            return cls(None)
        return cls(scan_clips(pl.concat(tables).unique(maintain_order=True), decode=decode, quiet=quiet))

    @property
    def clip_count(self) -> int:
        """The number of distinct clips."""
        return 0 if self.clips is None else self.clips.height

    @property
    def hours(self) -> float:
        """The total duration of the readable clips."""
        return 0.0 if self.clips is None else float(self.clips["seconds"].sum()) / 3600

    def get_table(self, data_set: DataSet) -> pl.DataFrame:
        """Return each clip of `data_set` with its `utterance`, `speaker`, `session` and the columns of `scan_clips`.

        A column that this scan lacks is null. An imported vector is identified by its file and its name.
        """
        table = data_set.table.select("utterance", data_set.get_column("speaker"), data_set.get_column("session"))
        if data_set.clips is None or self.clips is None:
            identifier = f"{data_set.vectors or data_set.name} " + pl.col("utterance")
            table = table.with_columns(file=identifier, fingerprint=identifier)
        else:
            clips = data_set.clips.select("utterance", *CLIP_KEY)
            clips = clips.join(self.clips, on=CLIP_KEY, nulls_equal=True, maintain_order="left")
            table = table.join(clips.drop(CLIP_KEY), on="utterance", maintain_order="left")
        nulls = (pl.lit(None, dtype).alias(name) for name, dtype in _SCAN_SCHEMA.items() if name not in table.columns)
        return table.with_columns(nulls).select("utterance", "speaker", "session", *_SCAN_SCHEMA)


def scan_clips(clips: pl.DataFrame, *, decode: bool, quiet: bool) -> pl.DataFrame:
    """Add the columns `file`, `rate`, `seconds`, `fingerprint`, `is_silent` and `problem_*` to `clips`.

    `file` identifies one channel of a file through any link to it. `fingerprint` is equal for clips with equal samples,
    or without `decode` for equal intervals of one `file`. A forbidden command is recorded as skipped.
    """
    run_commands = is_code_allowed()
    if not run_commands:
        record_skipped_commands(clips.filter("command")["path"])

    def scan_clip(clip: Clip) -> _ClipInfo:
        return _probe_clip(clip, decode) if run_commands or not clip.command else _ClipInfo()

    table = map_clips(clips, scan_clip, _CLIP_INFO_SCHEMA, quiet=quiet).with_columns(
        file=get_channel_identifiers(clips)
    )
    if decode:
        return table
    interval = pl.concat_str("file", pl.col("start", "end").cast(pl.String).fill_null(""), separator=" ")
    return table.with_columns(fingerprint=pl.when(pl.col("problem_code").is_null()).then(interval))


def get_scan_problems(table: pl.DataFrame) -> list[Problem]:
    """Return the problem of each unreadable clip in a table of `AudioScan.get_table`."""
    return [Problem(*row) for row in table.select(_PROBLEM_COLUMNS).drop_nulls().iter_rows()]


def map_clips(
    clips: pl.DataFrame, function: Callable[[Clip], tuple[object, ...]], schema: pl.Schema, *, quiet: bool
) -> pl.DataFrame:
    """Call `function` for each clip in a thread pool, and append its results as the columns of `schema`."""
    tables = [pl.DataFrame(schema=schema)]
    clip_objects = chain.from_iterable(map(get_clips, clips.iter_slices(_MAX_BATCH_ROWS)))
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=quiet or not console.is_terminal) as progress:
        progress_bar = progress.add_task("Reading audio", total=clips.height)
        for results in map_in_batches(function, clip_objects, clips.height):
            tables.append(pl.DataFrame(list(map(tuple, results)), schema, orient="row"))
            progress.advance(progress_bar, len(results))
    return clips.hstack(pl.concat(tables, rechunk=True))


def get_channel_identifiers(clips: pl.DataFrame) -> pl.Series:
    """Return each clip's command, or its path with symbolic links resolved, followed by its channel."""
    resolve_directory = cache(os.path.realpath)

    def resolve_path(path: str) -> str:
        # One lstat for each file: `Path.resolve` makes one for each component of each path.
        directory, name = os.path.split(path)
        return os.path.realpath(path) if os.path.islink(path) else f"{resolve_directory(directory)}/{name}"  # noqa: PTH114

    resolved_paths = {path: resolve_path(path) for path in clips.filter(~pl.col("command"))["path"].unique()}
    paths = pl.Series([resolved_paths.get(path, path) for path in clips["path"]], dtype=pl.String)
    return paths + " " + clips["channel"].fill_null("0")


def find_audio_warnings(data_name: str, table: pl.DataFrame, sample_rate: int) -> Iterator[Problem]:
    """Yield warnings about the recordings of one data set that are below `sample_rate`, silent or duplicated."""
    location = f'"{data_name}"'

    def format_recordings(rows: pl.DataFrame) -> str:
        return f"{rows.height:,} of its recordings ({format_list(rows['utterance'], 5)})"

    for (file_rate,), rows in table.filter(pl.col("rate") < sample_rate).group_by("rate", maintain_order=True):
        cause = f"{format_recordings(rows)}: each is {format_bandwidth_warning(file_rate, sample_rate)}"
        yield Problem("low_sample_rate", location, f"{cause}; lower front_end.rate, or exclude them")
    if (silent_rows := table.filter("is_silent")).height:
        cause = f"{format_recordings(silent_rows)}: each is silent"
        yield Problem("silent_audio", location, f"{cause}, so it is skipped in training and scores 0 in a trial")
    utterances = table.group_by("utterance", maintain_order=True).agg(
        pl.col("speaker").first(), pl.col("fingerprint").str.join(ignore_nulls=False)
    )
    duplicates = utterances.drop_nulls("fingerprint").filter(pl.col("fingerprint").is_duplicated())
    for _, rows in duplicates.group_by("fingerprint", maintain_order=True):
        speaker_note = f", under {count} speakers" if (count := rows["speaker"].n_unique()) > 1 else ""
        message = f"{format_list(rows['utterance'])} are the same audio{speaker_note}; keep one"
        yield Problem("duplicate_audio", location, message)


def _probe_clip(clip: Clip, decode: bool) -> _ClipInfo:
    try:
        sample_rate, _, seconds = probe(clip)
        if not decode:
            return _ClipInfo(sample_rate, seconds)
        samples = read_audio(clip, min(sample_rate, _FINGERPRINT_SAMPLE_RATE))
    except AudioError as error:
        problem = error.problems[0]
        return _ClipInfo(problem_code=problem.code, problem_location=problem.location, problem_message=problem.message)
    if samples.min() == samples.max():
        return _ClipInfo(sample_rate, seconds, is_silent=True)
    return _ClipInfo(sample_rate, seconds, f"{sample_rate} {hashlib.sha256(samples.data).hexdigest()}")
