"""L2GD, APFL, DAPPER, MAPPER and user context."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from methods.oracles import (
    Quadratic,
    assert_near,
    assert_same,
    average,
    batches,
    fit,
    flat,
    labelled,
    loaded,
    network,
    part,
    rounds,
    run,
    scored,
    with_public,
)
from torch import nn
from torch.nn import functional

from tailorfed import InputError
from tailorfed.check.simulation import Scenario, simulate
from tailorfed.core.contract.context import Problem, ServerContext
from tailorfed.core.steps.training import Training
from tailorfed.methods import APFL, L2GD, Dapper, FedAvg, FedAvgFT, Local, Mapper, Record, UserContext
from tailorfed.methods.choosing import set_apart
from tailorfed.models.build import build_architecture
from tailorfed.models.parts.mixture import Mixture

PLAIN = labelled(network(norm=False))
EVERYONE_FIRST = (None, ["a", "b"], ["b", "c"])


def shown(method, scenario, cohorts, name):
    with simulate(method, scenario) as sim:
        sim.train(*cohorts)
        return sim.outcome(lambda client, weights: None).pictures[name].tolist()


def coin_tosses(method, training, count):
    """What the server sends in each round, to 3 clients of 40 rows."""
    model = build_architecture("linear", torch.eye(3).double(), 1, seed=0, dtype=torch.float64)
    s = ServerContext(model, training, Problem("regression", 1, 3, 120), 0)
    return [method.send(Record(shared=model.initial), replace(s, round=round)) for round in range(1, count + 1)]


def test_l2gd_is_the_papers_algorithm_step_by_step():
    fixture, lr, lam, p = Quadratic(), 0.05, 2.0, 0.4
    method, scenario, m = L2GD(lam=lam, p=p), fixture.scenario(lr), 3
    a = lr * m * (1 - p)
    g, x = a * lam / (m * p), dict.fromkeys(fixture.n, fixture.start)
    for down in coin_tosses(method, scenario.training, 6):
        for _ in range(round(np.log(float(down.kept)) / np.log(1 - g))):
            mean = np.mean(list(x.values()), axis=0)
            x = {name: (1 - g) * own + g * mean for name, own in x.items()}
        for _ in range(down.steps):
            x = {name: own - a / (m * (1 - p)) * fixture.gradient(name, own) for name, own in x.items()}
    models, server = run(method, scenario, [None] * 6)
    assert_near([flat(own) for own in models.values()], list(x.values()))
    assert_near(flat(server.shared), np.mean(list(x.values()), axis=0))


def test_l2gds_rounds_are_the_runs_of_a_coin_and_balance_the_two_pulls():
    """At the optimum grad f_i = -lam (x_i - xbar), so the expected step vanishes if the two sums stand as 1 to lam."""
    lr, lam = 0.001, 2.0
    downs = coin_tosses(L2GD(lam=lam), Training(lr, batch_size=10), 2000)
    steps = np.array([int(down.steps) for down in downs])
    assert steps.mean() == pytest.approx(4, rel=0.07) and np.mean(steps == 1) == pytest.approx(1 / 4, rel=0.1)
    assert sum(1 - float(down.kept) for down in downs) / (lr * steps.sum()) == pytest.approx(lam, rel=0.07)


def test_l2gd_never_averages_by_more_than_half_in_a_step():
    downs = coin_tosses(L2GD(lam=50, p=0.01), Training(0.1, batch_size=10), 50)
    assert max(float(down.kept) for down in downs) == pytest.approx(0.5)


def test_l2gd_without_a_pull_is_training_alone():
    method = L2GD(lam=0, p=0.5)
    steps = [int(down.steps) for down in coin_tosses(method, PLAIN.training, 3)]
    for client, weights in scored(method, PLAIN, [None] * 3).items():
        taken = [batch for round in (1, 2, 3) for batch in batches(PLAIN, client, round, steps=steps[round - 1])]
        assert_same(dict(weights), dict(fit(loaded(PLAIN.models[0]), taken, PLAIN.training)))


def test_apfl_descends_the_blends_loss_in_v_and_a():
    (module,), lr = PLAIN.models, PLAIN.training.lr
    shared, own, a = module.state_dict(), {}, {}

    def loss(weights, x, y):
        return functional.cross_entropy(torch.func.functional_call(module, dict(weights), x), y)

    def blended_loss(v, a, w, x, y):
        return loss({name: a * v[name] + (1 - a) * w[name] for name in v}, x, y)

    for round, cohort in rounds(PLAIN):
        uploads = {}
        for client in cohort:
            w, v, weight = dict(shared), dict(own.get(client, shared)), a.get(client, torch.tensor(0.5).double())
            for x, y in batches(PLAIN, client, round):
                by_v, by_a = torch.func.grad(blended_loss, (0, 1))(v, weight, w, x, y)
                by_w = torch.func.grad(loss)(w, x, y)
                v, w = ({name: old[name] - lr * by[name] for name in old} for old, by in ((v, by_v), (w, by_w)))
                weight = (weight - lr * by_a).clamp(0, 1)
            uploads[client], own[client], a[client] = w, v, weight
        shared = average(PLAIN, uploads)
    for client, weights in scored(APFL(), PLAIN).items():
        assert_same(dict(weights), {name: torch.lerp(shared[name], v, a[client]) for name, v in own[client].items()})
    assert_near(shown(APFL(), PLAIN, [cohort for _, cohort in rounds(PLAIN)], "private_weight"), [a[c] for c in "abc"])


@pytest.mark.parametrize(("weight", "baseline"), [(0, FedAvg()), (1, Local())], ids=["fedavg", "local"])
def test_apfl_with_a_fixed_at_either_end(weight, baseline):
    fixed = APFL(alpha=weight, learn_alpha=False)
    assert_same(scored(fixed, PLAIN, EVERYONE_FIRST), scored(baseline, PLAIN, EVERYONE_FIRST))


@pytest.mark.parametrize(("lam", "baseline"), [(0, FedAvg()), (1, Local())], ids=["fedavg", "local"])
def test_mapper_with_lam_fixed_at_either_end(lam, baseline):
    scenario, half = labelled(network(norm=not lam), batch_size=100), "own." if lam else "shared."
    expected = scored(baseline, scenario, [None] * 3)
    for client, weights in scored(Mapper(lam=lam, private_epochs=3), scenario, [None] * 3).items():
        assert_same({name.removeprefix(half): own for name, own in part(weights, half).items()}, dict(expected[client]))


def test_mapper_trains_each_model_through_the_mixed_probabilities():
    (module,), lam, training = PLAIN.models, 0.3, PLAIN.training
    shared = module.state_dict()

    def through(frozen, weight):
        def loss(trained, x, y):
            mixed = weight * trained(x).softmax(1) + (1 - weight) * frozen(x).softmax(1).detach()
            return functional.nll_loss(mixed.log(), y) / weight

        return loss

    def private(client, round):
        own, steps = loaded(module, shared), batches(PLAIN, client, round, epochs=2, stream="tune")
        fit(own, steps, training, through(loaded(module, shared), lam))
        return own

    for round, cohort in rounds(PLAIN):
        uploads = {}
        for client in cohort:
            loss = through(private(client, round), 1 - lam)
            uploads[client] = fit(loaded(module, shared), batches(PLAIN, client, round), training, loss)
        shared = average(PLAIN, uploads)
    x = torch.as_tensor(PLAIN.clients["a"][0])
    for client, weights in scored(Mapper(lam=lam, private_epochs=2), PLAIN).items():
        expected = lam * private(client, 3)(x).softmax(1) + (1 - lam) * loaded(module, shared)(x).softmax(1)
        assert_same(loaded(Mixture(module, has_classes=True), weights)(x).softmax(1), expected)


def lines(**slopes):
    """Regression without noise, by 20 rows a client."""
    x = np.random.default_rng(0).normal(size=(20, 2))
    return {name: (x, slope * x[:, 0]) for name, slope in slopes.items()}


def test_mapper_keeps_the_private_model_that_does_best_on_rows_it_never_fitted():
    """Most of each client's rows favour its private model, but those that "misled" sets apart go the other way."""
    clients, training = lines(sound=3, misled=3), Training(0.2, 100)
    x, y = clients["misled"]
    fitted, judged = set_apart(
        SimpleNamespace(train=SimpleNamespace(y=y), training=training, client="misled", people=None), 0.2
    )
    assert len(judged) == 4 and sorted([*fitted, *judged]) == list(range(20))
    clients["misled"] = x, np.where(np.isin(range(20), judged), -y, y)
    assert shown(Mapper(choices=2), Scenario(clients, 1, ["linear"], training), [None], "private_weight") == [
        0.75,
        0.25,
    ]


