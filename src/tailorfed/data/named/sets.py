"""Lists the named sets, and chooses the reader for each."""

from __future__ import annotations

from pathlib import Path

from tailorfed.data.examples import Examples
from tailorfed.data.named import cifar, cifar100, digits, hapt, idx, synthetic
from tailorfed.data.options import DataOptions

NAMES = ("digits", "synthetic", *idx.SETS, "cifar10", "cifar100", "hapt")
_CIFARS = {"cifar10": cifar, "cifar100": cifar100}
DEFAULT_PARTITION = "dirichlet:0.5"


def set_name(text: str) -> str | None:
    """Returns `text` as the name of a set, or None if it is not one."""
    name = text.strip().casefold()
    return name if name in NAMES or name.startswith("synthetic:") else None


def set_held_by(folder: Path) -> str | None:
    """Returns the set that a folder is named after, if it has that set's files."""
    name = folder.name.casefold()
    if name in hapt.FOLDER_NAMES and hapt.copy_in(folder):
        return "hapt"
    if name in _CIFARS:
        return name if _CIFARS[name].is_in(folder) else None
    return name if name in idx.SETS and idx.files_in(folder) else None


def read_named(name: str, options: DataOptions) -> Examples:
    if name.startswith("synthetic"):
        return synthetic.generate(name, options.clients or synthetic.DEFAULT_CLIENTS, options.partition_seed)
    if name == "digits":
        return digits.read().as_examples(name)
    if name == "hapt":
        return hapt.read(options)
    if name in _CIFARS:
        return _CIFARS[name].read(options.data_dir).as_examples(name)
    return idx.read(name, options.data_dir).as_examples(name)
