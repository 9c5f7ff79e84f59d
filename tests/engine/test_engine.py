"""The loop itself, with a transport that follows a script."""

import numpy as np
import pytest
import torch
from methods.oracles import Quadratic

from tailorfed.check.simulation import simulate
from tailorfed.clients.faults import MethodError
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import map_leaves
from tailorfed.data.schema import Schema
from tailorfed.engine.engine import Engine
from tailorfed.engine.messages import Aggregate, Evaluate, Failure, Scores
from tailorfed.engine.schedules.choice import make_schedule
from tailorfed.engine.selection import Validation
from tailorfed.engine.state import MemoryStore, RunState
from tailorfed.engine.transport import RoundAbandoned
from tailorfed.evaluate.tallies import tally
from tailorfed.methods import FedAvg, HierFAVG

SCHEMA = Schema(task="regression", target="y", input_shape=(1,))


def plan_of(method):
    with simulate(method, Quadratic().scenario(0.1)) as sim:
        return sim.plan


class Scripted:
    """Every turn adds 1 to each weight. `scores` has the error of each round, and who was scored."""

    def __init__(self, scores=None, fails=(), abandons=()):
        self.scores, self.fails, self.abandons = scores, fails, abandons
        self.steps, self.exchanges, self.kept = 0, [], []

    def begin_step(self, state):
        self.steps += 1

    def available(self, label, edge):
        return np.arange(3)

    def exchange(self, instructions):
        self.exchanges.append([(type(asked).__name__, asked.label, asked.turn) for asked in instructions])
        for asked in instructions:
            if isinstance(asked, Evaluate):
                error, clients = self.scores[asked.round - 1]
                sums = tally("rmse", np.array([[error]], float), np.zeros(1), SCHEMA)
                yield Scores(asked.label, asked.round, asked.turn, sums, clients)
            elif (asked.label, asked.round) in self.fails:
                yield Failure(asked.label, MethodError("it broke"))
            else:
                for cohort in asked.cohorts:
                    moved = map_leaves(lambda tensor: tensor + 1, cohort.downlink.shared.shared)
                    yield Aggregate(asked.label, Record(shared=moved), 1, 1, cohort.edge)

    def end_exchanges(self):
        if self.steps in self.abandons:
            raise RoundAbandoned
        return iter(())

    def keep(self, scores):
        self.kept.append(scores.round)


def run(methods, transport, rounds, every=None):
    schedules = {label: make_schedule(plan_of(method)) for label, method in methods.items()}
    engine = Engine(schedules, transport, MemoryStore(), rounds, every and Validation("rmse", SCHEMA, every))
    engine.run()
    return engine


def turns_taken(engine, label):
    start = engine.schedules[label].server.initial().shared
    moved = torch.cat([(engine.state.methods[label].server.shared[name] - start[name]).flatten() for name in start])
    return set(moved.round(decimals=6).tolist())


def test_one_exchange_scores_a_round_and_trains_the_next_for_all_methods():
    transport = Scripted([(1, None)] * 2)
    engine = run({"flat": FedAvg(), "tiered": HierFAVG(edge_rounds=2)}, transport, 2, every=1)
    assert transport.exchanges == [
        [("Fit", "flat", 1), ("Fit", "tiered", 1)],
        [("Fit", "tiered", 2)],
        [("Evaluate", "flat", 1), ("Evaluate", "tiered", 2), ("Fit", "flat", 2), ("Fit", "tiered", 3)],
        [("Fit", "tiered", 4)],
        [("Evaluate", "flat", 2), ("Evaluate", "tiered", 4)],
    ]
    assert (turns_taken(engine, "flat"), turns_taken(engine, "tiered")) == ({2}, {4})


def test_an_abandoned_round_leaves_no_trace():
    transport = Scripted([(3, None), (2, None), (1, None)], abandons={2, 3})
    engine = run({"flat": FedAvg(), "tiered": HierFAVG(edge_rounds=2)}, transport, 3, every=1)
    assert transport.steps == 6
    assert (turns_taken(engine, "flat"), turns_taken(engine, "tiered")) == ({3}, {6})
    assert [point.round for point in engine.state.methods["flat"].curve] == [1, 2, 3]


def test_a_method_that_fails_stops_alone():
    engine = run({"a": HierFAVG(edge_rounds=2), "b": FedAvg()}, Scripted(fails={("a", 2)}), 4)
    assert [method.error for method in engine.state.methods.values()] == ["it broke", None]
    assert (turns_taken(engine, "a"), turns_taken(engine, "b")) == ({2}, {4})
    assert run({"a": FedAvg()}, Scripted(fails={("a", 2)}), 10**9).is_finished


ALL, FEW = {0, 1, 2}, {0, 1}


@pytest.mark.parametrize(
    ("scores", "every", "kept"),
    [
        ([(3, None), (1, None), (1, None), (2, None)], 1, [1, 2]),
        ([(0, None), (3, None), (0, None), (4, None), (2, None)], 2, [2, 5]),
        ([(3, ALL), (4, ALL), (1, FEW), (0.5, FEW), (2.5, ALL)], 1, [1, 5]),
        ([(3, ALL), (2, ALL), (9, FEW), (8, FEW), (1.5, ALL)], 1, [1, 2, 3, 4]),
    ],
    ids=["the first of equals", "the last is always scored", "easier clients", "harder clients"],
)
def test_the_best_round_is_kept_whoever_was_scored(scores, every, kept):
    transport = Scripted(scores)
    state = run({"a": FedAvg()}, transport, len(scores), every).state
    assert transport.kept == kept
    assert state.methods["a"].best.round == kept[-1]
    assert RunState.model_validate_json(state.model_dump_json()).model_dump() == state.model_dump()
