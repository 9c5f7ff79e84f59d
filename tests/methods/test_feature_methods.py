"""MOON, LG-FedAvg, FedPAC and kNN-Per, which all treat a model as a body that makes features and a head."""

import numpy as np
import pytest
import torch
from methods.oracles import (
    assert_near,
    assert_same,
    average,
    batches,
    cross_entropy,
    fit,
    labelled,
    loaded,
    network,
    part,
    plain_fedavg,
    rounds,
    run,
)
from scipy.optimize import minimize
from sklearn.neighbors import KNeighborsClassifier
from torch.nn import functional

import tailorfed
from tailorfed.check.simulation import simulate
from tailorfed.methods import MOON, FedPAC, KNNPer, LGFedAvg


def test_moon_is_a_plain_loop_with_the_papers_contrastive_loss():
    scenario = labelled()
    (module,) = scenario.models
    shared, last = module.state_dict(), {}
    for round, cohort in rounds(scenario):
        for name in cohort:
            others = [loaded(module, weights).eval() for weights in (shared, last.get(name, shared))]

            def loss(model, x, y, others=others):
                z = model.body(x)
                alike = torch.stack([functional.cosine_similarity(z, other.body(x).detach()) for other in others], 1)
                contrast = functional.cross_entropy(alike / 0.4, torch.zeros_like(y))
                return functional.cross_entropy(model.head(z), y) + 2 * contrast

            last[name] = fit(loaded(module, shared), batches(scenario, name, round), scenario.training, loss)
        shared = average(scenario, {name: last[name] for name in cohort})
    assert_same(dict(run(MOON(mu=2, temperature=0.4), scenario)[1].shared), shared)


def test_lg_fedavg_averages_only_the_head():
    scenario = labelled()
    (module,) = scenario.models
    head, own = part(module.state_dict(), "head"), dict.fromkeys(scenario.clients, module.state_dict())
    for round, cohort in rounds(scenario):
        for name in cohort:
            own[name] = fit(loaded(module, own[name] | head), batches(scenario, name, round), scenario.training)
        head = average(scenario, {name: part(own[name], "head") for name in cohort})
    models, server = run(LGFedAvg(), scenario)
    assert server.shared.keys() == head.keys()
    assert_same({name: dict(weights) for name, weights in models.items()}, {name: own[name] | head for name in own})


def best_mix(client, moments, variances):
    def cost(a):
        gap = sum(share * (moments[client] - other) for share, other in zip(a, moments.values(), strict=True))
        return a**2 @ list(variances.values()) + np.square(gap).sum()

    on_simplex = {"bounds": [(0, 1)] * len(moments), "constraints": {"type": "eq", "fun": lambda a: a.sum() - 1}}
    return minimize(cost, np.ones(len(moments)) / len(moments), tol=1e-15, **on_simplex).x


@pytest.mark.usefixtures("any_cell_size")
def test_fedpac_is_a_plain_loop_with_a_general_solver_for_the_mix_of_heads():
    scenario = labelled(network(norm=False))
    (module,), training = scenario.models, scenario.training
    body, centroids = part(module.state_dict(), "body"), {}
    heads = dict.fromkeys(scenario.clients, part(module.state_dict(), "head"))

    def aligned(model, x, y):
        z = model.body(x)
        targets = torch.stack([centroids.get(int(label), row.detach()) for label, row in zip(y, z, strict=True)])
        return cross_entropy(model, x, y) + 2 * functional.mse_loss(z, targets)

    for round, cohort in rounds(scenario):
        ends, moments, variances, features = {}, {}, {}, []
        for name in cohort:
            x, y = map(torch.as_tensor, scenario.clients[name])
            model = loaded(module, body | heads[name])
            z = model.body(x).detach().numpy()
            moments[name] = np.stack([z[y == label].sum(axis=0) for label in range(3)]) / len(y)
            variances[name] = (np.square(z).sum() / len(y) - np.square(moments[name]).sum()) / len(y)
            head_steps = batches(scenario, name, round, epochs=1, stream="head")
            fit(model, head_steps, training, optimizer=torch.optim.SGD(model.head.parameters(), training.lr))
            body_only = torch.optim.SGD(model.body.parameters(), training.lr)
            ends[name] = fit(model, batches(scenario, name, round), training, aligned, body_only)
            features += zip(y.tolist(), model.body(x).detach(), strict=True)
        body = average(scenario, {name: part(ends[name], "body") for name in cohort})
        for label in {label for label, _ in features}:
            centroids[label] = torch.stack([z for other, z in features if other == label]).mean(dim=0)
        for name in cohort:
            mix = dict(zip(cohort, best_mix(name, moments, variances), strict=True))
            heads[name] = {key: sum(mix[other] * ends[other][key] for other in cohort) for key in heads[name]}
    models, server = run(FedPAC(lam=2), scenario)
    assert (server.mix.diagonal() < 0.99).all()
    assert_same({name: dict(models[name]) for name in models}, {name: body | heads[name] for name in heads}, 1e-6)


def test_fedpac_tells_nothing_of_a_class_that_few_people_have():
    scenario = labelled(network(norm=False), sizes=(13, 3))
    scenario.clients["a"] = scenario.clients["a"][0], np.array([0] * 11 + [1, 2])
    _, server = run(FedPAC(), scenario, [None])
    assert server.known.flatten().tolist() == [1, 0, 0]
    assert not server.centroids[1:].any()
    assert server.mix.tolist() == [[1, 0], [0, 1]]


def test_knn_per_mixes_fedavgs_probabilities_with_scikit_learns_neighbours():
    scenario = labelled(sizes=(9, 10, 15))
    model = loaded(scenario.models[0], plain_fedavg(scenario)[-1]).eval()
    with simulate(KNNPer(lam=0.3, k=4, scale=0.5), scenario) as sim:
        sim.train(["a", "b"], ["b", "c"], None)
        outputs = sim.outcome().test_outputs
    test = scenario.federation().test
    expected = []
    for number, (x, y) in enumerate(scenario.clients.values()):
        queries = torch.as_tensor(np.split(test.x, np.cumsum(test.sizes))[number])
        with torch.no_grad():
            knn = KNeighborsClassifier(4, weights=lambda distances: np.exp(-(distances**2) / (0.5 * 5)))
            knn.fit(model.body(torch.as_tensor(x)), y)
            voted = np.zeros((len(queries), 3))
            voted[:, knn.classes_] = knn.predict_proba(model.body(queries))
            expected.append(0.3 * voted + 0.7 * model(queries).softmax(dim=1).numpy())
    assert_near(np.exp(outputs), np.concatenate(expected), 1e-6)


def test_knn_per_trusts_neighbours_where_clients_disagree_and_exports_no_rows(tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 2)).astype("float32")
    clients = {"for": (x[:200], (x[:200, 0] > 0) * 1), "against": (x[200:], (x[200:, 0] < 0) * 1)}
    result = tailorfed.run(
        tailorfed.load(clients), "knn-per", model="linear", rounds=2, baselines=False, out=tmp_path, quiet=True
    )
    assert result.results["methods"]["knn-per"]["test"]["pooled"] > 0.85
    with pytest.raises(tailorfed.InputError, match="holds training rows"):
        result.export("for", tmp_path / "model.pt2")
