"""Reads recordings, their clock and their channels, both for training and for prediction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tailorfed.data.names.spelling import category_key
from tailorfed.data.phrases import counted, first_at, listed
from tailorfed.data.read.files.cells import MISSING_NUMBERS, matching
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.parsing.dates import DATE_AS_NUMBER
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import Kind
from tailorfed.data.read.tables.roles import sortable, time_kind
from tailorfed.data.signals.timeline import GAP_IN_STEPS, Timeline

_OTHER_RATE = 1.25


def read_values(
    reader: ColumnReader, channels: Sequence[str], time_column: str | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the values as [samples, channels], and each sample's time. NaN is missing, and dates become seconds."""
    kinds: dict[str, Kind] = dict.fromkeys(channels, "number")
    if time_column is not None:
        texts = reader.cells(time_column).without_spellings(MISSING_NUMBERS).texts
        is_count = matching(texts, DATE_AS_NUMBER).all()  # 20000 is a reading of a clock here, not a spreadsheet's day
        kinds[time_column] = "number" if is_count else time_kind(reader, time_column)
    columns = reader.read(kinds)
    time = None if time_column is None else sortable(columns[time_column])
    return np.stack([columns[name] for name in channels], axis=1), time


def number_recordings(reader: ColumnReader, clients: np.ndarray | None, column: str | None) -> np.ndarray:
    """Returns a number for each row, which rows share if they have the same file, client and recording."""
    keys = [] if clients is None else [pd.factorize(clients)[0]]
    if column is not None:
        cells = reader.cells(column)
        spellings = np.array([category_key(text) for text in cells.texts.to_pylist()], dtype=object)
        keys.append(cells.per_row(pd.factorize(spellings)[0], -1) + 1)
    numbers = reader.raw.origin_of
    for key in keys:
        numbers = pd.factorize(numbers * (int(key.max()) + 1) + key)[0]
    return numbers


def say_breaks(
    reader: ColumnReader, line: Timeline, values: np.ndarray, channels: Sequence[str], remarks: Remarks
) -> None:
    if line.was_sorted:
        remarks.notes.append("The rows were not in the order of their time, and were sorted by it.")
    if line.gaps:
        remarks.notes.append(
            f"Time jumps or goes back in {counted(line.gaps, 'place')}, and no window spans those. "
            f"A jump is a step of more than {GAP_IN_STEPS:g} usual ones, unless the run has a --max-gap."
        )
    missing = np.isnan(values)
    if len(rows := np.flatnonzero(missing.any(axis=1))):
        names = listed(name for name, lacks in zip(channels, missing.any(axis=0), strict=True) if lacks)
        remarks.notes.append(
            f"No window has the {counted(len(rows), 'sample')} with a value missing in {names} "
            f"({first_at(reader.raw.where(rows[0]), len(rows))})."
        )


def warn_of_rates(steps: Sequence[float], remarks: Remarks) -> None:
    if steps and max(steps) > _OTHER_RATE * min(steps):
        remarks.warnings.append(
            f"The usual time between samples is {min(steps):.4g} in one recording and {max(steps):.4g} in another. "
            "Windows are counted in samples, so resample the recordings to one rate."
        )
