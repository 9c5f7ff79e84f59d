"""What candidates cost, and which of them go on. Work is counted in billions of arithmetic operations."""

from __future__ import annotations

import math

import numpy as np

from tailorfed.core.contract.context import ServerContext
from tailorfed.core.contract.search_pictures import Fate
from tailorfed.methods.alone.folds import PARTS
from tailorfed.methods.auto.candidate_set import CandidateSet
from tailorfed.methods.auto.candidates import Family
from tailorfed.methods.auto.solved import Solved

PERIOD = 5  # rounds between checks
_ENOUGH_HELD_OUT = 4000  # rows
# Moving a model in and out for a round takes as long as so many operations.
_PER_WEIGHT = 200
_PER_FIT = 2e6
_LEAST_DEFAULT = 1200.0
_PASSES_AFFORDED = 600
_LARGE_DEFAULT = 20_000.0
_FEWEST_AFFORDED = 120
_PATIENCE = 3  # checks without the least gain, after which a candidate has settled
_LEAST_GAIN = 5e-4  # relative to its loss
_FIRST_DROP = 10
_FORESIGHT = 4
_LEAST_USE = 0.03


def is_check(round: int) -> bool:
    """Returns whether candidates are judged in this round. The first rounds count, so that any run has a model."""
    return round <= 3 or round % PERIOD == 0


def costs(candidate_set: CandidateSet, s: ServerContext) -> np.ndarray:
    """Returns what one round of each candidate costs, for one fit on one client."""

    def cost(family: Family) -> float:
        if family.is_local_search:  # it is the baseline's work, which the budget does not count
            return 0.0
        training = family.training(s.training, s.problem)
        mean = s.problem.rows / s.problem.clients
        rows = training.steps * min(training.batch_size, mean) if training.steps else training.epochs * mean
        weights = sum(t.numel() for t in family.model.initial.values())
        if isinstance(family.method, Solved):
            inputs = family.model.example[0].numel()
            solving = inputs**2 * (2 * mean + 4 * inputs + _PER_WEIGHT)
            return (solving + _PER_FIT) / 1e9
        return (
            family.models_trained * (rows * candidate_set.operations[family] + _PER_WEIGHT * weights) + _PER_FIT
        ) / 1e9

    return np.array([cost(candidate.family) for candidate in candidate_set.candidates])


def default_budget(candidate_set: CandidateSet, rows: int, round_costs: np.ndarray) -> float:
    """Returns a budget that grows with the rows, not the clients. `round_costs` are for one fit on all clients."""
    dearest = rows * max(candidate_set.operations.values()) / 1e9
    wanted = max(_LEAST_DEFAULT, min(_PASSES_AFFORDED * dearest, _LARGE_DEFAULT), _FEWEST_AFFORDED * round_costs[1])
    return float(f"{wanted:.2g}")


def opening(round_costs: np.ndarray, budget: float, rows: int, most_folds: int) -> tuple[int, int]:
    """Returns the numbers of folds and candidates with which the first period takes at most a fifth of the budget."""
    folds = min(math.ceil(_ENOUGH_HELD_OUT * PARTS / rows), most_folds)
    count = len(round_costs)

    def is_too_dear() -> bool:
        return PERIOD * (folds + 1) * round_costs[:count].sum() > budget / 5

    while folds > 1 and is_too_dear():
        folds -= 1
    while count > 2 and is_too_dear():
        count -= 1
    return folds, count


def idle_checks(idle: np.ndarray, loss: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return np.where(gain > _LEAST_GAIN * loss, 0, idle + 1)


def judged(
    fate: np.ndarray, round: int, loss: np.ndarray, gain: np.ndarray, idle: np.ndarray, use: np.ndarray
) -> np.ndarray:
    """Returns the fates after a period. `gain` is what it took off `loss`, and `use` is the clients' reliance."""
    fate = np.where((fate == Fate.TRAINING) & (idle >= _PATIENCE), Fate.SETTLED, fate)
    hope = promise(loss, gain)
    is_hopeless = (hope > (loss.min() + hope.min()) / 2 * (1 + 1 / round)) & (use < _LEAST_USE) & (round >= _FIRST_DROP)
    return np.where((fate == Fate.TRAINING) & is_hopeless, Fate.DROPPED, fate)


def promise(loss: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return loss - _FORESIGHT * gain


def afforded(fate: np.ndarray, worst_first: np.ndarray, period_costs: np.ndarray, left: float) -> np.ndarray:
    """Returns the fates with which the next period takes a third of what is left, or all of it for one candidate."""
    fate = fate.copy()
    for number in worst_first:
        training = fate == Fate.TRAINING
        if training[number] and period_costs[training].sum() > (left if training.sum() == 1 else left / 3):
            fate[number] = Fate.UNAFFORDABLE
    return fate
