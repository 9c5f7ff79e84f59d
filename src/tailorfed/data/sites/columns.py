"""A table's columns on their way between members: summaries as they are sent, and names as each member spells them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tailorfed.data.sites.profile import Column, Moments, Numbers, Words
from tailorfed.data.tables.groups import Groups
from tailorfed.data.tables.spelling import name_key
from tailorfed.data.tables.summary import ColumnSummary, Tallies
from tailorfed.data.tables.table import Kind


def match_names(wanted: Iterable[str], own: Iterable[str]) -> dict[str, str]:
    """Each wanted name's own spelling: the same, or the only one that differs in case or spacing."""
    wanted, own = list(wanted), set(own)
    spare: dict[str, list[str]] = {}
    for name in own.difference(wanted):
        spare.setdefault(name_key(name), []).append(name)
    found = {}
    for name in wanted:
        if name in own:
            found[name] = name
        elif len(spare.get(name_key(name), ())) == 1:
            found[name] = spare[name_key(name)].pop()
    return found


def to_send(column: ColumnSummary) -> Numbers | Words:
    """From one client's summary. All is in the order of its keys, which says nothing of the order of rows."""
    tallies = column.tallies
    if column.kind == "category" or column.kind == "text":
        return Words(
            kind=column.kind,
            name=column.name,
            rows=tallies.rows,
            words=tallies.words,
            withheld=tallies.withheld,
            categories=tuple(entry[:2] for entry in _entries(column.groups)),
        )
    rest = [Moments(count=count, mean=mean, squares=squares) for _, count, mean, squares in _entries(column.rest)]
    return Numbers(
        kind=column.kind,
        name=column.name,
        repeats=tallies.repeats,
        rises=tallies.rises,
        fractions=tallies.fractions,
        bins=tuple(_entries(column.groups)),
        loose=tuple(entry[:2] for entry in _entries(column.loose)),
        rest=rest[0] if rest else Moments(),
    )


def _entries(groups: Groups) -> list[tuple]:
    parts = (groups.key, groups.count.astype(np.int64), groups.x_mean, groups.xx)
    return sorted(zip(*(part.tolist() for part in parts), strict=True))


def received(column: Column, name: str, kind: Kind, train_rows: int) -> ColumnSummary:
    """The summary again, under the team's name and kind for the column."""
    rows = column.rows
    counts = {"rows": rows, "missing": train_rows - rows, "clients": int(rows > 0)}
    if isinstance(column, Numbers):
        tallies = Tallies(**counts, repeats=column.repeats, rises=column.rises, fractions=column.fractions)
        rest = [(0, column.rest.count, column.rest.mean, column.rest.squares)] * bool(column.rest.count)
        return ColumnSummary(name, kind, tallies, _groups(column.bins), _groups(column.loose), _groups(rest))
    if isinstance(column, Words):
        variety = len(column.categories) + column.withheld
        tallies = Tallies(**counts, words=column.words, withheld=column.withheld, variety=variety)
        return ColumnSummary(name, kind, tallies, _groups(column.categories, object))
    return ColumnSummary(name, kind, Tallies(**counts))


def _groups(entries: Iterable[tuple], key_type: type = np.int64) -> Groups:
    keys, *others = list(zip(*entries, strict=True)) or [()]
    return Groups.of(np.array(keys, dtype=key_type), *(np.array(values, dtype=np.float64) for values in others))
