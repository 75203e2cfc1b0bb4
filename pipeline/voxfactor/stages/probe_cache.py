"""The store's cache of audio hashes and headers. Losing it costs only time, so no failure here is an error."""

import gzip
import io
import zlib
from contextlib import suppress

import polars as pl

from voxfactor.errors import StoreError
from voxfactor.files import write_atomically
from voxfactor.store import Store

CACHE_PATH = "cache/audio-3.parquet.gz"
"""Relative to the store. Increment the number when a column, or a decoder's count of frames, changes."""

CACHE_KEY = ["path", "command"]
CACHE_SCHEMA = pl.Schema(
    {
        "path": pl.String,
        "command": pl.Boolean,
        "signature": pl.String,
        "version": pl.String,
        "rate": pl.Int64,
        "channels": pl.Int64,
        "frames": pl.Int64,
        "is_irregular": pl.Boolean,
        "is_canonical": pl.Boolean,
    }
)


def load_cache(store: Store | None) -> pl.DataFrame:
    """Return the cached rows; none if the cache is absent, unreadable or corrupt."""
    if store is not None:
        with suppress(OSError, EOFError, zlib.error, pl.exceptions.PolarsError):
            return pl.read_parquet(gzip.decompress((store.directory / CACHE_PATH).read_bytes()), schema=CACHE_SCHEMA)
    return pl.DataFrame(schema=CACHE_SCHEMA)


def update_cache(store: Store, rows: pl.DataFrame) -> None:
    """Insert or replace rows, creating the store if necessary. Concurrent writers can only drop each other's rows."""
    cached = load_cache(store)
    rows = rows.select(CACHE_SCHEMA.names()).join(cached, on=CACHE_SCHEMA.names(), how="anti", nulls_equal=True)
    if rows.is_empty():
        return
    buffer = io.BytesIO()
    pl.concat([cached.join(rows, on=CACHE_KEY, how="anti"), rows]).write_parquet(buffer)
    with suppress(StoreError):
        store.create()
        with write_atomically(store.directory / CACHE_PATH) as file:
            file.write(gzip.compress(buffer.getvalue(), compresslevel=0))  # for the checksum, which Parquet lacks
