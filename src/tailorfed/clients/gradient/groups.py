"""Groups of clients that a method's functions cannot tell apart, so that one call serves a whole group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.faults import RUN_STOPPING_ERRORS, MethodError, method_error
from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.people import people_among
from tailorfed.core.steps.batch import Examples
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.stack import Stack


@dataclass(frozen=True)
class Group:
    """Clients whose records are stacked. A client's position in `clients` is its *lane* in every stack."""

    clients: Sequence[int]
    context: StepContext
    records: dict[str, Stack]  # "down", and as the round goes on "state", "work" and "reply"
    phases: Sequence[Phase] = field(default=())

    def having(self, **records: Stack) -> Group:
        """Returns the group with these records added or replaced."""
        return replace(self, records=self.records | records)

    def select(self, lanes: Sequence[int]) -> Group:
        records = {name: stack.select(lanes) for name, stack in self.records.items()}
        return replace(self, clients=[self.clients[lane] for lane in lanes], records=records)


class _OneClientNeededError(BaseException):
    """Not an `Exception`, so that a method's own handler does not swallow it."""


class _GroupContext(ClientContext):
    """A context for a whole group. Asking it what differs by client makes the call go one client at a time."""

    def __init__(self, shared: StepContext, round: int, public: Examples | None) -> None:
        StepContext.__init__(self, shared.model, shared.training, shared.problem)
        self.round = round
        self._public = public

    def _refuse(self, *_: object) -> None:
        raise _OneClientNeededError

    # Reading any of these raises, and `HookCaller.each` then calls the hook for each client alone.
    client = train = are_enough_people = outputs = forward = grad = hessian_times = property(_refuse)


@dataclass(frozen=True)
class HookCaller:
    """Calls a method's hooks in one turn, and names the client at which they fail."""

    method: str  # its name
    client_data: ClientData
    turn: int

    def each(self, groups: Sequence[Group], action: Callable[[Group, ClientContext], Group]) -> list[Group]:
        """Runs `action` on each group as a whole, or on its clients one by one where that fails."""
        done = []
        for group in groups:
            if len(group.clients) == 1:
                done.append(self._for_one(group, action))
                continue
            try:
                done.append(action(group, _GroupContext(group.context, self.turn, self.client_data.public)))
            except (_OneClientNeededError, Exception):  # a real fault comes again, with its client's name
                done += [self._for_one(group.select([lane]), action) for lane in range(len(group.clients))]
        return done

    def _for_one(self, group: Group, action: Callable[[Group, ClientContext], Group]) -> Group:
        (client,) = group.clients
        data = self.client_data
        rows = data.train.of(client)
        people = people_among(data.train.people, data.train.starts[client], data.train.sizes[client])
        try:
            return action(
                group, ClientContext(group.context, data.clients[client], self.turn, rows, data.public, people)
            )
        except RUN_STOPPING_ERRORS:
            raise
        except Exception as error:
            raise self.failure(client, error) from error

    def failure(self, client: int, cause: BaseException) -> MethodError:
        """Returns the error to raise for a failure at this client."""
        error = method_error(self.method, self.client_data.clients[client], self.turn, cause)
        error.client = client
        return error
