"""Tables: from a file as people save it to a model's inputs."""

from tailorfed.data.tables.encoding.encoder import TableEncoder
from tailorfed.data.tables.encoding.fit import fit_encoder
from tailorfed.data.tables.files.formats import is_table
from tailorfed.data.tables.predict import read_for_prediction
from tailorfed.data.tables.read import read_table
from tailorfed.data.tables.roles import client_key
from tailorfed.data.tables.table import FittedEncoder, NewRows, Table

__all__ = [
    "FittedEncoder",
    "NewRows",
    "Table",
    "TableEncoder",
    "client_key",
    "fit_encoder",
    "is_table",
    "read_for_prediction",
    "read_table",
]
