"""What is tried on the selected models once training is over: new clients, and inputs under FGSM.

Nothing here flows back into training or selection. It adds keys to the results, and stores nothing else.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailorfed.clients.client_data import Split, to_client_data
from tailorfed.clients.faults import MethodError
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.weights import Weights
from tailorfed.data.federation import Federation
from tailorfed.data.phrases import counted, some_of
from tailorfed.data.schema import ImageInputs, Schema
from tailorfed.evaluate.outcome import Outcome, Repeat
from tailorfed.evaluate.results.model import AttackInfo, NewClientsInfo, Results
from tailorfed.evaluate.results.scorer import score_outcome
from tailorfed.evaluate.results.scores import AttackedScores, NewClientScores, UncomparedScores
from tailorfed.evaluate.selection import ALONE
from tailorfed.execute.choice import start_executor
from tailorfed.experiment.new_clients.adapter import NewClientAdapter, Trained
from tailorfed.experiment.output.display import Display
from tailorfed.experiment.planning.holding_out import few_rows
from tailorfed.experiment.settings.settings import Settings
from tailorfed.experiment.training.comparison import Comparison
from tailorfed.experiment.training.measures import add_measures
from tailorfed.models.analysis.fgsm import attacked_outputs
from tailorfed.store.models import ModelReader
from tailorfed.store.run_folder import MethodFolder, RunFolder


def add_trials(results: Results, comparison: Comparison, first: Repeat, folder: RunFolder, display: Display) -> None:
    """Adds the measures, the scores under FGSM and those of new clients to `results`, as the settings ask."""
    settings = comparison.settings
    labels = list(results.methods)
    methods = results.finished
    places = {label: folder.method(labels, label) for label in labels if label in methods}
    for label, place in places.items():
        add_measures(methods[label], comparison.first.entries[label], place, settings, display)
    if settings.trials.fgsm:
        display.say(["Scoring under FGSM."])
        bounds = _bounds(first.federation.schema)
        results.fgsm = AttackInfo(strengths=list(settings.trials.fgsm), clipped_to=list(bounds) if bounds else None)
        for label, place in places.items():
            methods[label].fgsm = _members_under_attack(comparison, label, place, first.outcomes[label])
    if newcomers := first.federation.newcomers:
        display.say([f"Adapting to {counted(len(newcomers.clients), 'new client')}."])
        _add_newcomers(results, comparison, newcomers, places)
    if settings.trials.fgsm:
        for label in places:
            if methods[label].fgsm is None and len(first.federation.test):
                results.warnings.append(f"{label} has no gradient in its inputs, so FGSM says nothing about it.")


def _bounds(schema: Schema) -> tuple[float, float] | None:
    return (-1.0, 1.0) if isinstance(schema.inputs, ImageInputs) else None


class _Attack:
    """Takes each client's model, and scores it on that client's test rows as FGSM perturbs them."""

    def __init__(
        self,
        settings: Settings,
        federation: Federation,
        test: Split,
        models: Sequence[Architecture],
        model_of: np.ndarray,
    ) -> None:
        self._settings = settings
        self._federation = federation
        self._test = test
        self._models = models
        self._model_of = model_of
        self._outputs = np.zeros((len(settings.trials.fgsm), len(federation.test), federation.schema.outputs))
        self._has_gradient = False

    def add(self, client: int, weights: Weights) -> None:
        if self._settings.trials.fgsm and self._test.sizes[client]:
            model = self._models[self._model_of[client]]
            rows = self._test.of(client)
            weights = weights.map(lambda tensor: tensor.to(rows.x.device))
            schema = self._federation.schema
            outputs, moved = attacked_outputs(
                model, weights, rows, self._settings.trials.fgsm, _bounds(schema), schema.task
            )
            self._outputs[:, self._federation.test.of(client)] = outputs.numpy(force=True)
            self._has_gradient |= moved

    def scores(self, clean: Outcome) -> list[AttackedScores] | None:
        """Returns the scores at each strength. None if no model had a gradient, since it would only seem robust."""
        entries = []
        for xi, outputs in zip(self._settings.trials.fgsm, self._outputs, strict=True):
            attacked = replace(clean, test_outputs=outputs) if xi else clean
            scores = score_outcome(
                attacked,
                None,
                self._federation,
                self._settings.evaluation.metric or "",
                self._settings.evaluation.show_small_clients,
            )
            entries.append(AttackedScores(xi=xi, **UncomparedScores.of(scores).given_fields()))
        return entries if self._has_gradient else None


def _members_under_attack(
    comparison: Comparison, label: str, place: MethodFolder, outcome: Outcome
) -> list[AttackedScores] | None:
    settings = comparison.settings
    federation = comparison.first.federation
    plan = comparison.first.entries[label].plan
    attack = _Attack(
        settings, federation, to_client_data(federation, None, settings.machine.device).test, plan.models, plan.model_of
    )
    stored = ModelReader(place.models)
    machine = settings.machine
    with start_executor("reference", machine.device, machine.threads):  # for its threads and its device
        for client in np.flatnonzero(federation.test.sizes).tolist():
            attack.add(client, stored.weights(client))
    return attack.scores(outcome)


@dataclass(frozen=True)
class Served:
    """The new clients of one method, after one number of shots."""

    outcome: Outcome
    attacked: list[AttackedScores] | None


def _add_newcomers(
    results: Results, comparison: Comparison, newcomers: Federation, places: dict[str, MethodFolder]
) -> None:
    settings = comparison.settings
    served = {}
    given = [few_rows(newcomers, shots, settings.training.seed) for shots in settings.trials.shots]
    results.new_clients = NewClientsInfo(
        clients=list(newcomers.clients),
        shots=list(settings.trials.shots),
        rounds=settings.trials.adapt_rounds,
        n_test=min(len(rows.test) for rows in given),
    )
    sizes = zip(newcomers.clients, newcomers.train.sizes.tolist(), strict=True)
    if short := [name for name, size in sizes if size < settings.trials.shots[-1]]:
        results.notes.append(
            f"{counted(len(short), 'new client')} ({some_of(short)}) had fewer than {settings.trials.shots[-1]:,} "
            "training rows, and used all where more were asked."
        )
    for label, place in places.items():
        method = results.finished[label]
        try:
            served[label] = serve_newcomers(comparison, label, place, method.selected_round, given)
        except MethodError as error:
            method.new_clients = None
            results.warnings.append(f"{label} could not serve the new clients. {error}")
    for label, of_method in served.items():
        entries = []
        for number, (adapted, rows) in enumerate(zip(of_method, given, strict=True)):
            alone = served[ALONE][number].outcome if ALONE in served and label != ALONE else None
            scores = score_outcome(
                adapted.outcome, alone, rows, settings.evaluation.metric or "", settings.evaluation.show_small_clients
            )
            entry = NewClientScores(shots=settings.trials.shots[number], n_test=len(rows.test), **scores.given_fields())
            if settings.trials.fgsm:
                entry.fgsm = adapted.attacked
            entries.append(entry)
        results.finished[label].new_clients = entries


def serve_newcomers(
    comparison: Comparison, label: str, place: MethodFolder, selected_round: int, given: Sequence[Federation]
) -> list[Served]:
    """Returns what the method's selected round gives the held-out clients, for each of the `given` sets of rows."""
    settings = comparison.settings
    entry = comparison.first.entries[label]
    model_of = comparison.model_of_newcomer
    trained = Trained.read(entry.plan, place.checkpoint, selected_round, settings.machine.device)
    served = []
    with start_executor(settings.machine.executor, settings.machine.device, settings.machine.threads) as executor:
        adapter = NewClientAdapter(trained, executor)
        for rows in given:
            client_data = to_client_data(rows, entry.public, settings.machine.device)
            attack = _Attack(settings, rows, client_data.test, entry.plan.models, model_of)
            outputs = adapter.serve(client_data, model_of, settings.trials.adapt_rounds or 0, attack.add)
            outcome = Outcome({}, test_outputs=outputs)
            served.append(Served(outcome, attack.scores(outcome)))
    return served
