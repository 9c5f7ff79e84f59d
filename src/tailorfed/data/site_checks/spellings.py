"""Judges whether a member spells a column's categories differently from its team, or has other categories."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from tailorfed.data.names.spelling import name_key
from tailorfed.data.survey.names import Common

UNKNOWN = "?"  # in a suggested --recode, where the user must say which value is meant

_SYNONYMS = [
    frozenset(words.split())
    for words in (
        "yes y true t 1 ja oui si sim tak positive pos present",
        "no n false f 0 nein non nao nie nee negative neg absent",
        "male m man men mannlich mann homme h masculin masculino hombre maschio 男 男性",
        "female f w woman women weiblich frau femme feminin femenino feminino mujer femmina v vrouw 女 女性",
        "unknown unk u unbekannt inconnu desconocido",
    )
]
_ROMAN = dict(zip(["i", "ii", "iii", "iv", "v", "vi"], "123456", strict=True))
_MOST_COMPARED = 30  # categories. Among more, some resemble each other by chance
_FEWEST_MISSED = 5  # people whom a member would be expected to have in a category that it lacks


def closest_name(name: str, others: Collection[str]) -> str | None:
    """Returns the column that is likely the same under another name. `x1` is not `x2`."""
    digits = re.findall(r"\d+", name)
    keys = {name_key(other): other for other in others if re.findall(r"\d+", other) == digits}
    close = difflib.get_close_matches(name_key(name), keys, n=1, cutoff=0.6)
    return keys[close[0]] if close else None


def other_spellings(
    people_of: Mapping[str, int], team: Sequence[Common], members: int, fewest: int, is_target: bool
) -> dict[str, str]:
    """Returns the member's names that stand for other names of the team, each with that name or `UNKNOWN`.

    Args:
        own: The people with each of the member's names.
        team: The names that enough people have, with this member's among them unless it joined late.
        members: How many have values in the column.
    """
    people = sum(people_of.values())
    known = {one.name: one for one in team}
    mine = [
        known.get(name, Common(name=name, people=0, members=0))
        for name in people_of
        if people_of[name] >= min(fewest, people)
    ]
    lacked = [one for one in team if one.name not in people_of]
    odd = [one for one in mine if 2 * one.members <= members]
    if not odd or not lacked:
        return {}
    is_apart = _are_rivals(mine, lacked, members)
    of_the_others = max(sum(one.people for one in team if one not in odd), 1)
    # A member of a few people lacks most names by chance, unless it has nothing in common with the others.
    missed = [one for one in lacked if is_apart or people * one.people / of_the_others >= _FEWEST_MISSED]

    alike = look_alikes([one.name for one in odd], [one.name for one in missed], len(team) <= _MOST_COMPARED)
    if not _are_rivals([one for one in odd if one.name in alike], [known[name] for name in alike.values()], members):
        alike = {}
    are_codes = [_is_number(one.name) for one in (*mine, *lacked)]
    has_codes_for_words = len(lacked) >= 2 and are_codes == [True] * len(mine) + [False] * len(lacked)
    is_other_pair = is_target and len(mine) == len(lacked) == 2 and not all(are_codes)
    share = sum(people_of[one.name] for one in odd) / people
    may_swap = is_apart or not is_target or len(team) <= 3  # members often hold different ones of many classes
    is_swap = may_swap and len(mine) >= 2 and _stand_in_for(odd, share, missed, team, members)
    if is_swap or (is_apart and (has_codes_for_words or is_other_pair)):
        return {one.name: UNKNOWN for one in odd} | alike
    return alike


def _are_rivals(ours: Collection[Common], theirs: Collection[Common], members: int) -> bool:
    """Returns whether no member needs to have both, and theirs are the team's choice."""
    if not ours or not theirs:
        return False
    are_apart = max(one.members for one in ours) + max(one.members for one in theirs) <= members
    return are_apart and _rank(theirs) > _rank(ours)


def _stand_in_for(
    odd: Sequence[Common], share: float, missed: Sequence[Common], team: Sequence[Common], members: int
) -> bool:
    """Returns whether the others keep to one list of names, and the `odd` ones have about the share of the `missed`."""
    usual = [one for one in team if one.members >= 2 and 2 * one.members > members]
    replaced = [one for one in missed if one in usual]
    if not _are_rivals(odd, replaced, members) or len(odd) > len(replaced):
        return False
    on_the_list = sum(one.people for one in usual)
    off_the_list = sum(one.people for one in team if one not in usual and one not in odd)
    their_share = sum(one.people for one in replaced) / max(on_the_list, 1)
    is_closed = off_the_list <= 0.1 * on_the_list or (share > 0.9 and their_share > 0.9)
    return is_closed and their_share / 2 <= share <= 2 * their_share


