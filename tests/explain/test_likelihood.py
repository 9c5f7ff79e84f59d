"""Ratios and their intervals, against statsmodels and lifelines and against planted truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from tailorfed.evaluate.explanation.comparisons import Comparison
from tailorfed.evaluate.explanation.ratios import Cohort, find_ratios
from tailorfed.tasks.effects import Effect, Response

TRUTH = np.array([0.6, -0.4, 0.0])


def rows(seed, people=150, visits=3, clients=3):
    """The first column belongs to the person, and the others to the visit."""
    random = np.random.default_rng(seed)
    person = np.arange(people).repeat(visits)
    client = person % clients
    x = np.column_stack([random.normal(size=people)[person], random.normal(size=(len(person), 2))])
    return random, x, client, person, x @ TRUTH + random.normal(0, 0.5, clients)[client]


def found(link, x, observed, client, person, power=1.0, periods=None):
    """Returns the coefficients, and half the width of their intervals."""
    effect = Effect("ratio", "y", link, lambda outputs: outputs[:, 0], lambda y: observed, power)
    comparisons = [Comparison("x", "per 1", unit, (np.ones(len(x), bool),)) for unit in np.eye(x.shape[1])]
    ratios = find_ratios(effect, Cohort(x, observed.values, client, person, periods), comparisons, 5, None, None)
    figures = np.array([[term.estimate, *(term.interval or (None, None))] for term in ratios.terms], float)
    figures = figures if link == "identity" else np.log(figures)
    return figures[:, 0], (figures[:, 2] - figures[:, 1]) / 2


def margins(plain, clustered, rows, people, strata):
    """From a library's own standard errors, and its clustered ones."""
    factor = people / (people - 1) * (rows - 1) / (rows - strata)
    by_people = stats.t.isf(0.025, people - 1) * clustered * factor**0.5
    return np.maximum(stats.t.isf(0.025, rows - 3 - strata) * plain, by_people)


