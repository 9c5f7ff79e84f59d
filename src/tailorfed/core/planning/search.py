"""What generic code may ask of a method that searches among candidates, as `auto` does."""

from __future__ import annotations

from typing import Protocol

from tailorfed.core.contract.capabilities import capability
from tailorfed.core.contract.method import Method
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.weights import Weights


class Searches(Protocol):
    """A method that tries several candidates within a budget of work, and gives each client a blend of them.

    Its `pictures` must read only what it sends, so that a member can draw them from its message.
    """

    def with_budget(self, budget: float | None) -> Method:
        """Returns the method with the run's budget, unless it has one of its own."""

    def with_one_shared_model(self) -> Method:
        """Returns the form of the method that uploads one model and nothing else, as some protections require."""

    def blend_shares(self, model: Architecture, weights: Weights) -> dict[str, float]:
        """Returns each candidate's share in a client's final model, by the candidate's name."""


class SharesPart(Protocol):
    """A method of which only one part takes part in the federation. Its `pictures` must not read the server."""

    def sharing_plan(self, plan: Plan) -> Plan:
        """Returns the plan of that part. Its messages and replies are those of the whole method."""


def sharing_plan(plan: Plan) -> Plan:
    """Returns the plan whose uploads the protections have to cover."""
    if method := capability(plan.method, SharesPart):
        return method.sharing_plan(plan)
    return plan
