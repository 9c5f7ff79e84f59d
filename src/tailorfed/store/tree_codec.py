"""Records as safetensors bytes."""

from __future__ import annotations

import json

import torch

from tailorfed.core.tensors.tree import Tree, flatten, unflatten
from tailorfed.core.tensors.weights import without_compile_prefix
from tailorfed.store.codec import decode_arrays, encode_arrays


def encode_tree(tree: Tree) -> bytes:
    tensors, layout = flatten(tree)
    return encode_arrays({str(number): tensor.numpy(force=True) for number, tensor in enumerate(tensors)}, layout)


def decode_tree(content: bytes, device: torch.device | str = "cpu") -> Tree:
    arrays, layout = decode_arrays(content)
    tensors = [torch.tensor(arrays[str(number)], device=device) for number in range(len(arrays))]
    return unflatten(tensors, json.loads(without_compile_prefix(json.dumps(layout))))
