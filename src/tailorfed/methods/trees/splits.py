"""The best split of each node, from its histogram."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tailorfed.methods.trees.cells import Cells
from tailorfed.methods.trees.columns import MISSING

_SMOOTHING = 10.0  # people without any gradient, who are added to each side and to each category
_LUCK_OF_A_NUMBER = 2.0  # about the gain of its best threshold, where there is nothing to find
_DOUBT = 3.0  # standard deviations of the noise, by which a side of many cells must have more people


class Splits(NamedTuple):
    """Each node's best split. A gain is in variances of one person's gradient, and is -inf where none is allowed."""

    gain: np.ndarray
    columns: np.ndarray
    goes_right: np.ndarray  # [nodes, 32]: a bit for each code
    people: np.ndarray  # [nodes, 2]
    gradient: np.ndarray  # [nodes, directions]: on the left, around the node's mean. The right has the opposite
    column_gains: np.ndarray  # for each of the histogram's columns, the mean over the nodes


def best_splits(
    cells: Cells, gradients: np.ndarray, people: np.ndarray, least: float, noise: np.ndarray | float = 0
) -> Splits:
    """Returns the splits with the largest  G_left^2 / n_left + G_right^2 / n_right,  for gradients around their mean.

    Args:
        cells: What the histogram's cells are.
        gradients: [nodes, cells, directions], in standard deviations of one person's gradient.
        people: [nodes, cells].
        least: The fewest people on a side.
        noise: The variance of the noise in each cell, in people.
    """
    nodes = np.arange(len(people))
    sums = np.concatenate([people[..., None], gradients], axis=2)
    noise = np.broadcast_to(noise, people.shape)
    if noise.any():
        sums = _adding_up(cells, sums, noise[..., None])
    total = sums[:, : cells.counts[0]].sum(axis=1)[:, None]
    sums[..., 1:] -= sums[..., :1] * total[..., 1:] / np.maximum(total[..., :1], 1)
    sums = np.concatenate([sums, np.zeros_like(total)], axis=1)  # an empty cell pads the shorter columns

    column_of, order = _orders(cells, sums)
    ordered = sums[nodes[:, None, None], order]  # [nodes, orders, cells, 1 + directions]
    left = ordered.cumsum(axis=2)
    on_left = left[..., 0]
    on_right = total[..., :1] - on_left
    cell_noise = np.hstack([noise, np.zeros((len(nodes), 1))])[nodes[:, None, None], order]
    left_noise = cell_noise.cumsum(axis=2)
    blur = left_noise * (1 - left_noise / left_noise[..., -1:].clip(1e-9))  # the variance of the noise in a side's sums
    weights = 1 / (on_left.clip(0) + blur + _SMOOTHING) + 1 / (on_right.clip(0) + blur + _SMOOTHING)
    gains = np.square(left[..., 1:]).mean(axis=3) * weights

    # To sort many categories finds a gain in mere chance.
    spreads = np.sqrt(ordered[..., 0].clip(0) + cell_noise).sum(axis=2)
    luck = 2 / math.pi * spreads**2 / np.maximum(total[..., 0], 1) / gradients.shape[2]
    gains -= ((luck - _LUCK_OF_A_NUMBER).clip(0) * cells.is_category[column_of])[..., None]
    gains[np.minimum(on_left, on_right) < least + _DOUBT * (np.sqrt(blur) - math.sqrt(noise.max())).clip(0)] = -np.inf

    best_order, last_left = np.divmod(gains.reshape(len(nodes), -1).argmax(axis=1), order.shape[2])
    is_right = np.zeros(sums.shape[:2], bool)
    is_right[nodes[:, None], order[nodes, best_order]] = np.arange(order.shape[2]) > last_left[:, None]
    chosen = column_of[best_order]
    best = (nodes, best_order, last_left)
    return Splits(
        gains[best],
        cells.columns[chosen],
        np.packbits(is_right[nodes[:, None], cells.of_code[chosen]], axis=1, bitorder="little"),
        np.column_stack([on_left[best], on_right[best]]),
        left[best][:, 1:],
        gains[:, : len(cells.columns)].max(axis=2).clip(0).mean(axis=0),
    )


def _adding_up(cells: Cells, sums: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Returns the sums, moved so that each column adds up to the node's total. That takes off some of their noise."""
    totals = np.add.reduceat(sums, cells.starts, axis=1)
    trust = 1 / np.add.reduceat(noise, cells.starts, axis=1).clip(1e-9)
    agreed = (totals * trust).sum(axis=1, keepdims=True) / trust.sum(axis=1, keepdims=True)
    return sums + noise * np.repeat((agreed - totals) * trust, cells.counts, axis=1)


def _orders(cells: Cells, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the orders of cells in which to try each split, as [nodes, orders, cells], after each one's column.

    Categories are sorted by their mean gradient. A number with missing values has a second order, with those first.
    """
    places = np.arange(cells.counts.max())
    is_cell = places < cells.counts[:, None]
    with_gaps = np.flatnonzero(cells.marks[:, MISSING] & ~cells.is_category)
    column_of = np.concatenate([np.arange(len(cells.columns)), with_gaps])
    within = np.concatenate([np.broadcast_to(places, is_cell.shape), (places - 1) % cells.counts[with_gaps, None]])
    plain = np.where(is_cell[column_of], cells.starts[column_of, None] + within, cells.width)
    order = np.repeat(plain[None], len(sums), axis=0)
    categories = np.flatnonzero(cells.is_category)
    means = sums[..., 1] / (sums[..., 0].clip(0) + _SMOOTHING)
    means[:, cells.width] = np.inf
    ranks = np.argsort(means[:, plain[categories]], axis=2, kind="stable")
    order[:, categories] = np.take_along_axis(order[:, categories], ranks, axis=2)
    return column_of, order