def test_dapper_on_its_own_rows_alone_is_fine_tuning():
    tuned = scored(Dapper(lam=1, tune_epochs=2), with_public(PLAIN))
    for client, weights in scored(FedAvgFT(tune_epochs=2), PLAIN).items():
        assert_same(tuned[client].only(weights), weights)


def test_dapper_ends_at_the_optimum_of_the_mixed_loss():
    fixture, lam, row, target = Quadratic(sizes=(14,)), 0.3, np.array([1.0, -0.5, 1]), 2.0
    scenario = replace(fixture.scenario(0.25), public=(row[None, :2], np.array([target])))
    curvature = lam * fixture.A["a"] + (1 - lam) * 2 * np.outer(row, row)
    optimum = np.linalg.solve(curvature, lam * fixture.A["a"] @ fixture.c["a"] + (1 - lam) * 2 * target * row)
    weights = scored(Dapper(lam=lam, tune_epochs=150), scenario, [])["a"]
    assert_near(flat(weights.only(["weight", "bias"])), optimum, 1e-6)


def test_dapper_draws_evenly_from_the_whole_pool():
    """With inputs of 0 only the bias learns, and it ends near the mean of the targets that were drawn."""
    public = (np.zeros((10, 1)), np.arange(10.0) ** 2 / 10)
    scenario = Scenario({"a": (np.zeros((500, 1)), np.full(500, -9.0))}, 1, ["linear"], Training(0.1, 500), public)
    assert_near(scored(Dapper(lam=0, tune_epochs=30), scenario, [])["a"]["head.bias"], public[1].mean(), 0.1)


