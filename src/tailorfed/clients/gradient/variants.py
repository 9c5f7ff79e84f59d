"""Variants of one method as one method, whose differing settings come as tensors with each client's message."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.steps.batch import Examples
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record

SETTINGS_FIELD = "_settings"
Context = TypeVar("Context", bound=StepContext)


class _Unknown:
    """A setting where there is no message to read it from. Any use of it fails."""

    def __bool__(self) -> bool:
        raise TypeError("the setting differs between variants")


@dataclass(frozen=True)
class Variants(Method):
    """The clients' side of `method`, with the settings in `varied` replaced. "lr" stands for the run's step size."""

    method: Any
    varied: tuple[str, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "adds_rows", self.method.adds_rows)

    def _with(self, values: Mapping[str, Any], c: Context) -> tuple[Method, Context]:
        method = copy.copy(self.method)
        c = copy.copy(c)
        for name, value in values.items():
            object.__setattr__(method, name, value)
        if "lr" in values:
            factor = c.training.lr_factor
            c.training = replace(c.training, lr=values["lr"] if factor is None else values["lr"] * factor)
        return method, c

    def call(self, function: str, first: Sequence[Any], down: Record, last: Sequence[Any], c: StepContext) -> Any:
        fields = dict(vars(down))
        method, c = self._with(vars(fields.pop(SETTINGS_FIELD)), c)
        result = getattr(method, function)(*first, Record(**fields), *last, c)
        return (
            [self._of_variants(phase, method) for phase in result] if function in ("phases", "adaptation") else result
        )

    def _of_variants(self, phase: Phase, method: Method) -> Phase:
        if getattr(phase.step, "__self__", None) is not method:
            raise TypeError("a phase's step is not a method of the method")
        return replace(phase, step=_Step(self, phase.step.__name__))

    def training_rows(self, down: Record, c: ClientContext) -> Examples:
        return self.call("training_rows", [], down, [], c)

    def init_client(self, c: ClientContext) -> Record:
        method, c = self._with(dict.fromkeys(self.varied, _Unknown()), c)
        return method.init_client(c)

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        return self.call("begin", [state], down, [], c)

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return self.call("phases", [state], down, [], c)

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return self.call("finish", [state, work], down, [], c)

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        return self.call("personalize", [state], down, [], c)

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        return self.call("adaptation", [state], down, [], c)


@dataclass(frozen=True)
class _Step:
    variants: Variants
    name: str

    def __call__(self, work: Record, down: Record, batch: Any, c: StepContext) -> Record:
        return self.variants.call(self.name, [work], down, [batch], c)
