"""An edge's work: it is a member to the coordinator, and the server to its own members.

It keeps nothing between cloud rounds. One that dies plays the open round again from the coordinator's order, and its
members hold the states for that, so the result is the same.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from tailorfed.clients.offload.edge import EdgeLayers
from tailorfed.core.batch import Examples
from tailorfed.core.capabilities import Offloading, capability
from tailorfed.core.method import Method
from tailorfed.core.plan import Plan
from tailorfed.core.quorum import replies_needed, share_of
from tailorfed.core.record import Record
from tailorfed.network.hiding import Hiding
from tailorfed.network.link import Link, RefusedError, read_instruction
from tailorfed.network.member.rollback import check_relay
from tailorfed.network.payloads import Payload, open_payload
from tailorfed.network.protocol import Instruction, Reply, RoundSettings, Status
from tailorfed.network.task import TeamTask
from tailorfed.network.terms import Terms
from tailorfed.network.transport.floor import Floor, through_edges
from tailorfed.network.transport.gathering import Interrupted
from tailorfed.network.transport.replies import ReplyValidator
from tailorfed.network.transport.task_queue import TaskQueue
from tailorfed.store.files import write_atomically

_LOOK_SECONDS = 2.0  # so that it soon hears when rounds are over, and lets its members' last orders through


class EdgeServer:
    def __init__(self, folder: Path, task: TeamTask, methods: Mapping[str, Method], model: str) -> None:
        self._folder = folder
        self._task = task
        self._methods = methods
        self._model = model
        self._hiding = Hiding.of(task, methods)
        self.task_queue = TaskQueue(folder / "inbox")
        self.closing = threading.Event()
        self.status = Status(state="waiting", round=0)
        self.is_serving = False  # its members' orders come from here, and not from the coordinator
        self.member_ids: dict[str, str] = {}  # by the hash of the credential
        self._belonging: set[str] = set()
        self._stored = folder / "reply.safetensors"
        self._playing: str | None = None
        self._terms: Terms | None = None
        self._plans: dict[str, Plan] = {}
        self._layers: dict[tuple[str, str], EdgeLayers] = {}

    def hear(self, status: Status) -> None:
        self.status = status
        if status.members is not None:
            self.member_ids = status.members
            self._belonging = set(status.members.values())
        if status.state != "running" and self._playing is None and self.is_serving:
            self.is_serving = False
            self.task_queue.wake()

    def run(self, link: Link) -> Status:
        """Until the team has no more use for it."""
        incoming = self._folder / "incoming"
        refused = None
        while not self.closing.is_set() and not self.status.released:
            if isinstance(told := link.next_instruction(incoming, _LOOK_SECONDS), Status):
                self.hear(told)
                continue
            instruction, servers = read_instruction(told)
            if (
                instruction.round_settings is None
                or not instruction.round_settings.cohorts.keys() <= self._methods.keys() & servers.keys()
            ):
                raise ConnectionError("The coordinator asks for work that is not in the task.")
            try:
                link.answer(instruction.id, self._reply(link, instruction, instruction.round_settings, servers))
            except Interrupted:
                self.task_queue.withdraw()
            except RefusedError as error:
                if error.status != 400:
                    raise
                self._stored.unlink(missing_ok=True)  # it has not counted, so the round can be played again
                if refused == instruction.id:
                    raise
                refused = instruction.id
            finally:
                self._playing = None
        return self.status

    def _reply(
        self, link: Link, instruction: Instruction, round_settings: RoundSettings, servers: Mapping[str, Record]
    ) -> Payload:
        """It is stored before it is sent: once it may have counted, its members must keep the states that it names."""
        with suppress(FileNotFoundError, ValueError):
            opened = open_payload(self._stored)
            answered = Reply.model_validate_json(opened.message).instruction_id
            check_relay(link, instruction, answered)
            if answered == instruction.id:
                return Payload(opened.message, opened.tree())
        terms = self._terms = self._terms or Terms.fetch(link, self._task, self._folder / "public")
        if not self._plans or next(iter(self._plans.values())).problem.clients != round_settings.clients:
            _, plans = terms.plans(self._methods, self._model, clients=round_settings.clients)
            self._plans = {label: through_edges(plan) for label, plan in plans.items()}
            public = terms.public and Examples(*map(torch.from_numpy, terms.public))
            self._validator = ReplyValidator(
                self._plans, terms.schema, terms.settings.evaluation.metric or "", public, self._hiding
            )
        offloaded = [label for label, plan in self._plans.items() if capability(plan.method, Offloading)]
        keys = [(assignment.member_id, label) for assignment in round_settings.assignments for label in offloaded]
        self._layers = {key: self._layers.get(key) or EdgeLayers(self._plans[key[1]]) for key in keys}
        self.task_queue.tidy([instruction.id])
        if not all(
            self.belongs(assignment.member_id) for assignment in round_settings.assignments
        ):  # it has left, or has only just come
            self.hear(link.ask(Status, "POST", "/heartbeat"))
        self._playing = instruction.id
        self.is_serving = True
        self.status = Status(state="running", round=instruction.round, instruction_id=instruction.id)

        needed = partial(replies_needed, share_of(terms.settings.scheduling.quorum, round_settings.clients))
        floor = Floor(self.task_queue, self, self._validator, terms.settings.scheduling.deadline)
        harvests = floor.play(instruction.id, instruction.round, round_settings, self._plans, servers, needed)
        if self._hiding.masked or self._hiding.summaries:  # the orders of secure sums are the coordinator's
            self.is_serving = False
            self.task_queue.wake()
        passed = {}
        for label, harvest in harvests.items():
            tallies = Record(**{str(seat): own for seat, own in harvest.tallies.items()})
            partial_sums = {"partial": harvest.partials[0]} if harvest.partials and not harvest.fault else {}
            passed[label] = Record(tallies=tallies, **partial_sums)
        reply = Reply(
            instruction_id=instruction.id, results={label: harvest.told() for label, harvest in harvests.items()}
        )
        payload = Payload(reply.model_dump_json(), Record(**passed))
        write_atomically(self._stored, payload)
        return payload

    def layers(self, member_id: str, label: str) -> EdgeLayers | None:
        return self._layers.get((member_id, label))

    @property
    def most_offloaded_bytes(self) -> int:
        return max((own.most_bytes for own in list(self._layers.values())[: len(self._plans)]), default=0)

    def check(self) -> None:
        is_wanted = self.status.state in ("running", "paused") and self.status.instruction_id in (None, self._playing)
        if self.closing.is_set() or not is_wanted:
            raise Interrupted

    def belongs(self, member_id: str) -> bool:
        return member_id in self._belonging

    def is_away(self, member_id: str) -> bool:
        return self.task_queue.silence(member_id) > self._task.patience
