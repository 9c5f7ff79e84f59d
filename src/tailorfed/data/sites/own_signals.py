"""A member's raw recordings, cut and split as they would be in a folder with the others'."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tailorfed.data.examples import Encoding
from tailorfed.data.moments import client_moments
from tailorfed.data.options import DataOptions
from tailorfed.data.owners import Owners, factorize
from tailorfed.data.schema import Schema, Task
from tailorfed.data.signals.encoder import SignalEncoder
from tailorfed.data.signals.read import cut_table, open_signals
from tailorfed.data.signals.timeline import covered
from tailorfed.data.signals.windows import WindowFeatures
from tailorfed.data.sites.columns import match_names
from tailorfed.data.sites.holding import own_rows
from tailorfed.data.sites.labels import OwnTarget
from tailorfed.data.sites.outline import Outline, find_columns
from tailorfed.data.sites.profile import Channel, Moments
from tailorfed.data.splits import GIVEN_UP
from tailorfed.data.tables.columns import ColumnReader
from tailorfed.data.tables.read import find_roles
from tailorfed.data.tables.roles import client_texts
from tailorfed.data.tables.spelling import counted, listed, shown
from tailorfed.data.tables.table import Remarks
from tailorfed.data.tables.target import Goal, Target, as_classes, check_class_count, check_finite, compare
from tailorfed.errors import InputError


class OwnSignals:
    """Its rows are the windows that the split keeps."""

    def __init__(
        self, path: Path, name: str, options: DataOptions, seed: int, outline: Outline | None, remarks: Remarks
    ) -> None:
        raw = open_signals(path, options, remarks)
        present = {"client": options.client and raw.find(options.client), "drop": tuple(filter(raw.find, options.drop))}
        options = options.model_copy(update=present)
        roles = find_roles(raw, options)
        mine, self.client_column = np.ones(len(raw), dtype=bool), None
        if roles.client is not None and (clients := client_texts(raw, roles.client)) is not None:
            mine, bear_name = own_rows(Owners(*factorize(clients)), name, raw.name, remarks)
            self.client_column = roles.client if bear_name else None
        if outline is not None:
            theirs = find_columns(roles.features, outline, raw.name)
            extra = [own for own in roles.features if own not in (*theirs, raw.find(options.recording or ""))]
            remarks.notes += [f"Left out {listed(extra)}, which the team does not have."] * bool(extra)
            options = options.model_copy(update={"numeric": tuple(theirs), "drop": (*options.drop, *extra)})
        examples = cut_table(raw, options, remarks, np.where(mine, name, "").astype(object), _own_labels)
        assert examples.splitter and isinstance(examples.features, WindowFeatures)
        split = examples.split
        if split is None:
            split = examples.splitter(seed, options.val_share, options.test_share)
        kept = split != GIVEN_UP
        remarks.notes += examples.notes
        remarks.warnings += examples.warnings
        given_up = f"Gave up {int((~kept).sum()):,} of {counted(len(kept), 'window')}"
        remarks.notes.append(f"{given_up}, so that no sample is in two splits.")
        if not kept.any():
            raise InputError(f"Every window of {raw.name} has samples of two splits. Mark longer stretches.")

        self.split: np.ndarray | None = split[kept]
        self.dated = examples.dated
        self.time = None if examples.time is None else examples.time[kept]
        self._features = replace(examples.features, starts=examples.features.starts[kept])
        target = examples.target
        if target.task == "regression":
            self.target = OwnTarget(target.name, "float", target.values[kept])
        else:
            labels, codes = np.unique(target.values[kept], return_inverse=True)
            texts = [target.classes[label] for label in labels]
            numbers = np.array(texts, dtype=np.float64)[codes] if target.label_type in ("integer", "float") else None
            self.target = OwnTarget(target.name, "text" if numbers is None else "float", numbers, texts, codes)

    def profile_parts(self, train_rows: np.ndarray) -> dict[str, Any]:
        features, format = self._features, self._features.format
        trained = features.values[covered(features.starts[train_rows], format.window, len(features.values))]
        channels = []
        for name, values in zip(format.channels, trained.T, strict=True):
            count, mean, squares = client_moments(values, np.zeros(len(values), dtype=np.int64))
            moments = Moments(count=int(count[0]), mean=float(mean[0]), squares=float(squares[0]))
            channels.append(Channel(name=name, moments=moments))
        return {"form": "signals", "shape": (format.window,), "channels": tuple(channels)}

    def suspicions(self, train_rows: np.ndarray) -> tuple[str, ...]:
        return ()

    def encoding(self, schema: Schema) -> Encoding:
        team, features = schema.inputs, self._features
        assert isinstance(team, SignalEncoder)
        own: Sequence[str] = features.format.channels
        places = [own.index(name) for name in match_names(team.channels, own).values()]
        if len(places) < len(team.channels):
            raise InputError(
                f"The team's channels are {listed(team.channels)}, and yours {listed(own)}. Give the same."
            )
        encoder = team.model_copy(update=dict(features.format) | {"channels": team.channels})
        return replace(features, values=features.values[:, places]).encoding(encoder)

    def content(self) -> Iterator[np.ndarray | str]:
        return self._features.content()


def _own_labels(
    reader: ColumnReader, goal: Goal, task: Task | None, numbers: np.ndarray | None, remarks: Remarks
) -> Target:
    """One member may have just one class. The task is never guessed, as it decides where windows are cut."""
    check_finite(reader.raw, goal, numbers)
    if goal.comparison:
        return Target("classification", compare(reader, goal, numbers).astype(np.int64), ("0", "1"), "integer")
    if numbers is not None and task == "regression":
        return Target("regression", numbers)
    if numbers is not None and (numbers % 1).any() and len(np.unique(numbers)) > 2:
        raise InputError(f"The target {shown(goal.name)} holds measurements, so the task needs --task regression.")
    cells = reader.cells(goal.column)
    target = as_classes(cells, cells.counts, numbers)
    check_class_count(goal.name, len(target.classes), len(reader.raw), are_numbers=numbers is not None)
    return target
