"""Local, FedAvg, FedAvg with fine-tuning, and FedProx."""

import numpy as np
import pytest
from methods.oracles import (
    Quadratic,
    assert_near,
    assert_same,
    batches,
    fit,
    flat,
    labelled,
    loaded,
    plain_fedavg,
    pulled,
    rounds,
    run,
    scored,
)

from tailorfed.check.simulation import simulate
from tailorfed.methods import FedAvg, FedAvgFT, FedProx, Local

each_optimizer = pytest.mark.parametrize("optimizer", ["sgd", "adam"])


def test_the_batches_that_the_plain_loops_borrow_hold_each_row_once_an_epoch():
    scenario = labelled(epochs=2)
    steps = batches(scenario, "b", 1)
    assert [len(y) for _, y in steps] == [4, 4, 2] * 2
    first, second = np.concatenate([x[:, 0] for x, _ in steps]).reshape(2, -1)
    assert sorted(first) == sorted(second) == sorted(scenario.clients["b"][0][:, 0])
    assert list(first) != list(second)


@each_optimizer
@pytest.mark.parametrize("all_train", [False, True])
def test_local_is_a_plain_loop_on_each_client(optimizer, all_train):
    scenario = labelled(optimizer=optimizer, weight_decay=0.05)
    modules = {client: loaded(scenario.models[0]) for client in scenario.clients}
    for round, cohort in rounds(scenario):
        for client in modules if all_train else cohort:
            fit(modules[client], batches(scenario, client, round), scenario.training)
    expected = {client: module.state_dict() for client, module in modules.items()}
    assert_same(scored(Local(all_train=all_train), scenario), expected)


def test_local_sends_nothing():
    with simulate(Local(), labelled()) as sim:
        sim.train(None)
        assert sim.state.bytes_up == sim.state.bytes_down == 0


def test_fedavg_with_one_full_batch_step_is_a_centralized_step():
    q = Quadratic()
    x, y = (np.concatenate(parts) for parts in zip(*q.clients.values(), strict=True))
    design = np.c_[x, np.ones(len(x))]
    expected = q.start - 0.1 * 2 * design.T @ (design @ q.start - y) / len(y)
    assert_near(flat(scored(FedAvg(), q.scenario(0.1), [None])["a"]), expected)


def test_fedavg_with_one_step_a_round_reaches_the_pooled_optimum():
    q = Quadratic()
    optimum = np.linalg.solve(q.average(q.A.get), q.average(lambda name: q.A[name] @ q.c[name]))
    assert_near(flat(scored(FedAvg(), q.scenario(0.4), [None] * 30)["a"]), optimum, 1e-7)


@each_optimizer
def test_fedavg_is_a_plain_loop_with_batch_norm_and_a_changing_cohort(optimizer):
    scenario = labelled(optimizer=optimizer, weight_decay=0.05, epochs=2)
    assert_same(scored(FedAvg(), scenario), dict.fromkeys("abc", plain_fedavg(scenario)[-1]))


def test_fedavg_rounds_the_mean_of_the_batch_counters():
    # 10 rows make 3 batches and 15 make 4: (10 * 3 + 15 * 4) / 25 = 3.6
    assert scored(FedAvg(), labelled(), [["b", "c"]])["a"]["body.1.num_batches_tracked"].item() == 4


def test_a_methods_own_step_size_replaces_the_runs():
    assert_same(scored(FedAvg(lr=0.03), labelled(lr=0.1)), scored(FedAvg(), labelled(lr=0.03)), 0)


def test_fine_tuning_for_no_epochs_is_fedavg():
    assert_same(scored(FedAvgFT(tune_epochs=0), labelled()), scored(FedAvg(), labelled()), 0)


@each_optimizer
def test_fine_tuning_trains_a_copy_of_the_shared_model(optimizer):
    scenario = labelled(optimizer=optimizer)
    shared = plain_fedavg(scenario)[-1]
    models, server = run(FedAvgFT(tune_epochs=2), scenario)
    assert_same(server.shared, shared)
    for client, model in models.items():
        steps = batches(scenario, client, 3, epochs=2, stream="tune")
        assert_same(model, fit(loaded(scenario.models[0], shared), steps, scenario.training))


def test_fedprox_without_a_pull_is_fedavg():
    assert_same(scored(FedProx(mu=0), labelled()), scored(FedAvg(), labelled()), 0)


def test_fedprox_solved_exactly_averages_the_proximal_points():
    q = Quadratic()
    expected = q.start
    for _ in range(2):
        expected = q.average(lambda name, w=expected: q.prox(name, w, 2.0))
    assert_near(flat(scored(FedProx(mu=2.0), q.scenario(0.22, steps=30), [None] * 2)["a"]), expected, 1e-7)


@each_optimizer
def test_fedprox_is_a_plain_loop_on_the_penalized_loss(optimizer):
    scenario = labelled(optimizer=optimizer, weight_decay=0.05)
    expected = plain_fedavg(scenario, lambda shared: pulled(shared, 0.7))[-1]
    assert_same(scored(FedProx(mu=0.7), scenario)["a"], expected)
