"""The checks. Each trains the method on made-up data in two ways that must agree."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tailorfed.check.function_names import check_function_names
from tailorfed.check.simulation import Scenario, simulate
from tailorfed.clients.faults import MethodError
from tailorfed.core.contract.method import Method
from tailorfed.core.steps.optimizers import Adam
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.experiment.planning.method_list import MethodSpec, make_method
from tailorfed.methods.catalogue import built_in
from tailorfed.tasks import BUILT_IN_TASKS, find_task

_FEATURES = 5
_CLASSES = 3
_BATCH = 4
_ROUNDS: tuple[Sequence[str] | None, ...] = (None, None, None)
_CHANGING = (("a", "b"), ("c",), ("b", "c"), ("a",))  # "d" is never sampled
Models = dict[str, Weights]


def check_method(method: MethodSpec, *, may_equal_fedavg: bool = False) -> list[str]:
    """Trains a method in many small ways on made-up data, to show that it keeps the contract.

    That does not show that it is the method of its paper. Test that against a closed form or a plain PyTorch loop.

    Args:
        method: An instance, a class or a name.
        may_equal_fedavg: Whether it may train exactly as FedAvg does. Otherwise a method of your own fails for that,
            since a hook is then misnamed or has no effect. Give it for one that departs from FedAvg only after many
            rounds, or on other data.

    Returns:
        The names of the checks, which it has all passed.

    Raises:
        AssertionError: With every check that it fails.
    """
    made = make_method(method)
    passed = []
    failures = []
    checks = dict(_CHECKS)
    if type(made) not in built_in().values():
        checks["its functions have the contract's names"] = check_function_names
        if not may_equal_fedavg:
            checks["it differs from FedAvg"] = _differs_from_fedavg
    for name, check in checks.items():
        try:
            check(made)
            passed.append(name)
        except (AssertionError, MethodError) as error:
            failures.append(f"- {name}: {error}")
    if failures:
        raise AssertionError("\n".join([f"{made.name} fails {len(failures)} of {len(checks)} checks:", *failures]))
    return passed


def _checked_tasks(method: Method) -> list[str]:
    """Returns the method's tasks among those for which `_scenario` can make up targets."""
    possible = [name for name, task in BUILT_IN_TASKS.items() if task.has_classes or task.is_least_squares]
    tasks = [name for name in possible if name in method.tasks]
    if not tasks:
        raise InputError(f"check_method makes up data for {' and '.join(possible)}. {method.name} takes neither.")
    return tasks


def _scenario(method: Method, sizes: Sequence[int] = (9, 14, 8, 6), task: str | None = None) -> Scenario:
    generator = np.random.default_rng(0)
    has_classes = find_task(task or _checked_tasks(method)[0]).has_classes
    outputs = _CLASSES if has_classes else 1
    truth = generator.normal(size=(_FEATURES, outputs))

    def rows(count: int) -> tuple[np.ndarray, np.ndarray]:
        x = generator.normal(size=(count, _FEATURES)) + 0.3 * generator.normal(size=_FEATURES)
        signal = x @ (truth + 0.3 * generator.normal(size=truth.shape))
        return x, signal.argmax(axis=1) if has_classes else 0.5 * signal[:, 0]

    clients = {chr(ord("a") + number): rows(size) for number, size in enumerate(sizes)}
    public = rows(10) if method.needs_public else None
    return Scenario(clients, outputs, ["mlp:6"], Training(lr=0.05, batch_size=_BATCH), public)


def _trained(method: Method, scenario: Scenario, cohorts: Sequence[Sequence[str] | None] = _ROUNDS) -> Models:
    with simulate(method, scenario) as simulation:
        simulation.train(*cohorts)
        models = simulation.models()
    for reason in simulation.executor.fallbacks:
        warnings.warn(f"{method.name} has a step that cannot be compiled, and runs slowly: {reason}", stacklevel=4)
    return models


def _assert_same(first: Models, second: Models, cause: str, tolerance: float = 1e-8) -> None:
    for client, weights in first.items():
        for name, tensor in weights.items():
            other = second[client][name]
            if not torch.allclose(tensor, other, rtol=tolerance, atol=tolerance):
                gap = (tensor - other).abs().max()
                raise AssertionError(f"{name} of client {client!r} differs by {gap:.3g}. {cause}")


def _executors_agree(method: Method, scenario: Scenario, cohorts: Sequence[Sequence[str] | None] = _ROUNDS) -> None:
    reference = _trained(method, replace(scenario, executor="reference"), cohorts)
    for kind in ("auto", "stacked"):  # the backends of the CPU and of the GPU
        fast = _trained(method, replace(scenario, executor=kind), cohorts)
        _assert_same(reference, fast, "A step must depend only on its arguments: no counters, clocks or closures.")


