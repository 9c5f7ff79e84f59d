"""The clients' side of a round, for any number of clients. Every runtime hands its work to this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.client_data import ClientData, Split
from tailorfed.clients.contract import Downlink, HeldOut, ModelSink, States
from tailorfed.clients.faults import DivergedError, first_not_finite, settled_rows
from tailorfed.clients.gradient.groups import Caller, Group
from tailorfed.clients.gradient.public_batches import PublicBatches
from tailorfed.core.batch import Batch
from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.draws import client_key, draw_batches
from tailorfed.core.method import Method
from tailorfed.core.phase import Phase
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.stack import Stack, is_flag, map_stacks
from tailorfed.core.tree import Flat, size_in_bytes
from tailorfed.core.uplink import Replies
from tailorfed.execute.job import Executor, Job, JobError

_WAVE_BYTES = 48 * 2**20  # of models that are in training at once; work in progress is a few times that
_WAVE_CLIENTS = 1024


def wave_size(plan: Plan) -> int:
    return min(max(_WAVE_BYTES // max(size_in_bytes(model.initial) for model in plan.models), 2), _WAVE_CLIENTS)


class GradientClient:
    def __init__(self, plan: Plan, client_data: ClientData, states: States, executor: Executor) -> None:
        client_data = client_data.pooled() if plan.method.needs_pooled else client_data
        self._plan = plan
        self._method = plan.method
        self._client_data = client_data
        self._states = states
        self._executor = executor
        self._contexts = [StepContext(model, plan.training, plan.problem) for model in plan.models]
        self._sizes = client_data.train.sizes
        self._keys = np.zeros(len(client_data.clients), np.int64)  # 0 until a client first takes part
        self._wave = wave_size(plan)
        self._public_batches = PublicBatches(client_data.public)

    @property
    def fallbacks(self) -> list[str]:
        return self._executor.fallbacks

    def hold(self, client_data: ClientData) -> None:
        """Other rows of the same clients, as a stream brings them. Compiled steps stay."""
        self._client_data = client_data
        self._sizes = client_data.train.sizes

    def keep(self, round: int) -> None:
        self._states.keep(round)

    def flush(self) -> None:
        """States go to the checkpoint as they are made, so there is nothing left to do."""

    def train(
        self,
        round: int,
        clients: Sequence[int],
        senders: Sequence[int],
        downlink: Downlink,
        into: Replies | None = None,
    ) -> Replies:
        replies = into or Replies(self._method.uplink)
        sending = set(senders)
        by_size = sorted(clients, key=lambda client: -self._sizes[client])  # so that a wave's clients end together
        place = {client: number for number, client in enumerate(by_size)}
        for caller, groups in self._waves(round, round - 1, by_size, downlink):
            for group in sorted(self._trained(caller, groups), key=lambda group: place[group.clients[0]]):
                self._record(caller, group, sending, replies)
        return replies

    def _trained(self, caller: Caller, groups: list[Group]) -> list[Group]:
        method = self._method

        def finish(group: Group, c: ClientContext) -> Group:
            given = [group.records[name] for name in ("state", "work", "down")]
            state, reply = map_stacks(lambda state, work, down: method.finish(state, work, down, c), *given)
            return group.having(state=state, reply=reply)

        return caller.each(self._run_phases(caller, caller.each(groups, _starter(method.begin, method.phases))), finish)

    def _record(self, caller: Caller, group: Group, senders: set[int], replies: Replies) -> None:
        state = group.records["state"]
        reply = group.records["reply"]
        if (lane := first_not_finite([state, reply])) is not None:
            raise caller.failure(group.clients[lane], DivergedError())
        if state.tensors:
            for client, own in zip(group.clients, settled_rows(state), strict=True):
                self._states.put(client, caller.round, own)
        replies.bytes_down += group.records["down"].bytes_each() * len(group.clients)
        if lanes := [lane for lane, client in enumerate(group.clients) if client in senders]:
            clients = [group.clients[lane] for lane in lanes]
            try:
                replies.add(clients, self._sizes[clients], reply.select(lanes))
            except TypeError as error:
                raise caller.failure(clients[0], error) from error

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        sink: ModelSink | None = None,
    ) -> list[np.ndarray]:
        method = self._method
        asked = np.asarray(clients, int)
        held: list[Split] = [getattr(self._client_data, split) for split in splits]
        ends = [np.cumsum(split.sizes[asked]) for split in held]
        like = next(tensor for tensor in self._plan.models[0].initial.values() if tensor.is_floating_point())
        outputs = [like.new_zeros(int(end[-1]) if len(end) else 0, self._plan.problem.outputs) for end in ends]
        for caller, groups in self._waves(round, round, clients, downlink):
            groups = self._personalized(caller, groups)
            self._predict_into(caller, groups, asked, list(zip(held, outputs, ends, strict=True)))
            if sink:
                for group in groups:
                    for lane, client in enumerate(group.clients):
                        sink(client, group.records["work"].row(lane).net.weights)
        for values, end in zip(outputs, ends, strict=True):
            if (row := first_not_finite([Stack([values], [True], None, len(values))])) is not None:
                caller = Caller(method.name, self._client_data, round)
                raise caller.failure(asked[np.searchsorted(end, row, "right")], DivergedError("its predictions"))
        return [values.numpy(force=True) for values in outputs]

    def _personalized(self, caller: Caller, groups: list[Group]) -> list[Group]:
        started = caller.each(groups, _starter(self._method.personalize, self._method.adaptation))
        return caller.each(self._run_phases(caller, started), _keep_only_the_net)

    def _predict_into(
        self,
        caller: Caller,
        groups: Sequence[Group],
        asked: np.ndarray,
        places: Sequence[tuple[Split, Tensor, np.ndarray]],
    ) -> None:
        """A place is a split, the outputs to fill, and where the rows of each `asked` client end in them."""
        jobs = [
            (group, self._scoring_job(group, split, values, ends[np.searchsorted(asked, group.clients)]))
            for split, values, ends in places
            for group in groups
        ]
        self._run(caller, [(group, job) for group, job in jobs if len(job.draws.counts)])

    def _scoring_job(self, group: Group, split: Split, outputs: Tensor, ends: np.ndarray) -> Job:
        phase = Phase(_predict, epochs=1, batch_size=self._executor.scoring_rows, per_row="outputs", shuffle=False)
        clients = np.asarray(group.clients)
        first = split.starts[clients]
        rows = split.sizes[clients]
        draws = draw_batches(phase, self._plan.training, rows, np.zeros_like(rows), 0)
        nothing = Stack.shared(Record(), len(clients))
        return Job(
            phase, group.context, group.records["work"], nothing, draws, split.examples, first, outputs, ends - rows
        )

    def _waves(
        self, round: int, as_of: int, clients: Sequence[int], downlink: Downlink
    ) -> Iterator[tuple[Caller, list[Group]]]:
        """Clients a few at a time, so that memory follows the wave and not the population."""

        def initialize(group: Group, c: ClientContext) -> Group:
            return group.having(state=Stack.shared(self._method.init_client(c), len(group.clients)))

        for start in range(0, len(clients), self._wave):
            wave = list(clients[start : start + self._wave])
            shared = Stack.shared(downlink.shared, len(wave))
            each = Stack.along_first_axis(downlink.each(wave), len(wave))
            down = Stack.of_fields(shared.fields() | each.fields(), len(wave))
            states = [self._states.get_flat(client, as_of) for client in wave]
            alike: dict[Hashable, list[int]] = defaultdict(list)
            for lane, (model, state) in enumerate(zip(self._plan.model_of[wave].tolist(), states, strict=True)):
                alike[(model, state and _form(state)) if self._executor.stacks_clients else lane].append(lane)
            known = []
            new = []
            for lanes in alike.values():
                members = [wave[lane] for lane in lanes]
                group = Group(members, self._contexts[self._plan.model_of[members[0]]], {"down": down.select(lanes)})
                if stored := [state for lane in lanes if (state := states[lane])]:
                    known.append(group.having(state=Stack.of_rows([tensors for tensors, _ in stored], stored[0][1])))
                else:
                    new.append(group)
            caller = Caller(self._method.name, self._client_data, round)
            caller = _with_added_rows(self._method, caller, known + new) if self._method.adds_rows else caller
            yield caller, known + replace(caller, round=0).each(new, initialize)

    def _run_phases(self, caller: Caller, groups: list[Group]) -> list[Group]:
        groups = list(groups)
        for number in range(max(len(group.phases) for group in groups)):
            jobs = {
                at: self._job(caller, group, number) for at, group in enumerate(groups) if number < len(group.phases)
            }
            jobs = {at: self._public_batches.add_to(job) for at, job in jobs.items() if len(job.draws.counts)}
            results = self._run(caller, [(groups[at], job) for at, job in jobs.items()])
            for (at, job), work in zip(jobs.items(), results, strict=True):
                if job.entries is not None and job.phase.per_row:
                    entries = Stack.along_first_axis(job.entries.unflatten(0, (job.lanes, -1)), job.lanes)
                    work = Stack.of_fields(work.fields() | {job.phase.per_row: entries}, job.lanes)
                groups[at] = groups[at].having(work=work)
        return groups

    def _job(self, caller: Caller, group: Group, number: int) -> Job:
        phase = group.phases[number]
        work = group.records["work"]
        held = caller.client_data
        clients = np.asarray(group.clients)
        examples = held.train.examples
        first = held.train.starts[clients]
        available = held.train.sizes[clients]
        entries = None
        try:
            if (phase.public or phase.public_batches) and held.public is None:
                raise ValueError("a phase on public rows needs the method to declare `needs_public = True`")
            if phase.public and held.public is not None:
                examples, first, available = held.public, np.zeros_like(first), np.full_like(first, len(held.public.y))
            rows = phase.rows_among(available)
            if phase.per_row is not None:
                fields = work.fields()
                entries = fields.pop(phase.per_row).expanded(0)
                if (rows != entries.shape[1]).any():  # compiled steps trust this
                    raise ValueError(f"work.{phase.per_row} must have one entry for each of the phase's rows")
                work = Stack.of_fields(fields, work.size)
                entries = entries.clone(memory_format=torch.contiguous_format).flatten(0, 1)
        except (ValueError, LookupError) as error:
            raise caller.failure(group.clients[0], error) from error
        for client in clients[self._keys[clients] == 0]:
            self._keys[client] = client_key(held.clients[client])
        draws = draw_batches(phase, self._plan.training, rows, self._keys[clients], caller.round)
        down = group.records["down"]
        first_entries = np.cumsum(rows) - rows
        return Job(phase, group.context, work, down, draws, examples, first, entries, first_entries, group.clients)

    def _run(self, caller: Caller, jobs: list[tuple[Group, Job]]) -> list[Stack]:
        try:
            return self._executor.run([job for _, job in jobs])
        except JobError as error:
            client = next(group.clients[error.lane] for group, job in jobs if job is error.job)
            raise caller.failure(client, error.__cause__ or error) from error.__cause__


def _with_added_rows(method: Method, caller: Caller, groups: Sequence[Group]) -> Caller:
    """The rows last only as long as the wave."""
    rows = {}

    def ask(group: Group, c: ClientContext) -> Group:
        rows[group.clients[0]] = method.training_rows(group.records["down"].row(0), c)
        return group

    caller.each([group.select([lane]) for group in groups for lane in range(len(group.clients))], ask)
    return replace(caller, client_data=caller.client_data.training_on(list(rows), list(rows.values())))


def _form(state: Flat) -> Hashable:
    """What must be equal for states to be stacked."""
    return state.layout, *[bool(tensor) if is_flag(tensor) else tensor.shape for tensor in state.tensors]


def _starter(
    begin: Callable[..., Record], plan: Callable[..., Sequence[Phase]]
) -> Callable[[Group, ClientContext], Group]:
    def start(group: Group, c: ClientContext) -> Group:
        phases: list[Phase] = []

        def for_one(state: Record, down: Record) -> list[Record]:
            phases.extend(plan(state, down, c))
            return [begin(state, down, c)]

        (work,) = map_stacks(for_one, group.records["state"], group.records["down"])
        return replace(group.having(work=work), phases=phases)

    return start


def _keep_only_the_net(group: Group, c: ClientContext) -> Group:
    work = group.records["work"]
    if "net" not in (fields := work.fields()):
        raise TypeError("personalize must return a record with the field `net`")
    return group.having(work=Stack.of_fields({"net": fields["net"]}, work.size))


def _predict(work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
    return work.but(outputs=c.model.outputs(work.net.weights, batch.x))
