"""Records as safetensors bytes."""

from __future__ import annotations

import torch

from tailorfed.core.tree import Tree, flatten, unflatten
from tailorfed.store.codec import decode_arrays, encode_arrays


def encode_tree(tree: Tree) -> bytes:
    tensors, layout = flatten(tree)
    return encode_arrays({str(number): tensor.numpy(force=True) for number, tensor in enumerate(tensors)}, layout)


def decode_tree(content: bytes, device: torch.device | str = "cpu") -> Tree:
    arrays, layout = decode_arrays(content)
    return unflatten([torch.tensor(arrays[str(number)], device=device) for number in range(len(arrays))], layout)
