import io
import re
from dataclasses import replace

import pytest
from evaluate.as_json import print_summary, render_report, verdict
from evaluate.examples import HOSTILE, make_repeat
from evaluate.teams import member_results, team_results
from report.test_verdict import staged
from rich.console import Console

from tailorfed.evaluate.outcome import Outcome


def printed(results):
    console = Console(file=io.StringIO(), width=80, color_system=None)
    print_summary(results, console)
    return console.file.getvalue()


def page(results):
    html = render_report(results, {})
    return html[html.index("<main>") : html.index("</main>")]


def words(html):
    return " ".join(re.sub("<[^>]*>", " ", html).split())


@pytest.mark.parametrize(
    ("right", "winner", "start", "end"),
    [
        (
            90,
            "ditto",
            "Joining heart paid:",
            "on 100 rows. Your chance of gain is >99%. On your validation rows, ditto did best.",
        ),
        (40, "local", "Joining heart did not pay:", "training alone did best."),
        (71, "ditto", "Joining heart made no clear difference:", "ditto did best."),
    ],
)
def test_a_member_reads_first_whether_joining_paid(right, winner, start, end):
    said = verdict(member_results(staged([right, 70], [70, 70], winner), "accuracy"))
    assert said.startswith(start) and end in said
    assert re.search(rf"is {right}\.0% \(95% interval [^)]+\) against 70\.0% alone", said)


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({}, "Joining heart"),
        ({"sizes": (30, 0, 3)}, "too few test rows to tell whether joining heart"),
        ({"sizes": (30, 5, 0)}, "nothing can be said about whether joining paid"),
        ({"pulls": {"local": None, "ditto": 15}}, "whether joining paid is not known"),
    ],
    ids=["usual", "few-rows", "no-test-rows", "local-failed"],
)
def test_a_members_report_does_not_count_clients(options, answer):
    results = member_results(make_repeat(**options), "accuracy")
    html = page(results)
    assert 'id="clients"' not in html and 'id="differences"' not in html
    assert "site-0, in team heart of 4 members" in words(html)
    assert "Your traffic" in html
    assert ("the whole team's rows" in html.replace("&#39;", "'")) == ('id="curves"' in html)
    for text in (words(html), " ".join(printed(results).split())):
        assert answer in text
        assert not re.search(r"client|\bmean\b|tenth|last round counts", text, re.IGNORECASE)


def test_the_teams_report_shows_who_has_not_reported():
    repeat = staged([90, 90, 50, 71], [60, 60, 70, 70])
    results = team_results(repeat, "accuracy", keeping=["site-3"])
    assert "2 are likely to gain (a chance of 90% or more) and 1 is likely to lose; 1 did not say." in verdict(results)
    assert re.search(r"^site-3 .* not reported +-$", printed(results), re.MULTILINE)
    html = page(results)
    assert "2 likely to gain" in words(html)
    assert 'id="differences"' not in html and "client" not in words(html).lower()


def test_a_team_from_which_nothing_came_still_has_a_report():
    repeat = make_repeat()
    repeat = replace(repeat, outcomes={**repeat.outcomes, "mocha": Outcome({}, error="It was stopped.")})
    results = team_results(repeat, "accuracy", keeping=repeat.federation.clients, total=None)
    for text in (words(page(results)), printed(results)):
        assert "Scores stay with the members" in text and "It was stopped." in text


def test_the_names_of_a_team_and_its_member_stay_text():
    results = member_results(make_repeat(clients=HOSTILE[:2]), "accuracy")
    results["run"]["team"]["name"] = HOSTILE[7] + "{method}"
    html = page(results)
    assert "<img" not in html and "<b>bold" not in html and "{method}" in verdict(results)
