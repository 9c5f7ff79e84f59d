"""The worker that a plan needs."""

from __future__ import annotations

from tailorfed.core.plan import Plan
from tailorfed.execute.job import Executor
from tailorfed.methods.auto import Auto
from tailorfed.methods.local import Local
from tailorfed.methods.step_sizes import RacingFedAvg
from tailorfed.runtime.alone.searching import SearchingAlone
from tailorfed.runtime.alone.tuning import TuningAlone
from tailorfed.runtime.contract import Runtime, States
from tailorfed.runtime.holdings import Holdings
from tailorfed.runtime.rare_inputs import without_rare_inputs
from tailorfed.runtime.row_private import RowPrivateWorker
from tailorfed.runtime.scaling import WithScalers
from tailorfed.runtime.search.one_shared import OneSharedWorker
from tailorfed.runtime.search.worker import SearchWorker
from tailorfed.runtime.step_sizes import RacingWorker
from tailorfed.runtime.target_scales import WithOwnScales, own_scales
from tailorfed.runtime.worker import Worker


def make_worker(plan: Plan, holdings: Holdings, states: States, executor: Executor) -> Runtime:
    if plan.masks_rare_inputs:
        holdings = without_rare_inputs(holdings)
    if (scales := own_scales(plan, holdings.train)) is not None:
        return WithOwnScales(_for_the_method, scales, plan, holdings, states, executor)
    return _for_the_method(plan, holdings, states, executor)


def has_plain_worker(plan: Plan, holdings: Holdings) -> bool:
    """Whether `make_worker` gives a `Worker` on the rows as they are, but for their rare inputs."""
    method = plan.method
    has_own = isinstance(method, Auto | RacingFedAvg) or (isinstance(method, Local) and not method.is_plain)
    return not (has_own or plan.protection or plan.scaling) and own_scales(plan, holdings.train) is None


def _for_the_method(plan: Plan, holdings: Holdings, states: States, executor: Executor) -> Runtime:
    given = (holdings, states, executor)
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
