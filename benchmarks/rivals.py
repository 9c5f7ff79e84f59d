"""Other simulators, each in an environment of its own so that none is a dependency of the product."""

from __future__ import annotations

import subprocess
import venv
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Rival:
    name: str
    requirements: tuple[str, ...]
    many_processes: bool = False

    @property
    def home(self) -> Path:
        return CHECKOUT / f".venv-{self.name}"

    @property
    def python(self) -> Path:
        return self.home / "bin" / "python"

    @property
    def script(self) -> Path:
        return Path(__file__).with_name(f"rival_{self.name}.py")

    @property
    def installed(self) -> bool:
        return (self.home / ".installed").exists()

    def install(self) -> bool:
        venv.create(self.home, with_pip=True, symlinks=True)
        torch = f"torch=={version('torch').partition('+')[0]}"  # every contestant gets the product's PyTorch
        for wanted in ([torch], [torch, *self.requirements]):
            if subprocess.run([self.python, "-m", "pip", "install", "--quiet", *wanted]).returncode:
                return False
        (self.home / ".installed").touch()
        return True


RIVALS = (
    Rival("pfl", ("pfl==0.6.0",)),
    Rival("flower", ("flwr[simulation]==1.42.0", "ray==2.55.1"), many_processes=True),
)
