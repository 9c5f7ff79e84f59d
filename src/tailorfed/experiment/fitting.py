"""A model for one new client of a finished run, and what its few rows can tell of how good it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailorfed.core import keys
from tailorfed.core.weights import Weights
from tailorfed.data.federation import Federation, Rows
from tailorfed.data.labelled_rows import LabelledRows
from tailorfed.data.schema import Schema
from tailorfed.evaluate.outcome import Outcome
from tailorfed.evaluate.results import score_outcome
from tailorfed.execute.choice import start_executor
from tailorfed.experiment.settings import Settings
from tailorfed.runtime.faults import MethodError
from tailorfed.runtime.holdings import PublicRows, hold
from tailorfed.schedule.newcomers import Reception, Trained

FOLDS = 5
FEWEST_TO_JUDGE = 20  # different rows


def why_not_judged(rows: LabelledRows, schema: Schema, is_dated: bool) -> str | None:
    """Why cross-validation would mislead, if it would."""
    if schema.inputs.kind == "signal":
        return "windows of one recording are too alike to test on each other"
    if is_dated:
        return "the rows are in time order, and testing on earlier ones would flatter it"
    if len({row.tobytes() for row in rows.x}) < FEWEST_TO_JUDGE:
        return f"that takes at least {FEWEST_TO_JUDGE} different rows"
    if rows.people is not None and rows.people.max() + 1 < FOLDS:
        return f"that takes the rows of at least {FOLDS} people"
    if rows.y.min() == rows.y.max():
        return "all rows have the same label"
    return None


class Fitting:
    """One client's rows. With `judged`, each method is also fitted without each fold of them, and tested on that."""

    def __init__(
        self, client: str, rows: LabelledRows, schema: Schema, settings: Settings, rounds: int, judged: bool
    ) -> None:
        self._client, self._rows, self._schema, self._settings, self._rounds = client, rows, schema, settings, rounds
        self._everything = np.arange(len(rows.y))
        people = self._everything if rows.people is None else rows.people  # nobody is tested on what they taught
        fold_of = (keys.generator(settings.seed, "folds", client).permutation(people.max() + 1) % FOLDS)[people]
        self._folds = [np.flatnonzero(fold_of == fold) for fold in range(FOLDS * judged)]

    def model(self, trained: Trained, public: PublicRows | None) -> tuple[Weights, Outcome | None]:
        """The model from all rows, and the outputs of cross-validation."""
        models: dict[int, Weights] = {}
        with start_executor(self._settings.executor, "cpu", self._settings.threads) as executor:
            reception = Reception(trained, executor)
            # Tested on its own rows only so that a model whose outputs are not finite is refused.
            holdings = hold(self._lanes([self._everything], [self._everything]), public)
            reception.serve(holdings, np.zeros(1, int), self._rounds, models.__setitem__)
            return models[0], self._cross_validate(reception, public)

    def bar(self, alone: Trained) -> Outcome | None:
        with start_executor(self._settings.executor, "cpu", self._settings.threads) as executor:
            return self._cross_validate(Reception(alone, executor), None)

    def estimate(self, own: Outcome, alone: Outcome | None) -> dict[str, Any]:
        rows, metric = self._lanes([self._everything], [np.concatenate(self._folds)]), self._settings.metric or ""
        scores = score_outcome(own, alone, rows, metric, show_small=True)["clients"][self._client]
        bar = alone and score_outcome(alone, None, rows, metric, show_small=True)["test"]["pooled"]
        compared = {key: scores[key] for key in ("gain", "interval", "verdict")}
        return {"metric": metric, "folds": FOLDS, "score": scores["test"], "alone": bar, **compared}

    def _cross_validate(self, reception: Reception, public: PublicRows | None) -> Outcome | None:
        if not self._folds:
            return None
        lanes = self._lanes([np.setdiff1d(self._everything, fold) for fold in self._folds], self._folds)
        try:
            outputs = reception.serve(hold(lanes, public), np.zeros(FOLDS, int), self._rounds, lambda *_: None)
        except MethodError:  # the model itself may be sound
            return None
        return Outcome({}, test_outputs=outputs)

    def _lanes(self, train: Sequence[np.ndarray], test: Sequence[np.ndarray]) -> Federation:
        """The client once for each choice of training and test rows."""

        def split(chosen: Sequence[np.ndarray]) -> Rows:
            rows = np.concatenate(chosen)
            people = None if self._rows.people is None else self._rows.people[rows]
            return Rows(self._rows.x[rows], self._rows.y[rows], np.cumsum([0, *map(len, chosen)]), people)

        none = [self._everything[:0]] * len(train)
        return Federation((self._client,) * len(train), split(train), split(none), split(test), self._schema)
