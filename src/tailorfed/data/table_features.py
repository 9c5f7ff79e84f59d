"""Presents a parsed table as the examples of a data set."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tailorfed.data.encode.table_encoder import TableEncoder
from tailorfed.data.examples import Encoding, Examples, Target
from tailorfed.data.features.shift import shift_numbers
from tailorfed.data.owners import Owners, factorize
from tailorfed.data.read.table import Listed, Table
from tailorfed.data.small_cells import CellRule
from tailorfed.data.survey.fit_encoder import fit_encoder
from tailorfed.errors import InputError


@dataclass(frozen=True)
class TableFeatures:
    """The `Features` of a table."""

    table: Table

    def fit(self, train_rows: np.ndarray, offsets: np.ndarray, rule: CellRule) -> Encoding:
        fitted = fit_encoder(self.table, np.split(train_rows, offsets[1:-1]), rule)
        return replace(self.encoding(fitted.encoder), notes=fitted.notes, warnings=fitted.warnings)

    def encoding(self, encoder: TableEncoder) -> Encoding:
        features = self.table.features
        return Encoding(encoder, (encoder.width,), lambda rows: encoder.encode(features.iloc[rows]), table=features)

    def shifted(self, owners: Owners, strength: float, rng: np.random.Generator) -> tuple[TableFeatures, str]:
        features = self.table.features.copy()
        names = [name for name in features.select_dtypes("float").columns if features[name].nunique() > 2]
        if not names:
            raise InputError("The partition 'shift' changes numeric columns, and the table has none. Leave it out.")
        numbers = features[names].to_numpy(dtype=np.float64, copy=True)
        note = shift_numbers(numbers, owners, strength, rng)
        features[names] = numbers
        return TableFeatures(replace(self.table, features=features)), note

    def content(self) -> Iterator[np.ndarray | str]:
        if self.table.listed:
            yield json.dumps(self.table.listed)
        # Not pandas' own hashes or category codes, which may change with its version.
        for name, column in self.table.features.items():
            yield str(name)
            if column.dtype.kind == "f":
                numbers = column.to_numpy(dtype=np.float64, na_value=np.nan)
                yield np.where(np.isnan(numbers), np.nan, numbers)  # NaN has many bit patterns
            elif column.dtype.kind == "M":
                yield column.to_numpy(dtype="datetime64[us]").view(np.int64)
            else:
                codes, spellings = pd.factorize(column)
                yield codes.astype(np.int64)
                yield from map(str, spellings)


def as_examples(origin: str, table: Table) -> Examples:
    """Returns the table's rows as examples. `origin` is what messages call it."""
    listed = table.listed.get("", Listed())
    return Examples(
        origin,
        TableFeatures(table),
        Target(
            table.target_name, table.task, table.target, table.classes, table.label_type, *listed, beside=table.beside
        ),
        owners=None if table.client is None else Owners(*factorize(table.client)),
        client_column=table.client_column,
        split=table.split,
        time=table.time,
        dated=table.dated,
        time_column=table.time_column,
        lines=table.lines,
        people=table.people,
        group_column=table.group_column,
        are_lookalikes=table.are_lookalikes,
        person_keys=table.person_keys,
        notes=tuple(table.notes),
        warnings=tuple(table.warnings),
    )
