import numpy as np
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
    rounds,
    run,
    scored,
)

from tailorfed.methods import FedAvgFT, Reptile


def test_without_momentum_stage_1_is_fine_tuned_fedavg():
    scenario = labelled(optimizer="adam")
    assert_same(scored(Reptile(momentum=0), scenario), scored(FedAvgFT(), scenario), 1e-8)


def test_with_one_step_the_servers_gradient_is_lr_times_the_plain_mean_gradient():
    q = Quadratic()
    _, server = run(Reptile(fedavg_rounds=0, meta_steps=1), q.scenario(0.1, steps=4), [None])
    expected = 0.1 * np.mean([q.gradient(name, q.start) for name in q.n], axis=0)
    assert_near(flat(server.moments.first), (1 - 0.9) * expected)


def test_its_three_stages_are_plain_loops_with_pytorchs_optimizers_on_the_server():
    scenario, cohorts = labelled(network(norm=False), epochs=2), (["a", "b"], ["b", "c"], ["a", "c"], None)
    shared, training = loaded(scenario.models[0]), scenario.training
    momentum, adam = (
        torch.optim.SGD(shared.parameters(), 0.7, momentum=0.9),
        torch.optim.Adam(shared.parameters(), 0.02),
    )
    for round, cohort in rounds(scenario, cohorts):
        steps = {} if round <= 2 else {"steps": 3}
        sent = {name: fit(loaded(shared), batches(scenario, name, round, **steps), training) for name in cohort}
        for key, weight in shared.named_parameters():
            plain = sum(own[key] for own in sent.values()) / len(sent)
            weight.grad = weight.detach() - (average(scenario, sent)[key] if round <= 2 else plain)
        (momentum if round <= 2 else adam).step()

    method = Reptile(fedavg_rounds=2, server_lr=0.7, meta_steps=3, adam_lr=0.02, tune_epochs=3)
    models, server = run(method, scenario, cohorts)
    assert_same(server.shared, shared.state_dict())
    for name, model in models.items():
        assert_same(model, fit(loaded(shared), batches(scenario, name, 4, epochs=3, stream="tune"), training))
