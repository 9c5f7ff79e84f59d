"""The worker that a plan needs."""

from __future__ import annotations

from tailorfed.core.plan import Plan
from tailorfed.execute.job import Executor
from tailorfed.methods.auto import Auto
from tailorfed.runtime.contract import Runtime, States
from tailorfed.runtime.holdings import Holdings
from tailorfed.runtime.search.worker import SearchWorker
from tailorfed.runtime.worker import Worker


def make_worker(plan: Plan, holdings: Holdings, states: States, executor: Executor) -> Runtime:
    return (SearchWorker if isinstance(plan.method, Auto) else Worker)(plan, holdings, states, executor)
