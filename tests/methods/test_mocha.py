from dataclasses import replace

import numpy as np
import pytest
from methods.oracles import Quadratic, assert_near, batches, labelled, rounds, run, scored
from scipy.linalg import sqrtm
from scipy.optimize import minimize
from sklearn.svm import LinearSVC

from tailorfed.check.simulation import simulate
from tailorfed.errors import InputError
from tailorfed.methods import Mocha

pytestmark = pytest.mark.usefixtures("any_cell_size")
RELATED = np.array([[0.4, 0.2, -0.1], [0.2, 0.35, -0.15], [-0.1, -0.15, 0.25]])


class GivenRelations(Mocha):
    def init_server(self, s):
        server = super().init_server(s)
        return server.but(sig=server.sig.new_tensor(RELATED))


def with_bias(x):
    return np.c_[x, np.ones(len(x))]


def signs(y):
    return np.where(np.asarray(y)[:, None] == np.arange(3), 1.0, -1.0)


def stacked(models):
    """[clients, outputs, inputs and the bias]"""
    return np.array([np.c_[model["head.weight"], model["head.bias"]] for model in models.values()])


def test_the_dual_never_falls_and_the_gap_closes_despite_drop_outs():
    scenario, lam, random = labelled(sizes=(5, 7, 9)), 0.5, np.random.default_rng(0)
    rows = [(with_bias(x), signs(y)) for x, y in scenario.clients.values()]
    duals, gaps = [0.0], []
    with simulate(GivenRelations(lam=lam, relate_every=0), scenario) as sim:
        for round in range(1, 61):
            sim.train([client for client in "abc" if random.random() > 0.3] or ["a"] if round > 1 else None)
            a = [sim.checkpoint.get(client, round).a.numpy() for client in range(3)]
            assert all(((part >= 0) & (part <= 1)).all() for part in a)
            v = np.array([(a_i * y).T @ x / len(x) for a_i, (x, y) in zip(a, rows, strict=True)])
            w = np.tensordot(RELATED, v, 1) / lam
            hinge = sum(np.maximum(0, 1 - y * (x @ w_i.T)).sum() / len(x) for w_i, (x, y) in zip(w, rows, strict=True))
            primal = hinge + lam / 2 * np.vdot(w, np.tensordot(np.linalg.inv(RELATED), w, 1))
            duals.append(sum(a_i.sum() / len(a_i) for a_i in a) - np.vdot(v, np.tensordot(RELATED, v, 1)) / (2 * lam))
            gaps.append(primal - duals[-1])
        assert_near(stacked(sim.models()), w)
    assert np.diff(duals).min() > -1e-12
    assert min(gaps) > -1e-12
    assert gaps[-1] < 1e-3 * gaps[0]


def test_unrelated_clients_are_independent_svms():
    scenario, lam = labelled(sizes=(7, 9)), 0.3
    found = stacked(scored(Mocha(lam=lam, relate_every=0), scenario, [None] * 60))
    for w, (x, y) in zip(found, scenario.clients.values(), strict=True):
        # The penalty is lam m / 2 |w|^2 on a mean; liblinear's is 1/2 |w|^2 on C times a sum.
        svm = LinearSVC(C=1 / (lam * 2 * len(x)), loss="hinge", fit_intercept=False, tol=1e-10, max_iter=10**6)
        assert_near(w, [svm.fit(with_bias(x), column).coef_[0] for column in signs(y).T], 1e-4)


def test_unrelated_clients_are_independent_ridge_regressions():
    q, lam = Quadratic((5, 7, 9)), 0.2
    found = stacked(scored(Mocha(lam=lam, relate_every=0), q.scenario(0.1, steps=None), [None] * 20))
    assert_near(found[:, 0], [q.prox(name, np.zeros(3), 2 * lam * 3) for name in "abc"], 1e-6)  # half the error


def test_learning_the_relations_minimizes_the_joint_objective():
    q, lam, eps = Quadratic((5, 7, 9)), 0.2, 0.2

    def objective(values):  # the best Sig leaves the squared trace norm as the penalty
        w = values.reshape(3, 3)
        error = sum((w_i - q.c[name]) @ q.gradient(name, w_i) / 4 for name, w_i in zip("abc", w, strict=True))
        return error + lam / 2 * np.sqrt(np.linalg.eigvalsh(w @ w.T) + eps).sum() ** 2

    found = scored(Mocha(lam=lam, relate_every=3, eps=eps), q.scenario(0.1, steps=None), [None] * 45)
    assert_near(stacked(found).ravel(), minimize(objective, np.ones(9), tol=1e-9).x, 1e-3)


def test_it_is_a_plain_loop_that_recomputes_w_after_the_relations():
    scenario, lam, eps, cohorts = labelled(), 0.05, 0.01, (None, ["a", "c"], ["b", "c"], None)
    v, sig = np.zeros((3, 3, 5)), np.eye(3) / 3
    a = {client: np.zeros((len(y), 3)) for client, (_, y) in scenario.clients.items()}
    for round, cohort in rounds(scenario, cohorts):
        w, r = np.tensordot(sig, v, 1) / lam, max(np.abs(sig).sum(axis=1) / sig.diagonal())
        for client in cohort:
            i, (x, y) = "abc".index(client), scenario.clients[client]
            x, y, n, q, dv = with_bias(x), signs(y), len(x), r * sig[i, i] / lam, np.zeros((3, 5))
            for _, (j,) in batches(scenario, client, round, (x, np.arange(n)), batch_size=1):
                j = int(j)
                new = np.clip(a[client][j] + n * (1 - y[j] * ((w[i] + q * dv) @ x[j])) / (q * x[j] @ x[j]), 0, 1)
                dv += np.outer((new - a[client][j]) * y[j], x[j]) / n
                a[client][j] = new
            v[i] += dv
        if round % 2 == 0:
            columns = (np.tensordot(sig, v, 1) / lam).reshape(3, -1).T
            root = sqrtm(columns.T @ columns + eps * np.eye(3))
            sig = root / root.trace()
    models, server = run(Mocha(lam=lam, relate_every=2, eps=eps), scenario, cohorts)
    assert_near(server.sig, sig)
    assert_near(stacked(models), np.tensordot(sig, v, 1) / lam)


def test_rows_of_zeros_train_the_bias_alone():
    scenario = replace(labelled(), clients={"a": (np.zeros((4, 4)), np.array([1, 1, 1, 1]))})
    (w,) = stacked(scored(Mocha(lam=0.1, relate_every=0), scenario, [None]))
    assert_near(w, np.c_[np.zeros((3, 4)), [-1, 1, -1]])


def test_a_step_size_is_refused_since_it_would_do_nothing():
    with pytest.raises(InputError, match="no step size"):
        Mocha(lr=0.1)
