import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from evaluate.as_json import build_results, build_team_results, client_columns, open_scores, print_summary, verdict
from evaluate.examples import METRICS, make_repeat
from evaluate.teams import hidden_total, labels_of, member, member_results, team_results
from pydantic import ValidationError
from rich.console import Console

from tailorfed.data.federation import SplitDescription
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.tallies import capped_tally
from tailorfed.evaluate.team.format_1 import read_format_1
from tailorfed.evaluate.team.member_scores import OpenScore, OpenScores, ScoreSums, score_sums, score_sums_size
from tailorfed.report import wording
from tailorfed.report.paper.exhibits import paper_exhibits
from tailorfed.tasks import CLASSIFICATION, REGRESSION, MeanMetric, SiteMetric

CASES = [(name, 0 if of in REGRESSION.metrics else 2 + len(name) % 2) for name, of in METRICS.items()]
UNEVEN = {"clients": 6, "sizes": (30, [20, 0, 3, 40, 9, 30], [60, 7, 0, 120, 1, 4])}
STORED = json.loads((Path(__file__).parent / "scores-format-1.json").read_text())


def with_test_rows(repeat, split=None, **fields):
    federation = repeat.federation
    changed = replace(federation, test=replace(federation.test, **fields), split=split or federation.split)
    return replace(repeat, federation=changed)


@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_hidden_totals_give_what_the_rows_do(metric, classes):
    repeat = make_repeat(metric, classes=classes, pulls={"local": 0, "fedavg": 1e5, "ditto": 15, "x": None}, **UNEVEN)
    ours, exact = team_results(repeat, metric), build_results([repeat], metric, {}, show_small=True)
    assert list(json.loads(json.dumps(ours, allow_nan=False))) == list(exact)
    assert (ours["ranking"], ours["differences"]) == (exact["ranking"], None)
    for name in ("fedavg", "ditto"):
        found, wanted = ours["methods"][name], exact["methods"][name]
        assert set(found) == set(wanted) and found["val"] == wanted["val"]
        if isinstance(METRICS[metric], SiteMetric):
            scores, rows = np.array([(own["test"], own["n_test"]) for own in wanted["clients"].values()], float).T
            known = np.isfinite(scores)
            assert found["test"]["pooled"] == pytest.approx(np.average(scores[known], weights=rows[known]))
        else:
            assert ours["naive"]["test"]["pooled"] == pytest.approx(exact["naive"]["test"]["pooled"])
            for part in ("test", "gain", "against_naive"):
                assert found[part]["pooled"] == pytest.approx(wanted[part]["pooled"], abs=1e-9)
                near = 1e-9 if isinstance(METRICS[metric], MeanMetric) else 0.5 * np.ptp(wanted[part]["interval"])
                assert found[part]["interval"] == pytest.approx(wanted[part]["interval"], abs=near)
        for client, own in wanted["clients"].items():
            told = found["clients"][client]
            if own["n_test"] < 5:
                assert (told["test"], told["gain"], told["verdict"]) == (None, None, "not_reported")
            else:
                assert told["verdict"] == own["verdict"]
                assert told["chance_of_gain"] == pytest.approx(own["chance_of_gain"], abs=0.01)
                assert wording.chance(told["chance_of_gain"]) == wording.chance(own["chance_of_gain"])
                assert [told["test"], told["gain"]] == pytest.approx([own["test"], own["gain"]], abs=own["test"] / 190)
                assert told["test"] == float(f"{told['test']:.3g}")


