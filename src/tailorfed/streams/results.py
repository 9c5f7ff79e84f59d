"""A stream's results.json."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.data.streams.timeline import Timeline
from tailorfed.evaluate.metrics import METRICS
from tailorfed.streams.concepts import Concepts, Intake
from tailorfed.streams.detectors.detector import Alarm
from tailorfed.streams.plan import Outcome, StreamPlan
from tailorfed.streams.remedies.concept_replay import Rehearsal
from tailorfed.streams.scores import Curve, in_units, transfer

LAST_VALUE = "last-value"
_FEWEST_PROBES = 5
_MOST_CURVES = 200  # clients whose own curves are kept
Entry = dict[str, Any]


def _without_small_bins(bins: np.ndarray) -> np.ndarray:
    """Merges neighbours, so that no point of a curve describes only a few rows."""
    merged = []
    rest = np.zeros(bins.shape[1])
    for sums in bins:
        rest = rest + sums
        if rest[0] >= FEWEST_PEOPLE:
            merged.append(rest)
            rest = np.zeros_like(rest)
    if merged:
        merged[-1] += rest
    return np.reshape(merged, (-1, bins.shape[1]))


@dataclass(frozen=True)
class Scorer:
    """Turns what clients have kept into the user's units and times."""

    metric: str
    schema: Schema
    clients: Sequence[str]
    timeline: Timeline
    sizes: Sequence[int]  # the rows of each client that have come
    rounds: int
    is_dated: bool

    def moment(self, time: float) -> Any:
        """As the time column has it: a number, or a date in ISO form."""
        if not self.is_dated:
            return int(time) if time.is_integer() else time
        when = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=time)
        return when.isoformat(" ") if self.timeline.has_hours else str(when.date())

    def alarms(self, intakes: Iterable[Intake]) -> list[Entry]:
        raised = [
            (Alarm(*values), name)
            for name, intake in zip(self.clients, intakes, strict=True)
            for values in intake.concepts.alarms.tolist()
        ]
        return [
            {
                "client": name,
                "time": self.moment(alarm.time),
                "kind": "real" if alarm.is_real else "virtual",
                "row": int(alarm.row),
                "since": self.moment(alarm.since),
                "evidence": ["inputs"] * bool(alarm.inputs_moved) + ["errors"] * bool(alarm.errors_rose),
            }
            for alarm, name in sorted(raised, key=lambda pair: pair[0].time)
        ]

    def baseline(self, curves: Iterable[Curve]) -> Entry:
        return {"status": "ok", "selected_round": self.rounds, "has_models": False, **self._scores(list(curves))}

    def method(self, stream_plan: StreamPlan, outcomes: Iterable[tuple[Outcome, Concepts]]) -> Entry:
        curves = []
        details = []
        alarms = []
        for client, (outcome, concepts) in enumerate(outcomes):
            curves.append(outcome.client_state.curve)
            details.append({"n_train": outcome.client_state.trained, **self._retention(stream_plan, outcome, concepts)})
            if own := outcome.client_state.remedies.get(Rehearsal.name):
                when = [
                    {"time": self.moment(self.timeline.time(client, row)), "row": row} for row in own.alarms.tolist()
                ]
                alarms += [{"client": self.clients[client], "kind": "virtual", **each} for each in when]
        if len(curves) < len(self.clients):
            return {}
        entry = {"status": "ok", "selected_round": self.rounds, "has_models": True, **self._scores(curves)}
        for own, more in zip(entry["clients"].values(), details, strict=True):
            own |= more
        for key in ("forgetting", "backward_transfer", "average"):
            known = [own[key] for own in details if own[key] is not None]
            entry[key] = float(np.mean(known)) if known else None
        shown = [remedy for remedy in stream_plan.remedies if not isinstance(remedy, Rehearsal)]
        return entry | {
            "method": stream_plan.plan.method.name,
            "settings": stream_plan.plan.method.settings(),
            "remedies": {remedy.name: vars(remedy) for remedy in shown},
            "notes": list(stream_plan.plan.notes),
            **({"alarms": alarms} if len(shown) < len(stream_plan.remedies) else {}),
        }

    def ranking(self, methods: Mapping[str, Entry]) -> list[str]:
        scored = [name for name, own in methods.items() if own["status"] == "ok" and own["test"]["pooled"] is not None]
        return sorted(scored, key=lambda name: -METRICS[self.metric].sign * methods[name]["test"]["pooled"])

    def _score(self, total: float, rows: float = 1) -> float | None:
        return float(in_units(self.metric, total / rows, self.schema.target_scale)) if rows and total == total else None

    def _points(self, bins: np.ndarray) -> Entry:
        filled = _without_small_bins(bins)
        return {
            "time": (filled[:, 2] / filled[:, 0]).tolist(),
            "score": [float(f"{self._score(total, rows):.5g}") for rows, total, _ in filled],
            "rows": filled[:, 0].astype(int).tolist(),
        }

    def _scores(self, curves: Sequence[Curve]) -> Entry:
        clients: dict[str, Entry] = {}
        everyone = Curve().as_of(self.rounds)
        for number, (name, curve) in enumerate(zip(self.clients, curves, strict=True)):
            bins = curve.as_of(self.rounds)
            everyone = everyone + bins
            rows, total, _ = bins.sum(axis=0)
            score = self._score(total, rows) if rows >= FEWEST_PEOPLE else None
            clients[name] = {"test": score, "n_train": 0, "n_val": 0, "n_test": int(rows)}
            clients[name] |= {"curve": self._points(bins)} if number < _MOST_CURVES else {}
        known: list[Any] = [own["test"] for own in clients.values() if own["test"] is not None]
        worst_first = sorted(known)[:: METRICS[self.metric].sign]
        test = {
            "pooled": self._score(everyone[:, 1].sum(), everyone[:, 0].sum()),
            "mean": float(np.mean(known)) if known else None,
            "worst_tenth": float(np.mean(worst_first[: math.ceil(len(known) / 10)])) if known else None,
        }
        return {"test": test, "curve": self._points(everyone), "clients": clients}

    def _retention(self, stream_plan: StreamPlan, outcome: Outcome, concepts: Concepts) -> Entry:
        """Labels that real drift has outdated are meant to be forgotten, unless each task has its own model."""
        retention = outcome.client_state.retention
        sign = METRICS[self.metric].sign
        best = retention.highest if sign > 0 else retention.lowest
        learned, best, last = (
            in_units(self.metric, own, self.schema.target_scale) for own in (retention.learned, best, outcome.last)
        )
        probes = np.bincount(concepts.numbers(), minlength=len(last))
        is_valid = np.array([bool(stream_plan.by_task) or not concepts.is_outdated(own) for own in range(len(last))])
        is_measured = (probes >= _FEWEST_PROBES) & np.isfinite(last) & np.isfinite(np.append(learned, 0))
        ended = (is_measured & is_valid)[:-1]
        forgetting, backward = (
            transfer(learned[ended], best[ended], last[:-1][ended], sign) if ended.any() else [None] * 2
        )
        return {
            "forgetting": forgetting,
            "backward_transfer": backward,
            "average": float(last[is_measured & is_valid].mean()) if (is_measured & is_valid).any() else None,
            "concepts": [
                {
                    "since": self.moment(float(concepts.starts[own])),
                    "probes": int(probes[own]),
                    "learned": float(np.append(learned, last[-1])[own]),
                    "last": float(last[own]),
                    "has_ended": own < len(learned),
                    "outdated": not is_valid[own],
                }
                for own in np.flatnonzero(is_measured).tolist()
            ],
        }
