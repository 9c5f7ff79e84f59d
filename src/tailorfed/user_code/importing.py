"""Finding the user's own code by a name such as `my_models:make`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import shlex
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from tailorfed.errors import InputError, did_you_mean
from tailorfed.user_code.trust import is_reading_a_folder, is_trusted, trust

IN_MEMORY = "in memory: "  # stored in place of a name, for code that only the program that made it has


def import_named(name: str) -> Any:
    """Returns the object that `module:attribute` or `path/file.py:attribute` names.

    The current folder is searched too. A name from the user becomes trusted on this machine. One from a run folder must
    be trusted already.
    """
    place, _, attribute = name.rpartition(":")
    if place.partition(".")[0] in sys.stdlib_module_names and not place.endswith(".py"):
        raise InputError(f"{name!r} is in Python's standard library. Name a module of your own, or rename yours.")
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise InputError(f"There is no file {place!r} to take {attribute!r} from.")
    importlib.invalidate_caches()
    if is_reading_a_folder():
        check_trusted(name)
    else:
        trust_named(name)
    folder = str(Path(place).resolve().parent if is_file else Path.cwd())
    # The current folder may be the run folder, whose files must not stand in for what other code imports.
    may_search = is_file or not is_reading_a_folder() or (_locate(name) and not _installed(place))
    if may_search and folder not in sys.path:
        sys.path.append(folder)
    try:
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


def trust_named(name: str) -> bool:
    """Trusts the code of this name, without running it. Returns whether it was found and the trust saved."""
    location = _locate(name)
    return location is not None and trust(location)


def check_trusted(name: str) -> None:
    """Refuses a name that leads to code which the user has not named on this machine."""
    location = _locate(name)
    if location is not None and not is_trusted(location):
        raise InputError(
            f"The run folder names code that you have not used on this machine: {location}. Nothing of it has run. "
            f"If you know that code, allow it with: tailorfed trust {shlex.quote(name)}"
        )


def _locate(name: str) -> str | None:
    """Returns the name with the file that it leads to, so that trust never passes to a namesake, or else None."""
    place, _, attribute = name.rpartition(":")
    if place.endswith(".py"):
        return f"{Path(place).resolve()}:{attribute}" if os.path.isfile(place) else None  # noqa: PTH113 - never raises
    top = place.partition(".")[0]
    if not top:
        return None
    found = _installed(place) or PathFinder.find_spec(top, [str(Path.cwd())])
    if found is None and top not in sys.modules:
        return None
    if found is None or not (found.has_location or found.submodule_search_locations):
        return f"{name} (without a file)"
    if found.submodule_search_locations:
        return f"{name} in {', '.join(sorted({str(Path(one).resolve()) for one in found.submodule_search_locations}))}"
    return f"{Path(found.origin or '').resolve()}{place.removeprefix(top)}:{attribute}"


def _installed(module: str) -> ModuleSpec | None:
    """Returns where Python finds the outermost package. Asking for an inner one would run that package."""
    try:
        return importlib.util.find_spec(module.partition(".")[0])
    except ValueError:  # a module that a program has made itself
        return None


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
    """Returns the name by which `import_named` finds a class or function, or else one that starts with IN_MEMORY.

    The user's program has run that code already, so the name becomes trusted.
    """
    module = sys.modules.get(getattr(thing, "__module__", ""))
    name = getattr(thing, "__qualname__", "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not thing:
        return IN_MEMORY + getattr(thing, "__name__", type(thing).__name__)
    file = getattr(module, "__file__", None)
    # A loose file is found only from its own folder, so it is named by its path.
    full_name = f"{file}:{name}" if file and not module.__package__ else f"{module.__name__}:{name}"
    trust_named(full_name)
    return full_name


def anchored(name: str) -> str:
    """Returns the same `module:attribute`, spelled so that it is found from any folder."""
    place, _, attribute = name.rpartition(":")
    file = Path(place if place.endswith(".py") else f"{place}.py")
    return f"{file.resolve()}:{attribute}" if file.is_file() else name
