"""Frozen parameters, which all clients and all copies of a module share."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn


class FrozenParameter(nn.Parameter):
    """A parameter that never changes, so that a copy of its module shares its memory.

    The class survives `copy.deepcopy`, which keeps a parameter frozen in any network that a method builds from the
    user's. A parameter that merely has `requires_grad=False` is a weight that a method may still set by hand.
    """

    def __deepcopy__(self, memo: dict[int, Any]) -> FrozenParameter:
        return memo.setdefault(id(self), FrozenParameter(self.data, self.requires_grad))  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return FrozenParameter, (self.data, self.requires_grad)


def is_frozen(tensor: Tensor) -> bool:
    return type(tensor) is FrozenParameter and not tensor.requires_grad


def freeze(module: nn.Module) -> None:
    """Marks the module's parameters that have `requires_grad=False` as frozen. Tied parameters stay tied."""
    for parameter in module.parameters():
        if type(parameter) is nn.Parameter and not parameter.requires_grad:
            parameter.__class__ = FrozenParameter


def thaw(module: nn.Module) -> None:
    """Turns the module's frozen parameters into ordinary ones with memory of their own. They stay untrainable."""
    for parameter in module.parameters():
        if type(parameter) is FrozenParameter:
            parameter.data = parameter.data.clone()
            parameter.__class__ = nn.Parameter  # type: ignore[assignment]
