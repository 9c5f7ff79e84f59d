"""A team's later trainings, from the console in Chromium and from the admin API."""

import json

import pytest
from console_steps import press, rows, sign_in
from consoles import TEAM
from federations import until
from playwright.sync_api import expect

from tailorfed.network.coordinator.records import teams
from tailorfed.network.inquiry_words import result_lines

DICTIONARY = '[columns]\nage.unit = "years"\ndose.range = [0, 2000]\nward.categories = ["heart", "lung", "skin"]'


def test_a_script_corrects_defines_and_deletes_trainings(console):
    script = console.script()
    script.post("/v1/teams", json=TEAM | {"training": {"rounds": 7, "quorum": 1}})
    assert "Correct that one" in script.post("/v1/teams/1/trainings", json={}).json()["detail"]
    corrected = script.patch("/v1/teams/1", json={"data": {"target": "z"}, "unset": ["quorum"]}).json()
    assert (corrected["training"], corrected["task"]["data"]) == (1, {"target": "z"})
    assert corrected["task"]["training"]["rounds"] == 7 and "quorum" not in corrected["task"]["training"]

    script.post("/v1/teams/1/stop")
    for verb, path, body, reason in [
        ("PATCH", "", {}, "has not started"),
        ("POST", "/trainings", {"warm": True}, "no earlier models"),
        ("POST", "/trainings", {"model": "own.py:make"}, "names code"),
        ("POST", "/trainings", {"name": "another"}, "keeps its name"),
        ("POST", "/trainings", {"unset": ["nothing"]}, "no such option"),
        ("GET", "/trainings/2/report.html", None, "no training 2"),
        ("DELETE", f"/trainings/{2**70}", None, "cannot be read"),
    ]:
        answer = script.request(verb, f"/v1/teams/1{path}", json=body)
        assert answer.status_code in (400, 404) and reason in answer.json()["detail"], reason
    assert script.post("/v1/teams/1/trainings", json={"training": {"rounds": 9}}).json()["training"] == 2
    assert script.delete("/v1/teams/1/trainings/1").status_code == 204
    assert [row["state"] for row in script.get("/v1/teams/1/trainings").json()["trainings"]] == ["deleted", "waiting"]

    assert script.delete("/v1/teams/1").status_code == 204 and script.get("/v1/teams").json() == []
    newest = script.get("/v1/audit").json()[0]
    assert (newest["action"], newest["team"]) == ("deleted the team", TEAM["name"])
    assert script.get("/v1/audit/check").json()["fault"] is None


@pytest.mark.long
def test_correct_train_again_compare_and_delete(page, coordinator, hospitals, tmp_path):

    (tmp_path / "columns.toml").write_text(DICTIONARY)
    options = ["--method", "ditto", "--set", "ditto.lam=0.5", "--model", "linear", "--rounds", 2, "--quorum", 1]
    coordinator.team("create", "team", "--target", "readmited", "--dictionary", tmp_path / "columns.toml", *options)
    mistyped = teams.team_named(coordinator.home, "team").task
    page.goto(f"{coordinator.url}/#/teams/1")
    sign_in(page, coordinator)
    page.get_by_role("link", name="Correct the task").click()
    page.get_by_label("Target", exact=True).fill("readmitted")
    press(page, "Correct the task")
    expect(page.locator("h1")).to_have_text("team")
    first = teams.team_named(coordinator.home, "team").task
    assert first == mistyped.model_copy(update={"data": {"target": "readmitted"}})

    joined = coordinator.join_all("team", {name: hospitals[name] for name in ("basel", "bern")})
    late = coordinator.invite("team", "zurich")
    press(page, "Diagnose")
    answer = page.get_by_role("group", name="How the members differ").locator(".answer")
    expect(answer).to_contain_text("basel: ")
    told = json.loads(coordinator.team("diagnose", "team", "--json").partition("anew.")[2])
    assert answer.locator("p").first.text_content() == result_lines(told)[0]
    press(page, "Start training")
    coordinator.finish("team", joined)
    press(page, "Score the models")
    expect(page.get_by_text("Waiting for basel, bern to run tailorfed join again.")).to_be_visible()
    expect(rows(page, "Members").filter(has_text="zurich")).to_contain_text("too late for this training")
    status, output = coordinator.run("join", late, hospitals["zurich"], "--out", tmp_path / "late")
    assert status == 2 and "is over" in output and "The coordinator can read" not in output
    report = (coordinator.home.team_folder(1) / "report.html").read_bytes()

    page.get_by_role("link", name="Next training").click()
    expect(page.locator("h1")).to_have_text("Training 2 of team")
    page.get_by_label("Start from the last models").check()
    page.get_by_label("Rounds", exact=True).fill("3")
    page.get_by_label("fedavg", exact=True).check()
    page.get_by_text("Slow or absent members").click()
    page.get_by_label("Quorum").fill("")
    press(page, "Define the training")
    expect(page.locator(".standing")).to_contain_text("Not accepted yet: basel, bern.")
    expect(page.get_by_role("heading", name="Validation curves")).to_be_hidden()
    second = teams.team_named(coordinator.home, "team").task
    assert (second.warm_from, second.training["rounds"], second.dictionary) == (1, 3, first.dictionary)
    assert "quorum" not in second.training and second.methods["ditto"]["lam"] == 0.5 and "fedavg" in second.methods

    for process in joined.values():
        process.start()
    expect(rows(page, "Members").filter(has_text="online")).to_have_count(2)
    press(page, "Start training")
    expect(page.locator(".standing")).to_contain_text("Finished after 3 rounds.")
    coordinator.finish("team", joined)
    expect(rows(page, "Trainings").first).to_contain_text("from the models of 1")
    expect(rows(page, "Trainings").first).to_contain_text("--rounds 3")
    with page.expect_download() as download:
        page.get_by_role("link", name="Report of training 1").click()
    assert download.value.path().read_bytes() == report
    assert download.value.suggested_filename == "team-training-1-report.html"
    page.set_viewport_size({"width": 375, "height": 700})
    until(lambda: page.evaluate("document.documentElement.scrollWidth") == 375, "the page to fit a phone")

    press(page, "Delete training 2")
    press(page, "Delete the training")
    expect(page.locator(".standing")).to_contain_text("Training 2 has been deleted.")
    expect(page.get_by_role("link", name="Report of training 1")).to_be_visible()
    page.expected = ("status of 404",)
    press(page, "Delete the team")
    press(page, "Delete for good")
    expect(page.get_by_text("There is no team yet.")).to_be_visible()
