"""domain-transform and domain-adapt."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from methods.oracles import assert_near, assert_same, average, batches, fit, labelled, loaded, network, rounds, scored
from torch import nn
from torch.nn import functional

from tailorfed import InputError
from tailorfed.check.simulation import simulate
from tailorfed.core.tensors.keys import seeded_torch
from tailorfed.methods import DomainAdapt, DomainTransform, FedAvg
from tailorfed.methods.input_shift import domain_adapt
from tailorfed.models.build import build_architecture
from tailorfed.models.parts.batch_norm import measured_statistics
from tailorfed.models.parts.input_map import InputMap

SCENARIO = labelled(network(norm=False), sizes=(9, 10, 15))
POOLED = np.concatenate([x for x, _ in SCENARIO.clients.values()])
EXACT = {"eps": 0, "prior_rows": 0}


def mapped(weights, x):
    layer = InputMap(x.shape[1], diagonal=weights["inputs.matrix"].dim() == 1).double()
    layer.load_state_dict({name: weights[f"inputs.{name}"] for name in layer.state_dict()})
    return layer(torch.as_tensor(x)).numpy()


@pytest.mark.parametrize(("covariance", "kept"), [("full", np.array), ("diagonal", np.diag)])
def test_mapped_rows_have_the_pooled_moments(covariance, kept):
    for client, weights in scored(DomainTransform(covariance=covariance, **EXACT), SCENARIO, [None, ["a"]]).items():
        x = mapped(weights, SCENARIO.clients[client][0])
        assert_near(x.mean(0), POOLED.mean(0))
        assert_near(kept(np.cov(x.T, bias=True)), kept(np.cov(POOLED.T, bias=True)))


def test_the_components_are_those_of_all_rows_together():
    axes, mean = np.linalg.svd(POOLED - POOLED.mean(0))[2][:2], POOLED.mean(0)
    whole, two = (scored(DomainTransform(covariance="full", components=k), SCENARIO, [None]) for k in (None, 2))
    for client, (x, _) in SCENARIO.clients.items():
        assert_near(mapped(two[client], x), (mapped(whole[client], x) - mean) @ axes.T @ axes + mean)


def test_after_the_first_round_it_is_fedavg_on_mapped_rows_and_sends_only_weights():
    (module,), sent = SCENARIO.models, []
    with simulate(DomainTransform(), SCENARIO) as sim:
        for _ in range(3):
            sim.train(None)
            sent.append(sim.state.bytes_up)
        models = sim.models()
    shared = module.state_dict()
    for round in (1, 2, 3):
        uploads = {}
        for client, (x, y) in SCENARIO.clients.items():
            rows = (mapped(models[client], x) if round > 1 else x), y
            uploads[client] = fit(loaded(module, shared), batches(SCENARIO, client, round, rows), SCENARIO.training)
        shared = average(SCENARIO, uploads)
    assert_same({name: models["a"][f"model.{name}"] for name in shared}, shared)
    assert sent[0] > sent[1] - sent[0] == 3 * sum(tensor.nbytes for tensor in shared.values())


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_column_that_never_varies_is_left_as_it_is(covariance):
    clients = {name: (np.c_[x[:, :3], np.full(len(x), 7.0)], y) for name, (x, y) in SCENARIO.clients.items()}
    weights = scored(DomainTransform(covariance=covariance, **EXACT), replace(SCENARIO, clients=clients))["c"]
    assert_near(mapped(weights, clients["c"][0] + [0, 0, 0, 1])[:, 3], 8, 1e-3)


@pytest.mark.parametrize("align", ["coral", "mmd"])
def test_features_are_pulled_toward_the_last_rounds_statistics(align):
    scenario = labelled(network(norm=False), sizes=(1, 10, 15))
    (module,), waves = scenario.models, domain_adapt._waves(torch.zeros(0, 5).double(), 0)

    def statistic(h):
        return h.T.cov() if align == "coral" else torch.exp(1j * (h @ waves)).mean(0)

    shared, reference = module.state_dict(), None

    def loss(module, x, y):
        h = module.body(x)
        task = functional.cross_entropy(module.head(h), y)
        if reference is None or (align == "coral" and len(x) == 1):
            return task
        return task + 5 * (statistic(h) - reference).abs().square().mean() / (4 if align == "coral" else 1)

    for round, cohort in rounds(scenario):
        own = {client: loaded(module, shared) for client in cohort}
        shared = average(scenario, {c: fit(own[c], batches(scenario, c, round), scenario.training, loss) for c in own})
        rows = {client: torch.as_tensor(scenario.clients[client][0]) for client in cohort if client != "a"}
        reference = sum(len(x) * statistic(own[c].body(x).detach()) for c, x in rows.items())
        reference = reference / sum(map(len, rows.values()))
    assert_same(dict(scored(DomainAdapt(align=align, eta=5), scenario)["a"]), shared)
    assert_same(dict(scored(DomainAdapt(align=align, eta=0), scenario)["a"]), dict(scored(FedAvg(), scenario)["a"]))


def test_the_random_waves_approach_the_gaussian_kernels():
    points = torch.as_tensor(np.random.default_rng(0).normal(size=(6, 8))) * torch.linspace(0.1, 1, 6)[:, None]
    kernel = sum(torch.exp(-torch.cdist(points, points).square() / (2 * 8 * t)) for t in (1 / 16, 1 / 4, 1, 4)) / 4
    features = [domain_adapt._phi(points, domain_adapt._waves(points, seed)) for seed in range(50)]
    assert_same(sum(phi @ phi.T for phi in features) / 50, kernel, 0.03)


def test_measured_statistics_are_those_of_each_norms_inputs():
    with seeded_torch(0):
        low = [nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Tanh(), nn.Flatten(), nn.Linear(9, 4)]
        module, x = nn.Sequential(*low, nn.BatchNorm1d(4), nn.Linear(4, 2)), 3 + torch.randn(20, 2, 4)
    model = build_architecture(module, x[:3], 2, seed=0)
    measured = model.module(measured_statistics(model, model.initial, x, prior_rows=0))
    for at, axes in ((1, (0, 2)), (5, 0)):
        variance, mean = torch.var_mean(measured[:at](x), dim=axes)
        assert_same((measured[at].running_mean, measured[at].running_var), (mean, variance), 1e-5)


def test_under_batch_norm_only_the_statistics_differ_from_fedavgs():
    scenario = labelled()
    shared = dict(scored(FedAvg(), scenario)["a"])
    for client, weights in scored(DomainAdapt(), scenario).items():
        hidden = torch.as_tensor(scenario.clients[client][0]) @ shared["body.0.weight"].T
        own, old = len(hidden) / (len(hidden) + 16), shared["body.1.running_mean"]
        mean = own * hidden.mean(0) + (1 - own) * old
        second = own * (hidden.var(0) + hidden.mean(0) ** 2) + (1 - own) * (shared["body.1.running_var"] + old**2)
        assert_same(dict(weights), shared | {"body.1.running_mean": mean, "body.1.running_var": second - mean**2})


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: DomainAdapt(eta=1), "no say"),
        (lambda: DomainAdapt(align="mmd"), "this model has none"),
        (DomainAdapt, "needs batch norm"),
        (lambda: DomainTransform(components=5, covariance="full"), "more than the 4"),
        (lambda: DomainTransform(components=2), "needs the full"),
    ],
    ids=["eta", "features", "batch norm", "components", "diagonal"],
)
def test_what_cannot_work_is_refused(make, reason):
    with pytest.raises(InputError, match=reason):
        scored(make(), labelled("linear"))
