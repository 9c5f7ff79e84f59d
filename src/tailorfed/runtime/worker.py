"""The clients' side of a round, for any number of clients. Every runtime hands its work to this."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from tailorfed.core.context import ClientContext, StepContext
from tailorfed.core.phase import Phase, draw_batches
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.tree import flatten, leaves, size_in_bytes, unflatten
from tailorfed.core.uplink import Replies
from tailorfed.core.weights import Weights
from tailorfed.execute.job import Executor, Job, JobError
from tailorfed.runtime.contract import Downlink, HeldOut
from tailorfed.runtime.faults import NOT_THE_METHODS, MethodError, check_finite, method_error, settled
from tailorfed.runtime.holdings import Holdings
from tailorfed.store.checkpoint import Checkpoint

_WAVE_BYTES = 64 * 2**20  # of models that are in training at once; work in progress is a few times that
_WAVE_CLIENTS = 256


@dataclass
class _Turn:
    """One client, partway through a round."""

    client: int
    context: ClientContext
    down: Record
    state: Record = field(default_factory=Record)
    work: Record = field(default_factory=Record)
    phases: Sequence[Phase] = ()


class Worker:
    def __init__(self, plan: Plan, holdings: Holdings, states: Checkpoint, executor: Executor) -> None:
        self._plan, self._method, self._holdings = plan, plan.method, holdings
        self._states, self._executor = states, executor
        self._contexts = [StepContext(model, plan.training, plan.problem) for model in plan.models]
        self._sizes = np.diff(holdings.train.offsets)
        model_bytes = max(size_in_bytes(model.initial) for model in plan.models)
        self._wave = min(max(_WAVE_BYTES // model_bytes, 2), _WAVE_CLIENTS)

    @property
    def fallbacks(self) -> list[str]:
        return self._executor.fallbacks

    def keep(self, round: int) -> None:
        self._states.keep(round)

    def flush(self) -> None:
        pass

    def train(self, round: int, clients: Sequence[int], senders: Sequence[int], downlink: Downlink) -> Replies:
        """Train `clients`, and combine the replies of those that are `senders`."""
        method, replies, sending = self._method, Replies(self._method.uplink), set(senders)

        def begin(turn: _Turn) -> None:
            turn.work = method.begin(turn.state, turn.down, turn.context)
            turn.phases = method.phases(turn.state, turn.down, turn.context)

        def finish(turn: _Turn) -> None:
            state, reply = method.finish(turn.state, turn.work, turn.down, turn.context)
            self._states.put(turn.client, round, settled(state))
            replies.bytes_down += size_in_bytes(turn.down)
            if turn.client in sending:
                check_finite(leaves(reply))
                replies.add(turn.client, int(self._sizes[turn.client]), reply)

        by_size = sorted(clients, key=lambda client: -self._sizes[client])  # so that a wave's clients end together
        for turns in self._waves(round, round - 1, by_size, downlink):
            self._for_each(turns, begin)
            self._run_phases(turns)
            self._for_each(turns, finish)
        return replies

    def score(
        self,
        round: int,
        clients: Sequence[int],
        downlink: Downlink,
        splits: Sequence[HeldOut],
        keep: Callable[[int, Weights], None] | None = None,
    ) -> list[np.ndarray]:
        """For each split, the outputs of these clients' models after `round`, on their own rows. No state changes."""
        method = self._method
        outputs: list[list[torch.Tensor]] = [[] for _ in splits]

        def begin(turn: _Turn) -> None:
            turn.work = method.personalize(turn.state, turn.down, turn.context)
            turn.phases = method.adaptation(turn.state, turn.down, turn.context)

        def predict(turn: _Turn, last: int) -> None:
            for split, parts in zip(splits, outputs, strict=True):
                if (x := getattr(self._holdings, split).of(turn.client, last).x).shape[0]:
                    parts.append(turn.context.outputs(turn.work.net, x))
                    check_finite(parts[-1:], "its predictions")

        for turns in self._waves(round, round, clients, downlink):
            self._for_each(turns, begin)
            self._run_phases(turns)
            ends = _runs_of_one_model(turns)
            self._for_each([t for t in turns if t.client in ends], lambda t: predict(t, ends[t.client]))  # noqa: B023
            for turn in turns if keep else ():
                assert keep
                keep(turn.client, turn.work.net.weights)
        empty = torch.empty(0, self._plan.problem.outputs)
        return [torch.cat(parts or [empty]).numpy(force=True) for parts in outputs]

    def _waves(self, round: int, as_of: int, clients: Sequence[int], downlink: Downlink) -> Iterator[list[_Turn]]:
        """Clients a few at a time, so that memory follows the wave and not the population."""

        def load_state(turn: _Turn) -> None:
            state = self._states.get(turn.client, as_of)
            turn.state = state or self._method.init_client(self._context(turn.client, 0))

        for start in range(0, len(clients), self._wave):
            wave = clients[start : start + self._wave]
            stacked, layout = flatten(downlink.each(wave))
            turns = []
            for row, client in enumerate(wave):
                down = downlink.shared
                if stacked:
                    down = down.but(**vars(unflatten([tensor[row] for tensor in stacked], layout)))
                turns.append(_Turn(client, self._context(client, round), down))
            self._for_each(turns, load_state)
            yield turns

    def _context(self, client: int, round: int) -> ClientContext:
        held, shared = self._holdings, self._contexts[self._plan.model_of[client]]
        return ClientContext(shared, held.clients[client], round, lambda: held.train.of(client), held.public)

    def _run_phases(self, turns: list[_Turn]) -> None:
        by_client = {turn.client: turn for turn in turns}
        for number in range(max(len(turn.phases) for turn in turns)):
            jobs: list[Job] = []
            self._for_each(turns, lambda turn: jobs.extend(self._job(turn, number)))  # noqa: B023
            try:
                results = self._executor.run(jobs)
            except JobError as error:
                raise self._failure(by_client[error.client], error.__cause__ or error) from error.__cause__
            for job, work in zip(jobs, results, strict=True):
                by_client[job.client].work = work

    def _job(self, turn: _Turn, number: int) -> list[Job]:
        """The turn's phase of that number, if it has one and there is a step to take."""
        if number >= len(turn.phases):
            return []
        phase, context = turn.phases[number], turn.context
        examples = context.public if phase.public else context.train
        rows = phase.rows_among(examples.y.shape[0], turn.work)
        draws = draw_batches(phase, context.training, rows, context.client, context.round)
        job = Job(turn.client, phase, turn.work, turn.down, examples, draws, context.shared)
        return [job] if job.steps else []

    def _for_each(self, turns: list[_Turn], action: Callable[[_Turn], None]) -> None:
        for turn in turns:
            try:
                action(turn)
            except NOT_THE_METHODS:
                raise
            except Exception as error:
                raise self._failure(turn, error) from error

    def _failure(self, turn: _Turn, cause: BaseException) -> MethodError:
        return method_error(self._method.name, turn.context.client, turn.context.round, cause)


def _runs_of_one_model(turns: list[_Turn]) -> dict[int, int]:
    """First client -> last client of each run of neighbours with the very same weights; one pass scores them all."""
    ends: dict[int, int] = {}
    first, previous = -1, None
    for turn in turns:
        identity = [id(tensor) for tensor in turn.work.net.weights.values()]
        if identity != previous or turn.client != ends[first] + 1:
            first, previous = turn.client, identity
        ends[first] = turn.client
    return ends
