"""What a team's protections add to a round: who may take part, and how the replies are combined."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tailorfed.core.record import Record
from tailorfed.network.coordinator.blind import Blind, BlindSum
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.progress import Seat
from tailorfed.network.hub.floor import Harvest
from tailorfed.privacy.combining import Collector, collector
from tailorfed.privacy.randomness import poisson_sample
from tailorfed.schedule.server import MethodServer

_STALLED_SECONDS = 1.0


def fewest_senders(c: Campaign) -> int:
    protections = [c.plans[label].protection for label in c.labels]
    return max((own.min_members for own in protections if own and own.hiding), default=0)


def takes_part(c: Campaign, seat: Seat) -> bool:
    return seat.belongs and (seat.has_key or not (c.settings.encrypt and fewest_senders(c)))


def is_ready(c: Campaign) -> bool:
    """Whether a round can hide each update among enough others. If not, it has committed what there was to do."""
    if c.settings.encrypt and fewest_senders(c):
        from tailorfed.network.coordinator.keys import hand_out_key

        if hand_out_key(c):
            c.commit()
            return False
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


def collectors(c: Campaign, servers: Mapping[str, Record]) -> dict[str, Collector]:
    found: dict[str, Collector] = {}
    for label, server in servers.items():
        plan = c.plans[label]
        if plan.protection is None or not plan.protection.changes_combining:
            continue
        down = MethodServer(plan).downlink(server, c.progress.round + 1).shared
        if isinstance(plan.method, Blind):
            found[label] = BlindSum(plan.method, plan.protection.min_members)
        elif plan.protection.hiding:
            from tailorfed.network.coordinator.secure_sums import SecureSum

            found[label] = SecureSum(c, label, down)
        else:
            found[label] = collector(plan, down, len(c.progress.seats))
    return found


def combine(c: Campaign, label: str, collected: Collector, harvest: Harvest) -> None:
    """A member's new state counts only if its update does."""
    reason, counted = "too few members sent an update", harvest.senders
    if c.settings.secure_sum:
        from tailorfed.network.coordinator.secure_sums import SecureSum, SumRefused

        assert isinstance(collected, SecureSum)
        try:
            harvest.replies = collected.combined()
        except SumRefused as error:
            reason = str(error)
        counted = set(collected.survivors)
        harvest.errors |= collected.errors
        harvest.bytes_up += collected.bytes_each * len(counted)
    else:
        harvest.replies = collected.combined()
    if harvest.replies is None:
        counted = set()
        c.home.audit("coordinator", "skipped a round", c.team.id, f"{label}, round {c.progress.round + 1}: {reason}")
        if (warning := f"Some rounds of {label} changed nothing. The audit log says why.") not in c.progress.warnings:
            c.progress.warnings.append(warning)
    left_out = harvest.senders - counted
    harvest.states = {seat: order for seat, order in harvest.states.items() if seat not in left_out}
    harvest.states |= dict.fromkeys(counted, str(c.progress.step))  # a restart may not have heard from all again
    harvest.senders = counted
