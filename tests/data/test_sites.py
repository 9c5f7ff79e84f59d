"""Members who each hold one file end with what the simulator gets from a folder of the same files."""

import copy
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up_teams import SEED, assert_as_simulated, differences, join, leaves, read_sites, saved, surveyed, visits
from PIL import Image
from pydantic import ValidationError

from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.options import DataOptions
from tailorfed.data.sites import Profile, SiteData, Survey
from tailorfed.errors import InputError

HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"


@pytest.mark.parametrize(("target", "classes"), [("num>0", "01"), ("num", "01234")])
def test_heart_disease(shared_data, target, classes):
    folder = shared_data / "heart-disease"
    sources = {path.stem: path for path in sorted(folder.glob("*.data"), reverse=True)}
    _, agreement = assert_as_simulated(folder, sources, names=HEART, target=target)
    assert agreement.schema.classes == tuple(classes)


@pytest.mark.parametrize(
    ("file", "client", "target", "clients"),
    [
        ("contraception/Contraception.csv", "district", "use", 8),
        ("parkinsons-telemonitoring/parkinsons_updrs.data", "subject#", "total_UPDRS", 3),
    ],
)
def test_published_tables(shared_data, tmp_path, file, client, target, clients):
    frame = pd.read_csv(shared_data / file, dtype=str, keep_default_na=False)
    frames = dict(list(frame.groupby(client))[:clients])
    assert_as_simulated(tmp_path, saved(tmp_path, frames), client=client, target=target, accept="all")


def random_member(rng, rows, target):
    frame = visits(rows, rng.integers(1000)).assign(
        dose=np.where(rng.random(rows) < rng.choice([0, 0.3, 1]), np.nan, rng.lognormal(0, 2, rows).round(3)),
        level=np.where(rng.random(rows) < 0.02, -999, rng.integers(-3, 40, rows)),
        town=[None if rng.random() < 0.1 else f"town-{number}" for number in rng.zipf(1.5, rows) % 30],
        note=[" ".join(rng.choice(list("abcdefgh"), 4)) for _ in range(rows)],
        row_id=np.arange(rows),
    )
    labels = [
        rng.choice([["No", "Yes"], ["no", "yes", "YES"], ["no"]][rng.integers(3)], rows),
        rng.integers(0, rng.integers(1, 6), rows).astype(rng.choice(["int", "float"])),
        rng.integers(0, rng.choice([1, 9, 60]), rows),
        rng.normal(size=rows).round(3) * rng.integers(2),
    ]
    if rng.random() < 0.3:
        frame[rng.choice(["ward", "day", "note"])] = None
    return frame.assign(y=labels[target])


