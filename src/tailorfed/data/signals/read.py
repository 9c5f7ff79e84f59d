"""Reads signal files to train on."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tailorfed.data.encode.signal_encoder import SignalFormat
from tailorfed.data.encode.table_encoder import Reading
from tailorfed.data.examples import Examples, Target
from tailorfed.data.options import DataOptions, flag
from tailorfed.data.owners import Owners, factorize
from tailorfed.data.phrases import counted, first_at, shown
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.files.sources import open_source
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table_reader import MakeTarget, given_reading, request_of
from tailorfed.data.read.tables.clients import check_one_file_each, client_texts, merge_spellings
from tailorfed.data.read.tables.corrections import corrected_as_asked
from tailorfed.data.read.tables.roles import Roles, find_roles, read_split
from tailorfed.data.read.tables.target import make_target, target_kind
from tailorfed.data.signals import recordings, timeline
from tailorfed.data.signals.channels import changing_channels, numeric_columns
from tailorfed.data.signals.windows import Samples, cut, default_stride
from tailorfed.errors import InputError
from tailorfed.tasks import find_task


def read_signal_examples(source: Path | pd.DataFrame, options: DataOptions) -> Examples:
    """Reads a table with a client column, or a folder with a table or a folder of recordings for each client."""
    remarks = Remarks()
    return cut_table(open_signals(source, options, remarks), options, remarks)


def open_signals(source: Path | pd.DataFrame, options: DataOptions, remarks: Remarks) -> RawTable:
    _refuse_inapplicable(options)
    return open_source(source, replace(request_of(options), nested=True), remarks).table


def cut_table(
    raw: RawTable,
    options: DataOptions,
    remarks: Remarks,
    clients: np.ndarray | None = None,
    make_target: MakeTarget = make_target,
) -> Examples:
    """Cuts a table's samples into labelled windows.

    A team's member gives `clients`, with its name in its rows and "" in the others, and its own `make_target`.
    """
    assert options.window
    roles = find_roles(raw, options)
    recording = _recording_column(raw, roles, options)
    raw, reading = corrected_as_asked(raw, given_reading(raw, roles, options), options)
    reader = ColumnReader(raw, reading, remarks)

    channels = numeric_columns(reader, [name for name in roles.features if name != recording], roles.forced, remarks)
    values, time = recordings.read_values(reader, channels, roles.time)
    lacks = {"label": reader.absent(roles.target_spec.column)}
    if clients is None:
        clients = _clients(raw, roles, reading, remarks)
        lacks["client"] = clients == ""
    complete = _complete_rows(raw, lacks if time is None else lacks | {"time": np.isnan(time)}, remarks)
    complete &= clients != ""
    if not complete.any():
        raise InputError(f"None of the member's own samples in {raw.name} has a label. Fill that column.")
    target, marks = _labels(
        ColumnReader(raw.keep(complete), reading, remarks), complete, roles, options, remarks, make_target
    )
    owners = Owners(*factorize(np.where(clients == "", clients[complete][0], clients)))

    line = timeline.arrange(recordings.number_recordings(reader, clients, recording), time, options.max_gap)
    order = line.order
    samples = Samples(
        raw.name,
        values[order],
        replace(target, values=target.values[order]),
        replace(owners, index=owners.index[order]),
        line.begins,
        complete[order],
        None if marks is None else marks[order],
    )
    kept = changing_channels(samples, channels, roles.forced, options.window, remarks)
    channels = [channels[place] for place in kept]
    ordered = samples.values[:, kept]
    samples = replace(samples, values=ordered, usable=samples.usable & ~np.isnan(ordered).any(axis=1))
    recordings.say_breaks(reader, line, values[:, kept], channels, remarks)
    recordings.warn_of_rates(line.steps, remarks)

    found = {
        "units": {name: unit for name in (*channels, roles.time) if name and (unit := reader.units.get(name))},
        "decimal": reader.decimal.found,
        "date_order": reader.date_order.found,
        "layouts": _layouts(reading, channels, roles.time),
    }
    format = SignalFormat(
        channels=tuple(channels),
        window=options.window,
        stride=options.stride or default_stride(options.window),
        time_column=roles.time,
        recording_column=recording,
        max_gap=options.max_gap,
        step=float(np.median(line.steps)) if line.steps else None,
        reading=reading.model_copy(update=found),
    )
    try:
        examples = cut(samples, format)
    except InputError as error:  # what was noticed on the way is most often the cause
        causes = [note for note in remarks.notes if note.startswith(("Time jumps", "No window"))]
        raise InputError(" ".join([str(error), *causes])) from None
    notes = (*remarks.notes, *examples.notes)
    warnings = (*remarks.warnings, *examples.warnings)
    return replace(examples, client_column=roles.client, notes=notes, warnings=warnings)


def _refuse_inapplicable(options: DataOptions) -> None:
    for option in ("partition", "clients", "partition_seed"):
        if option in options.given:
            raise InputError(
                f"{flag(option)} does not go with --window, as it would deal overlapping windows to different "
                "clients. Leave it out, and say whose each recording is with --client or with folders."
            )
    for option in ("categorical", "text"):
        if set(getattr(options, option)) - {options.target}:
            raise InputError(f"{flag(option)} does not go with --window, as channels are numbers. Use --drop.")
    if options.max_gap and not options.named_time:
        raise InputError("--max-gap needs the column that holds the time. Name it with --time.")


def _recording_column(raw: RawTable, roles: Roles, options: DataOptions) -> str | None:
    if options.recording is None:
        return None
    column = raw.require(options.recording, "--recording")
    if column in (roles.time, roles.target_spec.column):
        other = "--time" if column == roles.time else "--target"
        raise InputError(f"Column {shown(column)} is given to both {other} and --recording. Choose one.")
    return column


def _clients(raw: RawTable, roles: Roles, reading: Reading, remarks: Remarks) -> np.ndarray:
    """Returns each row's client, or "" where it has none."""
    clients = client_texts(raw, roles.client)
    if clients is None:
        raise InputError(
            f"There are no clients in {raw.name}. Name the column that says whose sample it is with --client, or give "
            "a folder with a table or a folder of recordings for each client."
        )
    if roles.client is None:
        check_one_file_each(replace(raw, origins=tuple(origin for origin in raw.origins if not origin.is_nested)))
        return clients
    clients[np.isin(clients, reading.missing_in.get(roles.client, ()))] = ""
    return merge_spellings(clients, remarks)


