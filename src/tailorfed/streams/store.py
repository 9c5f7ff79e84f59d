"""The engine's store for a simulated stream."""

from __future__ import annotations

from collections.abc import Mapping

from tailorfed.engine.state import MethodState, RunState
from tailorfed.streams.source import StreamSource
from tailorfed.transports.in_process.population import Population
from tailorfed.transports.in_process.store import CheckpointStore


class StreamStore(CheckpointStore):
    """Writes all methods at once, and never writes the round that takes the last rows.

    Rows that are appended later may belong to that round. So it is played again, and the stream ends as one pass over
    all rows would have ended.

    Args:
        source: The stream's rows, and its checkpoint.
        populations: The population of each method, by label.
    """

    def __init__(self, source: StreamSource, populations: Mapping[str, Population]) -> None:
        super().__init__(populations, source.checkpoint.methods)
        self._source = source

    def load(self) -> RunState:
        state = super().load()
        progress = self._source.progress
        state.round = progress.round
        for label, error in progress.errors.items():
            state.methods[label] = MethodState(error=error)
        return state

    def write(self, state: RunState) -> None:
        progress = self._source.progress
        progress.round = state.round
        progress.errors = {label: method.error for label, method in state.methods.items() if method.error}
        with self._pacer.timing():
            super().write(state)
            self._source.checkpoint.commit()

    def _is_due(self, state: RunState) -> bool:
        if not self._source.has_rows:
            return False
        return self._source.is_next_round_last or self._pacer.is_due()
