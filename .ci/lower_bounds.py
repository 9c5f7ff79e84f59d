"""Prints each requirement of pyproject.toml pinned to its lower bound, as a constraints file for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
groups = [project["dependencies"], *project["optional-dependencies"].values()]
pins = {requirement.replace(">=", "==") for group in groups for requirement in group if ">=" in requirement}
print("\n".join(sorted(pins)))
