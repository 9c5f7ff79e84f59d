"""Divides rows among simulated clients. Every row goes to exactly one client, and nothing is ever redrawn.

Each rule gives the clients' weights for one class at a time, and that class's rows are dealt in proportion.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tailorfed.data.examples import Examples, Target
from tailorfed.data.owners import Owners, first_rows, positions_within
from tailorfed.data.phrases import counted
from tailorfed.data.split.shares import FEWEST_ROWS_TO_HOLD_OUT
from tailorfed.data.synthetic.partition_spec import PartitionSpec
from tailorfed.errors import InputError

DEFAULT_CLIENTS = 20
_WANTED_ROWS = 10
_QUANTILE_BINS = 10
_SHARE_FROM_OTHER_GROUPS = 0.2
_TINY = 1e-12


@dataclass(frozen=True)
class Division:
    owner: np.ndarray  # the client number of each row
    group: np.ndarray | None = None  # the planted group of each client
    rows_moved: int = 0


def minimum_rows(rows: int, clients: int) -> int:
    """Returns the fewest rows that a client gets.

    That is ten where rows are plenty. Otherwise it is half the average, so that sizes can differ, but enough to be
    scored if possible.
    """
    average = rows // clients
    return min(_WANTED_ROWS, max(average // 2, min(FEWEST_ROWS_TO_HOLD_OUT, average)))


def _apportion(total: int, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns whole numbers that sum to `total`, each its share rounded up or down without bias."""
    cumulative = np.cumsum(weights)
    ends = np.floor(cumulative / cumulative[-1] * total + rng.random()).astype(np.int64)
    return np.diff(np.minimum(ends, total), prepend=0)


