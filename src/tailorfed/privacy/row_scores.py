"""The only scores that leave a member under row-level privacy: those of shared models on its test rows, with noise.

A personal model learns from the training rows without noise. One such row can change all its predictions, so no
useful amount of noise would cover its score.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tailorfed.core.contract.capabilities import BringsClient, capability
from tailorfed.core.contract.method import overrides
from tailorfed.core.planning.plan import Plan
from tailorfed.data.schema import Schema
from tailorfed.evaluate.outcome import Repeat
from tailorfed.evaluate.tallies import capped_tally, repaired_tally, tally_sensitivity, tally_size
from tailorfed.privacy.accounting import SHARES
from tailorfed.privacy.row_noise import RowNoise

_PERSONALIZING_HOOKS = ("init_client", "begin", "personalize", "adaptation")


def shared_labels(plans: Mapping[str, Plan]) -> list[str]:
    """Returns the labels of the methods whose model is the server's message as it is."""

    def is_shared(plan: Plan) -> bool:
        method = plan.method
        brings_client = capability(method, BringsClient) is not None
        if not method.uplink or brings_client or method.personal(plan.models[0]):
            return False
        return not any(overrides(method, function) for function in _PERSONALIZING_HOOKS)

    return [label for label, plan in plans.items() if is_shared(plan)]


def noisy_scores_size(plans: Mapping[str, Plan], metric: str, schema: Schema) -> int:
    """Returns the length of `noisy_scores`, which is 0 if no method's score can be reported."""
    return len(shared_labels(plans)) * tally_size(metric, schema)


def noisy_scores(noise: RowNoise, plans: Mapping[str, Plan], repeat: Repeat, metric: str) -> np.ndarray:
    """Returns a vector for the team to add up. `repeat` has one client, the member."""
    schema = repeat.federation.schema
    y = repeat.federation.test.y
    labels = shared_labels(plans)
    exact = np.zeros((len(labels), tally_size(metric, schema)))
    for place, label in enumerate(labels):
        outcome = repeat.outcomes.get(label)
        if outcome and outcome.test_outputs is not None:
            exact[place] = capped_tally(metric, outcome.test_outputs, y, schema)
    sensitivity = tally_sensitivity(metric, schema) * max(len(labels), 1) ** 0.5
    return noise.noised("scores", "test", exact.ravel(), sensitivity, SHARES["scores"])


def noisy_tallies(total: np.ndarray, plans: Mapping[str, Plan], metric: str, schema: Schema) -> dict[str, np.ndarray]:
    """Returns each method's tally, from the sum of the members' `noisy_scores`."""
    parts = np.reshape(total, (-1, tally_size(metric, schema)))
    return {
        label: repaired_tally(metric, part, schema) for label, part in zip(shared_labels(plans), parts, strict=True)
    }
