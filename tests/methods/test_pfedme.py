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
    pulled,
    rounds,
    run,
    scored,
)

from tailorfed.methods import FedAvg, PFedMe


def test_the_personal_model_reaches_the_proximal_point():
    q = Quadratic()
    for name, model in scored(PFedMe(lam=2.0, inner_steps=30, personal_lr=0.22), q.scenario(0.1), [None]).items():
        assert_near(flat(model), q.prox(name, q.start, 2.0), 1e-7)


def test_the_shared_model_reaches_the_optimum_of_the_envelopes():
    q, lam = Quadratic(), 8.0
    curvature = {name: lam * a @ np.linalg.inv(a + lam * np.eye(3)) for name, a in q.A.items()}
    optimum = np.linalg.solve(q.average(curvature.get), q.average(lambda name: curvature[name] @ q.c[name]))
    _, server = run(PFedMe(lam=lam, inner_steps=10, personal_lr=0.1, beta=2.0), q.scenario(0.3), [None] * 15)
    assert_near(flat(server.shared), optimum, 1e-5)


def test_with_one_step_of_everything_it_is_fedavg():
    _, server = run(PFedMe(lam=3.0, inner_steps=1, personal_lr=0.2, beta=1.0), labelled(lr=0.1, steps=1))
    assert_same(server.shared, scored(FedAvg(), labelled(lr=0.1 * 3.0 * 0.2, steps=1))["a"])


@pytest.mark.parametrize("all_train", [True, False])
def test_it_is_a_plain_loop_and_scores_the_model_that_it_says(all_train):
    scenario, cohorts = labelled(lr=0.1), (None, ["b", "c"])
    lam, beta, (module,) = 3.0, 1.5, scenario.models
    shared, personal, local = module.state_dict(), {}, {}
    parameters = dict(module.named_parameters())
    for round, cohort in rounds(scenario, cohorts):
        for client in scenario.clients if all_train else cohort:
            theta, w = loaded(module, shared), shared
            inner = torch.optim.SGD(theta.parameters(), lr=0.07)
            for batch in batches(scenario, client, round):
                personal[client] = th = fit(theta, [batch] * 3, None, pulled(w, lam), inner)
                w = th | {name: w[name] - 0.1 * lam * (w[name] - th[name]) for name in parameters}
            local[client] = w
        mean = average(scenario, {client: local[client] for client in cohort})
        shared = mean | {name: (1 - beta) * shared[name] + beta * mean[name] for name in parameters}
    for score, expected in {"personal": personal, "local": local, "global": dict.fromkeys("abc", shared)}.items():
        method = PFedMe(lam=lam, inner_steps=3, personal_lr=0.07, beta=beta, all_train=all_train, score=score)
        assert_same(scored(method, scenario, cohorts), expected)


@pytest.mark.parametrize("lam", [0.5, 1000.0])
def test_the_default_inner_step_is_stable_however_strong_the_pull(lam):
    q = Quadratic()
    for name, model in scored(PFedMe(lam=lam, inner_steps=60), q.scenario(0.4), [None]).items():
        assert_near(flat(model), q.prox(name, q.start, lam), 1e-6)


def test_a_client_that_never_trained_gets_the_shared_model():
    models, server = run(PFedMe(all_train=False, score="personal"), labelled(), [["a", "b"]])
    assert_same(models["c"], server.shared, 0)
