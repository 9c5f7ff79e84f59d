"""The base of a method that changes some hooks of another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tailorfed.core.contract.method import Method


class _Forwarded:
    """A member that is read from the wrapped method, unless the wrapper's instance has set its own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: Wrapper | None, kind: type) -> Any:
        return getattr(Method if wrapper is None else wrapper.method, self._name)


@dataclass(frozen=True)
class Wrapper(Method):
    """Behaves as `method` in everything that a subclass does not define: name, hooks and capabilities.

    Args:
        method: The wrapped method.
    """

    method: Method

    def __init_subclass__(cls, **options: Any) -> None:
        if "name" not in vars(cls):
            cls.name = _Forwarded("name")  # type: ignore[assignment]
        super().__init_subclass__(**options)

    def __post_init__(self) -> None:
        """Checks nothing, since the wrapped method has checked its settings."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "method":  # copy and pickle ask before the fields are set
            raise AttributeError(name)
        return getattr(self.method, name)


for _name in dir(Method):
    if not _name.startswith("_") and _name != "lr":
        setattr(Wrapper, _name, _Forwarded(_name))


def unwrapped(method: Method) -> Method:
    """Returns the innermost method, which is the one that the user named."""
    while isinstance(method, Wrapper):
        method = method.method
    return method
