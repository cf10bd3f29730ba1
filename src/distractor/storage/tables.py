"""The public Parquet files of a run directory: stored rows, and the tables derived from them."""

import io
from collections.abc import Mapping

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from distractor.errors import BadInputError
from distractor.storage.base import Store

Tables = Mapping[str, pl.DataFrame]


def scan_parquet(store: Store, key: str) -> pl.LazyFrame:
    try:
        # A directory name may contain `[`, `*` or `=`, which polars would parse as globs or partitions.
        rows = pl.scan_parquet(store.fetch(key), glob=False, hive_partitioning=False)
        rows.collect_schema()
    except FileNotFoundError, pl.exceptions.ComputeError:
        raise BadInputError(f"{store.locate(key)} is missing or corrupt. `distractor report` rebuilds it.") from None
    return rows


def is_readable(store: Store, key: str) -> bool:
    """Return True if the Parquet file exists and every page of it decodes."""
    try:
        with pq.ParquetFile(store.fetch(key), page_checksum_verification=True) as file:
            return sum(map(len, file.iter_batches())) == int(file.metadata.num_rows)
    except OSError, pa.ArrowException:  # an unreachable store raises neither
        return False


def write_frame(store: Store, key: str, frame: pl.DataFrame) -> None:
    with store.open_atomic_write(key) as path:
        frame.write_parquet(buffer := io.BytesIO())
        path.write_bytes(buffer.getbuffer())  # polars would wrap a disk-full OSError in its own type


def read_tables(store: Store) -> Tables:
    names = [name for name in store.list_names("tables") if name.endswith(".parquet")]
    return {name.removesuffix(".parquet"): scan_parquet(store, f"tables/{name}").collect() for name in names}


def write_tables(store: Store, tables: Mapping[str, pl.DataFrame | None]) -> None:
    """Write each table. None deletes a stale table from a previous report that the rows no longer support."""
    for name, table in tables.items():
        if table is None:
            store.delete(f"tables/{name}.parquet")
        else:
            write_frame(store, f"tables/{name}.parquet", table)


def stage_frames(store: Store, frames: Mapping[str, pl.DataFrame]) -> None:
    """Write the frames whose files are missing or corrupt. Keys are content hashes."""
    for key, frame in frames.items():
        if not is_readable(store, key):
            write_frame(store, key, frame)
