"""Says when two spellings of a name, a category or a label mean the same thing."""

from __future__ import annotations

import hashlib
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Sequence

_PLAIN_NUMBER = re.compile(r"\+?(-?)0*([0-9]+?)(?:\.([0-9]*?)0*)?")
_UNSPACED = "\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff"  # emoji, Japanese and Chinese
_PUNCTUATION = r"\s\x00-/:-@\[-`{-\xbf" + "\u2000-\u206f\u3000-\u303f\ufe0f"
_WORD = re.compile(f"[{_UNSPACED}]|[^{_PUNCTUATION}{_UNSPACED}]+")
_SPACED_WORD = re.compile(rf"[{_UNSPACED}]{{1,3}}|[^\s{_UNSPACED}]+")
_LONGEST_NUMBER = 40
_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0")
LONGEST_KEY = 1_000


def fold(text: str) -> str:
    """Removes differences of letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def category_key(text: str) -> str:
    """Returns what identifies a category: `Yes` is `yes `, and `0.50` is `0.5`. A very long one ends in a digest.

    A spreadsheet drops such zeros, and a member cannot see how the others spell a value, so the text alone decides.
    """
    folded = fold(text)
    if len(folded) > LONGEST_KEY:
        digest = hashlib.sha256(folded.encode(errors="replace")).hexdigest()[:16]
        return f"{folded[: LONGEST_KEY - 19]}...{digest}"
    number = _PLAIN_NUMBER.fullmatch(folded) if len(folded) <= _LONGEST_NUMBER else None
    if not number:
        return folded
    sign, whole, fraction = number.groups()
    key = f"{sign}{whole}.{fraction}" if fraction else f"{sign}{whole}"
    return "0" if key == "-0" else key


def label_key(text: str) -> str:
    """Returns what identifies a class. `250.10` is not `250.1`, and `038` is not `38`, but `1.0` is `1`."""
    folded = fold(text)
    whole = _WHOLE_WITH_POINT.fullmatch(folded)
    return whole[1] if whole else folded


def find_label(text: str, classes: Sequence[str]) -> int | None:
    """Returns the index of the class that is written so, or else of the only one that differs in form alone."""
    for key in (str, label_key, category_key):
        found = [number for number, name in enumerate(classes) if key(name) == key(text)]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def name_key(name: str) -> str:
    """Returns what identifies a column: `Visit Date` is `visit_date`."""
    return re.sub(r"[\s_]+", "", fold(name))


def find_name(name: str, names: Collection[str]) -> str | None:
    """Returns that name, or the only one of `names` that differs from it just in case and spacing."""
    if name in names:
        return name
    alike = [other for other in names if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def match_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Maps each wanted name to its spelling among those present, as `find_name` does, but uses none twice."""
    wanted = list(wanted)
    present = set(present)
    spare: dict[str, list[str]] = {}
    for name in present.difference(wanted):
        spare.setdefault(name_key(name), []).append(name)
    found = {}
    for name in wanted:
        if name in present:
            found[name] = name
        elif len(spare.get(name_key(name), ())) == 1:
            found[name] = spare[name_key(name)].pop()
    return found


def name_words(name: str) -> list[str]:
    """Splits a column's name into words, be it `patientId` or `PATIENT_ID`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def words(text: str) -> list[str]:
    """Returns the words that are hashed. Stored encoders depend on this rule, so it must not change."""
    return _WORD.findall(fold(text).replace("'", "").replace("\u2019", ""))


def word_buckets(text: str, buckets: int) -> set[int]:
    """Returns the inputs that the words of a text mark."""
    return {zlib.crc32(word.encode(errors="replace")) % buckets for word in words(text)}


def count_words(text: str) -> int:
    """Counts words as a reader does, so that a code such as `a1-b2-c3` is one."""
    return len(_SPACED_WORD.findall(text))
