"""The contract that every method fulfils."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from torch import Tensor

from tailorfed.core.architecture import Architecture
from tailorfed.core.batch import Batch, Examples
from tailorfed.core.context import ClientContext, Problem, ServerContext, StepContext
from tailorfed.core.phase import Phase
from tailorfed.core.record import Net, Record
from tailorfed.core.schedules import Schedule
from tailorfed.core.seats import grown
from tailorfed.core.settings import check_settings, plain_value, setting
from tailorfed.core.uplink import Mean, Uplink


@dataclass(frozen=True, kw_only=True)
class Method:
    """Settings and pure functions, written for one client. As it stands it is FedAvg; override what differs.

    A round is `send`, then on each client `begin`, the steps of its `phases` and `finish`, then `update`. The model
    that is scored, and that users get, is `personalize` followed by the steps of `adaptation`.
    """

    name: ClassVar[str] = "method"  # a subclass without one is called by its class name, in lower case
    uplink: ClassVar[Uplink] = {"shared": Mean()}
    tasks: ClassVar[tuple[str, ...]] = ("classification", "regression")
    mixed_models: ClassVar[bool] = False  # whether clients may have different architectures
    needs_public: ClassVar[bool] = False
    needs_pooled: ClassVar[bool] = False  # whether one client trains on everyone's rows, which no real team can do
    adds_rows: ClassVar[bool] = False  # whether `training_rows` is called
    sends: ClassVar[str] = "the weights of your model, after training on your rows"  # for a member to agree to
    sends_samples: ClassVar[bool] = False  # whether replies hold raw rows, to which a member must consent
    replies_by_group: ClassVar[bool] = False  # whether a client fills only its group's part, so that no sum hides it
    selects_itself: ClassVar[bool] = False  # whether it has chosen its own best round, so that the last one counts
    most_clients: ClassVar[int | None] = None
    shows: ClassVar[Mapping[str, str]] = {}  # a sentence for each name in `client_numbers` and `client_images`
    measures: ClassVar[tuple[str, ...]] = ()  # of `server.shared`, in a simulation: "before_tuning", "similarity"

    lr: float | None = setting(None, "step size for this method alone, in place of the run's", gt=0)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def __post_init__(self) -> None:
        check_settings(self)

    def settings(self) -> dict[str, Any]:
        """The settings as JSON and TOML can hold them; those that are None are left out."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: plain_value(value) for name, value in values.items() if value is not None}

    # The model

    def check_model(self, model: Architecture) -> Sequence[str]:
        """Notes for the user on what the method does with their model. Raise `InputError` if it cannot serve."""
        return []

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        """The model that the method trains, given the user's. Raise `InputError` if that one cannot serve."""
        return model

    def personal(self, model: Architecture) -> Collection[str]:
        """The names of the weights that never leave a client."""
        return ()

    def trains_unsampled(self) -> bool:
        """Whether clients outside the round's sample train too. Their replies are not sent."""
        return False

    def notes(self, problem: Problem) -> Sequence[str]:
        """Sentences for the user, which the run prints and the report keeps."""
        return ()

    def asks_everyone(self, round: int) -> bool:
        """Whether all clients train and reply in this round, whatever the size of the run's sample."""
        return False

    # Time

    def schedule(self) -> Schedule | None:
        """None is synchronous, unless the run names a schedule."""
        return None

    # Offloading

    def offloading(self, client: str) -> str:
        """What the client leaves to its edge: "none", "everything", "auto", or all after the layer of this name."""
        return "none"

    def edge_phases(self) -> Sequence[Phase]:
        """The phases that an edge can help with. Their steps read only `work.net`, whose optimizer is fresh and is not
        used again; they treat each weight by itself, and call `c.grad` once for each batch, with the task's loss."""
        return []

    def check_clients(self, clients: Sequence[str]) -> None:
        """Raise `InputError` if a setting names someone else. Only a simulation, which knows all names, calls it."""

    # The server

    def init_server(self, s: ServerContext) -> Record:
        return Record(shared=s.model.initial.without(self.personal(s.model)))

    def send(self, server: Record, s: ServerContext) -> Record:
        """The message that every client gets."""
        return Record(shared=server.shared)

    def send_each(self, server: Record, clients: Tensor, s: ServerContext) -> Record:
        """Further fields of `down` that differ by client, stacked along a first axis in the order of `clients`."""
        return Record()

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        return server.but(shared=replies.shared)

    def pictures(self, server: Record, s: ServerContext) -> dict[str, Tensor]:
        """For the report. "collaboration" is [clients, clients]: how much row i takes from column j."""
        return {}

    # A client

    def training_rows(self, down: Record, c: ClientContext) -> Examples:
        """With `adds_rows`: what all other functions get as `c.train`, and phases draw from. Here that is one's own."""
        return c.train

    def init_client(self, c: ClientContext) -> Record:
        """The state that a client keeps between rounds. Its names and shapes never change."""
        return Record(personal=c.model.initial.only(self.personal(c.model)))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        """The work that the round's steps pass from one to the next."""
        return Record(net=c.net(down.shared | state.personal))

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return [Phase(self.step)]

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch)
        return work.but(net=c.step(net, gradient))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        """The new state, and the reply with the fields that `uplink` declares."""
        weights = work.net.weights
        personal = self.personal(c.model)
        return state.but(personal=weights.only(personal)), Record(shared=weights.without(personal))

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        """Work whose `net` is the client's model, once `adaptation` has run on it. Nothing of it is kept as state."""
        return self.begin(state, down, c)

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return []

    # For the report. `net` is the client's final model. In a real team these stay in the member's own report.

    def client_numbers(self, net: Net, state: Record, down: Record, c: ClientContext) -> Mapping[str, Tensor | float]:
        """They go into results.json too. So does a vector over the clients in `pictures`, if `shows` names it."""
        return {}

    def client_images(self, net: Net, c: ClientContext) -> Mapping[str, Tensor]:
        """Strips of [images, 1 or 3, height, width], from 0 to 1. Only a few clients are asked."""
        return {}

    # A new client, after training. It takes part in some rounds alone, against a frozen copy of the server, and its
    # model is then made as any client's. On the server it is the last of `s.problem.clients`.

    def init_newcomer(self, down: Record, c: ClientContext) -> Record:
        """A newcomer's first state, which may start from what the trained server sends."""
        return self.init_client(c)

    def seat_newcomer(self, server: Record, s: ServerContext) -> Record:
        """The server's state with one more row, its seat, in each tensor that has a row per client."""
        return grown(server, self.init_server(s))

    def hear_newcomer(self, server: Record, replies: Record, s: ServerContext) -> Record:
        """After a newcomer's reply, if it has a seat. Of what this returns, only that seat is kept."""
        return self.update(server, replies, s)


def overrides(method: Method, function: str) -> bool:
    """Whether that function is another than `Method`'s. It sees through a method that passes on to another."""
    return getattr(getattr(method, function), "__func__", None) is not getattr(Method, function)
