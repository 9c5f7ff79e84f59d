"""Finding the user's own code by a name such as `my_models:make`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from tailorfed.errors import InputError, did_you_mean

IN_MEMORY = "in memory: "  # stored in place of a name, for code that only the program that made it has


def import_named(name: str) -> Any:
    """The object `attribute` of `module:attribute` or `path/file.py:attribute`. The current folder is searched too."""
    place, _, attribute = name.rpartition(":")
    if place.partition(".")[0] in sys.stdlib_module_names and not place.endswith(".py"):
        raise InputError(f"{name!r} is in Python's standard library. Name a module of your own, or rename yours.")
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise InputError(f"There is no file {place!r} to take {attribute!r} from.")
    folder = str(Path(place).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        importlib.invalidate_caches()
        module = _import_file(Path(place).resolve()) if is_file else importlib.import_module(place)
    except Exception as error:
        raise InputError(
            f"{place!r} cannot be imported for {name!r}: {type(error).__name__}: {error}. "
            f"Run from the folder that holds it, or give its path, as in path/to/file.py:{attribute}."
        ) from error
    if not hasattr(module, attribute):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise InputError(f"{place!r} has nothing called {attribute!r}. {did_you_mean(attribute, public)}")
    return getattr(module, attribute)


def _import_file(path: Path) -> Any:
    name = f"{path.stem}@{path.parent}".replace(".", "_")  # two files of one name stay apart
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def name_for_import(thing: Any) -> str:
    """What `import_named` would take to find a class or function again, or else a name that starts with IN_MEMORY."""
    module, name = sys.modules.get(getattr(thing, "__module__", "")), getattr(thing, "__qualname__", "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not thing:
        return IN_MEMORY + getattr(thing, "__name__", type(thing).__name__)
    file = getattr(module, "__file__", None)
    # A loose file is found only from its own folder, so it is named by its path.
    return f"{file}:{name}" if file and not module.__package__ else f"{module.__name__}:{name}"


def anchored(name: str) -> str:
    """The same `module:attribute`, so spelled that it is found from any folder."""
    place, _, attribute = name.rpartition(":")
    file = Path(place if place.endswith(".py") else f"{place}.py")
    return f"{file.resolve()}:{attribute}" if file.is_file() else name
