"""Sites that write a column otherwise are stopped, with the mend. Sites that merely differ are not."""

import shlex

import numpy as np
import pytest
from made_up_teams import DICTIONARY, SEED, differences, disagreeing, join, patients, saved

from tailorfed.data.loading import load
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.options import DataOptions
from tailorfed.data.site_checks.dictionary import given_outline, read_dictionary
from tailorfed.data.sites import SiteData
from tailorfed.errors import InputError


def mends(found):
    return {name: [one.fix.spelled() for one in own] for name, own in found.items()}


def as_options(spelled):
    options = {}
    for option, value in map(shlex.split, spelled):
        options.setdefault(option.removeprefix("--"), []).append(value)
    return options


EXPECTED = {
    "b": ["--recode sex:f=female,m=male", "--scale sysbp=7.50062"],
    "c": ["--recode died:0=no,1=yes", "--drop stage"],
}


def test_each_difference_is_named_and_its_mend_gives_the_clean_rows(tmp_path):
    sources = saved(tmp_path / "odd", disagreeing())
    assert mends(differences(sources, target="died")) == EXPECTED

    sites, agreement = join(sources, {name: as_options(own) for name, own in EXPECTED.items()}, target="died")
    clean = saved(tmp_path / "clean", {"a": patients(0), "b": patients(1), "c": patients(2).assign(stage=None)})
    clean_sites, _ = join(clean, target="died")
    assert agreement.schema.classes == ("no", "yes")
    assert agreement.schema.inputs.columns[0].values == ("female", "male")
    for name in "bc":
        own, expected = sites[name].prepare(agreement.schema), clean_sites[name].prepare(agreement.schema)
        for part in ("train", "test"):
            np.testing.assert_allclose(getattr(own, part).x, getattr(expected, part).x, atol=1e-5)
            np.testing.assert_array_equal(getattr(own, part).y, getattr(expected, part).y)
        later = read_new_rows(sources[name], own.schema).x  # the mends go on applying
        np.testing.assert_allclose(later, read_new_rows(clean[name], expected.schema).x, atol=1e-5)


@pytest.mark.parametrize("as_frames", [False, True])
def test_a_simulation_makes_the_same_check(tmp_path, as_frames):
    saved(tmp_path, disagreeing())
    source = disagreeing() if as_frames else tmp_path
    with pytest.raises(InputError) as refused:
        load(source, target="died")
    options = {
        "recode": ["b/sex:f=female,m=male", "c/died:0=no,1=yes"],
        "scale": ["b/sysbp=7.50062"],
        "drop": ["stage"],
    }
    assert all(f'`{name}="{value}"`' in str(refused.value) for name in ("recode", "scale") for value in options[name])
    assert '`drop="stage"`' in str(refused.value)

    federation = load(source, target="died", **options).prepare(0)
    assert federation.schema.classes == ("no", "yes")
    assert federation.schema.inputs.feature_names == ("sex=female", "sex=male", "age", "sysbp")
    assert 15 < federation.schema.inputs.columns[2].scalings[0].scale < 21
    kept = load(source, target="died", **options | {"drop": (), "confirm": "c/stage"}).prepare(0)
    assert "stage (missing)" in kept.schema.inputs.feature_names


def test_one_clients_dataframe_is_renamed():
    frames = {name: patients(member) for member, name in enumerate("abc")}
    odd = frames | {"b": frames["b"].rename(columns={"sysbp": "sbp"})}
    with pytest.raises(InputError, match='`rename="sbp=sysbp"`'):
        load(odd, target="died")
    assert load(odd, target="died", rename="sbp=sysbp").fingerprint == load(frames, target="died").fingerprint
    with pytest.raises(InputError, match="the DataFrame of 'c' has no column 'died'"):
        load(frames | {"c": frames["c"].drop(columns="died")}, target="died")


def test_a_site_that_really_differs_hides_no_unit_at_another():
    frames = {name: with_more(patients(member), member) for member, name in enumerate("abc")}
    frames["b"].crp *= 2.5
    frames["c"].crp /= 10
    with pytest.raises(InputError, match=r"differ: \(1\) 'c': Column 'crp' seems to be in another unit[^(]*$"):
        load(frames, target="died")


