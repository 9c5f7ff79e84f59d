"""Each client once for every fit: fit 0 has all its training and validation rows, and fit k lacks the k-th part."""

from __future__ import annotations

import numpy as np
import torch

from tailorfed.core import keys
from tailorfed.core.batch import Examples
from tailorfed.methods.auto.budget import PARTS
from tailorfed.runtime.holdings import Holdings, Split


class Folds:
    """In `lanes`, client i's fit k is number `i * fits + k`. Its `val` is what it lacks, and only fit 0 has `test`.

    A client's rows lie part after part, and then the first parts again, so every fit's rows are one stretch. The first
    part begins with the validation rows, which therefore get predictions from models that never saw them.
    """

    def __init__(self, holdings: Holdings, folds: int, seed: int, in_order: bool) -> None:
        self.fits, train, val = folds + 1, holdings.train, holdings.val
        orders, bounds = [], np.zeros((len(holdings.clients), self.fits), np.int64)
        for client, name in enumerate(holdings.clients):
            random = keys.generator(seed, "parts", name)
            count, marked = int(train.sizes[client]), int(val.sizes[client])
            own = np.arange(count)[::-1] if in_order else random.permutation(count)
            order = np.concatenate(
                [len(train.examples.y) + val.starts[client] + np.arange(marked), train.starts[client] + own]
            )
            bounds[client] = _bounds(count + marked, marked, int(random.integers(PARTS)), in_order)[: self.fits]
            orders.append(np.concatenate([order, order[: bounds[client, -2]]]))
        rows = torch.from_numpy(np.concatenate(orders)).to(train.examples.y.device)
        examples = Examples(*(_taken(*pair, rows) for pair in zip(train.examples, val.examples, strict=True)))
        starts = np.cumsum([0, *map(len, orders)])[:-1, None]
        lacking = np.diff(bounds, axis=1, prepend=0)
        self.held_out = Split(examples, starts[:, 0], bounds[:, -1])
        sizes = (train.sizes + val.sizes)[:, None] - lacking
        test = holdings.test
        self.lanes = Holdings(
            tuple(name for name in holdings.clients for _ in range(self.fits)),
            Split(examples, (starts + bounds).ravel(), sizes.ravel()),
            Split(examples, (starts + bounds - lacking).ravel(), lacking.ravel()),
            Split(
                test.examples, test.starts.repeat(self.fits), np.outer(test.sizes, np.arange(self.fits) == 0).ravel()
            ),
            None,
        )


def _bounds(count: int, marked: int, luck: int, in_order: bool) -> np.ndarray:
    """`luck` decides which parts get the odd rows, so that every fold hears from tiny clients."""
    even = (np.arange(PARTS + 1) * count + luck) // PARTS
    first = marked if in_order and marked else max(int(even[1]), marked)
    return np.concatenate([[0], first + (np.arange(PARTS) * (count - first) + luck % (PARTS - 1)) // (PARTS - 1)])


def _taken(train: torch.Tensor, val: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return (torch.cat([train, val]) if len(val) else train)[rows]
