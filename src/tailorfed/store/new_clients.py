"""The models that `adapt` adds to a run folder: a numbered file for each call, of which none is ever replaced."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from tailorfed.core.tensors.weights import Weights, without_compile_prefix
from tailorfed.errors import InputError
from tailorfed.store.codec import decode_arrays, encode_arrays
from tailorfed.store.files import check_format, write_atomically

FORMAT = 1
_NAME = re.compile(r"([0-9]{1,9})-.*\.safetensors")


@dataclass(frozen=True)
class AdaptedModel:
    path: Path
    client: str
    method: str

    def weights(self) -> Weights:
        try:
            arrays, _ = decode_arrays(self.path.read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise _damaged(self.path, error) from None
        return Weights({without_compile_prefix(name): torch.tensor(array) for name, array in arrays.items()})


def adapted_models(folder: Path) -> list[AdaptedModel]:
    """Returns the adapted models in a folder, oldest first."""
    return [_described(path) for _, path in _numbered(folder)]


def add_adapted(folder: Path, weights: Weights, about: dict[str, Any]) -> AdaptedModel:
    """Stores one more model. `about` has "client" and "method". The caller holds the run's lock."""
    number = max((number for number, _ in _numbered(folder)), default=0) + 1
    hint = re.sub(r"[^a-z0-9]+", "-", f"{about['client'][:40]} {about['method'][:40]}".lower()).strip("-")
    path = folder / f"{number:04d}-{hint}.safetensors"
    folder.mkdir(exist_ok=True)
    arrays = {name: tensor.numpy(force=True) for name, tensor in weights.items()}
    write_atomically(path, encode_arrays(arrays, {"format": FORMAT, **about}))
    return AdaptedModel(path, about["client"], about["method"])


def _numbered(folder: Path) -> list[tuple[int, Path]]:
    return sorted((int(found[1]), path) for path in folder.glob("*") if (found := _NAME.fullmatch(path.name)))


def _described(path: Path) -> AdaptedModel:
    try:
        with safe_open(path, "np") as file:
            about = json.loads(file.metadata()["tailorfed"])
        check_format(about["format"], FORMAT, path)
        return AdaptedModel(path, str(about["client"]), str(about["method"]))
    except (SafetensorError, json.JSONDecodeError, LookupError, TypeError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, cause: Exception) -> InputError:
    return InputError(f"{path} is damaged ({cause}). Restore it from a copy, or delete it and adapt its client again.")
