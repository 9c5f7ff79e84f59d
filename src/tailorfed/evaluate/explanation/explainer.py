"""Explains clients' models on their rows. Its figures are means over people, and none describes only a few."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from tailorfed.core.contract.predictor import Predictor
from tailorfed.data.federation import Federation
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError
from tailorfed.evaluate.explanation.comparisons import comparisons, step_factors, unclipped_inputs
from tailorfed.evaluate.explanation.importance import Swaps, column_inputs
from tailorfed.evaluate.explanation.model import Departure, Explained, Ratios
from tailorfed.evaluate.explanation.ratios import Cohort, coefficients_of, find_ratios
from tailorfed.evaluate.people import PERIODS, count_people, is_one_person, person_numbers
from tailorfed.tasks.effects import Effect

FEWEST_SWAPS = 64  # of each column
_MOST_SWAPS = 1024
_MOST_SWAPS_AT_A_CLIENT = 384
_PREDICTIONS = 16_000  # what the clients' swaps should come to in all, and those of everyone together too
_MOST_DONORS = 20_000
_MOST_MODELS = 32  # that stand for all clients
_MOST_EFFECTS = 20
_MOST_PROBED_INPUTS = 2048


@dataclass(frozen=True)
class Models:
    """One method's models, by the client's index."""

    method: str
    of_client: Callable[[int], Predictor]
    shared_method: str | None  # whose shared model they are compared with
    shared: Callable[[int], Predictor]
    was_asked_linear: bool  # then there are ratios even if the method has made something else of it


def cohort_of(federation: Federation) -> Cohort:
    """Returns the training, validation and test rows together. Nothing is selected by an explanation."""
    splits = (federation.train, federation.val, federation.test)
    firsts = np.cumsum([0, *map(len, splits)])
    people = np.concatenate([first + person_numbers(rows) for first, rows in zip(firsts, splits, strict=False)])
    clients = np.concatenate([rows.owners for rows in splits])
    known = [rows.people for rows in splits if rows.people is not None]
    if len(known) == len(splits):  # a person may be in several splits
        within = np.unique(np.concatenate(known), return_inverse=True)[1]
        people = np.unique(clients * len(clients) + within, return_inverse=True)[1]
    people = np.where(is_one_person(federation)[clients], -1 - clients, people)
    periods = None
    if federation.schema.is_in_order(federation.split.time):
        sizes = np.bincount(clients)
        place = np.argsort(np.argsort(clients, kind="stable")) - (np.cumsum(sizes) - sizes)[clients]
        periods = place * PERIODS // sizes[clients]
    x = np.concatenate([rows.x for rows in splits])
    return Cohort(x.reshape(len(x), -1), np.concatenate([rows.y for rows in splits]), clients, people, periods)


class Explainer:
    """Explains one method's models.

    Args:
        federation: The rows that were trained and tested on.
        schema: The run's schema.
        models: The models.
        fewest: The fewest people that a figure may describe.
    """

    def __init__(self, federation: Federation, schema: Schema, models: Models, fewest: int) -> None:
        self._names = federation.clients
        self._federation = federation
        self._schema = schema
        self._models = models
        self._fewest = fewest
        self._columns = column_inputs(schema)
        self._everyone = cohort_of(federation)
        self._test_people = count_people(federation.test)
        self._effects = schema.task.effects(schema)

    def has_enough_people(self, client: int | None) -> bool:
        """Returns whether the client, or with None all clients together, may be described."""
        everyone = self._everyone
        return everyone.count_people(slice(None) if client is None else everyone.clients == client) >= self._fewest

    def explain(self, client: int | None) -> Explained:
        """Returns the explanation of this client's model or, with None, of all clients' models on all rows."""
        cohort = self._everyone if client is None else self._everyone.only(self._everyone.clients == client)
        fewest = self._fewest
        if fewest == 1 and cohort.count_people() == 1:  # asked for: one person's rows are all there is to count
            cohort = replace(cohort, people=np.arange(len(cohort.x)))
        sample, rows = self._sample(cohort, is_one_client=client is not None)
        swaps = Swaps.draw(sample.x, sample.people, rows, self._columns, fewest)
        owners = sample.clients[rows]
        squares = np.zeros(len(self._columns))
        departure = None
        for owner in np.unique(owners).tolist():
            among = owners == owner
            predictions, moves = swaps.moves(partial(self._predicted, self._models.of_client(owner)), among)
            squares += swaps.squares(moves, among)
            if client is not None and self._models.shared_method:
                departure = self._departure(client, swaps, predictions, moves)
        tested = int(self._test_people.sum() if client is None else self._test_people[client])
        tested = min(tested, cohort.count_people())  # a client that is one person has its rows counted
        return Explained(
            method=self._models.method,
            client=None if client is None else self._names[client],
            people=cohort.count_people(),
            test_people=tested if tested >= fewest else None,
            predicted=self._schema.task.describe_explained(self._schema),
            importance=self._by_column(_shares(squares)),
            change=self._by_column(np.sqrt(squares)),
            shared=departure,
            ratios=self._ratios(cohort, owners, client),
        )

    def _sample(self, cohort: Cohort, is_one_client: bool) -> tuple[Cohort, np.ndarray]:
        """Returns the rows whose values are swapped in, and which of them are changed. Both go by people first."""
        random = np.random.default_rng(0)
        order = random.permutation(len(cohort.x))
        is_first = np.zeros(len(order), bool)
        is_first[np.unique(cohort.people[order], return_index=True)[1]] = True
        sample = cohort.only(order[np.argsort(~is_first, kind="stable")[:_MOST_DONORS]])
        wanted = _PREDICTIONS // len(self._columns)
        if is_one_client:
            wanted = min(wanted // len(self._names), _MOST_SWAPS_AT_A_CLIENT)
        wanted = min(max(wanted, FEWEST_SWAPS), _MOST_SWAPS)
        if len(np.unique(sample.clients)) <= _MOST_MODELS:
            return sample, np.resize(np.arange(len(sample.x)), wanted)
        owners = np.sort(sample.clients)[np.linspace(0, len(sample.x) - 1, _MOST_MODELS).astype(int)]
        rows = [random.choice(np.flatnonzero(sample.clients == owner), wanted // _MOST_MODELS) for owner in owners]
        return sample, np.concatenate(rows)

    def _outputs(self, predictor: Predictor, x: np.ndarray) -> np.ndarray:
        outputs = predictor.outputs(torch.from_numpy(x).reshape(-1, *self._schema.input_shape)).detach().double()
        if not outputs.isfinite().all():
            raise InputError(f"The model of {self._models.method} gives values that are not finite. Name another.")
        return outputs.numpy()

    def _predicted(self, predictor: Predictor, x: np.ndarray) -> np.ndarray:
        outputs = torch.from_numpy(self._outputs(predictor, x))
        return self._schema.task.explained(outputs, self._schema).reshape(len(x), -1).numpy()

    def _by_column(self, values: np.ndarray) -> dict[str, float]:
        names = list(self._columns)
        return {names[at]: float(f"{values[at]:.4g}") for at in np.argsort(-values, kind="stable")}

    def _departure(self, client: int, swaps: Swaps, predictions: np.ndarray, moves: np.ndarray) -> Departure:
        among = np.ones(len(swaps.rows), bool)
        shared, shared_moves = swaps.moves(partial(self._predicted, self._models.shared(client)), among)
        differences = predictions - shared
        return Departure(
            method=self._models.shared_method or "",
            mean_difference=float(f"{differences.mean():.4g}") if differences.shape[1] == 1 else None,
            typical_difference=float(f"{np.sqrt(np.square(differences).mean()):.4g}"),
            importance=self._by_column(_shares(swaps.squares(shared_moves, among))),
            change_difference=self._by_column(np.sqrt(swaps.squares(moves - shared_moves, among))),
        )

    def _ratios(self, cohort: Cohort, owners: np.ndarray, client: int | None) -> list[Ratios]:
        """`owners` are the clients whose models count, each as often as its weight."""
        if len(self._effects) > _MOST_EFFECTS or cohort.x.shape[1] > _MOST_PROBED_INPUTS:
            return []
        found = []
        for effect in self._effects:
            model = self._coefficients(effect, self._models.of_client, owners)
            if model is None and not self._models.was_asked_linear:
                continue
            shared = None
            if client is not None and self._models.shared_method:
                shared = self._coefficients(effect, self._models.shared, owners)
            x = self._unclipped if client is None else self._unclipped[self._everyone.clients == client]
            if compared := comparisons(self._schema, x, self._everyone.x):
                found.append(find_ratios(effect, replace(cohort, x=x), compared, self._fewest, model, shared))
        return found

    @cached_property
    def _unclipped(self) -> np.ndarray:
        splits = (self._federation.train, self._federation.val, self._federation.test)
        return np.concatenate([unclipped_inputs(self._schema, rows) for rows in splits])

    @cached_property
    def _step_factors(self) -> np.ndarray:
        return step_factors(self._everyone.x, self._unclipped)

    def _coefficients(
        self, effect: Effect, model_of: Callable[[int], Predictor], owners: np.ndarray
    ) -> np.ndarray | None:
        """Returns the mean of the owners' coefficients, or None unless all of their models are linear."""
        total = np.zeros(self._everyone.x.shape[1])
        for owner, count in zip(*np.unique(owners, return_counts=True), strict=True):
            coefficients = coefficients_of(effect, partial(self._outputs, model_of(int(owner))), self._everyone.x)
            if coefficients is None:
                return None
            total += count * coefficients
        return self._step_factors * total / len(owners)


def _shares(squares: np.ndarray) -> np.ndarray:
    return squares / (squares.sum() or 1)
