"""Checks one site's rows against its team's outline. It runs where the rows are."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from tailorfed.data.names.classes import RARE_CLASS
from tailorfed.data.names.spelling import category_key, find_label, match_names, name_key
from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.parsing.values import as_categories, as_numbers
from tailorfed.data.read.table import ColumnKind
from tailorfed.data.site_checks import units
from tailorfed.data.site_checks.outline import HOLDS, Facts, Outline, misfit_of_form
from tailorfed.data.site_checks.profile import Column, Profile
from tailorfed.data.site_checks.spellings import UNKNOWN, closest_name, look_alikes, other_codes, other_spellings
from tailorfed.data.survey.magnitudes import FEWEST_VOTING
from tailorfed.data.survey.questions import TARGET
from tailorfed.errors import InputError

_OUT_OF_RANGE = 0.1  # of a member's people, who may lie outside a dictionary's range
_MOST_CODES = 10  # more different fractions are measurements


class DifferencesError(InputError):
    """A list of differences. The command line prints its `lines` one below the other."""

    def __init__(self, opening: str, items: Sequence[str] = (), ending: str = "") -> None:
        self.lines = [opening, *(f"({number}) {item}" for number, item in enumerate(items, 1)), ending]
        super().__init__(" ".join(self.lines).strip())


class Fix(NamedTuple):
    """An option that would remove a difference."""

    option: str
    value: str  # it begins with a column's name

    def spelled(self, site: str = "") -> str:
        """Returns the option as it is typed. In a folder, all but `--rename` and `--drop` can be for one site."""
        is_for_site = site and self.option not in ("--rename", "--drop")
        return f"{self.option} {shlex.quote(f'{site}/{self.value}' if is_for_site else self.value)}"


@dataclass(frozen=True)
class Difference:
    """One way in which a site's data differs from its team's."""

    column: str  # as the team calls it. Nothing else of a difference leaves the site
    text: str
    fix: Fix | None = None
    may_be_real: bool = True  # so that --confirm settles it

    def describe(self, site: str = "") -> str:
        verb = "Go on without it" if self.fix and self.fix.option == "--drop" else "Mend it"
        ways = [f"{verb} with {self.fix.spelled(site)}"] if self.fix else []
        if self.fix and UNKNOWN in self.fix.value:
            ways[0] += f" (fill in each {UNKNOWN})"
        if self.may_be_real:
            confirm = Fix("--confirm", self.column).spelled(site)
            condition = "If instead" if self.fix else "If"
            ways.append(f"{condition} the difference is real, add {confirm}")
        return " ".join([self.text, *(f"{way}." for way in ways)])


@dataclass(frozen=True)
class SiteRows:
    """What the check looks at."""

    profile: Profile
    features: pd.DataFrame  # under the site's own names
    labels: pd.Series  # the classes as they are spelled, or numbers
    people: np.ndarray | None  # for each row of `labels`, and of `features` if it has as many
    fewest: int  # people, below which a difference is a slip and no disagreement
    dropped: Collection[str] = ()
    confirmed: Collection[str] = ()
    spare: Mapping[str, ColumnKind] = field(default_factory=dict)  # columns of the file that are not in the profile

    def count_people(self, rows: np.ndarray) -> int:
        is_known = self.people is not None and len(self.people) == len(rows)
        return len(np.unique(self.people[rows])) if self.people is not None and is_known else int(rows.sum())

    def people_by(self, codes: np.ndarray, names: Collection[str]) -> dict[str, int]:
        """Counts the people with each name. `codes` has each row's index in `names`, and "" is a missing value."""
        if self.people is not None and len(self.people) == len(codes):
            codes = np.unique(np.column_stack([codes, self.people]), axis=0)[:, 0]
        counts = np.bincount(codes, minlength=len(names)).tolist()
        return {name: count for name, count in zip(names, counts, strict=True) if name and count}


