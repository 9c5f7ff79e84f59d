"""What a report needs to know of a task. It is stored for a user's task, so that no report has to run that code."""

from __future__ import annotations

from tailorfed.evaluate.results.stored import StoredModel
from tailorfed.tasks import MeanMetric, Metric, SiteMetric, Task


class MetricInfo(StoredModel):
    """How to read and write one metric. The fields are those of `Metric`."""

    label: str
    meaning: str
    higher_is_better: bool
    is_percent: bool
    decimals: int | None
    is_root: bool
    compares_rows: bool  # whether it is a `SiteMetric`, which rows that are all alike leave undefined

    @classmethod
    def of(cls, metric: Metric) -> MetricInfo:
        return cls(
            label=metric.label,
            meaning=metric.meaning,
            higher_is_better=metric.higher_is_better,
            is_percent=metric.is_percent,
            decimals=metric.decimals,
            is_root=isinstance(metric, MeanMetric) and metric.is_root,
            compares_rows=isinstance(metric, SiteMetric),
        )


class TaskInfo(StoredModel):
    metrics: dict[str, MetricInfo]
    naive_answer: str  # a phrase such as "mean"
    proper_metric: str  # a phrase such as "squared errors"

    @classmethod
    def of(cls, task: Task, metric: str) -> TaskInfo:
        """Describes the task for a run with this metric."""
        return cls(
            metrics={each.name: MetricInfo.of(each) for each in task.metrics},
            naive_answer=task.describe_naive(task.metric(metric)),
            proper_metric=task.describe_proper_metric(),
        )
