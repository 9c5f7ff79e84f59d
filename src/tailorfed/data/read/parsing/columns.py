"""Infers what each column holds, and parses its values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tailorfed.data import limits
from tailorfed.data.encode.table_encoder import Reading
from tailorfed.data.names.spelling import name_words
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.files.cells import MISSING, MISSING_NUMBERS, Cells, as_text, matching
from tailorfed.data.read.files.raw import RawTable
from tailorfed.data.read.parsing.conventions import FIRST, SECOND, UNKNOWN, Convention, Evidence, Readings
from tailorfed.data.read.parsing.dates import DATE_AS_NUMBER, read_dates
from tailorfed.data.read.parsing.numbers import count_units, marker_numbers, other_unit, read_numbers, unit_key
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import Kind
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.errors import InputError

_FEW_LEVELS = 10  # numbers this few, beside words, are grades such as 0, 1, 2, 3+
_MOST_LEVELS = 50
_DATE_SAMPLE = 200
_DATE_WORDS = {"date", "datetime", "timestamp", "at", "dob", "datum", "fecha"}


class ColumnReader:
    """Parses the columns of a raw table.

    Args:
        raw: The table, or a piece of it.
        reading: How values are read.
        remarks: Gathers the notes and warnings.
        predicting: `reading` is that of another file, and gives way to what this one shows.
        like: The reader of a sample of the whole table. It settles what a piece alone could judge otherwise.
    """

    def __init__(
        self,
        raw: RawTable,
        reading: Reading,
        remarks: Remarks,
        *,
        predicting: bool = False,
        like: ColumnReader | None = None,
    ) -> None:
        self.raw = raw
        self._reading = reading
        self._remarks = remarks
        self._predicting = predicting
        self._like = like
        self.units: dict[str, str] = {}
        self._numbers: dict[str, Readings] = {}
        self._dates: dict[str, Readings] = {}
        self._cells: dict[str, Cells] = {}
        remembered = reading if predicting else Reading()
        order = {"dmy": FIRST, "mdy": SECOND, None: UNKNOWN}[remembered.date_order]
        shared: dict[str, Any] = {"raw": raw, "remarks": remarks, "predicting": predicting}
        self.decimal: Convention = Convention(
            option="--decimal",
            ways=(".", ","),
            question="the mark may be a decimal mark or separate thousands",
            plain_form="with a decimal point and no thousands separators",
            given=None if predicting else reading.decimal,
            usual=np.array([_usual_mark(origin.delimiter, remembered.decimal) for origin in raw.origins]),
            evidence=like.decimal.evidence if like else Evidence(np.zeros(len(raw.origins), np.int64)),
            **shared,
        )
        self.date_order: Convention = Convention(
            option="--date-order",
            ways=("dmy", "mdy"),
            question="either the day or the month may come first",
            plain_form="like 2024-01-31",
            given=None if predicting else reading.date_order,
            usual=np.full(len(raw.origins), order),
            evidence=like.date_order.evidence if like else Evidence(np.zeros(len(raw.origins), np.int64)),
            **shared,
        )

    def cells(self, name: str) -> Cells:
        """Returns the column's texts, without the missing ones."""
        if name not in self._cells:
            cells = Cells.of(as_text(self.raw.columns[name], name, self.raw.name))
            self._cells[name] = cells.without_spellings(MISSING).without_markers(self._markers(name))
        return self._cells[name]

    def infer_kind(self, name: str) -> Kind:
        """Returns what the column holds. Words are "category", and the survey decides whether they are free text."""
        if name in self.raw.categorical:
            return "category"
        if self._are_dates_as_numbers(name):
            return "date"
        if self._has_numbers(name):
            return "number"
        if pa.types.is_timestamp(self.raw.columns[name].type):
            return "date"
        numbers = self._read_numbers(name)
        if not len(numbers.first):
            return "category" if len(self.cells(name).texts) else "number"
        if numbers.readable.all():
            return "category" if _are_codes(numbers.cells.texts) else "number"
        if self._mostly_dates(name):
            return "date"
        if len(numbers.first) > _FEW_LEVELS and len(units := count_units(numbers.cells.texts)) > 1:
            return self._kind_of_mixed_units(name, numbers, units)
        return "number" if self._are_numbers_with_slips(name, numbers) else "category"

    def holds_only_words(self, name: str) -> bool:
        texts = [] if self._has_numbers(name) else self.cells(name).texts.to_pylist()
        return bool(texts) and not any(letter.isdecimal() for text in texts for letter in text)

    def read(self, kinds: dict[str, Kind]) -> dict[str, Any]:
        """Returns each column as float64, datetime64 or Categorical. Columns settle each other's unclear values."""
        self.observe(kinds)
        readers = {"number": self._number_values, "date": self._date_values}
        return {name: readers.get(kind, self._word_values)(name) for name, kind in kinds.items()}

    def observe(self, kinds: dict[str, Kind]) -> None:
        """Gathers the evidence of decimal marks and date orders."""
        for name, kind in kinds.items():
            if kind == "number" and not self._has_numbers(name):
                self.decimal.observe(name, self._read_numbers(name))
            elif kind == "date" and not pa.types.is_timestamp(self.raw.columns[name].type):
                self.date_order.observe(name, self._read_dates(name))

    def absent(self, name: str) -> np.ndarray:
        """Returns a mask of the rows without a value."""
        if self._has_numbers(name):
            return np.isnan(self._typed_numbers(name))
        # Beside 0 and 1 or dates, "-" is missing; beside "+", it is a value.
        judge = self._like or self
        numbers = judge._read_numbers(name)
        is_numeric = len(numbers.first) > 1 and (numbers.readable.all() or judge._mostly_dates(name))
        return self.cells(name).without_spellings(MISSING_NUMBERS if is_numeric else MISSING).codes < 0

    def _unit(self, name: str) -> str | None:
        """Returns the only unit to accept, or None if that is not settled."""
        if self._like:
            self._like._read_numbers(name)
            return self._like.units[name]
        return self._reading.units.get(name, "") if self._predicting else None

    def _markers(self, name: str) -> tuple[str, ...]:
        return self._reading.missing + self._reading.missing_in.get(name, ())

    def _has_numbers(self, name: str) -> bool:
        kind = self.raw.columns[name].type
        return pa.types.is_integer(kind) or pa.types.is_floating(kind)

    def _read_numbers(self, name: str) -> Readings:
        if name not in self._numbers:
            cells = self.cells(name).without_spellings(MISSING_NUMBERS)
            point, comma, self.units[name] = read_numbers(cells.texts, self._unit(name))
            self._numbers[name] = Readings(cells, point, comma)
        return self._numbers[name]

    def _read_dates(self, name: str) -> Readings:
        if name not in self._dates:
            cells = self.cells(name).without_spellings(MISSING_NUMBERS)
            self._dates[name] = Readings(cells, *read_dates(cells.texts, numbers_too=True))
        return self._dates[name]

    def _are_dates_as_numbers(self, name: str) -> bool:
        words = name_words(name)
        if not _DATE_WORDS.intersection(words[:1] + words[-1:]) or "to" in words:  # not "sales to date"
            return False
        texts = self.cells(name).without_spellings(MISSING_NUMBERS).texts
        if not len(texts) or not matching(texts, DATE_AS_NUMBER).all():
            return False
        self._remarks.notes.append(
            f"The numbers in column {shown(name)} were read as dates. If they are amounts, add --numeric."
        )
        return True

    def _mostly_dates(self, name: str) -> bool:
        texts = self._read_numbers(name).cells.texts
        if np.isnan(read_dates(texts[:_DATE_SAMPLE])).all(axis=0).mean() > 0.5:
            return False
        dates = self._read_dates(name)
        return np.average(dates.readable, weights=dates.cells.counts) >= 0.8

    def _kind_of_mixed_units(self, name: str, numbers: Readings, units: Counter[str]) -> Kind:
        """Returns "category" for values that repeat, as 2 BHK and 3 Bedroom do, and otherwise "number", which refuses
        them.
        """
        counts = numbers.cells.counts
        if len(counts) > _MOST_LEVELS or counts[counts < FEWEST_PEOPLE].sum() > 0.1 * counts.sum():
            return "number"
        commonest = _named(unit for unit, _ in units.most_common(2))
        self._remarks.warnings.append(
            f"Column {shown(name)} has numbers in different units ({commonest}), so it is read as categories. "
            "If they are amounts, write them all in one unit."
        )
        return "category"

    def _are_numbers_with_slips(self, name: str, numbers: Readings) -> bool:
        readable = numbers.readable
        cells = numbers.cells
        share = np.average(readable, weights=cells.counts)
        others = cells.texts.filter(pa.array(~readable))
        if share < 0.5 or matching(others, r"\pL+[-. ]?\d.*").sum() >= 5:  # codes such as 250.1, V57 and E909
            return False
        values = np.fmin(numbers.first, numbers.second)[readable]
        varied = len(values) > _FEW_LEVELS or len(values) > max(2, cells.counts.sum() / 2)
        if (varied and (share >= 0.8 or len(others) <= 3)) or (share >= 0.9 and (values != np.floor(values)).any()):
            return True
        if varied or share >= 0.95:
            row = np.argmax(cells.per_row(~readable, False))
            self._remarks.warnings.append(
                f"Column {shown(name)} is mostly numbers, but is read as categories because of other values, as in "
                f"{self.raw.where(row)}. If they mean no value, add --missing."
            )
        return False

    def _typed_numbers(self, name: str) -> np.ndarray:
        values = self.raw.columns[name].to_numpy(zero_copy_only=False)
        return np.where(self._is_marked(name, values), np.nan, values.astype(np.float64))

    def _is_marked(self, name: str, values: np.ndarray) -> np.ndarray:
        if not self._markers(name):
            return np.zeros(len(values), dtype=bool)
        marked = marker_numbers(self._markers(name))
        return np.isin(values, marked.astype(values.dtype) if values.dtype.kind == "f" else marked)

    def _number_values(self, name: str) -> np.ndarray:
        if self._has_numbers(name):
            values = self._typed_numbers(name)
        else:
            numbers = self._read_numbers(name)
            self._refuse_other_units(name, numbers)
            self._refuse_unreadable(name, numbers, "a number")
            values = self.decimal.settle(name, numbers)
            values[self._is_marked(name, values)] = np.nan
        if len(infinite := np.flatnonzero(np.abs(values) > limits.LARGEST_NUMBER)):
            values[infinite] = np.nan
            where = self.raw.where(infinite[0])

            def sentence(count: int) -> str:
                found = counted(count, "infinite or vast value")
                return f"Column {shown(name)} has {found}, read as missing ({where})."

            self._remarks.tally(("infinite", name), len(infinite), sentence, is_warning=True)
        return values

    def _date_values(self, name: str) -> np.ndarray:
        column = self.raw.columns[name]
        if pa.types.is_timestamp(column.type) and not self._markers(name):
            return column.to_numpy(zero_copy_only=False)
        dates = self._read_dates(name)
        self._refuse_unreadable(name, dates, "a date")
        seconds = self.date_order.settle(name, dates)
        moments = np.round(np.nan_to_num(seconds) * 1e6).astype(np.int64).astype("datetime64[us]")
        return np.where(np.isnan(seconds), np.datetime64("NaT", "us"), moments)

    def _word_values(self, name: str) -> pd.Categorical:
        cells = self.cells(name)
        return pd.Categorical.from_codes(cells.codes, pd.Index(cells.texts.to_pylist(), dtype=object))

    def _refuse_other_units(self, name: str, numbers: Readings) -> None:
        """Refuses a column in several units. Converting would be a guess, because m is metres or minutes."""
        if numbers.readable.all():
            return
        row = np.argmax(numbers.cells.per_row(~numbers.readable, False))
        text = numbers.cells.text_at(row)
        if self._predicting:
            if problem := other_unit(text, self._unit(name) or ""):
                raise InputError(f"{self.raw.where(row)}: {shown(text)} in column {shown(name)} {problem}")
            return
        units = list(count_units(numbers.cells.texts))
        if settled := self._unit(name):
            units = list(dict.fromkeys([unit_key(settled), *filter(None, units)]))
        if len(units) < 2:
            return
        raise InputError(
            f"Column {shown(name)} has numbers in different units ({_named(units)}), such as {shown(text)} "
            f"({self.raw.where(row)}). Write them all in one unit, or add --categorical {shown(name)} or "
            f"--drop {shown(name)}."
        )

    def _refuse_unreadable(self, name: str, readings: Readings, what: str) -> None:
        rows = np.flatnonzero(readings.cells.per_row(~readings.readable, False))
        if not len(rows):
            return
        text = readings.cells.text_at(rows[0])
        more = f", nor are {counted(len(rows) - 1, 'more value')}" if len(rows) > 1 else ""
        advice = (
            "Correct it, or empty the cell."
            if self._predicting
            else f"Correct it, or add --missing {shown(f'{name}={text}', most=100)} if it means no value, "
            f"or --categorical {shown(name)} if the column holds categories."
        )
        raise InputError(
            f"{self.raw.where(rows[0])}: {shown(text)} in column {shown(name)} is not {what}{more}. {advice}"
        )


def _named(units: Iterable[str]) -> str:
    units = list(units)
    named = listed(filter(None, units))
    return f"{named} and none" if "" in units else named


def _usual_mark(delimiter: str | None, remembered: str | None) -> int:
    """Returns the decimal mark to assume. Those who write decimal commas put semicolons between cells."""
    if remembered == ",":
        return UNKNOWN if delimiter == "," else SECOND
    return UNKNOWN if delimiter == ";" and remembered is None else FIRST


def _are_codes(texts: pa.Array) -> bool:
    """Returns whether the numbers have zeros in front, as postcodes do, and so are no amounts."""
    return bool(matching(texts, r"[='\"]*0\d{2,}['\"]?").any() and matching(texts, r"[='\"]*\d{3,}['\"]?").all())
