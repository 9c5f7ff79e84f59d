"""Rows of one person or record stay together although no column names it."""

import numpy as np
import pandas as pd
import pytest
from data.made_up_tables import PREDICTORS, predictor, visits
from sklearn.ensemble import RandomForestClassifier

import tailorfed


def prepare(table, **options):
    return tailorfed.load(table, client="site", target="y", **options).prepare()


def by_a_forest(federation):
    model = RandomForestClassifier(30, random_state=0).fit(federation.train.x, federation.train.y)
    return model.score(federation.test.x, federation.test.y)


def patients(random, sites):
    table = visits(random, traits="sex age height", each=(6, 10), people=180, sites=sites, shuffled=True)
    return table.assign(y=random.integers(2, size=180)[pd.factorize(table.k)[0]]).drop(columns="k")


def thrice(random, sites):
    table = pd.DataFrame(random.normal(size=(300, 4)).round(3), columns=list("abcd"))
    table = table.assign(site=np.arange(300) % sites, y=random.integers(2, size=300))
    return pd.concat([table] * 3, ignore_index=True)


def jittered(random, sites):
    table = thrice(random, sites)
    table[list("abcd")] += random.normal(0, 0.01, (900, 4))
    return table


def in_batches(random, sites):
    return thrice(random, sites).assign(batch=np.repeat([1, 2, 3], 300))


@pytest.mark.parametrize("sites", [1, 3])
@pytest.mark.parametrize("make", [patients, jittered, in_batches])
def test_coin_flips_cannot_be_learned(make, sites):
    table = make(np.random.default_rng(0), sites)
    federation = prepare(table)
    assert by_a_forest(federation) < 0.65
    assert "new people or records" in federation.split.meaning
    assert not any("copies" in note for note in federation.notes)
    assert by_a_forest(prepare(table, group="none")) > 0.7


@pytest.mark.parametrize("kind", PREDICTORS)
def test_the_rows_of_a_predictors_value_are_no_group(kind):
    sites = 3 if kind == "catalogue" else 1  # at one site, the run asks
    federation = prepare(predictor(np.random.default_rng(0), kind, rows=600 * sites, values=40, sites=sites))
    assert "new rows" in federation.split.meaning


@pytest.mark.parametrize("rows", [100, 1000])
def test_neighbours_along_a_curve_are_no_group(rows):
    along = np.random.default_rng(0).random(rows)
    table = pd.DataFrame({"site": 0, "a": along, "b": np.sin(6 * along), "c": along**2, "y": np.cos(9 * along)})
    assert prepare(table, accept="all").train.people is None
