"""Turns an estimator's X and y into a data set, and later rows into the model's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from tailorfed.data.dataset import Dataset
from tailorfed.data.loading import load
from tailorfed.data.names.spelling import category_key, name_key
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.read.files.cells import MISSING_NUMBERS
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError

_FEWEST_FOR_A_TABLE = 50  # rows; of fewer, the small-cell rule would leave hardly a column of numbers
_FEWEST_FOR_THE_RULE = 16  # rows; of fewer, it would leave no scale of the target, and scikit-learn expects a fit


def names_of(values: Any, what: str, rows: int) -> np.ndarray:
    """Returns each row's client or person as text. One name stands for all rows."""
    values = np.asarray(values, dtype=object)
    if values.ndim == 0:
        values = np.full(rows, values.item(), dtype=object)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(f"`{what}` has the shape {values.shape}, and X has {rows:,} rows. Give one for each row.")
    names = np.array([str(value).strip() for value in values.reshape(-1)], dtype=object)
    if (lacking := pd.isna(values.reshape(-1)) | (names == "")).any():
        raise InputError(f"`{what}` has no value for the row at position {lacking.argmax()}. Fill it in.")
    return names


def class_names(classes: np.ndarray) -> np.ndarray:
    """Returns the classes as text or, if a table's reader would take some for the same or for missing, numbered."""
    texts = [str(label) for label in classes.tolist()]
    keys = set(map(category_key, texts))
    are_clear = len(keys) == len(texts) and keys.isdisjoint(MISSING_NUMBERS)
    return np.array(texts if are_clear else [f"class {number}" for number in range(len(texts))], dtype=object)


class Inputs:
    """The columns of X. They are read as a table's are, but a few rows of numbers are only standardized.

    Args:
        features: X, without the clients' column.
        has_names: Whether X came with names, from which its people, its time and its identifiers may be found.
    """

    def __init__(self, features: pd.DataFrame, has_names: bool) -> None:
        self._columns = list(features.columns)
        self._has_names = has_names
        self._scaler = None
        if len(features) < _FEWEST_FOR_A_TABLE and all(map(pd.api.types.is_numeric_dtype, features.dtypes)):
            self._scaler = StandardScaler().fit(_numbers(features))

    def dataset(
        self,
        features: pd.DataFrame,
        y: pd.Series,
        clients: pd.Series,
        people: np.ndarray | None,
        options: Mapping[str, Any],
    ) -> Dataset:
        """Returns the rows to train on. `options` are those of `load`, and the series' names are only wishes."""
        if self._scaler:
            labels = np.asarray(y.cat.codes if isinstance(y.dtype, pd.CategoricalDtype) else y)
            arrays = {"x": self._scaled(features), "y": labels, "client": clients.to_numpy(str)}
            if len(y) < _FEWEST_FOR_THE_RULE and labels.dtype.kind == "f":
                options = {"min_cell": 1, **options}
            if people is not None:
                return load(arrays | {"person": people.astype(str)}, group="person", **options)
            return load(arrays, **options)
        table = features.copy()
        roles: dict[str, Any] = {"accept": "all"}  # the caller has chosen the columns
        if not self._has_names:
            roles |= {"numeric": list(features.select_dtypes("number")), "group": "none", "time": "none"}
        beside = [("target", y.name, y), ("client", clients.name, clients), ("group", "person", people)]
        for role, wish, values in beside:
            if values is not None:
                roles[role] = _free_name(str(wish), table.columns)
                table[roles[role]] = np.asarray(values)
        return load(table, **roles | dict(options))

    def classes_of_outputs(self, schema: Schema, names: np.ndarray) -> tuple[str, ...]:
        """Returns the class that each of the model's outputs stands for. `names` are all classes."""
        return tuple(names[int(number)] for number in schema.classes) if self._scaler else schema.classes

    def encode(self, features: pd.DataFrame, schema: Schema) -> np.ndarray:
        if self._scaler:
            return self._scaled(features)
        return read_new_rows(features.set_axis(self._columns, axis=1), schema).x

    def _scaled(self, features: pd.DataFrame) -> np.ndarray:
        assert self._scaler
        return np.nan_to_num(self._scaler.transform(_numbers(features))).astype(np.float32)


def _numbers(features: pd.DataFrame) -> np.ndarray:
    return features.to_numpy(np.float64, na_value=np.nan)


def _free_name(wish: str, columns: Iterable[str]) -> str:
    taken = set(map(name_key, columns))
    while name_key(wish) in taken:
        wish += "'"
    return wish
