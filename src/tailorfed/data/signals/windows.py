"""Cuts labelled samples into windows, which are the rows of a data set."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from tailorfed.data.encode.signal_encoder import SignalEncoder, SignalFormat
from tailorfed.data.examples import Encoding, Examples, Target
from tailorfed.data.owners import Owners, number_names
from tailorfed.data.phrases import counted, some_of
from tailorfed.data.read.arrays.values import check_size
from tailorfed.data.signals import timeline
from tailorfed.data.signals.split import BlockSplit, marked_split
from tailorfed.data.small_cells import CellRule
from tailorfed.data.survey.simulated import channel_moments
from tailorfed.errors import InputError


@dataclass(frozen=True)
class Samples:
    """Labelled samples. Every array has an entry for each, and the samples of a stretch follow each other."""

    origin: str
    values: np.ndarray  # [samples, channels]
    target: Target
    owners: Owners
    begins: np.ndarray  # bool: a recording begins here, or goes on after a gap
    usable: np.ndarray  # bool: it has a label, a client and all its values
    marks: np.ndarray | None = None  # int8: TRAIN, VAL or TEST

    def stretches(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the first sample and the length of each stretch that windows may lie in."""
        begins = self.begins | timeline.changes(self.owners.index)
        if self.target.task.has_classes:
            begins |= timeline.changes(self.target.values)
        return timeline.stretches(begins, self.usable)


@dataclass(frozen=True)
class WindowFeatures:
    values: np.ndarray  # [samples, channels]
    starts: np.ndarray
    format: SignalFormat

    def fit(self, train_rows: np.ndarray, offsets: np.ndarray, rule: CellRule) -> Encoding:
        """Fits each channel's scaling. A sample counts once, however many training windows have it."""
        starts = self.starts[train_rows]
        window = self.format.window
        order = np.argsort(starts)
        samples = np.flatnonzero(timeline.covered(starts, window, len(self.values)))
        client_of_window = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))[order]
        clients = client_of_window[np.searchsorted(starts[order], samples, side="right") - 1]
        moments = channel_moments(self.values[samples], clients, window, rule)
        return self.encoding(SignalEncoder.of(self.format, moments))

    def encoding(self, encoder: SignalEncoder) -> Encoding:
        return Encoding(encoder, (len(encoder.channels), encoder.window), partial(self._take, encoder))

    def _take(self, encoder: SignalEncoder, rows: np.ndarray) -> np.ndarray:
        return encoder.encode(self.values, self.starts[rows])

    def shifted(self, owners: Owners, strength: float, rng: np.random.Generator) -> NoReturn:
        raise InputError("Signals keep their own clients. Leave out --partition.")

    def content(self) -> Iterator[np.ndarray | str]:
        yield from (*self.format.channels, str(self.format.window))
        yield self.starts
        yield np.nan_to_num(self.values)  # NaN has many bit patterns


def default_stride(window: int) -> int:
    return window // 2


def cut(samples: Samples, format: SignalFormat) -> Examples:
    window = format.window
    stride = format.stride
    firsts, lengths = samples.stretches()
    longest = int(lengths.max(initial=0))
    if longest < window:
        raise InputError(
            f"No window of {window:,} samples fits in {samples.origin}: the longest stretch with one client, one "
            f"recording, one label, no gap in time and no missing value has {counted(longest, 'sample')}. "
            f"Give a smaller --window{', or a larger --max-gap' if format.time_column else ''}."
        )
    count = int(timeline.window_counts(lengths, window, stride).sum())
    check_size((count, len(format.channels), window), f"The windows of {samples.origin}", "Give a larger --stride.")
    starts = timeline.window_starts(firsts, lengths, window, stride)

    warnings: list[str] = []
    target = _window_target(samples, starts, window, warnings)
    present, index = np.unique(samples.owners.index[starts], return_inverse=True)
    owners = Owners(*number_names([samples.owners.names[client] for client in present], index))
    if absent := sorted(set(samples.owners.names) - set(owners.names)):
        warnings.append(_left_out(counted(len(absent), "client"), absent, window))
    note = (
        f"Cut {counted(count, 'window')} of {window:,} samples, one every {stride:,}, from "
        f"{counted(len(format.channels), 'channel')} ({some_of(format.channels, most=12)}). Each window is a row."
    )
    if short := int(lengths[lengths < window].sum()):
        note += f" {short:,} of {int(lengths.sum()):,} samples lie in stretches that are too short for one."
    in_time_order = format.time_column is not None
    return Examples(
        samples.origin,
        WindowFeatures(samples.values, starts, format),
        target,
        owners=owners,
        split=None if samples.marks is None else marked_split(samples.marks, starts, window),
        time=starts if in_time_order else None,
        splitter=BlockSplit(starts, window, owners, target, in_time_order),
        notes=(note,),
        warnings=tuple(warnings),
    )


def _window_target(samples: Samples, starts: np.ndarray, window: int, warnings: list[str]) -> Target:
    """Returns the class that all a window's samples have, or the mean of their numbers."""
    target = samples.target
    if not target.task.has_classes:
        return replace(target, values=np.array([target.values[start : start + window].mean() for start in starts]))
    present, values = np.unique(target.values[starts], return_inverse=True)
    classes = tuple(target.classes[label] for label in present)
    if absent := [name for name in target.classes if name not in classes]:
        warnings.append(_left_out(counted(len(absent), "class", "classes"), absent, window))
    return replace(target, values=values.astype(np.int64), classes=classes)


def _left_out(how_many: str, names: list[str], window: int) -> str:
    return f"Left out {how_many} ({some_of(names)}) with no unbroken stretch of {window:,} samples (--window)."
