"""Members who each hold one file end with what the simulator gets from a folder of the same files."""

import contextlib
import copy
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydantic import ValidationError

from tailorfed.data.loading import load
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.options import DataOptions
from tailorfed.data.sites import (
    Outline,
    Profile,
    SiteData,
    agree,
    check_fits,
    check_fits_schema,
    describe_profile,
    outline_of,
)
from tailorfed.errors import InputError

HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
SEED = 3


def join(sources, **options):
    """Members join one by one, and all that passes between them goes through JSON."""
    chosen, sites, profiles = DataOptions(**options), {}, {}
    for name, source in sources.items():
        outline = outline_of(list(profiles.values()))
        outline = outline and Outline.model_validate_json(outline.model_dump_json())
        sites[name] = SiteData.read(source, name, chosen, SEED, outline)
        profiles[name] = Profile.model_validate(json.loads(sites[name].profile.model_dump_json()))
        check_fits(profiles[name], outline)
    agreement = agree(profiles, chosen)
    assert agreement == agree(dict(reversed(profiles.items())), chosen)
    return sites, agreement


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, part in parts for place, leaf in leaves(part, (*path, key)).items()}


def assert_as_simulated(whole, sources, **options):
    expected = load(whole, **options).prepare(SEED)
    sites, agreement = join(sources, **options)
    shared = {"exclude": {"inputs": {"reading"}, "client_column": True}, "mode": "json"}
    assert leaves(agreement.schema.model_dump(**shared)) == {
        place: pytest.approx(leaf, rel=1e-9) if isinstance(leaf, float) else leaf
        for place, leaf in leaves(expected.schema.model_dump(**shared)).items()
    }
    assert set(sites) == set(expected.clients)
    for name, site in sites.items():
        own = site.prepare(agreement.schema)
        assert own.clients == (name,)
        for part in ("train", "val", "test"):
            found, rows = getattr(own, part), getattr(expected, part)
            of_client = rows.of(expected.clients.index(name))
            assert (found.x.dtype, found.y.dtype) == (rows.x.dtype, rows.y.dtype)
            assert getattr(site.profile, f"n_{part}") == len(found)
            np.testing.assert_allclose(found.x, rows.x[of_client], atol=1e-6)
            np.testing.assert_allclose(found.y, rows.y[of_client], atol=1e-6)
    return sites, agreement


def saved(folder, frames):
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return {name: folder / f"{name}.csv" for name in frames}


def visits(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(50, 10, rows).round(2),
            "ward": rng.choice(["Eye", "Skin", "Lung"], rows),
            "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "y": rng.choice(["no", "yes"], rows),
        }
    )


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
    assert_as_simulated(tmp_path, saved(tmp_path, frames), client=client, target=target)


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
    assert_as_simulated(tmp_path, saved(tmp_path, frames), target="y")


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
    with pytest.raises(InputError, match=r"shape \(3,\), but the team's have \(2, 3\)"):
        join(sources)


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


def test_a_member_keeps_its_own_way_of_writing(tmp_path):
    frame = visits(seed=1).assign(age=lambda own: own.age.where(own.index > 3, -9))
    team = saved(tmp_path, {"a": visits()})
    options = {"target": "y", "client": "site", "drop": "absent"}
    first = SiteData.read(team["a"], "a", DataOptions(**options), SEED)
    written = frame.assign(site="ZH-1", secret_column=1).iloc[:, ::-1].rename(columns={"age": " AGE"})
    written.to_csv(tmp_path / "b.txt", sep=";", decimal=",", index=False, date_format="%d/%m/%Y")
    own = DataOptions(**options, missing="age=-9", val_share=0, test_share=0)
    outline = outline_of([first.profile])
    site = SiteData.read(tmp_path / "b.txt", "b", own, SEED, outline)
    assert "secret_column" in " ".join(site.notes)
    assert "secret_column" not in site.profile.model_dump_json()
    turned = outline.model_copy(update={"columns": outline.columns[::-1]})
    assert (
        site.fingerprint == SiteData.read(tmp_path / "b.txt", "b", own, SEED, turned).fingerprint != first.fingerprint
    )

    prepared = site.prepare(agree({"a": first.profile, "b": site.profile}, DataOptions(**options)).schema)
    new = read_new_rows(tmp_path / "b.txt", prepared.schema)
    np.testing.assert_array_equal(new.x, prepared.train.x)
    assert new.client is None  # 'ZH-1' is no name that the member's model goes by
    assert new.x[:, 1].tolist() == [1] * 4 + [0] * 56


