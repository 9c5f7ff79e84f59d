"""The worker that a plan needs."""

from __future__ import annotations

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Runtime, States
from tailorfed.clients.gradient.client import GradientClient
from tailorfed.clients.gradient.row_private import RowPrivateClient
from tailorfed.clients.wrappers.rare_inputs import without_rare_inputs
from tailorfed.clients.wrappers.scaled_updates import ScaledUpdates
from tailorfed.clients.wrappers.target_scales import LocalTargetScales, own_scales
from tailorfed.core.plan import Plan
from tailorfed.execute.job import Executor
from tailorfed.methods.alone.searching import LocalSearchClient
from tailorfed.methods.alone.tuning import LocalTuningClient
from tailorfed.methods.auto import Auto
from tailorfed.methods.auto.client.one_shared import OneSharedClient
from tailorfed.methods.auto.client.search import SearchClient
from tailorfed.methods.local import Local
from tailorfed.methods.step_sizes import RacingFedAvg
from tailorfed.methods.step_sizes_client import RacingClient


def make_client(plan: Plan, client_data: ClientData, states: States, executor: Executor) -> Runtime:
    if plan.masks_rare_inputs:
        client_data = without_rare_inputs(client_data)
    if (scales := own_scales(plan, client_data.train)) is not None:
        return LocalTargetScales(_for_the_method, scales, plan, client_data, states, executor)
    return _for_the_method(plan, client_data, states, executor)


def has_plain_client(plan: Plan, client_data: ClientData) -> bool:
    """Whether `make_client` gives a `GradientClient` on the rows as they are, but for their rare inputs."""
    method = plan.method
    has_own = isinstance(method, Auto | RacingFedAvg) or (isinstance(method, Local) and not method.is_plain)
    return not (has_own or plan.protection or plan.scaling) and own_scales(plan, client_data.train) is None


def _for_the_method(plan: Plan, client_data: ClientData, states: States, executor: Executor) -> Runtime:
    given = (client_data, states, executor)
    method = plan.method
    if plan.scaling:
        return ScaledUpdates(_for_the_method, plan, *given)
    if isinstance(method, Auto) and method.one_shared:
        return OneSharedClient(_for_the_method, plan, *given)
    if isinstance(method, Auto):
        return SearchClient(plan, *given)
    if isinstance(method, Local) and not method.is_plain:
        return (LocalSearchClient if method.search else LocalTuningClient)(plan, *given)
    if isinstance(method, RacingFedAvg):
        return RacingClient(plan, *given)
    return (RowPrivateClient if plan.protection and plan.protection.of_rows else GradientClient)(plan, *given)
