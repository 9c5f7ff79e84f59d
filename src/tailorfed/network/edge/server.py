"""An edge's work. It is a client to the coordinator, and the server to its own members.

It keeps nothing between rounds. One that dies plays the open round again from the coordinator's instruction. Its
members hold the states for that, so the result is the same.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from tailorfed.clients.offload.edge import EdgeLayers
from tailorfed.core.contract.capabilities import Offloading, capability
from tailorfed.core.contract.method import Method
from tailorfed.core.planning.plan import Plan
from tailorfed.core.planning.quorum import replies_needed, share_of
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors.record import Record
from tailorfed.network.edge.transport import play_round
from tailorfed.network.hiding import Hiding
from tailorfed.network.link import Link, RefusedError, read_instruction
from tailorfed.network.payloads import Payload, open_payload
from tailorfed.network.protocol import Instruction, Reply, RoundSettings, Status
from tailorfed.network.rollback import check_relay
from tailorfed.network.task import TeamTask
from tailorfed.network.terms import Terms
from tailorfed.network.transport.exchanges import Channel
from tailorfed.network.transport.gathering import Interrupted
from tailorfed.network.transport.replies import ReplyValidator
from tailorfed.network.transport.task_queue import TaskQueue
from tailorfed.store.files import write_atomically

_LOOK_SECONDS = 2.0  # so that it soon hears when rounds are over, and lets its members' last instructions through


class EdgeServer:
    """Answers the coordinator's instructions. It is also the `Presence` of its members."""

    def __init__(self, folder: Path, task: TeamTask, methods: Mapping[str, Method], model: str) -> None:
        self._folder = folder
        self._task = task
        self._methods = methods
        self._model = model
        self._hiding = Hiding.of(task, methods)
        self.task_queue = TaskQueue(folder / "inbox")
        self.closing = threading.Event()
        self.status = Status(state="waiting", round=0)
        self.is_serving = False  # whether its members' instructions come from here, and not from the coordinator
        self.member_ids: dict[str, str] = {}  # by the hash of the credential
        self._belonging: set[str] = set()
        self._stored = folder / "reply.safetensors"
        self._playing: str | None = None
        self._terms: Terms | None = None
        self._validator: ReplyValidator | None = None
        self._clients = 0  # in the team, when the validator's plans were made
        self.most_offloaded_bytes = 0
        self._layers: dict[tuple[str, str], EdgeLayers] = {}

    def hear(self, status: Status) -> None:
        """Takes in the coordinator's latest status, with the list of this edge's members."""
        self.status = status
        if status.members is not None:
            self.member_ids = status.members
            self._belonging = set(status.members.values())
        if status.state != "running" and self._playing is None and self.is_serving:
            self.is_serving = False
            self.task_queue.wake()

    def run(self, link: Link) -> Status:
        """Answers instructions until the team has no more use for this edge, and returns the last status."""
        incoming = self._folder / "incoming"
        refused = None
        while not self.closing.is_set() and not self.status.released:
            if isinstance(received := link.next_instruction(incoming, _LOOK_SECONDS), Status):
                self.hear(received)
                continue
            instruction, servers = read_instruction(received)
            settings = instruction.round_settings
            if settings is None or not settings.cohorts.keys() <= self._methods.keys() & servers.keys():
                raise ConnectionError("The coordinator asks for work that is not in the task.")
            try:
                link.answer(instruction.id, self._reply(link, instruction, settings, servers))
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
        self, link: Link, instruction: Instruction, settings: RoundSettings, servers: Mapping[str, Record]
    ) -> Payload:
        """Returns the reply, which is stored first: once it may have counted, members must keep the states it names."""
        with suppress(FileNotFoundError, ValueError):
            opened = open_payload(self._stored)
            answered = Reply.model_validate_json(opened.message).instruction_id
            check_relay(link, instruction, answered)
            if answered == instruction.id:
                return Payload(opened.message, opened.tree())
        if self._terms is None:
            self._terms = Terms.fetch(link, self._task, self._folder / "public")
        if self._validator is None or self._clients != settings.clients:
            self._validator = self._make_validator(self._terms, settings.clients)
            self._clients = settings.clients
        member_ids = {member.client: member.member_id for member in settings.assignments}
        self._prepare_offloading(self._validator.plans, member_ids.values())
        self.task_queue.tidy([instruction.id])
        if not all(map(self.belongs, member_ids.values())):  # one has left, or has only just come
            self.hear(link.ask(Status, "POST", "/heartbeat"))
        self._playing = instruction.id
        self.is_serving = True
        self.status = Status(state="running", round=instruction.round, instruction_id=instruction.id)

        scheduling = self._terms.settings.scheduling
        channel = Channel(self.task_queue, self, member_ids, instruction.round, scheduling.deadline)
        needed = partial(replies_needed, share_of(scheduling.quorum, settings.clients))
        payload = play_round(instruction.id, settings, servers, channel, self._validator, needed)
        if self._hiding.masked or self._hiding.summaries:  # the sums of the whole team are the coordinator's
            self.is_serving = False
            self.task_queue.wake()
        write_atomically(self._stored, payload)
        return payload

    def _make_validator(self, terms: Terms, clients: int) -> ReplyValidator:
        _, plans = terms.plans(self._methods, self._model, clients=clients)
        public = None if terms.public is None else Examples(*map(torch.from_numpy, terms.public))
        metric = terms.settings.evaluation.metric or ""
        is_stream = self._task.stream is not None
        mean_rows = terms.problem.rows / terms.problem.clients
        return ReplyValidator(plans, terms.schema, metric, public, self._hiding, is_stream, mean_rows)

    def _prepare_offloading(self, plans: Mapping[str, Plan], member_ids: Iterable[str]) -> None:
        offloaded = [label for label, plan in plans.items() if capability(plan.method, Offloading)]
        keys = [(member_id, label) for member_id in member_ids for label in offloaded]
        self._layers = {key: self._layers.get(key) or EdgeLayers(plans[key[1]]) for key in keys}
        self.most_offloaded_bytes = max((self._layers[key].most_bytes for key in keys[: len(offloaded)]), default=0)

    def layers(self, member_id: str, label: str) -> EdgeLayers | None:
        """Returns the layers that run here for this member and method, or None if the method offloads nothing."""
        return self._layers.get((member_id, label))

    def check(self) -> None:
        is_wanted = self.status.state in ("running", "paused") and self.status.instruction_id in (None, self._playing)
        if self.closing.is_set() or not is_wanted:
            raise Interrupted

    def belongs(self, member_id: str) -> bool:
        return member_id in self._belonging

    def is_away(self, member_id: str) -> bool:
        return self.task_queue.silence(member_id) > self._task.patience
