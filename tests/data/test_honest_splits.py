"""No split or fold tests a model on a person, a row or a time that it has learned."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_teams import assert_as_simulated, saved
from sklearn.neighbors import KNeighborsClassifier

import tailorfed
from tailorfed.clients.client_data import to_client_data
from tailorfed.data.split.choice import split_examples
from tailorfed.experiment.planning.holding_out import few_rows
from tailorfed.experiment.planning.public_rows import set_aside
from tailorfed.methods.alone.folds import Folds


def patients(people=160, visits=8, seed=0):
    """Each one's label is a coin flip, and the measurements give the patient away."""
    random = np.random.default_rng(seed)
    who = np.arange(people).repeat(visits)
    measured = random.normal(size=(people, 4))[who] + random.normal(0, 0.02, (len(who), 4))
    table = pd.DataFrame(measured.round(3), columns=list("abcd"))
    ids = [f"P{own // 4:03d}" for own in who]  # they restart at each site
    return table.assign(site=who % 4, patient_id=ids, y=random.integers(2, size=people)[who])


def load(table, **options):
    return tailorfed.load(table, client="site", target="y", **options)


def memorized(federation):
    """The accuracy of looking up the nearest training row."""
    train, test = federation.train, federation.test
    return KNeighborsClassifier(1).fit(train.x, train.y).score(test.x, test.y)


def numbered(people, client=None, **arrays):
    """x holds the row's number and its person's."""
    rows = np.arange(len(people))
    given = {"x": np.column_stack([rows, people]), "y": rows % 2, "who": people, **arrays}
    return given if client is None else given | {"client": client}


def people_in(x):
    return set(np.asarray(x)[:, 1].astype(int).tolist())


@pytest.mark.parametrize("options", [{}, {"drop": "patient_id"}, {"group": "patient_id"}])
def test_coin_flips_of_repeated_patients_cannot_be_predicted(options):
    federation = load(patients(400, 4), **options).prepare()
    assert federation.split.group == "patient_id"
    assert 0.35 < memorized(federation) < 0.65
    assert "patient_id" not in [column.name for column in federation.schema.inputs.columns]


def test_group_none_tests_on_the_same_people():
    assert memorized(load(patients(), group="none").prepare()) > 0.99


@pytest.mark.parametrize("form", ["table", "numbered table", "arrays", "across clients", "partition"])
def test_coin_flips_of_copies_cannot_be_predicted(form):
    table = pd.concat([patients(400, 1).drop(columns="patient_id")] * 3).sample(frac=1, random_state=0)
    if form == "arrays":
        data = tailorfed.load({"x": table[list("abcd")].to_numpy(), "y": table.y.values, "client": table.site.values})
    elif form == "partition":
        data = tailorfed.load(table.drop(columns="site"), target="y", partition="iid", clients=4)
    elif form == "across clients":
        data = load(table.assign(site=np.arange(1200) % 4))
    else:
        data = load(table.assign(row=np.arange(1200)) if form == "numbered table" else table)
    assert 0.35 < memorized(data.prepare()) < 0.65


def test_rows_that_agree_by_chance_are_no_copies():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(3, size=(2000, 4)), columns=["site", "a", "b", "y"])
    assert load(table).prepare().test.people is None


def test_a_run_says_what_its_score_stands_for(cli, tmp_path):
    patients().to_csv(tmp_path / "visits.csv", index=False)
    done = cli(
        *[
            "run",
            "visits.csv",
            "--client",
            "site",
            "--target",
            "y",
            "--method",
            "fedavg",
            "--rounds",
            "8",
            "--out",
            "run",
        ]
    )
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert results["data"]["split"] == {"group": "patient_id", "time": None}
    assert results["methods"]["local"]["test"]["pooled"] < 0.75
    assert "new people (by 'patient_id')" in " ".join(done.stdout.split())
    assert "new people" in (tmp_path / "run" / "report.html").read_text()


