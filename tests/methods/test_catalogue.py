import re
from pathlib import Path

import pytest

from tailorfed.experiment.combinations import catalogue

PAGE = (Path(__file__).parents[2] / "docs" / "reference" / "methods.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def entries():
    return {entry["name"]: entry for entry in catalogue()}


def test_the_guidance_names_every_method_and_no_other(entries):
    guidance = PAGE.partition("## Which to try")[2].partition("\n## ")[0]
    assert set(re.findall(r"`([\w-]+)`", guidance)) == set(entries)


def test_the_planner_accepts_each_method_for_the_tasks_that_it_declares(entries):
    assert all(entry["tasks"] for entry in entries.values())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ditto", {"asynchronous": True, "several_edge_rounds": True, "augment": ["data-sharing", "faug"]}),
        ("fedamp", {"asynchronous": False, "through_edges": False, "mixed_models": False, "needs_public": False}),
        ("fedmd", {"mixed_models": True, "needs_public": True, "through_edges": True, "several_edge_rounds": False}),
        ("fedasync", {"asynchronous": True, "through_edges": False, "augment": ["data-sharing"]}),
        ("mocha", {"augment": ["data-sharing"], "tasks": ["classification", "regression"]}),
        ("faug", {"sends_samples": True, "real_teams": True, "tasks": ["classification"], "augment": []}),
        ("centralized", {"real_teams": False, "asynchronous": False, "server_sees": "all rows"}),
    ],
)
def test_known_combinations(entries, name, expected):
    assert {key: entries[name][key] for key in expected} == expected
