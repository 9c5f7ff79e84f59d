"""Reads the sources whose columns have types: Parquet files and DataFrames."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data import limits
from tailorfed.data.names.spelling import name_key
from tailorfed.data.read.files.raw import Origin, RawTable, Request
from tailorfed.errors import InputError


def read_parquet(origin: Origin, file: IO[bytes], request: Request) -> Iterator[RawTable]:
    """Yields the whole table, or its pieces if the request is streaming."""
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        width = max(len(parquet.schema), 1)
        limits.check_shape(origin.name, 1, width)
        if not (request.streaming and parquet.metadata.num_rows):
            yield _as_raw(origin, _read_within_limits(origin.name, file, parquet.metadata), 0)
            return
        done = 0
        for batch in parquet.iter_batches(max(limits.PIECE_CELLS // width, 1), use_threads=False):
            yield _as_raw(origin, batch, done)
            done += batch.num_rows
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{origin.name} is not a readable Parquet file ({reason}). Export it again.") from None


def _read_within_limits(name: str, file: IO[bytes], metadata: Any) -> pa.Table:
    import pyarrow.parquet

    leaves = [metadata.schema.column(place) for place in range(metadata.num_columns)]
    limits.check_shape(name, metadata.num_rows, len(leaves))
    groups = [metadata.row_group(place) for place in range(metadata.num_row_groups)]
    chunks = [group.column(place) for group in groups for place in range(len(leaves))]
    limits.check_shape(name, sum(chunk.num_values for chunk in chunks) // max(len(leaves), 1), len(leaves))
    fixed = metadata.num_rows * sum(max(leaf.length or 0, 0) for leaf in leaves)
    limits.check_unpacked(name, max(fixed, sum(chunk.total_uncompressed_size for chunk in chunks)))
    # Text stays a dictionary until its size is known, because one long value that repeats is tiny on disk.
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
    file.seek(0)
    table = pyarrow.parquet.ParquetFile(pa.BufferReader(file.read()), read_dictionary=texts).read()
    limits.check_unpacked(name, sum(_expanded_size(chunk) for column in table for chunk in column.chunks))
    return table


def _as_raw(origin: Origin, table: pa.Table | pa.RecordBatch, rows_before: int) -> RawTable:
    kept = [place for place, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    names = [table.column_names[place].strip() for place in kept]
    columns = [_plain(table[place]) for place in kept]
    return RawTable.of(replace(origin, row_word="row"), names, columns, rows_before + 1 + np.arange(table.num_rows))


def read_frame(frame: pd.DataFrame, request: Request) -> RawTable:
    """Reads a DataFrame. A level of its index becomes a column if the request wants it."""
    origin = Origin("the DataFrame", row_word="index")
    limits.check_shape(origin.name, *frame.shape)
    names = [str(name).strip() for name in frame.columns]
    series = [column for _, column in frame.items()]
    if request.layouts and not (request.predicting and request.matches(names)):
        layout = next((layout for layout in request.layouts if len(layout) == len(names)), None)
        if layout is None and not request.predicting:
            raise InputError(f"--names gives {len(request.layouts[0])} names, but {origin.name} has {len(names)}.")
        names = list(layout or names)
    absent = request.wanted_keys - set(map(name_key, names))
    for level, name in enumerate(frame.index.names):
        if name is not None and name_key(str(name)) in absent:
            names.append(str(name))
            series.append(frame.index.get_level_values(level).to_series())
    raw = RawTable.of(origin, names, [_from_pandas(column) for column in series], frame.index.to_numpy())
    declared = (
        name
        for name, column in zip(names, series, strict=True)
        if isinstance(column.dtype, pd.CategoricalDtype) and pd.api.types.is_numeric_dtype(column.cat.categories)
    )
    return replace(raw, categorical=frozenset(declared))


def _from_pandas(column: pd.Series) -> pa.Array:
    if not isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        try:
            converted = pa.array(column, from_pandas=True)
            if not isinstance(getattr(converted.type, "value_type", None), pa.ExtensionType):
                return _plain(converted)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            pass  # The types are mixed, so the values are read as a file's text would be.
    texts = [str(value).encode(errors="replace").decode() for value in column.tolist()]
    return pa.array(texts, pa.string(), mask=column.isna().to_numpy())


def _expanded_size(chunk: pa.Array) -> int:
    if not pa.types.is_dictionary(chunk.type) or pa.types.is_primitive(chunk.type.value_type):
        return 0
    return pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Converts a column to text, numbers or timestamps. Lists and the like stay, and are refused only if used."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    kind = column.type
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_duration(kind):
        return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        return column
