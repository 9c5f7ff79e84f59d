"""Reads the columns that `predict --keep` copies from new rows, as they are written there."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tailorfed.data.read.arrays import values
from tailorfed.data.read.arrays.npz import NpzFile
from tailorfed.data.read.arrays.read import IN_MEMORY, need_key
from tailorfed.data.schema import Schema
from tailorfed.data.sources import existing_path
from tailorfed.errors import InputError, did_you_mean


def read_kept_columns(source: Any, schema: Schema, names: Sequence[str]) -> dict[str, Any]:
    """Returns each column by its name in the source. Those of a file are text, so that an ID such as 007 stays."""
    if isinstance(source, str | os.PathLike):
        source = existing_path(source)
    if schema.inputs.kind == "table" and not isinstance(source, Path):
        from tailorfed.data.read.tables.plain_row import as_frame

        columns = {str(name): column for name, column in as_frame(source).items()}
        if absent := [name for name in names if name not in columns]:
            raise InputError(f"There is no column {absent[0]!r} to keep. {did_you_mean(absent[0], columns)}")
        return {name: columns[name].array for name in names}
    if schema.inputs.kind == "table":
        from tailorfed.data.read.files.cells import as_text
        from tailorfed.data.read.remarks import Remarks
        from tailorfed.data.read.tables.predict import open_as_in_training

        reading = schema.inputs.reading
        unchanged = reading.model_copy(update={"mends": reading.mends.model_copy(update={"recode": {}, "scale": {}})})
        inputs = [column.name for column in schema.inputs.columns]
        raw = open_as_in_training(source, unchanged, (*inputs, schema.client_column, *names), Remarks())
        found = [raw.require(name, "--keep") for name in names]
        return {name: as_text(raw.columns[name], name, raw.name).fill_null("").to_pylist() for name in found}
    arrays = NpzFile(source) if isinstance(source, Path) and source.suffix.lower() == ".npz" else source
    if schema.inputs.kind == "signal" or not isinstance(arrays, Mapping):
        raise InputError("--keep copies the columns of a table, or the arrays of an .npz. Leave it out.")
    origin = str(source) if isinstance(source, Path) else IN_MEMORY
    keys = [need_key(arrays, name, origin, " --keep names it.") for name in names]
    return {key: values.as_column(arrays[key], f"{key!r} in {origin}").tolist() for key in keys}
