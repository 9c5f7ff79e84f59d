"""Tables: from a file as people save it to a model's inputs."""

from tailorfed.data.encode.fit import fit_encoder
from tailorfed.data.encode.table_encoder import TableEncoder
from tailorfed.data.read.files.formats import is_table
from tailorfed.data.read.tables.predict import read_for_prediction
from tailorfed.data.read.tables.reader import read_table
from tailorfed.data.read.tables.roles import client_key
from tailorfed.data.read.tables.table import FittedEncoder, NewRows, Table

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
