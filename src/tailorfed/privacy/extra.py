"""The libraries that the protections need."""

from __future__ import annotations

from importlib.util import find_spec

from tailorfed.core.planning.protection import Protection
from tailorfed.errors import InputError

_MODULES = {
    "--secure-sum": ("cryptography",),
    "--encrypt": ("cryptography", "tenseal"),
    "--dp-epsilon": ("cryptography", "dp_accounting"),
}


def check_installed(protection: Protection) -> None:
    """Raises `InputError` if a library that the protection needs is missing."""
    options = [f"--{protection.hiding}"] if protection.hiding else []
    if protection.budget:
        options.append("--dp-epsilon")
    for option in options:
        if not all(map(find_spec, _MODULES[option])):
            raise InputError(f'{option} needs the privacy extra. Run: pip install "tailorfed[privacy]"')
