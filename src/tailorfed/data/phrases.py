"""Helpers that format counts, names and values for messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Returns the number with its noun, in the singular or the plural.

    Examples:
        >>> counted(1200, "row")
        '1,200 rows'
    """
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def shown(value: object, *, most: int = 60) -> str:
    """Returns a value from a file in quotes, cut to `most` characters."""
    text = str(value)
    return repr(text if len(text) <= most else text[:most] + "...")


def listed(names: Iterable[str], *, most: int = 8) -> str:
    """Returns the first `most` values from a file, each as `shown` gives it, and counts the rest.

    Examples:
        >>> listed(["a", "b", "c"], most=2)
        "'a', 'b' and 1 more"
    """
    quoted = [shown(name) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Returns the first `most` names in full and in quotes, and counts the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def first_at(place: str, count: int) -> str:
    """Says where the first of `count` findings is."""
    return f"the first is {place}" if count > 1 else place


def shape_text(shape: Sequence[int]) -> str:
    """Returns a shape as text, such as 3x32x32."""
    return "x".join(map(str, shape)) or "1"
