"""What a client ends with: a network, trees, a blend, or anything else that turns inputs into outputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Protocol

from torch import Tensor, nn

from tailorfed.core.contract.context import Problem
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.tensors.weights import Weights


class Predictor(ABC):
    """A client's model. It is stored as its `weights`, which may differ in names and shapes from client to client.

    Args:
        weights: Everything that the model has learned, as named tensors.

    Examples:
        >>> import torch
        >>> class Nearest(Predictor):
        ...     def outputs(self, x):
        ...         return self.weights["answers"][torch.cdist(x, self.weights["centers"]).argmin(dim=1)]
        >>> model = Nearest(Weights({"centers": torch.eye(2), "answers": torch.tensor([[5.0], [7.0]])}))
        >>> model.module()(torch.tensor([[0.1, 0.9]]))
        tensor([[7.]])
    """

    def __init__(self, weights: Weights) -> None:
        self.weights = weights

    @abstractmethod
    def outputs(self, x: Tensor) -> Tensor:
        """Returns [rows, outputs] for encoded inputs: logits, or the encoded target."""

    def module(self) -> nn.Module:
        """Returns the model as a PyTorch module in evaluation mode."""
        return _PredictorModule(self).eval()


class NetworkPredictor(Predictor):
    """A PyTorch module with one client's weights. It is the predictor of every method that names no other."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        super().__init__(weights)
        self.architecture = architecture

    def outputs(self, x: Tensor) -> Tensor:
        return self.architecture.outputs(self.weights, x)

    def module(self) -> nn.Module:
        return self.architecture.module(self.weights)


class LoadsPredictor(Protocol):
    """A method whose clients end with something other than the weights of its network."""

    def load_predictor(self, weights: Weights, problem: Problem) -> Predictor:
        """Returns the predictor that was stored as these weights."""


class _PredictorModule(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor

    def forward(self, x: Tensor) -> Tensor:
        return self.predictor.outputs(x)
