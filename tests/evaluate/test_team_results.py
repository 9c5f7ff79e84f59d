import io
import json
from dataclasses import replace

import numpy as np
import pytest
from evaluate.examples import make_repeat
from evaluate.teams import member, sent, team_results
from pydantic import ValidationError
from rich.console import Console

from tailorfed.evaluate.metrics import METRICS, pooled
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.results import build_results
from tailorfed.evaluate.team_results import SiteScores, check_site_scores, site_scores
from tailorfed.report.clients import client_columns
from tailorfed.report.terminal import print_summary

CASES = [(name, classes) for name, of in METRICS.items() for classes in ((0,) if of.task == "regression" else (2, 4))]
UNEVEN = {"clients": 6, "sizes": (30, [20, 0, 3, 40, 9, 30], [60, 7, 0, 120, 1, 4])}


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}/{key}").items()}


@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_sums_give_what_the_rows_do(metric, classes):
    repeat = make_repeat(metric, classes=classes, pulls={"local": 0, "fedavg": 1e5, "ditto": 15, "x": None}, **UNEVEN)
    ours, exact = team_results(repeat, metric), build_results([repeat], metric, {})
    assert list(ours) == list(exact)
    assert ours["differences"] is None
    assert ("approximate" in " ".join(ours["notes"])) == (metric == "auc")
    for results in (ours, exact):
        for key in ("notes", "run", "differences"):
            del results[key]
    found, wanted = leaves(json.loads(json.dumps(ours, allow_nan=False))), leaves(exact)
    assert list(found) == list(wanted)
    for path, value in wanted.items():
        of_all = "/clients/" not in path
        if path.endswith("auc/pooled") and metric != "auc":
            assert found[path] is None
        elif of_all and "/gain/interval" in path and metric in ("auc", "rmse"):
            low, high = (wanted[f"{path[:-1]}{end}"] for end in (0, 1))
            assert found[path] == pytest.approx(value, abs=(high - low) * (0.15 if metric == "auc" else 0.02)), path
        else:
            near = 0.002 if metric == "auc" and path.endswith("/pooled") else 1e-9
            assert found[path] == pytest.approx(value, abs=near), path


@pytest.mark.parametrize(
    ("metric", "classes", "least", "most"), [("rmse", 0, 0.99, 1), ("auc", 2, 0.9, 1.3), ("auc", 4, 0.67, 1.52)]
)
def test_the_width_of_an_approximate_interval(metric, classes, least, most):
    ratios = []
    for seed in range(12):
        repeat = make_repeat(metric, classes=classes, seed=seed, sizes=(30, 5, 100))
        both = team_results(repeat, metric)["methods"], build_results([repeat], metric, {})["methods"]
        ratios += [np.divide(*(np.ptp(of[name]["gain"]["interval"]) for of in both)) for name in ("fedavg", "ditto")]
    assert least < min(ratios) and max(ratios) < most
    assert np.median(ratios) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("metric", ["accuracy", "auc", "rmse"])
def test_what_a_member_sends_does_not_grow_with_its_rows(metric):
    repeats = [make_repeat(metric, clients=1, classes=2 * (metric != "rmse"), sizes=(30, n, n)) for n in (10, 500)]
    few, many = (leaves(site_scores(repeat, metric).model_dump()) for repeat in repeats)
    assert list(few) == list(many)


def test_a_member_that_has_not_reported_is_shown_as_such():
    repeat = make_repeat()
    results = team_results(repeat, "accuracy", {**sent(repeat, "accuracy"), "site-3": None})
    ditto, whole = results["methods"]["ditto"], repeat.federation
    assert ditto["clients"]["site-3"]["verdict"] == "not_reported"
    assert ditto["clients"]["site-3"]["test"] is None
    assert ditto["gain"]["clients"]["not_reported"] == 1
    others = pooled("accuracy", repeat.outcomes["ditto"].test_outputs[:120], whole.test.y[:120], whole.schema)
    assert ditto["test"]["pooled"] == others
    assert "No scores came from site-3" in results["warnings"][0]


