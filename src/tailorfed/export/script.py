"""The text of predict.py: `standalone.command.main` and every definition that it reaches, in one file.

Copying the definitions keeps the script's rules for words, numbers, dates and images the same as the package's.
"""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import re

_ENTRY = "tailorfed.export.standalone.command"


class _Source:
    """A module's top level: what it defines, and what it imports."""

    def __init__(self, module: str) -> None:
        text = inspect.getsource(importlib.import_module(module))
        tree = ast.parse(text)
        self.docstring = ast.get_docstring(tree)
        self._lines = text.split("\n")
        self.definitions: dict[str, ast.stmt] = {}
        self.borrowed: dict[str, str] = {}  # name: the module of this package that has it
        self.imports: dict[str, str] = {}  # name: the statement that brings it from elsewhere
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                self.definitions[node.name] = node
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.definitions |= {name.id: node for name in _names(target)}
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    self.imports[alias.asname or alias.name.split(".")[0]] = f"import {ast.unparse(alias)}"
            elif isinstance(node, ast.ImportFrom) and node.module:
                for alias in node.names:
                    if node.module.startswith("tailorfed"):
                        self.borrowed[alias.name] = node.module
                    else:
                        self.imports[alias.asname or alias.name] = f"from {node.module} import {ast.unparse(alias)}"

    def text_of(self, node: ast.stmt) -> str:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return "\n".join(self._lines[first - 1 : node.end_lineno])


def _names(node: ast.AST) -> list[ast.Name]:
    return [part for part in ast.walk(node) if isinstance(part, ast.Name)]


def _used_names(node: ast.stmt) -> list[str]:
    """Without the node's own variables."""
    own = {name.id for name in _names(node) if isinstance(name.ctx, ast.Store)}
    return [name.id for name in _names(node) if name.id not in own]


@functools.cache
def predict_script() -> str:
    source_of = functools.cache(_Source)
    imports: set[str] = set()
    seen: set[ast.stmt] = set()
    ordered: list[tuple[str, ast.stmt]] = []  # each after those that it uses

    def gather(module: str, name: str) -> None:
        source = source_of(module)
        if name in source.borrowed:
            gather(source.borrowed[name], name)
        elif name in source.imports:
            imports.add(source.imports[name])
        elif (node := source.definitions.get(name)) and node not in seen:
            seen.add(node)
            for used in _used_names(node):
                gather(module, used)
            ordered.append((module, node))

    gather(_ENTRY, "main")
    first_in: dict[str, str] = {}
    renamed: list[tuple[str, str]] = []  # private names that two modules both define
    for module, node in ordered:
        for name, definition in source_of(module).definitions.items():
            if definition is node and first_in.setdefault(name, module) != module:
                renamed.append((module, name))

    def text_of(module: str, node: ast.stmt) -> str:
        text = source_of(module).text_of(node)
        for name in (name for home, name in renamed if home == module):
            suffix = module.rpartition(".")[2]
            text = re.sub(rf"(?<![\w.]){name}\b", f"{name}_{suffix.upper() if name.isupper() else suffix}", text)
        return text

    header = [f'"""{source_of(_ENTRY).docstring}\n"""\n', "from __future__ import annotations\n"]
    header += sorted(imports, key=lambda line: (line.startswith("from"), line))
    ending = 'if __name__ == "__main__":\n    raise SystemExit(main())\n'
    return "\n\n\n".join(["\n".join(header), *(text_of(*entry) for entry in ordered), ending])
