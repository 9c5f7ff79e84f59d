from dataclasses import replace

import numpy as np
import pytest
import torch
from methods.oracles import Quadratic, assert_same, labelled, network, scored
from torch import nn

from tailorfed.check.simulation import simulate
from tailorfed.core.planning.profiles import Machine, Profile
from tailorfed.core.tensors.operations import count_operations
from tailorfed.methods import Ditto, FedAvg, Local, Mocha, PFedMe

FREE = {"gflops": 1e9, "up_mbps": 1e9, "down_mbps": 1e9, "latency_ms": 0}


def device(**costly):
    return Profile(**FREE | {"edge_machine": Machine(**FREE)} | costly)


def timed(method, scenario, profiles, rounds=1, **options):
    with simulate(method, replace(scenario, profiles=tuple(profiles), **options)) as sim:
        sim.train(*[None] * rounds)
        return sim.models(), sim.outcome().simulated


def test_operations_are_those_of_the_textbook():
    dense, images = nn.Linear(7, 5, bias=False), nn.Conv2d(3, 4, 3, bias=False)
    assert count_operations(lambda: dense(torch.ones(2, 7)).sum().backward()) == 2 * (2 * 2 * 7 * 5)
    x = torch.ones(2, 3, 6, 6, requires_grad=True)
    assert count_operations(lambda: images(x).sum().backward()) == 3 * (2 * 2 * 4 * 4 * 4 * 27)
    recurrent = nn.LSTM(30, 20)
    assert count_operations(lambda: recurrent(torch.ones(6, 2, 30))) == pytest.approx(2 * 12 * 80 * 50, rel=0.06)


def test_a_round_takes_as_long_as_its_slowest_link():
    slow = device(up_mbps=0.001, down_mbps=0.002, latency_ms=50, edge_machine=Machine(**FREE | {"latency_ms": 10}))
    _, totals = timed(FedAvg(), Quadratic().scenario(0.1), [device(), slow, device()], rounds=2)
    bits = 3 * 64
    assert totals["seconds"] == pytest.approx(2 * (bits / 1000 + bits / 2000 + 0.1 + 0.02))
    assert totals["bytes"] == dict.fromkeys(["devices", "cloud"], 2 * 3 * 2 * 24)


def test_time_follows_the_work_that_a_method_really_does():
    scenario, slow = labelled(network(width=64, norm=False), batch_size=16), [device(gflops=1e-6)] * 3
    once, ditto, five = (timed(method, scenario, slow)[1]["seconds"] for method in (FedAvg(), Ditto(), PFedMe()))
    products = 15 * 2 * (2 * 4 * 64 + 3 * 64 * 3)  # the first layer needs no gradient for its input
    assert products < 1000 * once < 1.2 * products
    assert (ditto / once, five / once) == (pytest.approx(2, rel=0.1), pytest.approx(5, rel=0.1))


@pytest.mark.parametrize("method", [Mocha(relate_every=1), Ditto()], ids=lambda method: method.name)
@pytest.mark.parametrize(
    ("options", "counted", "seconds"),
    [({"deadline": 2.5}, "ab", 2.5), ({"deadline": 0.1}, "ab", 2), ({"deadline": 1.5, "quorum": 0.3}, "a", 1.5)],
    ids=["deadline", "waits for the quorum", "small quorum"],
)
def test_a_late_client_is_as_if_it_had_not_been_asked(method, options, counted, seconds):
    scenario, devices = labelled(), [device(latency_ms=500 * each) for each in (1, 2, 3)]
    with simulate(method, replace(scenario, profiles=tuple(devices), **options)) as sim:
        sim.train(None, None)
        totals = sim.outcome().simulated
        sim.train(["c"])  # any trace of its late work would show now
        assert_same(sim.models(), scored(method, scenario, [counted, counted, "c"]), 0)
    assert (totals["seconds"], totals["replies"]["late"]) == (pytest.approx(2 * seconds), 2 * (3 - len(counted)))


def test_without_a_quorum_nothing_changes_but_training_alone_needs_none():
    scenario, devices = labelled(), [device(), device(latency_ms=900), device(dropout=0.99)]
    models, totals = timed(Ditto(), scenario, devices, quorum=1)
    assert totals["replies"] == {"counted": 0, "late": 2, "lost": 1, "stale": 0}
    assert_same(models, scored(Ditto(), scenario, []), 0)
    assert_same(timed(Local(), scenario, devices, quorum=1, deadline=0.1)[0], scored(Local(), scenario, [None]), 0)


def test_pauses_and_losses_come_at_the_profiles_rates():
    flaky = device(latency_ms=5000, availability=0.25, spell_seconds=1, dropout=0.3)
    _, totals = timed(FedAvg(), Quadratic(sizes=(9,)).scenario(0.01), [flaky], rounds=50)
    assert totals["seconds"] == pytest.approx(50 * 10 / 0.25, rel=0.1)
    assert abs(totals["replies"]["lost"] - 15) < 3 * np.sqrt(50 * 0.3 * 0.7)
