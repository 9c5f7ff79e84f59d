"""From a raw table to typed columns with their roles."""

from importlib import import_module
from typing import Any

_HOMES = {
    "FittedEncoder": "read.tables.table",
    "NewRows": "read.tables.table",
    "Table": "read.tables.table",
    "TableEncoder": "encode.table_encoder",
    "client_key": "read.tables.roles",
    "fit_encoder": "encode.fit",
    "is_table": "read.files.formats",
    "read_for_prediction": "read.tables.predict",
    "read_table": "read.tables.reader",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(f"tailorfed.data.{_HOMES[name]}"), name)
