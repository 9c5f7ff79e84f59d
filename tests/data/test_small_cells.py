"""Nothing that a site tells, and nothing in a schema or a run folder, describes fewer than five people."""

import numpy as np
import pandas as pd
import pytest
from made_up_teams import SEED, assert_as_simulated, join, read_sites, saved, surveyed

import tailorfed
from tailorfed.data.options import DataOptions
from tailorfed.data.sites import SiteData
from tailorfed.data.streams.rows import stream_rows
from tailorfed.data.survey.questions import Hashes, Question, Ranges

RARE = "a disease of one patient"


def patients(site, people=40, visits=6):
    rng = np.random.default_rng(site)
    diagnoses = rng.choice(["diabetes", "asthma"], people).astype(object)
    diagnoses[:4] = f"{RARE} {site}" if site else [RARE, "podagra", "podagra", "podagra"]
    each = pd.DataFrame(
        {
            "Nachname": [f"Made-up {site}x{number}" for number in range(people)],
            "ssn": [f"000-1{site}-{number}" for number in rng.choice(np.arange(1000, 9999), people, replace=False)],
            "dob": pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 15_000, people), "D"),
            "salary": rng.integers(30_000, 90_000, people),
            "diagnosis": diagnoses,
        }
    )
    rows = each.loc[each.index.repeat(visits)]
    return rows.assign(lab=rng.normal(size=len(rows)).round(2), y=rng.choice(["no", "yes"], len(rows)))


def secrets_of(frames):
    everyone = pd.concat(frames.values())
    return {RARE, "podagra", *everyone.Nachname, *everyone.ssn, *everyone.dob.dt.strftime("%Y-%m-%d")}


def spelled(log):
    """All names in the answers, even if the coordinator could read each member's by itself."""
    found = []
    for question, answers in log:
        ends = np.cumsum([part.size for part in question.parts])
        for answer in answers.values():
            pieces = zip(question.parts, np.split(answer, ends[:-1]), strict=True)
            found += [bytes(piece.astype(np.uint8)).decode() for part, piece in pieces if part.ask == "spellings"]
    return " ".join(found)


@pytest.mark.parametrize("options", [{}, {"group": "none", "accept": "all"}], ids=["default", "no person is named"])
@pytest.mark.parametrize("hidden", [True, False])
def test_identifiers_and_rare_categories_stay_at_home(tmp_path, options, hidden):
    frames = {name: patients(site) for site, name in enumerate("abc")}
    sites = read_sites(saved(tmp_path, frames), target="y", **options)
    agreement = surveyed(sites, hidden=hidden, log=(log := []), target="y", **options).agreement()
    told = [spelled(log), repr(agreement), *(site.profile.model_dump_json() for site in sites.values())]
    assert "diabetes" in told[0] and "diabetes" in told[1]
    assert [secret for secret in secrets_of(frames) if secret.casefold() in " ".join(told).casefold()] == []


@pytest.mark.long
def test_a_run_folder_and_its_export_hold_no_person(tmp_path):
    frames = {name: patients(site) for site, name in enumerate("abc")}
    saved(tmp_path / "sites", frames)
    data = tailorfed.load(tmp_path / "sites", target="y")
    result = tailorfed.run(
        data, "fedavg", model="linear", rounds=1, executor="reference", out=tmp_path / "run", quiet=True
    )
    result.export("a", tmp_path / "run" / "export", method="fedavg")
    stored = b" ".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()).lower()
    salaries = {f": {salary}.0" for salary in pd.concat(frames.values()).salary if salary % 1000}
    assert b"diabetes" in stored
    assert [secret for secret in secrets_of(frames) | salaries if secret.lower().encode() in stored] == []


def test_the_coordinator_cannot_test_a_guess_against_the_hashes(tmp_path):
    """The same name lands elsewhere under each secret, and the coordinator has none."""
    frame = pd.DataFrame({"ward": "eye", "x": np.arange(30) / 7, "y": [0, 1] * 15})
    site = SiteData.read(saved(tmp_path, {"a": frame})["a"], "a", DataOptions(target="y"), SEED)
    question = Question(step=0, members=2, parts=(Hashes(column="ward", depth=0, hashes=(0,)),))
    cells = {int(site.answer(question, hidden=True, secret=bytes([key])).argmax()) for key in range(40)}
    assert len(cells) > 20


def test_no_range_shows_a_few_people_however_narrow_it_is(tmp_path):
    frame = patients(1, people=23)
    frame.loc[0, "salary"] = 5_000_000
    options = DataOptions(target="y", val_share=0, test_share=0)
    site = SiteData.read(saved(tmp_path, {"a": frame})["a"], "a", options, SEED)
    edges = (*range(0, 100_000, 10), 4_999_999, 5_000_001)
    counts = site.answer(Question(step=0, members=3, parts=(Ranges(column="salary", edges=edges),)), hidden=True)
    assert sorted(counts[counts > 0]) == [5, 5, 5, 5] and counts[-1] == 0


def lab_results(seed, rows=80):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"lab": rng.normal(5, 1, rows).round(2), "flag": 0, "ward": "eye", "y": rng.normal(size=rows)})


