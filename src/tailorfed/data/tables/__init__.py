"""Tables: from a file as people save it to a model's inputs."""

from tailorfed.data.tables.encoder import TableEncoder
from tailorfed.data.tables.table import FittedEncoder, NewRows, Table

__all__ = ["FittedEncoder", "NewRows", "Table", "TableEncoder"]
