"""A team's data dictionary, as its initiator writes it. docs/how-to/dictionary.md describes the format."""

from __future__ import annotations

import datetime
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, ValidationError, model_validator

from tailorfed.data import limits
from tailorfed.data.names.spelling import category_key, label_key, name_key
from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import shown
from tailorfed.data.read.table import ColumnKind
from tailorfed.data.read.tables.target import possible_columns
from tailorfed.data.site_checks.outline import Facts, Outline
from tailorfed.data.site_checks.profile import Name, all_differ, need
from tailorfed.data.survey.questions import TARGET, Sent
from tailorfed.errors import InputError
from tailorfed.tasks import find_task, needs_numbers


def _as_days(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return value.toordinal() - datetime.date(1970, 1, 1).toordinal()
    return value


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


Limit = Annotated[float, BeforeValidator(_as_days)]
Value = Annotated[str, BeforeValidator(_as_text), Field(min_length=1, max_length=1_000)]


class Entry(Sent):
    """What a dictionary says of one column."""

    type: Literal["number", "date", "category", "text"] | None = None
    about: str = Field(default="", max_length=1_000)
    unit: str = Field(default="", max_length=100)
    range: tuple[Limit, Limit] | None = None
    categories: tuple[Value, ...] = Field(
        default=(), max_length=limits.MOST_CLASSES, validation_alias=AliasChoices("categories", "classes")
    )

    @property
    def kind(self) -> ColumnKind:
        if self.type:
            return self.type
        if self.categories:
            return "category"
        return "number" if self.range or self.unit else "empty"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        need(self.range is None or self.range[0] < self.range[1], "a range goes from the lower to the higher value")
        need(self.range is None or self.kind in ("number", "date"), "only numbers and dates have a range")
        need(not self.categories or self.kind == "category", "only a category has categories")
        need(all_differ(list(map(label_key, self.categories))), "a category is there twice")
        return self


class Dictionary(Sent):
    columns: dict[Name, Entry] = Field(min_length=1, max_length=limits.MOST_COLUMNS)  # the target may be among them

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        need(all_differ(list(map(name_key, self.columns))), "a column is there twice")
        return self


def read_dictionary(path: Path) -> Dictionary:
    try:
        content = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"The dictionary {path} cannot be read: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"The dictionary {path} is not TOML in UTF-8: {error}.") from None
    return parse_dictionary(content, f"The dictionary {path}")


def parse_dictionary(content: dict[str, Any], what: str = "The dictionary") -> Dictionary:
    try:
        return Dictionary.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "columns"
        raise InputError(
            f"{what} cannot be used at {shown(place)}: {problem['msg'].removeprefix('Value error, ')}. Give each "
            "column a table [columns.NAME], with any of type, about, unit, range, and categories or classes."
        ) from None


def given_outline(dictionary: Dictionary | None, columns: tuple[str, ...], options: DataOptions) -> Outline | None:
    """Returns what the task settles of the team's columns. `columns` are those of `--columns`."""
    if dictionary is None and not columns:
        return None
    if options.target is None:
        raise InputError("--target is missing, and a table needs one. Say which column to predict.")
    entries = {name_key(name): (name, entry) for name, entry in dictionary.columns.items()} if dictionary else {}
    _, target = entries.pop(name_key(options.target), ("", Entry()))
    if options.further_targets:
        target = Entry()
    if options.task and target.kind != "empty" and needs_numbers(find_task(options.task)) != (target.kind == "number"):
        raise InputError(f"--task {options.task} does not fit what the dictionary says of {shown(options.target)}.")
    roles = (options.client, options.split_column, options.named_group, options.recording, *options.drop)
    of_target = [column for name in (*options.targets, *options.roles.values()) for column in possible_columns(name)]
    for name in filter(None, (*of_target, options.named_time, *roles)):
        entries.pop(name_key(name), None)
    if columns:
        entries = {name_key(name): entries.get(name_key(name), (name.strip(), Entry())) for name in columns}

    facts = {TARGET: Facts(unit=target.unit, limits=target.range, allowed=target.categories)}
    for name, entry in entries.values():
        facts[name] = Facts(unit=entry.unit, limits=entry.range, allowed=tuple(map(category_key, entry.categories)))
    return Outline(
        form="signals" if options.window else "table",
        columns=tuple((name, entry.kind) for name, entry in entries.values()),
        shape=(options.window,) if options.window else (),
        target="measurements" if target.kind == "number" else None,
        facts=facts,
    )
