"""What a team's protections add to a round: who may take part, and how the replies are combined."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tailorfed.core.protection import Protection
from tailorfed.engine.server import MethodServer
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.hidden_round import skip
from tailorfed.network.coordinator.records.progress import ClientEntry
from tailorfed.network.coordinator.training.blind import Blind, BlindSum
from tailorfed.network.transport.floor import Harvest
from tailorfed.network.wording import cannot_hide
from tailorfed.privacy.aggregators import Aggregator, make_aggregator
from tailorfed.privacy.randomness import poisson_sample

_STALLED_SECONDS = 1.0


def fewest_senders(c: Campaign) -> int:
    """0 where no update is hidden."""
    hidden = [label for label in c.labels if c.plans[label].method.uplink or isinstance(c.plans[label].method, Blind)]
    return c.fewest_members if any(label not in c.hiding.open for label in hidden) else 0


def takes_part(c: Campaign, seat: ClientEntry) -> bool:
    return seat.belongs and (seat.has_key or not (c.settings.protection.encrypt and fewest_senders(c)))


def is_ready(c: Campaign, is_last: bool) -> bool:
    """Whether a round can hide each update among enough others. If not, it has committed what there was to do."""
    if c.settings.protection.encrypt and fewest_senders(c):
        from tailorfed.network.coordinator.training.keys import hand_out_key

        if hand_out_key(c):
            c.commit()
            return False
    if is_last:
        return True
    able = sum(takes_part(c, seat) and seat.sizes[0] > 0 for seat in c.progress.seats)
    fewest = fewest_senders(c)
    able = min(able, c.settings.scheduling.sample or able)
    c.task_queue.set_hold_up(cannot_hide(able, fewest) if able < fewest else None)
    if able < fewest:
        c.task_queue.wait(_STALLED_SECONDS)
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


def collectors(c: Campaign) -> dict[str, Aggregator]:
    found: dict[str, Aggregator] = {}
    for label in c.labels:
        protection = c.plans[label].protection
        if protection and protection.changes_combining and label not in c.hiding.masked:
            with c.failing(label):
                found[label] = _collector(c, label, protection)
    return found


def _collector(c: Campaign, label: str, protection: Protection) -> Aggregator:
    plan = c.plans[label]
    down = MethodServer(plan).downlink(c.server(label), c.progress.round + 1).shared
    if isinstance(plan.method, Blind):
        return BlindSum(plan.method, protection.min_members)
    return make_aggregator(plan, down, len(c.progress.seats))


def combine(c: Campaign, collected: Mapping[str, Aggregator], harvests: Mapping[str, Harvest]) -> None:
    collected = {label: own for label, own in collected.items() if not harvests[label].fault}
    for label, own in collected.items():
        harvest = harvests[label]
        protection = c.plans[label].protection
        harvest.replies = own.combined()
        if harvest.replies is None:
            skip(c, label, harvest, "too few members sent an update")
        if protection and protection.of_clients and protection.of_clients.rate:
            harvest.bytes_up = harvest.bytes_down = 0  # members are told the traffic, and the sample must stay secret
