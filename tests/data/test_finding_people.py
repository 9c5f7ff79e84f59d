"""The person's column is found from what the table holds, and a predictor with many values is no person."""

import numpy as np
import pandas as pd
import pytest
from data.made_up_tables import ID_FORMS, PREDICTORS, TRAITS, predictor, visits

from tailorfed.data.load_table import read_table
from tailorfed.data.options import parse_options
from tailorfed.errors import InputError


def read(table, **options):
    return read_table(table, parse_options(client="site", target="y", **options))


def found(table, **options):
    try:
        return read(table, **options).group_column
    except InputError as error:
        assert "--group none" in str(error)
        return "asks"


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("form", "traits"), list(zip(ID_FORMS, (*TRAITS, "sex age"), strict=True)))
def test_people_are_found_under_a_name_that_tells_nothing(random, form, traits):
    table = visits(random, form=form, traits=traits, shuffled=form != "restarting")
    own = read(table)
    assert own.group_column == "k"
    assert "k" not in own.features
    assert np.array_equal(own.people, table.groupby(["site", "k"], sort=False).ngroup())


@pytest.mark.parametrize("kind", PREDICTORS)
def test_a_predictor_with_many_values_stays_an_input(random, kind):
    own = read(predictor(random, kind, rows=900, values=30))
    assert own.group_column is None
    assert "k" in own.features


@pytest.mark.long
def test_many_tables_of_people():
    missed = []
    for number, (form, traits, each, shuffled, sites) in enumerate(
        (form, traits, each, shuffled, sites)
        for form in ID_FORMS
        for traits in TRAITS
        for each in ((1, 2), (1, 8), (12, 12))
        for shuffled in (False, True)
        for sites in (1, 3)
    ):
        shape = {"form": form, "traits": traits, "each": each, "shuffled": shuffled, "sites": sites}
        if (column := found(visits(np.random.default_rng(number), **shape))) != "k":
            missed.append((column, shape))
    assert missed == []


@pytest.mark.long
def test_many_tables_of_predictors():
    mistaken = []
    for number, (kind, values, numeric, skewed, shuffled, sites) in enumerate(
        (kind, values, numeric, skewed, shuffled, sites)
        for kind in PREDICTORS
        for values in (15, 60)
        for numeric in (False, True)
        for skewed in (False, True)
        for shuffled in (False, True)
        for sites in (1, 3)
    ):
        shape = {"values": values, "numeric": numeric, "skewed": skewed, "shuffled": shuffled, "sites": sites}
        if kind == "regions" and not shuffled and sites > 1 and values == 60:
            continue  # sorted, of one site each, with a trait and ten rows: nothing tells them from patients
        if column := found(predictor(np.random.default_rng(number), kind, **shape)):
            mistaken.append((column, kind, shape))
    assert mistaken == []


@pytest.mark.parametrize(
    "name", ["patient_id", "Patientennummer", "ID del paciente", "患者番号", "MRN", "subject#", "id"]
)
def test_a_name_is_enough_where_nothing_stays_the_same(random, name):
    table = visits(random, form="restarting", traits="", shuffled=True)
    assert found(table.rename(columns={"k": name})) == name


@pytest.mark.parametrize(("name", "values"), [("pt", 20), ("dept", 14), ("person", 6), ("uric acid", 9), ("NO", 150)])
def test_a_measurement_that_sounds_like_a_person_is_none(random, name, values):
    table = predictor(random, "bare", values=values, numeric=True, rows=600)
    assert found(table.rename(columns={"k": name})) is None


def test_most_patients_come_once(random):
    table = visits(random, form="long", each=(1, 3), people=600)
    once = table[~table.duplicated("k") | (table.k % 10 == 3)]
    assert found(once) == "k"


def test_the_patient_is_found_beside_a_name_a_stay_and_a_row_number(random):
    table = visits(random, each=(4, 8))
    table["a"] = table.k.map(lambda code: "".join("abcdefghij"[int(own)] for own in code[-4:])[::-1] + "son")
    table["b"] = 5000 + table.groupby([table.k, table.groupby("k").cumcount() // 2]).ngroup()
    table["c"] = 70_000 + np.arange(len(table))
    own = read(table)
    assert own.group_column == "k"
    assert own.not_inputs == ("k", "a")


def test_a_birth_date_tells_people_apart_where_there_is_no_id(random):
    table = visits(random, traits="sex born height").drop(columns="k")
    own = read(table)
    assert (own.group_column, own.time_column) == ("t1", None)
    assert "t1" in own.features


@pytest.mark.parametrize("form", ["code", "restarting"])
def test_an_id_with_many_rows_and_one_label_is_a_person(random, form):
    table = visits(random, form=form, traits="baselines", each=(30, 30), people=36, shuffled=True)
    table["y"] = random.integers(2, size=36)[table.groupby(["site", "k"]).ngroup()]
    assert found(table) == "k"


def test_short_ids_in_no_order_are_known_by_their_labels(random):
    table = visits(random, form="serial", traits="baselines", each=(2, 3), people=180, shuffled=True)
    table = table.assign(y=random.integers(2, size=181)[table.k], k=random.permutation(900)[table.k] + 7)
    assert found(table) == "k"


def test_a_dropped_id_still_groups(random):
    assert found(visits(random), drop="k") == "k"


def test_ids_with_a_letter_among_numbers_are_ids(random):
    table = visits(random, form="serial").astype({"k": str}).replace({"k": {"17": "17a"}})
    assert read(table.rename(columns={"k": "subject"})).people.max() + 1 == 120


def test_rows_without_an_id_are_people_of_their_own_but_for_copies(random):
    table = visits(random)
    table.loc[:9, "k"] = None
    people = read(pd.concat([table, table[:1]], ignore_index=True)).people
    assert len(set(people[:10])) == 10
    assert people[-1] == people[0]


def test_two_kinds_of_people_stop_the_run_with_the_options(random):
    table = visits(random, each=(4, 8), sites=1, shuffled=True)
    other = random.integers(120, size=len(table))
    table["m"], table["u"] = [f"M{own:03d}" for own in other], random.choice(["w", "m"], 120)[other]
    with pytest.raises(InputError, match=r"--group '[km]', --group '[km]', or --group none"):
        read(table)
    assert found(table, group="m") == "m"
    assert found(table, group="none") is None


def test_mistakes_in_the_option(random):
    table = visits(random)
    for name, message in (("kk", "no column 'kk'"), ("site", "both --client and --group"), ("y", "another role")):
        with pytest.raises(InputError, match=message):
            read(table, group=name)
