"""Frozen parameters, which all clients and all copies of a module share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from tailorfed.errors import InputError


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


def freeze(module: nn.Module, stored: Mapping[str, Tensor] | None = None) -> None:
    """Marks the module's frozen parameters. Tied parameters stay tied.

    Args:
        module: The module, which is changed in place.
        stored: The parameters to freeze, with their values. By default they are those with `requires_grad=False`.

    Raises:
        InputError: If the module has no parameter of a stored name and shape.
    """
    parameters = dict(module.named_parameters())
    if stored is None:
        stored = {name: parameter.data for name, parameter in parameters.items() if not parameter.requires_grad}
    for name, values in stored.items():
        parameter = parameters.get(name)
        if parameter is None or parameter.shape != values.shape:
            raise InputError(f"The model is not the one that was trained: they differ at {name!r}. Give that one.")
        parameter.requires_grad_(False).data = values.to(parameter)
        if type(parameter) is nn.Parameter:
            parameter.__class__ = FrozenParameter


def thaw(module: nn.Module) -> None:
    """Turns the module's frozen parameters into ordinary ones with memory of their own. They stay untrainable."""
    for parameter in module.parameters():
        if type(parameter) is FrozenParameter:
            parameter.data = parameter.data.clone()
            parameter.__class__ = nn.Parameter  # type: ignore[assignment]
