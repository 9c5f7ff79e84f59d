import dataclasses

import numpy as np
import pytest
from sklearn.linear_model import Ridge as ReferenceRidge

import tailorfed
from tailorfed.diagnosis.client.client import Client
from tailorfed.diagnosis.client.predictions import ridge_predictions, unit_scores
from tailorfed.diagnosis.client.sums import group_sums
from tailorfed.diagnosis.messages import Products, Ridge
from tailorfed.diagnosis.server.evidence import Evidence, Tails


def values_in(reply):
    if dataclasses.is_dataclass(reply):
        return sum(values_in(getattr(reply, field.name)) for field in dataclasses.fields(reply))
    return np.size(reply)


def test_replies_do_not_grow_with_the_rows(monkeypatch):
    sizes = {}

    def recording(name, method):
        def call(*arguments, **options):
            reply = method(*arguments, **options)
            sizes[name] = max(sizes.get(name, 0), values_in(reply))
            return reply

        return call

    public = {name: method for name, method in vars(Client).items() if not name.startswith("_")}
    for name, method in public.items():
        monkeypatch.setattr(Client, name, recording(name, method))
    seen = []
    for rows in (400, 600):
        for options in ({"task": "regression"}, {"form": "images"}):
            tailorfed.diagnose(tailorfed.scenario("both", "both", clients=4, rows=rows, **options).load())
        seen.append(dict(sizes))
        sizes.clear()
    assert seen[0].keys() == public.keys()
    assert seen[0] == seen[1]


def test_left_out_predictions_are_those_of_refitting():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((20, 4)), rng.standard_normal((20, 2))
    terms = np.c_[np.ones(20), x]
    found = ridge_predictions(Ridge.fit(Products(terms.T @ terms, terms.T @ y), 2.0), terms, y, [3, 5])
    for width, predictions in zip((2, 4), found, strict=True):
        for row in (0, 7):
            model = ReferenceRidge(2.0).fit(np.delete(x[:, :width], row, axis=0), np.delete(y, row, axis=0))
            assert predictions[row] == pytest.approx(model.predict(x[[row], :width])[0], abs=1e-4)


def test_a_row_does_not_vouch_for_its_own_unit():
    z = np.random.default_rng(0).standard_normal((400, 200))
    unit = np.arange(400) % 4
    (scores,) = unit_scores(z, unit, group_sums(z, unit, 4), [200])
    assert np.mean(scores.argmax(axis=1) == unit) == pytest.approx(0.25, abs=0.08)


def test_one_odd_row_in_a_small_unit_is_not_many_findings():
    """Nine rows with heavy tails, of which one lifts all 128 features by two or three standard errors."""
    ones = np.ones((1, 1, 128))
    tails = Tails(12 * ones[0, 0], 0 * ones[0, 0], [(slice(None), 3.0)])
    units = np.ones((1, 1, 1))
    evidence = Evidence(8 * ones, 9 * ones, 9 * units, units, 9 * units[0], ones[0, 0], tails, units)
    assert evidence.unit_p_values().item() > 1e-4
