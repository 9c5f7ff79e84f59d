"""Generic code asks a method, remedy or task what it can do, and never which one it is."""

import ast
import functools
import re
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import pytest

import tailorfed

SOURCE = Path(tailorfed.__file__).parent


@dataclass(frozen=True)
class Kind:
    home: str  # the package that defines and registers them
    abstract: tuple[str, ...]  # the base class, and subclasses that stand for a capability
    allowed: tuple[str, ...]  # the other files that may name one


KINDS = {
    "method": Kind(
        "methods/*",
        ("Method", "Augmentation", "Augmented"),
        (
            "experiment/planning/baselines.py",  # the choice of baselines
            "evaluate/selection.py",  # their labels in results
            "experiment/planning/method_list.py",  # the default methods
            "experiment/streams/defaults.py",  # the same two choices for a stream
            "experiment/settings/options.py",  # the values of --augment and --schedule
            "experiment/combinations.py",  # which tries each of those values on every method
            "diagnosis/advice.py",  # which methods to recommend
        ),
    ),
    "remedy": Kind("streams/remedies/*", ("Remedy", "TaskRemedy"), ()),
    "task": Kind(
        "tasks/*",
        ("Task", "Weighted", "Several"),
        (
            "data/scenarios.py",  # made-up data, which comes with its task
            "estimators/estimators.py",  # scikit-learn has a class for each
        ),
    ),
}
# Readers choose the default task from the target's values. They may give a built-in task, but never test for one.
INFER_THE_TASK = (
    "data/read/*",
    "data/named/*",
    "data/sites/*",
    "data/target_survey/*",
    "data/site_checks/*",
    "diagnosis/client/simulation.py",
)
MIGRATIONS = ("*/migration*.py", "*/format_1*.py")
# These names are ordinary words too. As strings they count only in an expression about a method, remedy or label.
ORDINARY_WORDS = {"auto", "local", "replay", "context", "count", "amount", "gamma"}


@functools.cache
def sources():
    return {path.relative_to(SOURCE).as_posix(): path.read_text("utf-8") for path in sorted(SOURCE.rglob("*.py"))}


@functools.cache
def tree_of(path):
    return ast.parse(sources()[path])


@functools.cache
def particulars(kind):
    """Returns the identifiers, and the strings, that stand for one of the kind."""
    at_home = [node for path in sources() if fnmatch(path, KINDS[kind].home) for node in tree_of(path).body]
    definitions = [node for node in at_home if isinstance(node, ast.ClassDef)]
    classes = set(KINDS[kind].abstract)
    while new := {node.name for node in definitions if classes & set(map(ast.unparse, node.bases))} - classes:
        classes |= new
    classes -= set(KINDS[kind].abstract)
    names = {name_of(node) for node in definitions if node.name in classes}
    made = [
        node for node in at_home if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call)
    ]
    instances = {assigned(node) for node in made if ast.unparse(node.value.func) in classes}
    return classes | instances, names


def assigned(node):
    return ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)


def name_of(definition):
    for line in definition.body:
        if isinstance(line, ast.Assign | ast.AnnAssign) and assigned(line) == "name":
            return line.value.value
    return definition.name.lower()


def mentions(tree, kind):
    identifiers, names = particulars(kind)
    for parent in ast.walk(tree):
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.alias) and node.name in identifiers:
                yield node.lineno, f"imports {node.name}"
            elif isinstance(node, ast.Attribute) and node.attr in identifiers:
                yield node.lineno, f"uses {node.attr}"
            elif isinstance(node, ast.Name) and node.id in identifiers and isinstance(parent, ast.Compare):
                yield node.lineno, f"tests for {node.id}"
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value in names:
                is_ordinary = node.value in ORDINARY_WORDS
                if not is_ordinary or re.search(rf"{kind}|label|\.name\b", ast.unparse(parent)):
                    yield node.lineno, f"names {node.value!r}"


def offences(kind, paths):
    identifiers, names = particulars(kind)
    words = [*identifiers, *(f"{quote}{name}{quote}" for name in names for quote in "'\"")]
    for path in paths:
        if any(word in sources()[path] for word in words):  # parsing every file would take seconds
            may_infer = kind == "task" and any(fnmatch(path, pattern) for pattern in INFER_THE_TASK)
            for line, what in mentions(tree_of(path), kind):
                if not (may_infer and what.startswith("imports")):
                    yield f"{path}:{line} {what}"


def generic_files(kind):
    # A method is not generic code: it declares which tasks its mathematics covers, and which remedy it needs.
    exempt = ["methods/*", KINDS[kind].home, *KINDS[kind].allowed, *MIGRATIONS]
    return [path for path in sources() if not any(fnmatch(path, pattern) for pattern in exempt)]


@pytest.mark.parametrize("kind", KINDS)
def test_generic_code_names_no_particular_one(kind):
    assert list(offences(kind, generic_files(kind))) == []


@pytest.mark.parametrize(("kind", "pattern"), [(kind, pattern) for kind in KINDS for pattern in KINDS[kind].allowed])
def test_every_exception_is_still_needed(kind, pattern):
    assert list(offences(kind, [path for path in sources() if fnmatch(path, pattern)]))


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("method", "from tailorfed.methods import HeurFedAMP"),
        ("method", "isinstance(method, tailorfed.methods.Auto)"),
        ("method", "method.name == 'local'"),
        ("method", "table = {'fedavg-ft': 1}"),
        ("remedy", "from tailorfed.streams.remedies.masks import PackNet"),
        ("task", "schema.task == 'regression'"),
        ("task", "task is REGRESSION"),
        ("task", "from tailorfed.tasks import CLASSIFICATION"),
    ],
)
def test_the_search_finds_each_way_of_naming_one(kind, code):
    assert list(mentions(ast.parse(code), kind))
