"""What follows from an event's bands of risk: the counts at each threshold, and the points of a calibration plot."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tailorfed.evaluate.results.evidence import AmountBand, Estimate, RiskEvidence
from tailorfed.evaluate.statistics.comparison import NORMAL_QUANTILE

_GROUPS = 10
_FEWEST_EVENTS = 15  # that end a group early, where the rows are few and the risk is high


@dataclass(frozen=True)
class Decision:
    """What comes of acting on every row whose predicted risk is at least the threshold."""

    threshold: float
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    people_per_row: float

    @property
    def flagged(self) -> int:
        return self.true_positives + self.false_positives

    @property
    def rows(self) -> int:
        return self.flagged + self.false_negatives + self.true_negatives

    @property
    def sensitivity(self) -> Estimate:
        return share(self.true_positives, self.false_negatives, self.people_per_row)

    @property
    def specificity(self) -> Estimate:
        return share(self.true_negatives, self.false_positives, self.people_per_row)

    @property
    def precision(self) -> Estimate:
        return share(self.true_positives, self.false_positives, self.people_per_row)

    @property
    def negative_predictive_value(self) -> Estimate:
        return share(self.true_negatives, self.false_negatives, self.people_per_row)

    @property
    def net_benefit(self) -> float:
        return (self.true_positives - self.false_positives * self.threshold / (1 - self.threshold)) / self.rows


def decisions(risk: RiskEvidence) -> list[Decision]:
    """Returns one for each threshold that flags any row, from the threshold 0, which flags all."""
    rows = sum(band.rows for band in risk.bands)
    events = sum(band.events for band in risk.bands)
    found = []
    flagged = rows
    caught = events
    for band in risk.bands:
        if flagged:
            wrong = flagged - caught
            found.append(
                Decision(band.threshold, caught, wrong, events - caught, rows - events - wrong, risk.people / rows)
            )
        flagged -= band.rows
        caught -= band.events
    return found


def share(hits: int, misses: int, people_per_row: float) -> Estimate:
    """Returns the share with Wilson's interval, as if a person's rows told no more than one of them."""
    value = hits / (hits + misses)
    slack = NORMAL_QUANTILE**2 / ((hits + misses) * people_per_row)
    centre = (value + slack / 2) / (1 + slack)
    reach = math.sqrt(slack * (value * (1 - value) + slack / 4)) / (1 + slack)
    return Estimate(value=value, interval=[max(centre - reach, 0), min(centre + reach, 1)])


def calibration_points(risk: RiskEvidence) -> list[AmountBand]:
    """Joins the bands into groups of a tenth of the rows, or of a tenth of the events where those come sooner."""
    rows = sum(band.rows for band in risk.bands)
    events = sum(band.events for band in risk.bands)
    enough = max(min(events, rows - events) / _GROUPS, _FEWEST_EVENTS)
    groups = [[0, 0, 0.0]]  # rows, events, and expected events
    for band in reversed([band for band in risk.bands if band.rows]):
        size, seen, _ = groups[-1]
        if size >= rows / _GROUPS or min(seen, size - seen) >= enough:
            groups.append([0, 0, 0.0])
        for place, more in enumerate((band.rows, band.events, band.rows * band.predicted)):
            groups[-1][place] += more
    return [
        AmountBand(
            rows=int(size), predicted=expected / size, observed=share(int(seen), int(size - seen), risk.people / rows)
        )
        for size, seen, expected in reversed(groups)
    ]
