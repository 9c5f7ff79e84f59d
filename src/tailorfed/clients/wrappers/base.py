"""The base of clients that add something to another client."""

from __future__ import annotations

from typing import Any

import numpy as np

from tailorfed.clients.contract import Client, ClientSetup, FitRequest, PredictRequest, SummaryRequest, Workload
from tailorfed.core.contract.uplink import Replies


class ClientWrapper(Client):
    """Passes every request on to `inner`. A subclass overrides those that it changes."""

    def __init__(self, setup: ClientSetup, inner: Client) -> None:
        super().__init__(setup)
        self.inner = inner

    def summarize(self, request: SummaryRequest) -> dict[int, Any]:
        return self.inner.summarize(request)

    def fit(self, request: FitRequest) -> Replies:
        return self.inner.fit(request)

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        return self.inner.predict(request)

    def count_work(self, request: FitRequest, per_row: dict[str, float]) -> dict[int, Workload]:
        return self.inner.count_work(request, per_row)
