"""The heat map of who learns from whom, ordered so that groups show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailorfed.report.charts import MOST_NAMED, SHADES, Panel, axis, figure, label, named_axis, shade_bar

MOST_ORDERED = 2000
MOST_CELLS = 100  # a side


def collaboration_panel(method: str, weights: np.ndarray, clients: Sequence[str]) -> Panel:
    """Returns the heat map of one method. `weights[i, j]` is how much client i takes from client j."""
    sample = np.linspace(0, len(clients) - 1, min(len(clients), MOST_ORDERED)).round().astype(int)
    taken = np.nan_to_num(np.asarray(weights[np.ix_(sample, sample)], dtype=np.float64), posinf=0, neginf=0)
    kept = f"On average each keeps {taken.diagonal().mean():.1%} of its own model"
    # A dominant diagonal would wash out every other cell.
    np.fill_diagonal(taken, 0)
    order = group_order(taken)
    taken = taken[np.ix_(order, order)]
    names = [clients[i] for i in sample[order]]
    cells, starts = block_means(taken, MOST_CELLS)
    percents = [[float(f"{100 * cell:.3g}") if np.isfinite(cell) else None for cell in row] for row in cells]
    trace = {
        "type": "heatmap",
        "z": percents,
        "zmin": 0,
        "zmax": 100 * float(np.nan_to_num(cells).max()) or 1,
        "colorscale": SHADES,
        "colorbar": shade_bar(ticksuffix="%"),
        "hoverongaps": False,
        "xgap": int(len(names) <= MOST_NAMED),
        "ygap": int(len(names) <= MOST_NAMED),
    }
    if len(starts) == len(names):
        caption = f"{kept}; that diagonal is left blank."
        shown = [label(name) for name in names]
        trace["hovertext"] = [
            [f"{taker}<br>takes {cell}% from<br>{giver}" for giver, cell in zip(shown, row, strict=True)]
            for taker, row in zip(shown, percents, strict=True)
        ]
        trace["hoverinfo"] = "text"
    else:
        caption = (
            f"{kept}, which is left out. Each row and column averages about {len(names) / len(starts):.2g} clients"
        )
        caption += f", from a sample of {len(names):,}." if len(names) < len(clients) else "."
        trace["hovertemplate"] = "each takes %{z}% from each, on average<extra></extra>"
    # Naming the columns too would leave a phone no room for the cells.
    xaxis = axis("from these, in the same order", showgrid=False, showticklabels=False)
    yaxis = named_axis([names[start] for start in starts], "these clients take", downward=True)
    height = 70 + 22 * max(len(names), 9) if len(names) <= MOST_NAMED else 400
    return Panel(method, caption, figure([trace], height, xaxis, yaxis))


def group_order(taken: np.ndarray) -> np.ndarray:
    """Returns the leaves of an average-linkage tree, built in quadratic time from chains of nearest neighbours."""
    shares = taken / np.maximum(np.abs(taken).sum(axis=1, keepdims=True), np.finfo(float).tiny)
    closeness = shares + shares.T
    np.fill_diagonal(closeness, -np.inf)
    members = {client: [client] for client in range(len(taken))}
    chain: list[int] = []
    while len(members) > 1:
        if not chain:
            chain.append(next(iter(members)))
        last = chain[-1]
        nearest = int(closeness[last].argmax())
        if len(chain) < 2 or closeness[last, nearest] > closeness[last, chain[-2]]:
            chain.append(nearest)
            continue
        kept, gone = sorted((chain.pop(), chain.pop()))
        sizes = len(members[kept]), len(members[gone])
        closeness[kept] = closeness[:, kept] = (sizes[0] * closeness[kept] + sizes[1] * closeness[gone]) / sum(sizes)
        closeness[gone] = closeness[:, gone] = -np.inf
        members[kept] += members.pop(gone)
    return np.array(members[0])


def block_means(taken: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns means over blocks of neighbours, not counting the zeroed diagonal, and where each block starts."""
    blocks = len(taken) if len(taken) <= most else min(most, len(taken) // 2)
    starts = np.arange(blocks) * len(taken) // blocks
    sizes = np.diff(starts, append=len(taken))
    pairs = np.outer(sizes, sizes) - np.diag(sizes)
    sums = np.add.reduceat(np.add.reduceat(taken, starts, axis=0), starts, axis=1)
    return np.divide(sums, pairs, out=np.full(sums.shape, np.nan), where=pairs > 0), starts