def test_rows_of_one_client_among_several(tmp_path):
    path = saved(tmp_path, {"all": visits().assign(site=["Bern", "Basel", "BERN", "Bern."] * 15)})["all"]
    options = DataOptions(target="y", client="site")
    site = SiteData.read(path, "bern", options, SEED)
    assert site.profile.rows == 30
    assert "Left out the rows of 'bern.'" in site.warnings[0]
    with pytest.raises(InputError, match=r"several clients .* none of 'Zug'"):
        SiteData.read(path, "Zug", options, SEED)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda frame: frame.rename(columns={"age": "ages"}), "no column 'age'.*Did you mean 'ages'"),
        (lambda frame: frame.assign(age="old"), "line 2: column 'age' holds words, such as 'old'"),
        (lambda frame: frame.assign(ward=frame.age), "'ward' .* holds numbers"),
        (lambda frame: frame.assign(day=frame.age), "'day' holds numbers.*the team's holds dates"),
        (lambda frame: frame.assign(y=frame.age), "'y' holds measurements, but the team's holds words"),
    ],
    ids=["missing", "words", "numbers", "dates", "target"],
)
def test_misfits(tmp_path, changed, message):
    sources = saved(tmp_path, {"a": visits(), "b": changed(visits(seed=1))})
    with pytest.raises(InputError, match=message):
        join(sources, target="y")
    profiles = {
        name: SiteData.read(path, name, DataOptions(target="y"), SEED).profile for name, path in sources.items()
    }
    with pytest.raises(InputError):
        check_fits(profiles["b"], outline_of([profiles["a"]]))
    if "no column" not in message:
        with pytest.raises(InputError, match="'b'"):
            agree(profiles, DataOptions(target="y"))


def test_joining_late(tmp_path):
    _, agreement = join(saved(tmp_path, {"a": visits()}), target="y")

    def late(frame):
        return SiteData.read(saved(tmp_path, {"b": frame})["b"], "b", DataOptions(target="y"), SEED)

    assert set(late(visits().assign(y="YES")).prepare(agreement.schema).train.y) == {1}
    with pytest.raises(InputError, match="'maybe', which the team's model lacks"):
        check_fits_schema(late(visits().assign(y="maybe")).profile, agreement.schema)
    with pytest.raises(InputError, match="no column 'ward'"):
        check_fits_schema(late(visits().drop(columns="ward")).profile, agreement.schema)


def test_a_team_needs_something_to_learn(tmp_path):
    for only in ("no", 0.1):
        sources = saved(tmp_path, {"a": visits().assign(y=only), "b": visits(7).assign(y=only)})
        with pytest.raises(InputError, match="every training row of 'a', 'b'"):
            join(sources, target="y", task="regression" if only == 0.1 else None)


def test_leaks_are_found_by_the_member(tmp_path):
    sites, _ = join(saved(tmp_path, {"a": visits().assign(leak=lambda own: own.y)}), target="y")
    assert "'leak' may leak" in sites["a"].warnings[0]


