"""fd and fedproto."""

from dataclasses import replace

import pytest
import torch
from methods.oracles import assert_same, batches, fit, labelled, loaded, network, part, rounds, run, scored
from torch import nn
from torch.nn import functional

from tailorfed import InputError
from tailorfed.check.simulation import simulate
from tailorfed.methods import FD, FedProto, Local


def mixed():
    """Three widths. Client "a" holds only class 0, and only "c" holds class 2."""
    scenario = labelled(network(5), network(3, norm=False), network(7))
    clients = {name: (x, y % held) for held, (name, (x, y)) in enumerate(scenario.clients.items(), start=1)}
    return replace(scenario, clients=clients)


def by_class(scenario, client, function):
    x, y = map(torch.from_numpy, scenario.clients[client])
    return {label: function(x[y == label]).detach().mean(dim=0) for label in y.unique().tolist()}


@pytest.mark.usefixtures("any_cell_size")
def test_fd_is_a_plain_loop_in_which_the_others_latest_predictions_teach():
    scenario, latest = mixed(), {}
    modules = dict(zip("abc", map(loaded, scenario.models), strict=True))
    for round, cohort in rounds(scenario):
        known = dict(latest)
        for client in cohort:
            others = [own for name, own in known.items() if name != client]

            def loss(module, x, y, others=others):
                outputs, taught = module(x), 0
                for row, label in zip(outputs, y.tolist(), strict=True):
                    if teachers := [own[label] for own in others if label in own]:
                        taught += functional.cross_entropy(row, torch.stack(teachers).mean(dim=0))
                return functional.cross_entropy(outputs, y) + 0.7 * taught / len(y)

            fit(modules[client], batches(scenario, client, round), scenario.training, loss)
            latest[client] = by_class(scenario, client, nn.Sequential(modules[client], nn.Softmax(1)).eval())
    assert_same(scored(FD(gamma=0.7), scenario), {client: module.state_dict() for client, module in modules.items()})


def test_fd_without_a_teacher_is_local():
    assert_same(scored(FD(gamma=0), mixed()), scored(Local(), mixed()))
    assert_same(scored(FD(), mixed(), [["c"]] * 3), scored(Local(), mixed(), [["c"]] * 3))


def test_a_message_of_fd_has_a_number_for_each_two_classes():
    with simulate(FD(), mixed()) as sim:
        sim.train(["a"])
        assert sim.state.bytes_up == sim.state.bytes_down == 3 * 3 * 8


@pytest.mark.usefixtures("any_cell_size")
@pytest.mark.parametrize("cohorts", [(["a", "b"], None, ["a"]), (["a", "b"], ["b"])], ids=["all", "a class unknown"])
def test_fedproto_is_a_plain_loop_and_predicts_the_nearest_prototype(cohorts):
    scenario, prototypes = mixed(), {}
    modules = dict(zip("abc", map(loaded, scenario.models), strict=True))
    pooling = nn.AdaptiveAvgPool1d(5)

    def loss(module, x, y):
        h = module.body(x)
        gaps = [
            (own - prototypes[c]).square().mean()
            for own, c in zip(pooling(h), y.tolist(), strict=True)
            if c in prototypes
        ]
        return functional.cross_entropy(module.head(h), y) + 2 * sum(gaps) / len(y)

    for round, cohort in rounds(scenario, cohorts):
        sent = []
        for client in cohort:
            fit(modules[client], batches(scenario, client, round), scenario.training, loss)
            sent.append(by_class(scenario, client, nn.Sequential(modules[client].body, pooling).eval()))
        for label in set().union(*sent):
            prototypes[label] = torch.stack([own[label] for own in sent if label in own]).mean(dim=0)
    models, server = run(FedProto(lam=2), scenario, cohorts)
    known = torch.stack([prototypes[label] for label in sorted(prototypes)])
    assert_same(server.prototypes[: len(known)], known)
    x = torch.from_numpy(scenario.clients["c"][0])
    for client, module in modules.items():
        assert_same(part(models[client], "body"), part(module.state_dict(), "body"))
        if client == "c" and len(known) < 3:  # it holds the class that has no prototype
            assert_same(part(models[client], "head"), part(module.state_dict(), "head"))
            continue
        nearness = (-torch.cdist(pooling(module.eval().body(x)), known).square() / 2).softmax(dim=1)
        assert_same(loaded(module, models[client])(x).softmax(dim=1), functional.pad(nearness, (0, 3 - len(known))))


def test_fedproto_without_a_pull_trains_as_local():
    ours, alone = scored(FedProto(lam=0), mixed()), scored(Local(), mixed())
    assert_same(*({client: part(own[client], "body") for client in own} for own in (ours, alone)))


def test_fedproto_refuses_a_head_that_cannot_hold_the_prototypes():
    with pytest.raises(InputError, match="one linear layer with a bias"):
        scored(FedProto(), labelled(nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 3, bias=False))))
