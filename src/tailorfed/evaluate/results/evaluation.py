"""`Evaluation`: the scores of finished models on rows that they have not seen."""

from __future__ import annotations

from tailorfed.evaluate.results.evidence import Evidence
from tailorfed.evaluate.results.scores import ComparedScores
from tailorfed.evaluate.results.time_to_event import TimeToEvent


class Evaluation(ComparedScores):
    """What `tailorfed evaluate --json` prints. Its scores have the form of a method's in results.json."""

    metric: str
    higher_is_better: bool
    method: str
    rows: int
    evidence: Evidence
    time_to_event: TimeToEvent | None = None
    interval_coverage: float | None = None  # the share of the rows that lie in their prediction intervals
    notes: list[str]
