"""What a simulation measures of a method's shared model in the selected round, where the method's `measures` ask.

Nothing here flows back into training or selection. It only adds keys to the results.
"""

from __future__ import annotations

import math

import numpy as np

from tailorfed.clients.client_data import Split, to_client_data
from tailorfed.core.contract.context import StepContext
from tailorfed.core.steps.batch import Examples
from tailorfed.core.tensors import keys
from tailorfed.core.tensors.record import Net
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.results.build import withhold_small_clients
from tailorfed.evaluate.results.methods import ClientDiagnostic, FinishedMethod
from tailorfed.evaluate.results.scorer import score_outcome
from tailorfed.evaluate.results.scores import UncomparedScores
from tailorfed.execute.choice import start_executor
from tailorfed.experiment.new_clients.adapter import Trained
from tailorfed.experiment.output.display import Display
from tailorfed.experiment.settings.settings import Settings
from tailorfed.experiment.training.simulation import PlannedMethod
from tailorfed.models.analysis.similarity import ITERATIONS, gradient_gaps, hessian_gaps
from tailorfed.store.run_folder import MethodFolder

# Each client's sigma needs its own passes over everyone's rows, so a large run measures it on samples.
_EFFORT = 1e10  # weights x rows x passes
_FEWEST_ROWS = 256
_MOST_ROWS = 8192
_MOST_CLIENTS = 100

_DELTA = "How far a client's gradient lies from everyone's, at the shared model. Large: it pulls another way."
_SIGMA = "How far a client's curvature (its Hessian) lies from everyone's, at the shared model, by power iteration."


def add_measures(
    result: FinishedMethod, entry: PlannedMethod, place: MethodFolder, settings: Settings, display: Display
) -> None:
    """Adds the measures that the method asks for to its `result`."""
    plan = entry.plan
    federation = entry.federation
    if not plan.method.measures:
        return
    shared = Trained.read(plan, place.checkpoint, result.selected_round, settings.machine.device).server.shared
    c = StepContext(plan.models[0], plan.training, plan.problem)
    held = to_client_data(federation, None, settings.machine.device)
    machine = settings.machine
    with start_executor("reference", machine.device, machine.threads):  # for its threads and its device
        if "before_tuning" in plan.method.measures and len(federation.test):
            outputs = c.model.outputs(shared, held.test.examples.x).numpy(force=True)
            outcome = Outcome({}, test_outputs=outputs)
            metric = settings.evaluation.metric or ""
            scores = score_outcome(outcome, None, federation, metric, settings.evaluation.show_small_clients)
            result.before_tuning = UncomparedScores.of(scores)
        if "similarity" in plan.method.measures:
            display.say([f"Measuring how the clients differ at {plan.method.name}'s shared model."])
            result.shown = result.shown | _similarity(c, c.net(shared), held.train, federation.clients)
            if not settings.evaluation.show_small_clients:
                withhold_small_clients(result, federation)


def _similarity(c: StepContext, net: Net, train: Split, names: tuple[str, ...]) -> dict[str, ClientDiagnostic]:
    random = keys.generator(c.training.seed, "similarity")
    with_rows = np.flatnonzero(train.sizes).tolist()
    deltas = gradient_gaps(c, net, [train.of(client) for client in with_rows], train.examples)

    affordable = _EFFORT / (ITERATIONS * sum(tensor.numel() for tensor in net.params.values()))  # clients x rows
    count = min(len(with_rows), int(np.clip(affordable / _FEWEST_ROWS, 1, _MOST_CLIENTS)))
    most = int(np.clip(affordable / count, _FEWEST_ROWS, _MOST_ROWS))

    def some(rows: Examples) -> Examples:
        chosen = np.sort(random.permutation(len(rows.y))[:most])
        return Examples(rows.x[chosen], rows.y[chosen])

    asked = sorted(random.permutation(with_rows)[:count].tolist())
    sigmas = hessian_gaps(c, net, [some(train.of(client)) for client in asked], some(train.examples), random)
    sampled = ""
    if len(train.examples.y) > most:
        sampled += f" Each Hessian is of at most {most:,} random rows, which adds noise."
    if count < len(with_rows):
        sampled += f" Measured for {count:,} of the {len(with_rows):,} clients, drawn at random."

    def by_name(clients: list[int], values: list[float]) -> dict[str, float | None]:
        known = {names[client]: value for client, value in zip(clients, values, strict=True) if math.isfinite(value)}
        return {name: known.get(name) for name in names}

    return {
        "delta": ClientDiagnostic(meaning=_DELTA, clients=by_name(with_rows, deltas)),
        "sigma": ClientDiagnostic(meaning=_SIGMA + sampled, clients=by_name(asked, sigmas)),
    }
