"""Arrays as safetensors bytes. Nothing that is stored can run when it is read."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError


def encode_arrays(arrays: Mapping[str, np.ndarray], about: Any = None) -> bytes:
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(dense, metadata={"tailorfed": json.dumps(about)})


def decode_arrays(content: bytes) -> tuple[dict[str, np.ndarray], Any]:
    """Returns the arrays and their description. Raises `ValueError` for bytes that are not such a file."""
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return arrays, json.loads(header["__metadata__"]["tailorfed"])
    except (SafetensorError, KeyError) as error:
        raise ValueError(str(error)) from None
