"""The summary that a run prints. Everything is `Text`, so that no name from the data is read as markup."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from tailorfed.evaluate.selection import ALONE, RELATIVE_RANKING
from tailorfed.report import stream_words
from tailorfed.report.headline import no_better_than_naive
from tailorfed.report.sections.costs import cost_rows
from tailorfed.report.sections.protection import protections
from tailorfed.report.sections.search import Search, searches
from tailorfed.report.sections.trials import Trial, attack_trials, new_client_trial
from tailorfed.report.verdict import verdict_sentences
from tailorfed.report.wording import (
    MISSING,
    VERDICT_WORDS,
    Audience,
    Units,
    chance,
    client_verdict,
    counted,
    featured_method,
    gaining_and_losing,
    has_client_figures,
    one_line,
    p_value,
    traffic,
    visible,
)

MOST_CLIENTS = 20
EXTREMES = 5
GAP = "  "
NAME_WIDTHS = (12, 40)
STYLES = {"better": "blue", "likely": "blue", "worse": "dark_orange3", "unlikely": "dark_orange3"}

Cell = str | Text


def print_summary(results: dict[str, Any], console: Console) -> None:
    """Notes on the data are left to the caller. Warnings are repeated here, beside the figures that they qualify."""
    if "stream" in results:
        console.print(Text(stream_words.summary(results)), soft_wrap=True)
        return
    units = Units.of(results)
    featured = featured_method(results)
    if featured is not None:
        _print_methods(results, units, console)
        for search in searches(results):
            _print_search(search, Audience.of(results), console)
        if costs := cost_rows(results):
            _print_costs(costs, console)
        for trial in filter(None, [new_client_trial(results), *attack_trials(results)]):
            _print_trial(trial, units, console)
        if len(results["seeds"]) > 1:
            _print_repeats(results, units, console)
        if not Audience.of(results).member and has_client_figures(results, featured):
            _print_clients(results, featured, units, console)
    console.print()
    for name, words in protections(results.get("protection", {})):
        console.print(Text(f"{name}. {words}"))
    if results.get("protection", {}).get("outside"):
        console.print(Text("The report lists what is not covered."))
    for name, method in results["methods"].items():
        if method["status"] != "ok":
            console.print(Text(visible(f"{name} failed. {one_line(method['error'])}"), "red"))
    for warning in results["warnings"]:
        console.print(Text(visible(f"Warning: {one_line(warning)}"), "yellow"))
    headline, *others = map(visible, verdict_sentences(results))
    console.print(Text(" ").join([Text(headline, "bold"), *map(Text, others)]))


def _print_methods(results: dict[str, Any], units: Units, console: Console) -> None:
    order = "ranked on validation" if results["selected_on"] else "not ranked (no validation rows)"
    direction = "higher" if results["higher_is_better"] else "lower"
    audience = Audience.of(results)
    mean = f"{audience.noun}\nmean"
    rows = []
    for name in results["ranking"]:
        method = results["methods"][name]
        gain = method["gain"]
        shown = visible(name) + "*" * method.get("needs_pooled", False)
        row: dict[str, Cell] = {"method": Text(shown, "bold" if name == results["best_method"] else "")}
        if results["selected_on"]:
            row["val"] = units.score(method["val"]["pooled"])
        row["test"] = units.score(method["test"]["pooled"])
        if not audience.member:
            row[mean] = units.score(method["test"]["mean"])
            row["worst\ntenth"] = units.score(method["test"]["worst_tenth"])
        if ALONE in results["ranking"]:
            row["gain over\nalone"] = (
                Text(units.gain(gain["pooled"]), STYLES.get(gain["verdict"], "")) if gain else MISSING
            )
            if audience.member:
                row["95% interval"] = units.interval(gain and gain["interval"])
                row["verdict"] = _verdict_cell(next(iter(method["clients"].values()))) if gain else MISSING
            else:
                counts = [f"{count:,}" for count in gaining_and_losing(gain)] if gain else [MISSING] * 2
                row["likely\nto gain"], row["likely\nto lose"] = counts
        row["your\ntraffic" if audience.member else "sent"] = traffic(method)
        rows.append(row)
    if (naive := results.get("naive")) and naive["test"]["pooled"] is not None:
        row = dict.fromkeys(rows[0], "") | {"method": Text("naive answer", "dim")}
        row["test"] = units.score(naive["test"]["pooled"])
        rows.append(row)
    title = f"{'Your models' if audience.member else 'Methods'}, {order}: {units.label}, {direction} is better"
    _print_table(console, title, rows, spare=(mean, "worst\ntenth", "val"))
    if RELATIVE_RANKING in results["notes"]:
        console.print(Text(RELATIVE_RANKING))
    if useless := no_better_than_naive(results):
        console.print(Text(visible(f"No better than the naive answer: {', '.join(useless)}.")))
    if any(results["methods"][name].get("needs_pooled") for name in results["ranking"]):
        console.print(Text("* A reference, which needs pooled data. It is listed after the federated methods.", "dim"))


def _print_search(search: Search, audience: Audience, console: Console) -> None:
    rows = []
    for own in search.candidates:
        row: dict[str, Cell] = {"candidate": own["name"]}
        row |= {"held-out\nerror": own["error"]} if search.has_errors else {}
        if own["share"] is not None:
            row["your\nshare" if audience.member else "mean\nshare"] = f"{own['share']:.0%}"
        rows.append(row | {"best\nround": str(own["round"])})
    _print_table(console, f"What {visible(search.method)} tried", rows, spare=("best\nround",))
    console.print(Text(visible(" ".join(search.sentences)), "dim"))


def _verdict_cell(entry: dict[str, Any]) -> Text:
    verdict = client_verdict(entry)
    return Text(VERDICT_WORDS[verdict], STYLES.get(verdict, "dim"))


def _print_costs(costs: list[dict[str, str]], console: Console) -> None:
    headings = {
        "schedule": "schedule",
        "time": "time",
        "devices": "devices'\ntraffic",
        "cloud": "cloud's\ntraffic",
        "missed": "replies not\ncounted",
    }
    rows: list[dict[str, Cell]] = [
        {"method": visible(row["name"]), **{text: row[key] for key, text in headings.items()}} for row in costs
    ]
    _print_table(console, "On the simulated devices", rows, spare=("schedule", headings["missed"]))


def _print_trial(trial: Trial, units: Units, console: Console) -> None:
    rows = []
    for name, scores in trial.scores.items():
        row: dict[str, Cell] = {"method": visible(name)}
        for heading, score, own in zip(trial.headings, scores, trial.verdicts[name], strict=True):
            row[heading] = Text(units.score(score), STYLES.get(own or "", ""))
        if name in trial.intervals:
            row[f"95% interval\nat {trial.headings[-1]}"] = units.score_interval(trial.intervals[name][-1])
        rows.append(row)
    _print_table(console, f"{trial.title}: test {units.label}", rows, spare=trial.headings[-2:0:-1])


def _print_repeats(results: dict[str, Any], units: Units, console: Console) -> None:
    rows = []
    for name in results["ranking"]:
        repeats = results["methods"][name]["repeats"]
        row: dict[str, Cell] = {
            "method": visible(name),
            "mean": units.score(repeats["test"]["mean"]),
            "std": units.number(repeats["test"]["std"]),
        }
        for key, heading in (("against_local", "alone"), ("against_best", "best")):
            test = repeats[key]
            row[f"against\n{heading}"] = (
                Text(units.gain(test["gain"]), STYLES.get(test["verdict"], "")) if test else MISSING
            )
            row[f"p\n{heading}"] = p_value(test) if test else MISSING
        rows.append(row)
    title = f"Test {units.label} over {counted(len(results['seeds']), 'repeat')} (p below 0.05 is beyond the noise)"
    _print_table(console, title, rows, spare=("p\nbest", "against\nbest"))


def _print_clients(results: dict[str, Any], name: str, units: Units, console: Console) -> None:
    method = results["methods"][name]
    clients = method["clients"]
    compared = method["gain"] is not None
    sign = 1 if compared or results["higher_is_better"] else -1
    key = "gain" if compared else "test"
    if any(entry.get("chance_of_gain") is not None for entry in clients.values()):
        key = "chance_of_gain"
    shown = sorted(clients, key=lambda client: (clients[client][key] is None, -sign * (clients[client][key] or 0)))
    noun = Audience.of(results).noun
    title = f"Each {noun} with {name}"
    if len(shown) > MOST_CLIENTS:
        # The wildest figures come from clients with a row or two, and say nothing.
        shown = [client for client in shown if clients[client]["interval" if compared else "test"] is not None] or shown
        shown = shown if len(shown) <= 2 * EXTREMES else shown[:EXTREMES] + shown[-EXTREMES:]
        title = f"The extremes of {counted(len(clients), noun)} with {name}"
    if compared:
        title += f": gain in {units.gain_unit}, + is better"
    rows = []
    for client in shown:
        entry = clients[client]
        row: dict[str, Cell] = {noun: visible(client)}
        if entry["n_test"] is not None:
            row["test rows"] = f"{entry['n_test']:,}"
        if compared:
            row["alone"] = units.score(results["methods"][ALONE]["clients"][client]["test"])
        row["test"] = units.score(entry["test"])
        if compared:
            row["gain"] = units.gain(entry["gain"])
            row["95% interval"] = units.interval(entry["interval"])
            row["verdict"] = _verdict_cell(entry)
            if "chance_of_gain" in entry:
                row["chance\nof gain"] = chance(entry["chance_of_gain"])
        rows.append(row)
    _print_table(console, title, rows, spare=("test rows", "alone", "test"))


def _print_table(console: Console, title: str, rows: list[dict[str, Cell]], spare: Sequence[str]) -> None:
    """Names first, then figures. To fit, it shortens names and then drops `spare` columns; it never cuts a figure."""
    cells = [{key: Text(cell) if isinstance(cell, str) else cell for key, cell in row.items()} for row in rows]
    widths = {key: max(*map(cell_len, key.split("\n")), *(row[key].cell_len for row in cells)) for key in rows[0]}
    names = next(iter(widths))
    name_width = widths.pop(names)

    def room() -> int:
        return console.width - sum(width + len(GAP) for width in widths.values())

    for key in spare:
        if room() < min(name_width, NAME_WIDTHS[0]):
            widths.pop(key, None)
    name_width = min(name_width, max(room(), NAME_WIDTHS[0]), NAME_WIDTHS[1])

    def line(row: dict[str, Text], style: str = "") -> Text:
        name = Text(_fitted(row[names].plain, name_width), row[names].style)
        figures = [Text(" " * (width - row[key].cell_len)) + row[key] for key, width in widths.items()]
        return Text(GAP, style).join([name, *figures])

    console.print()
    console.print(Text(visible(title), "bold"))
    if any("\n" in key for key in widths):
        console.print(line({key: Text(key.rpartition("\n")[0]) for key in rows[0]}, "dim"), soft_wrap=True)
    console.print(line({key: Text(key.rpartition("\n")[2]) for key in rows[0]}, "dim"), soft_wrap=True)
    for row in cells:
        console.print(line(row), soft_wrap=True)


def _fitted(name: str, width: int) -> str:
    """Cut in the middle, because names often differ only at their ends."""
    if cell_len(name) > width:
        tail = set_cell_size(name[::-1], (width - 2) // 2)[::-1]
        name = set_cell_size(name, width - 2 - cell_len(tail)) + ".." + tail
    return set_cell_size(name, width)