def test_dapper_leans_on_the_pool_only_where_that_helps():
    clients = lines(same=1, opposite=-1)
    x, y = clients["same"]
    clients["same"] = (x[:6], y[:6] + np.random.default_rng(1).normal(size=6))
    scenario = Scenario(clients, 1, ["linear"], Training(0.2, 100), (x, y))
    assert shown(Dapper(choices=2, tune_epochs=20, set_apart=0.5), scenario, [], "own_rows_weight") == [0, 1]


def test_a_context_of_width_0_is_fedavg():
    assert_same(scored(UserContext(width=0), PLAIN), scored(FedAvg(), PLAIN), 0)


def test_only_a_context_solves_opposite_labels_on_the_same_inputs():
    x = np.random.default_rng(0).normal(size=(40, 2))
    y = (x[:, 0] > 0).astype(np.int64)
    scenario = Scenario({"a": (x, y), "b": (x, 1 - y)}, 2, ["linear"], Training(0.2, 20))

    def accuracy(method):
        with simulate(method, scenario) as sim:
            sim.train(*[None] * 20)
            return np.mean(sim.outcome().test_outputs.argmax(axis=1) == np.r_[y, 1 - y])

    assert accuracy(FedAvg()) == 0.5 and accuracy(UserContext()) >= 0.95


def test_the_context_stays_home_and_is_0_until_a_client_trains():
    models, server = run(UserContext(), PLAIN, [["a", "b"]])
    assert set(models["a"]) - set(server.shared) == {"head.context"}
    assert [bool(models[client]["head.context"].any()) for client in "abc"] == [True, True, False]


@pytest.mark.parametrize(
    ("method", "scenario", "reason"),
    [
        (Dapper(), with_public(PLAIN, labels=False), "no labels"),
        (UserContext(), labelled(nn.Sequential(nn.Unflatten(1, (4, 1)), nn.Conv1d(4, 3, 1), nn.Flatten())), "linear"),
    ],
    ids=["dapper", "user-context"],
)
def test_what_does_not_fit_is_refused(method, scenario, reason):
    with pytest.raises(InputError, match=reason):
        scored(method, scenario, [])
