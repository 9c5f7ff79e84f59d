"""A member's raw recordings, cut and split as they would be in a folder with the others'."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tailorfed.data.encode.signal_encoder import SignalEncoder
from tailorfed.data.examples import Encoding
from tailorfed.data.names.spelling import find_name, match_names
from tailorfed.data.options import DataOptions
from tailorfed.data.owners import Owners, factorize
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.tables.clients import client_texts, member_rows
from tailorfed.data.read.tables.roles import find_roles, options_for_member, with_agreed_columns
from tailorfed.data.read.tables.target import Target, TargetSpec, as_classes, check_class_count, check_finite, compare
from tailorfed.data.schema import Schema
from tailorfed.data.signals.read import cut_table, open_signals
from tailorfed.data.signals.timeline import covered
from tailorfed.data.signals.windows import WindowFeatures
from tailorfed.data.site_checks.outline import Outline
from tailorfed.data.site_checks.profile import Column
from tailorfed.data.sites.member_table import agreed_columns, in_teams_names
from tailorfed.data.split.choice import DrawnSplit, split_member
from tailorfed.data.split.shares import GIVEN_UP, TEST, TRAIN, VAL
from tailorfed.data.survey.answers import ColumnAnswers
from tailorfed.data.survey.cohort import Cohort, Policy
from tailorfed.data.survey.number_answers import NumberAnswers
from tailorfed.data.survey.questions import Kind
from tailorfed.data.target_survey.labels import MemberTarget
from tailorfed.errors import InputError
from tailorfed.tasks import CLASSIFICATION, Task


class MemberSignals:
    """A member's windows: those that the split keeps."""

    def __init__(
        self, path: Path, name: str, options: DataOptions, seed: int, outline: Outline | None, remarks: Remarks
    ) -> None:
        raw = open_signals(path, options, remarks)
        options = options_for_member(raw, options, remarks)
        roles = find_roles(raw, options)
        mine = np.ones(len(raw), dtype=bool)
        self.client_column = None
        if roles.client is not None and (clients := client_texts(raw, roles.client)) is not None:
            mine, bear_name = member_rows(Owners(*factorize(clients)), name, raw.name, remarks)
            self.client_column = roles.client if bear_name else None
        channels = [column for column in roles.features if column != raw.find(options.recording or "")]
        _, theirs, self.spare = with_agreed_columns(
            replace(roles, features=tuple(channels)), agreed_columns(outline), remarks
        )
        if theirs:
            options = options.model_copy(update={"numeric": tuple(theirs), "drop": (*options.drop, *self.spare)})
        examples = cut_table(raw, options, remarks, np.where(mine, name, "").astype(object), _member_labels)
        assert examples.splitter and isinstance(examples.features, WindowFeatures)
        drawn = split_member(examples, name, options, seed)
        split = np.full(len(examples.target.values), GIVEN_UP, dtype=np.int8)
        for mark, (rows, _) in zip((TRAIN, VAL, TEST), drawn.parts, strict=True):
            split[rows] = mark
        kept = split != GIVEN_UP
        self._drawn = replace(drawn, parts=[((np.cumsum(kept) - 1)[rows], offsets) for rows, offsets in drawn.parts])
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
        self.features = pd.DataFrame(self._features.values, columns=list(self._features.format.channels))
        target = examples.target
        if not target.task.has_classes:
            self.target = MemberTarget(target.name, "float", target.values[kept])
        else:
            labels, codes = np.unique(target.values[kept], return_inverse=True)
            texts = [target.classes[label] for label in labels]
            numbers = np.array(texts, dtype=np.float64)[codes] if target.label_type in ("integer", "float") else None
            self.target = MemberTarget(target.name, "text" if numbers is None else "float", numbers, texts, codes)

    def draw_split(self, name: str, options: DataOptions, seed: int) -> DrawnSplit:
        return self._drawn

    def identity(self) -> None:
        """Windows overlap, so they cannot change sides one by one."""

    def profile_parts(self) -> dict[str, Any]:
        format = self._features.format
        units = format.reading.units
        channels = tuple(Column(name=name, kind="number", unit=units.get(name, "")) for name in format.channels)
        return {"form": "signals", "shape": (format.window,), "columns": channels}

    def answers(self, train_rows: np.ndarray, policy: Policy) -> Callable[[str, Kind], ColumnAnswers]:
        features = self._features
        format = self._features.format
        trained = features.values[covered(features.starts[train_rows], format.window, len(features.values))]
        cohort = Cohort.of(np.zeros(len(trained), np.int64), None, policy, weight=1 / format.window)

        def channel(name: str, kind: Kind) -> NumberAnswers:
            found = find_name(name, format.channels)
            values = np.full(len(trained), np.nan) if found is None else trained[:, format.channels.index(found)]
            return NumberAnswers(values, cohort)

        return channel

    def suspicions(self, train_rows: np.ndarray) -> tuple[str, ...]:
        return ()

    def encoding(self, schema: Schema) -> Encoding:
        team = schema.inputs
        features = self._features
        assert isinstance(team, SignalEncoder)
        channels: Sequence[str] = features.format.channels
        places = [channels.index(name) for name in match_names(team.channels, channels).values()]
        if len(places) < len(team.channels):
            raise InputError(
                f"The team's channels are {listed(team.channels)}, and yours {listed(channels)}. Give the same."
            )
        reading = in_teams_names(features.format.reading, team.channels, channels)
        encoder = team.model_copy(update=dict(features.format) | {"channels": team.channels, "reading": reading})
        return replace(features, values=features.values[:, places]).encoding(encoder)

    def content(self) -> Iterator[np.ndarray | str]:
        return self._features.content()


def _member_labels(
    reader: ColumnReader, target_spec: TargetSpec, task: Task | None, numbers: np.ndarray | None, remarks: Remarks
) -> Target:
    """Reads a member's labels, which may be of just one class. The task is never inferred, as it decides the cuts."""
    check_finite(reader.raw, target_spec, numbers)
    if target_spec.comparison:
        return Target(CLASSIFICATION, compare(reader, target_spec, numbers).astype(np.int64), ("0", "1"), "integer")
    if numbers is not None and task is not None and not task.has_classes:
        return Target(task, numbers)
    if numbers is not None and (numbers % 1).any() and len(np.unique(numbers)) > 2:
        raise InputError(
            f"The target {shown(target_spec.name)} holds measurements, so the task needs --task regression."
        )
    cells = reader.cells(target_spec.column)
    target = as_classes(cells, cells.counts, numbers)
    check_class_count(target_spec.name, len(target.classes), len(reader.raw), are_numbers=numbers is not None)
    return target
