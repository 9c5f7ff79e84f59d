"""The console in Chromium, with a real coordinator and real members."""

import json
import tomllib

import pandas as pd
import pytest
from console_steps import invite, open_team, press, rows, sign_in
from federations import until
from playwright.sync_api import expect

from tailorfed.network.coordinator.records import teams
from tailorfed.report.wording import chance

TEAM = "<img src=x onerror=alert(1)> $(id)"
NAMES = ["<b>x</b>", "a/b", "%{x} & 007"]
DICTIONARY = '[columns]\nage.unit = "years"\ndose.range = [0, 2000]\nward.categories = ["heart", "lung", "skin"]'


def test_the_three_steps(page, coordinator, hospitals, tmp_path):
    page.expected = ("status of 401", "status of 400")
    page.goto(coordinator.url)
    page.get_by_label("Password").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("The name or the password is wrong.")
    sign_in(page, coordinator)

    page.get_by_role("link", name="Create a team").click()
    page.get_by_text("Slow or absent members").click()
    for label, text in {"Name": TEAM, "Target": "readmitted", "Model": "mlp:8", "Rounds": "5", "Quorum": "-1"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_text("Slow or absent members").click()
    for method in ("auto", "fedamp"):
        page.get_by_label(method, exact=True).set_checked(method == "fedamp")
    page.get_by_label("Time", exact=True).fill("none")
    page.get_by_text("Data dictionary").click()
    page.get_by_label("Dictionary", exact=True).fill("[columns.age")
    press(page, "Create the team")
    expect(page.get_by_label("Dictionary", exact=True)).to_be_focused()
    page.get_by_label("Dictionary", exact=True).fill(DICTIONARY)
    page.get_by_text("Settings of fedamp").click()
    page.get_by_role("textbox", name="lam").fill("0.25")
    press(page, "Create the team")
    expect(page.locator(".problem")).to_contain_text("--quorum cannot be -1")
    expect(page.get_by_label("Quorum")).to_be_focused()
    page.get_by_label("Quorum").fill("1")
    press(page, "Create the team")
    expect(page.locator("h1")).to_have_text(TEAM)
    task = teams.team_named(coordinator.home, TEAM).task
    assert (task.data, task.model) == ({"target": "readmitted", "time": "none"}, "mlp:8")
    assert task.training == {"rounds": 5, "quorum": 1, "client_scales": True}
    assert task.dictionary == tomllib.loads(DICTIONARY)
    assert list(task.methods) == ["local", "fedamp"] and task.methods["fedamp"]["lam"] == 0.25

    expect(page.get_by_role("button", name="Start training")).to_be_disabled()
    joined = []
    for name, path in zip(NAMES, hospitals.values(), strict=True):
        program, verb, invitation, *rest = invite(page, name)
        assert [program, *rest] == ["tailorfed", "data.csv", "--out", "img-src-x-onerror-alert-1-id"]
        joined.append(coordinator.spawn(verb, invitation, path, "--out", tmp_path / path.stem, "--yes"))
    expect(rows(page, "Members").filter(has_text="online")).to_have_count(3)
    expect(page.locator(".invitation")).to_have_count(0)

    press(page, "Start training")
    expect(page.locator(".standing")).to_contain_text("Finished after 5 rounds.")
    assert [process.wait() for process in joined] == [0, 0, 0]
    for link, name in [("Download the report", "report.html"), ("results.json", "results.json")]:
        with page.expect_download() as download:
            page.get_by_role("link", name=link).click()
        assert download.value.path().read_bytes() == (coordinator.home.team_folder(1) / name).read_bytes()
        assert download.value.suggested_filename == f"img-src-x-onerror-alert-1-id-training-1-{name}"
    results = json.loads(download.value.path().read_text())["methods"]

    expect(page.get_by_role("columnheader", name="Verdict")).to_be_visible()
    for name in NAMES:
        own, alone = (results[method]["clients"][name] for method in ("fedamp", "local"))
        cells = rows(page, "Gains").filter(has_text=name).locator("td").all_text_contents()
        shown = [cells[0].removesuffix("%"), cells[1].removesuffix("%"), cells[2], *cells[4].split(" to ")]
        expected = [alone["test"], own["test"], own["gain"], *own["interval"]]
        assert list(map(float, shown)) == pytest.approx([100 * value for value in expected], abs=0.051)
        assert cells[5:7] == [own["verdict"].replace("_", " "), chance(own["chance_of_gain"])]
    expect(page.locator(".map .ytick")).to_have_count(3)
    assert sorted(page.locator(".map .ytick").all_text_contents()) == sorted(NAMES)
    curve = pytest.approx([100 * point["val"] for point in results["fedamp"]["curve"]], rel=1e-5)
    plot = page.get_by_role("img", name="Validation curves")
    until(lambda: plot.evaluate("plot => plot.data.at(-1).y") == curve, "the whole curve")

    page.set_viewport_size({"width": 375, "height": 700})
    until(lambda: page.evaluate("document.documentElement.scrollWidth") == 375, "the page to fit a phone")
    assert page.locator("main img, bdi *").count() == 0
    page.get_by_role("link", name="This team's audit log").click()
    expect(rows(page, "Audit log").last).to_contain_text("admin (console at 127.0.0.1)created the team")
    press(page, "Sign out")
    page.wait_for_url("**/sign-in")
    assert page.request.get(f"{coordinator.url}/v1/teams").status == 401


@pytest.mark.long
def test_pause_revoke_resume_and_stop(page, coordinator, hospitals):
    open_team(page, coordinator, methods=["fedavg"], model="linear", training={"rounds": 10**6, "secure_sum": False})
    joined = coordinator.join_all("team", hospitals)
    press(page, "Start training")
    expect(rows(page, "Gains")).to_have_count(3)
    expect(page.locator(".gains")).to_contain_text("validation rows")
    press(page, "Pause")
    expect(page.locator(".standing")).to_contain_text("Paused at round")
    assert coordinator.status("team")["state"] == "paused"

    press(page, "Stop")
    page.keyboard.press("Enter")  # the dialog's default is to cancel
    press(page, "Revoke bern")
    press(page, "Revoke")
    expect(rows(page, "Members").filter(has_text="bern")).to_contain_text("revoked")
    assert joined.pop("bern").wait() != 0

    paused_at = coordinator.status("team")["round"]
    press(page, "Resume")
    coordinator.reach("team", paused_at + 2)
    press(page, "Stop")
    press(page, "Stop the team")
    expect(page.get_by_role("link", name="Download the report")).to_be_visible()
    coordinator.finish("team", joined)
    assert coordinator.status("team")["state"] == "stopped"


@pytest.mark.long
def test_a_refused_start_and_a_member_that_keeps_its_scores(page, coordinator, hospitals, tmp_path):
    page.expected = ("status of 400",)
    open_team(page, coordinator, methods=["fedavg"], model="linear", training={"rounds": 10**6})
    rows_of_zurich = pd.read_csv(hospitals["zurich"])
    rows_of_zurich.replace({"readmitted": {"yes": "1", "no": "0"}}).to_csv(tmp_path / "coded.csv", index=False)
    joined = coordinator.join_all("team", {"basel": hospitals["basel"]})
    joined |= coordinator.join_all("team", {"bern": hospitals["bern"]}, "--keep-scores")
    coordinator.join_all("team", {"zurich": tmp_path / "coded.csv"})
    press(page, "Start training")
    expect(page.locator(".alerts")).to_contain_text("The team could not start. The data of 'zurich' disagree")
    expect(rows(page, "Members").filter(has_text="zurich")).to_contain_text("disagrees in readmitted")
    expect(page.get_by_text("nothing was trained")).to_have_count(1)

    press(page, "Start training")
    expect(page.locator(".gains")).to_contain_text("Each member's gain comes at the end.")
    coordinator.reach("team", 3)
    press(page, "Stop")
    press(page, "Stop the team")
    expect(rows(page, "Gains").filter(has_text="bern")).to_contain_text("not reported")
    expect(rows(page, "Gains").filter(has_text="basel")).to_contain_text("%")
    expect(rows(page, "Gains")).to_have_count(2)
    coordinator.finish("team", joined)


@pytest.mark.long
def test_200_members_an_edge_and_outages_leave_typing_alone(page, coordinator):
    open_team(page, coordinator, methods=["fedavg"])
    page.get_by_label("Joins as").select_option("edge")
    _, verb, invitation, option, folder, *_ = invite(page, "north")
    coordinator.spawn(verb, invitation, option, folder, "--listen", "127.0.0.1:0")
    page.get_by_label("Joins as").select_option(label="a member, through north")
    invite(page, "site 0")
    expect(rows(page, "Members").last).to_contain_text("through north")

    name = page.get_by_label("Name", exact=True)
    name.fill("half a na")
    name.evaluate("field => field.setSelectionRange(0, 4)")
    with coordinator.home.transaction():
        for i in range(1, 200):
            coordinator.invite("team", f"site {i}")
    expect(page.get_by_text("1 to 20 of 201")).to_be_visible()

    page.expected = ("net::ERR_", "status of 401")
    coordinator.server.kill()
    expect(page.locator("#connection")).to_contain_text("The coordinator cannot be reached.")
    coordinator.home.password.write_text("another")
    coordinator.server.start()
    with page.context.expect_page() as tab:
        page.get_by_role("link", name="Sign in again").evaluate("link => link.click()")
    sign_in(tab.value, coordinator)
    expect(page.locator("#connection")).to_be_empty()

    assert name.evaluate("field => [field.value, field.selectionEnd, field === document.activeElement]") == [
        "half a na",
        4,
        True,
    ]
    expect(page.get_by_label("Joins as")).to_have_value("through north")
    expect(page.get_by_role("group", name="Invitation for site 0")).to_be_visible()
    page.get_by_role("searchbox", name="Find").fill("site 19")
    expect(rows(page, "Members")).to_have_count(11)
