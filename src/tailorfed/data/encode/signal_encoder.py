"""Turns a recording into a model's inputs. The encoder is plain data, stored as JSON with a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from tailorfed.data.encode.table_encoder import Reading


class SignalFormat(BaseModel):
    """What was settled before the split: which columns are read, and how they are cut."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    channels: tuple[str, ...]
    window: int = Field(ge=2)
    stride: int = Field(ge=1)
    time_column: str | None = None
    recording_column: str | None = None
    max_gap: PositiveFloat | None = None
    step: PositiveFloat | None = None  # the usual time between two samples
    reading: Reading = Reading()


class SignalEncoder(SignalFormat):
    """A window is [channels, samples], and a value v becomes `clip((v - center) / scale, -clip, clip)`."""

    kind: Literal["signal"] = "signal"
    centers: tuple[float, ...]
    scales: tuple[PositiveFloat, ...]
    clip: PositiveFloat = 50.0  # wide enough for the peak of a fall

    @classmethod
    def of(cls, format: SignalFormat, moments: Sequence[tuple[float, float]]) -> SignalEncoder:
        """Makes an encoder from each channel's mean and standard deviation. That of a constant is only rounding."""
        scales = tuple(scale if scale > 1e-12 * abs(mean) else 1.0 for mean, scale in moments)
        return cls(**dict(format), centers=tuple(mean for mean, _ in moments), scales=scales)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Scales values that have the channels on their last axis."""
        with np.errstate(over="ignore"):
            return np.clip((values - self.centers) / self.scales, -self.clip, self.clip).astype(np.float32)

    def encode(self, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Returns the windows of `values`, which is [samples, channels], that begin at `starts`."""
        windows = np.lib.stride_tricks.sliding_window_view(self.scaled(values), self.window, axis=0)
        return np.ascontiguousarray(windows[starts])
