"""The worker that a plan needs."""

from __future__ import annotations

from tailorfed.core.plan import Plan
from tailorfed.execute.job import Executor
from tailorfed.methods.auto import Auto
from tailorfed.runtime.contract import Runtime, States
from tailorfed.runtime.holdings import Holdings
from tailorfed.runtime.row_private import RowPrivateWorker
from tailorfed.runtime.scaling import WithScalers
from tailorfed.runtime.search.one_shared import OneSharedWorker
from tailorfed.runtime.search.worker import SearchWorker
from tailorfed.runtime.worker import Worker


def make_worker(plan: Plan, holdings: Holdings, states: States, executor: Executor) -> Runtime:
    given = (holdings, states, executor)
    if plan.scaling:
        return WithScalers(make_worker, plan, *given)
    if isinstance(plan.method, Auto) and plan.method.one_shared:
        return OneSharedWorker(make_worker, plan, *given)
    if isinstance(plan.method, Auto):
        return SearchWorker(plan, *given)
    return (RowPrivateWorker if plan.protection and plan.protection.of_rows else Worker)(plan, *given)
