"""The diagnosis of a real team, from totals alone."""

import numpy as np
import pytest

from tailorfed.data.federation import Rows
from tailorfed.data.schema import Schema
from tailorfed.diagnosis.team.member import MemberDiagnosis
from tailorfed.diagnosis.team.messages import Totals, terms_of
from tailorfed.diagnosis.team.shared_model import fit_shared

SCHEMA = Schema(task="classification", target="y", classes=("no", "yes"), input_shape=(6,))


def member(seed, shift=0.0, sign=1.0, level=0.0, rows=300):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 6))
    x[:, 4] += shift
    y = sign * x[:, 0] + np.abs(x[:, 1]) - 0.8 + level + generator.logistic(size=rows) / 2 > 0
    return MemberDiagnosis(Rows(x, y.astype(np.int64), np.array([0, rows]), None), SCHEMA, 5)


def findings(members):
    rows, *moments = sum(one.moments() for one in members).tolist()
    totals = Totals(members=len(members), rows=rows, sums=moments[:8], squares=moments[8:])
    weights = fit_shared(lambda weights: sum(one.slope(totals, weights) for one in members), terms_of(6), 2)
    return [one.findings(totals, weights) for one in members]


def test_members_that_are_alike_are_seldom_told_apart():
    teams = [findings([member(10 * team + number) for number in range(4)]) for team in range(20)]
    assert sum(any(one.inputs or one.labels or one.concept for one in team) for team in teams) <= 2


@pytest.mark.parametrize("change", [{"shift": 1.0}, {"sign": -1.0}, {"level": 1.5}])
def test_the_aspect_in_which_one_member_differs_is_found(change):
    odd, *_ = findings([member(0, **change), *map(member, range(1, 6))])
    assert (odd.inputs and odd.inputs.columns) == (["x[4]"] if "shift" in change else None)
    assert bool(odd.labels) == ("level" in change)
    assert (odd.concept and odd.concept.only_level) == (None if "shift" in change else "level" in change)


def test_conjugate_gradients_reach_the_ridge_solution():
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(200, 12)), generator.normal(size=(200, 2))
    found = fit_shared(lambda weights: x.T @ (x @ weights - y), 12, 2)
    assert found == pytest.approx(np.linalg.solve(x.T @ x + 3 * np.eye(12), x.T @ y), abs=1e-3)


def test_no_sum_shows_a_value_of_a_few_people():
    def moments(rare):
        x = np.zeros((50, 6))
        x[:rare, 0] = 1
        return MemberDiagnosis(Rows(x, np.arange(50) % 2, np.array([0, 50]), None), SCHEMA, 5).moments().tolist()

    assert moments(0) == moments(4) != moments(5)