def _fast_equals_reference(method: Method) -> None:
    for task in _checked_tasks(method):
        _executors_agree(method, _scenario(method, task=task))


def _adam(method: Method) -> None:
    _executors_agree(method, replace(_scenario(method), training=Training(0.01, _BATCH, optimizer=Adam())))


def _learns(method: Method) -> None:
    before, after = (_trained(method, _scenario(method), cohorts) for cohorts in ((), _ROUNDS))
    for client, weights in before.items():
        if all(torch.equal(tensor, after[client][name]) for name, tensor in weights.items()):
            raise AssertionError(f"the model of client {client!r} is the same after training as before.")


def _client_order(method: Method) -> None:
    scenario = _scenario(method, sizes=(9, 9, 9, 6))
    backwards = replace(scenario, clients=dict(reversed(list(scenario.clients.items()))))
    cause = "Draw random numbers from c.random or batch.uniform, and treat all clients alike."
    _assert_same(_trained(method, scenario), _trained(method, backwards), cause)


def _save_and_load(method: Method) -> None:
    scenario = _scenario(method)
    with tempfile.TemporaryDirectory() as folder:
        for cohort in _CHANGING:  # each round in a new simulation, from the disk alone
            with simulate(replace(method), replace(scenario, memory_bytes=0), Path(folder) / "state") as simulation:
                simulation.train(cohort)
                simulation.save()
                reloaded = simulation.models()
    cause = "Keep all state in the records that init_server, update, init_client and finish return."
    _assert_same(_trained(method, scenario, _CHANGING), reloaded, cause, tolerance=0)


def _scoring_changes_nothing(method: Method) -> None:
    scenario = _scenario(method)
    with simulate(method, scenario) as simulation:
        for cohort in _ROUNDS:
            simulation.models()
            simulation.train(cohort)
        scored = simulation.models()
    _assert_same(_trained(method, scenario), scored, "Never change a tensor in place.", tolerance=0)


def _changing_cohorts(method: Method) -> None:
    _executors_agree(method, _scenario(method), _CHANGING)


def _tiny_clients(method: Method) -> None:
    scenario = _scenario(method, sizes=(1, 2, _BATCH - 1, _BATCH + 1, 6))
    x, y = scenario.clients["e"]
    _executors_agree(method, replace(scenario, clients={**scenario.clients, "e": (x, np.full_like(y, y[0]))}))


def _one_client(method: Method) -> None:
    _executors_agree(method, _scenario(method, sizes=(7,)))


def _normalized_model(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.3), nn.Linear(6, outputs))


def _batch_norm_and_dropout(method: Method) -> None:
    _executors_agree(method, replace(_scenario(method, sizes=(1, _BATCH + 1, 8, 11)), models=[_normalized_model]))


def _differs_from_fedavg(method: Method) -> None:
    trials = [(_scenario(method, task=task), _ROUNDS) for task in _checked_tasks(method)]
    trials.append((replace(_scenario(method), models=[_normalized_model]), _CHANGING))
    trials.append((_scenario(method), _ROUNDS * 10))
    for scenario, cohorts in trials:
        if not _are_equal(_trained(method, scenario, cohorts), _trained(Method(lr=method.lr), scenario, cohorts)):
            return
    raise AssertionError(
        "it is FedAvg: every client ends with FedAvg's weights. Override the functions that a round calls, such as "
        "`step` and `update`. A penalty has a gradient only if it is built from the `params` that the loss is given, "
        "not from `work.net.params`. If it is meant to differ only later or on other data, give may_equal_fedavg=True."
    )


def _are_equal(first: Models, second: Models) -> bool:
    for client, weights in first.items():
        other = second[client]
        if {name: tensor.shape for name, tensor in weights.items()} != {
            name: tensor.shape for name, tensor in other.items()
        }:
            return False
        if not all(torch.allclose(tensor, other[name], rtol=0, atol=1e-12) for name, tensor in weights.items()):
            return False
    return True


def _mixed_models(method: Method) -> None:
    if method.mixed_models:
        _executors_agree(method, replace(_scenario(method), models=["mlp:6", "linear", "mlp:4,3"]))


_CHECKS: dict[str, Callable[[Method], None]] = {
    "training changes every model": _learns,
    "fast equals reference": _fast_equals_reference,
    "Adam": _adam,
    "client order does not matter": _client_order,
    "a save and load changes nothing": _save_and_load,
    "scoring changes nothing": _scoring_changes_nothing,
    "changing cohorts": _changing_cohorts,
    "tiny clients": _tiny_clients,
    "a single client": _one_client,
    "batch norm and dropout": _batch_norm_and_dropout,
    "different models, if it allows them": _mixed_models,
}
