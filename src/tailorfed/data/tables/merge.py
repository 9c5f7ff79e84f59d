"""The encoder, from the clients' summaries alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import astuple, replace

import numpy as np

from tailorfed.data.tables import limits
from tailorfed.data.tables.encoder import (
    CategoryColumn,
    DateColumn,
    EncodedColumn,
    NumberColumn,
    Reading,
    TableEncoder,
    TextColumn,
)
from tailorfed.data.tables.groups import Groups
from tailorfed.data.tables.scaling import choose_scalings
from tailorfed.data.tables.spelling import listed, shown
from tailorfed.data.tables.summary import FEW_CATEGORIES, ColumnSummary, Summary, Tallies, is_prose
from tailorfed.data.tables.suspects import is_id
from tailorfed.data.tables.table import FittedEncoder, Remarks
from tailorfed.errors import InputError

_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0
_TEXT_NORM = 6.0  # each word is in few rows, so at length 1 its weight would barely move
_TEXT_VALUES = 100_000_000  # training rows times buckets
_CONSTANT = "constant in the training rows, or without a value that repeats"
_UNNAMED = "like IDs, as no value is common within a client; keep one with --categorical"
_KIND_NAMES = {"number": "Numeric", "category": "Categorical", "date": "Date", "text": "Text"}


def merge(summaries: Sequence[Summary], *, reading: Reading, forced: Collection[str]) -> FittedEncoder:
    """`forced` holds the columns whose type the user gave; they are never left out as IDs."""
    rows = sum(summary.rows for summary in summaries)
    if not rows:
        raise InputError("There are no training rows. Mark some rows train, or keep fewer for testing.")
    remarks = Remarks()
    encoded: list[EncodedColumn] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    likely_ids = []
    for parts in zip(*(summary.columns for summary in summaries), strict=True):
        column = _merged(parts)
        is_free = column.name not in forced
        is_text = column.kind == "text" or (is_free and _is_prose(column))
        verdict = is_id(column) if is_free and not is_text else None
        if verdict == "sure":
            left_out["row numbers or IDs; keep one with --numeric or --categorical"].append(column.name)
        elif not column.tallies.rows:
            left_out["empty in the training rows"].append(column.name)
        elif (chosen := _text(column, rows) if is_text else _choose(column, remarks)) is None:
            unnamed = is_free and column.kind == "category" and not len(column.groups.key)
            left_out[_UNNAMED if unnamed else _CONSTANT].append(column.name)
        else:
            encoded.append(chosen)
            if verdict == "likely":
                likely_ids.append(column.name)

    reasons = [f"Left out {listed(names)} ({reason})." for reason, names in left_out.items()]
    if not encoded:
        raise InputError(f"No column is left to learn from. {' '.join(reasons)}")
    if likely_ids:
        remarks.warnings.append(
            f"Likely an ID or a row number: {listed(likely_ids)}. A model can learn nothing general from one, "
            "so leave it out with --drop."
        )
    encoder = TableEncoder(columns=tuple(encoded), reading=reading)
    return FittedEncoder(encoder, (*_kinds_said(encoded), *reasons, *remarks.notes), tuple(remarks.warnings))


def _merged(parts: Sequence[ColumnSummary]) -> ColumnSummary:
    tallies = Tallies(*map(sum, zip(*(astuple(part.tallies) for part in parts), strict=True)))
    tallies = replace(tallies, variety=max(part.tallies.variety for part in parts))
    groups = (Groups.join([getattr(part, which) for part in parts]) for which in ("groups", "loose", "rest"))
    return ColumnSummary(parts[0].name, parts[0].kind, tallies, *groups)


def _is_prose(column: ColumnSummary) -> bool:
    return column.kind == "category" and bool(is_prose(column.tallies.words, column.distinct, column.tallies.rows))


def _text(column: ColumnSummary, rows: int) -> TextColumn:
    """More buckets for more words, as far as the memory for dense rows allows."""
    wanted = min(max(column.tallies.words / 4, 256), 4096, max(_TEXT_VALUES / rows, 64))
    return TextColumn(name=column.name, buckets=2 ** int(np.log2(wanted)), norm=_TEXT_NORM)


def _choose(column: ColumnSummary, remarks: Remarks) -> EncodedColumn | None:
    if column.kind == "category":
        return _category(column, remarks)
    name, flag_missing = column.name, column.tallies.missing > 0
    scalings = choose_scalings(column)
    if not scalings and not flag_missing:
        return None
    if column.kind == "number":
        return NumberColumn(name=name, scalings=scalings, flag_missing=flag_missing)
    trend = scalings[0] if scalings else None
    days = 12**0.5 * trend.scale if trend else 0.0
    # A cycle that the training rows cover only in part would repeat the trend, and mislead beyond it.
    cycles = ((_YEAR, days >= 0.8 * _YEAR), (_WEEK, days >= _WEEK), (_DAY, days > 0 and column.tallies.fractions > 0))
    periods = tuple(period for period, covered in cycles if covered)
    return DateColumn(name=name, trend=trend, periods=periods, flag_missing=flag_missing)


def _category(column: ColumnSummary, remarks: Remarks) -> CategoryColumn | None:
    by_key = column.groups.pool(column.groups.key)
    ranked = sorted((-count, key) for key, count in zip(by_key.key, by_key.count.tolist(), strict=True))
    fewest = 1 if len(ranked) <= FEW_CATEGORIES else 2 if column.tallies.rows < 5_000 else 5
    common = [key for count, key in ranked if -count >= fewest]
    if len(common) > limits.MOST_CATEGORIES:
        remarks.notes.append(
            f"Column {shown(column.name)} has {len(ranked):,} categories. "
            f"The {limits.MOST_CATEGORIES} commonest are told apart, and the rest count as one."
        )
    values = tuple(sorted(common[: limits.MOST_CATEGORIES]))
    flag_other, flag_missing = len(values) < max(len(ranked), column.tallies.variety), column.tallies.missing > 0
    if len(values) + flag_other + flag_missing < 2:
        return None
    return CategoryColumn(name=column.name, values=values, flag_other=flag_other, flag_missing=flag_missing)


def _kinds_said(encoded: list[EncodedColumn]) -> list[str]:
    names = {title: [column.name for column in encoded if column.kind == kind] for kind, title in _KIND_NAMES.items()}
    said = [f"{title} columns ({len(found):,}): {listed(found, most=12)}." for title, found in names.items() if found]
    if gaps := [column.name for column in encoded if column.kind != "text" and column.flag_missing]:
        said.append(f"Missing values are filled in and flagged in {listed(gaps)}.")
    return said
