"""Describes what a team's data looks like. Each member checks its own file against this, at home."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, Self, TypeVar

from pydantic import Field, model_validator

from tailorfed.data import limits
from tailorfed.data.names.spelling import match_names, name_key
from tailorfed.data.phrases import counted, listed, shape_text, shown
from tailorfed.data.read.table import ColumnKind
from tailorfed.data.schema import Schema
from tailorfed.data.site_checks.profile import Column, Form, Name, Profile, Shape, all_differ, need
from tailorfed.data.site_checks.spellings import closest_name
from tailorfed.data.survey.magnitudes import Typical
from tailorfed.data.survey.names import Common
from tailorfed.data.survey.questions import TARGET, Sent
from tailorfed.errors import InputError

T = TypeVar("T")
HOLDS = {"number": "numbers", "date": "dates", "category": "words", "text": "words", "empty": "any values"}
_FORMS = {"table": "a table", "arrays": "an .npz of arrays", "images": "a folder of images", "signals": "signals"}
_SHAPED = ("arrays", "signals")


class Facts(Sent):
    """What is known of a column's values."""

    unit: str = ""
    limits: tuple[float, float] | None = None  # from a dictionary; dates are days since 1970
    allowed: tuple[str, ...] = ()  # the only categories or classes that there are
    members: int = Field(default=0, ge=0)  # that have values in it. This and the rest are from the survey
    common: tuple[Common, ...] = ()
    typical: Typical | None = None


class Outline(Sent):
    """The form and the columns that a team's data has."""

    form: Form
    columns: tuple[tuple[Name, ColumnKind], ...] = Field(default=(), max_length=limits.MOST_COLUMNS)  # but the target
    shape: Shape = ()  # of a row of arrays, or the window of signals; images of any size are resized
    target: Literal["words", "measurements"] | None = None  # None while it is numbers that may be classes
    facts: dict[str, Facts] = Field(default_factory=dict)  # by column, and under `TARGET`

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        need(all_differ([name for name, _ in self.columns]), "a column is there twice")
        need(bool(self.shape) == (self.form in _SHAPED), "arrays and signals, and only they, have a shape")
        return self

    def facts_of(self, name: str) -> Facts:
        return self.facts.get(name, Facts())

    def describe(self) -> str:
        if self.form == "arrays":
            return f"An .npz with x and y, in which each row of x has the shape {shape_text(self.shape)}."
        if self.form == "images":
            return "A folder of images, laid out as class/image."
        if self.form == "signals":
            channels = listed((name for name, _ in self.columns), most=len(self.columns))
            return f"Recordings with the target and the channels {channels}, for windows of {self.shape[0]:,} samples."
        columns = ", ".join(f"{shown(name)} ({HOLDS[kind]})" for name, kind in self.columns)
        return f"A table with the target and {counted(len(self.columns), 'more column')}: {columns}."


def commonest(values: Iterable[T]) -> T:
    """Returns the commonest value, or the first of equally common ones."""
    return Counter(values).most_common(1)[0][0]


def columns_by_name(profiles: Sequence[Profile], names: Sequence[str] = ()) -> dict[str, dict[int, Column]]:
    """Returns what each member says of each column. A column is spelled as in `names`, or by the first to have it."""
    found: dict[str, dict[int, Column]] = {name: {} for name in names}
    for member, profile in enumerate(profiles):
        columns = {column.name: column for column in profile.columns}
        for name, its in match_names(found, columns).items():
            found[name][member] = columns.pop(its)
        for name, column in columns.items():
            found[name] = {member: column}
    return found


