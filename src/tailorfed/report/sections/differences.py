"""Figures of how the clients' training rows differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.results.differences import ClientSummary, LabelShares, SizeRange, TargetSpread
from tailorfed.evaluate.results.model import Results
from tailorfed.report.charts import (
    ACCENT,
    GREY,
    INK,
    MOST_NAMED,
    SHADES,
    Figure,
    Panel,
    axis,
    figure,
    label,
    named_axis,
    shade_bar,
)

Clients = dict[str, ClientSummary]
ClassShares = dict[str, list[float | None]]  # by client
Reading = Callable[[Any], Any]  # from what is known of a client to one figure or text


def difference_panels(results: Results) -> list[Panel]:
    """Returns charts of the clients' sizes, targets and inputs, as far as those may be shown."""
    differences = results.differences
    if differences is None or not differences.clients or len(results.data.clients) == 1:
        return []
    clients = {name: differences.clients[name] for name in results.data.clients if name in differences.clients}
    panels = []
    if differences.n_train.min < differences.n_train.max:
        panels.append(_sizes(clients, differences.n_train))
    if differences.target:
        panels.append(_target(clients, differences.target, results.data.target))
    shares = {name: client.label_shares for name, client in clients.items() if client.label_shares}
    if differences.labels and shares:
        classes = len(results.data.classes)
        if classes == len(differences.labels.classes) == 2:
            panel = _rarer_class(shares, differences.labels)
        else:
            panel = _class_shares(shares, differences.labels, classes)
        if len(shares) < len(clients) or any(None in of_client for of_client in shares.values()):
            panel = replace(panel, caption=f"{panel.caption} What fewer than {FEWEST_PEOPLE} people have is left out.")
        panels.append(panel)
    if differences.inputs:
        panels.append(_inputs(clients))
    return panels


def _sizes(clients: Clients, sizes: SizeRange) -> Panel:
    caption = f"From {sizes.min:,} to {sizes.max:,} training rows; the median client has {sizes.median:,.0f}."
    drawn = _ranked(clients, lambda c: c.n_train, lambda c: f"{c.n_train:,} rows", axis("training rows"))
    return Panel("Amount of data", caption, drawn)


def _target(clients: Clients, overall: TargetSpread, target: str) -> Panel:
    drawn = _ranked(
        clients,
        lambda c: c.target_mean,
        lambda c: f"mean {c.target_mean:,.5g}, spread {c.target_std:,.4g}",
        axis(label(target)),
        spread=lambda c: c.target_std,
        overall=overall.mean,
    )
    caption = "Each client's mean, with one standard deviation to either side. The dotted line is the mean of all rows."
    return Panel("Target", caption, drawn)


def _rarer_class(clients: ClassShares, labels: LabelShares) -> Panel:
    rarer = int(labels.shares[1] <= labels.shares[0])
    drawn = _ranked(
        clients,
        lambda shares: shares[rarer],
        lambda shares: f"{shares[rarer]:.1%}",
        axis("share of training rows", tickformat="~%"),
        overall=labels.shares[rarer],
    )
    caption = f"How often the label is “{labels.classes[rarer]}”. The dotted line is its share of all rows."
    return Panel("Labels", caption, drawn)


def _class_shares(clients: ClassShares, labels: LabelShares, class_count: int) -> Panel:
    def commonest_class(name: str) -> tuple[int, float]:
        shares = [share or 0 for share in clients[name]]
        return shares.index(max(shares)), -max(shares)

    names = sorted(clients, key=commonest_class)
    trace = {
        "type": "heatmap",
        "z": [clients[name] for name in names],
        "hovertext": [
            [
                f"{label(name)}<br>{label(of)}: {'few people' if share is None else format(share, '.0%')}"
                for of, share in zip(labels.classes, clients[name], strict=True)
            ]
            for name in names
        ],
        "hoverinfo": "text",
        "colorscale": SHADES,
        "zmin": 0,
        "zmax": max(share or 0 for shares in clients.values() for share in shares),
        "xgap": 1,
        "ygap": int(len(names) <= MOST_NAMED),
        "colorbar": shade_bar(tickformat="~%"),
    }
    caption = "Each label's share of a client's training rows. Clients with a similar mix look alike."
    if class_count > len(labels.classes):
        caption += f" These are the {len(labels.classes)} commonest of {class_count:,} labels."
    yaxis = named_axis(names, "clients, by commonest label", downward=True)
    return Panel("Labels", caption, figure([trace], _height(names), named_axis(labels.classes), yaxis))


def _inputs(clients: Clients) -> Panel:
    drawn = _ranked(
        clients,
        lambda c: c.input_distance,
        lambda c: (
            f"{c.input_distance:.2f}; by chance {c.input_distance_by_chance:.2f}"
            f"<br>most of all {label(c.top_feature)} ({c.top_feature_shift:+.2f})"
        ),
        axis("standard deviations"),
        mark=lambda c: c.input_distance_by_chance,
    )
    caption = (
        "How far a client's average inputs lie from everyone's. "
        "The small marks show how far chance alone would put a client of that size."
    )
    return Panel("Inputs", caption, drawn)


def _height(names: list[str]) -> int:
    return max(70 + 20 * len(names), 190) if len(names) <= MOST_NAMED else 280


def _ranked(
    clients: Mapping[str, Any],
    value: Reading,
    hover: Reading,
    scale: dict[str, Any],
    *,
    spread: Reading | None = None,
    mark: Reading | None = None,
    overall: float | None = None,
) -> Figure:
    """Draws one figure per client, largest first: named bars down the page for a few, a profile across it for many."""
    names = sorted(clients, key=lambda name: -value(clients[name]))
    few = len(names) <= MOST_NAMED
    along, across = ("x", "y") if few else ("y", "x")

    def series(reading: Reading) -> dict[str, Any]:
        return {along: [reading(clients[name]) for name in names], across: list(range(len(names))), "hoverinfo": "skip"}

    main = series(value)
    main.update(hovertext=[f"{label(name)}<br>{hover(clients[name])}" for name in names], hoverinfo="text")
    if few and spread is None:
        main.update(type="bar", orientation="h", width=0.62, marker={"color": "#8fb0c9"})
    else:
        main.update(mode="markers", marker={"color": ACCENT, "size": 8 if few else 4})
    if spread is None:
        scale = {**scale, "rangemode": "tozero"}
    else:
        whiskers = {"array": series(spread)[along], "width": 0, "thickness": 2 if few else 0.6, "color": "#b4c9d9"}
        main[f"error_{along}"] = whiskers
    traces = [main]
    if mark is not None:
        tick = {"symbol": "line-ns-open", "color": INK, "size": 10} if few else {"color": GREY, "size": 2.5}
        traces.append({**series(mark), "mode": "markers", "marker": tick})
    shapes = []
    if overall is not None:
        ends = {f"{along}0": overall, f"{along}1": overall, f"{across}0": 0, f"{across}1": 1, f"{across}ref": "paper"}
        shapes.append({"type": "line", "line": {"color": INK, "width": 1, "dash": "dot"}, **ends})
    order = named_axis(names, "clients, highest first", downward=few)
    if not few:
        order["range"] = [-0.015 * len(names), 1.015 * len(names)]
    return figure(traces, _height(names), *((scale, order) if few else (order, scale)), shapes=shapes)
