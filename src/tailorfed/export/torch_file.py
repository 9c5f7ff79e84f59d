"""A pipeline as a .pt2 file, which `torch.export.load` reads."""

from __future__ import annotations

import io
import json
import re
import zipfile

import torch
from torch import Tensor, nn

from tailorfed.export.description import CARD_FILE, Description
from tailorfed.export.pipeline import Pipeline, trace
from tailorfed.export.standalone.runtimes import DESCRIPTION_FILE, Arrays
from tailorfed.export.table_encoding import input_blocks

_ORIGINS = ("stack_trace", "nn_module_stack", "source_fn_stack", "from_node", "torch_fn")


class _ByName(nn.Module):
    def __init__(self, pipeline: Pipeline, description: Description) -> None:
        super().__init__()
        self.pipeline = pipeline
        self._blocks = input_blocks(description)

    def forward(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        blocks = []
        for block in self._blocks:
            tensors = [columns[entry["name"]] for entry in block]
            blocks.append(tensors[0] if block[0]["shape"] else torch.stack(tensors, dim=1))
        return self.pipeline(*blocks)


def torch_file(pipeline: Pipeline, description: Description, example: Arrays, card: str) -> bytes:
    tensors = {name: torch.tensor(values) for name, values in example.items()}
    if description["data"] == "table":
        program = trace(_ByName(pipeline, description), (tensors,))
    else:
        program = trace(pipeline, (tensors["x"],))
    program._example_inputs = None  # they would be stored as a pickle, and the setter of PyTorch 2.6 refuses None
    for part in program.graph_module.modules():
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                for key in _ORIGINS:
                    node.meta.pop(key, None)
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={DESCRIPTION_FILE: json.dumps(description), CARD_FILE: card})
    _refuse_pickles(file)
    return file.getvalue()


def _refuse_pickles(file: io.BytesIO) -> None:
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            if name.endswith("_config.json") and re.search(rb'"use_pickle":\s*true', archive.read(name)):
                raise ValueError("it holds objects other than plain tensors, which would be stored as a pickle")
