"""What one member of a team tells the coordinator when training ends: sums over its rows, never a row's own values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tailorfed.data.schema import Schema, Task
from tailorfed.evaluate.gains import gain_variances
from tailorfed.evaluate.metrics import METRICS, metrics_for, pooled
from tailorfed.evaluate.outcome import Outcome, Repeat
from tailorfed.evaluate.paired_sums import check_paired_sums, paired_sums
from tailorfed.evaluate.results import failure
from tailorfed.evaluate.selection import ALONE
from tailorfed.evaluate.tallies import ROWS, UNUSABLE, check_tally, describe_tally, standardized, tally

# A member's own interval in these needs its rows, so it works out the variance itself.
OWN_VARIANCE = ("auc", "rmse")
LARGEST = 1e200  # sums of fourth powers of float32 errors stay below it

_STRICT = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)
_Sums = Annotated[list[Annotated[float, Field(ge=-LARGEST, le=LARGEST)]], Field(max_length=2**20)]
_Name = Annotated[str, Field(max_length=1000)]


class MethodScores(BaseModel):
    model_config = _STRICT

    val: _Sums  # a tally of the team's metric
    test: Annotated[dict[_Name, _Sums], Field(max_length=len(METRICS))]  # tallies, by metric
    auc: Annotated[float, Field(ge=0, le=1)] | None = None  # of its own test rows, exactly
    paired: _Sums | None = None  # against training alone
    variance: Annotated[float, Field(ge=0, le=LARGEST)] | None = None  # of its own gain


class SiteScores(BaseModel):
    """Methods that failed at the member, or that it did not train, are left out."""

    model_config = _STRICT

    format: Literal[1] = 1
    methods: Annotated[dict[_Name, MethodScores], Field(max_length=1000)]


def tallied_metrics(metric: str, task: Task) -> list[str]:
    """AUC's histogram tells far more about the rows than the other sums do, so it is sent only where AUC decides."""
    return [name for name in metrics_for(task) if name != "auc" or metric == "auc"]


def describe_site_scores(metric: str) -> str:
    """What the numbers are, as sentences for someone deciding whether to send them."""
    test = (
        "the number of rows of each class and how many were predicted correctly, the sum of their log losses, and "
        f"their AUC{' with its counts by band' if metric == 'auc' else ''}"
        if METRICS[metric].task == "classification"
        else "their number, and the sums of their squared and absolute errors"
    )
    return (
        f"For each method, of your validation rows: {describe_tally(metric)}. Of your test rows: {test}; and a few "
        "sums that compare the method with training alone. The team's report shows your scores and gain by name."
    )


def site_scores(repeat: Repeat, metric: str) -> SiteScores:
    """`repeat` has one client: the member."""
    federation, schema = repeat.federation, repeat.federation.schema
    y, none = federation.test.y, np.zeros((0, schema.outputs))

    def outputs(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
        val, test = outcome.val_outputs, outcome.test_outputs
        return none if val is None else val, none if test is None else test

    finished = {name: outputs(outcome) for name, outcome in repeat.outcomes.items() if failure(outcome) is None}
    finished = {name: sides for name, sides in finished.items() if len(sides[1]) == len(y)}
    methods = {}
    for name, (val, test) in finished.items():
        paired = variance = None
        if name != ALONE and ALONE in finished:
            alone = finished[ALONE][1]
            paired = paired_sums(metric, test, alone, y, schema).astype(np.float64).tolist()
            if metric in OWN_VARIANCE and len(y):
                everyone = np.zeros(len(y), np.int64)
                own = float(gain_variances(metric, test, alone, y, standardized(schema), everyone, 1)[0])
                variance = own if own <= LARGEST else None
        methods[name] = MethodScores(
            val=tally(metric, val, federation.val.y[: len(val)], schema).tolist(),
            test={by: tally(by, test, y, schema).tolist() for by in tallied_metrics(metric, schema.task)},
            auc=pooled("auc", test, y, schema) if schema.task == "classification" else None,
            paired=paired,
            variance=variance,
        )
    return SiteScores(methods=methods)


def check_site_scores(scores: SiteScores, labels: Iterable[str], metric: str, schema: Schema) -> None:
    """Raises ValueError unless the scores fit the task. `labels` name its methods, `local` among them."""
    if not set(scores.methods) <= set(labels):
        raise ValueError("The scores name a method that the task does not have.")
    tallied, test_rows = tallied_metrics(metric, schema.task), set()
    for name, method in scores.methods.items():
        if set(method.test) != set(tallied):
            raise ValueError(f"The test scores of {name} must be tallies of {', '.join(tallied)}.")
        for by, values in ((metric, method.val), *method.test.items()):
            check_tally(by, np.array(values), schema)
            if values[UNUSABLE]:
                raise ValueError(f"The predictions of {name} are not finite, so it must be left out.")
        test_rows |= {values[ROWS] for values in method.test.values()}
        if (method.paired is not None) != (name != ALONE and ALONE in scores.methods):
            raise ValueError(f"Every other method, and no more, must be compared with {ALONE} where that has scores.")
        if method.paired is not None:
            check_paired_sums(metric, np.array(method.paired), method.test[metric][ROWS], schema)
    if len(test_rows) > 1:
        raise ValueError("The scores are not all of the same number of test rows.")