def test_a_dictionary_checks_each_member_by_itself(tmp_path):
    (tmp_path / "team.toml").write_text(DICTIONARY)
    given = given_outline(read_dictionary(tmp_path / "team.toml"), (), DataOptions(target="died"))
    sources = saved(tmp_path, disagreeing() | {"kids": patients(3).assign(age=np.arange(120) % 17, own=1)})

    def found(name, **options):
        return SiteData.read(sources[name], name, DataOptions(target="died", **options), SEED, given).differences(given)

    assert mends({name: found(name) for name in "abc"}) == {"a": [], **EXPECTED}
    assert [one.column for one in found("kids")] == ["age"] and "18 to 110" in found("kids")[0].text
    assert found("kids", confirm="age") == []

    own = {name: as_options(spelled) for name, spelled in EXPECTED.items()} | {"kids": {"confirm": "age"}}
    sites, agreement = join(sources, own, given, target="died")
    assert [column.name for column in agreement.schema.inputs.columns] == ["sex", "age", "sysbp", "stage"]
    assert "own" not in [column.name for column in sites["kids"].profile.columns]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[columns.age\n", "not TOML"),
        ("[age]\nrange = [0, 1]", r"\[columns.NAME\]"),
        ("[columns.age]\nrange = [5, 1]", "columns.age.*lower to the higher"),
        ("[columns.age]\nrnage = [1, 5]", "columns.age.rnage"),
        ("[columns.sex]\ntype = 'number'\ncategories = ['a']", "only a category"),
    ],
)
def test_a_bad_dictionary_is_refused(tmp_path, text, message):
    (tmp_path / "team.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_dictionary(tmp_path / "team.toml")


def team_with(tmp_path, change, members=3, every=lambda frame, member: frame):
    frames = {f"site{member}": every(patients(member), member) for member in range(members)}
    frames["site0"] = change(frames["site0"])
    return saved(tmp_path, frames)


def with_more(frame, member):
    rng = np.random.default_rng(member)
    return frame.assign(
        temp=rng.normal(37.2, 0.6, len(frame)).round(1),
        crp=rng.lognormal(2, 1, len(frame)).round(2),
        smoker=rng.integers(0, 2, len(frame)),
    )


@pytest.mark.parametrize(
    ("change", "mend"),
    [
        (lambda own: own.rename(columns={"sysbp": "sbp"}), "--rename sbp=sysbp"),
        (lambda own: own.assign(temp=own.temp * 1.8 + 32), "--scale temp=0.555556-17.7778"),
        (lambda own: own.assign(crp=own.crp / 10), "--scale crp=10"),
        (lambda own: own.assign(age=own.age * 365), "--scale age=0.00273785"),
        (lambda own: own.assign(smoker=own.smoker + 1), "--recode smoker:1=0,2=1"),
        (lambda own: own.assign(stage=own.stage.str.len()), "--recode stage:1=i,2=ii,3=iii"),
        (lambda own: own.replace({"stage": {"III": "advanced"}}), "--recode 'stage:advanced=?'"),
        (lambda own: own.assign(sex=(own.sex == "male").astype(int)), "--recode 'sex:0=?,1=?'"),
        (lambda own: own.replace({"died": {"no": "Nein", "yes": "Ja"}}), "--recode died:ja=yes,nein=no"),
        (lambda own: own.replace({"died": {"no": "alive", "yes": "dead"}}), "--recode 'died:alive=?,dead=?'"),
        (lambda own: own.assign(age="old"), "--drop age"),
        (lambda own: own.assign(stage=own.crp), "--drop stage"),
    ],
)
def test_what_is_caught(tmp_path, change, mend):
    assert mends(differences(team_with(tmp_path, change, every=with_more), target="died")) == {"site0": [mend]}


@pytest.mark.parametrize(
    "change",
    [
        lambda own: own.assign(sysbp=own.sysbp / 7.5),
        lambda own: own.assign(sex=own.sex.str[0]),
        lambda own: own.rename(columns={"sysbp": "sbp"}),
        lambda own: own.replace({"died": {"no": "alive", "yes": "dead"}}),
    ],
)
def test_of_two_members_just_one_is_asked_to_change(tmp_path, change):
    assert [len(own) for own in differences(team_with(tmp_path, change, members=2), target="died").values()] == [1]


@pytest.mark.parametrize("members", [2, 4])
def test_shifts_and_local_categories_are_not_flagged(tmp_path, members):
    def local(frame, member):
        return frame.assign(ward=[f"ward {letter}{member}" for letter in "abc"] * 40, town=f"town {'wxyz'[member]}")

    def childrens_hospital(own):
        stage = own.stage.where(own.index % 6 > 0, "in remission")
        return own.assign(age=own.age % 17 + 1, sysbp=own.sysbp - 65, stage=stage, sex="female", died="no")

    assert differences(team_with(tmp_path, childrens_hospital, members, local), target="died") == {}
    assert len(load(tmp_path, target="died").clients) == members


def test_a_target_of_another_kind_cannot_be_confirmed(tmp_path):
    sources = team_with(tmp_path, lambda own: own.assign(died=np.linspace(0, 1, 120)))
    (found,) = differences(sources, {"site0": {"confirm": "all"}}, target="died")["site0"]
    assert found.text.startswith("The target 'died' holds measurements, but the team's holds words.")


def test_a_guess_must_be_filled_in(tmp_path):
    with pytest.raises(InputError, match=r"still has a \?"):
        differences(team_with(tmp_path, lambda own: own), {"site0": {"recode": "sex:0=?,1=?"}}, target="died")
