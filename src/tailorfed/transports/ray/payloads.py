"""Tensors and users' code as the bytes that travel between the driver and the actors."""

from __future__ import annotations

import io
import pickle
import site
import sys
import sysconfig
from types import ModuleType
from typing import Any

import numpy as np
import torch
from ray import cloudpickle
from torch import Tensor

from tailorfed.clients.build import make_client
from tailorfed.clients.contract import ClientFactory
from tailorfed.core.planning.plan import Plan
from tailorfed.errors import InputError

PIECE_BYTES = 64 * 2**20  # of states, messages or models under way at once, over all actors
_ON_EVERY_NODE = {"__main__", "numpy", "ray", "tailorfed", "torch"}  # __main__ is not, but always travels by value


class _TensorPickler(pickle.Pickler):
    """PyTorch's own pickling is slow, and for a row of a stack it writes the whole stack."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return _tensor, (value.numpy(force=True), value.device.type)
        return NotImplemented


def _tensor(array: np.ndarray, device: str) -> Tensor:
    return torch.tensor(array, device=device)


def pack(value: Any) -> bytes:
    buffer = io.BytesIO()
    _TensorPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def unpack(payload: bytes) -> Any:
    return pickle.loads(payload)


def pack_plan(plan: Plan, factory: ClientFactory = make_client) -> bytes:
    """Packs both with the code of whatever is not installed, since other nodes do not have the user's files."""
    registered = cloudpickle.list_registry_pickle_by_value()
    loose = [module for module in _loose_modules() if module.__name__ not in registered]
    for module in loose:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps((plan, factory))
    except Exception as error:
        raise InputError(
            f"{plan.method.name} or its model cannot be sent to Ray's workers: {error}. Keep open files, locks and "
            f"the like out of them and of the globals that they use, or use --runtime local."
        ) from error
    finally:
        for module in loose:
            cloudpickle.unregister_pickle_by_value(module)


def unpack_plan(payload: bytes) -> tuple[Plan, ClientFactory]:
    try:
        return unpack(payload)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A Ray worker cannot load the method or the model: {error}. Install the same packages on every node."
        ) from error


def _loose_modules() -> list[ModuleType]:
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    loose = []
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and module.__name__ == name and name.partition(".")[0] not in _ON_EVERY_NODE:
            file = vars(module).get("__file__") or ""
            if file.endswith(".py") and not file.startswith(installed):
                loose.append(module)
    return loose
