"""An RBF SVM, kNN and a random forest as modules, so that they are stored, run and exported as any model is.

Each is made empty, with room for a fit on `rows` rows, since a model's shapes are fixed before training. `fit` runs
scikit-learn and copies what it found into the buffers. `classes` is 0 for regression. Outputs are logits or the target.
"""

from __future__ import annotations

import itertools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

MOST_LEAVES = 4096  # of a tree
MOST_DEPTH = 32
_LEAST_SHARE = 1e-4  # of the votes, so that a class without any has a finite logit
_ROUNDING = 4e-6  # of a squared distance in float32, relative to the rows' own lengths
_NEVER = -1e4  # the logit of a class without training rows


class Classical(nn.Module):
    holds_rows = True

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> None:
        """`x` is [rows, features]."""
        raise NotImplementedError

    def _make_room(self, dtype: torch.dtype = torch.float32, **shapes: tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=dtype))

    def _keep(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            self.get_buffer(name)[tuple(map(slice, array.shape))] = torch.tensor(array)


class _ByDistance(Classical):
    """Compares standardized inputs with training rows that it holds."""

    center: Tensor
    inverse_scale: Tensor
    rows: Tensor

    def __init__(self, rows: int, features: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self._make_room(center=(features,), inverse_scale=(features,), rows=(rows, features))

    def _standardized(self, x: np.ndarray) -> np.ndarray:
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(x.astype(np.float64))
        self._keep(center=scaler.mean_, inverse_scale=1 / scaler.scale_)
        return (x - scaler.mean_) / scaler.scale_

    def _squared_distances(self, x: Tensor) -> Tensor:
        x = (x.flatten(1) - self.center) * self.inverse_scale
        return x.square().sum(dim=1, keepdim=True) + self.rows.square().sum(dim=1) - 2 * (x @ self.rows.T)


class Neighbours(_ByDistance):
    targets: Tensor

    def __init__(self, rows: int, features: int, classes: int, k: int) -> None:
        super().__init__(rows, features, classes)
        self.k = min(k, rows)
        self._make_room(targets=(rows, max(classes, 1)))

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> None:
        self._keep(rows=self._standardized(x), targets=np.eye(self.classes)[y] if self.classes else y[:, None])

    def forward(self, x: Tensor) -> Tensor:
        """Rows that tie for the last places share them, since runtimes would break a tie each in its own way."""
        distances = self._squared_distances(x)
        last = distances.topk(self.k, dim=1, largest=False).values[:, -1:]
        rounding = _ROUNDING * (last + self.rows.shape[1])
        counted = functional.pad(self.targets, (0, 1), value=1.0)
        nearer = (distances < last - rounding).to(distances.dtype) @ counted
        tied = (distances <= last + rounding).to(distances.dtype) @ counted - nearer
        total = nearer + tied * (self.k - nearer[:, -1:]) / tied[:, -1:]
        return _outputs(total[:, :-1] / self.k, self.classes)


class SupportVectors(_ByDistance):
    """Each two classes have a machine. A class's logit is its wins, and at most a third of one for its margins."""

    gamma: Tensor
    coefficients: Tensor
    intercepts: Tensor
    sides: Tensor  # [machines, classes]: 1 for the class that a positive margin speaks for, and -1 for the other
    absent: Tensor

    def __init__(self, rows: int, features: int, classes: int, c: float) -> None:
        super().__init__(rows, features, classes)
        self.c = c
        machines = machine_count(classes)
        self._make_room(gamma=(1,), coefficients=(rows, machines), intercepts=(machines,))
        if classes:
            self._make_room(sides=(machines, classes), absent=(classes,))

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> None:
        from sklearn.svm import SVC, SVR

        x = self._standardized(x)
        held = np.unique(y)
        gamma = 1 / (x.shape[1] * (x.var() or 1))  # scikit-learn's "scale"
        if not self.classes:
            machine = SVR(C=self.c, gamma=gamma).fit(x, y)
            self._keep(rows=machine.support_vectors_, gamma=np.array([gamma]))
            self._keep(coefficients=machine.dual_coef_.T, intercepts=machine.intercept_)
            return
        self._keep(absent=np.where(np.isin(np.arange(self.classes), held), 0, _NEVER))
        if len(held) == 1:
            return
        machine = SVC(C=self.c, gamma=gamma).fit(x, y)
        sign = -1 if len(held) == 2 else 1  # scikit-learn turns a lone machine toward the second class
        label = y[machine.support_]
        dual = machine.dual_coef_
        pairs = list(itertools.combinations(range(len(held)), 2))
        columns = [(label == held[i]) * dual[j - 1] + (label == held[j]) * dual[i] for i, j in pairs]
        self._keep(rows=machine.support_vectors_, gamma=np.array([gamma]))
        self._keep(coefficients=sign * np.stack(columns, axis=1), intercepts=sign * machine.intercept_)
        self._keep(sides=np.subtract(*np.eye(self.classes)[held[np.array(pairs).T]]))

    def forward(self, x: Tensor) -> Tensor:
        margins = torch.exp(-self.gamma * self._squared_distances(x)) @ self.coefficients + self.intercepts
        if not self.classes:
            return margins
        is_first = (margins >= 0).to(margins.dtype)
        confidence = margins @ self.sides
        wins = is_first @ self.sides.relu() + (1 - is_first) @ (-self.sides).relu()
        return wins + confidence / (3 * (confidence.abs() + 1)) + self.absent


class Forest(Classical):
    """All trees' nodes lie in one table. A leaf is its own child, so that every row takes the same number of steps."""

    values: Tensor
    thresholds: Tensor
    features: Tensor
    left: Tensor
    right: Tensor
    roots: Tensor

    def __init__(self, rows: int, classes: int, trees: int) -> None:
        super().__init__()
        self.classes = classes
        self.depth = min(rows, MOST_DEPTH)
        nodes = trees * tree_nodes(rows)
        self._make_room(values=(nodes, max(classes, 1)), thresholds=(nodes,))
        self._make_room(torch.int64, features=(nodes,), left=(nodes,), right=(nodes,), roots=(trees,))

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> None:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        kind = RandomForestClassifier if self.classes else RandomForestRegressor
        leaves = MOST_LEAVES if len(x) > MOST_LEAVES else None
        forest = kind(len(self.roots), max_depth=MOST_DEPTH, max_leaf_nodes=leaves, random_state=seed).fit(x, y)
        trees = [estimator.tree_ for estimator in forest.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum(sizes) - sizes

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        def child(name: str) -> np.ndarray:
            return np.where(joined(name) < 0, np.arange(sum(sizes)), joined(name) + np.repeat(roots, sizes))

        exact = joined("threshold")
        values = joined("value")[:, 0]
        near = exact.astype(np.float32)  # rounded down, it divides float32 inputs as the exact one does
        self._keep(thresholds=np.where(near > exact, np.nextafter(near, -np.inf), near), roots=roots)
        self._keep(features=joined("feature").clip(0), left=child("children_left"), right=child("children_right"))
        self._keep(values=values @ np.eye(self.classes)[forest.classes_] if self.classes else values)

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        node = self.roots.expand(x.shape[0], -1)
        for _ in range(self.depth):
            goes_left = x.gather(1, self.features[node]) <= self.thresholds[node]
            node = torch.where(goes_left, self.left[node], self.right[node])
        return _outputs(functional.embedding(node, self.values).mean(dim=1), self.classes)


def machine_count(classes: int) -> int:
    return max(classes * (classes - 1) // 2, 1)


def tree_nodes(rows: int) -> int:
    return 2 * min(rows, MOST_LEAVES) - 1


def _outputs(mean: Tensor, classes: int) -> Tensor:
    return mean.clamp(min=_LEAST_SHARE).log() if classes else mean
