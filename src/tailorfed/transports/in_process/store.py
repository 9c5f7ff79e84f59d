"""The store of a simulation: one checkpoint for each method, which also holds its clients' states."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from tailorfed.core.tensors.record import Record
from tailorfed.engine.pacing import CommitPacer
from tailorfed.engine.state import MethodState, RunState
from tailorfed.store.checkpoint import BUFFER, MethodCheckpoint
from tailorfed.transports.in_process.migration import upgraded_progress
from tailorfed.transports.in_process.population import Population


class CheckpointStore:
    """Writes now and then, and after the last round.

    Args:
        populations: The population of each method, by label. Their clocks are stored too.
        checkpoints: The checkpoint of each. They must stand at the same round.
        rounds: The last round, if there is one.
        eval_every: How often rounds are scored. A last round in between is stored without its score, since a longer
            run would not have scored it, and the run may be extended.
    """

    def __init__(
        self,
        populations: Mapping[str, Population],
        checkpoints: Mapping[str, MethodCheckpoint],
        rounds: int | None = None,
        eval_every: int = 1,
    ) -> None:
        self._populations = populations
        self._checkpoints = checkpoints
        self._rounds = rounds
        self._eval_every = eval_every
        self._pacer = CommitPacer()
        self._servers: dict[str, Record | None] = {}  # as they were last put
        self._earlier_seconds = dict.fromkeys(checkpoints, 0.0)
        self._started = time.perf_counter()

    def load(self) -> RunState:
        state = RunState()
        for label, checkpoint in self._checkpoints.items():
            if progress := read_progress(checkpoint):
                method = MethodState.model_validate(progress["method"])
                method.server = self._servers[label] = checkpoint.server(method.turn)
                if method.buffered and (buffer := checkpoint.get(BUFFER, 0)):
                    method.buffer = buffer.changes
                state.round = progress["round"]
                state.methods[label] = method
                self._earlier_seconds[label] = progress["seconds"]
                self._populations[label].restore(progress["site"])
        return state

    def commit(self, state: RunState) -> None:
        # The server's state goes into the checkpoint's cache every round, so that the next step can keep it as best.
        for label, checkpoint in self._checkpoints.items():
            method = state.methods[label]
            if method.error is None and method.server is not self._servers.get(label):
                checkpoint.put_server(method.turn, method.server_state)
                self._servers[label] = method.server
        if self._is_due(state):
            self.write(state)

    def write(self, state: RunState) -> None:
        """Writes the state that was last committed to disk. A method that has failed keeps its last whole round."""
        with self._pacer.timing():
            for label, checkpoint in self._checkpoints.items():
                method = state.methods[label]
                if method.error is not None:
                    continue
                population = self._populations[label]
                population.flush()
                if method.buffer is not None:
                    checkpoint.put(BUFFER, 0, Record(changes=method.buffer))
                progress = {"round": state.round, "seconds": self.seconds(label), "site": population.dump()}
                checkpoint.commit(progress | {"method": method.model_dump()})

    def seconds(self, label: str) -> float:
        """Returns the time that a method has taken. Methods that train together share it equally."""
        return self._earlier_seconds[label] + (time.perf_counter() - self._started) / len(self._checkpoints)

    def _is_due(self, state: RunState) -> bool:
        if state.round != self._rounds:
            return self._pacer.is_due()
        is_scored = any(method.scored_round == state.round for method in state.methods.values())
        return is_scored == (state.round % self._eval_every == 0)


def read_progress(checkpoint: MethodCheckpoint) -> dict[str, Any] | None:
    """Returns what `CheckpointStore` last wrote beside the tensors, in today's format."""
    if not checkpoint.progress:
        return None
    return checkpoint.progress if "method" in checkpoint.progress else upgraded_progress(checkpoint)
