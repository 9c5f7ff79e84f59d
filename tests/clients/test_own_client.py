"""A method that brings its own client and predictor, as in `stumps.py`."""

from dataclasses import dataclass

import numpy as np
import pytest
import stumps
import torch
from scipy.special import softmax
from shops import shops

import tailorfed
from tailorfed.methods import Record

METHOD = f"{stumps.__file__}:Stumps"
OPTIONS = {"rounds": 8, "eval_every": 8, "baselines": False, "quiet": True}
SHOPS = shops()


def load(target="sales"):
    table = SHOPS.assign(sales=np.where(SHOPS.sales > 100, "high", "low")) if target == "class" else SHOPS
    return tailorfed.load(table, client="shop", target="sales")


def plain_boosting(x, truth, link, rounds):
    """Returns the function that boosting finds on pooled rows, by trying every split."""
    found = []

    def outputs(rows):
        total = np.zeros((len(rows), truth.shape[1]))
        for column, edge, left, right in found:
            total += np.where(rows[:, [column]] > edge, right, left)
        return total

    for round in range(1, rounds + 1):
        errors = truth - link(outputs(x))
        tried = []
        for column in range(x.shape[1]) if round % 2 else {stump[0] for stump in found}:
            for edge in np.linspace(-1.5, 1.5, 7):
                sides = [errors[x[:, column] <= edge], errors[x[:, column] > edge]]
                gain = sum((side.sum(axis=0) ** 2).sum() / (len(side) + 1) for side in sides)
                tried.append((gain, (column, edge, *(0.5 * side.sum(axis=0) / (len(side) + 1) for side in sides))))
        found.append(max(tried, key=lambda pair: pair[0])[1])
    return outputs


@pytest.mark.parametrize("target", ["number", "class"])
def test_stumps_match_plain_numpy_and_open_again(target, tmp_path):
    data = load(target)
    tailorfed.run(data, METHOD, out=tmp_path / "run", **OPTIONS)
    result = tailorfed.open_run(tmp_path / "run")
    federation = data.prepare()
    train, schema = federation.train, federation.schema
    truth = np.eye(2)[train.y] if target == "class" else train.y[:, None].astype(float)
    link = (lambda outputs: softmax(outputs, axis=1)) if target == "class" else (lambda outputs: outputs)
    shared = plain_boosting(train.x, truth, link, rounds=8)
    x = result.encode(SHOPS)
    for client, name in enumerate(federation.clients):
        rows = slice(*train.offsets[client : client + 2])
        errors = truth[rows] - link(shared(train.x[rows]))
        outputs = shared(x.numpy()) + errors.sum(axis=0) / (len(errors) + 10)
        predicted = result.predict(SHOPS, client=name)
        if target == "class":
            np.testing.assert_allclose(predicted[["p_high", "p_low"]], link(outputs), atol=1e-5)
        else:
            outputs = outputs * schema.target_scale + schema.target_mean
            np.testing.assert_allclose(predicted.prediction, outputs[:, 0], rtol=1e-5)
        with torch.no_grad():
            np.testing.assert_allclose(result.model(name)(x), outputs, rtol=1e-4, atol=1e-5)
    assert len(np.unique(predicted.iloc[:, -1])) >= 4


@pytest.mark.long
def test_a_growing_model_resumes_passes_through_edges_and_serves_a_new_client():
    whole = tailorfed.run(load(), METHOD, **OPTIONS)
    begun = tailorfed.run(load(), METHOD, **OPTIONS | {"rounds": 3})
    resumed = tailorfed.resume(begun.path, data=load(), rounds=8, quiet=True)
    assert resumed.predict(SHOPS).equals(whole.predict(SHOPS))

    tiered = tailorfed.run(load(), METHOD, schedule="hierfavg", profiles="equal", **OPTIONS)
    np.testing.assert_allclose(tiered.predict(SHOPS).prediction, whole.predict(SHOPS).prediction, rtol=1e-5)
    assert tiered.results["methods"]["stumps"]["simulated"]["seconds"] > 0

    rows = SHOPS[SHOPS.shop == "east"].drop(columns="shop")
    whole.adapt(rows.assign(sales=rows.sales + 30), client="new", quiet=True)
    lift = whole.predict(rows, client="new").prediction - whole.predict(rows, client="east").prediction
    assert lift.between(20, 35).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dp_epsilon": 1, "dp_level": "row"}, "row-level privacy: .* reads its rows in its own way"),
        ({"fgsm": [0.1]}, "models are no networks"),
        ({"schedule": "hierfavg", "set": {"hierfavg.edge_rounds": 2}}, "different questions do not add up"),
    ],
)
def test_what_would_be_unsound_is_refused(options, cause):
    with pytest.raises(tailorfed.InputError, match=cause):
        tailorfed.run(load(), METHOD, **OPTIONS, **options)


def test_a_fault_in_the_client_stops_only_its_method_and_names_the_place():
    class FaultyClient(stumps.StumpClient):
        def fit_one(self, state, down, c):
            rounds = getattr(state, "rounds", torch.zeros(0))  # a state that grows
            if len(rounds) == 2 and c.client == "west":
                raise ValueError("no luck")
            return Record(rounds=torch.zeros(len(rounds) + 1)), super().fit_one(state, down, c)[1]

    @dataclass(frozen=True)
    class Faulty(stumps.Stumps):
        client_factory = FaultyClient

    methods = tailorfed.run(load(), [Faulty(), METHOD], **OPTIONS).results["methods"]
    assert methods["faulty"]["error"].startswith(
        "faulty stopped in round 3 at client 'west': ValueError: no luck (test_"
    )
    assert methods["stumps"]["status"] == "ok"
