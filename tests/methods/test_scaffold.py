import numpy as np
import pytest
import torch
from methods.oracles import (
    Quadratic,
    assert_near,
    assert_same,
    batches,
    cross_entropy,
    fit,
    flat,
    labelled,
    loaded,
    network,
    rounds,
    run,
)

from tailorfed.check.simulation import simulate
from tailorfed.methods import FedAvg, Scaffold


@pytest.mark.parametrize("cohorts", [[None] * 40, [["a", "b"], ["c"], ["b", "c"], ["a"]] * 16], ids=["all", "sampled"])
def test_it_reaches_the_pooled_optimum_with_several_steps_where_fedavg_drifts(cohorts):
    q = Quadratic(sizes=(12, 12, 12))
    optimum = np.linalg.solve(sum(q.A.values()), sum(q.A[name] @ q.c[name] for name in q.n))
    assert_near(flat(run(Scaffold(), q.scenario(0.08, steps=3), cohorts)[1].shared), optimum, 1e-4)
    assert np.abs(flat(run(FedAvg(), q.scenario(0.08, steps=3), cohorts[:20])[1].shared) - optimum).max() > 1e-2


def test_the_servers_control_is_the_mean_over_all_clients_sampled_or_not():
    with simulate(Scaffold(), labelled()) as sim:
        sim.train(["a", "b"], ["b"])
        controls = [flat(sim.checkpoint.get(client, 2).control) for client in (0, 1)]
        assert_near(flat(sim.downlink().shared.control), sum(controls) / 3)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_it_is_a_plain_loop_with_the_papers_update_under_sgd(optimizer):
    scenario = labelled(network(norm=False), optimizer=optimizer)
    (module,), lr = scenario.models, scenario.training.lr
    w = module.state_dict()
    c = {key: torch.zeros_like(value) for key, value in w.items()}
    own = dict.fromkeys(scenario.clients, c)
    for round, cohort in rounds(scenario):
        ends, before = [], dict(own)
        for name in cohort:
            steps, gradients, shift = batches(scenario, name, round), [], {key: c[key] - own[name][key] for key in w}

            def corrected(module, x, y, shift=shift, gradients=gradients):
                params = dict(module.named_parameters())
                gradients.append(torch.autograd.grad(cross_entropy(module, x, y), params.values()))
                return cross_entropy(module, x, y) + sum((shift[key] * params[key]).sum() for key in params)

            ends.append(v := fit(loaded(module, w), steps, scenario.training, corrected))
            papers = {key: (w[key] - v[key]) / (len(steps) * lr) - shift[key] for key in w}
            mean = {key: sum(each[number] for each in gradients) / len(steps) for number, key in enumerate(w)}
            own[name] = papers if optimizer == "sgd" else mean
        w = {key: sum(v[key] for v in ends) / len(ends) for key in w}
        c = {key: c[key] + sum(own[name][key] - before[name][key] for name in cohort) / 3 for key in w}
    assert_same(run(Scaffold(), scenario)[1].shared, w)
