"""All that a client sends or receives. Replies are sums over rows, and their size does not grow with the rows."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import reduce
from typing import Literal, Self, TypeVar

import numpy as np
from scipy.linalg import lapack

Aspect = Literal["inputs", "labels", "concept"]
ASPECTS: tuple[Aspect, ...] = ("inputs", "labels", "concept")
MOST_OUTPUTS = 20  # of a model; further classes share them
PERIODS = 16  # each client's rows, in time order, are cut into this many
RESOLUTIONS = (2, 4, 8, PERIODS)  # neighbouring periods are also compared joined, which finds slow changes sooner


class Summable:
    """A dataclass that adds field by field."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


Reply = TypeVar("Reply", bound=Summable | np.ndarray)


def total(replies: Iterable[Reply]) -> Reply:
    """Returns the sum of the replies."""
    return reduce(operator.add, replies)


@dataclass(frozen=True)
class Scales:
    """The scales at which the resemblance of neighbours in time is measured."""

    lag: int  # in rows
    batches: int  # stretches of a history

    @classmethod
    def for_history(cls, rows: int) -> Scales:
        """Returns the scales that suit a history of so many rows."""
        lag = max(2, rows // PERIODS)
        if rows < 2500:
            return cls(lag, 32)
        return cls(lag, 64 if rows < 5000 else 128)


@dataclass(frozen=True)
class Question:
    """Which features of the rows are compared, and among which rows."""

    aspect: Aspect
    given: Literal["nothing", "inputs", "label"] = "nothing"
    scales: Scales | None = None  # None where rows have no time
    allowance: float = 0.0  # a variance that the server adds to that of each row


@dataclass(frozen=True)
class GroupSums(Summable):
    """The rows of each group, and the sums of their features."""

    counts: np.ndarray  # [groups]
    sums: np.ndarray  # [groups, features]

    @property
    def means(self) -> np.ndarray:
        return self.sums / np.maximum(self.counts, 1)[:, None]


@dataclass(frozen=True)
class Products(Summable):
    """What a ridge regression of the labels on the basis needs."""

    gram: np.ndarray  # [basis, basis]
    with_labels: np.ndarray  # [basis, outputs]


@dataclass(frozen=True)
class Ridge:
    """A ridge regression, in coordinates in which its first so many terms are a regression of their own."""

    rotation: np.ndarray  # [basis, basis], upper triangular
    weights: np.ndarray  # [basis, outputs]

    @classmethod
    def fit(cls, products: Products, penalty: float) -> Ridge:
        penalties = np.r_[1e-6, np.full(len(products.gram) - 1, penalty)]
        rotation = whitening(products.gram + np.diag(penalties))
        return cls(rotation, rotation.T @ products.with_labels)


def whitening(scatter: np.ndarray) -> np.ndarray:
    """Returns Gram-Schmidt as a matrix: each coordinate loses what those before it explain."""
    return lapack.dtrtri(np.linalg.cholesky(scatter), lower=True)[0].T


@dataclass(frozen=True)
class Loss(Summable):
    """The loss of a blend of predictions, with its derivatives by the blend's weights."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray


@dataclass(frozen=True)
class Contrast(Summable):
    """How the features of each unit, a client or a period, depart from what they would be if all were alike."""

    excess: np.ndarray  # [units, features]: the sum of (belongs to the unit - chance of belonging) * feature
    variance: np.ndarray  # of `excess`, were the units alike and the rows independent
    seen_variance: np.ndarray  # the same from the rows' true units, which does not rely on the chances
    rows: np.ndarray  # [units]
    expected: np.ndarray  # [units]: the sum of the chances
    overlap: np.ndarray  # [units]: the sum of chance * (1 - chance)


@dataclass(frozen=True)
class Shape(Summable):
    """The features' tails and correlations."""

    powers: np.ndarray  # [3, features]: sums of the second, third and fourth
    sketch: np.ndarray  # [draws, features]: sums with random signs


@dataclass(frozen=True)
class Persistence(Summable):
    """How much rows resemble their neighbours in time. Each is a variance of the features times the rows."""

    rows: int
    spread: np.ndarray  # about the client's mean
    next_step: np.ndarray  # from differences between neighbours
    long_step: np.ndarray  # from differences between rows `Scales.lag` apart
    short_batches: np.ndarray  # from differences between the sums of neighbouring short stretches
    batches: np.ndarray  # [batches, features]: not variances, but each stretch's sum


@dataclass(frozen=True)
class Answer:
    """A client's reply to a `Question`."""

    contrast: Contrast
    shape: Shape
    persistence: Persistence | None
