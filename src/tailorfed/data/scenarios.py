"""Defines `tailorfed.scenario`, which makes up streams whose differences and changes are known."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from tailorfed.data.dataset import Dataset
from tailorfed.data.loading import load
from tailorfed.data.synthetic.scenario_worlds import ImageWorld, TableWorld
from tailorfed.errors import InputError, did_you_mean
from tailorfed.option_names import python_api
from tailorfed.tasks import BUILT_IN_TASKS, CLASSIFICATION, REGRESSION, find_task

Difference = Literal["nothing", "inputs", "concept", "both"]
Pace = Literal["sudden", "gradual", "recurring"]
Form = Literal["table", "images"]

_FEWEST_ROWS = 20
_MOST_ROWS = 10_000_000
_TRANSITION = 0.2  # of a gradual change, as a share of the stream
_EPISODE = 0.3  # of a recurring one
_FIRST_CHANGE = {"sudden": (0.3, 0.7), "gradual": (0.25, 0.55), "recurring": (0.25, 0.45)}


@dataclass(frozen=True)
class Change:
    client: str
    start: int  # the time of the first row that may be of the new kind
    end: int  # from this time on every row is
    inputs: bool
    concept: bool


@dataclass(frozen=True, repr=False)
class Scenario:
    """Rows, client by client in time order, and the truth about them.

    Attributes:
        domain: For each row, a number for its P(x).
        concept: For each row, a number for its P(y|x). The same number is the same concept at any client and time.
        groups: The clients that share their concepts or, where all do, their inputs.
    """

    x: np.ndarray
    y: np.ndarray
    client: np.ndarray
    time: np.ndarray
    domain: np.ndarray
    concept: np.ndarray
    changes: tuple[Change, ...]
    groups: tuple[tuple[str, ...], ...]

    def load(self) -> Dataset:
        task = REGRESSION if self.y.dtype.kind == "f" else CLASSIFICATION
        return load({"x": self.x, "y": self.y, "client": self.client, "time": self.time}, time="time", task=task)


@python_api
def scenario(
    across_clients: Difference = "nothing",
    over_time: Difference = "nothing",
    *,
    pace: Pace = "sudden",
    staggered: bool = False,
    form: Form | tuple[Any, Any] = "table",
    task: str = CLASSIFICATION,
    clients: int = 8,
    rows: int = 600,
    strength: float = 1.0,
    seed: int = 0,
) -> Scenario:
    """Makes one of the 16 cases: "nothing", "inputs", "concept" or "both" differ across clients, and over time.

    Args:
        pace: A change is "sudden", "gradual" (old and new rows mix for a while) or "recurring" (it is later undone).
        staggered: Each client changes at a time of its own.
        form: "table", "images" (scikit-learn's digits), or your own images and classes as `(x, y)`.
        task: "regression" is for tables.
        rows: Of each client. Their times are 0, 1, 2 and so on.
        strength: How far inputs move, and what share of the rows a change of concept touches, up to all at 1.

    Examples:
        >>> scenario(across_clients="inputs", over_time="nothing", clients=4, rows=100).x.shape
        (400, 8)
    """
    for name, value, kind in (
        ("across_clients", across_clients, Difference),
        ("over_time", over_time, Difference),
        ("pace", pace, Pace),
        *([("form", form, Form)] if isinstance(form, str) else []),
    ):
        if value not in get_args(kind):
            raise InputError(f"{name} cannot be {value!r}. {did_you_mean(str(value), get_args(kind))}")
    if task not in BUILT_IN_TASKS:
        raise InputError(f"task cannot be {task!r}. {did_you_mean(str(task), BUILT_IN_TASKS)}")
    _check_amounts(clients, 1 if across_clients == "nothing" else 2, rows, strength, seed)
    is_table = isinstance(form, str) and form == "table"
    if not find_task(task).has_classes and not is_table:
        raise InputError("Images have classes, so task='regression' needs form='table'.")

    rng = np.random.default_rng(seed)
    world = TableWorld(find_task(task), strength, rng) if is_table else ImageWorld(form, strength, rng)
    owner, time = np.divmod(np.arange(clients * rows), rows)
    spans = _spans(pace, staggered, clients, rows, rng) if over_time != "nothing" else np.empty((clients, 0, 2), int)
    is_new = np.zeros(len(time), bool)
    for start, end in spans[owner].transpose(1, 2, 0):
        is_new ^= rng.random(len(time)) < (time - start + 1) / (end - start + 1)

    # The two kinds of group cut across each other, so that each kind of input meets each concept.
    site = np.arange(clients) // (2 if clients > 3 else 1) % 2 * _moves(across_clients, "inputs")
    school = np.arange(clients) % 2 * _moves(across_clients, "concept")
    domain = site[owner] + 2 * (is_new & _moves(over_time, "inputs"))
    concept = school[owner] + 2 * (is_new & _moves(over_time, "concept"))
    x, y = world.draw(domain, concept, rng)

    names = np.arange(clients).astype(str)
    kinds = _moves(over_time, "inputs"), _moves(over_time, "concept")
    changes = tuple(
        Change(str(at), start, end, *kinds) for at, periods in enumerate(spans.tolist()) for start, end in periods
    )
    group = school if school.any() else site
    groups = tuple(tuple(names[group == each].tolist()) for each in np.unique(group))
    return Scenario(x, y, names[owner], time, domain, concept, changes, groups)


def _moves(difference: Difference, aspect: str) -> bool:
    return difference in (aspect, "both")


def _check_amounts(clients: int, fewest_clients: int, rows: int, strength: float, seed: int) -> None:
    for name, value, least in (("clients", clients, fewest_clients), ("rows", rows, _FEWEST_ROWS), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"{name} cannot be {value!r}. Give a whole number, at least {least}.")
    if clients * rows > _MOST_ROWS:
        raise InputError(f"That is {clients * rows:,} rows, and the limit is {_MOST_ROWS:,}. Ask for fewer.")
    if not isinstance(strength, int | float) or not 0 < strength <= 3:
        raise InputError(f"strength cannot be {strength!r}. Give a number above 0, and at most 3.")


def _spans(pace: Pace, staggered: bool, clients: int, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Returns when each change starts and ends, as [clients, changes, 2]."""
    low, high = _FIRST_CHANGE[pace]
    first = np.full(clients, rng.uniform(low, high))
    if staggered:
        first = rng.permutation(np.linspace(low, high, clients))
    starts = first[:, None] + ([0, _EPISODE] if pace == "recurring" else [0])
    return np.rint(rows * np.stack([starts, starts + _TRANSITION * (pace == "gradual")], axis=-1)).astype(int)
