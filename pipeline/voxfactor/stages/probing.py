"""Inspection of each recording during planning: the version that enters keys, the duration, and any problem."""

import os
import time
from collections.abc import Collection
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from voxfactor.audio.access import AudioAccessError, open_file, run_command, stat_regular_file, translate_errors
from voxfactor.audio.clips import AudioHeader, Clip
from voxfactor.audio.reading import describe_clip, read_header
from voxfactor.corpus.datasets import get_clips
from voxfactor.errors import AudioError
from voxfactor.stages.audio_versions import (
    check_unmodified,
    compute_signature,
    create_access_failure,
    decode_problem,
    encode_problem,
    format_time_version,
    hash_content,
    scan_file,
)
from voxfactor.stages.probe_cache import CACHE_KEY, CACHE_SCHEMA, load_cache, update_cache
from voxfactor.stages.thread_pool import map_in_batches
from voxfactor.store import Store

PROBE_RETRY_DELAYS_SECONDS = (0.2, 1.0)
CHECKPOINT_INTERVAL_SECONDS = 60.0

_MAX_BATCH_ROWS = 2000
_NOMINAL_SECONDS = 10.0  # the assumed length of a command that may not be run
_SCHEMA = pl.Schema(
    [
        *CACHE_SCHEMA.items(),
        ("problem", pl.String()),
        ("header_problem", pl.String()),
        ("is_inaccessible", pl.Boolean()),
        ("is_device_error", pl.Boolean()),
    ]
)


class _Source(NamedTuple):
    """A file or a command: one row of `_SCHEMA`."""

    path: str
    command: bool
    signature: str | None = None
    version: str | None = None
    rate: int | None = None
    channels: int | None = None
    frames: int | None = None
    is_irregular: bool = False
    is_canonical: bool = False
    """Whether `version` is the hash of a canonical WAV file, whose bytes follow from its rate and samples."""
    problem: str | None = None
    header_problem: str | None = None
    """Applies only to clips whose length is not listed; the others raise it when they are read."""
    is_inaccessible: bool = False
    is_device_error: bool = False


