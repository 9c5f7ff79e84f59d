"""How much noise a budget allows, and how much of it is spent. The mathematics is the library dp-accounting's.

Where nothing is sampled, rounds compose to one Gaussian mechanism, which has an exact formula. Otherwise each round
gets an equal share of the Renyi divergence at one order. That order follows from the budget alone, so the count of
rounds is a whole ledger, even if a round's rate or number of steps differs from the last one's.

At the row level, the figures that a client reports beside its updates take `SHARES` of that divergence.
"""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

from tailorfed.core.planning.protection import Budget

_ORDERS = (*range(2, 65), 80, 96, 128, 192, 256, 384, 512, 1024, 2048, 4096)

SHARES = {
    "survey": 0.3,
    "classes": 0.05,
    "categories": 0.04,
    "row counts": 0.01,
    "size of inputs": 0.02,
    "scores": 0.03,
}
BESIDE_TRAINING = sum(SHARES.values())
NAMING_DELTA = 0.1  # the share of a row-level delta that is the chance that one row gets a name reported


def client_noise(budget: Budget) -> float:
    """Returns the noise on a round's sum, over the clip."""
    if budget.rate is None:
        return _exact_noise(budget.epsilon, budget.delta) * math.sqrt(_releases(budget))
    return _noise(budget.epsilon, budget.delta, budget.rate, _releases(budget))


def row_noise(budget: Budget, rate: float, gradients: int) -> float:
    """Returns the noise on a sum of rows' gradients, over the clip, for a client that takes so many a round."""
    return _noise(budget.epsilon, _delta(budget), rate, gradients * _releases(budget), BESIDE_TRAINING)


def whole_noise(epsilon: float, delta: float) -> float:
    """Returns the noise, over the sensitivity, of one figure that takes a whole row-level budget."""
    return _noise(epsilon, delta * (1 - NAMING_DELTA), 1.0, 1)


def spent(budget: Budget, rounds: int) -> float:
    """Returns epsilon after so many rounds of each method. They may exceed the budget, for runs that add up."""
    import dp_accounting

    share = rounds / budget.rounds
    if budget.level == "row":  # the other figures count as spent from the start
        share = 1 - (1 - BESIDE_TRAINING) * (1 - share)
    if not share:
        return 0.0
    if budget.level == "client" and budget.rate is None:
        noise = _exact_noise(budget.epsilon, budget.delta) / math.sqrt(share)
        epsilon = dp_accounting.get_epsilon_gaussian(noise, budget.delta)
    else:
        delta = _delta(budget)
        whole = dp_accounting.GaussianDpEvent(_noise(budget.epsilon, delta, 1.0, 1) / math.sqrt(share))
        epsilon = _accountant(budget.epsilon, delta).compose(whole).get_epsilon(delta)
    return budget.epsilon if share == 1 else float(epsilon)


def _delta(budget: Budget) -> float:
    return budget.delta * (1 - NAMING_DELTA) if budget.level == "row" else budget.delta


def _releases(budget: Budget) -> int:
    return budget.rounds * budget.turns * budget.methods


@cache
def _exact_noise(epsilon: float, delta: float) -> float:
    import dp_accounting

    return float(dp_accounting.get_sigma_gaussian(epsilon, delta))


@cache
def _noise(epsilon: float, delta: float, rate: float, releases: int, reserved: float = 0.0) -> float:
    """Returns the noise for so many sampled releases. `reserved` is the budget's share for other figures."""
    import dp_accounting as dp

    others = [dp.GaussianDpEvent(_noise(epsilon, delta, 1.0, 1) / math.sqrt(reserved))] if reserved else []

    def event(noise: float) -> Any:
        step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise))
        return dp.ComposedDpEvent([dp.SelfComposedDpEvent(step, releases), *others])

    fresh = partial(_accountant, epsilon, delta)
    bracket = dp.LowerEndpointAndGuess(0.01, 1)
    return float(dp.calibrate_dp_mechanism(fresh, event, epsilon, delta, bracket, tol=1e-6))


def _accountant(epsilon: float, delta: float) -> Any:
    import dp_accounting

    return dp_accounting.rdp.RdpAccountant([_order(epsilon, delta)])


@cache
def _order(epsilon: float, delta: float) -> int:
    """Returns the best Renyi order for a Gaussian mechanism that uses the whole budget."""
    import dp_accounting as dp

    accountant = dp.rdp.RdpAccountant(_ORDERS).compose(dp.GaussianDpEvent(_exact_noise(epsilon, delta)))
    return int(accountant.get_epsilon_and_optimal_order(delta)[1])
