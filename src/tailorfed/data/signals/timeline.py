"""Puts samples in order, and finds the unbroken stretches from which windows are cut."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

GAP_IN_STEPS = 2.5  # one lost sample or a jittery clock is no gap; two lost samples are
_UNORDERED = 0.25  # time goes back at half the steps of shuffled rows, and at few where a clock starts anew


@dataclass(frozen=True)
class Timeline:
    order: np.ndarray  # row numbers, stretch by stretch
    begins: np.ndarray  # bool, in that order: the sample does not follow on from the one before
    gaps: int = 0
    steps: tuple[float, ...] = ()  # the usual step of each recording that has one
    was_sorted: bool = False


def arrange(recordings: np.ndarray, time: np.ndarray | None, max_gap: float | None) -> Timeline:
    """Orders the samples of the numbered `recordings`. Timed stretches come in the order of their start."""
    order = np.argsort(recordings, kind="stable")
    begins = changes(recordings[order])
    if time is None:
        # Rows of several recordings may take turns. Otherwise one that comes back later has been interrupted.
        resumes = (np.diff(order, prepend=0) != 1) & ~begins
        take_turns = np.bincount(recordings[order], resumes) > _UNORDERED * np.bincount(recordings)
        return Timeline(order, begins | (resumes & ~take_turns[recordings[order]]))
    steps = []
    gaps = 0
    was_sorted = False
    edges = [*np.flatnonzero(begins), len(order)]
    for first, end in pairwise(edges):
        rows = order[first:end]
        moves = _moves(time[rows])
        if (moves < 0).sum() > _UNORDERED * len(moves):
            rows = rows[::-1]  # so that newest-first rows with equal times keep their sequence
            order[first:end] = rows = rows[np.argsort(time[rows], kind="stable")]
            moves = _moves(time[rows])
            was_sorted = True
        longest = max_gap or np.inf
        if (moves > 0).any():
            steps.append(float(np.median(moves[moves > 0])))
            longest = max_gap or GAP_IN_STEPS * steps[-1]
        between = np.diff(time[rows])
        # The slack is for a step that equals --max-gap but for rounding. A missing time fails both comparisons.
        broken = ~((between >= 0) & (between <= longest * (1 + 1e-4)))
        begins[first + 1 : end] = broken
        gaps += int((broken & ~np.isnan(between)).sum())
    by_start = np.argsort(time[order[begins]][np.cumsum(begins) - 1], kind="stable")
    return Timeline(order[by_start], begins[by_start], gaps, tuple(steps), was_sorted)


def _moves(time: np.ndarray) -> np.ndarray:
    """Returns the steps of a clock, which may be coarser than the samples."""
    steps = np.diff(time[~np.isnan(time)])
    return steps[steps != 0]


def changes(values: np.ndarray) -> np.ndarray:
    """Marks the first value, and each that differs from the one before."""
    return np.concatenate([[True], values[1:] != values[:-1]])


def stretches(begins: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first sample and the length of each unbroken stretch of usable samples."""
    firsts = np.flatnonzero(begins | changes(usable))
    lengths = np.diff(firsts, append=len(begins))
    return firsts[usable[firsts]], lengths[usable[firsts]]


def window_counts(lengths: np.ndarray, window: int, stride: int) -> np.ndarray:
    return np.maximum((lengths - window) // stride + 1, 0)


def window_starts(firsts: np.ndarray, lengths: np.ndarray, window: int, stride: int) -> np.ndarray:
    """Returns a start every `stride` samples from the beginning of each stretch, while a whole window fits."""
    counts = window_counts(lengths, window, stride)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(firsts, counts) + stride * within


def covered(starts: np.ndarray, window: int, samples: int) -> np.ndarray:
    """Returns which samples are in at least one of the windows."""
    edges = np.bincount(starts, minlength=samples + 1) - np.bincount(starts + window, minlength=samples + 1)
    return np.cumsum(edges[:-1]) > 0
