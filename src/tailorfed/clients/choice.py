"""The worker that a plan needs."""

from __future__ import annotations

from tailorfed.clients.alone.searching import SearchingAlone
from tailorfed.clients.alone.tuning import TuningAlone
from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import Runtime, States
from tailorfed.clients.rare_inputs import without_rare_inputs
from tailorfed.clients.row_private import RowPrivateWorker
from tailorfed.clients.scaling import WithScalers
from tailorfed.clients.search.one_shared import OneSharedWorker
from tailorfed.clients.search.worker import SearchWorker
from tailorfed.clients.step_sizes import RacingWorker
from tailorfed.clients.target_scales import WithOwnScales, own_scales
from tailorfed.clients.worker import Worker
from tailorfed.core.plan import Plan
from tailorfed.execute.job import Executor
from tailorfed.methods.auto import Auto
from tailorfed.methods.local import Local
from tailorfed.methods.step_sizes import RacingFedAvg


def make_worker(plan: Plan, client_data: ClientData, states: States, executor: Executor) -> Runtime:
    if plan.masks_rare_inputs:
        client_data = without_rare_inputs(client_data)
    if (scales := own_scales(plan, client_data.train)) is not None:
        return WithOwnScales(_for_the_method, scales, plan, client_data, states, executor)
    return _for_the_method(plan, client_data, states, executor)


def has_plain_worker(plan: Plan, client_data: ClientData) -> bool:
    """Whether `make_worker` gives a `Worker` on the rows as they are, but for their rare inputs."""
    method = plan.method
    has_own = isinstance(method, Auto | RacingFedAvg) or (isinstance(method, Local) and not method.is_plain)
    return not (has_own or plan.protection or plan.scaling) and own_scales(plan, client_data.train) is None


def _for_the_method(plan: Plan, client_data: ClientData, states: States, executor: Executor) -> Runtime:
    given = (client_data, states, executor)
    method = plan.method
    if plan.scaling:
        return WithScalers(_for_the_method, plan, *given)
    if isinstance(method, Auto) and method.one_shared:
        return OneSharedWorker(_for_the_method, plan, *given)
    if isinstance(method, Auto):
        return SearchWorker(plan, *given)
    if isinstance(method, Local) and not method.is_plain:
        return (SearchingAlone if method.search else TuningAlone)(plan, *given)
    if isinstance(method, RacingFedAvg):
        return RacingWorker(plan, *given)
    return (RowPrivateWorker if plan.protection and plan.protection.of_rows else Worker)(plan, *given)
