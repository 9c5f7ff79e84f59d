"""A finished run: its scores, and each client's model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from rich.console import Console
from torch import nn

from tailorfed.clients.client_data import PublicRows
from tailorfed.core.contract.capabilities import capability
from tailorfed.core.contract.context import Problem
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.predictor import LoadsPredictor, NetworkPredictor, Predictor
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.plan import adapt_model
from tailorfed.core.tensors.weights import Weights
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError, did_you_mean
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.table import results_table
from tailorfed.experiment.output import prediction
from tailorfed.experiment.output.display import Display
from tailorfed.experiment.output.reporting import parse_results, read_results
from tailorfed.experiment.planning import method_list as method_list
from tailorfed.experiment.planning.client_models import ClientModels, Models, build_for, check_same_model
from tailorfed.experiment.settings.settings import parse_settings, read_toml
from tailorfed.experiment.training.stored_code import register_stored_task
from tailorfed.models.build import ModelSpec
from tailorfed.models.layer_list import build_layers
from tailorfed.models.pruning import without_pruned_units
from tailorfed.models.units import in_target_units
from tailorfed.option_names import python_api
from tailorfed.report.terminal import print_summary
from tailorfed.report.verdict import verdict
from tailorfed.store.frozen import read_frozen
from tailorfed.store.models import ModelReader
from tailorfed.store.new_clients import AdaptedModel, adapted_models
from tailorfed.store.run_folder import RunFolder
from tailorfed.user_code.trust import only_trusted_code

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """What `run`, `resume` and `open_run` return.

    Attributes:
        path: The run folder.
        results: The content of results.json.
        clients: The names of the clients that trained.
        new_clients: The names of those that `adapt` has added.
        best_method: The method that was best on validation. It is the default wherever a method can be named.
    """

    def __init__(
        self,
        folder: RunFolder,
        specs: Sequence[ModelSpec] | None,
        methods: list[Method],
        public: Mapping[str, PublicRows] | None = None,
    ) -> None:
        self.path = folder.path
        self.results = read_results(folder)
        self._folder = folder
        self._manifest = folder.read_manifest()
        self.clients: tuple[str, ...] = tuple(self._manifest["clients"])
        self.best_method: str | None = self.results["best_method"]
        settings = parse_settings(read_toml(folder.settings))
        register_stored_task(settings.data.task)
        self._schema = Schema.model_validate(self._manifest["schema"])
        self._settings = settings.but(data=settings.data.as_stored(self._manifest))
        self._specs = specs
        self._given_methods = methods
        self._public = public or {}
        self._adapted: list[AdaptedModel] | None = None  # read when first needed
        self._readers: dict[str, ModelReader] = {}
        self._architectures: dict[tuple[str, int], Architecture] = {}

    @cached_property
    def _typed_results(self) -> Results:
        return parse_results(Results, self.results, self._folder)

    def __repr__(self) -> str:
        return f"<Result in {self.path}: {verdict(self._typed_results)}>"

    @property
    def new_clients(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(model.client for model in self._adapted_models()))

    def summary(self) -> None:
        """Prints the methods ranked, who gained, and the verdict."""
        print_summary(self._typed_results, Console())

    def table(self) -> pd.DataFrame:
        """Returns the scores, with one row for each client and method."""
        return results_table(self._typed_results)

    @python_api
    def model(self, client: str, method: str | None = None) -> nn.Module:
        """Returns the client's model as an ordinary module in evaluation mode.

        It takes encoded inputs: arrays as they were, and for a table or images what `encode` returns. It gives logits,
        or the target in its own units.

        Args:
            client: The client's name.
            method: The method whose model it is; by default `best_method`.
        """
        predictor = self._predictor(self._client_number(client), method)
        task = self._schema.task
        if not task.is_least_squares:
            module = predictor.module()
        else:
            mean = float(task.decode(torch.zeros(1, 1, dtype=torch.float64), self._schema))
            module = in_target_units(predictor, mean, task.unit(self._schema))
        if not isinstance(predictor, NetworkPredictor):
            return module
        return without_pruned_units(module, predictor.architecture.example)

    def encode(self, rows: Any) -> torch.Tensor:
        """Returns new rows as the inputs that `model` takes.

        Args:
            rows: A path, a DataFrame or an array, in the form that was trained on.
        """
        return torch.tensor(read_new_rows(rows, self._schema).x)

    @python_api
    def predict(self, rows: Any, *, client: str | None = None, method: str | None = None) -> pd.DataFrame:
        """Returns a row for each of `rows`, in order: `client`, `prediction`, and `p_<class>` for each class.

        Args:
            rows: A path, a DataFrame or an array, in the form that was trained on.
            client: The client whose model predicts all rows. By default each row's client is read from the row.
            method: The method whose models predict; by default `best_method`.
        """
        return prediction.as_frame(self._predict(rows, client, method), self._schema, rows)

    @python_api
    def export(
        self, client: str, path: str | os.PathLike[str], *, format: str | None = None, method: str | None = None
    ) -> Path:
        """Writes the client's model, with its preprocessing, in a form that runs without this package.

        Args:
            client: The client's name.
            path: Where to write it.
            format: "onnx" or "torch". By default it is "torch" for a path that ends in .pt2, and otherwise "onnx".
            method: The method whose model it is; by default `best_method`.

        Returns:
            The path that was written.
        """
        from tailorfed.export.bundle import export_model

        number = self._client_number(client)
        label = self._label_for(number, method)
        name = self._name(number)
        format = format or ("torch" if Path(path).suffix.lower() == ".pt2" else "onnx")
        return export_model(
            self.model(name, label),
            self._schema,
            Path(path),
            format,
            client=name,
            method=label,
            may_hold_rows=self._settings.data.min_cell == 1,
        )

    @python_api
    def adapt(
        self,
        rows: Any,
        *,
        client: str,
        method: str | None = None,
        rounds: int | None = None,
        public: Any = None,
        quiet: bool = False,
    ) -> dict[str, Any]:
        """Adds a model for a client that took no part in the run. `predict`, `model` and `export` then know it.

        Args:
            rows: Its labelled rows in the form that was trained on: a path, a DataFrame or a pair `(x, y)`.
            client: The new client's name.
            method: The trained method to adapt; by default `best_method`.
            rounds: Rounds in which it trains its own part; by default the run's `adapt_rounds`, or 50.
            public: The run's public rows, for a method that needs them, if they came from memory or have moved.
            quiet: Whether to print nothing.

        Returns:
            `client`, `method`, `rows`, `rounds`, `file`, the `earlier` file that it takes the place of, and an
            `estimate` by cross-validation, or None with the reason in `no_estimate`.
        """
        from tailorfed.experiment.results import adapting

        try:
            with only_trusted_code():
                return adapting.adapt(self, rows, client, method, rounds, public, quiet)
        finally:
            self._adapted = None

    def _predict(self, rows: Any, client: str | None, method: str | None) -> prediction.Predictions:
        label = self._label(method)
        everyone = (*self.clients, *self.new_clients)
        number = None if client is None else self._client_number(client)
        new = read_new_rows(rows, self._schema)
        if number is None and new.client is None and isinstance(rows, str | os.PathLike):
            number = prediction.client_of_file(Path(rows), everyone)
        if number is None and new.client is not None:
            self._refuse_held_out(new.client)
        Display(quiet=False).say(new.notes)

        def predictor_of(one: int) -> Predictor:
            used = self._label_for(one, method)
            if used != label:
                Display(quiet=False).say([f"The model of {everyone[one]!r} is from {used}, with which it was adapted."])
            return self._predictor(one, used)

        return prediction.predict(new, number, everyone, self._schema, predictor_of)

    def _adapted_models(self) -> list[AdaptedModel]:
        if self._adapted is None:
            self._adapted = adapted_models(self._folder.new_clients)
        return self._adapted

    def _client_number(self, client: str) -> int:
        """Returns the client's index. New clients come after those that trained."""
        self._refuse_held_out([str(client)])
        return prediction.find_clients([str(client)], (*self.clients, *self.new_clients))[0]

    def _refuse_held_out(self, names: Iterable[str]) -> None:
        held_out = set(_held_out(self.results)).difference(self.new_clients)
        if held_out and (asked := held_out.intersection(names)):
            raise InputError(
                f"{min(asked)!r} was held out of training and has no model. Make one with `tailorfed adapt`."
            )

    def _name(self, client: int) -> str:
        return (*self.clients, *self.new_clients)[client]

    def _label_for(self, client: int, method: str | None) -> str:
        return self._label(method) if client < len(self.clients) else self._adapted_model(client, method).method

    def _adapted_model(self, client: int, method: str | None) -> AdaptedModel:
        """Returns a new client's latest model of that method or, if none was named and it has none, of any method."""
        name = self._name(client)
        label = self._label(method)
        adapted = [model for model in self._adapted_models() if model.client == name]
        fitting = [model for model in adapted if model.method == label]
        if method and not fitting:
            raise InputError(
                f"{name!r} was adapted with {adapted[-1].method}, not with {label}. Leave out --method, or first run "
                f"`tailorfed adapt` with --method {label}."
            )
        return (fitting or adapted)[-1]

    def _label(self, method: str | None) -> str:
        entries = self.results["methods"]
        label = method or self.best_method or next(iter(entries))
        if label not in entries:
            raise InputError(f"The run has no method {label!r}. {did_you_mean(label, entries)}")
        if entries[label]["status"] != "ok":
            raise InputError(f"{label} has no models, as it did not finish: {entries[label]['error']}")
        return label

    def _predictor(self, client: int, method: str | None) -> Predictor:
        label = self._label_for(client, method)
        entry = self._manifest["methods"][label]
        if not entry.get("loads_predictor"):
            return NetworkPredictor(*self._model(client, method))
        loader = capability(self._method(label), LoadsPredictor)
        if loader is None:
            raise InputError(f"{label} is not the method that was trained: it has no load_predictor. Give that one.")
        return loader.load_predictor(self._weights(client, label), Problem(**entry["problem"]))

    def _weights(self, client: int, label: str) -> Weights:
        if client >= len(self.clients):
            return self._adapted_model(client, label).weights()
        if label not in self._readers:
            self._readers[label] = ModelReader(self._folder.method(list(self.results["methods"]), label).models)
        return self._readers[label].weights(client)

    def _model(self, client: int, method: str | None) -> tuple[Architecture, Weights]:
        """Returns a client's network and its weights, after checking that the two fit."""
        label = self._label_for(client, method)
        key = (label, self._manifest["model_of_client"][client] if client < len(self.clients) else 0)
        if key not in self._architectures:
            self._architectures[key] = self._architecture(*key)
        architecture = self._architectures[key]
        weights = self._weights(client, label)
        weights = weights.without(architecture.masks)  # which folders of format 1 may hold
        wanted, stored = (
            {name: None if name in architecture.resizable else tensor.shape for name, tensor in side.items()}
            for side in (architecture.initial, weights)
        )
        if wanted != stored:
            name = next(name for name in (*stored, *wanted) if wanted.get(name, 0) != stored.get(name, 0))
            raise InputError(f"The model is not the one that was trained: they differ at {name!r}. Give that one.")
        return architecture, weights

    @only_trusted_code()
    def _architecture(self, label: str, number: int) -> Architecture:
        model = self._users_model(number)
        entry = self._manifest["methods"][label]
        if not entry["changes_model"]:
            return model
        return adapt_model(self._method(label), model, Problem(**entry["problem"]), self._settings.training.seed)

    @only_trusted_code()
    def _users_model(self, number: int) -> Architecture:
        settings = self._settings
        stored = self._manifest["models"][number]
        spec = self._specs[number] if self._specs else stored["name"]
        if not self._specs and stored["layers"]:
            spec = lambda: build_layers(stored["layers"])  # noqa: E731
        frozen = read_frozen(self._folder, number)
        model = build_for(spec, self._schema, seed=settings.training.seed, head=settings.training.head, frozen=frozen)
        check_same_model(model, stored)
        return model

    @only_trusted_code()
    def _method(self, label: str) -> Method:
        described = self._settings.methods[list(self._manifest["methods"]).index(label)]
        return method_list.restore([described], self._given_methods)[0]


