"""Handing a round to edges that have a process of their own, and checking what they pass up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import torch

from tailorfed.core.plan import Plan
from tailorfed.core.quorum import replies_needed, share_of
from tailorfed.core.record import Record
from tailorfed.engine.server import MethodServer
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.payloads import Payload, TensorSpec
from tailorfed.network.protocol import Assignment, EdgeResult, Instruction, Received, RoundSettings
from tailorfed.network.transport.floor import Harvest, inner_rounds
from tailorfed.network.transport.gathering import gather
from tailorfed.network.transport.replies import MESSAGE_BYTES, messages_for, open_reply
from tailorfed.network.transport.task_queue import Posted

_COUNT = TensorSpec.of(torch.tensor(0))


class Relays:
    def __init__(self, c: Campaign, round_settings: RoundSettings, plans: Mapping[str, Plan]) -> None:
        self._c = c
        self._plans = plans
        self._forms: dict[str, TensorSpec] = {}
        # From the committed seats alone, so that after a restart an edge's stored reply still fits its order.
        assignments: dict[str | None, list[Assignment]] = {}
        for assignment in round_settings.assignments:
            assignments.setdefault(c.progress.seats[assignment.client].edge, []).append(assignment)
        self.direct = round_settings.model_copy(update={"assignments": assignments.get(None, [])})
        self._instructions: dict[str, Instruction] = {}
        self._assignments: dict[str, list[Assignment]] = {}  # by the edge's tenure
        for name, edge in c.registry.edges.items():
            if name in assignments and edge.member_id:
                own = round_settings.model_copy(update={"assignments": assignments[name]})
                step = str(c.progress.step)
                self._instructions[edge.member_id] = Instruction(
                    id=step, kind="relay", round=c.progress.round, round_settings=own
                )
                self._assignments[edge.member_id] = assignments[name]
        self._senders = {seat for cohorts in round_settings.cohorts.values() for cohort in cohorts for seat in cohort}

    def _voters(self, assignments: Iterable[Assignment]) -> list[Assignment]:
        """Those that count toward the quorum: the senders, or in the last step, which trains nothing, the scorers."""
        asked = [
            assignment
            for assignment in assignments
            if (assignment.client in self._senders if self._senders else assignment.scores)
        ]
        return [assignment for assignment in asked if self.belongs(assignment.member_id)]

    def _votes(self, edges: Iterable[str]) -> int:
        return sum(len(self._voters(self._assignments[edge])) for edge in edges)

    def _awaited(self) -> set[str]:
        return set(filter(self.belongs, self._instructions.keys() & self._c.task_queue.awaited()))

    def beside(self, needed: Callable[[int], int]) -> Callable[[int], int]:
        """The quorum for the members without an edge. They make up for edges that are away."""

        def of_direct(asked: int) -> int:
            lost = filter(self.is_away, self._awaited())
            votes = self._votes(self._instructions)
            return needed(asked + votes) - votes + self._votes(lost)

        return of_direct

    def post(self, servers: Mapping[str, Record]) -> None:
        if not self._instructions:
            return
        for label, plan in self._plans.items():
            downlink = MethodServer(plan).downlink(servers[label], self._c.progress.round * inner_rounds(plan) + 1)
            self._forms[label] = self._c.validator.reply_form(label, messages_for(downlink, [0])[0])
        posted = {}
        for member_id, instruction in self._instructions.items():
            each = (self._c.validator.tally_form.size + MESSAGE_BYTES) * (len(self._assignments[member_id]) + 1)
            most = sum(2 * form.size + each for form in self._forms.values())
            payload = Payload(instruction.model_dump_json(exclude_defaults=True), Record(**servers))
            posted[member_id] = Posted(instruction.id, payload, most, partial(self._read, instruction))
        self._c.task_queue.post(posted)

    def gather(self, harvests: Mapping[str, Harvest], needed: Callable[[int], int]) -> bool:
        """Adds to the `harvests` of the members that have no edge. False if the round must be played again."""
        if not self._instructions:
            return True
        c = self._c
        is_short = False
        replied = {
            seat for own in harvests.values() for seat in (*own.senders, *own.tallies, *own.score_keys, *own.errors)
        }

        def lacking(_: int) -> int:
            """Direct members that missed the round cannot reply any more, so it is given up if they could fill it."""
            nonlocal is_short
            direct = self._voters(self.direct.assignments)
            awaited = self._awaited()
            missed = [assignment for assignment in direct if assignment.client not in replied]
            asked = len(direct) + self._votes(self._instructions)
            short = needed(asked) - (asked - len(missed) - self._votes(awaited))
            back = sum(not c.registry.is_away(assignment.member_id) for assignment in missed)
            is_short = 0 < short <= back and all(map(self.is_away, awaited))
            return 0 if is_short else short

        deadline = c.settings.scheduling.deadline and c.settings.scheduling.deadline * (
            max(map(inner_rounds, self._plans.values())) + 1
        )
        files = gather(
            c.task_queue, self, dict.fromkeys(self._instructions, 0), lacking, deadline
        )  # `lacking` counts the votes
        if is_short:
            return False
        for member_id in [member_id for member_id in self._instructions if member_id in files]:
            for label, (told, tensors) in self._read(self._instructions[member_id], files[member_id]).items():
                harvest = harvests[label]
                harvest.states |= told.states
                harvest.errors |= told.errors
                harvest.senders.update(told.senders)
                harvest.unscored.update(told.unscored)
                harvest.fault = harvest.fault or told.fault
                harvest.bytes_up += told.bytes_up
                harvest.bytes_down += told.bytes_down
                harvest.tallies |= {int(seat): own for seat, own in vars(tensors.tallies).items()}
                harvest.keys |= {seat: bytes.fromhex(key) for seat, key in told.keys.items()}
                harvest.score_keys |= {seat: bytes.fromhex(key) for seat, key in told.score_keys.items()}
                harvest.partials += [tensors.partial] if self._has_partial(label, told) else []
        return True

    def check(self) -> None:
        self._c.registry.check()

    def belongs(self, member_id: str) -> bool:
        return self._c.registry.belongs(member_id)

    def is_away(self, member_id: str) -> bool:
        """So is an edge that cannot close its round, because too many of its members are."""
        registry = self._c.registry
        voters = self._voters(self._assignments[member_id])
        share = share_of(self._c.settings.scheduling.quorum, len(self._c.progress.seats))
        there = [voter for voter in voters if not registry.is_away(voter.member_id)]
        return registry.is_away(member_id) or len(there) < replies_needed(share, len(voters))

    def _has_partial(self, label: str, told: EdgeResult) -> bool:
        """An edge cannot combine masked updates, and only passes on their keys."""
        return bool(told.senders) and not told.fault and label not in self._c.hiding.masked

    def _read(self, instruction: Instruction, received: Received) -> dict[str, tuple[EdgeResult, Record]]:
        assert instruction.round_settings
        reply, opened = open_reply(received, instruction)
        rows = {assignment.client: assignment.rows for assignment in instruction.round_settings.assignments}
        forms = {}
        if reply.results.keys() != self._plans.keys():
            raise ValueError("it does not tell of just the methods that were asked for")
        for label, told in reply.results.items():
            if (
                not {*told.states, *told.errors, *told.senders, *told.scored, *told.keys, *told.score_keys}
                <= rows.keys()
            ):
                raise ValueError("it speaks for a member of another edge")
            if any(own.partition(".")[0] != instruction.id for own in told.states.values()):
                raise ValueError("it counts work of the wrong round")
            fields = {"tallies": TensorSpec.record({str(seat): self._c.validator.tally_form for seat in told.scored})}
            if self._has_partial(label, told):
                fields["partial"] = TensorSpec.record(
                    {"replies": self._forms[label], "clients": _COUNT, "rows": _COUNT}
                )
            forms[label] = TensorSpec.record(fields)
        tensors = vars(opened.tree_of(TensorSpec.record(forms)))
        for own in tensors.values():
            for tally in vars(own.tallies).values():
                self._c.validator.check_tally(tally)
            passed = vars(own).get("partial")
            if passed and not (0 < passed.clients <= len(rows) and 0 < passed.rows <= sum(rows.values())):
                raise ValueError("it claims more members or rows than the edge has")
        return {label: (told, tensors[label]) for label, told in reply.results.items()}
