"""The `tailorfed` command. Its modules import the rest only once a command runs, so that help is quick."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys

from tailorfed.errors import InputError
from tailorfed.option_names import keeping_flags

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def main() -> None:
    # Searching the libraries' objects for garbage, as they load and again at exit, takes a quarter of a short command.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    from tailorfed.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no reason to stop
    try:
        with keeping_flags():
            app(prog_name="tailorfed")
    except InputError as error:
        _stop(getattr(error, "lines", [str(error)]), 2)  # a list of differences has several
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, MemoryError) as error:
        _stop([str(error) or "There is not enough memory."], 1)


def _stop(lines: list[str], status: int) -> None:
    print("Error:", "\n".join(_printable(line) for line in lines if line), file=sys.stderr)
    sys.exit(status)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
