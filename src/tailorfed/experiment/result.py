"""A finished run: its scores, and each client's model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from rich.console import Console
from torch import nn

from tailorfed.core.architecture import Architecture
from tailorfed.core.context import Problem
from tailorfed.core.method import Method
from tailorfed.core.plan import adapt_model
from tailorfed.core.weights import Weights
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError, did_you_mean
from tailorfed.evaluate.table import results_table
from tailorfed.experiment import prediction, roster
from tailorfed.experiment.client_models import ClientModels, Models, build_for, check_same_model
from tailorfed.experiment.display import Display
from tailorfed.experiment.reporting import read_results
from tailorfed.experiment.settings import parse_settings, read_toml
from tailorfed.models.build import ModelSpec
from tailorfed.models.layer_list import build_layers
from tailorfed.models.pruning import without_pruned_units
from tailorfed.models.units import in_target_units
from tailorfed.report.terminal import print_summary
from tailorfed.report.verdict import verdict
from tailorfed.store.models import ModelReader
from tailorfed.store.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """What `run`, `resume` and `open_run` return.

    Attributes:
        path: The run folder.
        results: The content of results.json.
        clients: The clients' names.
        best_method: The method that was best on validation. It is the default wherever a method can be named.
    """

    def __init__(self, folder: RunFolder, specs: Sequence[ModelSpec] | None, methods: list[Method]) -> None:
        self.path = folder.path
        self.results = read_results(folder)
        self._folder, self._manifest = folder, folder.read_manifest()
        self.clients: tuple[str, ...] = tuple(self._manifest["clients"])
        self.best_method: str | None = self.results["best_method"]
        self._schema = Schema.model_validate(self._manifest["schema"])
        self._settings = parse_settings(read_toml(folder.settings))
        self._specs, self._given_methods = specs, methods
        self._readers: dict[str, ModelReader] = {}
        self._architectures: dict[tuple[str, int], Architecture] = {}

    def __repr__(self) -> str:
        return f"<Result in {self.path}: {verdict(self.results)}>"

    def summary(self) -> None:
        """Prints the methods ranked, who gained, and the verdict."""
        print_summary(self.results, Console())

    def table(self) -> pd.DataFrame:
        """One row per client and method."""
        return results_table(self.results)

    def model(self, client: str, method: str | None = None) -> nn.Module:
        """The client's model as an ordinary module in evaluation mode. It gives logits, or the target in its own units.

        It takes encoded inputs: arrays as they were, and for a table or images what `encode` returns.
        """
        architecture, weights = self._model(self._client_number(client), self._label(method))
        if self._schema.task == "classification":
            module = architecture.module(weights)
        else:
            module = in_target_units(architecture, weights, self._schema.target_mean, self._schema.target_scale)
        return without_pruned_units(module, architecture.example)

    def encode(self, rows: Any) -> torch.Tensor:
        """New rows, in the form that was trained on, as a model's inputs."""
        return torch.tensor(read_new_rows(rows, self._schema).x)

    def predict(self, rows: Any, *, client: str | None = None, method: str | None = None) -> pd.DataFrame:
        """A row for each of `rows`, in order: `client`, `prediction`, and `p_<class>` for each class.

        `rows` is a path, a DataFrame or an array. Each row's client is read from it, unless `client` names one.
        """
        return prediction.as_frame(self._predict(rows, client, method), self._schema, rows)

    def export(
        self, client: str, path: str | os.PathLike[str], *, format: str | None = None, method: str | None = None
    ) -> Path:
        """Writes the client's model, with its preprocessing, in a form that runs without this package."""
        from tailorfed.export.bundle import export_model

        label, name = self._label(method), self.clients[self._client_number(client)]
        format = format or ("torch" if Path(path).suffix.lower() == ".pt2" else "onnx")
        return export_model(self.model(name, label), self._schema, Path(path), format, client=name, method=label)

    def _predict(self, rows: Any, client: str | None, method: str | None) -> prediction.Predictions:
        label = self._label(method)
        number = None if client is None else self._client_number(client)
        new = read_new_rows(rows, self._schema)
        if number is None and new.client is None and isinstance(rows, str | os.PathLike):
            number = prediction.client_of_file(Path(rows), self.clients)
        Display(quiet=False).say(new.notes)
        return prediction.predict(new, number, self.clients, self._schema, lambda one: self._model(one, label))

    def _client_number(self, client: str) -> int:
        return prediction.find_clients([str(client)], self.clients)[0]

    def _label(self, method: str | None) -> str:
        entries = self.results["methods"]
        label = method or self.best_method or next(iter(entries))
        if label not in entries:
            raise InputError(f"The run has no method {label!r}. {did_you_mean(label, entries)}")
        if entries[label]["status"] != "ok":
            raise InputError(f"{label} has no models, as it did not finish: {entries[label]['error']}")
        return label

    def _model(self, client: int, label: str) -> tuple[Architecture, Weights]:
        key = (label, self._manifest["model_of_client"][client])
        if key not in self._architectures:
            self._architectures[key] = self._architecture(*key)
        if label not in self._readers:
            self._readers[label] = ModelReader(self._folder.method(list(self.results["methods"]), label).models)
        architecture, weights = self._architectures[key], self._readers[label].weights(client)
        wanted, stored = ({name: t.shape for name, t in side.items()} for side in (architecture.initial, weights))
        if wanted != stored:
            name = next(name for name in (*stored, *wanted) if wanted.get(name) != stored.get(name))
            raise InputError(f"The model is not the one that was trained: they differ at {name!r}. Give that one.")
        return architecture, weights

    def _architecture(self, label: str, number: int) -> Architecture:
        settings, stored, entry = self._settings, self._manifest["models"][number], self._manifest["methods"][label]
        spec = self._specs[number] if self._specs else stored["name"]
        if not self._specs and stored["layers"]:
            spec = lambda: build_layers(stored["layers"])  # noqa: E731
        model = build_for(spec, self._schema, seed=settings.seed, head=settings.head)
        check_same_model(model, stored)
        if not entry["changes_model"]:
            return model
        described = settings.methods[list(self._manifest["methods"]).index(label)]
        (method,) = roster.restore([described], self._given_methods)
        return adapt_model(method, model, Problem(**entry["problem"]), settings.seed)


def open_run(folder: str | os.PathLike[str], *, model: Models | None = None, methods: Any = ()) -> Result:
    """A finished run. A run folder holds no code, so a model or method that came from memory is passed again."""
    place = RunFolder(folder)
    specs = None
    if model is not None:
        manifest = place.read_manifest()
        distinct, model_of = ClientModels.of(model).assign(manifest["clients"])
        by_stored = dict(zip(manifest["model_of_client"], model_of.tolist(), strict=True))
        specs = [distinct[by_stored[number]] for number in range(len(by_stored))]
    return Result(place, specs, roster.make_methods(methods))
