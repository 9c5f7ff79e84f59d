"""The pieces of `auto`, each against something that does not share its code."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional

from tailorfed.check.simulation import Scenario, simulate
from tailorfed.clients.client_data import ClientData, Split
from tailorfed.core.steps.batch import Examples
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors.record import Record
from tailorfed.methods.alone import blending
from tailorfed.methods.alone.folds import Folds
from tailorfed.methods.auto.offsets import LEVEL, Offsets
from tailorfed.methods.auto.solved import Solved
from tailorfed.models.table_net import PiecewiseLinear


@pytest.mark.parametrize("seed", range(8))
def test_the_best_shares_are_those_of_a_general_optimizer(seed):
    random = np.random.default_rng(seed)
    errors = random.normal(size=(30, 1, 2)) + random.normal(size=(30, 5, 2)) * random.uniform(0.2, 3, (5, 1))
    errors[:, 4] = errors[:, 3] * (1 if seed % 2 else 1e4)  # a twin, or one that has all but diverged

    def loss(shares):
        return np.square(np.einsum("m,rmo->ro", shares, errors[:, : len(shares)])).sum()

    whole = {"type": "eq", "fun": lambda shares: shares.sum() - 1}
    expected = minimize(loss, np.full(4, 0.25), bounds=[(0, 1)] * 4, constraints=whole, tol=1e-10)
    found = blending.best_shares(blending.products(errors))
    assert found.min() >= 0 and found.sum() == pytest.approx(1)
    assert loss(found) == pytest.approx(expected.fun, rel=1e-4)


def test_candidates_without_any_error_share_alike():
    assert blending.best_shares(np.zeros((4, 4))) == pytest.approx([0.25] * 4, abs=1e-3)


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_each_fold_trains_on_exactly_the_rows_that_it_does_not_hold_out(seed, in_order):
    random = np.random.default_rng(seed)
    sizes = random.integers(0, [[30], [9], [4]], (3, 12))

    def split(counts, first):
        numbers = first + torch.arange(counts.sum())
        return Split(Examples(numbers[:, None].float(), numbers), np.cumsum(counts) - counts, counts)

    train, val, test = (split(counts, 1000 * at) for at, counts in enumerate(sizes))
    count = 1 if in_order else 5
    folds = Folds(ClientData(tuple(map(str, range(12))), train, val, test, None), count, seed, in_order)
    for client in range(12):
        marked = val.of(client).y.tolist()
        own, lanes = sorted(train.of(client).y.tolist() + marked), range(client * folds.fits, (client + 1) * folds.fits)
        held = [folds.lanes.val.of(lane).y.tolist() for lane in lanes]
        assert [sorted(folds.lanes.train.of(lane).y.tolist() + out) for lane, out in zip(lanes, held, strict=True)] == [
            own
        ] * folds.fits
        assert held[0] == [] and held[1][: len(marked)] == marked
        assert folds.held_out.of(client).y.tolist() == [row for out in held for row in out]
        if in_order:
            assert sorted(held[1]) == own[len(own) - len(held[1]) :] and (held[1] == marked or not marked)
        else:
            assert sorted(row for out in held for row in out) == own


def test_ramps_interpolate_between_their_knots():
    pieces, x = PiecewiseLinear(5), torch.linspace(-4, 4, 81)[:, None]
    knots = np.append(pieces.starts, pieces.starts[-1] + 1 / pieces.slopes[-1])
    steps = [np.arange(6) > ramp for ramp in range(5)]
    expected = np.stack([np.interp(x[:, 0], knots, step) - np.interp(0, knots, step) for step in steps], axis=1)
    np.testing.assert_allclose(pieces(x), np.hstack([x, 0.6 * expected]), atol=1e-6)


def rows(task, count=40):
    random = np.random.default_rng(0)
    x = random.normal(size=(count, 3)) @ random.normal(size=(3, 3))
    signal = x @ random.normal(size=(3, 3)) + 2 * random.normal(size=(count, 3))
    return x, signal[:, 0] if task == "regression" else signal.argmax(axis=1)


@dataclass(frozen=True)
class SolvedAroundZero(Solved):
    def send(self, server, s):
        return Record(shared=server.shared * 0)


@pytest.mark.parametrize("executor", ["reference", "auto"])
def test_solving_is_ridge_regression_or_penalized_logistic_regression(executor):
    def solved(task, outputs, rounds):
        scenario = Scenario({"a": rows(task)}, outputs, ["linear"], Training(0.1, 16), executor=executor)
        with simulate(SolvedAroundZero(lam=7.0), scenario) as simulation:
            simulation.train(*[None] * rounds)
            weights = simulation.models()["a"]
            assert simulation.executor.fallbacks == []
        return np.column_stack([weights["head.weight"], weights["head.bias"]])

    x, y = rows("regression")
    padded = np.column_stack([x, np.ones(len(x))])
    ridge = np.linalg.solve(2 * padded.T @ padded + np.diag([7, 7, 7, 7 * LEVEL]), 2 * padded.T @ y)
    np.testing.assert_allclose(solved("regression", 1, 1)[0], ridge, atol=1e-3)

    x, y = rows("classification")
    level = LEVEL**-0.5  # a larger constant input is a weaker pull on its weight
    padded = np.column_stack([x, np.full(len(x), level)])
    logistic = LogisticRegression(C=1 / 7, fit_intercept=False, tol=1e-10, max_iter=1000).fit(padded, y)
    found = solved("classification", 3, 40)
    np.testing.assert_allclose(found - found.mean(axis=0), logistic.coef_ * [1, 1, 1, level], atol=1e-3)


@dataclass(frozen=True)
class OffsetsOfFortyRows(Offsets):
    def send(self, server, s):
        return Record(shared=server.shared, rows=torch.tensor(40.0, dtype=torch.float64))


def test_offsets_follow_a_plain_loop():
    x, y = rows("classification")
    scenario = Scenario({"a": (x, y)}, 3, ["mlp:4"], Training(0.1, 40))
    with simulate(OffsetsOfFortyRows(lam=20.0, decay=0.05, boost=4.0), scenario) as simulation:
        start = simulation.models()["a"]
        simulation.train(None, None, None)
        found = simulation.models()["a"]
    shared = {name: nn.Parameter(tensor.clone()) for name, tensor in start.items()}
    own = {name: torch.zeros_like(start[name]) for name in ("dense1.bias", "head.weight", "head.bias")}
    for _ in range(3):
        w = {name: tensor + own.get(name, 0) for name, tensor in shared.items()}
        hidden = functional.linear(torch.tensor(x), w["dense1.weight"], w["dense1.bias"]).relu()
        loss = functional.cross_entropy(functional.linear(hidden, w["head.weight"], w["head.bias"]), torch.tensor(y))
        for (name, tensor), slope in zip(shared.items(), torch.autograd.grad(loss, [*shared.values()]), strict=True):
            tensor.data -= 0.1 * (slope + 0.05 * tensor.data)
            if name in own:
                pull = 0.1 * 20 / 40 * (LEVEL if name == "head.bias" else 1)
                own[name] = (own[name] - 0.1 * slope * (4 if name == "dense1.bias" else 1)) / (1 + pull)
    torch.testing.assert_close(dict(found), {name: tensor.data + own.get(name, 0) for name, tensor in shared.items()})


def test_sums_that_no_errors_could_give_still_leave_a_blend():
    prior = blending.federation_prior(np.array([[1.0, 50.0], [-9.0, -3.0]]), 10)
    assert blending.best_shares(prior).sum() == pytest.approx(1)


def test_a_client_leaves_the_federations_blend_only_on_clear_evidence():
    random, prior = np.random.default_rng(0), np.array([[1.0, 1.0], [1.0, 1.3]])

    def share_of_the_second(extra):
        errors = random.normal(size=(40, 1, 1)) + random.normal(size=(40, 2, 1)) * np.array(extra)[:, None]
        return blending.client_shares(errors, prior, 3000)[0][1]

    assert np.mean([share_of_the_second([0, 0.55]) > 0.1 for _ in range(200)]) < 0.03
    assert np.mean([share_of_the_second([2, 0]) > 0.8 for _ in range(200)]) > 0.95