def _label_weights(class_sizes: np.ndarray, clients: int, each: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    classes = len(class_sizes)
    if each > classes:
        raise InputError(f"labels:{each} gives each client {each} labels, but there are {classes}. Ask for fewer.")
    if each * clients < classes:
        raise InputError(
            f"labels:{each} with {counted(clients, 'client')} covers only {each * clients} of the {classes} labels. "
            f"Use --clients {-(-classes // each)} or more, or more labels each."
        )
    if np.minimum(class_sizes, clients).sum() < each * clients:
        raise InputError(
            f"labels:{each} is impossible with {clients:,} clients: there are too few rows to give each a row of "
            f"{each} labels. Use fewer clients or fewer labels."
        )
    # Every class gets one holder. Further places go where holders have most rows, which evens the clients' sizes.
    spare = np.minimum(class_sizes, clients) - 1
    place_class = np.repeat(np.arange(classes), spare)
    rows_per_holder = class_sizes[place_class] / (positions_within(place_class) + 1.5)
    chosen = np.argsort(-rows_per_holder, kind="stable")[: each * clients - classes]
    holders = 1 + np.bincount(place_class[chosen], minlength=classes)
    # Serving first the clients with most places left always succeeds (the Gale-Ryser construction).
    places_left = np.full(clients, each)
    held_by = {}
    for label in rng.permutation(classes).tolist():
        count = holders[label]
        held_by[label] = np.argpartition(rng.random(clients) - places_left, count - 1)[:count].copy()
        places_left[held_by[label]] -= 1
    for label in range(classes):
        yield np.bincount(held_by[label], minlength=clients)


def _group_weights(class_sizes: np.ndarray, group_of_client: np.ndarray, groups: int) -> Iterator[np.ndarray]:
    classes = len(class_sizes)
    clients = len(group_of_client)
    if groups > min(classes, clients):
        raise InputError(
            f"groups:{groups} needs a label and a client for each group, but there are {counted(classes, 'label')} "
            f"and {counted(clients, 'client')}. Use fewer groups" + (" or more clients." if groups <= classes else ".")
        )
    group_of_class = np.arange(classes) * groups // classes
    rows = np.bincount(group_of_class, weights=class_sizes)
    # Balanced so that each group takes in as many rows as it gives, which keeps 80/20 when groups differ in size.
    flow = 1 - np.eye(groups)
    for _ in range(50):
        flow *= rows / flow.sum(axis=0)
        flow *= (rows / flow.sum(axis=1))[:, None]
    shares = _SHARE_FROM_OTHER_GROUPS * flow / rows[:, None] + (1 - _SHARE_FROM_OTHER_GROUPS) * np.eye(groups)
    per_member = shares / np.bincount(group_of_client)
    for group in group_of_class:
        yield per_member[group, group_of_client]


def _top_up(owner: np.ndarray, labels: np.ndarray, favourite: np.ndarray, rng: np.random.Generator) -> int:
    """Moves spare rows to the clients below the minimum, if possible of their favourite class, which keeps the skew."""
    clients = len(favourite)
    minimum = minimum_rows(len(owner), clients)
    needy = np.repeat(np.arange(clients), np.maximum(minimum - np.bincount(owner, minlength=clients), 0))
    if not len(needy):
        return 0
    shuffled = rng.permutation(len(owner))
    spare = shuffled[positions_within(owner[shuffled]) >= minimum]
    wanted = favourite[needy]
    offered = labels[spare]
    # The k-th wish for a class meets the k-th spare row of that class.
    _, served, given = np.intersect1d(
        wanted * len(owner) + positions_within(wanted),
        offered * len(owner) + positions_within(offered),
        assume_unique=True,
        return_indices=True,
    )
    owner[spare[given]] = needy[served]
    unserved = np.delete(needy, served)
    rest = np.delete(spare, given)[: len(unserved)]
    owner[rest[np.argsort(labels[rest], kind="stable")]] = unserved
    return len(needy)


def divide(labels: np.ndarray, spec: PartitionSpec, clients: int, rng: np.random.Generator) -> Division:
    """Assigns each row to a client. `labels` are class numbers from 0, each of which occurs."""
    if clients > len(labels):
        raise InputError(
            f"It is impossible to divide {counted(len(labels), 'row')} among {clients:,} clients. Lower --clients."
        )
    if not spec.uses_labels:
        labels = np.zeros(len(labels), dtype=np.int64)
    class_sizes = np.bincount(labels)
    size_weights = rng.dirichlet(np.full(clients, spec.quantity)) + _TINY if spec.quantity else np.ones(clients)
    group = None
    if spec.labels:
        class_weights = _label_weights(class_sizes, clients, spec.labels, rng)
    elif spec.groups:
        group = np.arange(clients) * spec.groups // clients
        class_weights = _group_weights(class_sizes, group, spec.groups)
    elif spec.dirichlet:
        class_weights = (rng.dirichlet(np.full(clients, spec.dirichlet)) for _ in class_sizes)
    else:
        class_weights = iter([np.ones(clients)])

    shuffled = rng.permutation(len(labels))
    rows_by_class = np.split(shuffled[np.argsort(labels[shuffled], kind="stable")], np.cumsum(class_sizes)[:-1])
    owner = np.empty(len(labels), dtype=np.int64)
    favourite = np.zeros(clients, dtype=np.int64)
    most_wanted = np.zeros(clients)
    for label, (rows, weights) in enumerate(zip(rows_by_class, class_weights, strict=True)):
        assured = np.zeros(clients, dtype=np.int64)
        if spec.labels:  # topping up would bring in other labels, so holders get their minimum beforehand
            each = -(-minimum_rows(len(labels), clients) // spec.labels)
            assured[weights > 0] = min(each, len(rows) // int(np.count_nonzero(weights)))
        counts = assured + _apportion(len(rows) - int(assured.sum()), weights * size_weights, rng)
        owner[rows] = np.repeat(np.arange(clients), counts)
        wanted = weights * len(rows)
        favourite[wanted > most_wanted] = label
        most_wanted = np.maximum(most_wanted, wanted)
    return Division(owner, group, 0 if spec.labels else _top_up(owner, labels, favourite, rng))


def _strata(target: Target) -> np.ndarray:
    values = target.values
    if not target.task.has_classes:
        # A row's bin follows from how many values lie below it, so equal values share a bin.
        values = np.searchsorted(np.sort(values), values) * _QUANTILE_BINS // len(values)
    return np.unique(values, return_inverse=True)[1]


def partition(
    examples: Examples, spec: PartitionSpec, clients: int, seed: int
) -> tuple[Examples, tuple[tuple[str, ...], ...] | None]:
    """Returns `examples` with owners, and the groups of clients that were planted, if any."""
    dealing, shifting = np.random.default_rng(seed).spawn(2)
    strata = _strata(examples.target)
    people = np.arange(len(strata)) if examples.people is None else examples.people
    firsts = first_rows(people)  # a person goes to one client, by the label of the first row
    if examples.group_column and clients > len(firsts):
        raise InputError(
            f"It is impossible to divide {len(firsts):,} people (by {examples.group_column!r}) among {clients:,} "
            "clients. Lower --clients, or divide the rows with --group none."
        )
    division = divide(np.unique(strata[firsts], return_inverse=True)[1], spec, clients, dealing)
    owners = Owners.numbered(division.owner[people], clients)
    sizes = owners.sizes
    notes = [f"Divided by {spec.text} among {counted(clients, 'client')} of {sizes.min():,} to {sizes.max():,} rows."]
    notes = notes if clients > 1 else []
    if spec.uses_labels and not examples.target.task.has_classes:
        notes.append(f"The partition took {strata.max() + 1} quantile bins of the target for its labels.")
    if division.rows_moved:
        moved = counted(division.rows_moved, *(("person", "people") if examples.group_column else ("row",)))
        notes.append(f"Moved {moved} so that every client has at least {np.bincount(division.owner).min()}.")
    features = examples.features
    if spec.shift:
        features, note = features.shifted(owners, spec.shift, shifting)
        notes.append(note)
    groups = None
    if division.group is not None:
        members = Owners.numbered(division.group, int(division.group.max()) + 1).rows_by_client()
        groups = tuple(tuple(owners.names[client] for client in group) for group in members)
    return replace(examples, features=features, owners=owners, notes=(*notes, *examples.notes)), groups
