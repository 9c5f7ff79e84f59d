"""What a model is asked to predict. A new task is a subclass of `Task`, with its metrics, in one file.

Importing this package does not import PyTorch, so readers and reports can use it.
"""

from tailorfed.tasks.amounts import Amount, Count, Gamma
from tailorfed.tasks.classification import CLASSIFICATION, Classification
from tailorfed.tasks.metric import MeanMetric, Metric, SiteMetric, group_means
from tailorfed.tasks.positions import LabelEach
from tailorfed.tasks.registry import (
    BUILT_IN_METRICS,
    BUILT_IN_TASKS,
    EVERY_TASK,
    choose_metric,
    find_task,
    register_task,
)
from tailorfed.tasks.regression import REGRESSION, Regression
from tailorfed.tasks.survival import Survival
from tailorfed.tasks.task import TargetSummary, Task, needs_classes, needs_numbers

__all__ = [
    "BUILT_IN_METRICS",
    "BUILT_IN_TASKS",
    "CLASSIFICATION",
    "EVERY_TASK",
    "REGRESSION",
    "Amount",
    "Classification",
    "Count",
    "Gamma",
    "LabelEach",
    "MeanMetric",
    "Metric",
    "Regression",
    "SiteMetric",
    "Survival",
    "TargetSummary",
    "Task",
    "choose_metric",
    "find_task",
    "group_means",
    "needs_classes",
    "needs_numbers",
    "register_task",
]
