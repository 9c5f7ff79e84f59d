"""No method uploads a figure of fewer than 5 people."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from methods.oracles import labelled, run

import tailorfed
from tailorfed.check.simulation import simulate
from tailorfed.core.contract.people import are_enough
from tailorfed.methods import FD, DomainAdapt, FedHealth, FedProto, Mocha


def test_people_are_counted_and_not_rows():
    marks = np.arange(40)[:, None] < np.array([4, 5, 16, 17])
    assert are_enough(marks, None).tolist() == [False, True, True, True]
    assert are_enough(marks, np.arange(40) // 4).tolist() == [False, False, False, True]
    assert are_enough(marks, np.zeros(40, int)).tolist() == [False, True, True, True]


def one_client(*rows_by_class):
    scenario = labelled(sizes=(sum(rows_by_class),))
    return replace(scenario, clients={"a": (scenario.clients["a"][0], np.repeat(range(3), rows_by_class))})


@pytest.mark.parametrize(("method", "table"), [(FD(), "total"), (FedProto(), "prototypes")])
def test_nothing_is_sent_of_a_rare_class(method, table):
    _, server = run(method, one_client(5, 4, 1), [None])
    assert getattr(server, table).abs().sum(dim=1).gt(0).tolist() == [True, False, False]


@pytest.mark.parametrize(("method", "field"), [(FedHealth(), "source"), (DomainAdapt(align="coral"), "reference")])
def test_a_tiny_client_sends_no_covariance(method, field):
    told = [getattr(run(method, one_client(2, 2, last), [None])[1], field).value.any() for last in (0, 1)]
    assert told == [False, True]


def test_no_upload_of_mocha_is_made_of_a_few_rows():
    moved, before = [], 0
    with simulate(Mocha(lam=0.3), labelled(sizes=(30,))) as sim:
        for round in range(1, 21):
            sim.train(None)
            now = sim.checkpoint.get(0, round).a.numpy().copy()
            moved += (now != before).sum(axis=0).tolist()
            before = now
    assert min(moved) == 0 and min(count for count in moved if count) >= 5


@pytest.mark.parametrize(("people", "is_learned"), [(4, False), (5, True)])
def test_an_upload_that_no_sum_hides_leaves_out_an_input_that_few_people_set(people, is_learned):
    """Both sites together have enough people for the column to be an input."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["x", "y"])
    frame = frame.assign(site=np.arange(80) // 40, split=np.tile(["train"] * 30 + ["val", "test"] * 5, 2))
    found = []
    for first in (0, 10):
        is_set = np.isin(np.arange(80) % 40, first + np.arange(people))
        data = tailorfed.load(frame.assign(rare=is_set * 1), client="site", target="y", split_column="split")
        result = tailorfed.run(data, "mocha", rounds=2, baselines=False, quiet=True)
        found.append(result.predict(frame.assign(rare=0)).prediction)
    assert np.allclose(*found) != is_learned
