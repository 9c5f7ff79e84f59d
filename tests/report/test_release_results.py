"""Every kind of results.json that the first release wrote opens whole, and can be shown."""

import gzip
import io
import json
from pathlib import Path

import pytest
from rich.console import Console

from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.results.table import results_table
from tailorfed.evaluate.stream_results import StreamResults
from tailorfed.report.page import render_report
from tailorfed.report.stream_page import render_stream
from tailorfed.report.stream_words import summary
from tailorfed.report.terminal import print_summary

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = json.loads(gzip.decompress((FIXTURES / "results-format-1" / "results.json.gz").read_bytes()))
for path in sorted(FIXTURES.rglob("results.json")):
    STORED[path.parent.relative_to(FIXTURES).as_posix()] = json.loads(path.read_text("utf-8"))


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("name", STORED)
def test_results_of_the_first_release_lose_nothing_and_are_shown(name):
    stored = STORED[name]
    if "stream" in stored:
        results = StreamResults.model_validate(stored)
        assert results.as_json() == stored
        page = render_stream(results)
        printed = summary(results)
    else:
        results = Results.model_validate(stored)
        assert without_nulls(results.stored()) == without_nulls(stored)
        assert len(results_table(results)) == len(stored["ranking"]) * len(stored["data"]["clients"])
        page = render_report(results, {})
        console = Console(file=io.StringIO(), width=200)
        print_summary(results, console)
        printed = console.file.getvalue()
    for label in stored["methods"]:
        assert label in page and label in printed