class ClipProber:
    """Inspects each file or command once for a plan, in parallel, using the hashes and headers cached in `store`.

    Without `run_commands`, commands are collected in `skipped_commands`, and their lengths are estimated. With
    `checkpoint`, a long scan saves the cache periodically; otherwise only `save_cache` writes. `stale_utterances`
    get new keys, as explained in `find_stale_skips`.
    """

    def __init__(
        self,
        *,
        by_content: bool,
        store: Store | None = None,
        run_commands: bool = True,
        checkpoint: bool = False,
        stale_utterances: Collection[str] = (),
    ) -> None:
        self.by_content, self.stale_utterances = by_content, stale_utterances
        self.skipped_commands: set[str] = set()
        self._store, self._run_commands, self._checkpoint = store, run_commands, checkpoint
        self._sources = pl.DataFrame(schema=_SCHEMA)
        self._last_save_time = time.monotonic()

    def describe_clips(self, clips: pl.DataFrame) -> pl.DataFrame:
        """Return `DataSet.clips` with all `seconds` filled in, and with `version`, `signature`, `rate` and `problem`.

        `rate` is null where the length was listed. A clip with a `problem` has the version "unusable", so its block
        gets another key once the recording is repaired. `decode_problem` reads that column.

        `is_revised` marks the clips whose samples can differ from those that format-1 stores were computed from.
        Two clips that are both `is_canonical` have equal samples only if they have the same `version`.
        """
        needs_header = pl.col("seconds").is_null() | self.by_content
        self._probe_sources(clips.group_by(CACHE_KEY).agg(needs_header=needs_header.any()))
        rows = clips.join(self._sources, on=CACHE_KEY, how="left", maintain_order="left")
        is_listed = pl.col("seconds").is_not_null()
        rows = rows.with_columns(problem=pl.coalesce("problem", pl.when(~is_listed).then("header_problem")))
        rows = pl.concat(map(self._measure_clips, [*rows.iter_slices(_MAX_BATCH_ROWS)] or [rows]), rechunk=True)
        is_usable = pl.col("problem").is_null()
        is_mixed = pl.col("channel").eq_missing("mix") & (~needs_header | (pl.col("channels") > 1))
        is_whole_mono = pl.col("start").is_null() & pl.col("end").is_null() & pl.col("channels").eq_missing(1)
        return rows.select(
            *clips.drop("seconds").columns,
            "signature",
            "problem",
            version=pl.when(is_usable).then("version").otherwise(pl.lit("unusable")),
            seconds=pl.when(is_usable).then(pl.coalesce("seconds", "measured_seconds")).otherwise(0.0),
            rate=pl.when(is_usable & ~is_listed).then("rate"),
            is_revised=is_usable & ((needs_header & pl.col("is_irregular")) | is_mixed).fill_null(False),
            is_canonical=is_usable & is_whole_mono & pl.col("is_canonical"),
        )

    def save_cache(self) -> None:
        """Write the hashes and headers that have been computed so far to the store's cache."""
        if self._store is not None and self.by_content:
            is_reusable = pl.col("problem").is_null() & (pl.col("command") | pl.col("signature").is_not_null())
            update_cache(self._store, self._sources.filter(is_reusable))
        self._last_save_time = time.monotonic()

    @cached_property
    def _cache(self) -> pl.DataFrame:
        return load_cache(self._store if self.by_content else None)

    def _measure_clips(self, rows: pl.DataFrame) -> pl.DataFrame:
        seconds: list[float | None] = []
        problems = rows["problem"].to_list()
        details = rows.select("seconds", *AudioHeader._fields).iter_rows()
        for index, (clip, (listed_seconds, *header)) in enumerate(zip(get_clips(rows), details, strict=True)):
            seconds.append(None)
            if listed_seconds is not None or problems[index] is not None:
                continue
            if header[0] is None:
                seconds[index] = _NOMINAL_SECONDS
                continue
            try:
                seconds[index] = describe_clip(clip, AudioHeader(*header)).seconds
            except AudioError as error:
                problems[index] = encode_problem(error)
        return rows.with_columns(
            measured_seconds=pl.Series(seconds, dtype=pl.Float64), problem=pl.Series(problems, dtype=pl.String)
        )

    def _probe_sources(self, requests: pl.DataFrame) -> None:
        """Add the requested sources to `_sources`. Inaccessible ones are retried together, after one delay for all."""
        has_outcome = pl.any_horizontal(pl.col("rate", "problem", "header_problem").is_not_null())
        is_complete = has_outcome | (pl.col("version").is_not_null() & ~pl.col("needs_header"))
        pending = requests.join(self._sources, on=CACHE_KEY, how="left").filter(~is_complete).select(requests.columns)
        for delay in (0, *PROBE_RETRY_DELAYS_SECONDS):
            if pending.is_empty():
                return
            time.sleep(delay)
            self._inspect_in_parallel(pending.join(self._cache, on=CACHE_KEY, how="left").sort("path"))
            pending = pending.join(self._sources.filter("is_inaccessible"), on=CACHE_KEY, how="semi")
        if (device_errors := self._sources.filter("is_device_error")).height:
            raise create_access_failure(decode_problem(device_errors["problem"][0]))

    def _inspect_in_parallel(self, requests: pl.DataFrame) -> None:
        def inspect_row(row: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(self._inspect_source(_Source(*row[1:]), needs_header=row[0]))

        tables: list[pl.DataFrame] = []
        sources: list[tuple[Any, ...]] = []
        rows = requests.select("needs_header", *CACHE_SCHEMA).iter_rows()
        for batch in map_in_batches(inspect_row, rows, requests.height):
            sources += batch
            is_due = self._checkpoint and time.monotonic() - self._last_save_time > CHECKPOINT_INTERVAL_SECONDS
            if is_due or len(sources) >= _MAX_BATCH_ROWS:
                tables.append(pl.DataFrame(sources, _SCHEMA, orient="row"))
                sources.clear()
            if is_due:
                self._replace_sources(tables)
                tables.clear()
                self.save_cache()
        self._replace_sources([*tables, pl.DataFrame(sources, _SCHEMA, orient="row")])

    def _replace_sources(self, results: list[pl.DataFrame]) -> None:
        self._sources = pl.concat([self._sources, *results]).unique(CACHE_KEY, keep="last")

    def _inspect_source(self, cached: _Source, needs_header: bool) -> _Source:
        inspect = self._inspect_command if cached.command else self._inspect_file
        try:
            with translate_errors(cached.path):
                return inspect(cached, needs_header)
        except AudioError as error:
            source = _Source(cached.path, cached.command, problem=encode_problem(error))
            if isinstance(error, AudioAccessError):
                return source._replace(is_inaccessible=True, is_device_error=error.is_device_error)
            return source

    def _inspect_file(self, cached: _Source, needs_header: bool) -> _Source:
        path = cached.path
        status = stat_regular_file(path)
        signature = compute_signature(path, status) if self.by_content else None
        if signature is not None and signature == cached.signature:
            if cached.rate is not None or not needs_header:
                return cached
            source = cached
        elif self.by_content:
            version, header = scan_file(path)
            if header is None:
                source = _Source(path, False, signature, version)
            else:
                source = _Source(path, False, signature, version, *header, True)
        else:
            if not needs_header and not os.access(path, os.R_OK):
                open_file(path).close()  # Raises the specific error.
            source = _Source(path, False, None, format_time_version(status))
        if needs_header and source.rate is None:
            source = _add_header(source, None)
        check_unmodified(path, status)
        return source

    def _inspect_command(self, cached: _Source, needs_header: bool) -> _Source:
        """A script or a glob hides a command's inputs, so only running it shows whether its output has changed."""
        command = cached.path
        if not self._run_commands:
            self.skipped_commands.add(command)
            return cached._replace(version="not executed" if self.by_content else command)
        if not (self.by_content or needs_header):
            return _Source(command, True, None, command)
        content = run_command(command)
        return _add_header(_Source(command, True, None, hash_content(content) if self.by_content else command), content)


def _add_header(source: _Source, content: bytes | None) -> _Source:
    try:
        header = read_header(Clip(source.path, command=source.command), content)
    except AudioAccessError:
        raise
    except AudioError as error:
        return source._replace(header_problem=encode_problem(error))
    return source._replace(**header._asdict())
