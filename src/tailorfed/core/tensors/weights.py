"""Named tensors with the arithmetic that formulas use."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Mapping

import torch
from torch import Tensor


class Weights(Mapping[str, Tensor]):
    """An immutable map from a module's tensor names to tensors.

    In `a + b`, `a - b` and `a * b` the left side decides the names, so a gradient of the body can meet a whole model.
    `a | b` joins two maps, and `b` wins.

    Args:
        tensors: The tensors by name, as in a module's `state_dict()`.

    Examples:
        >>> import torch
        >>> model = Weights({"body": torch.tensor(1.0), "head": torch.tensor(2.0)})
        >>> gradient = Weights({"head": torch.tensor(4.0)})
        >>> dict(model | (model.only(gradient) - 0.25 * gradient))
        {'body': tensor(1.), 'head': tensor(1.)}
    """

    __slots__ = ("_tensors",)

    def __init__(self, tensors: Mapping[str, Tensor] | None = None) -> None:
        self._tensors: dict[str, Tensor] = dict(tensors.items()) if tensors else {}

    def __getitem__(self, name: str) -> Tensor:
        try:
            return self._tensors[name]
        except KeyError:
            raise KeyError(f"these weights have no {name!r}. Frozen parameters are only in c.model.frozen") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def items(self):  # type: ignore[no-untyped-def]  # noqa: ANN201 - the dict's own view is much quicker
        return self._tensors.items()

    def __repr__(self) -> str:
        return f"Weights({', '.join(f'{name}{list(tensor.shape)}' for name, tensor in self.items())})"

    def only(self, names: Collection[str]) -> Weights:
        """Returns the tensors that have one of these names."""
        return Weights({name: tensor for name, tensor in self.items() if name in names})

    def without(self, names: Collection[str]) -> Weights:
        """Returns the tensors that have none of these names."""
        return Weights({name: tensor for name, tensor in self.items() if name not in names})

    def map(self, function: Callable[..., Tensor], *others: Mapping[str, Tensor]) -> Weights:
        """Returns `function` applied to each tensor and to the tensors of the same name in `others`."""
        return Weights({name: function(tensor, *[other[name] for other in others]) for name, tensor in self.items()})

    def dot(self, other: Weights) -> Tensor:
        """Returns the sum of the products of all entries, over the names on the left."""
        return sum(((tensor * other[name]).sum() for name, tensor in self.items()), torch.zeros(()))

    def vector(self, *, stacked: bool = False) -> Tensor:
        """Returns all values in one row, or with `stacked` one row per client."""
        if stacked:
            return torch.cat([tensor.reshape(len(tensor), -1) for tensor in self.values()], dim=1)
        return torch.cat([tensor.reshape(-1) for tensor in self.values()])

    def _combine(self, function: Callable[..., Tensor], other: Weights | Tensor | float) -> Weights:
        if isinstance(other, Weights):
            return self.map(function, other)
        return self.map(lambda tensor: function(tensor, other))

    def __add__(self, other: Weights | Tensor | float) -> Weights:
        return self._combine(operator.add, other)

    def __sub__(self, other: Weights | Tensor | float) -> Weights:
        return self._combine(operator.sub, other)

    def __mul__(self, other: Weights | Tensor | float) -> Weights:
        return self._combine(operator.mul, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Weights | Tensor | float) -> Weights:
        return self._combine(operator.truediv, other)

    def __neg__(self) -> Weights:
        return self.map(operator.neg)

    def __or__(self, other: Mapping[str, Tensor]) -> Weights:
        joined = Weights(self._tensors)
        joined._tensors.update(other.items())
        return joined


def without_compile_prefix(name: str) -> str:
    """Returns a weight's name without what `torch.compile` adds to it. Folders of format 1 may hold such names."""
    return name.replace("_orig_mod.", "")
