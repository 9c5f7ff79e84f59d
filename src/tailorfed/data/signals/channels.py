"""Chooses which of a table's columns are channels. The rest could give away the label or the client."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from tailorfed.data.names.spelling import name_words
from tailorfed.data.phrases import listed, shown
from tailorfed.data.read.parsing.columns import ColumnReader
from tailorfed.data.read.remarks import Remarks
from tailorfed.data.signals.timeline import covered, window_starts
from tailorfed.data.signals.windows import Samples
from tailorfed.errors import InputError

_CLOCK_WORDS = {"t", "ts", "time", "timestamp", "seconds", "ms", "millis", "index", "unnamed", "rownames"}
_MOSTLY = 0.99


def numeric_columns(reader: ColumnReader, names: Sequence[str], forced: Collection[str], remarks: Remarks) -> list[str]:
    numeric = [name for name in names if name in forced or reader.infer_kind(name) == "number"]
    if others := [name for name in names if name not in numeric]:
        remarks.warnings.append(
            f"Left out {listed(others)}, as channels are numbers. "
            "If such a column holds the time or names recordings, give it to --time or --recording."
        )
    if not numeric:
        raise InputError(f"{reader.raw.name} has no column of numbers left to cut into windows. Add one.")
    return numeric


def changing_channels(
    samples: Samples, names: Sequence[str], forced: Collection[str], window: int, remarks: Remarks
) -> list[int]:
    """Returns the indices in `names` of all but the clocks, and the columns that are constant in every stretch."""
    firsts, lengths = samples.stretches()
    if lengths.max(initial=0) < window:
        return list(range(len(names)))
    # Each sample that the next one follows within a stretch.
    followed = covered(window_starts(firsts, lengths, 2, 1), 1, len(samples.values))[:-1]
    kept = []
    constant = []
    for place, name in enumerate(names):
        steps = np.diff(samples.values[:, place])[followed]
        rises = int((steps > 0).sum())
        falls = int((steps < 0).sum())
        only_rises = name not in forced and rises > _MOSTLY * (rises + falls)
        if name not in forced and not rises + falls:
            constant.append(name)
        elif only_rises and _CLOCK_WORDS.intersection(name_words(name)):
            remarks.warnings.append(
                f"Left out {shown(name)}, which is a clock or a row number. Give a clock to --time, so that no window "
                "spans a gap in it."
            )
        else:
            kept.append(place)
            if only_rises:
                remarks.warnings.append(
                    f"The channel {shown(name)} only ever rises, as a clock or a counter does, and may give the label "
                    "away. Give it to --time, --recording or --drop; or to --numeric, if it is a signal."
                )
    if constant:
        remarks.warnings.append(
            f"Left out {listed(constant)}, where no window would see a change. "
            "If such a column names recordings, give it to --recording; --numeric keeps it as a channel."
        )
    if not kept:
        raise InputError(
            f"{samples.origin} has no signal: {listed(names)} never change within a label, or just count the rows. "
            "Add a column that is measured, or keep these with --numeric."
        )
    return kept
