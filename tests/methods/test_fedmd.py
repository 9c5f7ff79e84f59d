from dataclasses import replace

import pytest
import torch
from methods.oracles import (
    assert_same,
    batches,
    fit,
    labelled,
    loaded,
    network,
    optimizer_for,
    rounds,
    scored,
    with_public,
)
from torch.nn import functional

from tailorfed.check.simulation import simulate
from tailorfed.methods import FedMD, Local

MATCHES = {"absolute": functional.l1_loss, "squared": functional.mse_loss, "probabilities": functional.cross_entropy}


def mixed(labels=True, **training):
    return with_public(labelled(network(5), network(3, norm=False), network(7), **training), labels)


@pytest.mark.parametrize(
    ("match", "optimizer", "labels"),
    [("absolute", "adam", True), ("squared", "sgd", False), ("probabilities", "sgd", True)],
)
def test_it_is_a_plain_loop_over_different_architectures(match, optimizer, labels):
    scenario = mixed(labels, optimizer=optimizer)
    training, public_x = scenario.training, torch.from_numpy(scenario.public[0])
    modules = dict(zip("abc", map(loaded, scenario.models), strict=True))
    started, agreed, every_asked = set(), None, set()
    method = FedMD(public_rows=8, public_epochs=2, match_epochs=2, match_batch_size=3, match=match)
    with simulate(method, scenario) as sim:
        for round, cohort in rounds(scenario):
            asked = sim.state.server.asked
            assert len(asked.unique()) == 8
            every_asked |= set(asked.tolist())
            for client in cohort:
                module, shared_optimizer = modules[client], optimizer_for(modules[client], training)
                if labels and client not in started:
                    steps = batches(scenario, client, round, scenario.public, epochs=2, batch_size=3, stream="warm-up")
                    fit(module, steps, training, optimizer=shared_optimizer)
                if agreed:
                    steps = batches(scenario, client, round, agreed, epochs=2, batch_size=3)
                    fit(module, steps, training, lambda model, x, y: MATCHES[match](model(x), y), shared_optimizer)
                fit(module, batches(scenario, client, round), training, optimizer=shared_optimizer)
            sim.train(cohort)
            started |= set(cohort)
            outputs = torch.stack([modules[client].eval()(public_x[asked]).detach() for client in cohort])
            agreed = public_x[asked], (outputs.softmax(dim=2) if match == "probabilities" else outputs).mean(dim=0)
        assert_same(sim.models(), {client: module.state_dict() for client, module in modules.items()})
    assert len(every_asked) > 8


@pytest.mark.parametrize("match", MATCHES)
def test_identical_models_have_nothing_to_learn_from_each_other(match):
    scenario = with_public(labelled(network(norm=False), batch_size=100))
    twins = replace(scenario, clients=dict.fromkeys("abc", scenario.clients["c"]))
    method = FedMD(public_rows=8, public_epochs=0, match_epochs=2, match_batch_size=3, match=match)
    assert_same(scored(method, twins, [None] * 3), scored(Local(), twins, [None] * 3))


def test_without_matching_it_is_local():
    assert_same(scored(FedMD(public_epochs=0, match_epochs=0), mixed()), scored(Local(), mixed()), 0)


def test_only_outputs_are_sent():
    with simulate(FedMD(public_rows=8), mixed()) as sim:
        sim.train(None)
        assert sim.state.bytes_up == 3 * 8 * 3 * 8  # clients, rows, classes, bytes
