from dataclasses import replace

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
    labelled,
    loaded,
    network,
    rounds,
    run,
    scored,
)
from torch import nn
from torch.nn import functional

import tailorfed
from tailorfed.check.simulation import simulate
from tailorfed.clients.client_data import to_client_data
from tailorfed.core.contract.context import Problem, StepContext
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Examples
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors import keys
from tailorfed.errors import InputError
from tailorfed.experiment.training import measures
from tailorfed.methods import FedML, RobustFedML
from tailorfed.models.analysis.similarity import gradient_gaps, hessian_gaps

ALPHA = 0.3


def support_and_query(scenario, name, count=2):
    x, y = map(torch.as_tensor, scenario.clients[name])
    order = keys.generator(0, "support", name).permutation(len(y))
    return [(x[rows], y[rows]) for rows in (order[:count], order[count:])]


def loss(module, w, x, y):
    return functional.cross_entropy(torch.func.functional_call(module, w, x), y)


def adapted(module, w, support):
    gradient = torch.func.grad(lambda w: loss(module, w, *support))(w)
    return {key: w[key] - ALPHA * gradient[key] for key in w}


def meta_loss(module, w, support, *queries):
    phi = adapted(module, w, support)
    return sum(loss(module, phi, *query) for query in queries)


def descended(w, objective):
    gradient = torch.func.grad(objective)(w)
    return {key: w[key] - 0.1 * gradient[key] for key in w}


def test_with_one_step_a_round_it_is_centralized_maml():
    scenario = labelled(network(norm=False), batch_size=100, steps=1)
    (module,), shares = scenario.models, {name: len(y) / 30 for name, (_, y) in scenario.clients.items()}

    def objective(w):
        return sum(share * meta_loss(module, w, *support_and_query(scenario, name)) for name, share in shares.items())

    expected = descended(descended(dict(module.state_dict()), objective), objective)
    models, server = run(FedML(support=2, alpha=ALPHA), scenario, [None, None])
    assert_same(server.shared, expected)
    for name, model in models.items():  # one step on all of its rows, though they are more than a batch
        assert_same(model, adapted(module, expected, map(torch.as_tensor, scenario.clients[name])))


def test_without_an_inner_step_it_is_fedavg_on_the_query_sets():
    scenario = labelled(optimizer="adam")
    shared = scenario.models[0].state_dict()
    for round, cohort in rounds(scenario):
        steps = {name: batches(scenario, name, round, rows=support_and_query(scenario, name)[1]) for name in cohort}
        sent = {name: fit(loaded(scenario.models[0], shared), steps[name], scenario.training) for name in cohort}
        shared = average(scenario, sent)
    assert_same(run(FedML(support=2, alpha=0), scenario)[1].shared, shared, 1e-8)


def test_without_samples_robust_fedml_is_fedml():
    scenario = labelled()
    assert_same(scored(RobustFedML(generations=0, generate_every=1), scenario), scored(FedML(), scenario), 0)


def test_robust_fedml_is_a_plain_loop_with_the_papers_ascent():
    scenario, lam = labelled(network(norm=False), sizes=(7,), batch_size=100, steps=1), 2.0
    (module,), (support, (x, y)) = scenario.models, support_and_query(scenario, "a")
    w, samples = dict(module.state_dict()), []
    for round in range(1, 8):
        queries = [(x, y), (torch.cat(samples), y.repeat(len(samples)))] if samples else [(x, y)]
        w = descended(w, lambda w, queries=queries: meta_loss(module, w, support, *queries))
        if round in (2, 4):
            phi, drawn = adapted(module, w, support), keys.generator(0, "client", "a", round, "samples")
            moved = start = torch.stack([x, *samples])[drawn.integers(len(samples) + 1, size=len(y)), range(len(y))]
            for _ in range(12):
                slope = torch.func.grad(lambda rows, phi=phi: len(y) * loss(module, phi, rows, y))(moved)
                moved = moved + 0.25 * (slope - 2 * lam * (moved - start))
            samples.append(moved)
    # With this nu the paper's own ascent would diverge.
    method = RobustFedML(support=2, alpha=ALPHA, lam=lam, nu=5, ascent_steps=12, generate_every=2)
    assert_same(run(method, scenario, [None] * 7)[1].shared, w)