@pytest.mark.parametrize("rows", [3, 60])
def test_secrets_stay(tmp_path, rows):
    frame = visits(rows).assign(
        who=[f"secret-{row}" for row in range(rows)],
        note=[f"a secret note on row {row}" for row in range(rows)],
        gone="secret",
        split=["train"] * (rows - 2) + ["val", "test"],
    )
    frame.loc[0, "ward"] = "secret ward"
    if rows > 3:
        frame = frame.assign(patient_id=[f"secret-{row // 3}" for row in range(rows)])
        frame.loc[0, "age"] = 123.4567
    other = frame.copy()
    other.loc[rows - 2 :, ["age", "ward"]] = [765.4321, "secret"]
    options = DataOptions(target="y", drop="gone", split_column="split")
    one, two = (SiteData.read(path, "a", options, SEED) for path in saved(tmp_path, {"a": frame, "b": other}).values())
    assert one.profile == two.profile
    assert one.fingerprint != two.fingerprint
    sent = one.profile.model_dump_json()
    assert [word for word in ("secret", "gone", "123.45") if word in sent] == []
    assert ("can give them exactly" in describe_profile(one.profile)[-1]) == (rows == 3)


def test_a_member_is_told_how_many_values_are_alone_in_their_range(tmp_path):
    frame = pd.DataFrame({"age": [50] * 20 + [70, 70, 20, 90, 140], "y": ["no", "yes"] * 12 + ["no"]})
    options = DataOptions(target="y", val_share=0, test_share=0)
    said = describe_profile(SiteData.read(saved(tmp_path, {"a": frame})["a"], "a", options, SEED).profile)
    assert "counts in 5 ranges, 3 with a single row" in "".join(said) and "3 values are alone in a range" in said[-1]


def test_members_that_hold_different_classes_are_named(tmp_path):
    frames = {"a": visits(), "b": visits(seed=1), "c": visits(seed=2).replace({"y": {"yes": "ja"}})}
    sources = saved(tmp_path, frames)
    assert any(
        "'a' has no 'ja'; 'b' has no 'ja'; 'c' has no 'yes'" in own for own in join(sources, target="y")[1].warnings
    )
    assert not join({name: sources[name] for name in "ab"}, target="y")[1].warnings


def test_nothing_links_columns_to_the_target(tmp_path):
    frame = visits()
    frames = {"a": frame, "b": frame.assign(y=np.random.default_rng(0).permutation(frame.y))}
    options = DataOptions(target="y", val_share=0, test_share=0)
    one, two = (SiteData.read(path, "a", options, SEED).profile for path in saved(tmp_path, frames).values())
    assert one.columns == two.columns
    said = "\n".join(describe_profile(one))
    for name, count in [*frame.ward.str.lower().value_counts().items(), *frame.y.value_counts().items()]:
        assert f"{name!r} ({count})" in said


def test_a_damaged_profile_is_refused_or_harmless(tmp_path):
    sources = saved(tmp_path, {name: visits(200).assign(y=np.arange(200) % 3, blank=None) for name in "ab"})
    sites, _ = join(sources, target="y")
    sound = sites["b"].profile.model_dump(mode="json")
    places, rng = list(leaves(sound)), np.random.default_rng(0)
    odd = [None, -1, 0, 1, 0.5, 10**10, 10**30, 1e99, 1e219, float("nan"), "", "\ud800", "text", "date", True, [], {}]
    refused = 0
    for _ in range(300):
        damaged = part = copy.deepcopy(sound)
        place = places[rng.integers(len(places))]
        *above, last = place[: rng.integers(1, len(place) + 1)] if rng.random() < 0.2 else place
        for key in above:
            part = part[key]
        part[last] = odd[rng.integers(len(odd))]
        try:
            profile = Profile.model_validate(damaged)
        except ValidationError:
            refused += 1
            continue
        describe_profile(profile)
        with contextlib.suppress(InputError):
            agree({"a": sites["a"].profile, "b": profile}, DataOptions(target="y"))
    assert 200 < refused < 300
    for change in ({"format": 2}, {"extra": 1}, {"n_train": "130"}, {"n_train": 1}, {"form": "arrays"}):
        with pytest.raises(ValidationError):
            Profile.model_validate(sound | change)
