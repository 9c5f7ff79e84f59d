"""A setting with a default and exceptions for some devices, as one text that fits `--set` and TOML."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tailorfed.errors import InputError, did_you_mean


@dataclass(frozen=True)
class PerDevice:
    """A setting such as "usual; alice:other; watch-*:third". A device's name wins, then the first pattern that fits."""

    setting: str
    usual: str
    exceptions: dict[str, str]

    @property
    def values(self) -> list[str]:
        return [self.usual, *self.exceptions.values()]

    def of(self, client: str) -> str:
        if client in self.exceptions:
            return self.exceptions[client]
        return next((value for name, value in self.exceptions.items() if fnmatchcase(client, name)), self.usual)

    def check_names(self, clients: Sequence[str]) -> None:
        """Raises `InputError` if an exception fits none of the clients."""
        for name in self.exceptions:
            if name not in clients and not any(fnmatchcase(client, name) for client in clients):
                raise InputError(f"{self.setting} names {name!r}, which is no client. {did_you_mean(name, clients)}")


@functools.lru_cache(maxsize=256)
def per_device(setting: str, text: str, default: str) -> PerDevice:
    """Parses the text of a setting. `default` is the usual value if the text has only exceptions."""
    usual = None
    exceptions = {}
    for entry in text.split(";"):
        name, colon, value = (part.strip() for part in entry.rpartition(":"))
        if not value or (colon and not name) or name in exceptions or (not colon and usual is not None):
            raise InputError(
                f"{setting} cannot be {text!r}. Give one usual value and each exception once, with semicolons "
                f"between them, as in '{default}; NAME:VALUE'."
            )
        if colon:
            exceptions[name] = value
        else:
            usual = value
    return PerDevice(setting, usual or default, exceptions)
