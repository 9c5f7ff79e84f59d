"""The console's main path in Firefox, with a real coordinator and real members."""

import json
import shlex

import pytest
from federations import until
from firefox import ENTER, start_firefox

from tailorfed.network.coordinator.records.accounts import add_account


@pytest.mark.long
def test_an_organizer_creates_a_team_invites_trains_and_gets_the_report(firefox, coordinator, hospitals, tmp_path):
    add_account(coordinator.home, "ada", "organizer", "correct horse battery", "a test")
    with start_firefox(firefox, tmp_path / "firefox") as tab:
        tab.open(f"{coordinator.url}/sign-in")
        tab.type("Name", "ada")
        tab.type("Password", "correct horse battery" + ENTER)
        until(lambda: tab.ask("browsingContext.getTree", root=tab.context)["contexts"][0]["url"].endswith("/"))

        tab.click("//a[.='Create a team']")
        for label, text in {"Name": "visits", "Target": "readmitted", "Model": "linear", "Rounds": "3"}.items():
            tab.type(label, text)
        for method in ("auto", "fedavg"):
            tab.click(f"//input[@aria-label='{method}']")
        tab.click("//button[.='Create the team']")
        tab.find("//h1[.='visits']")

        joined = []
        for name in ("basel", "bern"):
            tab.type("Name", name + ENTER)
            card = f"//*[@aria-label='Invitation for {name}']//pre"
            tab.find(card)
            invitation = shlex.split(tab.text(card))[2]
            options = ["--out", tmp_path / name, "--yes", "--executor", "reference"]
            joined.append(coordinator.spawn("join", invitation, hospitals[name], *options))
        tab.find("//p[contains(., '2 joined · 2 online')]")
        tab.click("//button[.='Start training']", times=2)
        tab.find("//strong[.='Finished after 3 rounds.']")
        assert [process.wait() for process in joined] == [0, 0]

        folder = coordinator.home.team_folder(1)
        results = json.loads((folder / "results.json").read_text())["methods"]["fedavg"]
        tab.find("//th[.='Verdict']")
        for name in ("basel", "bern"):
            shown = tab.text(f"//table[@aria-label='Gains']//tr[th='{name}']/td[2]")
            assert float(shown.removesuffix("%")) == pytest.approx(100 * results["clients"][name]["test"], abs=0.051)
        curve = pytest.approx([100 * point["val"] for point in results["curve"]], rel=1e-5)
        until(lambda: tab.value("document.querySelector('.plot').data?.at(-1).y ?? null") == curve, "the curve")
        assert tab.value("document.querySelectorAll('.plot .scatterlayer .trace').length") == 2

        tab.click("//a[.='Download the report']")
        report = tmp_path / "firefox" / "downloads" / "visits-training-1-report.html"
        until(lambda: report.exists() and report.read_bytes() == (folder / "report.html").read_bytes(), "the report")
        tab.click("//a[.='Audit log']")
        tab.find("//tr[td='ada (console at 127.0.0.1)' and td='set the team to running']")
        assert "paused" not in tab.text("//table") and tab.errors == []
