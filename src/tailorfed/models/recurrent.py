"""The built-in recurrent network."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from tailorfed.errors import InputError

_TOKENS = 256
_EMBEDDING = 8
_WIDTH = 64


class LSTM(nn.Module):
    """One LSTM layer, whose last state feeds the head. It reads windows as [channels, samples], or tokens below 256."""

    def __init__(self, input_shape: Sequence[int], outputs: int, takes_tokens: bool) -> None:
        super().__init__()
        if len(input_shape) != (1 if takes_tokens else 2):
            raise InputError(
                f"The lstm needs windows as [channels, samples] or a sequence of tokens, but a row has the shape "
                f"{list(input_shape)}. Cut signals with --window N, give --tokens, or use --model mlp."
            )
        self.embedding = nn.Embedding(_TOKENS, _EMBEDDING) if takes_tokens else None
        self.lstm = nn.LSTM(_EMBEDDING if takes_tokens else input_shape[0], _WIDTH, batch_first=True)
        self.head = nn.Linear(_WIDTH, outputs)

    def forward(self, x: Tensor) -> Tensor:
        steps = x.transpose(1, 2) if self.embedding is None else self.embedding(x)
        states, _ = self.lstm(steps)
        return self.head(states[:, -1])
