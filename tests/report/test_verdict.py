import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from evaluate.as_json import (
    build_results,
    featured_method,
    print_summary,
    render_report,
    results_table,
    units_of,
    verdict,
)
from evaluate.examples import make_federation, make_results
from rich.console import Console

from tailorfed.data.federation import SplitDescription
from tailorfed.evaluate.outcome import Outcome, Repeat

FIXTURES = Path(__file__).parents[1] / "fixtures"


def staged(ours, alone, winner="ditto"):
    """A repeat in which each client gets so many of its 100 test rows right."""
    federation = make_federation(clients=len(ours), sizes=(400, 10, 100))

    def outcome(name, right):
        hits = (np.arange(100) < np.array(right)[:, None]).ravel()
        test = np.eye(2)[np.where(hits, federation.test.y, 1 - federation.test.y)]
        return Outcome({}, val_outputs=np.eye(2)[federation.val.y] * (1 if name == winner else -1), test_outputs=test)

    return Repeat(0, federation, {"local": outcome("local", alone), "ditto": outcome("ditto", ours)})


def said(*repeats):
    return verdict(build_results(list(repeats), "accuracy", {}))


def test_a_clear_gain():
    assert said(staged([90, 90, 50, 71], [60, 60, 70, 70])) == (
        "Joining helps overall, but not every client. ditto, the best method on validation, beats training alone "
        "overall. Its test accuracy is 75.2% (95% interval 70.9 to 79.6%) against 65.0% alone, a gain of +10.2 points "
        "(+5.9 to +14.5). Of 4 clients, 2 are likely to gain (a chance of 90% or more) and 1 is likely to lose; for 1 "
        "it is open. The naive answer (each client's commonest class) scores 71.5%: in accuracy, ditto is not clearly "
        "better than that."
    )


def test_a_small_gain_is_called_noise():
    assert "is within the noise of training alone" in said(staged([71, 72], [70, 70]))


def test_gains_too_small_for_any_one_client_can_add_up():
    answer = said(staged([73] * 10, [70] * 10))
    assert answer.startswith("Joining helps.") and "Of 10 clients, 10 are likely to gain" in answer


def test_the_choice_on_validation_can_lose_on_test():
    assert "the best method on validation, does worse than training alone" in said(staged([50, 50], [70, 70]))


def test_training_alone_can_win():
    assert said(staged([75, 75], [90, 90], winner="local")).startswith(
        "Joining does not help. "
        "Training alone did best on validation. On the test rows the runner-up, ditto, does worse than training alone"
    )


def test_repeats_confirm_or_weaken_the_first_split():
    steady = [replace(staged([right], [60]), seed=right) for right in (90, 91, 89)]
    assert "beats training alone overall, both on the first split and over 3 repeats" in said(*steady)
    lucky = said(steady[0], staged([54], [60]), staged([60], [60]))
    assert not lucky.startswith("Joining helps")
    assert "on the first split, but its mean of +8.0 points over 3 repeats is within the noise" in lucky


def test_a_model_that_is_no_better_than_the_naive_answer_is_no_help():
    answer = said(staged([50, 50], [30, 30]))
    assert answer.startswith("Joining does not give a useful model") and "ditto is no better than that." in answer


def test_the_verdict_says_what_the_score_stands_for():
    repeat, split = staged([90], [60]), SplitDescription("patient", None, "Scores are for new patients.")
    assert said(replace(repeat, federation=replace(repeat.federation, split=split))).endswith(split.meaning)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("[!s]*/**/results.json")), ids=lambda path: path.parent.name)
def test_results_of_the_first_release_are_still_told(path):
    results = json.loads(path.read_text())
    score = units_of(results).score(results["methods"][featured_method(results)]["test"]["pooled"])
    console = Console(file=io.StringIO())
    print_summary(results, console)
    assert score in verdict(results) and score in console.file.getvalue() and score in render_report(results, {})
    assert results_table(results).chance_of_gain.isna().all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pulls": {"ditto": 5}}, "Training alone was not run"),
        ({"pulls": {"local": None, "ditto": 5}}, "Training alone failed"),
        ({"pulls": {"local": 0, "ditto": None}}, "Only training alone has a result"),
        ({"pulls": {"local": None}}, "Every method failed"),
        ({"sizes": (9, 0, 9)}, "With no validation rows to choose by, ditto is the default"),
        ({"sizes": (9, 9, 0)}, "too few test rows to measure accuracy"),
        ({"sizes": (9, 9, 2)}, "No client has enough test rows"),
    ],
)
def test_what_cannot_be_known_is_said(options, words):
    assert words in verdict(make_results(**options))


@pytest.mark.parametrize(
    ("rmse", "written"), [(0.012345, "0.01235"), (8.2, "8.200"), (54321.9, "54,322"), (3e-7, "3.00e-07"), (0, "0.000")]
)
def test_errors_of_any_size_keep_their_digits(rmse, written):
    results = make_results(classes=0, pulls={"a": 9})
    results["methods"]["a"].update(clients={}, curve=[])
    results["methods"]["a"]["metrics"]["rmse"]["pooled"] = rmse
    assert units_of(results).score(rmse) == written


def test_a_client_with_a_tiny_target_keeps_its_digits():
    results = make_results(classes=0, pulls={"a": 9})
    results["methods"]["a"]["clients"] = {"hyper": {"test": 2311.0}, "kiosk": {"test": 0.24}}
    results["methods"]["a"]["metrics"]["rmse"]["pooled"] = 1335.0
    assert units_of(results).score(0.24) == "0.24"