def find_differences(site: SiteRows, outline: Outline) -> list[Difference]:
    """Returns all differences at once, apart from those that the site has confirmed."""
    profile = site.profile
    if misfit := misfit_of_form(profile.form, profile.shape, outline):
        return [Difference("(the form of the data)", misfit, may_be_real=False)]
    kinds = dict(outline.columns)
    columns = {column.name: column for column in profile.columns}
    matched = match_names(kinds, columns)
    spare = {**site.spare, **{name: columns[name].kind for name in columns if name not in matched.values()}}
    excused = set(map(name_key, (*site.dropped, *site.confirmed, *profile.personal)))
    found = list(_of_the_target(site, outline))
    for name, kind in kinds.items():
        if name in matched:
            found += _of_a_column(site, name, kind, columns[matched[name]], outline.facts_of(name))
        elif not (name_key(name) in excused and outline.form == "table") and not name.startswith("Unnamed: "):
            found.append(_lacking(name, kind, spare, outline))
    confirmed = set(map(name_key, site.confirmed))
    return [one for one in found if not (one.may_be_real and confirmed & {"all", name_key(one.column)})]


def refusal(differences: Sequence[Difference]) -> DifferencesError:
    ending = "Run the same `tailorfed join` again with these options. Nothing was trained on this data."
    return DifferencesError("Your data differs from the team's:", [one.describe() for one in differences], ending)


def _lacking(name: str, kind: ColumnKind, spare: Mapping[str, ColumnKind], outline: Outline) -> Difference:
    text = f"There is no column {shown(name)}, which the team has."
    fitting = [other for other in spare if "empty" in (kind, spare[other]) or HOLDS[kind] == HOLDS[spare[other]]]
    if close := closest_name(name, fitting):
        fix = Fix("--rename", f"{close}={name}")
        return Difference(name, f"{text} Did you mean {shown(close)}?", fix, may_be_real=False)
    if fitting:
        text += f" If it is one of {listed(fitting)}, add {Fix('--rename', f'YOURS={name}').spelled()}."
    if outline.form != "table":
        return Difference(name, text, may_be_real=False)
    return Difference(name, text, Fix("--drop", name), may_be_real=False)


def _of_a_column(site: SiteRows, name: str, kind: ColumnKind, column: Column, facts: Facts) -> Iterator[Difference]:
    values = site.features[column.name]
    if "empty" in (kind, column.kind) or kind == "text":
        return
    if kind == "category" and column.kind != "date":
        names = site.people_by(*as_categories(values))
        if column.kind == "number" and _are_measurements(names, facts):
            yield _of_another_kind(name, kind, column, values)
        else:
            yield from _of_names(site, name, names, facts, is_target=False)
    elif kind != column.kind:
        yield _of_another_kind(name, kind, column, values)
    elif column.is_coded and facts.common and not facts.limits:
        names = site.people_by(*as_categories(values))
        yield from _recoded(name, other_codes(names, facts.common, facts.members, site.fewest), facts)
    else:
        yield from _of_numbers(site, name, values, column.unit, facts)


def _are_measurements(names: Collection[str], facts: Facts) -> bool:
    """Returns whether the values are many fractions that no one else has, rather than grades or codes."""
    shared = {*facts.allowed, *(one.name for one in facts.common if one.members > 1)}
    return sum("." in name for name in names) > _MOST_CODES and shared.isdisjoint(names)


def _of_another_kind(name: str, kind: ColumnKind, column: Column, values: pd.Series) -> Difference:
    words = sorted(map(str, values.dropna().unique()), key=lambda text: not any(map(str.isalpha, text)))
    example = f", such as {shown(words[0])}" if column.kind == "category" else ""
    text = (
        f"Column {shown(name)} holds {HOLDS[column.kind]}{example}, but the team's holds {HOLDS[kind]}. Write it as "
        "the others do, or add --missing for what means no value."
    )
    return Difference(name, text, Fix("--drop", name), may_be_real=False)


def _of_numbers(site: SiteRows, name: str, column: pd.Series, unit: str, facts: Facts) -> Iterator[Difference]:
    values = as_numbers(column)
    assert values is not None
    people = site.count_people(~np.isnan(values))
    conversion = None
    if facts.typical and people >= max(FEWEST_VOTING, site.fewest):
        conversion = units.to_the_teams_unit(name, values, facts.typical)

    if unit and facts.unit and unit.casefold() != facts.unit.casefold():
        text = f"Column {shown(name)} is in {unit}, but the team's is in {facts.unit}."
        yield _scaled(name, text, units.between_units(unit, facts.unit) or conversion)
    elif facts.limits:
        outside = site.count_people(~np.isnan(values) & ~units.within(values, facts.limits))
        if outside >= min(site.fewest, people) and outside > _OUT_OF_RANGE * people:
            yield _out_of_range(name, column, outside / people, facts, conversion)
    elif conversion and facts.typical and not (unit and facts.unit):
        usual = np.median(np.abs(values[~np.isnan(values) & (values != 0)]))
        text = (
            f"Column {shown(name)} seems to be in another unit: its values are around {_rounded(usual)}, and the "
            f"team's around {f'{_rounded(2**facts.typical.size)} {facts.unit}'.strip()}."
        )
        yield _scaled(name, text, conversion)


