"""Where a device's layers are trained, what that costs, and what it sends."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tailorfed.core.contract.capabilities import Offloading, capability
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.plan import Plan
from tailorfed.core.planning.profiles import Profile
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.tree import size_in_bytes
from tailorfed.models.offloading.cuts import Cut, find_cuts

NONE = "none"
EVERYTHING = "everything"
AUTO = "auto"
ROWS_BYTES = 4 * 2**20  # of rows in one message, unless a single step has more


@dataclass(frozen=True)
class Placement:
    name: str  # "none", "everything", or the last layer on the device
    cut: Cut | None = None
    phases: Sequence[Phase] = ()  # the method's `edge_phases`, unless the device trains alone

    def offloads(self, phase: Phase) -> bool:
        return any(phase.step == offloaded.step for offloaded in self.phases)

    def phase_number(self, phase: Phase) -> int:
        return [offloaded.step for offloaded in self.phases].index(phase.step)


class Cost(NamedTuple):
    """The cost of one job. Bytes and round trips are on the device's link, beside the round's usual messages."""

    device_operations: float = 0.0
    edge_operations: float = 0.0
    bytes_up: float = 0.0
    bytes_down: float = 0.0
    trips: float = 0.0

    def seconds(self, profile: Profile) -> float:
        computing = profile.computing(self.device_operations) + profile.edge_machine.computing(self.edge_operations)
        return computing + profile.exchanging(self.bytes_down, self.bytes_up, self.trips)


def edge_phases(plan: Plan) -> Sequence[Phase]:
    """Returns the phases with which an edge can help."""
    offloading = capability(plan.method, Offloading)
    return offloading.edge_phases() if offloading else ()


def _requested(plan: Plan, client: str) -> str:
    offloading = capability(plan.method, Offloading)
    return offloading.offloading(client) if offloading else NONE


def place(plan: Plan, client: str, profile: Profile | None = None) -> Placement:
    """Returns the placement that the method names. "auto" is the quickest for the profile, or "none" without one."""
    name = _requested(plan, client)
    if name == AUTO:
        return Placement(NONE) if profile is None else _quickest(plan, profile)
    return _named(plan, name)


def place_all(plan: Plan, clients: Sequence[str]) -> list[Placement]:
    """Returns every client's placement in a simulation, where the plan has all profiles."""
    quickest = functools.cache(lambda profile: _quickest(plan, profile))
    named = functools.cache(lambda name: _named(plan, name))
    placements = []
    for number, client in enumerate(clients):
        name = _requested(plan, client)
        if name != AUTO:
            placements.append(named(name))
        else:
            placements.append(quickest(plan.profiles[number]) if plan.profiles else named(NONE))
    return placements


def what_it_sends(placement: Placement) -> str:
    """Returns a description of what the edge gets, for the member who has to agree to it."""
    if placement.name == EVERYTHING:
        return "Your training rows and their labels go to the edge as they are, with the model. The edge can read them."
    if placement.cut is None:
        return "This device trains the whole model itself. No rows, labels or activations go to the edge."
    return (
        f"Your rows and labels stay here, but for each training row the edge gets the {placement.cut.width:,} values "
        f"that the layer {placement.name!r} makes of it, and the slope of its loss. An edge that tries can work out "
        f"the row's label from these, and often much of the row."
    )


def _named(plan: Plan, name: str) -> Placement:
    if name == NONE:
        return Placement(NONE)
    cut = None if name == EVERYTHING else find_cuts(plan.models[0]).after(name)
    return Placement(name, cut, edge_phases(plan))


def _quickest(plan: Plan, profile: Profile) -> Placement:
    """Returns the quickest placement that fits in memory, for a client of the mean size, or else the smallest."""
    model = plan.models[0]
    training = plan.training
    cuts = [name for name in find_cuts(model).possible if name not in (NONE, EVERYTHING, AUTO)]
    options = [_named(plan, name) for name in (NONE, *cuts)]
    if profile.trusts_edge:
        options.append(_named(plan, EVERYTHING))
    mean_rows = plan.problem.rows / plan.problem.clients
    steps = training.steps or training.epochs * math.ceil(mean_rows / training.batch_size)
    rows = steps * min(mean_rows, training.batch_size) if training.steps else training.epochs * mean_rows
    phase = edge_phases(plan)[0]
    operations = rows * 6 * find_cuts(model).multiplications  # and as many additions; the backward pass takes double

    def rank(option: Placement) -> tuple[float, float]:
        too_much = max(memory_bytes(plan, option) - profile.memory_mb * 1e6, 0)
        return too_much, job_cost(plan, option, phase, rows, steps, operations).seconds(profile)

    return min(options, key=rank)


def memory_bytes(plan: Plan, placement: Placement) -> int:
    """Returns the memory that a device needs.

    It always holds the whole model. For the layers that it trains, it also holds their new values and gradients, the
    optimizer's state and a batch's activations.
    """
    model = plan.models[0]
    cuts = find_cuts(plan.models[0])
    whole = size_in_bytes(model.initial | model.frozen)
    if placement.name == EVERYTHING:
        return whole
    trained = model.initial.only(model.trainable & placement.cut.device_weights if placement.cut else model.trainable)
    values = placement.cut.device_values if placement.cut else cuts.values
    optimizer_state = size_in_bytes(plan.training.optimizer.init(trained))
    activations = plan.training.batch_size * values * _number_bytes(model)
    return whole + 2 * size_in_bytes(trained) + optimizer_state + activations


def job_cost(plan: Plan, placement: Placement, phase: Phase, rows: float, steps: float, operations: float) -> Cost:
    """Returns the cost of a phase of so many `steps`, which see `rows` rows in all and take `operations`."""
    if not placement.offloads(phase) or not steps:
        return Cost(operations)
    model = plan.models[0]
    cut = placement.cut
    number = _number_bytes(plan.models[0])
    weights = size_in_bytes(model.initial.only(cut.edge_weights) if cut else model.initial)
    rows = rows * phase.batches
    passes = steps * phase.batches
    if cut is None:
        row = model.example[0].nbytes + (
            8 if plan.problem.task.has_classes else number * plan.problem.task.blank_targets(1).size
        )
        sent = rows * row + 8 * (steps + passes)
        return Cost(0, operations, 16 + weights + sent, weights, 2 + math.ceil(sent / ROWS_BYTES))
    clips = bool(plan.training.clip)
    each_way = weights + number * (rows * (cut.width + plan.problem.outputs) + passes * clips)
    at_home = operations * cut.device_share
    return Cost(at_home, operations - at_home, 16 + each_way + 8 * passes, each_way, 2 + passes * (2 + clips))


def _number_bytes(model: Architecture) -> int:
    return model.initial[min(model.trainable)].element_size()
