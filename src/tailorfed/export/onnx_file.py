"""A pipeline as an ONNX file, with an input for each column and the user's own labels."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import onnx
import onnx.compose
import torch
from onnx import TensorProto, helper, numpy_helper

from tailorfed.data.encode.table_encoder import MISSING_CODE
from tailorfed.data.names.spelling import category_key
from tailorfed.data.read.files.cells import MISSING
from tailorfed.data.schema import Schema
from tailorfed.export.description import CARD_FILE, Description, typed_labels
from tailorfed.export.heads import heads_of
from tailorfed.export.pipeline import Pipeline, trace
from tailorfed.export.standalone.runtimes import DESCRIPTION_FILE, Arrays
from tailorfed.export.table_encoding import Block, input_blocks

_OPSET = 18
_ML_OPSET = 2
_IR_VERSION = 8  # that of the opset; the exporter's is newer, which only shuts out older runtimes
_TYPES = {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    "int64": TensorProto.INT64,
    "bool": TensorProto.BOOL,
    "string": TensorProto.STRING,
}


def onnx_file(pipeline: Pipeline, schema: Schema, description: Description, example: Arrays, card: str) -> bytes:
    blocks = input_blocks(description)
    program = trace(pipeline, tuple(_example_block(block, example) for block in blocks))
    converted = torch.onnx.export(program, dynamo=True, opset_version=_OPSET, verbose=False)
    if converted is None:
        raise ValueError("the exporter gave no model")
    prefix = "/"
    while any(entry["name"].startswith(prefix) for entry in description["inputs"]):
        prefix += "/"
    model = onnx.compose.add_prefix(converted.model_proto, f"{prefix}model/", rename_functions=False)
    graph = model.graph
    before = _Nodes(f"{prefix}in/")
    after = _Nodes(f"{prefix}out/")
    for block, inner in zip(blocks, graph.input, strict=True):
        _join_columns(before, block, inner.name)
    of_classes = {f"prediction{head.suffix}": head.target for head in heads_of(schema) if head.task.has_classes}
    for entry, inner in zip(description["outputs"], graph.output, strict=True):
        if entry["name"] in of_classes:
            dtype, labels = typed_labels(of_classes[entry["name"]])
            table = after.constant(np.array(labels, dtype=object if dtype == "string" else dtype))
            after.add("Gather", [table, inner.name], entry["name"])
        else:
            after.add("Identity", [inner.name], entry["name"])
    nodes = [*before.nodes, *graph.node, *after.nodes]
    inputs, outputs = (list(map(_value_info, description[side])) for side in ("inputs", "outputs"))
    graph.CopyFrom(helper.make_graph(nodes, "model", inputs, outputs, list(graph.initializer)))
    if any(node.domain == "ai.onnx.ml" for node in before.nodes):
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", _ML_OPSET))
    _forget_origins(model)
    model.ir_version = _IR_VERSION
    helper.set_model_props(model, {DESCRIPTION_FILE: json.dumps(description), CARD_FILE: card})
    onnx.checker.check_model(model)
    return model.SerializeToString()


class _Nodes:
    """Nodes whose results have names that no column has."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._prefix = prefix

    def add(self, operator: str, inputs: list[str], output: str | None = None, **attributes: Any) -> str:
        output = output or f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, values: np.ndarray) -> str:
        return self.add("Constant", [], value=numpy_helper.from_array(values))


def _example_block(block: Block, example: Arrays) -> torch.Tensor:
    columns = [example[entry["name"]] for entry in block]
    if block[0]["kind"] == "category":
        return torch.zeros(len(columns[0]), len(block), dtype=torch.int64)
    return torch.tensor(columns[0] if block[0]["shape"] else np.stack(columns, axis=1))


def _value_info(entry: dict[str, Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(entry["name"], _TYPES[entry["type"]], ["rows", *entry["shape"]])


def _join_columns(nodes: _Nodes, block: Block, output: str) -> None:
    if block[0]["shape"]:
        nodes.add("Identity", [block[0]["name"]], output)
        return
    axis = nodes.constant(np.array([1], dtype=np.int64))
    columns = [_code(nodes, entry) if entry["kind"] == "category" else entry["name"] for entry in block]
    nodes.add("Concat", [nodes.add("Unsqueeze", [column, axis]) for column in columns], output, axis=1)


def _code(nodes: _Nodes, entry: dict[str, Any]) -> str:
    """Adds the nodes that turn a category's string into its code.

    Only the C locale is on every machine. It lowers just A to Z, so other capitals are listed as spellings.
    """
    absent = [*sorted(MISSING), *map(category_key, entry["missing"])]
    known = [*((value, code) for code, value in enumerate(entry["values"])), *((key, MISSING_CODE) for key in absent)]
    codes = dict(reversed(known))
    for key, code in known:
        for spelling in _spellings(key):
            codes.setdefault(spelling.encode().lower().decode(), code)
    lowered = nodes.add("StringNormalizer", [entry["name"]], case_change_action="LOWER", locale="C")
    return nodes.add(
        "LabelEncoder",
        [lowered],
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=len(entry["values"]),
    )


def _spellings(key: str) -> list[str]:
    """Returns the usual ways to write what `category_key` turns into `key`."""
    plain = (key, key.upper().lower(), key.replace("ss", "\u00df"))  # folding also hides a final sigma and a sharp s
    cased = [spelling for form in plain for spelling in (form, form.upper(), form.title(), form.capitalize())]
    padded = [key + zeros for zeros in ("0", "00", ".0", ".00")]
    return [spelling for spelling in [*cased, *padded] if category_key(spelling) == key]


def _forget_origins(message: Any) -> None:
    """Removes the source files and lines that the exporter notes on every node."""
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                parts = [value] if hasattr(value, "ListFields") else value
                for part in parts:
                    _forget_origins(part)
    for name in ("metadata_props", "doc_string"):
        if name in message.DESCRIPTOR.fields_by_name:
            message.ClearField(name)