def test_a_team_counts_people_and_periods_as_a_simulation_does():
    repeat = make_repeat("rmse", classes=0, sizes=(30, 10, 160))
    repeat = with_test_rows(repeat, SplitDescription("id", "day", "Later days."), people=np.arange(640) // 4)
    ours, exact = team_results(repeat, "rmse"), build_results([repeat], "rmse", {})
    assert ours["data"] == exact["data"] and ours["data"]["split"] == {"group": "id", "time": "day"}
    for part in ("test", "gain"):
        assert ours["methods"]["ditto"][part]["interval"] == pytest.approx(exact["methods"]["ditto"][part]["interval"])


@pytest.mark.long
@pytest.mark.parametrize("metric", ["auc", "f1", "balanced_accuracy"])
def test_the_interval_of_a_score_that_is_not_a_mean_is_as_wide_as_its_error(metric):
    whole, rng = make_repeat(metric, sizes=(30, 1, 60), pulls={"local": 0, "fedavg": 1e5}), np.random.default_rng(0)
    gains = []
    for _ in range(60):
        rows = np.arange(240) // 60 * 60 + rng.integers(60, size=240)
        outcomes = {name: replace(own, test_outputs=own.test_outputs[rows]) for name, own in whole.outcomes.items()}
        repeat = with_test_rows(replace(whole, outcomes=outcomes), y=whole.federation.test.y[rows])
        gain = team_results(repeat, metric, keeping=repeat.federation.clients)["methods"]["fedavg"]["gain"]
        gains.append([gain["pooled"], np.ptp(gain["interval"])])
    pooled, widths = np.transpose(gains)
    assert 0.9 < widths.mean() / (2 * 1.96 * pooled.std()) < 2


def test_a_member_gets_its_own_chance_whether_or_not_it_was_in_the_sum():
    repeat = make_repeat(clients=8)
    wanted = build_results([repeat], "accuracy", {})["methods"]["ditto"]["clients"]["site-0"]["chance_of_gain"]
    kept = score_sums(member(repeat, 0), "accuracy", labels_of(repeat), tells=False)
    total = kept + hidden_total(repeat, "accuracy", [member(repeat, i) for i in range(1, 8)])
    gains = ScoreSums.from_vector(total, "accuracy", repeat.federation.schema, labels_of(repeat)).methods["ditto"].gains

    def chance(results):
        return results["methods"]["ditto"]["clients"]["site-0"]["chance_of_gain"]

    assert chance(build_results([member(repeat, 0)], "accuracy", {}, team_gains={"ditto": gains})) == wanted
    assert chance(member_results(repeat, "accuracy", 0, hidden_total(repeat, "accuracy"))) == wanted
    assert chance(member_results(repeat, "accuracy", 0)) != wanted


def test_many_rows_of_a_few_people_go_only_into_a_hidden_sum():
    repeat = with_test_rows(make_repeat(clients=1), people=np.arange(40) // 10)
    assert open_scores(member_results(repeat, "accuracy"), repeat) is None
    assert not score_sums(repeat, "accuracy", labels_of(repeat), hidden=False).any()
    assert score_sums(repeat, "accuracy", labels_of(repeat)).any()
    assert team_results(repeat, "accuracy")["methods"]["ditto"]["test"]["pooled"] is None


@pytest.mark.parametrize("metric", ["accuracy", "auc", "average_precision", "brier", "f1", "log_loss"])
def test_no_sum_is_kept_for_a_single_class(metric):
    two, five = (make_repeat(metric, clients=1, classes=classes) for classes in (2, 5))
    size = score_sums_size(metric, two.federation.schema, labels_of(two))
    assert len(score_sums(two, metric, labels_of(two))) == size
    # What follows is the evidence for a paper. It has a small-cell rule of its own, and is zeros unless asked for.
    assert len({len(np.trim_zeros(score_sums(of, metric, labels_of(of)), "b")) for of in (two, five)}) == 1


def test_methods_are_compared_on_the_same_rows_when_one_fails_at_a_member():
    repeat = make_repeat()
    members = [member(repeat, i) for i in range(4)]
    members[3] = replace(members[3], outcomes={**members[3].outcomes, "local": Outcome({}, error="It diverged.")})
    results = team_results(repeat, "accuracy", total=hidden_total(repeat, "accuracy", members))
    hits = repeat.outcomes["ditto"].test_outputs.argmax(1) == repeat.federation.test.y
    assert results["methods"]["ditto"]["test"]["pooled"] == hits[:120].mean()
    assert "leave out the rows of 1 of its 4 members" in results["warnings"][0]


def test_under_row_privacy_only_a_shared_model_has_a_score():
    repeat = make_repeat()
    test, schema = repeat.federation.test, repeat.federation.schema
    tally = capped_tally("accuracy", repeat.outcomes["fedavg"].test_outputs, test.y, schema)
    results = team_results(repeat, "accuracy", repeat.federation.clients, total=None, noisy_tallies={"fedavg": tally})
    assert [name for name, own in results["methods"].items() if own["test"]["pooled"]] == ["fedavg"]
    assert f"{tally[-1] / 160:.1%}" in verdict(results)


@pytest.mark.parametrize("change", [{"rows": 1.0}, {"gain": float("nan")}, {"interval": [1.0]}], ids=str)
def test_malformed_scores_are_refused(change):
    with pytest.raises(ValidationError):
        OpenScore.model_validate(change)


def test_a_negative_score_is_not_shown_unless_the_metric_can_be_negative():
    repeat = make_repeat()
    members = dict.fromkeys(repeat.federation.clients, OpenScores(methods={"ditto": OpenScore(test=-1.0, gain=0.1)}))
    results = build_team_results(None, members, (1, 1, 1), repeat.outcomes, repeat.federation.schema, "accuracy", {})
    for entry in results["methods"]["ditto"]["clients"].values():
        assert (entry["test"], entry["gain"], entry["verdict"]) == (None, None, "not_reported")


@pytest.mark.parametrize("metric", METRICS)
def test_no_total_breaks_the_results(metric):
    repeat = make_repeat(metric, clients=2, classes=3 * (METRICS[metric] in CLASSIFICATION.metrics))
    sound = sum(score_sums(member(repeat, i), metric, labels_of(repeat), evidence_people=5) for i in range(2))
    rng = np.random.default_rng(0)
    for share in (0.02, 0.1, 0.1, 0.3, 1):
        odd = rng.choice([0.0, 1e-26, 1.0, -1.0, 7.0, 1e26, -1e26], size=len(sound))
        results = team_results(repeat, metric, total=np.where(rng.random(len(sound)) < share, odd, sound))
        json.dumps([results, client_columns(results)], allow_nan=False)
        paper_exhibits(Results.model_validate(results))
        print_summary(results, Console(file=io.StringIO()))


@pytest.mark.parametrize("metric", STORED)
def test_scores_stored_in_format_1_give_the_figures_that_the_first_release_reported(metric):
    """The file has what that release's members sent for this example, and its team's figures."""
    repeat = make_repeat(metric, clients=2, classes=2 * (METRICS[metric] in CLASSIFICATION.metrics))
    schema, labels, stored = repeat.federation.schema, ["local", "ditto"], STORED[metric]
    sums, told = zip(*(read_format_1(json.dumps(own), metric, schema, labels) for own in stored["sent"]), strict=True)
    outcomes, members = {label: repeat.outcomes[label] for label in labels}, dict(zip("ab", told, strict=True))
    ditto = build_team_results(sum(sums), members, (1, 1, 1), outcomes, schema, metric, {})["methods"]["ditto"]
    assert ditto["test"]["pooled"] == pytest.approx(stored["test"], rel=0.03 if metric == "auc" else 1e-9)
    for found, wanted in ((ditto["gain"], stored["interval"]), (ditto["clients"]["a"], stored["first_interval"])):
        assert found["interval"] == pytest.approx(wanted, abs=0.25 * np.ptp(wanted))