def test_a_drifting_series_is_tested_on_its_future():
    """Between its neighbours a random walk is known, and ahead of them it is not."""
    random = np.random.default_rng(0)
    hours = pd.date_range("2024-01-01", periods=1000, freq="h")
    table = pd.DataFrame({"site": "a", "date": hours, "x": random.normal(size=1000), "y": np.arange(1000.0)})
    federation = load(table.sample(frac=1, random_state=0), accept="all").prepare()
    assert federation.train.y.max() < federation.val.y.min() < federation.val.y.max() < federation.test.y.min()
    assert [len(federation.train), len(federation.val), len(federation.test)] == [650, 150, 200]


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    visits=st.lists(st.integers(1, 9), min_size=12, max_size=50),
    spread=st.sampled_from([None, 1, 30, 1000]),
    seed=st.integers(0, 1000),
)
def test_people_stay_whole_and_test_rows_come_later(visits, spread, seed):
    random, people = np.random.default_rng(seed), np.arange(len(visits)).repeat(visits)
    day = random.integers(300, size=len(visits))[people] + random.integers(spread or 1, size=len(people))
    arrays = numbered(people, people % 2, day=day)
    federation = tailorfed.load(arrays, group="who", time=spread and "day").prepare(seed)
    train, val, test = federation.train, federation.val, federation.test
    assert not people_in(train.x) & people_in(val.x)
    assert not (people_in(train.x) | people_in(val.x)) & people_in(test.x)
    assert (train.sizes > 0).all()
    assert (test.sizes > 0).all()
    for client in (0, 1) if spread else ():
        known, tested = (day[part.x[part.of(client), 0].astype(int)] for part in (train, test))
        assert known.max() < tested.min()
    if not spread:
        assert len(train) + len(val) + len(test) == len(people)


