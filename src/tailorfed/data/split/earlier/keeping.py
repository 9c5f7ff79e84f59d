"""The split of a later training: people keep their side, and only new people are divided.

The coordinator can subtract one training's totals from the next. So each of the training, validation and test rows is
either the same as in an earlier training, or differs from it by enough people.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tailorfed.data.options import DataOptions
from tailorfed.data.owners import Owners, first_rows, number_in_order
from tailorfed.data.phrases import counted
from tailorfed.data.split.by_time import later_rows
from tailorfed.data.split.choice import DrawnSplit
from tailorfed.data.split.earlier.record import EarlierSplits, SplitRecord
from tailorfed.data.split.earlier.row_keys import NOWHERE, RowIdentity, RowKeys, recognize
from tailorfed.data.split.shares import GIVEN_UP, TEST, TRAIN, VAL, grouped_rows, hold_out_last, random_keys
from tailorfed.errors import InputError

_UNKNOWN = 3  # above every mark, so that the lowest of a person's marks is the one that saw most of training
_PARTS = (TRAIN, VAL, TEST)


@dataclass(frozen=True)
class KeptSplit:
    """This training's split, with its record for the next, and which rows are new and of nobody who was trained on."""

    drawn: DrawnSplit
    record: SplitRecord
    is_new: np.ndarray


@dataclass(frozen=True)
class _Match:
    record: SplitRecord
    places: np.ndarray
    is_unchanged: np.ndarray

    def earlier(self, values: np.ndarray, otherwise: int | bool) -> np.ndarray:
        """Returns for each of today's rows the value that it had then."""
        return np.where(self.places == NOWHERE, otherwise, values[self.places])


def keep_split(
    drawn: DrawnSplit,
    identity: RowIdentity,
    earlier: EarlierSplits,
    *,
    name: str,
    options: DataOptions,
    seed: int,
    time: np.ndarray | None,
    is_marked: bool,
) -> KeptSplit:
    """Returns the split that agrees with the member's earlier ones. `drawn` is what a first training would use."""
    views = {view: RowKeys.of(cells) for view, cells in identity.views.items()}
    size = next(iter(views.values())).keys.shape[1]
    people = np.arange(size) if drawn.people is None else number_in_order(drawn.people)
    marks = np.full(size, GIVEN_UP, np.int8)
    for mark, (rows, _) in zip(_PARTS, drawn.parts, strict=True):
        marks[rows] = mark
    is_used = np.ones(size, bool)
    if not earlier.records and not (earlier.is_warm and earlier.are_lost):
        return KeptSplit(drawn, SplitRecord(views, identity.people, people, marks, is_used), is_used)

    warnings = _check_recognizable(identity, earlier)
    matches = [_Match(record, *recognize(identity, record.views, _ranks(record))) for record in earlier.records]
    before, is_given_up = _earlier_marks(matches, identity, size)
    if earlier.is_warm and earlier.are_lost:
        before[:] = TRAIN
        warnings.append(
            "This folder has no record of who was trained on earlier, so all rows count as such, and none is scored. "
            "To be scored, use your earlier --out."
        )
    of_person = np.full(people.max() + 1, _UNKNOWN, np.int8)
    np.minimum.at(of_person, people, before)
    seen = of_person[people]
    if not is_marked:
        marks = seen.copy()
        fresh = (seen == _UNKNOWN) & ~is_given_up
        marks[fresh] = _split_new(people[fresh], None if time is None else time[fresh], name, options, seed)
        marks[is_given_up | ((before == TEST) & (seen != TEST))] = GIVEN_UP
    elif earlier.is_warm:
        marks[marks > seen] = GIVEN_UP

    for match in 2 * matches[::-1]:  # twice, since what one training asks for changes the difference from another
        for part in _PARTS:
            _hide_small_change(match, marks == part, part, people, is_used, options.min_cell)
    trainings = [match for match in matches if match.record.is_of_training]
    is_new = np.logical_and.reduce([np.ones(size, bool), *(match.places == NOWHERE for match in trainings)])
    was_trained_on = np.isin(people, people[_earlier_marks(trainings, identity, size)[0] < TEST])
    if earlier.is_warm and trainings and is_new.all() and identity.people is None:
        warnings.append(
            "None of the rows is recognized from an earlier training. If the file has such rows, save them as they "
            "were, or people who were trained on will be scored."
        )
    notes = _notes(is_new, marks, is_used, options.min_cell)
    owners = Owners((name,), np.zeros(size, np.int64))
    kept = replace(
        drawn,
        parts=grouped_rows(owners, np.where(is_used, marks, GIVEN_UP), time),
        notes=(*notes, *drawn.notes) if is_marked else notes,
        warnings=(*drawn.warnings, *warnings),
    )
    if time is not None and not is_marked and is_new.any() and not is_new.all():
        meaning = (
            "The scores stand for rows that were the latest when they were first held out. They stay held out, so "
            "some are earlier than rows that were trained on."
        )
        kept = replace(kept, description=replace(drawn.description, meaning=meaning))
    is_new = _new_rows_to_score(is_new & ~was_trained_on & is_used & (marks != GIVEN_UP), matches, people, options)
    return KeptSplit(kept, SplitRecord(views, identity.people, people, marks, is_used, is_new=is_new), is_new)


