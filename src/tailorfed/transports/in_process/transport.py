"""The transport of a simulation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tailorfed.clients.faults import MethodError
from tailorfed.engine.messages import Dispatch, Evaluate, Failure, Fit, Instruction, Result, Scores
from tailorfed.engine.state import RunState, naming_round
from tailorfed.transports.in_process.population import Population


class InProcessTransport:
    """Hands each instruction to the population that holds its method's clients.

    Args:
        populations: The population of each method, by label.
        isolates_failures: Whether a method's failure on a client stops only that method. If not, it is raised.
    """

    def __init__(self, populations: Mapping[str, Population], isolates_failures: bool = True) -> None:
        self.populations = dict(populations)
        self._isolates_failures = isolates_failures
        self._state = RunState()

    def begin_step(self, state: RunState) -> None:
        self._state = state
        for label, population in self.populations.items():
            if state.methods[label].error is None:
                population.begin_step(state.methods[label])

    def available(self, label: str, edge: int) -> np.ndarray:
        return self.populations[label].available(edge)

    def exchange(self, instructions: Sequence[Instruction]) -> Iterator[Result]:
        # Scoring comes first, while the clients still have the states that are to be scored and perhaps kept.
        for instruction in sorted(instructions, key=lambda instruction: not isinstance(instruction, Evaluate)):
            method = self._state.methods[instruction.label]
            results = self._carry_out(instruction)
            while method.error is None and (result := next(results, None)):
                yield result

    def end_exchanges(self) -> Iterator[Result]:
        return iter(())

    def keep(self, scores: Scores) -> None:
        self.populations[scores.label].keep(scores.turn)

    def _carry_out(self, instruction: Instruction) -> Iterator[Result]:
        population = self.populations[instruction.label]
        try:
            match instruction:
                case Evaluate():
                    yield population.evaluate(instruction)
                case Fit():
                    yield from population.fit(instruction)
                case Dispatch():
                    yield from population.dispatch(instruction)
        except MethodError as error:
            if not self._isolates_failures:
                raise
            yield Failure(instruction.label, naming_round(error, instruction.round))
