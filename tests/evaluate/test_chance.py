"""Chances of gain, in made-up federations where each client's true gain is known in closed form or by quadrature."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from tailorfed.data.schema import Schema
from tailorfed.evaluate.people import PERIODS, Sample
from tailorfed.evaluate.statistics import chance

REGRESSION = Schema(task="regression", target="t", input_shape=(1,))
BINARY = Schema(task="classification", target="t", input_shape=(1,), classes=("no", "yes"))
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


def unordered(gains, variances):
    return chance.Measured(np.array(gains, float), np.array(variances, float), np.zeros((len(gains), PERIODS)))


def chances_of(measured):
    return chance.chances(measured, chance.gain_sums(measured))


def federation(rng, kind, clients, rows, visits=1):
    """Two models a client, each with its own noise and bias. Gives the measured gains and the true ones."""
    advantage = rng.normal(0, 0.3) * rng.choice([0, 0.3, 1])
    advantage = advantage + rng.choice([0.03, 0.1, 0.3]) * rng.standard_t(4, clients)
    noises = rng.uniform(0.2, 0.8, clients) * np.exp([-advantage, advantage])
    biases = rng.normal(0, 0.25, (2, 1)) + rng.normal(0, 0.1, (2, clients))
    groups = np.repeat(np.arange(clients), np.maximum(rows * rng.lognormal(0, 0.6, clients), 1).astype(int))
    errors = biases[:, groups] + noises[:, groups] * rng.normal(size=(2, len(groups)))
    if kind in ("regression", "skewed"):
        scale = 10 ** rng.uniform(0, 3, clients)[groups]
        y = rng.standard_t(4, len(groups)) if kind == "regression" else rng.lognormal(size=len(groups)) - np.exp(0.5)
        y, outputs, losses = scale * y, (scale * errors)[..., None], noises**2 + biases**2
    else:
        base = -3.5 if kind == "rare" else 0
        odds = base + rng.normal(size=len(groups))
        y = (rng.random(len(groups)) < expit(odds)).astype(int)
        outputs = np.stack([0 * errors, odds + errors], axis=2)
        true = base + NODES[:, None]
        told = true + biases[..., None, None] + noises[..., None, None] * NODES
        losses = (expit(told) - expit(true)) ** 2 @ WEIGHTS @ WEIGHTS
    people = np.repeat(np.arange(len(y)), visits)
    sample, schema = Sample(y[people], groups[people], clients, people), BINARY if y.dtype.kind == "i" else REGRESSION
    return chance.measured_gains(outputs[0, people], outputs[1, people], sample, schema.task), losses[1] - losses[0]


def chances_and_truths(kind, clients, rows, worlds, visits=1):
    rng, found = np.random.default_rng(0), []
    for _ in range(worlds):
        measured, truth = federation(rng, kind, clients, rows, visits)
        found.append([chances_of(measured), truth])
    return np.concatenate(found, axis=1)


@pytest.mark.parametrize("kind", ["regression", "skewed", "binary", "rare"])
@pytest.mark.parametrize(
    ("clients", "rows", "worlds", "visits"), [(3, 200, 150, 1), (30, 100, 50, 3), (200, 20, 30, 1)]
)
def test_of_the_clients_given_90_percent_at_least_85_truly_gain(kind, clients, rows, worlds, visits):
    chances, truths = chances_and_truths(kind, clients, rows, worlds, visits)
    likely, unlikely = chances >= 0.9, chances <= 0.1
    assert (likely | unlikely).mean() > 0.04
    assert (truths[likely] > 0).mean() >= 0.85
    assert np.concatenate([truths[likely] > 0, truths[unlikely] < 0]).mean() >= 0.85


@pytest.mark.parametrize("luck", [0, 0.05**2])
def test_the_sums_give_the_posterior_that_the_joint_normal_does(luck, monkeypatch):
    monkeypatch.setattr(chance, "_EXCEPTIONS", 1e-15)
    monkeypatch.setattr(chance, "_shared_luck", lambda sums: luck)
    gain, variance = np.array([[0.1, 0.3, -0.05, 0.2], [0.01, 0.02, 0.004, 0.05]])
    total, found = 0, 0
    for size, priors in zip(chance._SIZES[:, 0], np.exp(chance._LOG_PRIOR), strict=True):
        for spread, prior in zip(chance._SPREADS, priors, strict=True):
            truths = size**2 + spread**2 * np.eye(4)
            measures = truths + luck + np.diag(variance)
            weight = prior * stats.multivariate_normal(cov=measures).pdf(gain)
            slopes = truths @ np.linalg.inv(measures)
            found += weight * stats.norm.cdf(slopes @ gain / np.sqrt(np.diag(truths - slopes @ truths)))
            total += weight
    sums = chance.gain_sums(unordered(gain[:1], variance[:1])) + chance.gain_sums(unordered(gain[1:], variance[1:]))
    assert chance.chances(unordered(gain, variance), sums) == pytest.approx(found / total)


@pytest.mark.parametrize("crowd", [20, 2000])
def test_clients_borrow_from_each_other_but_clear_evidence_wins(crowd):
    measured = unordered([0.05] * crowd + [-0.3, 0, np.nan], [0.05**2] * (crowd + 1) + [0, np.nan])
    *alike, loser, unchanged, untested = chances_of(measured)
    (alone,) = chances_of(unordered([0.05], [0.05**2]))
    assert alone < 0.8 < min(alike) and loser < 0.01 and unchanged == 0.5 and 0.6 < untested < min(alike)


def test_clients_that_share_their_days_do_not_multiply_their_luck():
    """Each model misses every spell of weather by its own amount, the same at all 30 stations."""
    rng, groups, day = np.random.default_rng(2), np.repeat(np.arange(30), 160), np.tile(np.arange(160), 30)
    sample = Sample(np.zeros(len(day)), groups, 30, np.arange(len(day)), day * PERIODS // 160)
    answers = {True: [], False: []}
    for _ in range(80):
        sizes = np.exp([[0], [rng.normal(0, 0.1)]])
        ours, theirs = sizes * (rng.normal(size=(2, 16))[:, day // 10] + 0.5 * rng.normal(size=(2, len(day))))
        measured = chance.measured_gains(ours[:, None], theirs[:, None], sample, REGRESSION.task)
        for is_seen, found in answers.items():
            chances = chances_of(measured._replace(by_period=measured.by_period * is_seen))
            found += [np.mean(chances >= 0.9 if sizes[1] < 1 else chances <= 0.1)]
    assert np.mean(answers[True]) < 0.03 and np.mean(answers[False]) > 0.1


def test_the_size_of_a_clients_target_does_not_matter():
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(4), 50)
    y, ours, theirs = rng.normal(size=(3, 200, 1))

    def measured(scales):
        sample = Sample((scales * y)[:, 0], groups, 4, np.arange(200))
        return np.array(chance.measured_gains(scales * ours, scales * theirs, sample, REGRESSION.task)[:2])

    assert measured(10.0 ** -groups[:, None]) == pytest.approx(measured(1))
