"""A step for many lanes, on buffers that stay in place so that a GPU can repeat it without Python."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from tailorfed.execute.stacked.branches import Branches
from tailorfed.execute.stacked.capture import Captures
from tailorfed.execute.stacked.replay import replay
from tailorfed.execute.step_graph import StepGraph
from tailorfed.execute.trace import Graph


def rounded_up(lanes: int) -> int:
    """Rounds up to 1, 2, 3, 4, 6, 8, 12 and so on. Each count of positions needs its own capture, so there are few."""
    grain = 1 << max(lanes.bit_length() - 2, 0)
    return -(-lanes // grain) * grain


class Program:
    def __init__(self, step: StepGraph) -> None:
        self.step = step
        graph = step.graph
        self.changed = [number for number, value in enumerate(graph.outputs) if value is not graph.inputs[number]]
        outputs = [graph.outputs[number] for number in self.changed]
        needed = {*outputs, *(value for node in graph.nodes for value in node.operands)}
        needed |= {graph.inputs[number] for number in [*self.changed, *[step.work] * step.has_entries]}
        self._needed = {number: value for number, value in enumerate(graph.inputs) if value in needed}
        self._graph = Graph(list(self._needed.values()), graph.nodes, outputs)
        self._inputs: dict[int, Tensor] = {}
        self._positions = 0
        self._captures: Captures | None = None

    def inputs_for(self, positions: int, device: torch.device) -> dict[int, Tensor]:
        """Returns a buffer of at least so many positions for each input that is read, by the input's number."""
        if positions > self._positions:
            self._captures = Captures(device) if device.type == "cuda" else None  # the old ones name the old buffers
            self._inputs = {
                number: torch.empty(positions, *value.shape, dtype=value.dtype, device=device)
                for number, value in self._needed.items()
            }
            self._positions = positions
        return self._inputs

    def advance(self, positions: int) -> None:
        """Takes one step in the first so many positions, and updates their buffers."""
        if self._captures is None:
            self._advance(positions, None)
        else:
            self._captures.run(
                positions, partial(self._advance, positions), (self._inputs[n][:positions] for n in self.changed)
            )

    @torch.no_grad()
    def _advance(self, positions: int, branches: Branches | None) -> None:
        inputs = {number: buffer[:positions] for number, buffer in self._inputs.items()}
        found = torch.vmap(partial(replay, self._graph, branches))(*inputs.values())
        # A result may be a view of an input that is about to be overwritten.
        held = {inputs[number].untyped_storage().data_ptr() for number in self.changed}
        results = [result.clone() if result.untyped_storage().data_ptr() in held else result for result in found]
        copies = [partial(inputs[number].copy_, result) for number, result in zip(self.changed, results, strict=True)]
        if branches is None:
            for copy in copies:
                copy()
            return
        with branches.forked():
            for copy in copies:
                branches.run(copy, (), ())
