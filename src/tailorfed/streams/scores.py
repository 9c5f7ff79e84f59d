"""What one client measures of one method: predictions made before training, and how earlier concepts fare."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tailorfed.streams.stored import Stored, empty

METRICS = ("accuracy", "rmse", "mae")
MOST_BINS = 128
HISTORY, _HISTORY_STEP = 10, 25  # entries, and rows between them: enough to reach back to an alarm's onset


def row_scores(metric: str, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`in_units` of their mean is the metric."""
    if metric == "accuracy":
        return (outputs.argmax(axis=1) == y).astype(np.float64)
    return np.abs(outputs[:, 0].astype(np.float64) - y) ** (2 if metric == "rmse" else 1)


def in_units(metric: str, mean: np.ndarray | float, target_scale: float) -> np.ndarray:
    return np.asarray(mean if metric == "accuracy" else target_scale * (np.sqrt(mean) if metric == "rmse" else mean))


@dataclass
class Curve(Stored):
    """Sums by stretch of rounds. When there are too many, neighbours merge."""

    bins: np.ndarray = field(default_factory=empty(3))  # rows, and the sums of their scores and their times
    width: int = 1  # rounds in a bin

    def add(self, round: int, scores: np.ndarray, times: np.ndarray) -> None:
        self.bins = self.as_of(round)
        self.width = _width(round)
        self.bins[-1] += len(scores), scores.sum(), times.sum()

    def as_of(self, round: int) -> np.ndarray:
        """The bins that every client has in that round."""
        width = _width(round)
        bins = np.zeros((round // width + 1, 3))
        np.add.at(bins, np.arange(len(self.bins)) * self.width // width, self.bins)
        return bins


def _width(round: int) -> int:
    return 1 << (round // MOST_BINS).bit_length()


@dataclass
class LastValue(Curve):
    """The baseline that repeats the label of the client's previous row."""

    previous: float = 0.0

    def see(self, round: int, metric: str, y: np.ndarray, times: np.ndarray, is_scored: bool) -> None:
        guesses = np.append(self.previous, y[:-1])
        self.previous = float(y[-1])
        if is_scored:
            self.add(round, guesses == y if metric == "accuracy" else row_scores(metric, guesses[:, None], y), times)


@dataclass
class Retention(Stored):
    """With R[t, j] the mean row score on the probes of concept j when concept t ends."""

    learned: np.ndarray = field(default_factory=empty())  # R[j, j], for each concept that has ended; NaN without probes
    lowest: np.ndarray = field(default_factory=empty())  # of R[t, j] over t
    highest: np.ndarray = field(default_factory=empty())
    tasks: np.ndarray = field(
        default_factory=empty(dtype=np.int64)
    )  # which task learned it, under a remedy that has tasks
    history: np.ndarray = field(default_factory=empty(2))  # row, task, then each probe's score, in the current concept

    def is_due(self, row: int) -> bool:
        return not len(self.history) or row - self.history[-1, 0] >= _HISTORY_STEP

    def note(self, row: int, task: int, scores: np.ndarray) -> None:
        history = np.full((len(self.history) + 1, max(self.history.shape[1], 2 + len(scores))), np.nan)
        history[:-1, : self.history.shape[1]] = self.history
        history[-1, : 2 + len(scores)] = [row, task, *scores]
        self.history = history[-HISTORY:]

    def close(self, onset: int, probes: int) -> int:
        """An alarm comes late, so what counts as learned is the last entry from before its onset. Returns which."""
        entry = int((self.history[:, 0] <= onset).sum()) - 1
        _, task, *scores = self.history[entry, : 2 + probes] if entry >= 0 else (0, 0)
        score = np.nanmean(scores) if np.isfinite(scores).any() else np.nan
        self.learned, self.lowest, self.highest = (
            np.append(own, score) for own in (self.learned, self.lowest, self.highest)
        )
        self.tasks = np.append(self.tasks, int(task))
        self.history = self.history[:0, :2]
        return entry

    def observe(self, scores: np.ndarray) -> None:
        """`scores` are those of the ended concepts now, with NaN for those without probes."""
        self.lowest = np.fmin(self.lowest, scores)
        self.highest = np.fmax(self.highest, scores)


def transfer(learned: np.ndarray, best: np.ndarray, last: np.ndarray, sign: int) -> tuple[float, float]:
    """Forgetting and backward transfer over earlier concepts. `sign` is -1 where lower scores are better."""
    return float(sign * (best - last).mean()) + 0.0, float(sign * (last - learned).mean()) + 0.0
