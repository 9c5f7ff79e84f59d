"""Reads a table as an exported model's inputs, with the reader that `tailorfed predict` uses."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import Reading, TableEncoder, days_since_1970
from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.tables.clients import client_key, client_texts
from tailorfed.data.read.tables.predict import open_as_in_training, read_exposures, read_features
from tailorfed.export.standalone.runtimes import ModelInputs

_UNSEEN = " unseen"  # No category begins with a space.


def read_table_inputs(source: Path | pd.DataFrame, description: dict[str, Any]) -> ModelInputs:
    """Returns the values of each input. Text stays text until `model_inputs` hashes it, a few rows at a time."""
    encoder = _encoder_of(description)
    client_column = description["client_column"]
    remarks = Remarks()
    exposure = description.get("exposure")
    wanted = (*(column.name for column in encoder.columns), client_column, exposure)
    raw = open_as_in_training(source, encoder.reading, wanted, remarks)
    features = read_features(raw, encoder, remarks)

    values = {}
    for entry, column in zip(description["inputs"], encoder.columns, strict=True):
        parsed = features[column.name]
        if column.kind == "number":
            values[entry["name"]] = parsed.to_numpy(dtype=np.float64, copy=True)
        elif column.kind == "date":
            values[entry["name"]] = days_since_1970(parsed)
        elif column.kind == "text":
            values[entry["name"]] = parsed.to_numpy(dtype=object, na_value="")
        elif entry["type"] == "string":
            values[entry["name"]] = np.array([*column.values, _UNSEEN, ""], dtype=object)[column.codes(parsed)]
        else:
            values[entry["name"]] = column.codes(parsed).astype(np.int64)

    client = description["client"]
    names = client_texts(raw, raw.find(client_column) if client_column else None)
    named = set() if names is None else set(names)
    if others := sorted(name for name in named if name and client_key(name) != client_key(client)):
        remarks.warnings.append(
            f"Some rows name other clients ({listed(others)}). All rows go through the model of {shown(client)}."
        )
    exposures = read_exposures(raw, exposure, encoder.reading, remarks)
    return ModelInputs(values, [*remarks.notes, *remarks.warnings], [], exposures)


def _encoder_of(description: dict[str, Any]) -> TableEncoder:
    entries = description["inputs"]
    reading = Reading(
        **description["reading"],
        missing_in={entry["column"]: entry["missing"] for entry in entries},
        units={entry["column"]: entry["unit"] for entry in entries if entry.get("unit")},
    )
    return TableEncoder(columns=description["encoding"], reading=reading)
