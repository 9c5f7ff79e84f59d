"""The secure sums of a round: its updates and its validation scores, in one sum if the same members give both."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tailorfed.engine.server import MethodServer
from tailorfed.evaluate.tallies import tally_size
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.training.secure_sums import Piece, SecureSum
from tailorfed.network.protocol import SumName, scores_of
from tailorfed.network.transport.floor import Harvest
from tailorfed.network.transport.replies import messages_for
from tailorfed.privacy.secure_sum import SumRefused
from tailorfed.privacy.summands import Summands

_BYTES_A_WORD = 8


@dataclass(frozen=True)
class ScoreTotal:
    """The sum of one method's validation tallies."""

    tally: np.ndarray
    seats: frozenset[int]  # whose it is


def sum_round(c: Campaign, harvests: Mapping[str, Harvest], is_last: bool, is_one_sum: bool) -> dict[str, ScoreTotal]:
    """Gives the masked methods' harvests their `replies`. Returns the scores of those methods that have any."""
    sound = {label: harvest for label, harvest in harvests.items() if not harvest.fault}
    score_keys = {seat: key for harvest in sound.values() for seat, key in harvest.score_keys.items()}
    unscored = {label: harvest.unscored for label, harvest in sound.items() if harvest.score_keys}
    if not is_last:
        for name, labels in c.hiding.update_sums.items():
            masked = {label: sound[label] for label in labels if label in sound}
            if masked and is_one_sum:
                return _sum_updates(c, name, masked, _score_pieces(c, score_keys, unscored))
            if masked:
                _sum_updates(c, name, masked, {})
    return sum_scores(c, score_keys, unscored)


def sum_scores(
    c: Campaign, keys: Mapping[int, bytes], unscored: Mapping[str, Collection[int]]
) -> dict[str, ScoreTotal]:
    """`unscored` has, for each method that was scored, the seats that have no score for it."""
    if not (pieces := _score_pieces(c, keys, unscored)):
        return {}
    secure = SecureSum(c, "scores", {scores_of(label): piece for label, piece in pieces.items()})
    try:
        return _score_totals(pieces, secure.totals(keys), secure.survivors)
    except SumRefused as error:
        c.home.audit("coordinator", "left a round unscored", c.team.id, f"round {c.progress.round}: {error}")
        return {}


def _score_pieces(c: Campaign, seats: Collection[int], unscored: Mapping[str, Collection[int]]) -> dict[str, Piece]:
    size = tally_size(c.metric, c.schema)
    enough = {label: own for label, own in unscored.items() if len(set(seats).difference(own)) >= c.fewest_members}
    return {label: Piece(size, empty_at=own) for label, own in enough.items()}


def _score_totals(
    pieces: Mapping[str, Piece], totals: Mapping[str, np.ndarray], survivors: set[int]
) -> dict[str, ScoreTotal]:
    return {
        label: ScoreTotal(totals[scores_of(label)], frozenset(survivors.difference(piece.empty_at)))
        for label, piece in pieces.items()
    }


def _sum_updates(
    c: Campaign, name: SumName, harvests: Mapping[str, Harvest], scores: Mapping[str, Piece]
) -> dict[str, ScoreTotal]:
    """One sum for all these methods. Two can have the same updates, and if a member were in the sum of only one, their
    difference would be its update."""
    summands = {label: _summands(c, label) for label in harvests}
    pieces = {label: Piece(own.size, is_wide=False) for label, own in summands.items()}
    secure = SecureSum(c, name, pieces | {scores_of(label): piece for label, piece in scores.items()})
    first, *others = (harvest.keys for harvest in harvests.values())
    keys = {seat: key for seat, key in first.items() if all(own.get(seat) == key for own in others)}
    try:
        totals = secure.totals(keys)
    except SumRefused as error:
        for label, harvest in harvests.items():
            harvest.errors |= secure.errors[label]
            skip(c, label, harvest, str(error))
        return {}
    for label, harvest in harvests.items():
        harvest.errors |= secure.errors[label]
        harvest.replies = summands[label].noised(totals[label])
        harvest.bytes_up += _BYTES_A_WORD * summands[label].size * len(secure.survivors)
        _count_only(c, harvest, secure.survivors)
    return _score_totals(scores, totals, secure.survivors)


def _summands(c: Campaign, label: str) -> Summands:
    down = MethodServer(c.plans[label]).downlink(c.server(label), c.progress.round + 1)
    message = messages_for(down, [0])[0]
    return Summands(c.plans[label], c.validator.blank(label, message), down.shared)


def skip(c: Campaign, label: str, harvest: Harvest, reason: str) -> None:
    """The round changes nothing that the method's members share."""
    _count_only(c, harvest, set())
    if c.team.task.stream is not None:  # it is usual there that too few have new rows
        return
    c.home.audit("coordinator", "skipped a round", c.team.id, f"{label}, round {c.progress.round + 1}: {reason}")
    if (warning := f"Some rounds of {label} changed nothing. The audit log says why.") not in c.progress.warnings:
        c.progress.warnings.append(warning)


def _count_only(c: Campaign, harvest: Harvest, seats: set[int]) -> None:
    """A member's new state counts only if its update does. In a stream it counts anyway, as its rows are used up."""
    if c.team.task.stream is None:
        left_out = harvest.senders - seats
        harvest.states = {seat: instruction for seat, instruction in harvest.states.items() if seat not in left_out}
        harvest.states |= dict.fromkeys(seats, str(c.progress.step))  # a restart may not have heard from all again
    harvest.senders = set(seats)
