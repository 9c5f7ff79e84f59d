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
    rounds,
    run,
)

from tailorfed.methods import FedAdam, FedAvg, FedAvgM, FedDyn, FedYogi


def test_fedavgm_is_pytorchs_momentum_on_the_server_and_averages_batch_norms_statistics():
    scenario = labelled()
    server = loaded(scenario.models[0])
    optimizer = torch.optim.SGD(server.parameters(), lr=0.7, momentum=0.6)
    for round, cohort in rounds(scenario):
        ends = {name: fit(loaded(server), batches(scenario, name, round), scenario.training) for name in cohort}
        mean = average(scenario, ends)
        for name, param in server.named_parameters():
            param.grad = param.detach() - mean[name]
        optimizer.step()
        server.load_state_dict({name: mean[name] for name, _ in server.named_buffers()}, strict=False)
    assert_same(dict(run(FedAvgM(beta=0.6, server_lr=0.7), scenario)[1].shared), dict(server.state_dict()))


@pytest.mark.parametrize("kind", [FedAdam, FedYogi])
def test_the_adaptive_servers_follow_the_papers_algorithm(kind):
    q = Quadratic()
    w, m, v = q.start, 0, 0.02**2
    for _ in range(12):
        d = -0.1 * q.average(lambda name, w=w: q.gradient(name, w))
        m = 0.8 * m + 0.2 * d
        v = 0.7 * v + 0.3 * d**2 if kind is FedAdam else v - 0.3 * d**2 * np.sign(v - d**2)
        w = w + 0.2 * m / (np.sqrt(v) + 0.02)
    method = kind(server_lr=0.2, beta_1=0.8, beta_2=0.7, tau=0.02)
    assert_near(flat(run(method, q.scenario(0.1), [None] * 12)[1].shared), w)


def test_feddyn_follows_the_papers_algorithm_when_clients_are_sampled():
    q = Quadratic()
    scenario = q.scenario(0.1, steps=3)
    w, h, g = q.start, 0, dict.fromkeys(q.n, 0)
    for _, cohort in rounds(scenario):
        ends = []
        for name in cohort:
            v = w
            for _ in range(3):
                v = v - 0.1 * (q.gradient(name, v) - g[name] + 0.5 * (v - w))
            g[name] = g[name] - 0.5 * (v - w)
            ends.append(v)
        h = h - 0.5 / 3 * sum(v - w for v in ends)
        w = np.mean(ends, axis=0) - h / 0.5
    assert_near(flat(run(FedDyn(alpha=0.5), scenario)[1].shared), w)


def test_feddyn_reaches_the_pooled_optimum_where_fedavg_drifts():
    q = Quadratic(sizes=(12, 12, 12))
    optimum = np.linalg.solve(sum(q.A.values()), sum(q.A[name] @ q.c[name] for name in q.n))
    scenario = q.scenario(0.1, steps=5)
    assert_near(flat(run(FedDyn(alpha=1.5), scenario, [None] * 30)[1].shared), optimum, 1e-3)
    assert np.abs(flat(run(FedAvg(), scenario, [None] * 20)[1].shared) - optimum).max() > 1e-2
