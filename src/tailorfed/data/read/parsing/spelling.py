"""When two spellings mean the same thing, and how lists of names are shown."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Sequence

_PLAIN_NUMBER = re.compile(r"\+?(-?)0*([0-9]+?)(?:\.([0-9]*?)0*)?")
_UNSPACED = "\u2600-\u27bf\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff"  # emoji, Japanese and Chinese
_PUNCTUATION = r"\s\x00-/:-@\[-`{-\xbf" + "\u2000-\u206f\u3000-\u303f\ufe0f"
_WORD = re.compile(f"[{_UNSPACED}]|[^{_PUNCTUATION}{_UNSPACED}]+")
_SPACED_WORD = re.compile(rf"[{_UNSPACED}]{{1,3}}|[^\s{_UNSPACED}]+")
_LONGEST_NUMBER = 40
_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)\.0")
LONGEST_KEY = 1_000


def fold(text: str) -> str:
    """Without differences of letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def category_key(text: str) -> str:
    """What identifies a category: `Yes` is `yes `, and `1.0` is `1`. A very long one ends in a digest of it all."""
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
    """What identifies a class. Zeros matter in codes: `250.10` is not `250.1`, nor `038` `38`. But `1.0` is `1`."""
    folded = fold(text)
    whole = _WHOLE_WITH_POINT.fullmatch(folded)
    return whole[1] if whole else folded


def find_label(text: str, classes: Sequence[str]) -> int | None:
    """The class that a label stands for: as it is written, or else the only one that differs from it in form alone."""
    for key in (str, label_key, category_key):
        found = [number for number, name in enumerate(classes) if key(name) == key(text)]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def name_key(name: str) -> str:
    """What identifies a column: `Visit Date` is `visit_date`."""
    return re.sub(r"[\s_]+", "", fold(name))


def name_words(name: str) -> list[str]:
    """The words of a column's name, be it `patientId` or `PATIENT_ID`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def words(text: str) -> list[str]:
    """The words that are hashed. Stored encoders depend on this rule, so it must not change."""
    return _WORD.findall(fold(text).replace("'", "").replace("\u2019", ""))


def count_words(text: str) -> int:
    """Words as a reader counts them, so that a code such as `a1-b2-c3` is one."""
    return len(_SPACED_WORD.findall(text))


from tailorfed.data.phrases import counted, listed, shown  # noqa