def _held_out(results: Mapping[str, Any]) -> list[str]:
    return list(results.get("new_clients", {}).get("clients", ()))


@python_api
def open_run(folder: str | os.PathLike[str], *, model: Models | None = None, methods: Any = ()) -> Result:
    """Opens a finished run.

    A run folder holds no code, so a model or method that came from memory is passed again. Code that the folder names
    is run only if the user has named it on this machine, here or earlier.

    Args:
        folder: The folder of a run, a stream or a team's member.
        model: The run's model, if it was a module or function in memory.
        methods: The run's methods that were defined in memory.

    Raises:
        InputError: If the folder holds no finished run.

    Examples:
        >>> open_run("no-such-folder")
        Traceback (most recent call last):
        tailorfed.errors.InputError: ...
    """
    place = RunFolder(folder)
    specs = None
    if model is not None:
        manifest = place.read_manifest()
        ClientModels.of(model).trust()
        distinct, model_of = ClientModels.of(model).assign([*manifest["clients"], *_held_out(read_results(place))])
        by_stored = dict(zip(manifest["model_of_client"], model_of.tolist(), strict=False))
        specs = [distinct[by_stored[number]] for number in range(len(by_stored))]
    if "stream" in place.read_manifest():
        from tailorfed.experiment.streams.result import StreamResult

        return StreamResult(place, specs, method_list.make_methods(methods))
    return Result(place, specs, method_list.make_methods(methods))
