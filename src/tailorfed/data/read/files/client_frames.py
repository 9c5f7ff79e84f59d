"""Reads `{name: DataFrame}` as one table, like a folder with a table for each client."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.names.spelling import find_name
from tailorfed.data.phrases import shown
from tailorfed.data.read.files.raw import RawTable, Request
from tailorfed.data.read.files.typed import read_frame
from tailorfed.errors import InputError

CLIENT = "client"  # the column that gets the names


def read_frames(frames: Mapping[Any, pd.DataFrame], request: Request) -> tuple[RawTable, dict[str, list[str]]]:
    """Returns the joined table, and the columns of each frame under the name that messages give it."""
    renames = request.renames
    for old in renames:
        if not any(find_name(old, list(map(str, frame.columns))) for frame in frames.values()):
            raise InputError(f"None of the DataFrames has a column {shown(old)} (--rename).")
    frames = {name: _renamed(frame, renames) for name, frame in frames.items()}
    raw = read_frame(joined_frames(frames), request)
    origins = tuple(replace(raw.origins[0], name=f"the DataFrame of {name!r}", stem=str(name)) for name in frames)
    everywhere = {str(column).strip() for frame in frames.values() for column in frame.columns}
    headers = {}
    for origin, frame in zip(origins, frames.values(), strict=True):
        lacking = everywhere - {str(column).strip() for column in frame.columns}
        headers[origin.name] = [column for column in raw.columns if column not in lacking]
    origin_of = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames.values()])
    return replace(raw, name="the data", origins=origins, origin_of=origin_of, is_folder=True), headers


def joined_frames(frames: Mapping[Any, pd.DataFrame]) -> pd.DataFrame:
    """Stacks the frames, with their names in the column `CLIENT`."""
    for name, frame in frames.items():
        if CLIENT in frame.columns or not frame.columns.is_unique:
            raise InputError(f"The DataFrame of {name!r} has a column {CLIENT!r}, or two of one name. Rename it.")
    return pd.concat([frame.assign(**{CLIENT: str(name)}) for name, frame in frames.items()])


def refuse_other_columns(frames: Mapping[Any, pd.DataFrame], dropped: Collection[str]) -> None:
    """Raises `InputError` unless all frames have the same columns, apart from the `dropped` ones."""
    first_name, first = next(iter(frames.items()))
    for name, frame in frames.items():
        if odd := [str(column) for column in set(frame.columns) ^ set(first.columns) if str(column) not in dropped]:
            raise InputError(
                f"Only one of the clients {first_name!r} and {name!r} has the column {min(odd)!r}. "
                "Give every client the same columns, or leave this one out with --drop."
            )


def _renamed(frame: pd.DataFrame, renames: Mapping[str, str]) -> pd.DataFrame:
    columns = {str(column): column for column in frame.columns}
    found = {columns[name]: new for old, new in renames.items() if (name := find_name(old, columns))}
    return frame.rename(columns=found) if found else frame
