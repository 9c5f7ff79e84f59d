"""Reads new recordings, and cuts and scales them as the training windows were."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.encode.signal_encoder import SignalEncoder
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.arrays.values import check_size
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import NewRows
from tailorfed.data.read.tables.clients import client_texts
from tailorfed.data.read.tables.labels import read_labels
from tailorfed.data.read.tables.predict import open_as_in_training
from tailorfed.data.read.tables.target import possible_columns
from tailorfed.data.schema import Schema
from tailorfed.data.signals import recordings, timeline
from tailorfed.errors import InputError


def read_new_windows(
    source: Path | pd.DataFrame, encoder: SignalEncoder, client_column: str | None, labels_of: Schema | None = None
) -> tuple[NewRows, dict[str, Any]]:
    """Returns a row for each window, and columns that say where each lies in the source.

    Labels are looked at only with `labels_of`. A window then has one class, or the mean of its samples' numbers.
    """
    remarks = Remarks()
    reading = encoder.reading
    window = encoder.window
    roles = (client_column, encoder.time_column, encoder.recording_column)
    targets = possible_columns(labels_of.target) if labels_of else ()
    wanted = (*encoder.channels, *filter(None, roles), *targets)
    raw = open_as_in_training(source, reading, wanted, remarks, nested=True)
    if absent := [name for name in encoder.channels if raw.find(name) is None]:
        raise InputError(
            f"{raw.name} has no column {listed(absent)}, which the model was trained with. {raw.advice_on(absent[0])}"
        )
    if not len(raw):
        raise InputError(f"{raw.name} has a header but no rows. Add the samples.")
    labels = read_labels(raw, labels_of, reading, remarks) if labels_of else None
    raw = replace(raw, columns={name: raw.columns[column] for name in wanted if (column := raw.find(name))})
    client, time_column, recording = (name if name in raw.columns else None for name in roles)
    if encoder.time_column and not time_column:
        remarks.notes.append(f"There is no column {shown(encoder.time_column)}, so the samples are taken as unbroken.")

    reader = ColumnReader(raw, reading, remarks, predicting=True)
    values, time = recordings.read_values(reader, encoder.channels, time_column)
    clients = client_texts(raw, client)
    line = timeline.arrange(recordings.number_recordings(reader, clients, recording), time, encoder.max_gap)
    recordings.say_breaks(reader, line, values, encoder.channels, remarks)
    recordings.warn_of_rates([*line.steps, *filter(None, [encoder.step])], remarks)
    values = values[line.order]
    begins = line.begins
    usable = ~np.isnan(values).any(axis=1)
    if labels is not None:
        labels = labels[line.order]
        if labels.dtype.kind == "f":
            usable &= ~np.isnan(labels)
        else:
            begins = begins | timeline.changes(labels)
            usable = usable & (labels != "")
    firsts, lengths = timeline.stretches(begins, usable)
    count = int(timeline.window_counts(lengths, window, encoder.stride).sum())
    if not count:
        alike = "" if labels is None else "one label, "
        raise InputError(
            f"The model takes windows of {window:,} samples, but the longest stretch of {raw.name} with {alike}no gap "
            f"and no missing value has {int(lengths.max(initial=0)):,}. Give a longer recording."
        )
    check_size((count, len(encoder.channels), window), f"The windows of {raw.name}", "Give less at a time.")
    starts = timeline.window_starts(firsts, lengths, window, encoder.stride)
    starts = starts[np.argsort(line.order[starts])]  # as they lie in the source
    remarks.notes.append(f"Each row is a window of {counted(window, 'sample')}; one begins every {encoder.stride:,}.")

    first = line.order[starts]
    last = line.order[starts + window - 1]
    places: dict[str, Any] = {}
    if raw.is_folder:
        places["file"] = [raw.origins[number].name for number in raw.origin_of[first]]
    places |= {"first_line": raw.lines[first], "last_line": raw.lines[last]}
    notes = (*remarks.notes, *remarks.warnings)
    if labels is not None:
        is_number = labels.dtype.kind == "f"
        labels = np.array([labels[at : at + window].mean() for at in starts]) if is_number else labels[starts]
    return NewRows(encoder.encode(values, starts), None if clients is None else clients[first], notes, labels), places
