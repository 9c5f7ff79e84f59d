"""A stream as far as it has come: its scores and alarms, and each client's latest model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailorfed.core.architecture import Architecture
from tailorfed.core.method import Method
from tailorfed.core.weights import Weights
from tailorfed.errors import InputError
from tailorfed.evaluate.results.build import FORMAT
from tailorfed.experiment.planning import method_list as method_list
from tailorfed.experiment.results.reporting import write_report
from tailorfed.experiment.results.result import Result
from tailorfed.experiment.settings.settings import Settings
from tailorfed.experiment.streams.settings import StreamSettings
from tailorfed.experiment.training import provenance
from tailorfed.option_names import python_api
from tailorfed.report import stream_words
from tailorfed.store.files import write_json
from tailorfed.store.models import ModelReader
from tailorfed.store.run_folder import RunFolder
from tailorfed.streams.remedies.expansion import Expansion, widened
from tailorfed.streams.results import Entry, Scorer

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("test", "n_train", "n_test", "forgetting", "backward_transfer")


class StreamResult(Result):
    """What `stream` returns. `best_method` is the one that predicted best before training."""

    def __repr__(self) -> str:
        return f"<Stream in {self.path}: {stream_words.headline(self.results)}>"

    @property
    def alarms(self) -> list[dict[str, Any]]:
        return self.results["alarms"]

    def table(self) -> pd.DataFrame:
        """One row per client and method."""
        import pandas as pd

        rows = [
            (client, method, *map(own.get, _COLUMNS))
            for method in self.results["ranking"]
            for client, own in self.results["methods"][method]["clients"].items()
        ]
        return pd.DataFrame(rows, columns=["client", "method", *_COLUMNS])

    @python_api
    def adapt(self, rows: Any, **options: Any) -> dict[str, Any]:
        raise InputError("A stream takes a new client by itself. Append its rows to the data, and resume.")

    def _label(self, method: str | None) -> str:
        label = super()._label(method)
        if not self.results["methods"][label]["has_models"]:
            raise InputError(f"{label} is only a baseline, and has no models. Name another method.")
        return label

    def _model(self, client: int, method: str | None) -> tuple[Architecture, Weights]:
        label = self._label(method)
        if Expansion.name not in self.results["methods"][label]["remedies"]:
            return super()._model(client, label)
        weights = ModelReader(self._folder.method(list(self.results["methods"]), label).models).weights(client)
        return widened(self._users_model(0), weights), weights

    def _method(self, label: str) -> Method:
        return method_list.restore([self._manifest["methods"][label]["method"]], self._given_methods)[0]


def stream_results(
    scorer: Scorer,
    methods: dict[str, Entry],
    alarms: list[Entry],
    settings: Settings,
    own: StreamSettings,
    changes: Sequence[float] = (),
) -> dict[str, Any]:
    ranking = scorer.ranking(methods)
    schema = scorer.schema
    with_models = [name for name in (*ranking, *methods) if methods[name].get("has_models")]
    return {
        "format": FORMAT,
        "metric": scorer.metric,
        "best_method": next(iter(with_models), None),
        "ranking": ranking,
        "methods": methods,
        "alarms": alarms,
        "data": {
            "task": schema.task,
            "target": schema.target,
            "time": settings.data.time,
            "dated": scorer.is_dated,
            "clients": list(scorer.clients),
            "sizes": list(scorer.sizes),
            "spans": scorer.timeline.spans(scorer.sizes),
        },
        "stream": {
            "rounds": scorer.rounds,
            **own.model_dump(mode="json"),
            "changes": list(map(scorer.moment, changes)),
        },
        "run": provenance.about_run(settings, Path(settings.source).name if settings.source else "in memory"),
    }


def publish(folder: RunFolder, results: dict[str, Any]) -> None:
    write_report(folder, results)
    write_json(folder.results, results, indent=None)  # last, since it marks the models as whole
