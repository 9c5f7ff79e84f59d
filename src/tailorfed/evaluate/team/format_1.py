"""Members' final scores as a coordinator's home of format 1 holds them, turned into today's sums.

Those members sent their sums openly, counted rows as people, and knew no naive answer and no chance of gain.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.metrics import unit_of
from tailorfed.evaluate.people import PERIODS
from tailorfed.evaluate.results.scorer import pooled_gain
from tailorfed.evaluate.results.scores import ClientScore
from tailorfed.evaluate.selection import ALONE
from tailorfed.evaluate.statistics.comparison import Comparison
from tailorfed.evaluate.tallies import METRIC_SUMS, ROWS, tally_scores
from tailorfed.evaluate.team.member_scores import OpenScores, ScoreSums, rounded_score


def read_format_1(
    content: str, metric: str, schema: Schema, labels: Sequence[str]
) -> tuple[np.ndarray, OpenScores | None]:
    """Returns what `score_sums` and `open_scores` would give for that member."""
    methods = json.loads(content)["methods"]
    sums = ScoreSums.zeros(metric, schema, labels)
    scores = {}
    rows = 0
    for label in labels:
        if label not in methods:
            continue
        stored = methods[label]
        method = sums.methods[label]
        rows = stored["test"][metric][ROWS]
        method.tallies |= {name: tally for name, tally in _tallies(stored).items() if name in method.tallies}
        test, _ = tally_scores(metric, method.tallies[metric], schema)
        scores[label] = ClientScore(test=test)
        if stored["paired"] is not None and test is not None:
            comparison = _comparison(stored, methods[ALONE], metric, schema)
            method.against_alone = comparison.vector()
            gain = pooled_gain(comparison.gains(unit_of(comparison.metric, schema)))
            scores[label] = ClientScore(test=test, gain=gain.pooled, interval=gain.interval, verdict=gain.verdict)
    sums.counts[:] = 1, rows
    if len(scores) < len(labels):
        sums = ScoreSums.zeros(metric, schema, labels)
    if rows < FEWEST_PEOPLE:
        return sums.vector(), None
    return sums.vector(), OpenScores(methods={label: rounded_score(score) for label, score in scores.items()})


def _tallies(stored: dict[str, Any]) -> dict[str, np.ndarray]:
    tallies = {name: np.array(values) for name, values in stored["test"].items()}
    if "log_loss" in tallies:
        rows = 0 if stored["auc"] is None else tallies["log_loss"][ROWS]
        tallies["auc"] = np.array([*tallies["log_loss"][:METRIC_SUMS], rows, rows * (stored["auc"] or 0)])
    return tallies


def _comparison(stored: dict[str, Any], alone: dict[str, Any], metric: str, schema: Schema) -> Comparison:
    """Rebuilds the comparison with training alone, with those products that the interval of the gain needs."""
    rows = stored["test"][metric][ROWS]
    paired = np.array(stored["paired"])
    unscaled = schema.model_copy(update={"target_scale": 1.0})
    scores = [tally_scores(metric, _tallies(side)[metric], unscaled)[0] for side in (stored, alone)]
    ours, theirs = rows * np.array(scores, float) ** (2 if metric == "rmse" else 1)
    more = theirs - ours
    products = np.outer([rows, ours, more], [rows, ours, more]) / rows
    if metric == "rmse":
        aa, ab, bb, imaginary = paired
        products[1:, 1:] = [[aa, ab - aa], [ab - aa, aa - 2 * ab + bb]]
    elif not schema.task.metric(metric).higher_is_better:
        products[2, 2], imaginary = paired[1:]
    elif metric == "auc":  # its variance has the imaginary rows in it
        products[2, 2] += (stored["variance"] or 0) * rows * (rows - 1)
        imaginary = 0
    else:
        cells = paired.reshape(3, -1)
        sizes, won, lost = cells[:, cells[0] > 0]
        weights = (rows / sizes / len(sizes)) ** 2
        products[2, 2] += weights @ (won + lost - (won - lost) ** 2 / sizes)
        imaginary = rows * weights.mean()
    parts = rows, imaginary, [rows, ours, more], products, np.zeros((PERIODS, 3))
    return Comparison(schema.task.metric(metric), *(np.array([part], np.float64) for part in parts))
