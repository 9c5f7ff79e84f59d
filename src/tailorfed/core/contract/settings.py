"""A method's settings: declared with bounds, checked when it is made."""

from __future__ import annotations

import dataclasses
import functools
import typing
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from tailorfed.errors import InputError


def setting(default: Any, help: str, **bounds: float) -> Any:
    """Declares a setting of a method, as a dataclass field that is checked when the method is made.

    Args:
        default: The value if none is given.
        help: One line for `tailorfed methods` and the docs.
        **bounds: Any of `ge`, `gt`, `le` and `lt`.

    Examples:
        >>> from dataclasses import dataclass
        >>> from tailorfed.methods import Method
        >>> @dataclass(frozen=True)
        ... class Pull(Method):
        ...     mu: float = setting(0.1, "pull toward the shared model", ge=0)
        >>> Pull(mu="0.5").mu
        0.5
        >>> Pull(mu=-1)
        Traceback (most recent call last):
        tailorfed.errors.InputError: pull.mu cannot be -1: it should be greater than or equal to 0.
    """
    return dataclasses.field(default=default, metadata={"help": help, "bounds": bounds})


@functools.cache
def _validators(kind: type) -> dict[str, TypeAdapter[Any]]:
    try:
        hints = typing.get_type_hints(kind)
    except NameError:  # a class made inside a function, with names that only that function knows
        return {}
    return {
        field.name: TypeAdapter(
            Annotated[hints[field.name], Field(**field.metadata.get("bounds", {}))],  # type: ignore[arg-type]
            config={"allow_inf_nan": False, "arbitrary_types_allowed": True},
        )
        for field in dataclasses.fields(kind)
    }


def check_settings(method: Any) -> None:
    """Converts each field to its type, since the command line gives text, and refuses values that are out of bounds."""
    kind: type = type(method)
    for name in vars(kind).get("__annotations__", ()):
        is_inherited = any(hasattr(base, name) for base in kind.__bases__)
        if name not in method.__dataclass_fields__ and not is_inherited:
            raise InputError(f"{kind.__name__} declares {name!r} but is no dataclass. Add @dataclass(frozen=True).")
    for name, validator in _validators(kind).items():
        value = getattr(method, name)
        try:
            object.__setattr__(method, name, validator.validate_python(value))
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            raise InputError(f"{method.name}.{name} cannot be {value!r}: {reason}.") from None


def plain_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    return value if isinstance(value, bool | int | float | str) else getattr(value, "__name__", type(value).__name__)
