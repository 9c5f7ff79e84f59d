"""All that a member tells of its data before training. It comes from the network, so every part is checked."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from tailorfed.data.array_values import MOST_BYTES
from tailorfed.data.image_files import MOST_PIXELS
from tailorfed.data.tables import limits
from tailorfed.data.tables.groups import bin_edges, bins_of
from tailorfed.data.tables.summary import LONGEST_NAME, MOST_NAMES

MOST_LABELS = 5 * limits.MOST_CLASSES  # a class may have several spellings
MOST_SIZES = 1_000
_LAST_BIN = int(bins_of(np.array([limits.LARGEST_NUMBER]))[0])
_FIRST_BIN = int(bins_of(np.array([math.ulp(0)]))[0])

Form = Literal["table", "arrays", "images", "signals"]
Name = Annotated[str, Field(strict=True, min_length=1, max_length=1_000)]
Count = Annotated[int, Field(strict=True, ge=0, le=10**10)]
Positive = Annotated[int, Field(strict=True, ge=1, le=10**10)]
Number = Annotated[float, Field(strict=True, ge=-2 * limits.LARGEST_NUMBER, le=2 * limits.LARGEST_NUMBER)]
Squares = Annotated[float, Field(strict=True, ge=0, le=1e220)]
Bin = Annotated[int, Field(strict=True, ge=-_LAST_BIN, le=_LAST_BIN)]
Shape = Annotated[tuple[Positive, ...], Field(max_length=16)]


class Sent(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def need(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


def all_differ(values: Sequence[Hashable]) -> bool:
    return len(set(values)) == len(values)


class Moments(Sent):
    count: Count = 0
    mean: Number = 0.0
    squares: Squares = 0.0  # of the deviations from the mean


class Numbers(Sent):
    """The training rows of a column of numbers, or of dates as days since 1970."""

    kind: Literal["number", "date"]
    name: Name
    repeats: Count
    rises: Count
    fractions: Count
    bins: tuple[tuple[Bin, Positive, Number, Squares], ...] = Field(max_length=2 * _LAST_BIN)  # count, mean, squares
    loose: tuple[tuple[Bin, Positive], ...] = Field(max_length=2 * _LAST_BIN)  # the other rows: counts alone
    rest: Moments  # of the loose rows together

    @property
    def rows(self) -> int:
        return sum(entry[1] for entry in self.bins) + self.rest.count

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        need(sum(count for _, count in self.loose) == self.rest.count, "the loose rows do not add up")
        need(max(self.repeats, self.rises, self.fractions) <= self.rows, "a tally exceeds the rows")
        for keys in ([entry[0] for entry in self.bins], [entry[0] for entry in self.loose]):
            need(all_differ(keys) and all(key == 0 or abs(key) >= _FIRST_BIN for key in keys), "a bin is not valid")
        key, count, mean, squares = np.array(self.bins, dtype=np.float64).reshape(-1, 4).T
        near, far = bin_edges(key.astype(np.int64))
        width = np.abs(far - near) + 1e-150
        need((np.abs(mean - (near + far) / 2) <= 0.501 * width).all(), "a mean lies outside its bin")
        need((squares <= count * width**2).all(), "a spread exceeds its bin")
        return self


Category = Annotated[str, Field(strict=True, min_length=1, max_length=LONGEST_NAME)]


class Words(Sent):
    """The training rows of a column of categories or text."""

    kind: Literal["category", "text"]
    name: Name
    rows: Count
    words: Count
    withheld: Count  # distinct values that are not named
    categories: tuple[tuple[Category, Positive], ...] = Field(max_length=MOST_NAMES)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        need(all_differ([name for name, _ in self.categories]), "a category is there twice")
        unnamed = self.rows - sum(count for _, count in self.categories)
        need(unnamed >= self.withheld and bool(unnamed) == bool(self.withheld), "the categories do not add up")
        return self


class Blank(Sent):
    """A column without any value, which fits every kind."""

    kind: Literal["empty"] = "empty"
    name: Name

    @property
    def rows(self) -> int:
        return 0


Column = Numbers | Words | Blank


class Channel(Sent):
    name: Name
    moments: Moments  # of the samples in training windows


class Label(Sent):
    text: Name
    number: Number | None
    rows: Positive  # of all splits, as a class that is only in test rows needs an output too
    trained: StrictBool  # whether a training row has it


class TargetProfile(Sent):
    name: Name
    kind: Literal["text", "integer", "float", "boolean"]  # a table has only text and float
    labels: tuple[Label, ...] = Field(max_length=MOST_LABELS)  # none, if they cannot be classes
    moments: Moments | None  # of the training rows, if it may be a regression

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        are_words = self.kind == "text"
        need(self.labels or self.moments, "the target has neither labels nor moments")
        need(not (are_words and self.moments), "words have no moments")
        need(all((label.number is None) == are_words for label in self.labels), "a label is of another kind")
        need(all_differ([label.text for label in self.labels]), "a label is there twice")
        if self.kind in ("integer", "boolean"):
            need(not any((label.number or 0) % 1 for label in self.labels), "a label is not whole")
        return self


class Profile(Sent):
    format: Literal[1] = 1
    form: Form
    n_train: Count
    n_val: Count
    n_test: Count
    target: TargetProfile
    columns: tuple[Annotated[Column, Field(discriminator="kind")], ...] = Field(
        default=(), max_length=limits.MOST_COLUMNS
    )
    shape: Shape = ()  # of a row of arrays; of images, the channels alone; of signals, the window alone
    channels: tuple[Channel, ...] = Field(default=(), max_length=limits.MOST_COLUMNS)
    sizes: tuple[tuple[Positive, Positive, Positive], ...] = Field(
        default=(), max_length=MOST_SIZES
    )  # height, width, images

    @property
    def rows(self) -> int:
        return self.n_train + self.n_val + self.n_test

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        parts = (bool(self.columns), bool(self.shape), bool(self.sizes))
        need(parts == (self.form == "table", self.form != "table", self.form == "images"), "parts do not fit the form")
        need(bool(self.channels) == (self.form == "signals"), "signals, and only they, have channels")
        need(not self.channels or (len(self.shape) == 1 and self.shape[0] >= 2), "a window has two samples or more")
        need(all_differ([channel.name for channel in self.channels]), "a channel is there twice")
        for channel in self.channels:
            need(self.n_train <= channel.moments.count <= self.n_train * self.shape[0], "the samples do not add up")
        need(self.form != "images" or self.shape in ((1,), (3,)), "images have 1 or 3 channels")
        need(all(height * width <= MOST_PIXELS for height, width, _ in self.sizes), "an image is too large")
        need(4 * math.prod(self.shape) * max(len(self.channels), 1) <= MOST_BYTES, "a row is too large")
        need(self.rows, "there are no rows")
        need(all_differ([column.name for column in self.columns]), "a column is there twice")
        need(all(column.rows <= self.n_train for column in self.columns), "a column has more values than rows")
        labels, moments = self.target.labels, self.target.moments
        if labels:
            need(sum(label.rows for label in labels) == self.rows, "the labels do not add up")
            need(any(label.trained for label in labels) == bool(self.n_train), "the training rows have no label")
        need(moments is None or moments.count == self.n_train, "the target's moments are not of the training rows")
        return self
