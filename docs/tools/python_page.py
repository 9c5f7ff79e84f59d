"""The reference of the Python API: an mkdocstrings directive for each public name."""

from __future__ import annotations

import tailorfed
import tailorfed.methods
from tailorfed.core.contract import capabilities
from tailorfed.methods.catalogue import built_in

_PARTS_OF_A_TASK = ("Task", "MeanMetric", "SiteMetric", "Metric", "group_means", "register_task")


def api() -> str:
    # The built-in methods have a page of their own.
    methods = {method.__name__ for method in built_in().values()}
    parts = ["## tailorfed"]
    parts += [f"::: tailorfed.{name}" for name in _functions_first(tailorfed.__all__) if name != "methods"]
    parts += ["## tailorfed.methods", "This package also exports a class for each [built-in method](methods.md)."]
    parts += [f"::: tailorfed.methods.{name}" for name in tailorfed.methods.__all__ if name not in methods]
    parts += ["## tailorfed.tasks", "These are the parts of [a new task](../maintainers/add-a-task.md)."]
    parts += [f"::: tailorfed.tasks.{name}" for name in _PARTS_OF_A_TASK]
    return "\n\n".join(parts)


def _functions_first(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: name[0].isupper())


def optional_capabilities() -> str:
    """Returns a directive for each public class of the module of capabilities."""
    classes = [
        name
        for name, value in vars(capabilities).items()
        if isinstance(value, type) and value.__module__ == capabilities.__name__ and not name.startswith("_")
    ]
    return "\n\n".join(f"::: {capabilities.__name__}.{name}" for name in classes)
