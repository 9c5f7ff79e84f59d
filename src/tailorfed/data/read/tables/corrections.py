"""Applies `--rename`, `--recode` and `--scale`, which fit a file to the columns of a team."""

from __future__ import annotations

import math
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailorfed.data.encode.table_encoder import Corrections, Reading
from tailorfed.data.names.spelling import category_key
from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.files.cells import Cells, as_text
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_CONVERSION = re.compile(rf"\s*(-?{_NUMBER})\s*([-+]{_NUMBER})?\s*")
_PAIRS = re.compile(r"(.+?)=([^,=]*(?:,[^,=]*)*?)(?:,(?=[^,]*=)|$)")


def with_stored_corrections(raw: RawTable, reading: Reading) -> RawTable:
    """Corrects the values of a later file as the training file's were. A column that it lacks is passed over."""
    corrections = reading.mends
    raw = _with_values_corrected(raw, reading, corrections, np.ones(len(raw), dtype=bool))
    empty = {raw.find(name) or name: pa.nulls(len(raw), pa.string()) for name in corrections.absent}
    return replace(raw, columns=raw.columns | empty)


def renames_of(options: DataOptions) -> dict[str, str]:
    """Returns the team's name for each column that `--rename` names."""
    renames = {}
    for given in options.rename:
        old, _, new = (part.strip() for part in given.rpartition("="))
        if not old or not new:
            raise InputError(f"--rename takes your column's name and the team's, as OLD=NEW, not {shown(given)}.")
        renames[old] = new
    return renames


def corrected_as_asked(raw: RawTable, reading: Reading, options: DataOptions) -> tuple[RawTable, Reading]:
    """Returns the table with its values corrected, and the reading that corrects later files alike.

    In a folder, `SITE/COL` corrects one site's rows. That is not stored: later files have the team's spelling and unit.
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
            raw = _with_values_corrected(raw, reading, Corrections(recode=recode, scale=scale), rows)
    corrections = Corrections(rename=renames_of(options), recode=by_site[""][0], scale=by_site[""][1])
    return raw, reading.model_copy(update={"mends": corrections})


def _column_of(raw: RawTable, given: str, mark: str, option: str, form: str) -> tuple[str, str, str]:
    """Splits an option into the site (or ""), the column and the rest. A column's name may itself have the mark."""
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


def _with_values_corrected(raw: RawTable, reading: Reading, corrections: Corrections, rows: np.ndarray) -> RawTable:
    for name, spellings in corrections.recode.items():
        if column := raw.find(name):
            cells = Cells.of(as_text(raw.columns[column], column, raw.name))
            old = cells.texts.to_pylist()
            new = [spellings.get(category_key(text), text) for text in old]
            places = pa.array(cells.codes + len(old) * rows, mask=cells.codes < 0)
            raw = replace(raw, columns=raw.columns | {column: pa.array([*old, *new], pa.string()).take(places)})
    for name, (factor, offset) in corrections.scale.items():
        if column := raw.find(name):
            markers = {column: reading.missing_in.get(name, reading.missing_in.get(column, ()))}
            reader = ColumnReader(raw, reading.model_copy(update={"missing_in": markers}), Remarks())
            numbers = reader.read({column: "number"})[column]
            scaled = pa.array(np.where(rows, numbers * factor + offset, numbers), from_pandas=True)
            raw = replace(raw, columns=raw.columns | {column: scaled})
    return raw
