"""A forest and boosted trees from scikit-learn's single trees, in a form that describes no fewer than 5 people.

Thresholds lie on a fixed grid, so none is anybody's value. Each tree lacks one fold, and the final model has them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax

from tailorfed.core.contract.people import FEWEST_PEOPLE
from tailorfed.methods.alone.rows import Arrays, Fits, LocalRows, calibrated
from tailorfed.models.local_model import BOOSTING_DEPTH, FOREST_DEPTH

_STEPS_PER_UNIT = 16
_KNEE = 0.5  # in standard deviations; the grid is finest within it
_TREES_PER_FOLD = (6, 16)  # the fewest and the most
_ROWS_PER_TREE = 15  # with few rows, the trees of a fold are much alike
_MOST_ROWS = 4000  # that one tree looks at
_MOST_INPUTS = 32  # that one split looks at
_MOST_LEAVES = 200
_RATE = 0.15
_LEAF_PENALTY = 1.0
ROUNDS_PER_CHECK = 4
_MOST_CHECKS = 30
_PATIENCE = 2
_FORESIGHT = 2
_NEAR = 1.15
_BOOSTED_DEPTHS = (2, BOOSTING_DEPTH)  # they take turns, for additive effects and the others
_BOOSTED_LEAVES = 24


@dataclass
class Tree:
    features: np.ndarray  # among the inputs that are used
    thresholds: np.ndarray  # in steps of the grid
    left: np.ndarray  # a leaf is its own child
    right: np.ndarray
    leaf_of: np.ndarray  # for each of the client's rows

    def sums(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Returns [nodes, columns]: the sum of `values` over those of `rows` that end in each node."""
        leaves = self.leaf_of[rows]
        return np.column_stack([np.bincount(leaves, column, len(self.left)) for column in values.T])


