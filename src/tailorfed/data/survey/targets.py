"""Surveys the column to predict, and checks that there is something to learn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tailorfed.data.names.classes import RARE_CLASS
from tailorfed.data.phrases import listed, shown
from tailorfed.data.survey.histogram import find_histogram
from tailorfed.data.survey.inquiry import Inquiry, Terms
from tailorfed.data.survey.noisy_numbers import find_estimate
from tailorfed.data.survey.pooling import pooled_where_safe
from tailorfed.data.survey.scaling import find_mean_and_scale
from tailorfed.errors import InputError

_WIDE = 0.4  # the standard deviation over the mean
_SKEWED = 0.05  # standard deviations by which the mean lies above the median
_ANYONE = 0.01  # people

Spread = tuple[float, float]  # a mean and a standard deviation


class Shape(NamedTuple):
    """What the survey finds of a target of numbers. `spread` is None if too few people have a value."""

    spread: Spread | None = None
    never_negative: bool = False  # it is an amount with a long tail, which a linear model would predict below 0


def find_spread(column: str, terms: Terms, limits: tuple[float, float] | None = None) -> Inquiry[Spread | None]:
    """Finds the mean and standard deviation, or None if too few people have a value.

    `limits`, from a data dictionary, save the budget of row-level privacy.
    """
    return (yield from find_shape(column, terms, limits)).spread


def find_shape(column: str, terms: Terms, limits: tuple[float, float] | None = None) -> Inquiry[Shape]:
    return pooled_where_safe(column, "number", terms, _find_shape(column, terms, limits))


def _find_shape(column: str, terms: Terms, limits: tuple[float, float] | None) -> Inquiry[Shape]:
    if terms.is_noisy:
        estimate = yield from find_estimate(column, "number", limits, may_bend=False)
        return Shape((estimate.center, estimate.scale), limits is not None and limits[0] >= 0)
    histogram = yield from find_histogram(column, "number", terms)
    if histogram is None:
        return Shape()
    mean, scale = yield from find_mean_and_scale(column, histogram, terms)
    has_long_tail = scale > _WIDE * mean and mean - histogram.quantiles(0.5)[0] > _SKEWED * scale
    return Shape((mean, scale), bool(has_long_tail and histogram.span(_ANYONE)[0] >= 0))


def check_scale(name: str, spread: Spread | None, fewest: int) -> Spread:
    if spread is None or not spread[1]:
        raise InputError(
            f"The target {shown(name)} is the same in the training rows of all but fewer than {fewest} people, so "
            f"there is nothing that may be learned. Check --target, or add rows.{_not_people(fewest)}"
        )
    return spread


def check_classes(name: str, classes: Sequence[str], fewest: int) -> None:
    if len(classes) < 2:
        only = f"only the class {listed(classes)}" if classes else "no class"
        raise InputError(
            f"The target {shown(name)} has {only} with {fewest} people or more, so there is nothing that may be "
            f"learned. Check --target, or add rows. A team can also name its classes in a --dictionary."
            f"{_not_people(fewest)}"
        )


def rare_class_warning(name: str, are_joined: bool, fewest: int, lost: str = "rows") -> str:
    """Returns the warning on rare classes. It names none of them, because it is stored with the results."""
    fate = f"count as the one class {shown(RARE_CLASS)}" if are_joined else f"are left out, with their {lost}"
    return f"Classes of {shown(name)} that fewer than {fewest} people have {fate}. If one is a slip, correct it."


def _not_people(fewest: int) -> str:
    return " If the rows are not about people, give --min-cell 1." if fewest > 1 else ""