@pytest.mark.parametrize("seed", range(8))
def test_random_teams(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frames = {}
    for name in rng.permutation(["a", "a-b", "B", "site 10"]):
        frame = random_member(rng, rng.choice([1, 2, 7, 40, 150]), seed % 4)
        frames[str(name)] = frame[rng.permutation(frame.columns)].rename(columns=rng.choice([str.upper, str]))
    frames["z"] = random_member(rng, 20, seed % 4).assign(y=[["no", "yes"], [0, 1], [0, 1], [0.5, 2]][seed % 4] * 10)
    options = {"target": "y", "accept": "all", "confirm": "all", "time": "none"}
    if seed == 2:  # only three people at tiny members have more than a few codes, and a team may not see them
        options["task"] = "regression"
    assert_as_simulated(tmp_path, saved(tmp_path, frames), **options)


@pytest.mark.parametrize(
    "labels",
    [np.arange(60) // 12, np.arange(60) % 30, np.arange(60) / 7, np.arange(60) > 30, np.repeat(["b2", "b10"], 30)],
    ids=["few", "many", "regression", "boolean", "text"],
)
def test_arrays(tmp_path, labels):
    x, client = np.random.default_rng(0).normal(size=(60, 2, 3)), np.repeat(["a", "b", "c"], [1, 29, 30])
    np.savez(tmp_path / "all.npz", x=x, y=labels, client=client)
    sources = {"c": tmp_path / "all.npz"}
    for name in "ab":
        sources[name] = tmp_path / f"{name}.npz"
        np.savez(sources[name], x=x[client == name], y=labels[client == name])
    assert_as_simulated(tmp_path / "all.npz", sources)
    np.savez(sources["b"], x=x[:, 0], y=labels)
    found = differences(sources)
    assert list(found) == ["b"] and "shape (3,), but the team's have (2, 3)" in found["b"][0].text


def test_images(tmp_path):
    rng = np.random.default_rng(0)
    for name, classes, shape in (("a", ["cat"], (9, 7)), ("b", ["cat", "dog"], (6, 6, 3))):
        for label in classes:
            (tmp_path / name / label).mkdir(parents=True)
            for number in range(5):
                Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(tmp_path / name / label / f"{number}.png")
    _, agreement = assert_as_simulated(tmp_path, {name: tmp_path / name for name in "ab"})
    assert agreement.schema.input_shape == (3, 6, 6)


def test_comparison_that_one_member_never_meets_and_times(tmp_path):
    sources = saved(tmp_path, {"a": visits().assign(y="no"), "b": visits(seed=1)})
    assert_as_simulated(tmp_path, sources, target="y==yes", time="day")


def test_grades_that_look_like_numbers_at_one_member(tmp_path):
    frames = {"b": visits(seed=1).assign(ward=["1", "2", "3+"] * 20), "a": visits().assign(ward=[1, 2] * 30)}
    _, agreement = assert_as_simulated(tmp_path, saved(tmp_path, frames), target="y")
    assert agreement.schema.inputs.columns[1].values == ("1", "2", "3+")


def test_a_category_that_members_write_with_and_without_a_last_zero(tmp_path):
    frames = {"a": visits(60, 0).assign(pill=["0.50", "1.50"] * 30), "b": visits(60, 1).assign(pill=[0.5, 1.5] * 30)}
    _, agreement = assert_as_simulated(tmp_path, saved(tmp_path, frames), target="y", categorical="pill", accept="all")
    assert [column.values for column in agreement.schema.inputs.columns if column.name == "pill"] == [("0.5", "1.5")]


def test_who_joins_first_decides_nothing(tmp_path):
    frames = {"a": visits().assign(extra=range(60)), "b": visits(seed=1), "c": visits(seed=2).rename(columns=str.upper)}
    sites = read_sites(saved(tmp_path, frames), target="y")
    forwards, backwards = (surveyed(own, target="y").agreement() for own in (sites, dict(reversed(sites.items()))))
    assert forwards == backwards
    assert [column.name for column in forwards.schema.inputs.columns] == ["age", "ward", "day"]
    assert forwards.sizes == tuple(np.sum([site.sizes for site in sites.values()], axis=0))
    assert sum(forwards.class_rows) == forwards.sizes[0]


def test_a_member_keeps_its_own_way_of_writing(tmp_path):
    frame = visits(seed=1).assign(age=lambda own: own.age.where(own.index > 5, -9))
    sources = saved(tmp_path, {"a": visits(), "c": visits(seed=2)}) | {"b": tmp_path / "b.txt"}
    written = frame.assign(site="ZH-1", own_column=1).iloc[:, ::-1].rename(columns={"age": " AGE"})
    written.to_csv(sources["b"], sep=";", decimal=",", index=False, date_format="%d/%m/%Y")
    own = {"b": {"missing": "age=-9", "val_share": 0, "test_share": 0}}
    sites, agreement = join(sources, own, target="y", client="site", drop="absent", time="none")
    assert "'own_column'" in " ".join(agreement.notes)

    prepared = sites["b"].prepare(agreement.schema)
    new = read_new_rows(sources["b"], prepared.schema)
    np.testing.assert_array_equal(new.x, prepared.train.x)
    assert new.client is None  # 'ZH-1' is no name that the member's model goes by
    assert new.x[:, 1].tolist() == [1] * 6 + [0] * 54


def test_rows_of_one_client_among_several(tmp_path):
    path = saved(tmp_path, {"all": visits().assign(site=["Bern", "Basel", "BERN", "Bern."] * 15)})["all"]
    options = DataOptions(target="y", client="site")
    site = SiteData.read(path, "bern", options, SEED)
    assert sum(site.sizes) == 30
    assert "Left out the rows of 'bern.'" in site.warnings[0]
    with pytest.raises(InputError, match=r"several clients .* none of 'Zug'"):
        SiteData.read(path, "Zug", options, SEED)


def test_joining_late(tmp_path):
    _, agreement = join(saved(tmp_path, {"a": visits()}), target="y")

    def late(frame):
        return SiteData.read(saved(tmp_path, {"b": frame})["b"], "b", DataOptions(target="y"), SEED, agreement.outline)

    assert set(late(visits().assign(y="YES")).prepare(agreement.schema).train.y) == {1}
    (found,) = late(visits().assign(y="maybe")).differences(agreement.outline)
    assert found.text == "The target 'y' has 'maybe', where the team has 'no', 'yes'."
    with pytest.raises(InputError, match="no column 'ward'"):
        late(visits().drop(columns="ward")).prepare(agreement.schema)


def test_a_team_needs_something_to_learn(tmp_path):
    for only in ("no", 0.1):
        sources = saved(tmp_path, {"a": visits().assign(y=only), "b": visits(7).assign(y=only)})
        with pytest.raises(InputError, match="nothing that may be learned"):
            join(sources, target="y", task="regression" if only == 0.1 else None)


def test_leaks_are_found_by_the_member(tmp_path):
    sites, _ = join(saved(tmp_path, {"a": visits().assign(leak=lambda own: own.y)}), target="y")
    assert "'leak' may leak" in sites["a"].warnings[0]


@pytest.mark.parametrize("rows", [3, 60])
def test_only_training_rows_shape_the_answers_on_columns(tmp_path, rows):
    frame = visits(rows).assign(gone="secret", split=["train"] * (rows - 2) + ["val", "test"])
    other = frame.copy()
    other.loc[rows - 2 :, ["age", "ward"]] = [765.4321, "secret"]
    options = {"target": "y", "drop": "gone", "split_column": "split"}
    sites = read_sites(saved(tmp_path, {"a": frame, "b": other, "c": visits().assign(split="train")}), **options)
    assert sites["a"].profile == sites["b"].profile and "gone" not in sites["a"].profile.model_dump_json()
    assert sites["a"].fingerprint != sites["b"].fingerprint
    surveyed(sites, log=(log := []), **options)
    assert log and all(np.array_equal(answers["a"], answers["b"]) for _, answers in log)


def test_nothing_links_columns_to_the_target(tmp_path):
    frame = visits()
    frames = {"a": frame, "b": frame.assign(y=np.random.default_rng(0).permutation(frame.y))}
    options = {"target": "y", "val_share": 0, "test_share": 0}
    surveyed(read_sites(saved(tmp_path, frames), **options), log=(log := []), **options)
    assert log and all(np.array_equal(answers["a"], answers["b"]) for _, answers in log)


def test_a_damaged_profile_is_refused_or_harmless(tmp_path):
    sources = saved(tmp_path, {name: visits().assign(y=np.arange(60) % 3, blank=None) for name in "ab"})
    sites = read_sites(sources, target="y")
    sound = sites["b"].profile.model_dump(mode="json")
    places, rng = list(leaves(sound)), np.random.default_rng(0)
    odd = [None, -1, 0, 1, 0.5, 10**30, float("nan"), "", "\ud800", "text", "date", "images", "words", True, [], {}]
    refused = 0
    for _ in range(100):
        damaged = part = copy.deepcopy(sound)
        *above, last = places[rng.integers(len(places))]
        for key in above:
            part = part[key]
        part[last] = odd[rng.integers(len(odd))]
        try:
            profile = Profile.model_validate(damaged)
        except ValidationError:
            refused += 1
            continue
        assert Survey({"a": sites["a"].profile, "b": profile}, DataOptions(target="y")).question
    assert 50 < refused < 100


@pytest.mark.parametrize("seed", range(6))
def test_false_answers_give_a_schema_or_a_clear_error(tmp_path, seed):
    sites = read_sites(saved(tmp_path, {name: visits().assign(y=np.arange(60) % 3) for name in "ab"}), target="y")
    survey = Survey({name: site.profile for name, site in sites.items()}, DataOptions(target="y"))
    rng, schema = np.random.default_rng(seed), None
    try:
        while question := survey.question:
            total = sites["a"].answer(question, hidden=True) * 2
            total[rng.integers(question.size, size=20)] += rng.choice([-3, 0.5, 1e6], 20)
            survey.receive(total)
        schema = survey.agreement().schema
    except InputError as error:
        assert "." in str(error)
    assert schema is None or np.isfinite(schema.inputs.encode(visits())).all()


def test_a_stored_profile_of_format_1_gives_its_header(tmp_path):
    home = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "team-format-1" / "home", tmp_path / "home")
    database = sqlite3.connect(next(home.glob("*.sqlite")))
    stored = json.loads(database.execute("SELECT content FROM profiles").fetchone()[0])
    database.close()
    profile = Profile.stored(stored)
    assert [column.name for column in profile.columns] == [column["name"] for column in stored["columns"]] != []
    assert (profile.target.name, profile.target.holds) == ("readmitted", "words")
