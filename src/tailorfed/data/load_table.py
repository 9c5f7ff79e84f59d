"""Loads a table that has every client's rows, and checks it as the members of a team would check theirs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tailorfed.data.examples import Examples
from tailorfed.data.options import FIRST_EDITION, DataOptions
from tailorfed.data.read.files.client_frames import CLIENT, joined_frames, refuse_other_columns
from tailorfed.data.read.files.sources import TableSource
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.read.table import Table
from tailorfed.data.read.table_reader import TableReader
from tailorfed.data.signals.read import read_signal_examples
from tailorfed.data.site_checks.folder_check import checked_sites
from tailorfed.data.site_checks.simulated_dictionary import SimulatedDictionary
from tailorfed.data.table_features import as_examples


def read_table(source: TableSource, options: DataOptions) -> Table:
    """Reads a table for a simulation.

    Args:
        source: A file, a folder with a table for each client, a DataFrame or `{name: DataFrame}`.
        options: How to read it.

    Examples:
        >>> frame = pd.DataFrame({"site": ["a", "b"], "dose": ["1,5", "2"], "y": ["no", "yes"]})
        >>> read_table(frame, DataOptions(client="site", target="y")).classes
        ('no', 'yes')
    """
    dictionary = SimulatedDictionary(options)
    reader = TableReader(source, options, Remarks(), agreed=dictionary.columns, task=dictionary.task)
    table = dictionary.applied(reader.table_to_split(), reader.spare)
    if reader.headers and options.edition != FIRST_EDITION:
        table = checked_sites(table, reader.sample.raw, reader.headers, options)
    reader.refuse_suspects(table)
    return table


def read_table_examples(source: Path | pd.DataFrame, options: DataOptions) -> Examples:
    """Reads a table's rows as examples, or as windows if the options ask for those."""
    if options.window:
        return read_signal_examples(source, options)
    origin = str(source) if isinstance(source, Path) else "the DataFrame"
    return as_examples(origin, read_table(source, options))


def read_client_frames(frames: Mapping[Any, pd.DataFrame], options: DataOptions) -> Examples:
    """Reads `{name: DataFrame}` as one table whose column `client` holds the names."""
    options = options.model_copy(update={"client": CLIENT})
    if options.window:
        refuse_other_columns(frames, options.drop)
        return read_signal_examples(joined_frames(frames), options)
    return as_examples("the DataFrames", read_table(frames, options))
