"""A finished run's rows, split and encoded again. Its folder holds none."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from tailorfed.data.dataset import Dataset
from tailorfed.data.federation import Federation
from tailorfed.data.loading import load
from tailorfed.data.wild_targets import without_wild_targets
from tailorfed.errors import InputError
from tailorfed.experiment.output.prediction import Predictions, as_frame, labels_as_given
from tailorfed.experiment.planning.private_survey import survey_noise_of
from tailorfed.experiment.results.stored_run import StoredRun, held_out_clients
from tailorfed.experiment.settings.settings import parse_settings, read_toml
from tailorfed.store.outcomes import load_outcome

if TYPE_CHECKING:
    import pandas as pd

Data = Dataset | str | Path | None
_OTHER_ROWS = "The rows are not those that it was trained on. Name a copy of those with --data."


def rows_of_run(run: StoredRun, data: Data) -> Federation:
    """Returns the first repeat's rows, from `data`, from memory, or from where the run read them."""
    if "stream" in run.manifest:
        raise InputError("A stream holds no rows out, and its models change as rows come. Give the folder of a run.")
    source = data if data is not None else run.data or run.settings.source
    if source is None:
        raise InputError("This needs the run's rows, which came from memory. In Python, pass them again as `data`.")
    try:
        federation = _of_member(run, source) if "team" in run.manifest else _of_simulation(run, source)
    except InputError as error:
        raise InputError(f"This needs the run's rows, which its folder does not hold. {error}") from None
    return without_wild_targets(federation) if run.settings.adjusts_targets else federation


def _of_simulation(run: StoredRun, source: Dataset | str | Path) -> Federation:
    settings = run.settings
    if not isinstance(source, Dataset):
        _check_there(source, is_named_set=source == settings.source and not Path(source).is_absolute())
        source = load(source, **settings.data.model_dump())
    data = source.in_edition_of(settings.data, run.manifest["schema"])
    data.options = settings.data  # which decide the split
    data.encode_with(run.schema.inputs)
    seed = settings.training.seed
    if data.fingerprint != run.manifest["fingerprints"]["data"]:
        raise InputError(_OTHER_ROWS)
    federation = data.prepare(seed, held_out_clients(run.results), survey_noise_of(settings, seed))
    if len(federation.test) != run.results["data"]["n_test"]:
        raise InputError(_OTHER_ROWS)
    return federation


def _of_member(run: StoredRun, source: Dataset | str | Path) -> Federation:
    from tailorfed.data.site_checks.outline import outline_of_schema
    from tailorfed.data.sites import SiteData

    if isinstance(source, Dataset):
        raise InputError("For a member's folder, give the path of its file.")
    _check_there(source)
    # The folder does not say by which edition, or in which of the team's columns, the member read its file.
    editions = (parse_settings(read_toml(run.folder.settings)).data, run.settings.data)
    for options, outline in itertools.product(editions, (outline_of_schema(run.schema), None)):
        site = SiteData.read(Path(source), run.clients[0], options, run.settings.training.seed, outline)
        if site.fingerprint == run.manifest["fingerprints"]["data"]:
            return site.prepare(run.schema)
    raise InputError(_OTHER_ROWS)


def _check_there(source: str | Path, is_named_set: bool = False) -> None:
    if not is_named_set and not Path(source).expanduser().exists():
        raise InputError(f"There is no {source}. If it has moved, name it with --data.")


def predictions_for_test_rows(run: StoredRun, method: str | None, data: Data) -> pd.DataFrame:
    """See `Result.test_predictions`."""
    import pandas as pd

    label = run.label(method)
    federation = rows_of_run(run, data)
    test = federation.test
    schema = run.schema
    outcome = load_outcome(run.folder.method(list(run.results["methods"]), label).outcome)
    if outcome is None or not len(test):
        raise InputError(f"The run has no test rows for {label}. Train with a --test-share above 0.")
    values = schema.task.decode(torch.tensor(outcome.outputs_on_test(federation)).double(), schema).numpy()
    widths = np.array([run.half_width(client, label) for client in range(len(run.clients))], float)
    half_widths = None if np.isnan(widths).all() else widths[test.owners]
    clients = np.array(run.clients, dtype=object)[test.owners]
    frame = as_frame(Predictions(clients, values, None, half_widths=half_widths), schema, None)
    observed = schema.task.observed_columns(test.y, schema, labels_as_given(schema))
    assert test.lines is not None
    return frame.assign(**observed).set_axis(pd.Index(test.lines))
