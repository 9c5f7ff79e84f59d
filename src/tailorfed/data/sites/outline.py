"""What a team's data looks like, and whether a newcomer's fits it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from tailorfed.data.phrases import shape_text
from tailorfed.data.schema import ArrayInputs, ImageInputs, Schema
from tailorfed.data.signals.encoder import SignalEncoder
from tailorfed.data.sites.columns import match_names
from tailorfed.data.sites.labels import class_numbers
from tailorfed.data.sites.profile import Form, Name, Profile, Sent, Shape, all_differ, need
from tailorfed.data.tables import TableEncoder, limits
from tailorfed.data.tables.spelling import counted, listed, shown
from tailorfed.errors import InputError, did_you_mean

ColumnKind = Literal["number", "date", "category", "text", "empty"]
HOLDS = {"number": "numbers", "date": "dates", "category": "words", "text": "words", "empty": "no values"}
_FORMS = {"table": "a table", "arrays": "an .npz of arrays", "images": "a folder of images", "signals": "signals"}
_SHAPED = ("arrays", "signals")


class Outline(Sent):
    form: Form
    columns: tuple[tuple[Name, ColumnKind], ...] = Field(
        default=(), max_length=limits.MOST_COLUMNS
    )  # without the target
    shape: Shape = ()  # of a row of arrays, or the window of signals; images of any size are resized
    target: Literal["words", "measurements"] | None = None  # None while it is numbers that may be classes

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        need(all_differ([name for name, _ in self.columns]), "a column is there twice")
        need(bool(self.shape) == (self.form in _SHAPED), "arrays and signals, and only they, have a shape")
        return self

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


def outline_of(profiles: Sequence[Profile]) -> Outline | None:
    """The columns that all have, in the order and spelling of the first."""
    if not profiles:
        return None
    first = profiles[0]
    kinds = _kinds(first)
    for profile in profiles[1:]:
        own = _kinds(profile)
        kinds = {
            name: own[its] if kinds[name] == "empty" else kinds[name] for name, its in match_names(kinds, own).items()
        }
    return Outline(
        form=first.form,
        columns=tuple(kinds.items()),
        shape=first.shape if first.form in _SHAPED else (),
        target=next(filter(None, map(_target_holds, profiles)), None),
    )


def _kinds(profile: Profile) -> dict[str, ColumnKind]:
    channels: dict[str, ColumnKind] = {channel.name: "number" for channel in profile.channels}
    return channels or {column.name: column.kind for column in profile.columns}


def _target_holds(profile: Profile) -> Literal["words", "measurements"] | None:
    return "words" if profile.target.kind == "text" else None if profile.target.labels else "measurements"


def check_form(form: Form, outline: Outline, what: str) -> None:
    if form != outline.form:
        raise InputError(
            f"{what} is {_FORMS[form]}, but the team's data is {_FORMS[outline.form]}. Give the same form."
        )


def find_columns(own: Sequence[str], outline: Outline, what: str) -> dict[str, ColumnKind]:
    """The team's kind for each of the own columns that it has too. None of the team's may be missing."""
    kinds = dict(outline.columns)
    found = match_names(kinds, own)
    # A column without a name is a saved index, which others need not have.
    if missing := [name for name in kinds if name not in found and not name.startswith("Unnamed: ")]:
        advice = did_you_mean(missing[0], set(own).difference(found.values()))
        raise InputError(
            f"{what} has no column {listed(missing)}, which the team has. "
            f"{advice if advice.startswith('Did') else 'Add it to the header; its cells may be empty.'}"
        )
    return {its: kinds[name] for name, its in found.items()}


def check_fits(profile: Profile, outline: Outline | None) -> None:
    """Raises InputError, with the reason, unless the data can be trained on together with the team's."""
    if outline is None:
        return
    check_form(profile.form, outline, "The data")
    if profile.form == "arrays" and profile.shape != outline.shape:
        raise InputError(
            f"Rows of x have the shape {profile.shape}, but the team's have {outline.shape}. Give the same features."
        )
    if profile.form == "signals" and profile.shape != outline.shape:
        raise InputError(f"The team's windows have {outline.shape[0]:,} samples. Give that as --window.")
    kinds = find_columns(list(_kinds(profile)), outline, "The table")
    for column in profile.columns:
        theirs = kinds.get(column.name, "empty")
        if "empty" not in (theirs, column.kind) and HOLDS[theirs] != HOLDS[column.kind]:
            raise InputError(
                f"Column {shown(column.name)} holds {HOLDS[column.kind]}, but the team's holds {HOLDS[theirs]}. "
                "Write it as the others do, or have the task name it with --categorical or --drop."
            )
    holds = _target_holds(profile)
    if holds and outline.target and holds != outline.target:
        raise InputError(
            f"The target {shown(profile.target.name)} holds {holds}, but the team's holds {outline.target}. "
            "Write it as the others do."
        )


def check_fits_schema(profile: Profile, schema: Schema) -> None:
    """Raises InputError unless a model that is in training already can take this data."""
    inputs, target = schema.inputs, profile.target
    if isinstance(inputs, ArrayInputs):
        check_fits(profile, Outline(form="arrays", shape=schema.input_shape))
    elif isinstance(inputs, ImageInputs):
        check_fits(profile, Outline(form="images"))
    elif isinstance(inputs, SignalEncoder):
        channels: dict[str, ColumnKind] = dict.fromkeys(inputs.channels, "number")
        check_fits(profile, Outline(form="signals", columns=tuple(channels.items()), shape=(inputs.window,)))
    else:
        assert isinstance(inputs, TableEncoder)
        check_fits(profile, Outline(form="table", columns=tuple((own.name, own.kind) for own in inputs.columns)))
    if schema.task == "regression":
        if target.kind == "text":
            raise InputError(f"The target {shown(target.name)} holds words, but the team predicts a number. Mend it.")
        return
    numbers = class_numbers(target.labels, schema.classes)
    new = [label.text for label, number in zip(target.labels, numbers, strict=True) if number < 0]
    if new or not target.labels:
        raise InputError(
            f"The target {shown(target.name)} has {listed(new) or 'values'}, which the team's model lacks: its classes "
            f"are {listed(schema.classes, most=12)}. Leave those rows out, or have the team start again."
        )
