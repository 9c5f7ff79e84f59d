"""How much one method gains over another, with a 95% interval, and the verdict that follows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.95
UPPER_QUANTILE = (1 + CONFIDENCE) / 2
FEWEST_FOR_INTERVAL = 5  # people
VERDICTS = ("better", "worse", "within_noise", "too_few_rows")
NOT_REPORTED = "not_reported"  # in place of a verdict, for a member of a team


@dataclass(frozen=True)
class Gains:
    """Each group's gain and its interval. It is positive where the method is better, and NaN with too few rows."""

    gain: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def verdicts(self) -> np.ndarray:
        """Each group's verdict, which is one of `VERDICTS`."""
        return np.select([self.low > 0, self.high < 0, np.isfinite(self.low)], VERDICTS[:3], VERDICTS[3])
