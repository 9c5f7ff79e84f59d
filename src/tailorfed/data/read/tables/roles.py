"""The columns that say whose row it is and which split it belongs to."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.cells import Cells, as_text
from tailorfed.data.read.parsing.spelling import fold, listed, shown
from tailorfed.data.read.tables.table import Remarks
from tailorfed.errors import InputError

_SPLITS = {
    **dict.fromkeys(("train", "training", "trn", "tr"), 0),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), 1),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "hold-out"), 2),
}
_HAS_WORD = re.compile(r"[^\W\d_]{3}")
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")


def client_key(name: str) -> str:
    """`ZURICH` is `Zurich`, and `7.0` is `7`. But `007` is not `7`, and codes such as `a1` and `A1` differ."""
    if whole := _WHOLE.fullmatch(name.strip()):
        return whole[1]
    return fold(name) if _HAS_WORD.search(name) else unicodedata.normalize("NFC", name.strip())


def client_texts(raw: RawTable, column: str | None) -> np.ndarray | None:
    """str per row, "" where empty. `NA` and `?` are names like any other."""
    if column is None:
        stems = np.array([origin.stem for origin in raw.origins], dtype=object)
        return stems[raw.origin_of] if raw.is_folder else None
    cells = Cells.of(as_text(raw.columns[column], column, raw.name))
    names = [unicodedata.normalize("NFC", text) for text in cells.texts.to_pylist()]
    return cells.per_row(np.array(names, dtype=object), "")


def check_one_file_each(raw: RawTable) -> None:
    seen: dict[str, str] = {}
    for origin in raw.origins:
        if not origin.is_nested and seen.setdefault(origin.stem, origin.name) != origin.name:
            raise InputError(
                f"{seen[origin.stem]} and {origin.name} would both be the client {shown(origin.stem)}. "
                "Keep one of them in the folder."
            )


def merge_spellings(clients: np.ndarray, remarks: Remarks) -> np.ndarray:
    """Each client under its commonest spelling."""
    codes, names = pd.factorize(clients)
    return commonest_spellings(names, np.bincount(codes), remarks)[codes]


def commonest_spellings(names: np.ndarray, counts: np.ndarray, remarks: Remarks) -> np.ndarray:
    """For each of the distinct names, which have so many rows."""
    chosen: dict[str, str] = {}
    for code in np.argsort(-counts, kind="stable"):
        chosen.setdefault(client_key(names[code]), names[code])
    _warn_of_near_twins(chosen.values(), remarks)
    if len(chosen) == len(names):
        return names
    merged = np.array([chosen[client_key(name)] for name in names], dtype=object)
    changed = merged != names
    remarks.notes.append(
        f"Took the clients {listed(names[changed])} as other spellings of {listed(dict.fromkeys(merged[changed]))}."
    )
    return merged


def _warn_of_near_twins(names: Iterable[str], remarks: Remarks) -> None:
    seen: dict[str, str] = {}
    for name in filter(_HAS_WORD.search, names):
        twin = seen.setdefault(fold(name).strip(".,;:'\"").replace(". ", " "), name)
        if twin != name:
            remarks.warnings.append(
                f"{shown(name)} and {shown(twin)} are two clients. If they are one, spell it one way."
            )
            return


def read_split(raw: RawTable, column: str) -> np.ndarray:
    cells = Cells.of(as_text(raw.columns[column], column, raw.name))
    marks = np.array([_SPLITS.get(fold(text), -1) for text in cells.texts.to_pylist()], dtype=np.int8)
    split = cells.per_row(marks, -1)
    for row in np.flatnonzero(split < 0)[:1]:
        raise InputError(
            f"{raw.where(row)}: the split column {shown(column)} has {shown(cells.text_at(row))}. "
            "Mark every row train, val or test."
        )
    return split