def test_where_the_loss_is_linear_a_sample_lies_at_its_slope_over_twice_lam():
    module = nn.Linear(4, 2).double()
    with torch.no_grad():  # so sure of the wrong class that the loss is the logits' difference
        module.bias.copy_(torch.tensor([0.0, 100.0]))
    x = labelled().clients["b"][0]
    scenario = replace(labelled(module, lr=1e-14), clients={"a": (x, np.zeros(10, np.int64))}, outputs=2)
    with simulate(RobustFedML(support=2, lam=10, generate_every=1), scenario) as sim:
        sim.train(None)
        samples = sim.checkpoint.get(0, 1).samples
    slope = (module.weight[1] - module.weight[0]).detach()
    assert_same(samples[:, 0], support_and_query(scenario, "a")[1][0] + slope / 20)


def test_robust_fedml_refuses_tokens():
    model = Architecture(nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(4, 2)), ["2"], torch.eye(2).long())
    with pytest.raises(InputError, match="tokens"):
        RobustFedML().architecture(model, Problem("classification", 2, 1, 2))


def similarity(q, names):
    model = Architecture(nn.Sequential(q.module), ["0"], torch.zeros(2, 2).double())
    c = StepContext(model, Training(0.1, 4), Problem("regression", 1, len(names), 0))
    clients = [Examples(*map(torch.as_tensor, q.clients[name])) for name in names]
    given = c, c.net(model.initial), clients, Examples(*map(torch.cat, zip(*clients, strict=True)))
    return gradient_gaps(*given), hessian_gaps(*given, np.random.default_rng(0))


def test_similarity_on_a_quadratic():
    q = Quadratic(sizes=(9, 14, 300))
    deltas, sigmas = similarity(q, "abc")
    gradient, hessian = q.average(lambda name: q.gradient(name, q.start)), q.average(q.A.get)
    assert_near(deltas, [np.linalg.norm(q.gradient(name, q.start) - gradient) for name in q.n])
    np.testing.assert_allclose(sigmas, [np.linalg.norm(q.A[name] - hessian, 2) for name in q.n], rtol=0.01)


def test_identical_nodes_are_at_no_distance():
    assert_near(similarity(Quadratic(), "aaa"), np.zeros((2, 3)))


def test_beyond_its_effort_sigma_is_measured_on_samples_and_says_so(monkeypatch):
    monkeypatch.setattr(measures, "_EFFORT", 1)
    q = Quadratic(sizes=(300, 300, 300))
    model = Architecture(nn.Sequential(q.module), ["0"], torch.zeros(2, 2).double())
    c = StepContext(model, Training(0.1, 4), Problem("regression", 1, 3, 900))
    shown = measures._similarity(
        c, c.net(model.initial), to_client_data(q.scenario(0.1).federation(), None).train, tuple("abc")
    )
    assert None not in shown["delta"].clients.values()
    assert list(shown["sigma"].clients.values()).count(None) == 2
    assert "at most 256 random rows" in shown["sigma"].meaning
    assert "1 of the 3 clients" in shown["sigma"].meaning


def test_a_run_reports_similarity_and_the_score_before_tuning_of_the_selected_round():
    random, owner = np.random.default_rng(0), np.arange(120) % 3
    x = random.normal(size=(120, 2))
    data = tailorfed.load({"x": x, "y": x.sum(axis=1) + (owner == 2) * 3.0 + random.normal(size=120), "client": owner})
    options = {"model": "linear", "rounds": 5, "lr": 0.3, "baselines": False, "quiet": True, "executor": "reference"}
    result = tailorfed.run(data, FedML(adapt_steps=0), **options)
    own = result.results["methods"]["fedml"]
    assert own["selected_round"] < 5  # or the last round's model would pass
    for key in ("pooled", "mean", "worst_tenth"):
        assert own["before_tuning"]["test"][key] == pytest.approx(own["test"][key], rel=1e-5)

    federation = data.prepare(0)
    train, schema, predicted = federation.train, federation.schema, result.model("0")(torch.tensor(federation.train.x))
    errors = (predicted.detach().numpy().ravel() - schema.target_mean) / schema.target_scale - train.y
    gradients = 2 * np.c_[train.x, np.ones(len(train))] * errors[:, None]
    deltas = [np.linalg.norm(gradients[train.of(client)].mean(axis=0) - gradients.mean(axis=0)) for client in range(3)]
    assert_near(list(own["shown"]["delta"]["clients"].values()), deltas, 1e-4)
    page = (result.path / "report.html").read_text(encoding="utf-8")
    assert "fedml: sigma" in page
    assert "before each client fine-tunes" in page