@pytest.mark.long
@pytest.mark.parametrize(
    ("link", "power", "clients"), [("identity", 1, 3), ("logit", 1, 1), ("log", 1, 3), ("log", 1.5, 3), ("log", 2, 3)]
)
def test_generalized_linear_models_match_statsmodels(link, power, clients):
    import statsmodels.api as sm

    random, x, client, person, predictor = rows(0, clients=clients)
    predictor += random.normal(size=150)[person]
    exposure = random.uniform(0.5, 2, len(x)) if (link, power) == ("log", 1) else None
    if link == "identity":
        y, family = predictor + random.normal(size=len(x)), sm.families.Gaussian()
    elif link == "logit":
        y, family = 1.0 * (random.random(len(x)) < expit(predictor)), sm.families.Binomial()
    elif power == 1:
        y, family = 1.0 * random.poisson(exposure * np.exp(predictor)), sm.families.Poisson()
    else:
        y, family = random.gamma(2, np.exp(predictor)), sm.families.Tweedie(var_power=power)
    model = sm.GLM(y, np.column_stack([x, np.eye(clients)[client]]), family, exposure=exposure)
    plain = model.fit(scale=1.0 if link == "logit" else "X2", tol=1e-12)
    scores = pd.DataFrame(model.score_obs(plain.params, scale=plain.scale)).groupby(person).sum().to_numpy()
    weights = pd.Series(family.weights(plain.mu))
    leverages = plain.get_hat_matrix_diag(observed=False) - weights / weights.groupby(client).transform("sum")
    scores = scores / (1 - leverages.groupby(person).sum().to_numpy()[:, None])
    clustered = np.sqrt(np.diag(plain.cov_params() @ scores.T @ scores @ plain.cov_params()))

    estimates, widths = found(link, x, Response(y, exposure), client, person, power)
    np.testing.assert_allclose(estimates, plain.params[:3], atol=1e-5)
    np.testing.assert_allclose(widths, margins(plain.bse[:3], clustered[:3], len(x), 150, clients), rtol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("ties", [False, True])
def test_hazard_ratios_match_lifelines(ties):
    from lifelines import CoxPHFitter

    random, x, client, person, predictor = rows(1)
    time = random.exponential(np.exp(-predictor - random.normal(size=150)[person]))
    end = random.exponential(2, len(x))
    seen = np.ceil(10 * np.minimum(time, end)) if ties else np.minimum(time, end)
    table = pd.DataFrame(x, columns=list("abc")).assign(time=seen, died=1.0 * (time < end), client=client)
    plain = CoxPHFitter().fit(table, "time", "died", strata="client")

    estimates, widths = found("hazard", x, Response(table.died.to_numpy(), seen), client, person)
    np.testing.assert_allclose(estimates, plain.params_, atol=1e-4)
    assert (widths >= 1.96 * plain.standard_errors_).all()
    if not ties:  # lifelines' sandwich ignores them
        clustered = CoxPHFitter().fit(
            table.assign(person=person), "time", "died", strata="client", cluster_col="person"
        )
        expected = margins(plain.standard_errors_, clustered.standard_errors_, len(x), 150, 3)
        assert ((widths >= expected) & (widths < 1.08 * expected)).all()  # it does not allow for leverage


@pytest.mark.long
def test_many_tiny_clients_do_not_inflate_odds_ratios():
    from statsmodels.discrete.conditional_models import ConditionalLogit

    random, x, client, person, predictor = rows(2, people=1000, visits=1, clients=200)
    y = 1.0 * (random.random(len(x)) < expit(predictor))
    exact = ConditionalLogit(y, x, groups=client).fit(disp=0).params
    np.testing.assert_allclose(found("logit", x, Response(y), client, person)[0], exact, atol=0.02)


@pytest.mark.long
def test_intervals_cover_the_truth_when_people_have_many_rows():
    by_people, by_rows = [], []
    for seed in range(300):
        random, x, client, person, predictor = rows(seed, people=40, visits=10)
        y = Response(predictor + random.normal(size=40)[person] + 0.5 * random.normal(size=len(x)))
        for covered, units in ((by_people, person), (by_rows, np.arange(len(x)))):
            estimates, widths = found("identity", x, y, client, units)
            covered.append(abs(estimates[0] - TRUTH[0]) <= widths[0])
    assert 0.92 <= np.mean(by_people) <= 0.99
    assert np.mean(by_rows) < 0.7


def test_columns_that_say_the_same_get_no_estimate():
    random, x, client, person, predictor = rows(3)
    y = Response(predictor + random.normal(size=len(x)))
    estimates, _ = found("identity", np.column_stack([x, 3 * x[:, 0], client]), y, client, person)
    assert np.isnan(estimates).tolist() == [True, False, False, True, True]
    np.testing.assert_allclose(estimates[1:3], found("identity", x, y, client, person)[0][1:])


def test_an_outcome_that_a_column_gives_away_gets_no_estimate():
    _, x, client, person, _ = rows(4)
    assert np.isnan(found("logit", x, Response(1.0 * (x[:, 1] > 0)), client, person)[0]).all()


def test_a_flag_without_events_leaves_the_other_intervals_alone():
    random, x, client, person, predictor = rows(6, visits=1)
    died = 1.0 * (random.random(150) < 0.7) * (person >= 10)
    y = Response(died, random.exponential(np.exp(-predictor)))
    estimates, widths = found("hazard", np.column_stack([x, person < 10]), y, client, person)
    without = found("hazard", x[10:], Response(died[10:], y.exposure[10:]), client[10:], person[10:])
    assert np.isnan(estimates[3])
    np.testing.assert_allclose([estimates[:3], widths[:3]], without, rtol=0.02)


def test_a_weight_counts_as_so_many_copies_of_the_row():
    random, x, client, person, predictor = rows(5, clients=1)
    y = 1.0 * (random.random(len(x)) < expit(predictor))
    weights = random.integers(3, size=len(x))
    copies = np.arange(len(x)).repeat(weights)
    weighted, _ = found("logit", x, Response(y, weights=weights), client, person)
    np.testing.assert_allclose(
        weighted, found("logit", x[copies], Response(y[copies]), client[copies], person[copies])[0], atol=1e-5
    )
