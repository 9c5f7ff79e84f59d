"""Statistics of the features that a head is given, which clients share in place of rows."""

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Batch
from tailorfed.core.tensors.record import Record
from tailorfed.errors import InputError

_MOST_FEATURES = 2048  # a covariance has K^2 entries
_MOST_VALUES = 2**19  # these three bound the sample on which statistics are measured
_FEWEST_ROWS = 64
_MOST_ROWS = 2048


def some_rows(c: ClientContext) -> Tensor:
    """Returns the client's training inputs, or a sample if there are very many."""
    x = c.train.x
    most = min(max(_MOST_VALUES // c.model.example[0].numel(), _FEWEST_ROWS), _MOST_ROWS)
    return x if len(x) <= most else x[c.random("statistics").permutation(len(x))[:most]]


def no_features(model: Architecture) -> Tensor:
    """Returns an empty tensor of features, [0, K]."""
    return model.features(model.initial, model.example).flatten(1)[:0]


def check_features(model: Architecture, method: str) -> None:
    if not model.body & model.trainable or model.head_layers[0] in model.initial:
        raise InputError(
            f"{method} aligns the features that hidden layers give to the head, and this model has none. Use a "
            f"model such as mlp or cnn, or name a layer as the head with --head."
        )
    if (width := no_features(model).shape[1]) > _MOST_FEATURES:
        raise InputError(
            f"{method} takes at most {_MOST_FEATURES:,} features into the head, and this model has {width:,}. "
            f"Use a model with a narrower last hidden layer."
        )


def has_enough_people(c: ClientContext) -> bool:
    return bool(c.are_enough_people(torch.ones(len(c.train.y), 1, dtype=torch.bool)))


def contribution(value: Tensor, is_reported: bool) -> Record:
    """Returns a client's part of a mean. If it is not `is_reported`, as with too few people, it has no weight."""
    return Record(value=value if is_reported else torch.zeros_like(value), weight=value.new_full((), is_reported))


def pooled_mean(mean: Record) -> Record:
    """Returns the mean over the clients that reported. `known` is 0 until one has, and then 1."""
    return Record(value=mean.value / mean.weight.clamp_min(1e-12), known=mean.weight.sign())


def covariance(features: Tensor) -> Tensor:
    centred = features - features.mean(dim=0)
    return centred.T @ centred / max(len(features) - 1, 1)


def coral(features: Tensor, source: Tensor, batch: Batch) -> Tensor:
    """Returns |source - the batch's unbiased covariance|^2 / (4 K^2), or 0 for a batch of one row."""
    features = features.flatten(1)
    share = batch.share[:, None]
    centred = features - (features * share).sum(dim=0)
    freedom = 1 - share.square().sum()  # (n - 1) / n, whatever the padding
    target = (centred * share).T @ centred / freedom.clamp_min(0.25)
    return (target - source).square().sum() * (freedom > 0.25) / (4 * source.numel())
