"""The evidence for a paper, against pandas, scikit-learn and statsmodels, and against the small-cell rule."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from evaluate.examples import make_federation
from scipy.special import expit
from scipy.stats import t
from sklearn import metrics

import tailorfed
from tailorfed.evaluate.evidence import bands, risks
from tailorfed.evaluate.evidence.cells import in_withheld_cell
from tailorfed.evaluate.evidence.characteristics import describe_sites
from tailorfed.evaluate.evidence.intervals import half_widths
from tailorfed.evaluate.evidence.of_rows import add_evidence, evidence_of
from tailorfed.evaluate.outcome import CurvePoint, Outcome, Repeat
from tailorfed.evaluate.results.build import build_results
from tailorfed.evaluate.statistics.meta_analysis import random_effects
from tailorfed.evaluate.team.member_scores import score_sums
from tailorfed.evaluate.team.totals import build_team_results
from tailorfed.report.paper.curves import decisions
from tailorfed.tasks.task import Observed


def patients(rows=9000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "site": rng.choice(["a", "b", "c"], rows),
            "age": rng.normal(61, 12, rows).round(2),
            "sex": rng.choice(["female", "male"], rows),
            "shock": (rng.random(rows) < 0.02).astype(int),  # so rare that its encoding is clipped
            "dose": np.where(rng.random(rows) < 0.1, np.nan, rng.gamma(2, 50, rows)),
        }
    )
    signal = (table.age - 61) / 10 + 2 * table.shock - 1.5
    return table.assign(died=(rng.random(rows) < expit(signal)).astype(int), cost=rng.normal(50 + 8 * signal, 5))


class Study:
    """The patients, with predictions that are somewhat too extreme."""

    def __init__(self, target, metric):
        self.table, self.metric = patients(), metric
        data = tailorfed.load(
            self.table.drop(columns={"died": "cost", "cost": "died"}[target]), client="site", target=target
        )
        federation = self.federation = data.prepare()
        self.test = self.table.iloc[federation.test.source.places]

        def outputs(rows, factor):
            signal = factor * (rows.source.column("age").to_numpy() - 61) / 10
            return np.column_stack([0 * signal, signal - 1.3]) if target == "died" else 0.7 * signal[:, None]

        outcomes = {
            name: Outcome(
                {},
                val_outputs=outputs(federation.val, factor),
                test_outputs=outputs(federation.test, factor),
                curve=(CurvePoint(0, loss, loss, 0),),
            )
            for name, factor, loss in (("ditto", 1.3, 5.0), ("local", -1, 9.0))
        }
        self.repeat = Repeat(0, federation, outcomes)
        self.outputs = outcomes["ditto"].test_outputs
        self.results = build_results([self.repeat], metric, {})
        add_evidence(self.results, self.repeat, 5)
        self.evidence = self.results.evidence

    def member(self, client):
        def own(rows):
            kept = np.arange(len(rows))[rows.of(client)]
            source = replace(rows.source, places=rows.source.places[kept])
            return replace(rows.take(kept, np.array([0, len(kept)])), source=source)

        whole = self.federation
        outcomes = {
            name: replace(
                of,
                val_outputs=of.val_outputs[whole.val.of(client)],
                test_outputs=of.test_outputs[whole.test.of(client)],
            )
            for name, of in self.repeat.outcomes.items()
        }
        parts = {name: own(getattr(whole, name)) for name in ("train", "val", "test")}
        return Repeat(0, replace(whole, clients=whole.clients[client : client + 1], **parts), outcomes)

    def as_a_team(self):
        outcomes, whole = self.repeat.outcomes, self.federation
        total = sum(
            score_sums(self.member(client), self.metric, list(outcomes), evidence_people=5) for client in range(3)
        )
        sizes = [len(whole.train), len(whole.val), len(whole.test)]
        return build_team_results(total, dict.fromkeys(whole.clients), sizes, outcomes, whole.schema, self.metric, {})


@pytest.fixture(scope="module")
def deaths():
    return Study("died", "brier")


@pytest.fixture(scope="module")
def costs():
    return Study("cost", "rmse")


def test_the_characteristics_are_pandas(deaths):
    found = deaths.evidence.characteristics
    for site, rows in [(found.all, deaths.table), (found.sites["b"], deaths.table.query("site == 'b'"))]:
        assert site.rows == site.people == len(rows)
        assert list(site.columns) == ["died", "age", "sex", "shock", "dose"]
        for name in ("died", "sex", "shock"):
            assert site.columns[name].counts == rows[name].astype(str).value_counts().to_dict()
        for name in ("age", "dose"):
            summary = site.columns[name]
            assert (summary.mean, summary.std) == pytest.approx((rows[name].mean(), rows[name].std()), abs=0.01)
        assert site.columns["dose"].counts == {"(missing)": rows.dose.isna().sum()}


def test_the_curves_lie_on_scikit_learns(deaths):
    y, risk = deaths.test.died.to_numpy(), expit(deaths.outputs[:, 1])
    points = decisions(deaths.evidence.methods["ditto"].risks["died = 1"])
    assert {0.05, 0.1, 0.2, 0.5} <= {point.threshold for point in points}
    false_rates, true_rates, cuts = metrics.roc_curve(y, risk, drop_intermediate=False)
    precisions, _, ascending = metrics.precision_recall_curve(y, risk)
    for point in points:
        at = np.flatnonzero(cuts >= point.threshold)[-1]
        assert (1 - point.specificity.value, point.sensitivity.value) == pytest.approx(
            (false_rates[at], true_rates[at])
        )
        assert point.precision.value == pytest.approx(precisions[np.searchsorted(ascending, point.threshold)])
        _, wrong, _, right = metrics.confusion_matrix(y, risk >= point.threshold).ravel()
        assert point.net_benefit == pytest.approx((right - wrong * point.threshold / (1 - point.threshold)) / len(y))


@pytest.mark.long
def test_calibration_and_meta_analysis_are_statsmodels(deaths, costs):
    import statsmodels.api as sm
    from statsmodels.stats.meta_analysis import combine_effects

    y, logits = deaths.test.died.to_numpy(), deaths.outputs[:, 1]
    found = deaths.evidence.methods["ditto"].risks["died = 1"]
    slope = sm.Logit(y, sm.add_constant(logits)).fit(disp=0)
    intercept = sm.GLM(y, np.ones(len(y)), sm.families.Binomial(), offset=logits).fit()
    for ours, theirs in ((found.slope, slope), (found.intercept, intercept)):
        assert [ours.value, *ours.interval] == pytest.approx([theirs.params[-1], *theirs.conf_int()[-1]], abs=1e-3)
    assert found.observed_to_expected.value == pytest.approx(y.sum() / expit(logits).sum())

    schema = costs.federation.schema
    predicted = schema.target_mean + schema.target_scale * costs.outputs[:, 0]
    line = sm.OLS(costs.test.cost.to_numpy(), sm.add_constant(predicted)).fit(cov_type="HC1")
    found = costs.evidence.methods["ditto"].amounts["cost"]
    assert [found.slope.value, *found.slope.interval] == pytest.approx([line.params[1], *line.conf_int()[1]], abs=1e-3)
    assert found.bias.value == pytest.approx((costs.test.cost - predicted).mean(), abs=1e-4)

    effects, variances = np.array([0.1, 0.9, 0.4, -0.3, 0.6]), np.array([0.02, 0.05, 0.01, 0.04, 0.03])
    ours, theirs = random_effects(effects, variances), combine_effects(effects, variances, method_re="dl", use_t=True)
    assert [ours.mean, *ours.interval, ours.i_squared] == pytest.approx(
        [theirs.mean_effect_re, *theirs.conf_int()[3], theirs.i2]
    )


def test_every_metric_has_an_interval_around_its_score(deaths):
    found = deaths.evidence.methods["ditto"].scores
    assert found["auc"].value == pytest.approx(metrics.roc_auc_score(deaths.test.died, deaths.outputs[:, 1]))
    assert found["auc"].interval == pytest.approx(
        build_results([deaths.repeat], "auc", {}).methods["ditto"].test.interval
    )
    assert deaths.as_a_team().evidence.methods["ditto"].scores["log_loss"].interval == pytest.approx(
        found["log_loss"].interval
    )


def test_the_subgroups_are_scikit_learns(deaths):
    test = deaths.test.assign(risk=expit(deaths.outputs[:, 1]))
    scores = {(score.column, score.level): score for score in deaths.evidence.subgroups}
    for key, rows in [
        (("sex", "female"), test[test.sex == "female"]),
        (("age", "60 or more"), test[test.age >= 60]),
        (("shock", "1"), test[test.shock == 1]),
        (("dose", "(missing)"), test[test.dose.isna()]),
    ]:
        assert scores[key].rows == len(rows)
        assert scores[key].test.value == pytest.approx(metrics.brier_score_loss(rows.died, rows.risk))


def test_a_teams_figures_match_the_simulations(deaths, costs):
    for study in (deaths, costs):
        ours, theirs = study.as_a_team().evidence, study.evidence
        assert ours.characteristics.all == theirs.characteristics.all and not ours.characteristics.sites
        assert [score.rows for score in ours.subgroups] == [score.rows for score in theirs.subgroups]
        for part in ("test", "gain"):
            values = [[getattr(score, part).interval for score in side.subgroups] for side in (ours, theirs)]
            np.testing.assert_allclose(*values)
    team = costs.as_a_team()
    assert team.evidence.methods["ditto"].amounts["cost"].slope.value == pytest.approx(
        costs.evidence.methods["ditto"].amounts["cost"].slope.value
    )
    assert (
        team.methods["ditto"].prediction_intervals.coverage
        == costs.results.methods["ditto"].prediction_intervals.coverage
    )

    ours, theirs = (of.methods["ditto"].risks["died = 1"] for of in (deaths.as_a_team().evidence, deaths.evidence))
    assert ours.slope.value == pytest.approx(theirs.slope.value, abs=0.002)
    assert ours.observed_to_expected.value == pytest.approx(theirs.observed_to_expected.value)
    exact = {point.threshold: point for point in decisions(theirs)}
    shared = [point for point in decisions(ours) if point.threshold in exact]
    assert len(shared) > 10
    for point in shared:
        assert point.sensitivity.value == pytest.approx(exact[point.threshold].sensitivity.value, abs=0.03)
        assert point.specificity.value == pytest.approx(exact[point.threshold].specificity.value, abs=0.03)


@pytest.mark.parametrize("seed", range(30))
def test_no_band_that_is_sent_or_reported_has_a_few_people(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(5, 400))
    people = rng.integers(rows // rng.integers(1, 4), size=rows)
    logits = rng.normal(-1, 2, rows)
    y = (rng.random(rows) < expit(logits)).astype(int)
    (sums,) = risks.risk_sums(Observed("y", y, np.column_stack([0 * logits, logits]), ("a", "b")), people).values()

    sent = bands.safe_to_send(sums, risks.EDGES, 5)
    assert (sent[..., bands.PEOPLE][sent[..., bands.ROWS] > 0] >= 5).all()
    has_few = any(0 < len(set(people[y == label])) < 5 for label in (0, 1))
    np.testing.assert_allclose(sent.sum(axis=1), 0 if has_few else sums.sum(axis=1))

    found = risks.risk_evidence(sums, 5)
    assert (found is None) == (has_few or len(set(y)) == 1)
    for low, high in pairwise([*(band.threshold for band in found.bands), 2] if found else []):
        between = (expit(logits) >= low) & (expit(logits) < high)
        assert all(len(set(people[between & (y == label)])) not in range(1, 5) for label in (0, 1))


@pytest.mark.parametrize("seed", range(20))
def test_neither_a_cell_nor_the_rest_of_its_line_has_a_few_people(seed):
    rng = np.random.default_rng(seed)
    cells, groups = rng.choice(4, 90, p=[0.6, 0.3, 0.07, 0.03]), np.repeat([0, 1, 2], 30)
    people = 100 * groups + rng.integers(25, size=90)
    is_withheld = in_withheld_cell(cells, people, 5, groups, 3)
    for group in range(3):
        shown = [people[(groups == group) & (cells == cell) & ~is_withheld] for cell in range(4)]
        for rows in (*shown, people[(groups == group) & is_withheld]):
            assert len(set(rows)) not in range(1, 5)
    assert not is_withheld.all()


def test_a_sites_small_count_does_not_follow_from_the_total():
    table = patients(600).drop(columns="cost").assign(shock=0)
    for site, count in (("a", 2), ("b", 20), ("c", 30)):
        table.loc[table.index[table.site == site][:count], "shock"] = 1
    federation = tailorfed.load(table, client="site", target="died").prepare()

    found = describe_sites(federation, 5)
    shown = {name: site.columns["shock"].counts["1"] for name, site in found.sites.items()}
    assert shown in ({"a": 0, "b": 0, "c": 30}, {"a": 0, "b": 20, "c": 0})
    assert found.all.columns["shock"].counts["1"] == 52 and not found.all.columns["shock"].withheld
    alone = describe_sites(tailorfed.load(table[table.site == "b"], client="site", target="died").prepare(), 25)
    assert alone.all.columns["shock"].counts == {"0": 0, "1": 0}


@pytest.mark.parametrize("people", [0, 6, 15, 25, 40, 200])
def test_intervals_cover_nine_in_ten_whatever_a_clients_size(people):

    federation = make_federation(clients=600, classes=0, sizes=(10, people, 0))
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.2, 0.4, 600)
    errors = scales[federation.val.owners] * rng.standard_t(8, len(federation.val))
    overall = 8 * np.sqrt(np.mean(scales**2) * t.var(8))
    outcome = Outcome({}, val_outputs=(federation.val.y + errors)[:, None], curve=(CurvePoint(0, overall, overall, 0),))
    covered = 2 * t.cdf(half_widths(federation, outcome) / 8 / scales, 8) - 1
    assert 0.88 < covered.mean() < 0.925


def test_intervals_that_the_test_rows_belie_get_a_warning(costs):
    assert not [warning for warning in costs.results.warnings if "intervals" in warning]
    outcomes = {name: replace(of, test_outputs=of.test_outputs + 0.5) for name, of in costs.repeat.outcomes.items()}
    drifted = replace(costs.repeat, outcomes=outcomes)
    results = build_results([drifted], "rmse", {})
    add_evidence(results, drifted, 5)
    assert f"Only {results.methods['ditto'].prediction_intervals.coverage:.0%} of the test rows" in results.warnings[-1]


def test_one_persons_extreme_value_does_not_show_in_a_mean():
    def age_at_a(extreme):
        table = patients(600).drop(columns="cost")
        table.loc[table.index[table.site == "a"][0], "age"] = extreme
        federation = tailorfed.load(table, client="site", target="died", accept="all").prepare()
        return describe_sites(federation, 5).sites["a"].columns["age"]

    assert age_at_a(7654) == age_at_a(7900)


def test_a_lone_empty_cell_leaves_no_trace_and_costs_no_subgroup():
    table = patients(600).drop(columns="cost")
    table["part"] = np.resize(["test", "train", "train"], 600)
    table.loc[0, ["sex", "age"]] = np.nan
    federation = tailorfed.load(table, client="site", target="died", split_column="part").prepare()
    outputs = np.random.default_rng(0).normal(size=(200, 2))
    found = evidence_of(federation, {"ditto": outputs}, "brier", np.arange(200), 5)
    for site in (found.characteristics.all, *found.characteristics.sites.values()):
        assert sum(site.columns["sex"].counts.values()) == site.rows
        assert not (site.columns["sex"].withheld or site.columns["age"].withheld or site.columns["age"].counts)
    assert sum(score.rows for score in found.subgroups if score.column == "sex") == 200
