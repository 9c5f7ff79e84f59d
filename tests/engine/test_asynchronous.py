"""FedAsync and FedBuff against their formulas, worked by hand on quadratic losses."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from methods.oracles import Quadratic, assert_near, assert_same, flat, labelled, scored

from tailorfed.check.simulation import simulate
from tailorfed.core.contract.schedules import Asynchronous
from tailorfed.core.planning.profiles import Profile
from tailorfed.methods import Ditto, FedAsync, FedAvg, FedBuff, FedPer, Mean, PFedMe

LR = 0.1
SECONDS = {"a": 1.0, "b": 2.3, "c": 3.7}
# By those times: who arrives, and how many replies had arrived when it started.
ARRIVALS = [("a", 0), ("a", 1), ("b", 0), ("a", 2), ("c", 0), ("a", 4), ("b", 3), ("a", 6), ("a", 8)]


def taking(*seconds):
    """Devices whose jobs take so long, nearly all of it latency."""
    return tuple(Profile(latency_ms=500 * each - 40) for each in seconds)


def after(method, problem, rounds, seconds, **scenario):
    with simulate(method, replace(problem.scenario(LR, steps=2), profiles=taking(*seconds), **scenario)) as sim:
        sim.train(*[None] * rounds)
        return {client: flat(weights) for client, weights in sim.models().items()}, sim.outcome().simulated


def two_steps(problem, client, w, rho=0.0, toward=None):
    v = w
    for _ in range(2):
        v = v - LR * (problem.gradient(client, v) + rho * (v - (w if toward is None else toward)))
    return v


@pytest.mark.parametrize(
    ("settings", "s"),
    [
        ({"weighting": "constant"}, lambda d: 1),
        ({"weighting": "polynomial"}, lambda d: (d + 1) ** -0.5),
        ({"weighting": "hinge", "b": 1}, lambda d: 1 if d <= 1 else 1 / (10 * (d - 1) + 1)),
    ],
    ids=["constant", "polynomial", "hinge"],
)
def test_stale_clients_train_from_the_old_model_and_are_mixed_in(settings, s):
    problem = Quadratic()
    w = [problem.start]
    for t, (client, tau) in enumerate(ARRIVALS):
        weight = 0.6 * s(t - tau)
        w.append((1 - weight) * w[-1] + weight * two_steps(problem, client, w[tau], rho=0.3))
    models, totals = after(FedAsync(rho=0.3, **settings), problem, 3, SECONDS.values())
    assert_near(models["a"], w[-1])
    assert totals["mean_staleness"] == pytest.approx(np.mean([t - tau for t, (_, tau) in enumerate(ARRIVALS)]))
    assert totals["seconds"] == pytest.approx(6, abs=0.01)


def test_the_default_weightings_have_the_papers_values():
    assert FedAsync().schedule().discount(3) == 0.5
    assert [FedAsync(weighting="hinge").schedule().discount(d) for d in (0, 4, 5)] == [1, 1, 1 / 11]


def test_a_buffer_adds_discounted_changes_and_carries_over_between_rounds():
    problem = Quadratic()
    w, changes = [problem.start], []
    for t, (client, arrived) in enumerate(ARRIVALS):
        start = w[arrived // 2]
        changes.append((two_steps(problem, client, start) - start) / np.sqrt(1 + t // 2 - arrived // 2))
        if len(changes) == 2:
            w, changes = [*w, w[-1] + 0.7 * np.mean(changes, axis=0)], []
    assert_near(after(FedBuff(buffer=2, server_lr=0.7), problem, 3, SECONDS.values())[0]["a"], w[-1])


def test_ditto_pulls_its_private_model_toward_the_old_shared_one():
    problem = Quadratic()
    w, own = [problem.start], dict.fromkeys(SECONDS, problem.start)
    for client, tau in ARRIVALS:
        own[client] = two_steps(problem, client, own[client], rho=0.5, toward=w[tau])
        w.append(0.5 * w[-1] + 0.5 * two_steps(problem, client, w[tau]))
    schedule = Asynchronous(rate=0.5, weighting="constant")
    models, _ = after(Ditto(lam=0.5), problem, 3, SECONDS.values(), schedule=schedule)
    assert_near(list(models.values()), list(own.values()))


def test_a_reply_beyond_the_bound_is_discarded_and_its_client_stays_as_it_was():
    problem = Quadratic(sizes=(9, 14))
    w = problem.start
    for _ in range(8):
        w = two_steps(problem, "a", w)
    models, totals = after(Ditto(), problem, 4, (1, 3.3), schedule=Asynchronous(rate=1, max_staleness=2))
    assert totals["replies"] == {"counted": 8, "late": 0, "lost": 0, "stale": 2}
    assert_near(models["b"], w)  # Ditto scores the shared model for a client that has never trained


def test_one_client_with_full_weight_is_plain_sgd():
    scenario = labelled(sizes=(11,))
    assert_same(scored(FedAsync(alpha=1, rho=0), scenario, [None] * 3), scored(FedAvg(), scenario, [None] * 3))


@dataclass(frozen=True)
class Unweighted(FedAvg):
    uplink = {"shared": Mean(weighted=False)}  # noqa: RUF012


@pytest.mark.parametrize(
    ("method", "synchronous"), [(FedBuff(), Unweighted()), (FedPer(), FedPer()), (PFedMe(beta=1.5), PFedMe(beta=1.5))]
)
def test_without_staleness_a_buffer_is_the_synchronous_method(method, synchronous):
    scenario, everyone = labelled(sizes=(8, 8, 8), lr=0.02), [None] * 3  # equal work, so all arrive together
    buffered = replace(scenario, schedule=Asynchronous(rate=1, buffer=3))
    assert_same(scored(method, buffered, everyone), scored(synchronous, scenario, everyone))