def other_codes(people_of: Mapping[str, int], team: Sequence[Common], members: int, fewest: int) -> dict[str, str]:
    """Does the same as `other_spellings` for whole numbers that start elsewhere, as 1 and 2 do beside 0 and 1.

    Their order is taken to hold.
    """
    if not all(_is_number(name) for name in (*people_of, *(one.name for one in team))):
        return {}
    mine = sorted((name for name in people_of if people_of[name] >= fewest), key=float)
    usual = [
        one for one in team if 2 * one.members > members or (2 * one.members == members and one.name not in people_of)
    ]
    theirs = sorted((one.name for one in usual), key=float)
    if len(mine) < 2 or len(mine) != len(theirs) or mine == theirs:
        return {}
    is_moved = len({float(new) - float(old) for old, new in zip(mine, theirs, strict=True)}) == 1
    known = {one.name: one for one in team}
    ours = [known.get(name, Common(name=name, people=0, members=0)) for name in mine if name not in theirs]
    lacked = [one for one in usual if one.name not in people_of]
    are_usual_codes = {float(mine[0]), float(theirs[0])} <= {-1, 0, 1} and float(mine[-1]) <= len(mine)
    if not (lacked and are_usual_codes and (is_moved or len(mine) == 2) and _rank(lacked) > _rank(ours)):
        return {}
    return {old: new for old, new in zip(mine, theirs, strict=True) if old != new}


def look_alikes(names: Iterable[str], theirs: Collection[str], are_few: bool = True) -> dict[str, str]:
    """Maps each of the member's names that resembles just one of `theirs` to that one."""
    by_letters = {_letters(name): name for name in theirs}
    found = {}
    for name in names:
        matches = [by_letters[_letters(name)]] if _letters(name) in by_letters else []
        if are_few and not matches:
            matches = [other for other in theirs if _resembles(name, other)]
        if len(matches) == 1:
            found[name] = matches[0]
    return found


def _rank(names: Collection[Common]) -> tuple[int, bool, int, list[str]]:
    """Ranks a way to write a column: more members win, then words over codes, then more people."""
    has_words = not all(_is_number(one.name) for one in names)
    people = sum(one.people for one in names)
    return max(one.members for one in names), has_words, people, sorted(one.name for one in names)


def _is_number(name: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", name) is not None


def _letters(name: str) -> str:
    """Removes accents, and the marks between words. Those of `a-`, `3+` and `1.5` mean something, and stay."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not "\u0300" <= letter <= "\u036f")
    return re.sub(r"(?<=[^\W\d])[-_ ./]+(?=\w)|(?<=\d)[_ ]+(?=[^\W\d])|(?<=[^\W\d])\.$", "", plain.casefold())


def _resembles(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=lambda name: len(_letters(name)))
    short_letters = _letters(short)
    long_letters = _letters(long)
    if any({short_letters, long_letters} <= group for group in _SYNONYMS):
        return True
    short_words, long_words = (re.findall(r"[^\W_]+", name.casefold()) for name in (short, long))
    if not short_words or not long_words:
        return False
    last, other_last = (_ROMAN.get(words[-1], words[-1]) for words in (short_words, long_words))
    if last.isdecimal() or other_last.isdecimal():  # II, 2, stage II
        is_same_kind = short.isalnum() or (len(short_words) > 1 and short_words[:-1] == long_words[:-1])
        return last == other_last and is_same_kind and (long_words[0].isalpha() or short in _ROMAN)
    if len(short_words) == 1 and short_letters.isalpha() and len(short_letters) <= 4:  # an abbreviation
        initials = "".join(word[0] for word in long_words)
        is_cut = long_letters.startswith(short_letters) and len(long_letters) >= len(short_letters) + 2
        return is_cut or (len(long_words) > 1 and initials == short_letters)
    is_one_word = len(short_words) == len(long_words) == 1 and long_letters.isalpha()
    return is_one_word and difflib.SequenceMatcher(None, short_letters, long_letters).ratio() >= 0.85