def test_methods_are_compared_on_the_same_rows_when_one_fails_at_a_member():
    repeat = make_repeat()
    sites, last = sent(repeat, "accuracy"), member(repeat, 3)
    broken = replace(last, outcomes={**last.outcomes, "local": Outcome({}, error="It diverged.")})
    results = team_results(repeat, "accuracy", {**sites, "site-3": site_scores(broken, "accuracy")})
    without = team_results(repeat, "accuracy", {**sites, "site-3": None})
    for name, method in results["methods"].items():
        assert method["val"] == without["methods"][name]["val"]
        assert method["gain"] == without["methods"][name]["gain"]
    assert results["methods"]["ditto"]["clients"]["site-3"]["test"] > 0.5
    assert results["warnings"][0].startswith("local failed or was not trained at site-3")


@pytest.mark.parametrize(
    "change",
    [
        {"rows": [1.0]},
        {"auc": 1.5},
        {"auc": "0.5"},
        {"val": [float("nan")] * 4},
        {"val": [1e300] * 4},
        {"variance": -1},
    ],
    ids=str,
)
def test_malformed_scores_are_refused(change):
    scores = sent(make_repeat(clients=1), "accuracy")["site-0"].model_dump()
    SiteScores.model_validate(scores)
    scores["methods"]["ditto"].update(change)
    with pytest.raises(ValidationError):
        SiteScores.model_validate(scores)


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("other", {}, "does not have"),
        ("ditto", {"val": [1.0]}, "is 4 numbers"),
        ("ditto", {"val": [3.0, 1.0, 0.0, 0.0]}, "not finite"),
        ("ditto", {"test": {}}, "must be tallies"),
        ("ditto", {"paired": None}, "must be compared"),
        ("ditto", {"paired": [40.0, 30.0, 30.0]}, "No rows could"),
    ],
)
def test_scores_that_do_not_fit_the_task_are_refused(name, change, reason):
    repeat = make_repeat()
    sites = sent(repeat, "accuracy")
    methods = sites["site-0"].methods
    sites["site-0"] = SiteScores(methods={**methods, name: methods["ditto"].model_copy(update=change)})
    with pytest.raises(ValueError, match=reason):
        check_site_scores(sites["site-0"], repeat.outcomes, "accuracy", repeat.federation.schema)
    assert reason in team_results(repeat, "accuracy", sites)["warnings"][0]


@pytest.mark.parametrize("metric", METRICS)
def test_no_valid_scores_break_the_results(metric):
    repeat = make_repeat(metric, clients=2, classes=3 * (METRICS[metric].task == "classification"))
    sites, rng, accepted = sent(repeat, metric), np.random.default_rng(0), 0
    for _ in range(12):
        scores = sites["site-0"].model_dump()
        for method in scores["methods"].values():
            odd = rng.choice([0.0, 5e-324, 1e-160, 1.0, 1e99, 1e200], size=8, p=[0.2] * 4 + [0.15, 0.05]).tolist()
            method["variance"], method["auc"] = (None, None) if rng.random() < 0.3 else (odd[0], min(odd[1], 1))
            method["test"][metric][2] = odd[2]
            if metric == "mae":
                method["test"][metric][3] = odd[2] ** 0.5
            if method["paired"] and "accuracy" not in metric:
                method["paired"] = odd[3 : 3 + len(method["paired"])]
        others = sites["site-1"] if rng.random() < 0.5 else None
        results = team_results(repeat, metric, {"site-0": SiteScores.model_validate(scores), "site-1": others})
        accepted += not any("could not be used" in warning for warning in results["warnings"])
        json.dumps([results, client_columns(results)], allow_nan=False)
        print_summary(results, Console(file=io.StringIO()))
    assert accepted