@pytest.mark.parametrize(
    ("people", "inputs"), [(1, ["lab"]), (4, ["lab"]), (5, ["lab", "lab (missing)", "flag", "ward=eye", "ward=skin"])]
)
def test_an_input_that_few_people_set_is_no_input(tmp_path, people, inputs):
    frames = {name: lab_results(seed) for seed, name in enumerate("abc")}
    frames["b"].loc[: people - 1, ["lab", "flag", "ward"]] = [np.nan, 1, "skin"]
    _, agreement = assert_as_simulated(tmp_path, saved(tmp_path, frames), target="y", val_share=0, test_share=0)
    assert list(agreement.schema.inputs.feature_names) == inputs


def test_clients_of_one_row_count_in_the_totals(tmp_path):
    frame = lab_results(0, 12).assign(ward=["eye"] * 5 + ["skin"] * 6 + ["lung"])
    frames = {f"phone{row:02}": frame[row : row + 1] for row in range(12)}
    _, agreement = assert_as_simulated(tmp_path, saved(tmp_path, frames), target="y")
    lab, ward = agreement.schema.inputs.columns
    assert lab.scalings[0].center == pytest.approx(frame.lab.mean()) and ward.values == ("eye", "skin")


def test_the_many_rows_of_a_client_who_is_one_person_count_once(tmp_path):
    frames = {f"p{seed}": lab_results(seed).assign(patient=f"p{seed}", ward=["eye", "skin"] * 40) for seed in range(6)}
    frames["p0"].loc[:29, "ward"] = "psychiatry"
    _, agreement = assert_as_simulated(tmp_path, saved(tmp_path, frames), target="y", client="patient")
    assert agreement.schema.inputs.columns[-1].values == ("eye", "skin")


def test_a_member_can_ask_for_more_people(tmp_path):
    frames = {name: lab_results(seed) for seed, name in enumerate("ab")}
    frames["b"].loc[:11, "ward"] = "skin"
    sources, options = saved(tmp_path, frames), {"target": "y", "val_share": 0, "test_share": 0}
    assert "ward=skin" in join(sources, **options)[1].schema.inputs.feature_names
    assert "skin" not in repr(join(sources, {"b": {"min_cell": 13}}, **options)[1])


@pytest.mark.parametrize(("each", "classes", "rows"), [(1, ("flu", "none"), 159), (5, ("flu", "none", "(rare)"), 160)])
def test_rare_classes_are_not_named(tmp_path, each, classes, rows):
    frames = {name: lab_results(seed).assign(y=["flu", "none"] * 40) for seed, name in enumerate("ab")}
    frames["a"].loc[: each - 1, "y"] = [f"rare disease {number}" for number in range(each)]
    _, agreement = assert_as_simulated(tmp_path, saved(tmp_path, frames), target="y")
    simulated = tailorfed.load(tmp_path, target="y").prepare(SEED)
    assert agreement.schema.classes == classes
    assert len(simulated.train) + len(simulated.val) + len(simulated.test) == rows
    assert "rare disease" not in repr((agreement, simulated.notes, simulated.warnings))


def visits_in_time(site):
    """One patient comes eight times with a rare disease, after the warm-up."""
    frame = patients(site, people=60, visits=8).drop(columns=["Nachname", "diagnosis"]).reset_index(drop=True)
    frame.loc[400:407, "y"] = f"{RARE} {site}"
    frame.loc[416:455:8, "y"] = "gout"
    return frame.assign(t=frame.index)


@pytest.mark.parametrize("source", ["file", "frame", "dataset"])
def test_a_stream_counts_the_people_of_a_class_and_not_its_rows(tmp_path, source):
    frame, options = visits_in_time(1).assign(site="a"), {"client": "site", "target": "y", "time": "t"}
    data = saved(tmp_path, {"a": frame})["a"] if source == "file" else frame
    rows = stream_rows(tailorfed.load(data, **options), {}) if source == "dataset" else stream_rows(data, options)
    assert rows.examples.target.classes == ("gout", "no", "yes", "(rare)")


def test_so_does_a_member_that_follows_one(tmp_path):
    files, options = saved(tmp_path, {"a": visits_in_time(1), "b": visits_in_time(2)}), {"target": "y", "time": "t"}
    sites = {name: SiteData.read(path, name, DataOptions(**options), SEED, warm_up=240) for name, path in files.items()}
    agreement = surveyed(sites, log=(log := []), **options).agreement()
    assert agreement.schema.classes == ("gout", "no", "yes", "(rare)") and RARE not in spelled(log)


def test_a_lone_remark_is_not_told_or_stored_as_a_unit(tmp_path):
    frames = {name: lab_results(seed).assign(remark=None) for seed, name in enumerate("ab")}
    frames = {name: frame.assign(lab=[f"{value} mmol" for value in frame.lab]) for name, frame in frames.items()}
    frames["a"].loc[3, "remark"] = "2 miscarriages"
    sites, agreement = assert_as_simulated(tmp_path, saved(tmp_path, frames), target="y")
    schemas = sites["a"].prepare(agreement.schema).schema, tailorfed.load(tmp_path, target="y").prepare(SEED).schema
    rows = stream_rows(frames["a"].assign(t=range(80)), {"target": "y", "time": "t"})
    of_stream, _ = rows.fit_schema(rows.timeline(rows.clients), np.array([40]))
    for stored in (sites["a"].profile, *schemas, of_stream):
        assert "mmol" in stored.model_dump_json() and "miscarriage" not in stored.model_dump_json()
