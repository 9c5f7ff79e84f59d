"""The base of the models that make up results.json."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """A part of results.json. That is a stored format: add fields, and never rename or reuse one.

    A field with a default is written only if it was given or assigned. Keys that this version does not know are kept.
    """

    model_config = ConfigDict(extra="allow", defer_build=True)

    def stored(self) -> dict[str, Any]:
        """Returns the plain values that go into the file."""
        return self.model_dump(exclude_unset=True)

    def given_fields(self) -> dict[str, Any]:
        """Returns the fields that were given, as they are, to build a larger model from."""
        return {name: value for name, value in self if name in self.model_fields_set}


def as_plain_json(value: Any) -> Any:
    """Returns whatever callers and methods supplied as values that strict JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return str(value)
