"""The interval of a gain, as in `gains`, from sums that add up across members. Errors are in standardized units.

accuracy            rows, rows that only the method gets right, rows that only the baseline does
balanced accuracy   the same three for each class
log loss, MAE       with d a row's difference in loss: sums of d, of d squared, and of the imaginary row's square
RMSE                with a and b a row's two squared errors: sums of aa, ab, bb, and of the imaginary row's square
AUC                 the variance of the member's gain, and what it would be unpaired, both times rows squared
"""

from __future__ import annotations

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.evaluate.gains import IMAGINARY_PLACEMENT, PROPORTIONS, adjusted_cells, delong_variances
from tailorfed.evaluate.histograms import histogram_shape, histogram_variance, ranked_sides, score_histogram
from tailorfed.evaluate.metrics import row_values
from tailorfed.evaluate.tallies import LOSS, OWN_PART, ROWS, standardized


def paired_sums(metric: str, outputs: np.ndarray, baseline: np.ndarray, y: np.ndarray, schema: Schema) -> np.ndarray:
    if len(y) == 0:
        return np.zeros(_size(metric, schema))
    if metric == "auc":
        with np.errstate(divide="ignore", invalid="ignore"):
            paired = delong_variances(outputs, baseline, y, np.zeros_like(y), np.array([len(y)]))[0][0]
        unpaired = sum(histogram_variance(score_histogram(side, y)) for side in (outputs, baseline))
        return np.nan_to_num([paired, unpaired]) * len(y) ** 2
    ours, theirs = (row_values(metric, side, y, standardized(schema)) for side in (outputs, baseline))
    if metric in PROPORTIONS:
        strata, count = (y if metric == "balanced_accuracy" else np.zeros_like(y)), _size(metric, schema) // 3
        return np.concatenate([np.bincount(strata, rows, count) for rows in (None, ours > theirs, ours < theirs)])
    change = theirs - ours
    apart = change if metric == "log_loss" else outputs.reshape(-1).astype(np.float64) - baseline.reshape(-1)
    if metric == "rmse":
        return np.array([ours @ ours, ours @ theirs, theirs @ theirs, apart @ apart])
    return np.array([change.sum(), change @ change, apart @ apart])


def check_paired_sums(metric: str, sums: np.ndarray, rows: float, schema: Schema) -> None:
    if len(sums) != _size(metric, schema):
        raise ValueError(f"A comparison by {metric} is {_size(metric, schema)} numbers, not {len(sums)}.")
    possible = (sums[1 if metric in ("log_loss", "mae") else 0 :] >= 0).all()
    if metric in PROPORTIONS:
        sizes, won, lost = sums.reshape(3, -1)
        possible = possible and (sums == np.rint(sums)).all() and sizes.sum() == rows and (won + lost <= sizes).all()
    if not possible:
        raise ValueError(f"No rows could give the numbers in a comparison by {metric}.")


def proportions_centre_and_variance(sums: np.ndarray) -> tuple[float, float]:
    cells = sums.reshape(3, -1)
    sizes, won, lost = cells[:, cells[0] > 0]
    centre, variance = adjusted_cells(sizes, won - lost, won + lost, np.zeros(len(sizes), np.int64), 1)
    return centre[0], variance[0]


def mean_loss_variance(sums: np.ndarray, rows: float, imaginary: float) -> float:
    """The paired t-test's, for log loss and MAE. `imaginary` is the squared difference in an imaginary row."""
    return max(sums[1] - sums[0] / rows * sums[0], 0) / (rows * (rows - 1)) + 2 * imaginary / rows**2


def rmse_variance(sums: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> float:
    """By the delta method, which the jackknife nears as rows come. `ours` and `theirs` are tallies."""
    rows, totals = ours[ROWS], np.array([ours[LOSS], theirs[LOSS]])
    slopes = np.where(totals > 0, [-0.5, 0.5] / np.sqrt(totals / rows), 0)
    scatter = sums[[[0, 1], [1, 2]]] - np.outer(totals, totals) / rows
    return max(slopes @ scatter @ slopes, 0) / (rows * (rows - 1)) + 2 * sums[3] / rows**3


def auc_variance(sums: np.ndarray, ours: np.ndarray, theirs: np.ndarray, schema: Schema) -> float:
    """Histograms cannot pair rows. So pairing is taken to remove the share of the variance that it does at members."""
    histograms = [side[OWN_PART:].reshape(histogram_shape(schema.outputs)) for side in (ours, theirs)]
    paired, unpaired = sums
    sides = ranked_sides(histograms[0])
    imaginary = 2 * IMAGINARY_PLACEMENT**2 * (1 / sides**2).sum() / np.float64(len(sides)) ** 2
    return (paired / unpaired if unpaired > 0 else 1) * sum(map(histogram_variance, histograms)) + imaginary


def _size(metric: str, schema: Schema) -> int:
    return {"balanced_accuracy": 3 * schema.outputs, "rmse": 4, "auc": 2}.get(metric, 3)