class _Grower:
    def __init__(self, rows: LocalRows, random: np.random.Generator) -> None:
        self._rows = rows
        self._random = random
        self._state = np.random.RandomState(random.integers(2**31))
        self._x = np.round(_STEPS_PER_UNIT * np.arcsinh(rows.inputs / _KNEE)).astype(np.float32)
        self._rows_each = len(rows) / rows.people_count if rows.people_count > FEWEST_PEOPLE else 1

    def some(self, among: np.ndarray, share: float) -> np.ndarray:
        return np.sort(self._random.permutation(among)[: min(int(np.ceil(share * len(among))), _MOST_ROWS)])

    def grow(self, among: np.ndarray, targets: np.ndarray, depth: int, leaves: int, inputs: float) -> Tree:
        """Fits `targets` on the rows `among`. A split looks at the share `inputs` of the inputs."""
        from sklearn import config_context
        from sklearn.tree import DecisionTreeRegressor

        # With several rows for each person, a larger leaf is likelier to have enough people.
        least = max(round(FEWEST_PEOPLE * min(self._rows_each, 2)), len(among) // _MOST_LEAVES)
        tree = DecisionTreeRegressor(
            max_depth=depth,
            min_samples_leaf=least,
            max_leaf_nodes=leaves if leaves < min(2**depth, len(among) // least) else None,
            max_features=min(int(np.ceil(inputs * self._x.shape[1])), _MOST_INPUTS),
            random_state=self._state,
        )
        with config_context(skip_parameter_validation=True):
            fitted = tree.fit(self._x[among], targets, check_input=False).tree_
        nodes = np.arange(fitted.node_count)
        is_leaf = fitted.children_left < 0
        grown = Tree(
            np.where(is_leaf, 0, fitted.feature),
            np.where(is_leaf, 0, np.floor(fitted.threshold) + 0.5),
            np.where(is_leaf, nodes, fitted.children_left),
            np.where(is_leaf, nodes, fitted.children_right),
            fitted.apply(self._x),
        )
        if self._rows.people_count < len(self._rows):
            self._skip_small_nodes(grown, fitted.decision_path(self._x[among]), among, fitted.max_depth)
        return grown

    def _skip_small_nodes(self, tree: Tree, paths: sparse.csr_matrix, among: np.ndarray, depth: int) -> None:
        """Takes away each split that leaves too few people on one side. Its rows all go to the other side, if any."""
        people = np.repeat(self._rows.people[among], np.diff(paths.indptr))
        pairs = np.unique(paths.indices * self._rows.people_count + people)
        is_small = np.bincount(pairs // self._rows.people_count, minlength=len(tree.left)) < self._rows.fewest_people
        if not is_small.any():
            return
        nodes = np.arange(len(tree.left))
        small_left = is_small[tree.left]
        small_right = is_small[tree.right]
        is_skipped = small_left | small_right
        only_child = np.where(small_left & small_right, nodes, np.where(small_left, tree.right, tree.left))
        tree.left, tree.right = (np.where(is_skipped, only_child, side) for side in (tree.left, tree.right))
        tree.features = tree.features * ~is_skipped
        tree.thresholds = tree.thresholds * ~is_skipped
        rows = np.arange(len(self._x))
        at = np.zeros(len(self._x), np.int64)
        for _ in range(depth):
            at = np.where(self._x[rows, tree.features[at]] <= tree.thresholds[at], tree.left[at], tree.right[at])
        tree.leaf_of = at


def _joined(rows: LocalRows, trees: Sequence[Tree], values: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the trees as the one table of nodes that `Trees` holds."""
    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum(sizes) - sizes
    thresholds = np.concatenate([tree.thresholds for tree in trees])
    return {
        "roots": roots,
        "features": rows.used[np.concatenate([tree.features for tree in trees])],
        "thresholds": _KNEE * np.sinh(thresholds / _STEPS_PER_UNIT),
        "left": np.concatenate([tree.left + root for tree, root in zip(trees, roots, strict=True)]),
        "right": np.concatenate([tree.right + root for tree, root in zip(trees, roots, strict=True)]),
        "values": np.concatenate(values),
    }


def can_grow_trees(rows: LocalRows) -> bool:
    """Returns whether each fold leaves enough rows for a few leaves, and enough people for one."""
    for fold in rows.folds:
        people = np.delete(rows.people, fold)
        if len(people) < 6 * FEWEST_PEOPLE or len(np.unique(people)) < rows.fewest_people:
            return False
    return True


def _columns(rows: LocalRows) -> np.ndarray:
    """Returns the outputs that decide a split. Of two classes, one is enough."""
    held = np.unique(rows.y) if rows.classes else np.arange(rows.outputs)
    return held[1:] if rows.classes and len(held) == 2 else held


def forest_fits(rows: LocalRows, random: np.random.Generator) -> Fits:
    grower = _Grower(rows, random)
    columns = _columns(rows)
    counted = np.column_stack([rows.truth, np.ones(len(rows))])
    count = int(np.clip(len(rows) // _ROWS_PER_TREE, *_TREES_PER_FOLD))
    held_out = np.zeros_like(rows.truth)
    trees = []
    values = []
    for fold in rows.folds:
        others = np.delete(np.arange(len(rows)), fold)
        for _ in range(count):
            among = grower.some(others, 0.85)
            tree = grower.grow(among, rows.truth[among][:, columns], FOREST_DEPTH, _MOST_LEAVES, 0.3)
            sums = tree.sums(others, counted[others])
            means = sums[:, :-1] / sums[:, -1:].clip(1)
            held_out[fold] += means[tree.leaf_of[fold]] / count
            trees.append(tree)
            values.append(means / (count * len(rows.folds)))
    return calibrated(rows, Fits(held_out[None], lambda _: _joined(rows, trees, values)))


def _is_over(losses: Sequence[float], rival_loss: float) -> bool:
    if len(losses) <= _PATIENCE:
        return False
    recent = min(losses[-_PATIENCE:])
    earlier = min(losses[:-_PATIENCE])
    is_far = recent - _FORESIGHT * (earlier - recent) > rival_loss + (_NEAR - 1) * abs(rival_loss)
    return recent > earlier - 0.002 * abs(earlier) or is_far


class Steps:
    """Boosting's steps for classes and for least squares."""

    def __init__(self, rows: LocalRows) -> None:
        self._rows = rows
        # Two classes' logits move apart, so each takes half of the step.
        self.rate = _RATE / 2 if rows.classes and len(_columns(rows)) == 1 else _RATE

    def start(self, training: np.ndarray) -> np.ndarray:
        usual = self._rows.usual(training)
        return np.log(usual) if self._rows.classes else usual

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        return softmax(outputs, axis=-1) if self._rows.classes else outputs

    def slopes(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the negative gradient of each row's loss and its curvature, for [folds, rows, outputs]."""
        now = self.expected(outputs)
        return self._rows.truth - now, now * (1 - now) if self._rows.classes else np.ones_like(now)

    def limited(self, values: np.ndarray, tree: Tree, training: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Returns the leaves' values as they may be used."""
        return values


def boosting_fits(
    rows: LocalRows, random: np.random.Generator, rival_loss: float = np.inf, steps: Steps | None = None
) -> Fits:
    """Newton boosting, with one tree for all classes in each round. A setting is a number of rounds.

    It gives up once its gains are too small to bring it near `rival_loss`, another learner's summed loss.
    """
    grower = _Grower(rows, random)
    columns = _columns(rows)
    others = [np.delete(np.arange(len(rows)), fold) for fold in rows.folds]
    steps = steps or Steps(rows)
    starts = np.array([steps.start(training) for training in others])
    outputs = np.repeat(starts[:, None], len(rows), axis=1)  # [folds, rows, outputs]
    trees = []
    values = []
    checks = []
    losses = []

    for round in range(_MOST_CHECKS * ROUNDS_PER_CHECK):
        for training, output, all_errors, curvature in zip(others, outputs, *steps.slopes(outputs), strict=True):
            among = grower.some(training, 0.8)
            errors = all_errors[training]
            depth = _BOOSTED_DEPTHS[round % len(_BOOSTED_DEPTHS)]
            tree = grower.grow(among, errors[np.searchsorted(training, among)][:, columns], depth, _BOOSTED_LEAVES, 0.5)
            value = tree.sums(training, errors) / (tree.sums(training, curvature[training]) + _LEAF_PENALTY)
            value = steps.rate * steps.limited(value, tree, training, errors)
            output += value[tree.leaf_of]
            trees.append(tree)
            values.append(value / len(others))
        if (round + 1) % ROUNDS_PER_CHECK == 0:
            held_out = np.concatenate([output[fold] for fold, output in zip(rows.folds, outputs, strict=True)])
            checks.append(steps.expected(held_out))
            losses.append(rows.losses(checks[-1]).sum())
            if _is_over(losses, rival_loss):
                break

    def weights(check: int) -> Arrays:
        count = (check + 1) * ROUNDS_PER_CHECK * len(others)
        return _joined(rows, trees[:count], values[:count]) | {"bias": starts.mean(axis=0)}

    return Fits(np.stack(checks), weights)