def _new_rows_to_score(
    is_new: np.ndarray, matches: list[_Match], people: np.ndarray, options: DataOptions
) -> np.ndarray:
    """Leaves out rows until they differ by nobody, or by enough people, from what each earlier question scored."""
    for match in 2 * matches[::-1]:
        if not match.record.is_of_training and match.record.is_new is not None:
            scored = replace(match.record, marks=np.where(match.record.is_new, TEST, GIVEN_UP))
            _hide_small_change(replace(match, record=scored), is_new, TEST, people, is_new, options.min_cell)
    return is_new


def _check_recognizable(identity: RowIdentity, earlier: EarlierSplits) -> list[str]:
    """Returns a warning if the file has lost the columns by which earlier rows are known. A warm start is refused."""
    if not earlier.records:
        return []
    last = earlier.records[-1]
    has_ids = identity.people is not None and last.person_keys is not None
    if has_ids or any(keys.can_match(identity.views.get(name, {})) for name, keys in last.views.items()):
        return []
    problem = "The file lacks several columns of the last training's, so its rows cannot be recognized"
    if earlier.is_warm:
        raise InputError(f"{problem}, and people who were trained on would be scored. Put those columns back.")
    return [f"{problem}, and are split afresh. To keep the same people held out, put those columns back."]


def _ranks(record: SplitRecord) -> np.ndarray:
    return np.where(record.marks == GIVEN_UP, _UNKNOWN, record.marks)


def _earlier_marks(matches: list[_Match], identity: RowIdentity, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lowest mark that each row or its ID has had, and whether the row was last given up."""
    before = np.full(size, _UNKNOWN, np.int8)
    is_given_up = np.zeros(size, bool)
    for match in matches:
        record = match.record
        marks = _ranks(record)
        before = np.minimum(before, match.earlier(marks, _UNKNOWN)).astype(np.int8)
        is_given_up = np.where(match.places == NOWHERE, is_given_up, record.marks[match.places] == GIVEN_UP)
        if identity.people is not None and record.person_keys is not None:
            for part in _PARTS:
                is_known = np.isin(identity.people, record.person_keys[marks == part])
                before[is_known] = np.minimum(before[is_known], part)
    return before, is_given_up


def _split_new(people: np.ndarray, time: np.ndarray | None, name: str, options: DataOptions, seed: int) -> np.ndarray:
    """Divides new people among themselves: at random, or by when each first came."""
    if not len(people):
        return np.zeros(0, np.int8)
    people = number_in_order(people)
    owners = Owners((name,), np.zeros(len(first_rows(people)), np.int64))
    if time is None:
        return hold_out_last(owners, random_keys(owners, seed), options.val_share, options.test_share)[people]
    start = np.full(len(owners.index), np.inf)
    np.minimum.at(start, people, time)
    return later_rows(owners, start, options.val_share, options.test_share)[people]


def _hide_small_change(
    match: _Match, is_in_part: np.ndarray, part: int, people: np.ndarray, is_used: np.ndarray, fewest: int
) -> None:
    """Takes rows out of `is_used` until this part is the same as it was, or differs by at least `fewest` people."""
    record = match.record
    was_used = (record.marks == part) & record.is_used
    is_same = is_in_part & is_used & match.is_unchanged & match.earlier(was_used, False)
    is_added = is_in_part & is_used & ~is_same
    is_gone = was_used.copy()
    is_gone[match.places[is_same]] = False
    gone = np.unique(record.people[is_gone])
    if max(len(np.unique(people[is_added])), len(gone)) >= fewest:
        return
    if not len(gone):
        is_used[is_added] = False
        return
    # Rows that are gone cannot be put back, so a few more go with them.
    earlier_people = match.earlier(record.people, NOWHERE)
    further = np.setdiff1d(earlier_people[is_same], gone)[: fewest - len(gone)]
    is_used[is_same & np.isin(earlier_people, further)] = False


def _notes(is_new: np.ndarray, marks: np.ndarray, is_used: np.ndarray, fewest: int) -> tuple[str, ...]:
    new = int(is_new.sum())
    known = len(marks) - new
    notes = [f"{known:,} of the rows were in an earlier training, and keep their side of the split."] if known else []
    if waiting := int((~is_used).sum()):
        notes.append(
            f"{counted(waiting, 'row sits', 'rows sit')} this one out, so that its totals differ from earlier "
            f"ones by at least {fewest} people, or by nobody."
        )
    if given_up := int((marks == GIVEN_UP).sum()):
        notes.append(f"{counted(given_up, 'row')} can be neither trained on nor scored fairly, and so none is used.")
    return tuple(notes)
