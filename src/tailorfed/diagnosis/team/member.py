"""A member's side: its sums, and its own comparison with the team's totals."""

from __future__ import annotations

import numpy as np
from scipy import stats

from tailorfed.data.examples import Encoding
from tailorfed.data.federation import Rows
from tailorfed.data.owners import first_rows, number_in_order
from tailorfed.data.schema import Schema
from tailorfed.diagnosis.client.inputs import flattening_for
from tailorfed.diagnosis.messages import MOST_OUTPUTS
from tailorfed.diagnosis.team.messages import BENT, MOST_COLUMNS, MOST_LINEAR, Difference, Findings, Totals

_LEVEL = 0.01  # for each aspect, over all members
_LEAST_DISTANCE = 0.2  # standard deviations
_LEAST_SHARE = 0.01  # of the errors
_FEWEST_EXPECTED = 10  # rows that set an input, for the normal approximation
_PENALTIES = (0.03, 0.3, 3.0)  # for each row
_WIDEST = 5.0  # standard deviations, at which an input of the model is cut


class MemberDiagnosis:
    """Takes one row of each person. No sum shows a value that fewer than `fewest` of them have."""

    def __init__(self, rows: Rows, schema: Schema, fewest: int) -> None:
        chosen = np.arange(len(rows)) if rows.people is None else first_rows(number_in_order(rows.people))
        flattening = flattening_for(Encoding(schema.inputs, schema.input_shape, rows.x.__getitem__))
        x = flattening.apply(rows.x[chosen])
        y = rows.y[chosen]
        labels = np.eye(min(schema.outputs, MOST_OUTPUTS))[y % MOST_OUTPUTS] if schema.task.has_classes else y
        self.people = len(chosen)
        self.inputs = x.shape[1]
        self._columns = flattening.columns
        self._values = np.nan_to_num(np.column_stack([x, labels]).astype(np.float64))
        usual = np.median(self._values, axis=0)
        self._told = np.where((self._values != usual).sum(axis=0) < fewest, usual, self._values)
        self.outputs = self._values.shape[1] - self.inputs

    def moments(self) -> np.ndarray:
        """Returns the number of people, and the sums of their values and of the squares."""
        return np.concatenate([[self.people], self._told.sum(axis=0), np.square(self._told).sum(axis=0)])

    def slope(self, totals: Totals, weights: np.ndarray) -> np.ndarray:
        """Returns the gradient of half the shared model's squared errors."""
        terms, labels = self._model_rows(self._told, totals)
        return terms.T @ (terms @ weights - labels)

    def findings(self, totals: Totals, weights: np.ndarray) -> Findings:
        """Compares the member with the others, and its own fit with the shared model's."""
        level = _LEVEL / totals.members
        distances, p_values = self._against_others(totals)
        inputs = slice(self.inputs)
        labels = slice(self.inputs, None)
        return Findings(
            inputs=_difference(distances[inputs], p_values[inputs], level, self._columns),
            labels=_difference(distances[labels], p_values[labels], level, ()),
            concept=self._concept(totals, weights, level),
        )

    def _against_others(self, totals: Totals) -> tuple[np.ndarray, np.ndarray]:
        """Returns how far each mean is from the others', in the team's standard deviations, and its p-value."""
        others = max(totals.rows - self.people, 1)
        sums = np.array(totals.sums) - self._told.sum(axis=0)
        squares = np.array(totals.squares) - np.square(self._told).sum(axis=0)
        own = self._values
        mean = (sums + own.sum(axis=0)) / (others + self.people)
        variance = (squares + np.square(own).sum(axis=0)) / (others + self.people) - mean**2
        is_binary = np.isin(own, (0, 1)).all(axis=0) & np.isclose(sums, squares)
        is_tested = np.where(is_binary, min(self.people, others) * variance >= _FEWEST_EXPECTED / 2, variance > 1e-9)
        distances = np.abs(own.mean(axis=0) - sums / others) / np.sqrt(np.where(is_tested, variance, np.inf))
        return distances, 2 * stats.t.sf(distances / np.sqrt(1 / self.people + 1 / others), self.people - 1)

    def _concept(self, totals: Totals, weights: np.ndarray, level: float) -> Difference | None:
        """Tests whether the shared model's errors can be predicted here, by ridge regressions that leave one out."""
        terms, labels = self._model_rows(self._values, totals)
        errors = labels - terms @ weights
        count = self.people
        centred = errors - errors.mean(axis=0)
        shared = np.square(errors).sum(axis=1)
        with_level = np.square(centred * count / (count - 1)).sum(axis=1)
        linear = terms[:, 1:-BENT]
        axes, lengths, _ = np.linalg.svd(linear - linear.mean(axis=0), full_matrices=False)
        fits = []
        for penalty in _PENALTIES:
            kept = lengths**2 / (lengths**2 + penalty * count)
            leverage = 1 / count + np.square(axes) @ kept
            left = centred - axes @ (kept[:, None] * (axes.T @ centred))
            fits.append(np.square(left / (1 - leverage)[:, None]).sum(axis=1))
        with_slopes = min(fits, key=np.sum)

        has_other_slopes = _is_lower(with_slopes, with_level, level / 2 / len(_PENALTIES))
        own = with_slopes if has_other_slopes else with_level
        share = 1 - own.sum() / max(shared.sum(), 1e-12)
        # The level is one number for each output, which a test of the mean finds far sooner than one of the errors.
        t = np.abs(errors.mean(axis=0)) / np.maximum(errors.std(axis=0, ddof=1) / np.sqrt(count), 1e-12)
        has_other_level = 2 * stats.t.sf(t.max(), count - 1) < level / 2 / self.outputs
        if share < _LEAST_SHARE or not (has_other_slopes or has_other_level):
            return None
        return Difference(size=float(f"{share:.1g}"), only_level=not has_other_slopes)

    def _model_rows(self, values: np.ndarray, totals: Totals) -> tuple[np.ndarray, np.ndarray]:
        """Returns the shared model's terms, which are alike at every member, and the centred labels."""
        mean = np.array(totals.sums) / totals.rows
        variance = np.maximum(np.array(totals.squares) / totals.rows - mean**2, 0)
        typical = max(float(variance[: self.inputs].mean()), 1e-12)
        scale = np.sqrt(variance + 0.1 * typical)  # so that a rare input is not blown up
        x = ((values - mean) / scale)[:, : self.inputs].clip(-_WIDEST, _WIDEST)
        random = np.random.default_rng(0)
        if self.inputs > MOST_LINEAR:
            x = x @ random.normal(size=(self.inputs, MOST_LINEAR)) / np.sqrt(self.inputs)
        bent = np.abs(x @ random.normal(size=(x.shape[1], BENT)) / np.sqrt(x.shape[1]) + random.uniform(-1, 1, BENT))
        return np.column_stack([np.ones(len(x)), x, bent - 1]), (values - mean)[:, self.inputs :]


def _difference(
    distances: np.ndarray, p_values: np.ndarray, level: float, columns: tuple[str, ...]
) -> Difference | None:
    found = np.flatnonzero((p_values < level / len(p_values)) & (distances >= _LEAST_DISTANCE))
    if not len(found):
        return None
    largest_first = found[np.argsort(-distances[found])]
    named = list(dict.fromkeys(columns[place] for place in largest_first)) if columns else []
    return Difference(size=min(float(f"{distances[largest_first[0]]:.1g}"), 100), columns=named[:MOST_COLUMNS])


def _is_lower(errors: np.ndarray, than: np.ndarray, level: float) -> bool:
    gains = than - errors
    spread = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(spread > 0 and stats.t.sf(gains.mean() / spread, len(gains) - 1) < level)
