"""The metrics and curves of survival, against scikit-survival."""

import numpy as np
import pytest
import torch
from sksurv.metrics import concordance_index_censored, integrated_brier_score
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv
from tasks.follow_ups import OPTIONS, patients

import tailorfed
from tailorfed.data.survival_times import named_times, survival_columns
from tailorfed.evaluate import life_tables
from tailorfed.evaluate.life_tables import LifeTable
from tailorfed.evaluate.tallies import check_tally, tally, tally_scores
from tailorfed.methods.alone import blending
from tailorfed.tasks import survival_targets as targets
from tailorfed.tasks.concordance import concordance
from tailorfed.tasks.survival import SURVIVAL
from tailorfed.tasks.weighted import Weighted


@pytest.fixture(scope="module")
def federation():
    return tailorfed.load(patients(3000), **OPTIONS).prepare(0)


@pytest.fixture(scope="module")
def grid(federation):
    return SURVIVAL.time_grid(federation.schema)


def times_and_events(rows, grid):
    return rows.y[:, targets.TIME].astype(np.float64) * grid.horizon, rows.y[:, targets.EVENT] > 0


def outputs_for(rows):
    return (rows.x[:, :2] @ [0.5, -0.4])[:, None] + np.linspace(-0.2, 0.2, 10)


@pytest.mark.parametrize("seed", range(5))
def test_the_c_index_of_each_group_is_harrells_also_with_ties(seed):
    random = np.random.default_rng(seed)
    risks, times, groups = random.integers([[9], [12], [3]], size=(3, 150))
    has_event = random.random(150) < 0.5
    scores, influences = concordance(risks, times, has_event, groups, 4, np.ones(150))
    wanted = [concordance_index_censored(*(a[groups == g] for a in (has_event, times, risks)))[0] for g in range(3)]
    assert scores[:3] == pytest.approx(wanted) and np.isnan(scores[3])
    assert np.bincount(groups, influences) == pytest.approx(0, abs=1e-12)

    weights = random.integers(1, 4, 150)
    repeated = (array.repeat(weights) for array in (has_event, times, risks))
    weighted, _ = concordance(risks, times, has_event, 0 * groups, 1, weights.astype(float))
    assert weighted[0] == pytest.approx(concordance_index_censored(*repeated)[0])


def test_the_c_indexs_error_is_the_jackknifes(federation):
    y = federation.test.y[:120]
    outputs = outputs_for(federation.test)[:120]
    metric = SURVIVAL.metric("c_index")
    without = [metric.score(np.delete(outputs, row, 0), np.delete(y, row, 0)) for row in range(len(y))]
    _, influences = metric.influences(outputs, y, np.zeros(len(y), int), 1)
    assert np.linalg.norm(influences) == pytest.approx(np.std(without) * (len(y) - 1) ** 0.5, rel=0.05)


def test_the_integrated_brier_score_is_scikit_survivals(federation, grid):
    outputs = outputs_for(federation.test)
    times = grid.horizon * np.arange(1, 11) / 10
    curves = SURVIVAL.decode(torch.from_numpy(outputs), federation.schema).numpy()[:, 1:]
    survival = np.column_stack(list(survival_columns(curves, grid.edges[1:], named_times(times)).values()))
    train, test = (
        Surv.from_arrays(*times_and_events(rows, grid)[::-1]) for rows in (federation.train, federation.test)
    )
    test["time"] = test["time"].clip(max=grid.horizon + 1)  # it refuses times after the last training row's
    wanted = integrated_brier_score(train, test, survival, times)
    assert SURVIVAL.metric("brier").score(outputs, federation.test.y) == pytest.approx(wanted, rel=0.01)


def test_the_surveys_curves_are_kaplan_meiers(federation, grid):
    times, has_event = times_and_events(federation.train, grid)
    asked = np.linspace(0.05, 1, 20) * grid.horizon
    for curve, reverse in ((grid.survival, False), (grid.uncensored, True)):
        wanted = np.interp(asked, *kaplan_meier_estimator(has_event, times, reverse=reverse))
        assert np.interp(asked, grid.times, curve) == pytest.approx(wanted, abs=0.015)


def test_no_stored_range_has_few_people_or_a_rows_time_as_its_edge(federation):
    follow_up = federation.schema.follow_up
    for ranges in (follow_up.events, follow_up.censored):
        assert all(rows == 0 or rows >= 5 for rows in ranges.rows)
        assert np.isin(np.round(ranges.edges, 4), patients(3000).days).sum() <= 1  # by chance


@pytest.mark.parametrize("unit", [30, 365])
def test_times_in_whole_months_or_years_keep_kaplan_meiers_curve(unit):
    rows = patients(2000)
    federation = tailorfed.load(rows.assign(days=np.ceil(rows.days / unit)), **OPTIONS).prepare(0)
    grid = SURVIVAL.time_grid(federation.schema)
    times, has_event = times_and_events(federation.train, grid)
    asked, wanted = kaplan_meier_estimator(has_event, times.round())
    y = federation.train.y
    fitted = SURVIVAL.naive_outputs(y, np.zeros(len(y), int), 1, 10)
    found = targets.predicted_survival(fitted, y, asked / grid.horizon)[0]
    assert found[asked <= grid.horizon] == pytest.approx(wanted[asked <= grid.horizon], abs=0.02)


