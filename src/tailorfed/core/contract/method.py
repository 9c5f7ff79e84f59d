"""The contract that every method fulfils. Its optional parts are in `capabilities`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from tailorfed.core.contract import capabilities
from tailorfed.core.contract.context import ClientContext, ServerContext, StepContext
from tailorfed.core.contract.settings import check_settings, plain_value, setting
from tailorfed.core.contract.uplink import Uplink
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record


@dataclass(frozen=True, kw_only=True)
class Method(
    capabilities.Requirements,
    capabilities.ChangesModel,
    capabilities.ControlsRounds,
    capabilities.HasSchedule,
    capabilities.SendsEach,
    capabilities.AddsRows,
    capabilities.Reports,
    capabilities.ReportsClients,
    capabilities.AdaptsNewClients,
    capabilities.StartsWarm,
    capabilities.Consent,
):
    """A federated algorithm: settings, and pure functions written for one client.

    As it stands it is FedAvg, so a subclass overrides only what differs. A round is `send` on the server, then on each
    client `begin`, the steps of its `phases` and `finish`, then `update` on the server. The model that is scored, and
    that users get, is `personalize` followed by the steps of `adaptation`.

    The base classes are the optional parts of the contract. Most methods use none of them.

    Args:
        lr: The step size for this method alone, in place of the run's.

    Attributes:
        name: The method's name in results. By default it is the class's name in lower case.
        uplink: The fields of a reply, each with the rule by which the server gets it: `Mean`, `Sum` or `Each`.

    Examples:
        All of FedProx:

        >>> from dataclasses import dataclass
        >>> from tailorfed.methods import Method, setting
        >>> @dataclass(frozen=True)
        ... class MyProx(Method):
        ...     mu: float = setting(0.1, "pull toward the shared model", ge=0)
        ...
        ...     def step(self, work, down, batch, c):
        ...         gradient, net = c.grad(work.net, batch)
        ...         return work.but(net=c.step(net, gradient + self.mu * (net.params - down.shared)))
        >>> MyProx(mu=0.5).name, MyProx(mu=0.5).settings()
        ('myprox', {'mu': 0.5})
    """

    name: ClassVar[str] = "method"
    uplink: ClassVar[Uplink] = capabilities.MEAN_OF_WEIGHTS

    lr: float | None = setting(None, "step size for this method alone, in place of the run's", gt=0)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

    def __post_init__(self) -> None:
        check_settings(self)

    def settings(self) -> dict[str, Any]:
        """Returns the settings that are not None, as JSON and TOML can hold them."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: plain_value(value) for name, value in values.items() if value is not None}

    def personal(self, model: Architecture) -> Collection[str]:
        """Returns the names of the weights that never leave a client, such as `model.head`.

        All others are shared, except the parameters that the user has frozen with `requires_grad=False`.
        """
        return ()

    # The server

    def init_server(self, s: ServerContext) -> Record:
        """Returns the server's first state. By default it holds the initial values of the shared weights."""
        return Record(shared=s.model.initial.only(s.model.roles(self.personal(s.model)).shared))

    def send(self, server: Record, s: ServerContext) -> Record:
        """Returns the message that every client gets as `down`."""
        return Record(shared=server.shared)

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        """Returns the server's next state. `replies` has the fields of `uplink`, each combined by its rule."""
        return server.but(shared=replies.shared)

    # A client's round

    def init_client(self, c: ClientContext) -> Record:
        """Returns the state that a client keeps between rounds. Its names and shapes never change."""
        return Record(personal=c.model.initial.only(self.personal(c.model)))

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        """Returns the work that the round's steps pass from one to the next."""
        return Record(net=c.net(down.shared | state.personal))

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        """Returns the stretches of steps that make up the round."""
        return [Phase(self.step)]

    def step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        """Returns the work after one batch. By default that is one step of the run's optimizer."""
        gradient, net = c.grad(work.net, batch)
        return work.but(net=c.step(net, gradient))

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        """Returns the client's next state, and its reply with the fields that `uplink` declares."""
        weights = work.net.weights
        personal = self.personal(c.model)
        return state.but(personal=weights.only(personal)), Record(shared=weights.without(personal))

    # A client's model

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        """Returns work whose `net` is the client's model once `adaptation` has run. None of it is kept as state."""
        return self.begin(state, down, c)

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        """Returns the phases that run on the work of `personalize`, such as fine-tuning."""
        return []


def overrides(method: Method, hook: str) -> bool:
    """Returns whether the method, or the one that it wraps, has its own version of one hook."""
    return getattr(getattr(method, hook), "__func__", None) is not getattr(Method, hook)


def is_federated(method: Method) -> bool:
    """Returns whether clients keep their rows and exchange updates, rather than train alone or pool their rows.

    Only such a method is subject to schedules, attacks and protections.
    """
    return bool(method.uplink) and not method.needs_pooled
