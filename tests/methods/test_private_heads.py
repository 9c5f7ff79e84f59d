"""FedPer and FedRep."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from methods.oracles import (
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
)
from torch import nn
from torch.nn import functional

from tailorfed.methods import FedAvg, FedPer, FedRep, Local


def plain_private_heads(scenario, train):
    (module,) = scenario.models
    body, heads = part(module.state_dict(), "body"), dict.fromkeys(scenario.clients, part(module.state_dict(), "head"))
    for round, cohort in rounds(scenario):
        trained = {client: train(loaded(module, body | heads[client]), client, round) for client in cohort}
        heads |= {client: part(weights, "head") for client, weights in trained.items()}
        body = part(average(scenario, trained), "body")
    return {client: body | head for client, head in heads.items()}


def test_fedper_with_nothing_private_is_fedavg():
    class Headless(FedPer):
        def personal(self, model):
            return ()

    assert_same(scored(Headless(), labelled()), scored(FedAvg(), labelled()), 0)


def test_fedper_with_everything_private_is_local():
    assert_same(scored(FedPer(), labelled("linear")), scored(Local(), labelled("linear")), 0)


@pytest.mark.parametrize("method", [FedPer(), FedRep()], ids=lambda method: method.name)
def test_the_head_never_reaches_the_server(method):
    _, server = run(method, labelled(), [None])
    assert set(server.shared) == set(part(network().state_dict(), "body"))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_fedper_is_a_plain_loop(optimizer):
    scenario = labelled(optimizer=optimizer, weight_decay=0.05)

    def train(module, client, round):
        return fit(module, batches(scenario, client, round), scenario.training)

    assert_same(scored(FedPer(), scenario), plain_private_heads(scenario, train))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_fedrep_is_a_plain_loop_on_the_head_and_then_the_body(optimizer):
    scenario = labelled(optimizer=optimizer, weight_decay=0.05)

    def train(module, client, round):
        def head_loss(head, x, y):  # on a copy of the body, so its statistics stay
            return functional.cross_entropy(head(loaded(module.body).train(head.training)(x)), y)

        fit(module.head, batches(scenario, client, round, epochs=3, stream="head"), scenario.training, head_loss)
        module.head.requires_grad_(False)
        return fit(module, batches(scenario, client, round), scenario.training)

    assert_same(scored(FedRep(head_epochs=3), scenario), plain_private_heads(scenario, train))


@pytest.mark.parametrize(("phase", "moves", "stays"), [(0, "head", "body"), (1, "body", "head")])
def test_each_phase_of_fedrep_leaves_the_other_part_bit_identical(phase, moves, stays):
    class OnePhase(FedRep):
        def phases(self, state, down, c):
            return [super().phases(state, down, c)[phase]]

    # Weight decay, Adam's momentum and batch norm could each move a frozen part.
    scenario = labelled(sizes=(16,), optimizer="adam", weight_decay=0.05)
    before, after = network().state_dict(), scored(OnePhase(head_epochs=1), scenario, [None])["a"]
    assert_same(part(after, stays), part(before, stays), 0)
    assert not any(torch.equal(after[name], before[name]) for name in part(before, moves))


def test_an_exact_head_phase_is_least_squares_on_the_features():
    module = network(width=2, norm=False, outputs=1)
    nn.init.eye_(module.body[0].weight)
    scenario = labelled(module, sizes=(30,), lr=0.6, batch_size=30)
    x, _ = scenario.clients["a"]
    y = np.sin(x).sum(axis=1)
    model = scored(FedRep(head_epochs=80), replace(scenario, clients={"a": (x, y)}, outputs=1), [None])["a"]
    features = module.body(torch.from_numpy(x)).detach().numpy()
    assert_near(flat(part(model, "head")), np.linalg.lstsq(np.c_[features, np.ones(30)], y)[0], 1e-7)
