"""What pyproject.toml declares is what the code needs."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = {name: own for name, own in PROJECT["optional-dependencies"].items() if name != "dev"}


def modules_of(requirements):
    def plain(name):
        return re.sub(r"[-_.]+", "-", name.partition(">=")[0]).lower()

    wanted = set(map(plain, requirements))
    return {module for module, owners in packages_distributions().items() if wanted & set(map(plain, owners))}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_every_library_that_is_imported_is_declared():
    imported = {name.partition(".")[0] for path in (ROOT / "src").rglob("*.py") for name in imports_of(path)}
    declared = modules_of([*PROJECT["dependencies"], *(own for extra in EXTRAS.values() for own in extra)])
    parts_of_declared = {"markupsafe", "pydantic_core", "starlette"}  # of Jinja, pydantic and FastAPI
    assert imported - declared - parts_of_declared - sys.stdlib_module_names == {"tailorfed"}


@pytest.mark.long
def test_the_network_extra_is_enough_for_secure_sums():
    others = {own for extra in EXTRAS.values() for own in extra} - set(EXTRAS["network"])
    absent = sorted(modules_of(others) - {"docs", "tests"})
    assert "tenseal" in absent
    program = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys({absent}))
        import tailorfed, tailorfed.network.coordinator.driver, tailorfed.network.member.joining
        data = tailorfed.load("digits", partition="iid", clients=3)
        options = dict(rounds=1, baselines=False, executor="reference", quiet=True)
        print(tailorfed.run(data, "fedavg", secure_sum=True, **options).best_method)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "fedavg"
