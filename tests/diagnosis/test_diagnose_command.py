import json
import re

import numpy as np
import pandas as pd
import pytest

import tailorfed
from tailorfed.methods.catalogue import built_in, describe

ROLES = ("--client", "site", "--target", "ill")
HOSTILE = ["<img src=x onerror=alert(1)>", "</script><b>", "\x1b[31m%{z}"]


def visits(rows=200, sites=("basel", "bern", "zurich")):
    """The second site's patients are older, and a dose means the opposite from 10 April on."""
    rng = np.random.default_rng(0)
    site, day = np.divmod(np.arange(3 * rows), rows)
    dose = rng.normal(size=len(day))
    return pd.DataFrame(
        {
            "site": np.array(sites)[site],
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"),
            "age": rng.normal(50, 10, len(day)) + 10 * (site == 1),
            "dose": dose,
            "ward": rng.choice(["heart", "lung"], len(day)),
            "ill": np.where((dose > 0) ^ (day >= 100), "yes", "no"),
        }
    )


def test_words_and_json(cli):
    visits().sample(frac=1, random_state=0).to_csv("visits.csv", index=False)
    found = json.loads(cli("diagnose", "visits.csv", *ROLES, "--time", "seen", "--json").stdout)
    assert found["across_clients"] == {"inputs": True, "labels": False, "concept": False}
    assert found["over_time"] == {"inputs": False, "labels": False, "concept": True}
    assert found["groups"] == [["basel", "zurich"], ["bern"]]
    assert "over_time" not in json.loads(cli("diagnose", "visits.csv", *ROLES, "--drop", "seen", "--json").stdout)

    done = cli("diagnose", "visits.csv", *ROLES, "--time", "seen")
    words = " ".join(done.stdout.split())
    assert words.startswith("The clients differ in their inputs. Over time, the concept changes.")
    assert all(part in words for part in ("Columns: 'age'", "Columns: 'dose'", "differ most at 2024-04-10."))
    assert "were sorted" in done.stderr


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table.groupby("site").head(12), (), "too short to judge: the longest has 12 rows"),
        (lambda table: table.head(6), (), "only 6 rows"),
        (lambda table: table.assign(seen=5), (), "two different times in 'seen'"),
        (lambda table: table.assign(seen=table.ward), (), "'seen' holds words"),
        (lambda table: table.assign(seen=np.resize(["01/02/2024", "03/04/2024"], 600)), (), "--date-order"),
        (lambda table: table, ("--out", "visits.csv"), "which is a file"),
    ],
)
def test_bad_input(cli, change, options, cause):
    change(visits()).to_csv("visits.csv", index=False)
    done = cli("diagnose", "visits.csv", *ROLES, "--time", "seen", *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_one_series_without_clients_or_a_time(cli):
    x, row = np.random.default_rng(0).normal(size=(600, 2)), np.arange(600)
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(hour=row % 24, up=(x[:, 0] > 0) ^ (row >= 300))
    frame.to_csv("series.csv", index=False)
    assert "starts over again and again" in cli("diagnose", "series.csv", "--target", "up", "--time", "hour").stderr
    done = cli("diagnose", "series.csv", "--target", "up", "--time", "line")
    assert "Concept, P(y|x): large change" in done.stdout and "starts over" not in done.stderr, done.stderr


def test_a_column_that_names_the_client_is_pointed_out():
    x, site = np.random.default_rng(0).normal(size=600), np.repeat(["north", "south"], 300)
    frame = pd.DataFrame({"site": site, "station": site, "a": x, "up": x > 0})
    words = " ".join(str(tailorfed.diagnose(tailorfed.load(frame, client="site", target="up", accept="a"))).split())
    assert "If 'station' only names the client" in words


def test_a_column_that_tells_the_time_is_pointed_out():
    x, row = np.random.default_rng(0).normal(size=1600), np.arange(1600)
    frame = pd.DataFrame({"site": "one", "row": row, "month": row // 50, "a": x, "up": x > 0})
    for drop, is_named in (((), True), ("month", False)):
        found = tailorfed.diagnose(tailorfed.load(frame, client="site", target="up", time="row", drop=drop, accept="a"))
        assert any("--drop for 'month'" in warning for warning in found.findings["warnings"]) == is_named


def test_data_must_be_loaded():
    with pytest.raises(tailorfed.InputError, match="not a DataFrame"):
        tailorfed.diagnose(visits())


def test_the_rows_and_clients_that_are_used_are_bounded(monkeypatch):
    monkeypatch.setattr("tailorfed.diagnosis.client.simulation._MOST_ROWS", 200)
    monkeypatch.setattr("tailorfed.diagnosis.client.simulation._MOST_CLIENTS", 2)
    found = tailorfed.diagnose(tailorfed.load(visits(), client="site", target="ill", time="seen"))
    notes = " ".join(found.findings["notes"])
    assert "2 of the 3 clients" in notes and "at most 100 rows" in notes
    assert found.over_time["concept"], "the rows that are kept span the whole time"


def test_signals_are_judged_by_channel():
    rng = np.random.default_rng(0)
    person, step = np.divmod(np.arange(4000), 2000)
    samples = {"person": person, "arm": rng.normal(size=4000) * (1 + person), "leg": rng.normal(size=4000)}
    table = pd.DataFrame(samples).assign(doing=np.where(step < 1000, "sit", "walk"))
    found = tailorfed.diagnose(tailorfed.load(table, client="person", target="doing", window=20, stride=20))
    assert [column["name"] for column in found.findings["details"]["across_clients"]["inputs"]["columns"]] == ["arm"]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_advice_names_methods_and_settings_that_exist(task):
    advised = set()
    for across, rows in (("nothing", 50), ("inputs", 100), ("concept", 40), ("both", 100)):
        found = tailorfed.diagnose(tailorfed.scenario(across, task=task, rows=rows, clients=14).load())
        for advice in found.findings["methods"]:
            method = describe(built_in()[advice["name"]])
            assert task in method["tasks"] and not method["needs_public"]
            assert set(re.findall(r"--set [\w-]+\.(\w+)", advice["why"])) <= set(method["settings"])
        advised |= set(found.methods)
    assert advised >= {"fedavg", "fedbn", "hypcluster", "user-context"}


def test_the_page_draws_and_names_stay_text(cli, chromium, tmp_path):
    from playwright.sync_api import sync_playwright

    column, time = "<i>age</i>", "<u>seen</u>"
    visits(sites=HOSTILE).rename(columns={"age": column, "seen": time}).to_csv("visits.csv", index=False)
    done = cli("diagnose", "visits.csv", *ROLES, "--time", time, "--out", "found")
    assert "\x1b" not in done.stdout
    address, trouble = (tmp_path / "found" / "diagnosis.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 375, "height": 800})
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda request: request.url.startswith((address, "data:")) or trouble.append(request.url))
        page.goto(address)
        page.wait_for_selector("body[data-drawn]")
        assert trouble == []
        assert page.locator("main img, main b, main u, main i").count() == 0
        assert HOSTILE[1] in page.locator("#groups li").all_inner_texts()
        assert page.locator("#across_clients-inputs .xtick").all_text_contents() == [column]
        assert page.locator("#over_time-concept .xtitle").text_content() == time
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
