"""PerFit's learning, personalization and pruning. Offloading has tests of its own."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest
import torch
from methods.oracles import assert_same, batches, fit, flat, labelled, loaded, network, scored, with_public
from torch import nn

import tailorfed
from tailorfed.check.simulation import simulate
from tailorfed.core.planning.profiles import Profile
from tailorfed.core.tensors.keys import generator, seeded_torch
from tailorfed.core.tensors.weights import Weights
from tailorfed.methods import Ditto, FedAvg, FedAvgFT, HierFAVG, PerFedAvg, PerFit
from tailorfed.methods.offloading.per_device import per_device
from tailorfed.models.build import build_architecture
from tailorfed.models.pruning import removable_units, unit_mask, without_pruned_units

ROUNDS = (None, None)
SCENARIO = with_public(labelled())


@pytest.mark.parametrize(
    ("way", "alone"),
    [("transfer", FedAvgFT()), ("meta", PerFedAvg()), ("multi-task", Ditto()), ("none", FedAvg())],
    ids=["transfer", "meta", "multi-task", "none"],
)
def test_with_one_edge_round_a_way_that_all_choose_is_the_method_of_that_name(way, alone):
    method = PerFit(personalize_by=way, edge_rounds=1, offload="none; a:body.1; b:everything")
    assert_same(scored(method, SCENARIO, ROUNDS), scored(alone, SCENARIO, ROUNDS))


def test_it_learns_as_hierfavg_and_each_device_personalizes_in_its_own_way():
    mixed = scored(PerFit(personalize_by="none; a:transfer-head; b:multi-task"), SCENARIO, [None])
    shared = scored(HierFAVG(), SCENARIO, [None])["c"]
    assert_same(mixed["c"], shared)
    assert_same(mixed["a"].without(["head.weight", "head.bias"]), shared.without(["head.weight", "head.bias"]))
    assert (mixed["a"]["head.weight"] - shared["head.weight"]).abs().max() > 1e-3
    assert_same(mixed["b"], scored(PerFit(personalize_by="multi-task"), SCENARIO, [None])["b"])


def test_distillation_fits_the_shared_models_outputs_and_then_the_devices_rows():
    scenario, method = with_public(labelled(network(norm=False))), PerFit(personalize_by="distill", edge_rounds=1)
    (module,), training = scenario.models, scenario.training
    teacher = loaded(module, scored(FedAvg(), scenario, [None])["a"])
    student = loaded(module, fit(loaded(module), batches(scenario, "a", 1), training))  # round 1 had nothing to teach
    x = torch.tensor(scenario.public[0][generator(0, "distill", 2).permutation(11)])
    lessons = batches(scenario, "a", 2, rows=(x, teacher(x).detach()), epochs=1)
    fit(student, lessons, training, lambda module, x, taught: (module(x) - taught).abs().mean())
    assert_same(dict(scored(method, scenario, ROUNDS)["a"]), dict(fit(student, batches(scenario, "a", 2), training)))
    assert method.needs_public and not PerFit().needs_public


def test_the_reference_executor_really_splits_and_the_fast_one_is_timed_alike():
    module, came_from = network(norm=False), set()
    module.head.register_forward_pre_hook(lambda _, inputs: came_from.add(type(inputs[0].grad_fn).__name__))
    slow = replace(labelled(module, sizes=(6,)), profiles=(Profile(gflops=1e-6, latency_ms=0),))

    def timed(offload, way="transfer", executor="reference"):
        method = PerFit(offload=offload, personalize_by=way, edge_rounds=1)
        with simulate(method, replace(slow, executor=executor)) as sim:
            sim.train(None)
            return sim.population.clock.totals

    alone = timed("none")
    assert came_from == {"NoneType", "TanhBackward0"}
    split = timed("body")
    assert len(came_from) == 3  # the head was given activations that had lost their history
    # The head's 18 weights and, for each of 6 rows, 5 activations and 3 slopes; all in float64.
    assert split.bytes_down - alone.bytes_down == 8 * (18 + 6 * (5 + 3))
    assert split.seconds == pytest.approx(alone.seconds * 20 / 35, rel=0.1)  # 4 x 5 of the 4 x 5 + 5 x 3 products
    assert timed("body", executor="stacked").dump() == split.dump()
    assert timed("everything").seconds < 0.1 * alone.seconds
    assert timed("everything", "multi-task").seconds > alone.seconds  # the private model still trains at home


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_pruning_zeroes_the_smallest_weights_and_they_stay_zero(optimizer):
    scenario = labelled(network(norm=False), optimizer=optimizer, weight_decay=0.01)
    whole = scored(PerFit(), scenario, [None])
    pruned = scored(PerFit(prune="0.4; c:0", prune_by="weights", prune_epochs=2), scenario, [None])
    assert_same(pruned["c"], whole["c"], 0)
    module = loaded(scenario.models[0], whole["a"])
    for weight in (module.body[0].weight, module.head.weight):
        kept = weight.abs() > weight.abs().flatten().kthvalue(round(0.4 * weight.numel())).values
        weight.data *= kept
        weight.register_hook(lambda slope, kept=kept: slope * kept)
    expected = fit(module, batches(scenario, "a", 2, epochs=2, stream="prune"), scenario.training)
    assert_same(dict(pruned["a"]), dict(expected), 1e-8)
    assert np.count_nonzero(flat(pruned["a"]) == 0) == 8 + 6


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_fast_executor_gives_the_references_models_when_devices_differ():
    method = PerFit(personalize_by="distill; a:transfer-head", prune="0.4; b:0", offload="body.2", edge_rounds=1)
    with simulate(method, replace(SCENARIO, executor="auto")) as sim:
        sim.train(*ROUNDS)
        assert_same(sim.models(), scored(method, SCENARIO, ROUNDS), 1e-8)
    assert not sim.executor.fallbacks


class Awkward(nn.Module):
    """Only the units of `inner` can go: a skip connection, a layer norm and a fixed width hold the others."""

    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.outer = nn.Linear(4, 6), nn.Linear(6, 8), nn.Linear(8, 6)
        self.normed, self.fixed, self.head = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        h = self.stem(x)
        h = self.normed(h + self.outer(self.inner(h).sigmoid()))
        return self.head(self.fixed(nn.functional.layer_norm(h, h.shape[1:])).view(len(x), 6))


def convolutional():
    layers = OrderedDict(conv1=nn.Conv2d(2, 4, 3), norm=nn.BatchNorm2d(4), squash=nn.Sigmoid())
    layers |= OrderedDict(conv2=nn.Conv2d(4, 6, 2), pool=nn.MaxPool2d(2), flatten=nn.Flatten())
    return nn.Sequential(OrderedDict(layers, dense=nn.Linear(24, 8), relu=nn.ReLU(), head=nn.Linear(8, 3)))


@pytest.mark.parametrize(
    ("factory", "shape", "widths"),
    [(Awkward, (4,), {"inner": 4}), (convolutional, (2, 7, 7), {"conv1": 2, "conv2": 3, "dense": 4})],
    ids=["awkward", "convolutional"],
)
def test_removing_masked_units_leaves_the_outputs_as_they_were(factory, shape, widths):
    with seeded_torch(0):
        x = torch.randn(20, *shape)
    model = build_architecture(factory, x[:3], 3, seed=0)
    params = model.initial.only(model.trainable)
    masked = model.module(params * unit_mask(params, removable_units(model), 0.5))
    small = without_pruned_units(masked, x[:3])
    assert {units.layer: len(small.get_submodule(units.layer).weight) for units in removable_units(model)} == widths
    torch.testing.assert_close(small(x), masked(x))


def test_the_units_that_go_are_those_with_the_least_weight_in_and_out():
    model = build_architecture("mlp:3", torch.eye(3, 2), 1, seed=0)
    into, out = torch.tensor([[3.0, 4], [1, 0], [0, 2]]), torch.tensor([[0.1, 1, -1]])
    mask = unit_mask(Weights({"dense1.weight": into, "head.weight": out}), removable_units(model), 1 / 3)
    assert mask["head.weight"].tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_pruned_model_is_handed_out_smaller_and_predicts_as_it_was_scored(task, tmp_path):
    x = np.random.default_rng(0).normal(size=(80, 30)).astype(np.float32)
    y = (x[:, 0] > 0).astype(int) if task == "classification" else 5 + 3 * x[:, 0]
    data = tailorfed.load({"a": (x[:40], y[:40]), "b": (x[40:], y[40:])})
    options = {"rounds": 1, "baselines": False, "executor": "reference", "quiet": True}
    result = tailorfed.run(data, PerFit(prune="a:0.75"), model="mlp:200,40", **options)
    outputs = 2 if task == "classification" else 1
    counts = [sum(p.numel() for p in result.model(client).parameters()) for client in "ab"]
    assert counts == [31 * 50 + 51 * 10 + 11 * outputs, 31 * 200 + 201 * 40 + 41 * outputs]
    small, dense = result.model("a")(result.encode(x)).detach(), result.predict(x, client="a")
    answers = (small.softmax(1)[:, 1], dense["p_1"]) if task == "classification" else (small[:, 0], dense["prediction"])
    np.testing.assert_allclose(*answers, atol=1e-5)
    if task == "classification":
        pruned, whole = (result.export(client, tmp_path / f"{client}.pt2").stat().st_size for client in "ab")
        assert whole - pruned == pytest.approx(4 * (counts[1] - counts[0]), rel=0.05)


def test_a_devices_own_name_wins_over_patterns_and_the_first_pattern_over_later_ones():
    choices = per_device("x", " w*:first ; *:second; w[1]:own; usual; a:b:c", "default")
    assert [choices.of(name) for name in ("w[1]", "w2", "v", "a:b")] == ["own", "first", "second", "c"]
    assert per_device("x", "a:1", "default").of("b") == "default"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"personalize_by": "a:augmentation"}, "Did you mean .augment"),
        ({"personalize_by": "tranfser"}, "Did you mean 'transfer'"),
        ({"personalize_by": "meta; none"}, "one usual value"),
        ({"offload": "a:none; a:auto"}, "each exception once"),
        ({"offload": ":none"}, "semicolons"),
        ({"offload": "none;"}, "semicolons"),
        ({"prune": 1}, "from 0 to below 1"),
        ({"prune": "0; a:nan"}, "from 0 to below 1"),
        ({"prune": 0.5}, "no hidden units"),
        ({"offload": "alise:none"}, "names 'alise', which is no client. Did you mean 'alice'"),
        ({"prune": "watch-*:0"}, "which is no client"),
    ],
    ids=str,
)
def test_bad_settings_are_refused_before_training(settings, message, tmp_path):
    rows = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    with pytest.raises(tailorfed.InputError, match=message):
        tailorfed.run(tailorfed.load({"alice": rows}), PerFit(**settings), model="linear", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
