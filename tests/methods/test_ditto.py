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

from tailorfed.methods import Ditto, FedAvg, Local


def test_the_shared_model_is_exactly_fedavgs():
    _, server = run(Ditto(lam=0.5, personal_epochs=2), labelled())
    assert_same(server.shared, scored(FedAvg(), labelled())["a"], 0)


def test_without_a_pull_it_is_local():
    assert_same(scored(Ditto(lam=0), labelled(epochs=2)), scored(Local(), labelled(epochs=2)), 0)


def test_the_private_model_reaches_the_proximal_point_of_the_model_received():
    q = Quadratic()
    received = q.start - 0.22 * q.average(lambda name: q.gradient(name, q.start))
    for name, model in scored(Ditto(lam=2.0, personal_epochs=30), q.scenario(0.22), [None] * 2).items():
        assert_near(flat(model), q.prox(name, received, 2.0), 1e-7)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_it_is_a_plain_loop_whose_private_models_last(optimizer):
    scenario = labelled(optimizer=optimizer, weight_decay=0.05)
    history = plain_fedavg(scenario)
    own = {client: loaded(scenario.models[0]) for client in scenario.clients}
    for round, cohort in rounds(scenario):
        for client in cohort:
            steps = batches(scenario, client, round, epochs=2)
            fit(own[client], steps, scenario.training, pulled(history[round - 1], 0.7))
    expected = {client: module.state_dict() for client, module in own.items()}
    assert_same(scored(Ditto(lam=0.7, personal_epochs=2), scenario), expected)


def test_a_client_that_never_trained_gets_the_shared_model():
    models, server = run(Ditto(lam=0.5), labelled(), [["a", "b"]])
    assert_same(models["c"], server.shared, 0)
