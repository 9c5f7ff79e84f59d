"""Reads numbers as people write them, both with a decimal point and with a decimal comma."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailorfed.data.phrases import shown
from tailorfed.data.read.files.cells import matching

_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|AUD|CAD|SEK|NOK|DKK|PLN|BRL)\b)"
# Up to three words. Digits only as in m2, 10^9/L and /1.73m2, so that 5 March 2020 is no amount.
_UNIT_WORD = r"(?:[^\s\d]|(?<=m)[23]|(?<=/)[0-9.]+ ?(?=[^\W\d_])){0,15}"
_UNIT = rf"(?:[x\u00d7*] ?10[\^*][0-9]+)?(?:/|[^\W\d_]){_UNIT_WORD}(?: [^\W\d_]{_UNIT_WORD}){{0,2}}"
_DECORATED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{_CURRENCY})? ?(?P<inner>-)?"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?{_EXPONENT})(?P<trailing>-)?"
    rf"(?: ?(?P<symbol>{_CURRENCY}|[%‰]|° ?[CF]?|[\"']|{_UNIT}))?(?(open)\))"
)
_STARTS_AS_AMOUNT = rf"[^\pL]*{_CURRENCY}?[^\pL]*\pN.*"
_QUOTED = re.compile(r"""(?:=?"|')(.+?)["']?""")
_RAISED = re.compile(r"(?<![^\W\d_])[²³]|[¹⁰-⁹₀-₉①-⓿]")  # but not in m²
_NOT_UNITS = {"am", "pm", "st", "nd", "rd", "th"}
_MOST_UNITS = 5  # of one quantity; more endings than that belong to codes
_LONGEST = 60


def _pattern(mark: str, separator: str) -> str:
    in_threes = (rf"[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+" for between in (separator, " ", "'"))
    in_lakhs = rf"[1-9][0-9]?(?:{separator}[0-9]{{2}})+{separator}[0-9]{{3}}"
    grouped = "|".join((*in_threes, in_lakhs) if separator == "," else in_threes)
    return rf"[-+]?(?:(?:[0-9]+|{grouped})(?:{mark}[0-9]*)?|{mark}[0-9]+){_EXPONENT}"


_WITH_POINT = _pattern(r"\.", ",")
_WITH_COMMA = _pattern(",", r"\.")
_INFINITE = r"(?i:[-+]?inf(?:inity)?)"


def read_numbers(texts: pa.Array, unit: str | None = None) -> tuple[np.ndarray, np.ndarray, str]:
    """Returns each text's value with a decimal point and with a decimal comma, and the texts' unit. NaN is no number.

    Args:
        texts: The cells.
        unit: The only unit to accept, "" being none. By default it is the one that the texts share, if they do.

    Examples:
        >>> read_numbers(pa.array(["1,5 kg", "1.250 kg"]))
        (array([ nan, 1.25]), array([   1.5, 1250. ]), 'kg')
    """
    point, comma = _read_plain(texts)
    odd = np.flatnonzero(np.isnan(point) & np.isnan(comma))
    odd = odd[matching(texts.take(pa.array(odd)), _STARTS_AS_AMOUNT)]
    if not len(odd):
        return point, comma, unit or ""
    plain, units = zip(*map(_undecorate, texts.take(pa.array(odd)).to_pylist()), strict=True)
    if unit is None:
        unit = _shared_unit([found for text, found in zip(plain, units, strict=True) if text], len(texts))
    accepted = [text if found in ("", unit_key(unit)) else "" for text, found in zip(plain, units, strict=True)]
    point[odd], comma[odd] = _read_plain(pa.array(accepted, pa.string()))
    return point, comma, unit


def marker_numbers(markers: Sequence[str]) -> np.ndarray:
    """Returns the numbers among the spellings of a missing value."""
    point, comma, _ = read_numbers(pa.array(markers, pa.string()), "")
    numbers = np.where(np.isnan(point), comma, point)
    return numbers[np.isfinite(numbers)]


def _read_plain(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    try:
        point = texts.cast(pa.float64()).to_numpy().copy()
    except pa.ArrowInvalid:
        return _read_matching(texts, _WITH_POINT, ", '"), _read_matching(texts, _WITH_COMMA, ". '")
    # Most columns are this plain, and only a point before three last digits could separate thousands.
    mark = pc.find_substring(texts, ".").to_numpy()
    comma = np.where(mark < 0, point, np.nan)
    either = np.flatnonzero((mark > 0) & (pc.binary_length(texts).to_numpy() == mark + 4))
    if len(either):
        comma[either] = _read_matching(texts.take(either), _WITH_COMMA, ".")
    return point, comma


def _read_matching(texts: pa.Array, pattern: str, separators: str) -> np.ndarray:
    valid = matching(texts, f"{pattern}|{_INFINITE}")
    digits = texts.filter(pa.array(valid))
    for separator in separators:
        digits = pc.replace_substring(digits, separator, "")
    values = np.full(len(texts), np.nan)
    values[valid] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    return values


def _undecorate(text: str) -> tuple[str, str]:
    """Splits an amount into its digits and its unit: `($1,200)` gives `-1,200` and `$`. Other text gives ""."""
    if len(text) > _LONGEST or _RAISED.search(text):
        return "", ""  # normalizing would turn 10² into 102
    if quoted := _QUOTED.fullmatch(text):
        text = quoted[1]
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'")
    found = _DECORATED.fullmatch(text)
    if not found:
        return "", ""
    minuses = sum(map(bool, (found["open"], found["sign"] == "-", found["inner"], found["trailing"])))
    units = [unit_key(found[part]) for part in ("before", "symbol") if found[part]]
    if minuses > 1 or len(units) > 1 or _NOT_UNITS.intersection(units):
        return "", ""
    return "-" * minuses + found["digits"], "".join(units)


def unit_key(unit: str) -> str:
    """Returns what identifies a unit: `KG` is `kg`, and `years` is `year`, but `ms` is not `m`."""
    return re.sub(r"(?<=[a-z][a-rt-z])s$", "", unit.casefold().replace(" ", ""))


def other_unit(text: str, trained: str) -> str:
    """Says what is wrong with a new value in another unit than the training values'. Returns "" for other text."""
    digits, unit = _undecorate(text)
    if not digits or unit in ("", unit_key(trained)):
        return ""
    if trained:
        return f"is in {shown(unit)}, but the training values were in {shown(trained)}. Convert the column."
    return f"is in {shown(unit)}, but the training values had no unit. If that was theirs too, leave it out."


def count_units(texts: pa.Array) -> Counter[str]:
    """Counts the texts in each unit, "" being none. The count is empty if they are codes, such as 12A."""
    plain = matching(texts, r"[-+]?[0-9.,]+")
    others = texts.filter(pa.array(~plain & matching(texts, _STARTS_AS_AMOUNT)))
    if plain.sum() + len(others) < 0.9 * len(texts):
        return Counter()
    written = others.to_pylist()
    amounts = [(text, unit) for text, (digits, unit) in zip(written, map(_undecorate, written), strict=True) if digits]
    units = Counter(unit for _, unit in amounts) + Counter({"": int(plain.sum())})
    may_be_codes = all(re.fullmatch(r"[0-9]+[A-Za-f]", text) for text, _ in amounts)
    return Counter() if may_be_codes or len(units) > _MOST_UNITS or units.total() < 0.9 * len(texts) else units


def _shared_unit(units: list[str], distinct: int) -> str:
    """Returns the column's unit. A currency sign may be on some values only, but nearly all must have any other."""
    unit, times = next(iter(Counter(filter(None, units)).most_common(1)), ("", 0))
    return unit if re.fullmatch(_CURRENCY, unit, re.IGNORECASE) or times >= 0.9 * distinct else ""
