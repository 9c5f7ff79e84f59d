"""Holds a column as its distinct texts, so that each is parsed once, and lists the spellings of a missing value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data.names.spelling import category_key
from tailorfed.data.phrases import shown
from tailorfed.errors import InputError

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"}
MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", *_SPREADSHEET_ERRORS})
# Among words these may be values in their own right.
MISSING_NUMBERS = MISSING | {"none", "-", "--", "---", "\u2013", "\u2014", ".", "..", "-nan", "0000-00-00", "''"}


@dataclass(frozen=True)
class Cells:
    """A column of text, dictionary-encoded."""

    codes: np.ndarray  # per row, its place in `texts`, or -1 where missing
    texts: pa.Array

    @classmethod
    def of(cls, column: pa.Array) -> Cells:
        """Encodes a column of text. Only empty cells are missing."""
        encoded = pc.utf8_trim_whitespace(column).dictionary_encode()
        cells = cls(encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary)
        return cells.without(pc.binary_length(cells.texts).to_numpy() == 0)

    def without(self, unwanted: np.ndarray) -> Cells:
        """Makes the texts that the mask marks missing."""
        if not unwanted.any():
            return self
        places = np.append(np.where(unwanted, -1, np.cumsum(~unwanted) - 1), -1)
        return Cells(places[self.codes], self.texts.filter(pa.array(~unwanted)))

    def without_spellings(self, spellings: frozenset[str]) -> Cells:
        """Makes these spellings missing, whatever their letter case."""
        found = pc.is_in(pc.utf8_lower(self.texts), pa.array(sorted(spellings), pa.string()))
        return self.without(found.to_numpy(zero_copy_only=False))

    def without_markers(self, markers: tuple[str, ...]) -> Cells:
        """Makes the user's own markers missing, in any spelling of the same category."""
        if not markers:
            return self
        keys = set(map(category_key, markers))
        return self.without(np.array([category_key(text) in keys for text in self.texts.to_pylist()], dtype=bool))

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def per_row(self, per_text: np.ndarray, missing: object) -> np.ndarray:
        """Turns a value for each text into a value for each row."""
        return np.append(per_text, np.array([missing], dtype=per_text.dtype))[self.codes]

    def text_at(self, row: int | np.integer) -> str:
        return "" if self.codes[row] < 0 else self.texts[int(self.codes[row])].as_py()


def as_text(column: pa.Array, name: str, source: str) -> pa.Array:
    """Converts a column to text. Raises `InputError` for lists and the like."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**62))
        digits = pc.if_else(whole, column, pa.scalar(None, column.type)).cast(pa.int64()).cast(pa.string())
        return pc.coalesce(digits, column.cast(pa.string()))  # whole numbers without an exponent, as they may be names
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        raise InputError(
            f"Column {shown(name)} of {source} holds {column.type}, not numbers, dates or text. "
            "Give each value a column of its own, or leave it out with --drop."
        ) from None
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(text, r"( 00:00:00)?\.0+$", "")
    return text


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    """Returns a mask of the texts that the pattern matches in full."""
    if not len(texts):
        return np.zeros(0, dtype=bool)  # compiling a pattern for each column of a wide table adds up
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)
