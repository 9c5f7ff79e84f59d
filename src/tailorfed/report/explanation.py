"""An explanation in words, tables and a chart."""

from __future__ import annotations

import math
from typing import Any

from tailorfed.data.phrases import counted, listed
from tailorfed.evaluate.explanation.model import Departure, Explained, Ratio, Ratios
from tailorfed.report.blocks import Block, Heading, Table, as_html, as_text
from tailorfed.report.charts import ACCENT, GREY, STANDALONE, Figure, axis, figure, named_axis
from tailorfed.report.wording import MISSING

MOST_COLUMNS = 30
_CHARTED_COLUMNS = 20


def explanation_text(explained: Explained) -> str:
    return as_text(_blocks(explained))


def explanation_html(explained: Explained) -> str:
    return as_html(_blocks(explained))


def _blocks(explained: Explained) -> list[Block]:
    whose = "all clients' models" if explained.client is None else f"the model of {explained.client!r}"
    blocks: list[Block] = [Heading(f"What {explained.method} goes by: {whose}"), *importance_blocks(explained)]
    if explained.shared:
        blocks += [Heading("How it differs from the shared model"), departure_sentences(explained, explained.shared)]
    elif explained.client is not None:
        blocks.append("No method of this run shares a whole model, so there is none to compare it with.")
    for ratios in explained.ratios:
        blocks += ratio_blocks(ratios, explained)
    if not explained.ratios:
        blocks.append("For ratios or slopes with intervals, train a linear model.")
    return blocks


def _if_different(explained: Explained) -> Departure | None:
    return explained.shared if explained.shared and explained.shared.typical_difference else None


def importance_blocks(explained: Explained) -> list[Block]:
    """Returns the table of the columns, and what its figures mean."""
    shared = _if_different(explained)
    header = ["column", "importance", "change", *(["in the shared model", "difference"] if shared else [])]
    rows = []
    for column, share in list(explained.importance.items())[:MOST_COLUMNS]:
        row = [column, f"{share:.1%}", _figure(explained.change[column])]
        if shared:
            row += [f"{shared.importance[column]:.1%}", _figure(shared.change_difference[column])]
        rows.append(row)
    words = (
        f"The change is how far {explained.predicted} typically moves when the column takes another row's value, among "
        f"{counted(explained.people, 'person', 'people')}. The importance is the column's share of the squared changes."
    )
    if shared:
        words += " The difference is how far the two models disagree on that move."
    if (more := len(explained.importance) - len(rows)) > 0:
        words += f" The table leaves out {counted(more, 'column')} that matter less."
    return [Table(header, rows), f"{words} These describe the model, and not causes."]


def departure_sentences(explained: Explained, shared: Departure) -> str:
    if not shared.typical_difference:
        return f"It is the shared model of {shared.method}."
    words = (
        f"On this client's rows, {explained.predicted} typically differs by {_figure(shared.typical_difference)} from "
        f"that of the shared model of {shared.method}"
    )
    if shared.mean_difference is not None:
        direction = "higher" if shared.mean_difference > 0 else "lower"
        words += f", and is {_figure(abs(shared.mean_difference))} {direction} on average"
    largest = max(shared.change_difference.values())
    most = [column for column, difference in shared.change_difference.items() if difference > largest / 2][:3]
    return f"{words}." + (f" The two differ most in how they use {listed(most)}." if most else "")


def ratio_blocks(ratios: Ratios, explained: Explained) -> list[Block]:
    """Returns the heading, the table and the meaning of one outcome's ratios."""
    trained = {"model": "trained model" if explained.client else "mean model"}
    if _if_different(explained):
        trained["shared"] = "shared model"
    trained = {
        key: name for key, name in trained.items() if any(getattr(term, key) is not None for term in ratios.terms)
    }

    def cells(term: Ratio) -> list[str]:
        figures = [term.estimate, *(term.interval or (None, None)), *(getattr(term, key) for key in trained)]
        is_slight = ratios.no_effect and all(abs(one - ratios.no_effect) < 0.2 for one in figures if one is not None)
        estimate, low, high, *in_models = (_figure(one, 3 if is_slight else None) for one in figures)
        return [term.column, term.comparison, estimate, f"{low} to {high}" if term.interval else MISSING, *in_models]

    header = ["column", "comparison", ratios.name, "95% interval", *trained.values()]
    rows = "this client's rows" if explained.client else "all rows, in which each client keeps its own level"
    words = f"Each {ratios.name} holds the other columns equal, and is from a linear model that is fitted to {rows}."
    if ratios.no_estimates:
        words = f"There are no estimates from the rows, because {ratios.no_estimates}."
    elif any(term.estimate is None for term in ratios.terms):
        words += " A dash stands where too few people bear on it, or where other columns say the same."
    if trained:
        words += " Training draws a model towards the other clients' and towards no effect, so its own figures differ."
    heading = Heading(f"Each column's {ratios.name} for {ratios.outcome}")
    return [heading, Table(header, list(map(cells, ratios.terms)), names=2), words]


def _figure(value: float | None, decimals: int | None = None) -> str:
    """Writes three digits, or so many decimals."""
    if value is None:
        return MISSING
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.3g}"
    return f"{value:,.{decimals or max(2 - math.floor(math.log10(abs(value))), 0)}f}"


def importance_figure(explained: Explained) -> Figure:
    """Returns bars of the most important columns."""
    columns = list(explained.importance)[:_CHARTED_COLUMNS]

    def bars(name: str, shares: dict[str, float], colour: str) -> dict[str, Any]:
        places = {"x": [shares[column] for column in columns], "y": list(range(len(columns)))}
        return {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "marker": {"color": colour},
            "hoverinfo": "x",
            **places,
        }

    traces = [bars("own model", explained.importance, ACCENT)]
    if shared := _if_different(explained):
        traces.append(bars("shared model", shared.importance, GREY))
    height = 90 + len(columns) * (12 + 10 * len(traces))
    xaxis = axis("importance", tickformat=".0%")
    return figure(traces, height, xaxis, named_axis(columns, downward=True), showlegend=len(traces) > 1, **STANDALONE)
