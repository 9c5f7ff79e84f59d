import io
from dataclasses import replace

import pytest
from evaluate.as_json import build_results, print_summary, verdict
from evaluate.examples import HOSTILE, make_repeat, make_results
from rich.cells import cell_len
from rich.console import Console


def printed(results, width=80):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    print_summary(results, console)
    return console.file.getvalue()


def row(text, name):
    return next(line.split() for line in text.splitlines() if line.startswith(f"{name} "))


def test_methods_clients_failures_and_verdict():
    results = make_results(pulls={"local": 0, "ditto": 15, "mocha": None})
    text, ditto = printed(results), results["methods"]["ditto"]
    scores = ditto["val"]["pooled"], *ditto["metrics"]["accuracy"].values()
    assert row(text, "ditto")[1:5] == [f"{score:.1%}" for score in scores]
    assert row(text, "naive")[2] == f"{results['naive']['test']['pooled']:.1%}"
    assert row(text, "ditto")[-2:] == ["3.84", "kB"]
    for name, client in ditto["clients"].items():
        low, high = (f"{100 * end:+.1f}" for end in client["interval"])
        assert row(text, name)[3] == f"{client['test']:.1%}"
        assert row(text, name)[5:8] == [low, "to", high]
        assert int(row(text, name)[-1].strip("<>%")) == pytest.approx(100 * client["chance_of_gain"], abs=1)
    assert "mocha failed. The loss was not finite in round 3." in text
    assert " ".join(text.split()).endswith(verdict(results))


def test_of_many_clients_the_extremes_are_shown():
    results = make_results(clients=200, classes=0, pulls={"local": 0, "ditto": 15})
    clients = results["methods"]["ditto"]["clients"]
    ranked = sorted(clients, key=lambda name: -clients[name]["chance_of_gain"])
    shown = [line.split()[0] for line in printed(results).splitlines() if line.startswith("site-")]
    assert shown == ranked[:5] + ranked[-5:]


@pytest.mark.parametrize("scale", [1e-9, 0.002, 8, 3e6, 1e12])
def test_it_fits_80_columns_without_cutting_a_figure(scale):
    repeats = [make_repeat(clients=HOSTILE, classes=0, seed=s, pulls={"local": 0, "m" * 50: 15}) for s in range(2)]
    schema = repeats[0].federation.schema.model_copy(update={"target_scale": scale})
    results = build_results([replace(r, federation=replace(r.federation, schema=schema)) for r in repeats], "rmse", {})
    narrow = printed(results)
    assert max(map(cell_len, narrow.splitlines())) <= 80
    assert row(narrow, "007")[-6:] == row(printed(results, 200), "007")[-6:]


def test_names_are_neither_markup_nor_escapes():
    text = printed(make_results(clients=HOSTILE), 200)
    assert "[red]a[/blue]:smile:" in text and r"\x1b[2Jb\u202e" in text
    assert "\x1b" not in text and "\u202e" not in text
    assert "long one" in text and "long two" in text
