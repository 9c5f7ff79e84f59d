"""A small federation in float64 that can be stepped round by round."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from tailorfed.clients.build import make_client
from tailorfed.clients.client_data import PublicRows, hold
from tailorfed.clients.contract import ClientSetup
from tailorfed.clients.offload.simulated import with_edges
from tailorfed.core.context import Problem
from tailorfed.core.method import Method
from tailorfed.core.plan import make_plan
from tailorfed.core.profiles import Profile
from tailorfed.core.schedules import Schedule
from tailorfed.core.training import Training
from tailorfed.core.weights import Weights
from tailorfed.data.federation import Federation, Rows
from tailorfed.data.schema import Schema
from tailorfed.engine.choice import start_schedule
from tailorfed.engine.rounds import Rounds
from tailorfed.evaluate.metrics import loss_metric
from tailorfed.execute.choice import start_executor
from tailorfed.execute.job import Executor
from tailorfed.models.build import ModelSpec, build_architecture
from tailorfed.store.checkpoint import MEMORY_BYTES, Checkpoint


@dataclass(frozen=True)
class Scenario:
    clients: Mapping[str, tuple[np.ndarray, np.ndarray]]  # float64 x; int64 classes, or float64 targets
    outputs: int
    models: Sequence[ModelSpec]  # dealt out in the order of the clients' names
    training: Training
    public: PublicRows | None = None
    executor: str = "reference"
    memory_bytes: int = field(default=MEMORY_BYTES, repr=False)
    schedule: Schedule | None = None
    profiles: tuple[Profile, ...] | None = None  # by default equal ones, if the schedule needs a clock
    deadline: float | None = None
    quorum: float | None = None

    def federation(self) -> Federation:
        """Every row trains, and is scored as a test row too."""
        x, y = (np.concatenate(parts) for parts in zip(*self.clients.values(), strict=True))
        rows = Rows(x, y, np.cumsum([0, *(len(labels) for _, labels in self.clients.values())]))
        classes = tuple(map(str, range(self.outputs))) if y.dtype.kind == "i" else ()
        task = "classification" if classes else "regression"
        schema = Schema(task=task, target="y", classes=classes, input_shape=x.shape[1:])  # type: ignore[arg-type]
        return Federation(tuple(self.clients), rows, Rows(x[:0], y[:0], 0 * rows.offsets), rows, schema)


@dataclass(frozen=True)
class Simulation:
    clients: tuple[str, ...]
    schedule: Rounds
    checkpoint: Checkpoint
    executor: Executor

    def train(self, *cohorts: Sequence[str] | None) -> None:
        """One round for each cohort; None is everyone."""
        for cohort in cohorts:
            self.schedule.train_round(None if cohort is None else sorted(map(self.clients.index, cohort)))

    def models(self) -> dict[str, Weights]:
        """Each client's model as it would be scored now."""
        found: dict[str, Weights] = {}
        self.schedule.outcome(lambda client, weights: found.update({self.clients[client]: weights}))
        return found


@contextmanager
def simulate(method: Method, scenario: Scenario, checkpoint_path: Path | None = None) -> Iterator[Simulation]:
    federation = scenario.federation()
    training = scenario.training
    public = scenario.public
    example = torch.randn(3, *federation.schema.input_shape, generator=torch.Generator().manual_seed(0))
    example = example.to(torch.from_numpy(federation.train.x).dtype)
    models = [
        build_architecture(spec, example, scenario.outputs, seed=training.seed, dtype=example.dtype)
        for spec in scenario.models
    ]
    by_name = np.argsort(np.argsort(federation.clients))
    equal = (Profile(),) * len(by_name) if method.schedule() or scenario.schedule else None
    plan = make_plan(
        method,
        models,
        by_name % len(models),
        training,
        Problem.of(federation.schema.task, scenario.outputs, federation.train.sizes, public),
        schedule=scenario.schedule,
        profiles=scenario.profiles or equal,
        deadline=scenario.deadline,
        quorum=scenario.quorum,
    )
    if plan.edge_of is not None and scenario.profiles is None:
        plan = replace(plan, edge_of=plan.edge_of[by_name])
    with (
        closing(Checkpoint(checkpoint_path, memory_bytes=scenario.memory_bytes)) as checkpoint,
        start_executor(scenario.executor) as executor,
    ):
        metric = loss_metric(federation.schema.task)
        worker = make_client(
            ClientSetup(plan, hold(federation, public), checkpoint, with_edges(executor, plan, federation.clients))
        )
        schedule = start_schedule(plan, federation, public, worker, checkpoint, metric)
        yield Simulation(federation.clients, schedule, checkpoint, executor)
