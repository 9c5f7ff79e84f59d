from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from methods.oracles import Quadratic, assert_near, assert_same, flat, labelled, scored, with_public

from tailorfed.check.simulation import simulate
from tailorfed.core.contract.schedules import Tiered
from tailorfed.core.planning.profiles import Profile
from tailorfed.methods import Ditto, FedAvg, FedMD, FedPer, HierFAVG, Mean, Method, PFedMe, Record, Sum

EDGES = {"north": "ad", "south": "bce"}
ON_EDGES = tuple(Profile(edge="north" if client in EDGES["north"] else "south") for client in "abcde")


def test_it_is_the_nested_average_and_counts_bytes_by_tier():
    problem = Quadratic(sizes=(9, 14, 25, 7, 11))
    w = problem.start
    for _ in range(2):
        at_edges = []
        for clients in EDGES.values():
            own = w
            for _ in range(3):
                stepped = [own - 0.1 * problem.gradient(client, own) for client in clients]
                own = np.average(stepped, axis=0, weights=[problem.n[client] for client in clients])
            at_edges.append(own)
        w = np.average(at_edges, axis=0, weights=[9 + 7, 14 + 25 + 11])
    with simulate(HierFAVG(edge_rounds=3), replace(problem.scenario(0.1), profiles=ON_EDGES)) as sim:
        sim.train(None, None)
        assert_near(flat(sim.models()["a"]), w)
        both_ways = 2 * 3 * 8
        assert sim.outcome().simulated["bytes"] == {"devices": 2 * 3 * 5 * both_ways, "cloud": 4 * both_ways}


@pytest.mark.parametrize("method", [FedAvg(), Ditto(), PFedMe(beta=1.5), FedMD()], ids=lambda method: method.name)
def test_with_one_edge_round_it_is_the_flat_method(method):
    scenario = with_public(labelled(lr=0.02))
    assert_same(scored(method, replace(scenario, schedule=Tiered(edge_rounds=1, edges=2))), scored(method, scenario))


def test_one_edge_is_the_flat_method_for_more_rounds():
    scenario = labelled()
    tiered = replace(scenario, schedule=Tiered(edge_rounds=2, edges=1))
    assert_same(scored(FedPer(), tiered, [None] * 2), scored(FedPer(), scenario, [None] * 4))


@dataclass(frozen=True)
class Census(Method):
    uplink = {"shared": Mean(), "visits": Sum(), "rows": Mean(weighted=False)}  # noqa: RUF012

    def init_server(self, s):
        return super().init_server(s).but(visits=torch.tensor(0), rows=torch.tensor(0.0))

    def update(self, server, replies, s):
        return Record(shared=replies.shared, visits=server.visits + replies.visits, rows=replies.rows)

    def finish(self, state, work, down, c):
        rows = torch.tensor(float(len(c.train.y)))
        return state, Record(shared=work.net.weights, visits=torch.tensor(1), rows=rows)


def test_sums_cover_every_inner_round_and_unweighted_means_count_clients():
    scenario = Quadratic(sizes=(9, 14, 25, 7, 11)).scenario(0.1)
    with simulate(Census(), replace(scenario, profiles=ON_EDGES, schedule=Tiered(edge_rounds=3))) as sim:
        sim.train(None, ["b"])  # the second time, one edge has nobody
        assert sim.checkpoint.server(6).visits == 3 * 5 + 3
        sim.train(None)
        assert sim.checkpoint.server(9).rows.item() == pytest.approx(66 / 5)