def test_the_loss_has_the_gradient_of_the_deviance_whose_roots_are_the_errors(federation):
    y = federation.test.y
    ours = outputs_for(federation.test)
    losses = [SURVIVAL.loss(torch.from_numpy(outputs), torch.from_numpy(y)).numpy() for outputs in (ours, 0 * ours)]
    deviances = [SURVIVAL.loss_metric.row_values(outputs, y) for outputs in (ours, 0 * ours)]
    assert 2 * np.subtract(*losses) == pytest.approx(np.subtract(*deviances), abs=1e-5)
    assert np.square(SURVIVAL.errors(ours[:, None], y)).sum(axis=(1, 2)) == pytest.approx(deviances[0])


def test_the_common_curve_is_calibrated_and_twice_its_hazard_is_not(federation):
    y = federation.train.y
    metric = SURVIVAL.metric("calibration_error")
    early_events = (y[:, targets.EVENT] * (y[:, targets.TIME] <= 1)).mean()
    assert metric.score(np.zeros((len(y), 10)), y) < 0.015
    assert metric.score(np.full((len(y), 10), np.log(2)), y) == pytest.approx(early_events, abs=0.03)
    weighted = Weighted(SURVIVAL).metric("calibration_error")
    arguments = np.full((len(y), 10), np.log(2)), np.column_stack([y, np.ones(len(y))])
    assert weighted.score(*arguments) == pytest.approx(early_events, abs=0.03)
    assert weighted.contributions(*arguments, np.zeros(len(y), int), 1).mean() == pytest.approx(early_events, abs=0.03)


@pytest.mark.parametrize("metric", ["integrated_brier", "calibration_error", "survival_deviance"])
def test_sums_of_sites_give_the_pooled_score(federation, metric):
    test = federation.test
    outputs = outputs_for(test)
    total = sum(tally(metric, outputs[test.of(site)], test.y[test.of(site)], federation.schema) for site in range(3))
    check_tally(metric, total, federation.schema)
    assert tally_scores(metric, total, federation.schema)[0] == pytest.approx(
        SURVIVAL.metric(metric).score(outputs, test.y)
    )


def test_life_tables_add_up_to_kaplan_meier_with_greenwoods_interval():
    random = np.random.default_rng(0)
    times = random.integers(1, 13, 300).astype(float)
    has_event = random.random(300) < 0.6
    ends = np.arange(1.0, 12)
    total = sum(
        LifeTable.of(times[rows], has_event[rows], ends, 0 * ends).vector() for rows in np.split(np.arange(300), 3)
    )
    survival, variances = LifeTable.from_vector(total).kaplan_meier()
    _, wanted, (low, _) = kaplan_meier_estimator(has_event, times, conf_type="log-log")
    assert survival == pytest.approx(wanted[:-1])
    assert survival ** np.exp(1.959964 * variances**0.5 / -np.log(survival)) == pytest.approx(low[:-1])


def test_a_life_table_that_leaves_a_site_has_no_small_cell_and_nearly_the_same_curve(federation, grid):
    rows = federation.train
    outputs = outputs_for(rows)
    exact, sent = (
        life_tables.risk_group_sums(outputs, rows.y, grid, fewest).reshape(life_tables.RISK_GROUPS, -1)
        for fewest in (1, 5)
    )
    for ours, theirs in zip(map(LifeTable.from_vector, sent), map(LifeTable.from_vector, exact), strict=True):
        assert ours.events.sum() > 20 and ((ours.events == 0) | (ours.events >= 5)).all()
        assert ours.kaplan_meier()[0][:30] == pytest.approx(theirs.kaplan_meier()[0][:30], abs=0.03)
    assert not life_tables.risk_group_sums(outputs[:8], rows.y[:8], grid, 5).any()


def test_censored_rows_that_are_too_few_to_send_are_not_in_the_predictions_either(federation, grid):
    y = federation.train.y
    y = np.concatenate([y[y[:, 1] > 0][:60], y[y[:, 1] == 0][:3]])
    outputs = np.zeros_like(outputs_for(federation.train)[: len(y)])
    sent = life_tables.risk_group_sums(outputs, y, grid, 5).reshape(life_tables.RISK_GROUPS, -1).sum(axis=0)
    exact = life_tables.risk_group_sums(outputs, y, grid).reshape(life_tables.RISK_GROUPS, -1).sum(axis=0)
    sent, exact = LifeTable.from_vector(sent), LifeTable.from_vector(exact)
    assert sent.rows == 60
    assert sent.predicted / 60 == pytest.approx(exact.predicted / 63)


def test_doubt_keeps_a_blend_at_the_simplest_model_until_the_rows_are_many():
    prior = np.array([[1.0, 0.98], [0.98, 0.99]])  # the second is 1% better
    few, many = (blending.best_shares(blending.with_doubt(prior, 0, rows, 2.0)) for rows in (200, 10**7))
    assert few[0] > 0.99
    assert many == pytest.approx(blending.best_shares(prior), abs=0.01) and many[0] < 0.4
