"""A member's table in a team that follows a stream. Its profile is of the warm-up and a sample of the other rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tailorfed.data.labelled_rows import in_run_terms
from tailorfed.data.options import DataOptions
from tailorfed.data.schema import Schema
from tailorfed.data.sites.holding import own_names
from tailorfed.data.sites.outline import Outline
from tailorfed.data.sites.own_table import OwnTable, kind_beside, own_roles, refuse_measurements, with_teams_columns
from tailorfed.data.tables import TableEncoder, read
from tailorfed.data.tables.long_table import LongTable, client_names, count_clients
from tailorfed.data.tables.pieces import Pieces, open_pieces
from tailorfed.data.tables.table import Remarks
from tailorfed.data.timeline import Timeline


class OwnLongTable(OwnTable):
    def __init__(
        self, path: Path, name: str, options: DataOptions, outline: Outline | None, remarks: Remarks, warm_up: int
    ) -> None:
        top, pieces = open_pieces(path, read.request_of(options), remarks, is_growing=True)
        roles = own_roles(top, options)
        self._origin, self.client_column = top.name, None
        if roles.client is not None:
            counts = count_clients(pieces, roles.client)
            is_own, bear_name = own_names(counts, name, top.name, remarks)
            mine = np.array(list(counts), object)[is_own]
            pieces = Pieces(piece.keep(np.isin(client_names(piece, roles.client), mine)) for piece in pieces)
            self.client_column = roles.client if bear_name else None
        roles, theirs = with_teams_columns(roles, outline, top.name, remarks)
        reading, kind_of = read.given_reading(top, roles, options), partial(kind_beside, theirs)
        self._long = LongTable(pieces, replace(roles, client=None), reading, options, remarks, kind_of)
        self.timeline = Timeline(self._long.arrivals(), 1)

        reader, values, numbers = self._long.excerpt(self.timeline.rows(0, 0, warm_up)[0].tolist())
        self._hold(reader, roles, reading, values, numbers, options.task, remarks)
        refuse_measurements(reader, roles, self._long.kinds, theirs)
        self.target = replace(self.target, more=self._labels_left_out())

    def _labels_left_out(self) -> np.ndarray | int:
        """Where a number has several spellings, the rows count for the first."""
        target = self.target
        if target.codes is None:
            return 0
        held = np.array(target.texts, object)[target.codes] if target.numbers is None else target.numbers
        totals, more = self._long.label_counts(), np.zeros(len(target.texts), np.int64)
        for label, row, count in zip(*np.unique(held, return_index=True, return_counts=True), strict=True):
            more[target.codes[row]] = totals[label] - count
        return more

    def encoded(self, schema: Schema, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(schema.inputs, TableEncoder)
        features, labels = self._long.take(rows)
        x = schema.inputs.encode(self._as_the_team_has(features, schema.inputs))
        return x, in_run_terms(labels, schema, self._origin)
