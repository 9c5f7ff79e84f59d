"""fedbabu, fedbn, fedrod, fedala and fedhealth, each against a plain PyTorch loop."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from methods.oracles import (
    assert_same,
    average,
    batches,
    cross_entropy,
    fit,
    labelled,
    loaded,
    network,
    part,
    plain_fedavg,
    rounds,
    scored,
)
from torch import nn
from torch.nn import functional

from tailorfed import InputError
from tailorfed.check.simulation import simulate
from tailorfed.core.tensors.keys import generator, seeded_torch
from tailorfed.methods import FedALA, FedAvg, FedAvgFT, FedBABU, FedBN, FedHealth, FedRoD
from tailorfed.models.build import build_architecture
from tailorfed.models.layers import layers_of

LAST = 3  # round


def plain(models):
    return {client: dict(weights) for client, weights in models.items()}


def notes(method, scenario):
    with simulate(method, scenario) as sim:
        return " ".join(sim.outcome().notes)


def deep():
    with seeded_torch(1):
        low = [nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh()]
        return nn.Sequential(*low, nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3)).double()


def test_fedbabu_averages_bodies_under_the_first_head_and_then_tunes_everything():
    scenario = labelled()
    (module,) = scenario.models
    shared = module.state_dict()
    for round, cohort in rounds(scenario):
        uploads = {}
        for client in cohort:
            own = loaded(module, shared)
            own.head.requires_grad_(False)
            uploads[client] = fit(own, batches(scenario, client, round), scenario.training)
        shared = average(scenario, uploads)
    for weights in scored(FedBABU(tune_epochs=0), scenario).values():
        assert_same(part(weights, "head"), part(module.state_dict(), "head"), 0)
    for client, weights in plain(scored(FedBABU(tune_epochs=2), scenario)).items():
        steps = batches(scenario, client, LAST, epochs=2, stream="tune")
        assert_same(weights, fit(loaded(module, shared), steps, scenario.training))


def test_fedbn_keeps_batch_norm_private_whatever_it_is_called():
    scenario = labelled()
    (module,) = scenario.models
    shared, own = module.state_dict(), {client: part(module.state_dict(), "body.1") for client in scenario.clients}
    for round, cohort in rounds(scenario):
        uploads = {
            client: fit(loaded(module, shared | own[client]), batches(scenario, client, round), scenario.training)
            for client in cohort
        }
        shared, own = average(scenario, uploads), own | {client: part(uploads[client], "body.1") for client in cohort}
    assert_same(plain(scored(FedBN(), scenario)), {client: shared | own[client] for client in own})
    assert notes(FedBN(), scenario) == ""


def test_fedbn_gives_a_model_batch_norm_and_says_so():
    scenario = labelled(network(norm=False))
    models = scored(FedBN(), scenario, [["a", "b"]])
    assert "added after body.0." in notes(FedBN(), scenario)
    assert not models["a"]["body.0.norm.weight"].equal(models["b"]["body.0.norm.weight"])
    assert models["a"]["body.0.layer.weight"].equal(models["b"]["body.0.layer.weight"])
    hidden = torch.as_tensor(scenario.clients["c"][0]) @ models["c"]["body.0.layer.weight"].T
    assert_same(models["c"]["body.0.norm.running_mean"], hidden.sum(0) / (len(hidden) + 1))  # it never trained


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_fedrod_balances_the_shared_loss_and_scores_the_sum_of_both_heads(optimizer):
    scenario = labelled(optimizer=optimizer)
    x, y = scenario.clients["a"]
    scenario = replace(scenario, clients=scenario.clients | {"a": (x, y.clip(max=1))})  # it lacks a class
    (module,) = scenario.models
    shared = module.state_dict()
    heads = {client: loaded(module.head, {"weight": torch.zeros(3, 5), "bias": torch.zeros(3)}) for client in "abc"}
    for round, cohort in rounds(scenario):
        uploads = {}
        for client in cohort:
            counts = torch.as_tensor(np.bincount(scenario.clients[client][1], minlength=3)).double()

            def loss(both, x, y, counts=counts):
                h = both[0].body(x)
                z = both[0].head(h)
                private = functional.cross_entropy(z.detach() + both[1](h.detach()), y)
                return functional.cross_entropy(z + counts.log(), y) + private

            both = nn.ModuleList([loaded(module, shared), heads[client]])
            fit(both, batches(scenario, client, round), scenario.training, loss)
            uploads[client] = both[0].state_dict()
        shared = average(scenario, uploads)
    generic, x = loaded(module, shared).eval(), torch.as_tensor(x)
    for client, weights in scored(FedRoD(), scenario).items():
        assert_same(loaded(module, weights).eval()(x), generic(x) + heads[client](generic.body(x)), 1e-4)


def test_with_equal_counts_the_shared_model_of_fedrod_is_fedavgs():
    scenario = labelled(sizes=(6, 9, 12))
    scenario = replace(
        scenario, clients={name: (x, np.arange(len(x)) % 3) for name, (x, _) in scenario.clients.items()}
    )
    with simulate(FedRoD(), scenario) as sim:
        sim.train(*(cohort for _, cohort in rounds(scenario)))
        assert_same(dict(sim.checkpoint.server(LAST).shared), plain_fedavg(scenario)[-1])


def test_fedala_learns_how_much_of_the_shared_head_to_take():
    scenario, method = labelled(), FedALA(eta=30, first_epochs=3)
    (module,) = scenario.models
    shared, old, taken = module.state_dict(), {}, {}

    def start(client, round, taken):
        if client not in old:
            return shared
        epochs, count = 1 if client in taken else 3, len(scenario.clients[client][1])
        rows = generator(0, "client", client, round, "blend").permutation(count)[: math.ceil(0.8 * count)]
        subset, gap = (
            [side[rows] for side in scenario.clients[client]],
            {k: shared[k] - v for k, v in old[client].items()},
        )
        weights = taken[client] = dict(taken.get(client, dict.fromkeys(gap, 1)))
        for x, y in batches(scenario, client, round, subset, epochs=epochs, stream="blend"):
            trial = loaded(module, shared | {k: old[client][k] + weights[k] * gap[k] for k in gap}).train(len(x) > 1)
            cross_entropy(trial, x, y).backward()
            weights |= {k: (weights[k] - 30 * trial.get_parameter(k).grad * gap[k]).clamp(0, 1) for k in gap}
        return shared | {k: old[client][k] + weights[k] * gap[k] for k in gap}

    for round, cohort in rounds(scenario):
        uploads = {
            client: fit(
                loaded(module, start(client, round, taken)), batches(scenario, client, round), scenario.training
            )
            for client in cohort
        }
        shared = average(scenario, uploads)
        old |= {client: part(uploads[client], "head") for client in cohort}
    assert min(weights["head.weight"].min() for weights in taken.values()) < 0.5
    assert_same(plain(scored(method, scenario)), {client: start(client, LAST, copy.copy(taken)) for client in "abc"})
    assert_same(plain(scored(FedALA(eta=0), scenario)), plain(scored(FedAvg(), scenario)), 0)


@pytest.mark.parametrize("executor", ["reference", "auto"])
def test_fedhealth_tunes_the_upper_layers_with_coral_and_fixed_statistics(executor):
    scenario = replace(labelled(deep()), executor=executor)
    (module,), (*_, before, shared) = scenario.models, plain_fedavg(scenario)
    covariances = {}
    for client, (x, _) in scenario.clients.items():
        own = loaded(module, fit(loaded(module, before), batches(scenario, client, LAST), scenario.training))
        covariances[client] = {"source": own.eval()[:5](torch.as_tensor(x)).detach().T.cov()}
    source, low = average(scenario, covariances)["source"], loaded(module, shared)[:3].eval()

    def loss(upper, x, y):
        h = upper[:2](low(x).detach())
        coral = (source - h.T.cov()).square().sum() / (4 * 5**2) if len(x) > 1 else 0
        return functional.cross_entropy(upper[2](h), y) + 50 * coral

    with simulate(FedHealth(eta=50), scenario) as sim:
        sim.train(*(cohort for _, cohort in rounds(scenario)))
        for client, weights in plain(sim.models()).items():
            steps = batches(scenario, client, LAST, epochs=2, stream="tune")
            assert_same(weights, shared | fit(loaded(module, shared)[3:], steps, scenario.training, loss))
        assert sim.executor.fallbacks == []


def test_fedhealth_without_coral_or_frozen_layers_is_fine_tuning_and_says_when_either_is_idle():
    scenario = labelled()
    assert_same(plain(scored(FedHealth(eta=0), scenario)), plain(scored(FedAvgFT(tune_epochs=2), scenario)))
    assert "No layer is frozen" in notes(FedHealth(), scenario)
    assert "CORAL has no effect" in notes(FedHealth(frozen=1), scenario)
    assert notes(FedHealth(), labelled(deep())) == ""


def test_layers_are_in_the_order_in_which_they_run():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.out, self.norm, self.second, self.first = (
                nn.Linear(3, 2),
                nn.LayerNorm(3),
                *(nn.Linear(3, 3) for _ in "ab"),
            )

        def forward(self, x):
            return self.out(self.second(self.norm(self.first(x))))

    layers = layers_of(build_architecture(Backwards(), torch.randn(3, 3), 2, seed=0))
    assert list(layers) == ["first", "second", "out"]
    assert layers["first"] == {"first.weight", "first.bias", "norm.weight", "norm.bias"}


@pytest.mark.parametrize(
    ("method", "model", "reason"),
    [
        (FedBABU(), "linear", "all head"),
        (FedBN(), "linear", "needs batch norm"),
        (FedHealth(), "linear", "this model has none"),
        (FedHealth(frozen=2), "mlp:4", "only 1 below"),
        (FedALA(layers=3), "mlp:4", "only 2"),
        (FedRoD(), nn.Sequential(nn.Linear(4, 3), nn.Tanh()), "gives the logits"),
    ],
    ids=["fedbabu", "fedbn", "fedhealth", "frozen", "fedala", "fedrod"],
)
def test_a_model_that_cannot_serve_is_refused(method, model, reason):
    with pytest.raises(InputError, match=reason):
        scored(method, labelled(model))
