"""Reads the names of the clients that a table's rows belong to."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from tailorfed.data.names.spelling import fold, name_words
from tailorfed.data.owners import Owners
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.files.cells import Cells, as_text
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError

_HAS_WORD = re.compile(r"[^\W\d_]{3}")
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")


def client_key(name: str) -> str:
    """Returns what identifies a client.

    `ZURICH` is `Zurich`, and `7.0` is `7`. But `007` is not `7`, and codes such as `a1` and `A1` differ.
    """
    if whole := _WHOLE.fullmatch(name.strip()):
        return whole[1]
    return fold(name) if _HAS_WORD.search(name) else unicodedata.normalize("NFC", name.strip())


def client_texts(raw: RawTable, column: str | None) -> np.ndarray | None:
    """Returns each row's client, or "". Without a column, a folder's files name the clients.

    `NA` and `?` are names like any other.
    """
    if column is None:
        stems = np.array([origin.stem for origin in raw.origins], dtype=object)
        return stems[raw.origin_of] if raw.is_folder else None
    cells = Cells.of(as_text(raw.columns[column], column, raw.name))
    names = [unicodedata.normalize("NFC", text) for text in cells.texts.to_pylist()]
    return cells.per_row(np.array(names, dtype=object), "")


def rows_named(raw: RawTable, column: str, names: Iterable[str]) -> np.ndarray:
    """Returns a mask of the rows whose client is spelled as one of `names`."""
    return pd.Series(client_texts(raw, column), dtype=object).isin(list(names)).to_numpy()


def check_one_file_each(raw: RawTable) -> None:
    """Refuses a folder in which two files would name the same client."""
    seen: dict[str, str] = {}
    for origin in raw.origins:
        if not origin.is_nested and seen.setdefault(origin.stem, origin.name) != origin.name:
            raise InputError(
                f"{seen[origin.stem]} and {origin.name} would both be the client {shown(origin.stem)}. "
                "Keep one of them in the folder."
            )


def merge_spellings(clients: np.ndarray, remarks: Remarks) -> np.ndarray:
    """Gives each row the commonest spelling of its client."""
    codes, names = pd.factorize(clients)
    return commonest_spellings(names, np.bincount(codes), remarks)[codes]


def commonest_spellings(names: np.ndarray, counts: np.ndarray, remarks: Remarks) -> np.ndarray:
    """Returns the commonest spelling for each of the distinct names. `counts` are the rows of each."""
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


def count_names(names: np.ndarray) -> Counter[str]:
    """Counts the rows of each name, in the order in which the names first appear."""
    codes, distinct = pd.factorize(names)
    return Counter(dict(zip(distinct, np.bincount(codes).tolist(), strict=True)))


def member_rows(owners: Owners, name: str, origin: str, remarks: Remarks) -> tuple[np.ndarray, bool]:
    """Returns a mask of the member's rows, and whether they have its name. If all name one client, all are its."""
    counts = dict(zip(owners.names, owners.sizes.tolist(), strict=True))
    is_member, has_name = member_names(counts, name, origin, remarks)
    return is_member[owners.index], has_name


def member_names(counts: Mapping[str, int], name: str, origin: str, remarks: Remarks) -> tuple[np.ndarray, bool]:
    """Does the same as `member_rows` for the clients' names. `counts` are the rows of each."""
    keys = list(map(client_key, counts))
    sizes = np.array(list(counts.values()))
    is_member = np.array([key == client_key(name) for key in keys])
    if len(set(keys) - {""}) <= 1:
        return np.ones_like(is_member), bool(is_member.all())
    if not is_member.any():
        raise InputError(
            f"{origin} has rows of several clients ({listed(filter(None, counts))}), but none of {shown(name)}, "
            "which is this member's name. Give a file with only your own rows, or call them so."
        )
    taken = counted(int(sizes[is_member].sum()), "row")
    remarks.notes.append(f"Took {taken} of {shown(name)}, out of {sizes.sum():,} in {origin}.")
    if twins := [key for key in keys if key != client_key(name) and name_words(key) == name_words(client_key(name))]:
        remarks.warnings.append(f"Left out the rows of {listed(twins)}. If they are yours, write {shown(name)} there.")
    return is_member, True