def _complete_rows(raw: RawTable, lacks: dict[str, np.ndarray], remarks: Remarks) -> np.ndarray:
    complete = np.ones(len(raw), dtype=bool)
    for role, lacking in lacks.items():
        rows = np.flatnonzero(lacking & complete)
        complete &= ~lacking
        if not complete.any():
            raise InputError(f"No sample of {raw.name} is left, as none has a {role}. Fill that column.")
        if len(rows):
            remarks.notes.append(
                f"No window has the {counted(len(rows), 'sample')} without a {role} "
                f"({first_at(raw.where(rows[0]), len(rows))})."
            )
    return complete


def _labels(
    reader: ColumnReader,
    complete: np.ndarray,
    roles: Roles,
    options: DataOptions,
    remarks: Remarks,
    make_target: MakeTarget,
) -> tuple[Target, np.ndarray | None]:
    """Returns the target and the marks of the split for every row, with 0 in those that are not complete."""

    def spread(values: np.ndarray) -> np.ndarray:
        everywhere = np.zeros(len(complete), dtype=values.dtype)
        everywhere[complete] = values
        return everywhere

    target_spec = roles.target_spec
    kinds = {
        target_spec.column: target_kind(
            reader, target_spec, find_task(options.task), roles.forced.get(target_spec.column)
        )
    }
    numbers = None
    if kinds[target_spec.column] == "number":
        numbers = reader.read(kinds)[target_spec.column]
    found = make_target(reader, target_spec, find_task(options.task), numbers, remarks)
    marks = None if roles.split is None else spread(read_split(reader.raw, roles.split))
    return Target(target_spec.name, found.task, spread(found.values), found.classes, found.label_type), marks


def _layouts(reading: Reading, channels: list[str], time: str | None) -> tuple[tuple[str, ...], ...]:
    """Returns the columns that a new file without a header may have.

    Those are all columns, all but the label, the time and the channels, or just the channels.
    """
    if not reading.layouts:
        return ()
    timed = tuple(name for name in reading.layouts[0] if name in (*channels, time))
    return tuple(dict.fromkeys([*reading.layouts[:2], timed, tuple(channels)]))
