"""`--rename`, `--recode` and `--scale`: fitting a file to the columns of a team."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tailorfed.data.encode.table_encoder import Corrections, Reading
from tailorfed.data.options import DataOptions
from tailorfed.data.read.files.client_frames import open_frames
from tailorfed.data.read.files.formats import read_bytes
from tailorfed.data.read.files.pieces import Pieces
from tailorfed.data.read.files.raw import RawTable, Request
from tailorfed.data.read.files.sources import open_path, open_source, read_content
from tailorfed.data.read.parsing.cells import Cells, as_text
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.parsing.spelling import category_key, listed, shown
from tailorfed.data.read.tables.table import Remarks
from tailorfed.errors import InputError

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_CONVERSION = re.compile(rf"\s*(-?{_NUMBER})\s*([-+]{_NUMBER})?\s*")
_PAIRS = re.compile(r"(.+?)=([^,=]*(?:,[^,=]*)*?)(?:,(?=[^,]*=)|$)")


def mend(raw: RawTable, reading: Reading) -> RawTable:
    """A later file, read as the training file was. A column that it lacks is passed over."""
    mends = reading.mends
    raw = _renamed(raw, {old: new for old, new in mends.rename.items() if raw.find(old) and not raw.find(new)})
    raw = _with_values_mended(raw, reading, mends, np.ones(len(raw), dtype=bool))
    empty = {raw.find(name) or name: pa.nulls(len(raw), pa.string()) for name in mends.absent}
    return replace(raw, columns=raw.columns | empty) if empty else raw


def renames_of(options: DataOptions) -> dict[str, str]:
    renames = {}
    for given in options.rename:
        old, _, new = (part.strip() for part in given.rpartition("="))
        if not old or not new:
            raise InputError(f"--rename takes your column's name and the team's, as OLD=NEW, not {shown(given)}.")
        renames[old] = new
    return renames


def with_old_names(request: Request, renames: Mapping[str, str]) -> Request:
    """So that the header is known by the file's own names too."""
    return replace(request, wanted=(*request.wanted, *renames))


def open_renamed(source: Path | pd.DataFrame, request: Request, options: DataOptions, remarks: Remarks) -> RawTable:
    """As `open_source`, with `--rename`."""
    return open_sites(source, request, options, remarks)[0]


def open_sites(
    source: Path | pd.DataFrame | Mapping[Any, pd.DataFrame], request: Request, options: DataOptions, remarks: Remarks
) -> tuple[RawTable, dict[str, list[str]]]:
    """And the columns that each file has, by the file's name. A folder's files are renamed one by one."""
    renames = renames_of(options)
    request = with_old_names(request, renames)
    if isinstance(source, Mapping):
        return open_frames(source, request, renames)
    if isinstance(source, pd.DataFrame) or not source.is_dir():
        return renamed_as_asked(open_source(source, request, remarks), options), {}
    headers: dict[str, list[str]] = {}
    unused = set(renames)

    def read_file(path: Path, request: Request, remarks: Remarks) -> RawTable:
        part = read_content(path, read_bytes(path), request, remarks)
        own = {old: new for old, new in renames.items() if part.find(old)}
        unused.difference_update(own)
        part = _renamed(part, own)
        headers[part.name] = list(part.columns)
        return part

    raw = open_path(source, request, remarks, read_file).with_lines(request)
    for old in unused:
        raw.require(old, "--rename")
    return raw, {origin.name: [*headers[origin.name], *dict(origin.keys)] for origin in raw.origins}


def renamed_as_asked(raw: RawTable, options: DataOptions) -> RawTable:
    """To be called before any column is looked for."""
    renames = renames_of(options)
    for old in renames:
        raw.require(old, "--rename")
    return _renamed(raw, renames)


def mended_as_asked(raw: RawTable, reading: Reading, options: DataOptions) -> tuple[RawTable, Reading]:
    """The table with its values mended, and the reading that mends later files alike.

    In a folder, `SITE/COL` mends one site's rows. That is not stored: later files have the team's spelling and unit.
    """
    by_site: dict[str, tuple[dict[str, dict[str, str]], dict[str, tuple[float, float]]]] = {"": ({}, {})}
    for given in options.recode:
        site, column, pairs = _column_of(raw, given, ":", "--recode", "COL:OLD=NEW,...")
        by_site.setdefault(site, ({}, {}))[0].setdefault(column, {}).update(_read_pairs(pairs, given))
    for given in options.scale:
        site, column, conversion = _column_of(raw, given, "=", "--scale", "COL=FACTOR")
        by_site.setdefault(site, ({}, {}))[1][column] = _read_conversion(conversion, given)
    stems = np.array([origin.stem for origin in raw.origins], dtype=object)
    for site, (recode, scale) in by_site.items():
        if recode or scale:
            rows = (stems == site)[raw.origin_of] if site else np.ones(len(raw), dtype=bool)
            raw = _with_values_mended(raw, reading, Corrections(recode=recode, scale=scale), rows)
    mends = Corrections(rename=renames_of(options), recode=by_site[""][0], scale=by_site[""][1])
    return raw, reading.model_copy(update={"mends": mends})