def outline_of(profiles: Sequence[Profile], given: Outline | None = None) -> Outline:
    """Returns the form, columns and kinds that most members have, unless the task has `given` them.

    `profiles` are in the order of the members' names, which settles ties. Who joined first plays no part.
    """
    form = given.form if given else commonest(profile.form for profile in profiles)
    profiles = [profile for profile in profiles if profile.form == form]
    given_kinds = dict(given.columns) if given else {}
    by_name = columns_by_name(profiles, list(given_kinds))
    personal = {name_key(name) for profile in profiles for name in profile.personal}
    names = [name for name in given_kinds or _shared_names(by_name, len(profiles)) if name_key(name) not in personal]

    kinds: dict[str, ColumnKind] = {}
    facts = dict(given.facts) if given else {}
    for name in names:
        filled = [column for column in by_name[name].values() if column.kind != "empty"]
        kinds[name] = _shared_kind(filled) if given_kinds.get(name, "empty") == "empty" else given_kinds[name]
        known = facts.get(name, Facts())
        unit = known.unit or commonest([column.unit for column in filled if column.unit] or [""])
        facts[name] = known.model_copy(update={"unit": unit, "members": len(filled)})
    facts[TARGET] = facts.get(TARGET, Facts()).model_copy(update={"members": len(profiles)})
    shape = given.shape if given else ()
    if given is None and form in _SHAPED:
        shape = commonest(profile.shape for profile in profiles)
    target = (given and given.target) or _shared_target(profiles)
    return Outline(form=form, columns=tuple(kinds.items()), shape=shape, target=target, facts=facts)


def _shared_names(by_name: dict[str, dict[int, Column]], members: int) -> list[str]:
    """Returns the columns of at least half of the members. If the halves name one differently, the first name wins."""
    shared: list[str] = []
    for name, having in by_name.items():
        is_index = name.startswith("Unnamed: ")  # a saved index, which others need not have
        if 2 * len(having) < members or (is_index and len(having) < members):
            continue
        of_the_others = [other for other in shared if not having.keys() & by_name[other].keys()]
        if closest_name(name, of_the_others) is None:
            shared.append(name)
    return shared


def _shared_kind(columns: Sequence[Column]) -> ColumnKind:
    """Returns the team's kind. Grades such as 1, 2, 3+ merely look like numbers at a member that has no 3+."""
    kinds = [column.kind for column in columns]
    if "text" in kinds:
        return "text"
    if "category" in kinds:
        kinds = ["category" if column.is_coded else column.kind for column in columns]
    return commonest(sorted(kinds, key=["date", "number", "category"].index)) if kinds else "empty"


def _shared_target(profiles: Sequence[Profile]) -> Literal["words", "measurements"] | None:
    holds = Counter(profile.target.holds for profile in profiles)
    if holds["measurements"] and holds["measurements"] + holds["codes"] > holds["words"]:
        return "measurements"
    return "words" if holds["words"] else None


def outline_of_schema(schema: Schema) -> Outline:
    """Returns what a model that is in training can take."""
    inputs = schema.inputs
    of_target = {
        "target": None if schema.classes else "measurements",
        "facts": {TARGET: Facts(allowed=schema.classes)},
    }
    if inputs.kind == "table":
        columns = tuple((column.name, column.kind) for column in inputs.columns)
        outline = Outline(form="table", columns=columns)
    elif inputs.kind == "signal":
        outline = Outline(
            form="signals", columns=tuple((name, "number") for name in inputs.channels), shape=(inputs.window,)
        )
    elif inputs.kind == "image":
        outline = Outline(form="images")
    else:
        outline = Outline(form="arrays", shape=schema.input_shape)
    return outline.model_copy(update=of_target)


def misfit_of_form(form: Form, shape: tuple[int, ...] | None, outline: Outline) -> str | None:
    """Returns why data of this form cannot be trained on with the team's, if it cannot."""
    if form != outline.form:
        return f"The data is {_FORMS[form]}, but the team's data is {_FORMS[outline.form]}. Give the same form."
    if form not in _SHAPED or shape in (None, outline.shape):
        return None
    if form == "signals":
        return f"The team's windows have {outline.shape[0]:,} samples. Give that as --window."
    return f"Rows of x have the shape {shape}, but the team's have {outline.shape}. Give the same features."


def check_form(form: Form, shape: tuple[int, ...] | None, outline: Outline) -> None:
    if misfit := misfit_of_form(form, shape, outline):
        raise InputError(misfit)