def _out_of_range(
    name: str, column: pd.Series, share: float, facts: Facts, conversion: units.Conversion | None
) -> Difference:
    assert facts.limits
    is_date = column.dtype.kind == "M"
    low, high = (np.datetime64(int(limit), "D") if is_date else f"{limit:g}" for limit in facts.limits)
    span = f"{low} to {high} {facts.unit}".strip()
    text = f"Column {shown(name)} is outside the team's range, {span}, for {share:.0%} of the people."
    if is_date:
        return Difference(name, text)
    return _scaled(
        name, text, conversion or units.into_range(name, column.dropna().to_numpy(), facts.limits, facts.unit)
    )


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def _scaled(name: str, text: str, conversion: units.Conversion | None) -> Difference:
    if conversion:
        text += f" The factor of {conversion.name} would fit." if conversion.name else " The factor is an estimate."
    return Difference(name, text, Fix("--scale", f"{name}={conversion or UNKNOWN}"))


def _of_the_target(site: SiteRows, outline: Outline) -> Iterator[Difference]:
    target = site.profile.target
    facts = outline.facts_of(TARGET)
    theirs = outline.target or ("classes" if facts.allowed else None)
    if theirs and target.holds == ("words" if theirs == "measurements" else "measurements"):
        text = f"The target {shown(target.name)} holds {target.holds}, but the team's holds {theirs}."
        yield Difference(target.name, f"{text} Write it as the others do.", may_be_real=False)
    elif theirs == "measurements":
        yield from _of_numbers(site, target.name, site.labels.astype(np.float64), "", facts)
    elif target.holds != "measurements":
        if outline.form == "arrays" and target.holds == "codes":  # numbered outputs, which members may hold few of
            facts = facts.model_copy(update={"common": ()})
        yield from _of_names(site, target.name, site.people_by(*pd.factorize(site.labels)), facts, is_target=True)


def _of_names(
    site: SiteRows, name: str, people_of: dict[str, int], facts: Facts, is_target: bool
) -> Iterator[Difference]:
    keyed = {category_key(text): people for text, people in people_of.items()}
    common = [one.model_copy(update={"name": category_key(one.name)}) for one in facts.common]
    found = other_codes(keyed, common, facts.members, site.fewest) if is_target else {}
    if not facts.allowed:
        found = found or other_spellings(keyed, common, facts.members, site.fewest, is_target)
    else:
        strange = {category_key(text): people_of[text] for text in people_of if find_label(text, facts.allowed) is None}
        alike = look_alikes(strange, [key for key in map(category_key, facts.allowed) if key not in keyed])
        has_none = len(strange) == len(keyed) and RARE_CLASS not in facts.allowed
        odd = [key for key, people in strange.items() if people >= site.fewest or has_none]
        found = (dict.fromkeys(odd, UNKNOWN) | alike | found) if odd else {}
    yield from _recoded(name, found, facts, is_target)


def _recoded(name: str, found: dict[str, str], facts: Facts, is_target: bool = False) -> Iterator[Difference]:
    if not found:
        return
    by_use = [one.name for one in sorted(facts.common, key=lambda one: -one.members)]
    only_here = found.keys() - found.values()
    theirs = [text for text in facts.allowed or by_use if category_key(text) not in only_here]
    spelling = {category_key(text): text for text in theirs}
    pairs = ",".join(f"{old}={spelling.get(new, new)}" for old, new in sorted(found.items()))
    what = "The target" if is_target else "Column"
    text = f"{what} {shown(name)} has {listed(sorted(found))}, where the team has {listed(theirs, most=12)}."
    yield Difference(name, text, Fix("--recode", f"{name}:{pairs}"))
