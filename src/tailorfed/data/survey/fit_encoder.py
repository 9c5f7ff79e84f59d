"""Fits a table's encoder when every client's rows are on this machine."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.data import limits
from tailorfed.data.encode.table_encoder import TableEncoder
from tailorfed.data.phrases import listed
from tailorfed.data.read.checks.suspects import warnings_on
from tailorfed.data.read.table import FittedEncoder, Table
from tailorfed.data.small_cells import CellRule
from tailorfed.data.survey.columns import encoder_of
from tailorfed.data.survey.simulated_table import survey_table
from tailorfed.errors import InputError


def fit_encoder(table: Table, train_rows: list[np.ndarray], rule: CellRule | None = None) -> FittedEncoder:
    """Surveys the clients' training rows, and returns the encoder that a team of them would agree on.

    Args:
        table: All rows.
        train_rows: Each client's training rows, as positions in the table. No other row is looked at.
        rule: The small-cell rule, if not the default.
    """
    rule = rule or CellRule()
    fitted = encoder_of(survey_table(table, train_rows, rule), table.reading, rule.fewest)
    check_encoded_size(fitted.encoder, len(table.target))
    suspicions = warnings_on(table, np.concatenate(train_rows).astype(np.int64), fitted.encoder)
    return replace(fitted, encoder=fitted.encoder.with_reading(table.reading), warnings=(*fitted.warnings, *suspicions))


def check_encoded_size(encoder: TableEncoder, rows: int) -> None:
    """Refuses an encoder that would make too many inputs of so many rows."""
    width = encoder.width
    if width > limits.MOST_INPUTS or rows * width > limits.MOST_ENCODED_VALUES:
        widest = sorted(encoder.columns, key=lambda column: -len(column.feature_names))[:3]
        raise InputError(
            f"The table would become {rows:,} rows of {width:,} inputs. The limits are {limits.MOST_INPUTS:,} inputs "
            f"and {limits.MOST_ENCODED_VALUES:,} values in all. Use fewer rows, or --drop the widest columns, "
            f"such as {listed(column.name for column in widest)}."
        )
