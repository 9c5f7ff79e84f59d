"""What a team's protections add to a round: who may take part, and how the replies are combined."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tailorfed.core.protection import Protection
from tailorfed.network.coordinator.blind import Blind, BlindSum
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.progress import Seat
from tailorfed.network.hub.floor import Harvest
from tailorfed.privacy.combining import Collector, collector
from tailorfed.privacy.randomness import poisson_sample
from tailorfed.privacy.summands import Summands
from tailorfed.schedule.server import MethodServer

_STALLED_SECONDS = 1.0


def fewest_senders(c: Campaign) -> int:
    protections = [c.plans[label].protection for label in c.labels]
    return max((own.min_members for own in protections if own and own.hiding), default=0)


def takes_part(c: Campaign, seat: Seat) -> bool:
    return seat.belongs and (seat.has_key or not (c.settings.encrypt and fewest_senders(c)))


def is_ready(c: Campaign, is_last: bool) -> bool:
    """Whether a round can hide each update among enough others. If not, it has committed what there was to do."""
    if c.settings.encrypt and fewest_senders(c):
        from tailorfed.network.coordinator.keys import hand_out_key

        if hand_out_key(c):
            c.commit()
            return False
    if is_last:
        return True
    able, fewest = sum(takes_part(c, seat) and seat.sizes[0] > 0 for seat in c.progress.seats), fewest_senders(c)
    c.hold_up = None
    if able < fewest:
        c.hold_up = f"Training waits: an update must be hidden among {fewest} members, and {able} can take part."
        c.desk.wait(_STALLED_SECONDS)
        c.commit()
    return able >= fewest


def cohort_by_chance(c: Campaign, label: str, able: list[int], turn: int) -> list[int] | None:
    """Under client-level privacy. The lots are secret, and a round that is played again has the same."""
    protection = c.plans[label].protection
    if not (protection and protection.of_clients and protection.of_clients.rate):
        return None
    assert c.progress.lots
    secret = bytes.fromhex(c.progress.lots)
    return poisson_sample(np.array(able, np.int64), protection.of_clients.rate, secret, f"{turn} {label}").tolist()


def collectors(c: Campaign) -> dict[str, Collector]:
    found: dict[str, Collector] = {}
    for label in c.labels:
        if (protection := c.plans[label].protection) and protection.changes_combining:
            with c.failing(label):
                found[label] = _collector(c, label, protection)
    return found


def _collector(c: Campaign, label: str, protection: Protection) -> Collector:
    plan = c.plans[label]
    down = MethodServer(plan).downlink(c.server(label), c.progress.round + 1).shared
    if isinstance(plan.method, Blind):
        return BlindSum(plan.method, protection.min_members)
    if protection.hiding:
        from tailorfed.network.coordinator.secure_sums import PublicKeys

        return PublicKeys(Summands(plan, c.examiner.blank(label, down), down))
    return collector(plan, down, len(c.progress.seats))


def combine(c: Campaign, collected: Mapping[str, Any], harvests: Mapping[str, Harvest]) -> None:
    collected = {label: own for label, own in collected.items() if not harvests[label].fault}
    if collected and c.settings.secure_sum:
        _sum_securely(c, collected, harvests)
        return
    for label, own in collected.items():
        harvest, protection = harvests[label], c.plans[label].protection
        harvest.replies = own.combined()
        if harvest.replies is None:
            _skip(c, label, harvest, "too few members sent an update")
        if protection and protection.of_clients and protection.of_clients.rate:
            harvest.bytes_up = harvest.bytes_down = 0  # members are told the traffic, and the sample must stay secret


def _sum_securely(c: Campaign, offers: Mapping[str, Any], harvests: Mapping[str, Harvest]) -> None:
    from tailorfed.network.coordinator.secure_sums import SecureSum, SumRefused

    secure = SecureSum(c, offers)
    try:
        for label, replies in secure.combined().items():
            harvests[label].replies = replies
            harvests[label].bytes_up += 8 * offers[label].summands.size * len(secure.survivors)
            _count_only(c, harvests[label], secure.survivors)
    except SumRefused as error:
        for label in offers:
            _skip(c, label, harvests[label], str(error))
    for label, errors in secure.errors.items():
        harvests[label].errors |= errors


def _skip(c: Campaign, label: str, harvest: Harvest, reason: str) -> None:
    _count_only(c, harvest, set())
    c.home.audit("coordinator", "skipped a round", c.team.id, f"{label}, round {c.progress.round + 1}: {reason}")
    if (warning := f"Some rounds of {label} changed nothing. The audit log says why.") not in c.progress.warnings:
        c.progress.warnings.append(warning)


def _count_only(c: Campaign, harvest: Harvest, seats: set[int]) -> None:
    """A member's new state counts only if its update does."""
    left_out = harvest.senders - seats
    harvest.states = {seat: order for seat, order in harvest.states.items() if seat not in left_out}
    harvest.states |= dict.fromkeys(seats, str(c.progress.step))  # a restart may not have heard from all again
    harvest.senders = set(seats)
