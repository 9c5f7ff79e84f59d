"""One client's watch over its own stream. A detector raises a suspicion, and some rows later that is judged."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tailorfed.core import keys
from tailorfed.streams.detectors import concept
from tailorfed.streams.detectors.errors import rise, river_suspects
from tailorfed.streams.detectors.inputs import chance_of_inputs
from tailorfed.streams.detectors.series import jumps, levels_and_spreads, sketch, standardized
from tailorfed.streams.stored import Stored, appended, empty

_STRIDE = 25  # rows between tests
_REFERENCE, _RECENT = 300, 200  # the first rows since the last alarm, and the latest, are held
_WINDOW = 100  # of the latest, whose inputs are tested
_WAIT = 50  # rows from a suspicion to its judgement
_MOST_ERRORS = 1000
_REFITS = (50, 100, 200, 300)  # rows since the last alarm
_LEVEL, _CONFIRMING_LEVEL = 0.001, 0.01  # of one test of inputs; 1,000 rows have 40
_SURE_RISE, _SOME_RISE = 3.8, 2.0  # standard errors
_DOUBTFUL, _LIKELY, _SURE = 0.5, 2.3, 3.5  # standard errors, of a change of the concept
_SECOND_WAIT = 75  # rows more, where that is in doubt
_USUAL_MISS = 0.85  # a number is missed if the residual is above this quantile
FEWEST_ROWS = _WINDOW + _WAIT  # before which no alarm can come


@dataclass(frozen=True)
class DetectorSettings:
    inputs: bool
    errors: str | None  # the name of River's
    classes: int  # 0 for regression
    seed: int


class Alarm(NamedTuple):
    row: int  # at which it was raised
    time: float
    onset: int  # the first row that is thought to be of the new kind
    since: float  # and its time
    is_real: bool
    inputs_moved: bool
    errors_rose: bool


@dataclass
class DriftDetector(Stored):
    seen: int = 0
    held_since: int = 0
    x: np.ndarray = field(default_factory=empty())
    y: np.ndarray = field(default_factory=empty())
    times: np.ndarray = field(default_factory=empty())
    errors: np.ndarray = field(default_factory=empty())
    coefficients: np.ndarray = field(default_factory=empty())  # of the ridge regression on as many of the first rows
    reach: float = 1.0
    miss: float = 0.0
    due: int = 0  # the row at which a suspicion is judged
    suspects_inputs: bool = False
    was_put_off: bool = False

    def see(self, x: np.ndarray, y: np.ndarray, times: np.ndarray, detectors: DetectorSettings) -> list[Alarm]:
        """The alarms do not depend on how the stream is cut into calls."""
        alarms = []
        x = sketch(x)
        ends = range(_STRIDE - self.seen % _STRIDE, len(y), _STRIDE)
        for part in np.split(np.arange(len(y)), ends):
            self.x = appended(self.x, x[part])
            self.y = appended(self.y, y[part])
            self.times = appended(self.times, times[part])
            self.seen = self.seen + len(part)
            if self.seen % _STRIDE == 0 and (alarm := self._test(detectors)):
                alarms.append(alarm)
        return alarms

    def _test(self, detectors: DetectorSettings) -> Alarm | None:
        if len(self.y) > _REFERENCE + _RECENT:
            self._hold(np.r_[:_REFERENCE, -_RECENT:0])
        if len(self.coefficients):
            self.errors = np.append(self.errors, self._latest_errors(detectors))[-_MOST_ERRORS:]
        alarm = None
        if self.due == self.seen:
            self.due = 0
            alarm = self._judge(detectors)
        elif not self.due and len(self.y) >= _WINDOW:
            self.suspects_inputs = detectors.inputs and self._chance(detectors) <= _LEVEL
            if self.suspects_inputs or self._suspects_errors(detectors):
                self.due = self.seen + _WAIT
                self.was_put_off = False
        if alarm:
            self._hold(np.r_[-_WAIT:0])
            self.held_since = self.seen - _WAIT
            self.errors = self.errors[:0]
            self.coefficients = self.coefficients[:0]
        if detectors.errors and not self.due and self.seen - self.held_since in _REFITS:
            ridge = concept.fit(self.x, concept.targets(self.y, detectors.classes))
            self.coefficients = ridge.coefficients
            self.reach = float(ridge.reach)
            self.miss = float(np.quantile(np.abs(ridge.residuals), _USUAL_MISS))
        return alarm

    def _hold(self, rows: np.ndarray) -> None:
        self.x = self.x[rows]
        self.y = self.y[rows]
        self.times = self.times[rows]

    def _latest_errors(self, detectors: DetectorSettings) -> np.ndarray:
        known = slice(len(self.coefficients))
        y = self.y[-_STRIDE:]
        wanted = concept.targets(self.y[known], detectors.classes)
        outputs = concept.predict(self.x[-_STRIDE:], self.x[known], wanted, self.reach, self.coefficients)
        return outputs.argmax(axis=1) != y if detectors.classes else np.abs(outputs[:, 0] - y) > self.miss

    def _suspects_errors(self, detectors: DetectorSettings) -> bool:
        if not detectors.errors or rise(self.errors, 1)[0] < _SOME_RISE:  # River's would also fire on a fall
            return False
        return river_suspects(detectors.errors, self.errors, _STRIDE)

    def _chance(self, detectors: DetectorSettings) -> float:
        recent = min(_WINDOW, len(self.x) // 2)
        random = keys.generator(detectors.seed, "shuffles", self.seen)
        return chance_of_inputs(self.x[:-recent][:_REFERENCE], self.x[-recent:], random)

    def _judge(self, detectors: DetectorSettings) -> Alarm | None:
        """Errors rise under either kind of drift. So where the inputs have moved too, the labels must show a change."""
        moved = self._chance(detectors) <= (_CONFIRMING_LEVEL if self.suspects_inputs else _LEVEL)
        risen, after = rise(self.errors, _WAIT)
        if not moved and risen < _SURE_RISE:
            return None
        is_real = not moved
        if moved:
            clarity = (jumps(levels_and_spreads(standardized(self.x, self.x))) ** 4).sum(axis=1)
            rows_after = np.arange(len(clarity), 0, -1)
            possible = (rows_after >= _WAIT) & (rows_after <= min(_RECENT, len(self.x) - _STRIDE))
            after = int(rows_after[np.where(possible, clarity, -1).argmax()])
            wanted = concept.targets(self.y, detectors.classes)
            evidence = concept.evidence_of_change(self.x, wanted, len(self.x) - after)
            is_real = evidence > (_LIKELY if risen > _SOME_RISE else _SURE)
            if not is_real and evidence > _DOUBTFUL and not self.was_put_off:
                self.due = self.seen + _SECOND_WAIT
                self.was_put_off = True
                return None
        after = min(after, _RECENT, len(self.times))
        when = self.seen - 1, float(self.times[-1]), self.seen - after, float(self.times[-after])
        return Alarm(*when, is_real, moved, risen >= _SURE_RISE)
