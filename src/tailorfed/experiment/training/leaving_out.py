"""`--leave-one-out`: trains again without each client in turn, and scores that client as a new one without labels."""

from __future__ import annotations

import shutil
from collections.abc import Sequence

import numpy as np

from tailorfed.clients.faults import MethodError
from tailorfed.data.federation import Federation
from tailorfed.data.phrases import shown
from tailorfed.errors import InputError
from tailorfed.evaluate.evidence.of_rows import bands_of, method_evidence
from tailorfed.evaluate.outcome import Outcome, failure
from tailorfed.evaluate.results.evidence import Estimate, LeftOut, LeftOutClient, LeftOutSummary
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.scorer import Scorer
from tailorfed.evaluate.statistics import meta_analysis
from tailorfed.experiment.output.display import Display
from tailorfed.experiment.planning.holding_out import few_rows, learns_from_others
from tailorfed.experiment.settings.settings import Settings
from tailorfed.experiment.training.comparison import Comparison
from tailorfed.experiment.training.trials import serve_newcomers
from tailorfed.store.outcomes import load_outcome, save_outcome
from tailorfed.store.run_folder import RunFolder
from tailorfed.tasks import Metric


def add_left_out(results: Results, comparison: Comparison, folder: RunFolder, display: Display) -> None:
    """Adds each method's `leave_one_out` to the results, if the settings ask for it."""
    labels = [
        label for label, method in comparison.methods.items() if label in results.ranking and learns_from_others(method)
    ]
    if not (comparison.settings.trials.leave_one_out and labels):
        return
    clients = comparison.data.clients
    found: dict[str, dict[str, LeftOutClient]] = {label: {} for label in labels}
    for number, client in enumerate(clients, start=1):
        display.say([f"Training without {shown(client)} ({number:,} of {len(clients):,})."])
        try:
            without = comparison.without(client, labels)
        except InputError as error:
            results.warnings.append(f"{shown(client)} could not be left out. {error}")
            continue
        assert without.first.federation.newcomers
        rows = few_rows(without.first.federation.newcomers, 0, without.settings.training.seed)
        for label, outcome in _outcomes(without, rows, RunFolder(folder.left_out / str(number))).items():
            if error_text := failure(outcome):
                results.warnings.append(f"{label} gave {shown(client)} no model when it was left out. {error_text}")
            else:
                found[label][client] = _scored(rows, outcome.outputs_on_test(rows), without.settings, results.metric)
    metric = comparison.first.federation.schema.task.metric(results.metric)
    for label, by_client in found.items():
        summary = _summary(metric, [client.test for client in by_client.values() if client.test])
        results.finished[label].leave_one_out = LeftOut(clients=by_client, summary=summary)


def _outcomes(without: Comparison, rows: Federation, folder: RunFolder) -> dict[str, Outcome]:
    """Returns each method's outputs on the rows. Only those are kept, so that a resumed run need not train again."""
    labels = list(without.methods)
    rounds = without.settings.training.rounds or 0
    paths = {label: folder.method(labels, label).outcome for label in labels}
    stored = {label: load_outcome(path) for label, path in paths.items()}
    outcomes = {label: outcome for label, outcome in stored.items() if outcome and outcome.rounds == rounds}
    training = RunFolder(folder.path / "training")
    if len(outcomes) < len(labels):
        (repeat,) = without.train(training, Display(quiet=True))
        for label, trained in repeat.outcomes.items():
            outcome = Outcome({}, error=trained.error, rounds=rounds)
            if trained.error is None:
                try:
                    place = training.method(labels, label)
                    (served,) = serve_newcomers(without, label, place, trained.selected_round, [rows])
                    outcome = Outcome({}, rounds=rounds, test_outputs=served.outcome.test_outputs)
                except MethodError as error:
                    outcome = Outcome({}, error=str(error), rounds=rounds)
            paths[label].parent.mkdir(parents=True, exist_ok=True)
            save_outcome(paths[label], outcome)
            outcomes[label] = outcome
    shutil.rmtree(training.path, ignore_errors=True)
    return outcomes


def _scored(rows: Federation, outputs: np.ndarray, settings: Settings, metric: str) -> LeftOutClient:
    scorer = Scorer(rows, metric, settings.evaluation.show_small_clients)
    test = scorer.scores(outputs, None).test
    if test.pooled is None:
        return LeftOutClient(rows=len(rows.test), test=None)
    scored = LeftOutClient(rows=len(rows.test), test=Estimate(value=test.pooled, interval=test.interval))
    evidence = method_evidence(*bands_of(rows, outputs, scorer.pooled_rows), rows.schema, settings.fewest_described)
    if len(evidence.risks) + len(evidence.amounts) == 1:
        for risk in evidence.risks.values():
            scored.slope = risk.slope
            scored.observed_to_expected = risk.observed_to_expected
        for amount in evidence.amounts.values():
            scored.slope = amount.slope
    return scored


def _summary(metric: Metric, scores: Sequence[Estimate]) -> LeftOutSummary | None:
    values = np.array([score.value for score in scores if score.interval])
    intervals = np.array([score.interval for score in scores if score.interval]).reshape(-1, 2)
    found = meta_analysis.of_scores(metric, values, intervals)
    if found is None:
        return None
    mean = Estimate(value=found.mean, interval=found.interval)
    return LeftOutSummary(mean=mean, new_client=found.new_client, i_squared=found.i_squared)
