import json
import shutil
from pathlib import Path

import pytest

from tailorfed.evaluate.results.model import Results

FIXTURES = Path(__file__).parents[1] / "fixtures"
OF_RUNS = [path for path in sorted(FIXTURES.rglob("results.json")) if "stream" not in json.loads(path.read_text())]


def assert_holds(written, stored, place=""):
    """A client's entry may have gained fields, which are then empty."""
    if isinstance(stored, dict):
        assert all(written[key] is None for key in written.keys() - stored.keys()), place
        for key in stored:
            assert_holds(written[key], stored[key], f"{place}/{key}")
    elif isinstance(stored, list):
        for ours, theirs in zip(written, stored, strict=True):
            assert_holds(ours, theirs, place)
    else:
        assert written == stored, place


@pytest.mark.parametrize("path", OF_RUNS, ids=lambda path: str(path.parent.relative_to(FIXTURES)))
def test_stored_results_open_whole(path):
    stored = json.loads(path.read_text())
    stored["from a later version"] = {"kept": [1]}
    assert_holds(Results.model_validate(stored).stored(), stored)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"ranking": ["nobody"]}, "ranking"), ({"seeds": "many"}, "seeds"), ({"metric": "m"}, "metric")],
)
def test_damaged_results_are_named_as_such(cli, change, named):
    results = Path(shutil.copytree(FIXTURES / "run-format-1", "run")) / "results.json"
    results.write_text(json.dumps(json.loads(results.read_text()) | change))
    done = cli("report", "run")
    assert done.returncode == 2 and "is damaged" in done.stderr and named in done.stderr