def mended_pieces(top: RawTable, pieces: Pieces, reading: Reading, options: DataOptions) -> tuple[Pieces, Reading]:
    """The same for a long table, whose first rows are `top`. Its pieces are not renamed yet."""
    if not (options.rename or options.recode or options.scale):
        return pieces, reading
    mended = Pieces(mended_as_asked(renamed_as_asked(piece, options), reading, options)[0] for piece in pieces)
    return mended, mended_as_asked(top, reading, options)[1]


def _column_of(raw: RawTable, given: str, mark: str, option: str, form: str) -> tuple[str, str, str]:
    """The site, if one is named; the column; and the rest. A column's name may itself have the mark."""
    cuts = [place for place, character in enumerate(given) if character == mark]
    if not cuts:
        raise InputError(f"{option} takes {form}, not {shown(given)}.")
    sites = {origin.stem for origin in raw.origins} if raw.is_folder else set()
    for cut in cuts:
        name = given[:cut].strip()
        site, _, of_site = name.partition("/")
        if column := raw.find(name):
            return "", column, given[cut + 1 :]
        if site in sites and (column := raw.find(of_site)):
            return site, column, given[cut + 1 :]
    name = given[: cuts[0]].strip()
    raise InputError(f"{raw.name} has no column {shown(name)} ({option}). {raw.advice_on(name)}")


def _read_pairs(pairs: str, given: str) -> dict[str, str]:
    found = _PAIRS.findall(pairs)
    if not found:
        raise InputError(f"--recode takes COL:OLD=NEW,..., such as sex:M=male,F=female, not {shown(given)}.")
    if any(new.strip() == "?" for _, new in found):
        raise InputError(f"--recode {shown(given)} still has a ?. Put the team's spelling in its place.")
    olds = [category_key(old) for old, _ in found]
    if twice := sorted({old for old in olds if olds.count(old) > 1}):
        raise InputError(f"--recode {shown(given)} has {listed(twice)} twice. Give each value one new spelling.")
    return {old: new.strip() for old, (_, new) in zip(olds, found, strict=True)}


def _read_conversion(text: str, given: str) -> tuple[float, float]:
    found = _CONVERSION.fullmatch(text)
    factor, offset = (float(found[1]), float(found[2] or 0)) if found else (0.0, 0.0)
    if not factor or not math.isfinite(factor + offset):
        raise InputError(
            f"--scale takes COL=FACTOR, such as sysbp=7.5, or COL=FACTOR+OFFSET, such as temp=1.8+32; "
            f"not {shown(given)}."
        )
    return factor, offset


def _renamed(raw: RawTable, renames: dict[str, str]) -> RawTable:
    if not renames:
        return raw
    new = {raw.find(old): name for old, name in renames.items()}
    columns = {new.get(name, name): column for name, column in raw.columns.items()}
    if len(columns) < len(raw.columns):
        raise InputError(f"--rename gives two columns of {raw.name} one name. Give each its own.")
    return replace(raw, columns=columns, categorical=frozenset(new.get(name, name) for name in raw.categorical))


def _with_values_mended(raw: RawTable, reading: Reading, mends: Corrections, rows: np.ndarray) -> RawTable:
    for name, spellings in mends.recode.items():
        if column := raw.find(name):
            cells = Cells.of(as_text(raw.columns[column], column, raw.name))
            old = cells.texts.to_pylist()
            new = [spellings.get(category_key(text), text) for text in old]
            places = pa.array(cells.codes + len(old) * rows, mask=cells.codes < 0)
            raw = replace(raw, columns=raw.columns | {column: pa.array([*old, *new], pa.string()).take(places)})
    for name, (factor, offset) in mends.scale.items():
        if column := raw.find(name):
            markers = {column: reading.missing_in.get(name, reading.missing_in.get(column, ()))}
            reader = ColumnReader(raw, reading.model_copy(update={"missing_in": markers}), Remarks())
            numbers = reader.read({column: "number"})[column]
            scaled = pa.array(np.where(rows, numbers * factor + offset, numbers), from_pandas=True)
            raw = replace(raw, columns=raw.columns | {column: scaled})
    return raw
