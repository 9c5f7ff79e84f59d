"""Starting a Ray of our own on loopback, or joining one."""

from __future__ import annotations

import importlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tailorfed.errors import InputError

_CONNECT_SECONDS = 3
_PRIVATE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name it works on Linux too: a node takes the loopback address, and seeks no route to a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def connected(address: str | None, cpus: int | None = None) -> Iterator[None]:
    """Connects to Ray, unless this program already has. `cpus` is the size of a Ray that is started here."""
    try:
        ray = importlib.import_module("ray")
    except ImportError:
        raise InputError("--runtime ray needs Ray. Run: pip install ray (the extra 'ray').") from None
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray puts in a handler of its own
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        stack.callback(ray.shutdown, wait_for_processes=True)
        with kept_private():
            if address is None:
                # Where it finds a TPU, Ray would ask the cloud's metadata service about it.
                options = {"num_cpus": cpus, "resources": {"TPU": 0}, "include_dashboard": False}
                ray.init("local", logging_level=logging.ERROR, **options)
            else:
                _join(ray, address)
        yield


@contextmanager
def kept_private() -> Iterator[None]:
    """Nodes that start meanwhile listen on loopback alone, and contact no other host."""
    from ray._private import node, ray_constants

    before = {name: os.environ.get(name) for name in _PRIVATE_ENVIRONMENT}
    os.environ.update(_PRIVATE_ENVIRONMENT)
    try:
        with (
            _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),  # it was read from the environment on import
            # Even with the dashboard and usage statistics off, this server asks three clouds' metadata services
            # where it runs. No setting prevents that, and nothing here needs the server.
            _replaced(node.Node, "start_api_server", lambda *_, **__: None),
        ):
            yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _join(ray: Any, address: str) -> None:
    from ray._private import ray_constants, services

    _check_reachable(address)
    if not services.find_node_ids():  # Ray would wait a minute for one
        raise InputError(
            f"--ray-address {address} answers, but no Ray node runs on this machine. Run on a node of the cluster, "
            f"or make this machine one with: ray start --address {address} --num-cpus 0"
        )
    try:
        with _replaced(ray_constants, "NUM_REDIS_GET_RETRIES", 1):  # else it tries for ten minutes
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"--ray-address {address} cannot be joined: {' '.join(str(error).split())}") from error


def _check_reachable(address: str) -> None:
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--ray-address cannot be {address!r}. Give the head node's HOST:PORT, as `ray start` prints.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"--ray-address {address} cannot be reached: {getattr(error, 'strerror', None) or error}. "
            f"Start the cluster, or leave the address out to run Ray on this machine."
        ) from None


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)  # a Ray without it fails here, and does not start unguarded
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
