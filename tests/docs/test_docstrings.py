"""Runs the `>>>` examples in the docstrings of the package, one test for each module that has any."""

import doctest
import importlib
from pathlib import Path

import pytest

import tailorfed

SOURCE = Path(tailorfed.__file__).parent
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def modules_with_examples():
    for path in sorted(SOURCE.rglob("*.py")):
        if ">>> " in path.read_text(encoding="utf-8"):
            parts = path.relative_to(SOURCE.parent).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(importlib.import_module(name), optionflags=FLAGS, report=False, verbose=False)
    assert outcome.attempted > 0, "doctest does not find this module's examples"
    assert outcome.failed == 0