def test_new_patients_in_later_months():
    table = patients()
    start = np.random.default_rng(0).integers(700, size=160).repeat(8)
    table["visit"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(start + np.tile(np.arange(8), 160) * 5, "D")
    federation = load(table).prepare()
    assert (federation.split.group, federation.split.time) == ("patient_id", "visit")
    assert "new people (by 'patient_id') in later months (by 'visit')" in federation.split.meaning
    assert len(federation.train) + len(federation.val) + len(federation.test) > 0.95 * len(table)


@pytest.fixture(scope="module")
def grouped():
    people = np.random.default_rng(0).permutation(np.arange(90).repeat(np.arange(90) % 5 + 1))
    return tailorfed.load(numbered(people, people % 3), group="who")


@pytest.mark.parametrize("in_order", [False, True])
def test_the_folds_of_auto_keep_people_whole(grouped, in_order):
    federation = grouped.prepare()
    lanes = Folds(to_client_data(federation, None), 5, 0, in_order).lanes
    for client in range(3):
        everyone, held_out = people_in(lanes.train.of(6 * client).x), []
        for lane in range(6 * client + 1, 6 * client + 6):
            learned, tested = people_in(lanes.train.of(lane).x), people_in(lanes.val.of(lane).x)
            assert tested
            assert learned == everyone - tested
            held_out += tested
        assert sorted(held_out) == sorted(everyone)


def test_public_rows_are_whole_people(grouped):
    federation, (x, _) = set_aside(grouped.prepare(), 0)
    assert len(x)
    assert not people_in(x) & people_in(federation.train.x)


def test_a_new_client_is_scored_on_everyone_whom_it_did_not_learn_from(grouped):
    newcomers = grouped.prepare(0, ["1"]).newcomers
    everyone = set(range(1, 90, 3))
    assert len(few_rows(newcomers, 0, 0).test) == sum(own % 5 + 1 for own in everyone)
    given = few_rows(newcomers, 7, 0)
    assert len(given.train) == 7
    assert people_in(given.test.x) == everyone - people_in(given.train.x)


def test_a_partition_deals_whole_people():
    people = np.arange(60).repeat(4)
    federation = tailorfed.load(numbered(people), group="who", partition="iid", clients=3).prepare()
    parts = (federation.train, federation.val, federation.test)
    assert sum(len(people_in(part.x[part.of(client)])) for part in parts for client in range(3)) == 60


def test_marks_that_divide_a_person_are_followed_with_a_warning():
    table = patients(40).assign(part=(["train"] * 6 + ["test"] * 2) * 40)
    federation = load(table, split_column="part").prepare()
    assert federation.split.group is None
    assert any("80 of the test rows are of people" in warning for warning in federation.warnings)


@pytest.mark.parametrize("has", ["people", "dates", "both", "copies", "lookalikes"])
def test_members_draw_the_split_of_a_simulation(tmp_path, has):
    table = patients(*((360, 1) if has in ("copies", "lookalikes") else (90, 4)))
    table = table.sample(frac=1, random_state=0).query("site < 2")
    if has == "lookalikes":
        table = pd.concat([table.drop(columns="patient_id").assign(batch=batch) for batch in (1, 2)])
    if has in ("dates", "both"):
        table["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.index * 37 % 700, "D")
    if has in ("dates", "copies"):
        table = table.drop(columns="patient_id").loc[table.index.repeat(1 + (has == "copies"))]
    sources = saved(tmp_path, {f"s{site}": rows.drop(columns="site") for site, rows in table.groupby("site")})
    split = assert_as_simulated(tmp_path, sources, target="y")[1].split
    assert (bool(split.group), bool(split.time)) == (has in ("people", "both"), has in ("dates", "both"))


@pytest.mark.parametrize(
    ("options", "tested"),
    [
        ({"client": "site"}, [9, 24, 2, 35, 4, 5, 7, 31]),
        ({"partition": "iid", "clients": 2}, [7, 25, 30, 36, 0, 20, 31, 37]),
    ],
)
def test_a_run_of_the_first_edition_keeps_its_columns_and_its_split(options, tested):
    """The rows are those that the first release tested on."""
    table = patients(20, 2).assign(seen=pd.date_range("2020-01-01", periods=40))
    data = tailorfed.load(table, target="y", **options)
    earlier = data.in_edition_of(data.options.as_stored({}))
    drawn = split_examples(earlier._examples, earlier._owners, earlier.options, 0)
    assert drawn.parts[2][0].tolist() == tested
    assert "patient_id" in earlier._examples.features.table.features


def rare(rows):
    return {"x": np.arange(rows), "y": np.random.default_rng(0).random(rows) < 0.05, "client": np.zeros(rows, int)}


def test_a_rare_outcome_is_spread_over_the_splits():
    data, cases = tailorfed.load(rare(400)), rare(400)["y"].sum()
    for seed in range(20):
        federation = data.prepare(seed)
        assert abs(federation.test.y.sum() - 0.2 * cases) < 1.1
        assert abs(federation.val.y.sum() - 0.15 * cases) < 1.1


def test_appended_rows_leave_the_test_rows_in_place():
    before, after = (tailorfed.load(rare(rows)).prepare() for rows in (2000, 2400))
    tested = set(before.test.x[:, 0])
    assert len(tested & set(after.test.x[:, 0])) > 0.95 * len(tested)
    assert not tested & set(after.train.x[:, 0])


def test_one_torch_dataset_is_divided():
    dataset = torch.utils.data.Subset(
        torch.utils.data.TensorDataset(torch.randn(90, 3), torch.arange(90) % 2), range(80)
    )
    data = tailorfed.load(dataset, partition="iid", clients=4)
    assert (len(data), len(data.clients)) == (80, 4)


def test_adapt_cannot_predict_coin_flips_of_repeated_patients():
    run = tailorfed.run(load(patients(40, 4)), "local", baselines=False, rounds=1, lr=0.1, quiet=True)
    rows = patients(30, 8, seed=1).assign(site="new", patient_id=np.arange(30).repeat(8))
    assert run.adapt(rows, client="new", quiet=True)["estimate"]["score"] < 0.75


def test_diagnose_counts_people():
    """The sites draw their patients alike, and each patient's rows agree."""
    table = patients(60, 20)
    assert tailorfed.diagnose(load(table, group="none")).across_clients["inputs"]
    assert not any(tailorfed.diagnose(load(table)).across_clients.values())


def test_adapt_is_judged_on_later_rows():
    """The rule turns over in the last third, which only a fold that has seen it can know."""
    x, day = np.random.default_rng(0).normal(size=240), np.arange(240)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "h")
    table = pd.DataFrame({"site": "a", "date": dates, "x": x, "late": day >= 160, "y": (x > 0) ^ (day >= 160)})
    data = load(table.assign(site=day % 2, late=day % 3 == 0))
    run = tailorfed.run(data, "local", baselines=False, rounds=1, lr=0.3, quiet=True)
    rows = table.sample(frac=1, random_state=0).assign(site="new")
    assert run.adapt(rows, client="new", quiet=True)["estimate"]["score"] < 0.4


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_stream_names_no_person_and_no_rare_class(tmp_path, is_on_disk):
    table = patients(80, 10).assign(t=np.arange(800), y=lambda own: np.where(own.a > own.b, "ill", "well"), note=None)
    table.loc[700:702, "y"] = "a rare disease"
    table.loc[0, "note"] = "a private remark"
    table.to_csv(tmp_path / "rows.csv", index=False)
    source = tmp_path / "rows.csv" if is_on_disk else table
    options = {"client": "site", "target": "y", "time": "t", "warm_up": 150, "baselines": False, "quiet": True}
    tailorfed.stream(source, "fedavg", model="linear", out=tmp_path / "run", **options)
    stored = (tmp_path / "run" / "run.json").read_text() + (tmp_path / "run" / "results.json").read_text()
    assert [word for word in ("p001", "rare disease", "private remark") if word in stored.lower()] == []
    assert tailorfed.resume(tmp_path / "run", data=None if is_on_disk else table, quiet=True).results["methods"]
