"""The forest plots: of the scores in subgroups and at sites, and of the clients that were left out in turn."""

from __future__ import annotations

from tailorfed.evaluate.results.evidence import MISSING, Estimate, Evidence, LeftOut
from tailorfed.evaluate.results.scores import ComparedScores
from tailorfed.report.paper.exhibit import Cell, Exhibit, Table, estimate_of, headings_of, in_cells, with_interval
from tailorfed.report.paper.forest import ForestRow, axis_for, forest_svg
from tailorfed.report.wording import Units

_MOST_CLIENTS = 200


def subgroup_exhibit(evidence: Evidence, overall: Estimate | None, metric: str, units: Units) -> Exhibit:
    """Returns the chosen method's scores in the subgroups, beside its score on all test rows."""
    scores = evidence.subgroups
    is_compared = any(score.gain for score in scores)
    rows = []
    for number, score in enumerate(scores):
        texts = [with_interval(score.test, units.number), with_interval(score.gain, units.gain)]
        label = f"{score.column} missing" if score.level == MISSING else f"{score.column}: {score.level}"
        is_first = score.column != scores[number - 1].column
        rows.append(ForestRow(label, score.rows, score.test, texts[: 1 + is_compared], starts_block=is_first))
    title = "Scores by subgroup"
    svg = _against_all(title, "Subgroup", rows, overall, is_compared, units)
    numbers = Table(
        ["column", "level", "rows", *headings_of(metric), *headings_of("gain")],
        [[score.column, score.level, score.rows, *in_cells(score.test), *in_cells(score.gain)] for score in scores],
    )
    caption = (
        f"The test {units.label} of {evidence.method} in each category, and on each side of a round value near a "
        "number's mean. Among many subgroups, some differ by chance."
    )
    return Exhibit("subgroups", title, caption, numbers, svg)


def client_exhibit(scores: ComparedScores, method: str, metric: str, units: Units) -> Exhibit | None:
    """Returns each client's test score beside that of all, or None where the clients are too few or too many."""
    clients = {name: client for name, client in scores.clients.items() if client.test is not None}
    if not 1 < len(clients) <= _MOST_CLIENTS:
        return None
    is_compared = scores.gain is not None
    rows = []
    numbers: list[list[Cell]] = []
    for name, client in clients.items():
        test = estimate_of(client.test, client.test_interval)
        gain = estimate_of(client.gain, client.interval)
        texts = [with_interval(test, units.number), with_interval(gain, units.gain)]
        rows.append(ForestRow(name, client.n_test, test, texts[: 1 + is_compared]))
        numbers.append([name, client.n_test, *in_cells(test), *in_cells(gain)])
    title = "Scores by site"
    svg = _against_all(title, "Site", rows, estimate_of(scores.test.pooled, scores.test.interval), is_compared, units)
    caption = f"The {units.label} of {method} on each site's own test rows."
    return Exhibit(
        "sites", title, caption, Table(["site", "rows", *headings_of(metric), *headings_of("gain")], numbers), svg
    )


def _against_all(
    title: str, heading: str, rows: list[ForestRow], overall: Estimate | None, is_compared: bool, units: Units
) -> str:
    if overall is not None:
        texts = [with_interval(overall, units.number)]
        rows = [*rows, ForestRow("All test rows", None, overall, texts, is_summary=True, starts_block=True)]
    axis = axis_for(units.label, [row.estimate for row in rows if row.estimate], units.percent)
    headings = [_heading(units), "Gain over training alone"][: 1 + is_compared]
    return forest_svg(title, heading, headings, rows, axis, overall.value if overall else None)


def left_out_exhibit(name: str, method: str, left_out: LeftOut, metric: str, units: Units) -> Exhibit | None:
    """Returns each client's score under the model that the others trained, and their meta-analysis."""
    clients = {client: found for client, found in left_out.clients.items() if found.test}
    if not clients:
        return None
    has_slopes = any(found.slope for found in clients.values())
    rows = []
    numbers: list[list[Cell]] = []
    for client, found in clients.items():
        texts = [with_interval(found.test, units.number), with_interval(found.slope, "{:.2f}".format)]
        rows.append(ForestRow(client, found.rows, found.test, texts[: 1 + has_slopes]))
        estimates = found.test, found.slope, found.observed_to_expected
        numbers.append([client, found.rows, *(cell for estimate in estimates for cell in in_cells(estimate))])
    caption = f"Each client's rows, predicted by what {method} learned from all the others and from none of its own."
    summary = left_out.summary
    if summary is not None:
        total = sum(found.rows for found in clients.values())
        texts = [with_interval(summary.mean, units.number)]
        rows.append(ForestRow("Mean (random effects)", total, summary.mean, texts, is_summary=True, starts_block=True))
        numbers.append(["(mean, random effects)", total, *in_cells(summary.mean), *[None] * 6])
        caption += f" Of the variation between them, {summary.i_squared:.0%} is beyond chance (I²)."
    if summary is not None and summary.new_client:
        expected = Estimate(value=summary.mean.value, interval=summary.new_client)
        texts = [" to ".join(map(units.number, summary.new_client))]
        rows.append(ForestRow("To expect at a new client", None, expected, texts, has_point=False))
        numbers.append(["(to expect at a new client)", None, *in_cells(expected), *[None] * 6])
    title = f"Each client left out in turn: {method}"
    axis = axis_for(units.label, [row.estimate for row in rows if row.estimate], units.percent)
    headings = [_heading(units), "Calibration slope"][: 1 + has_slopes]
    svg = forest_svg(title, "Client", headings, rows, axis, summary.mean.value if summary else None)
    of_estimates = [heading for name in (metric, "slope", "observed_to_expected") for heading in headings_of(name)]
    return Exhibit(name, title, caption, Table(["client", "rows", *of_estimates], numbers), svg)


def _heading(units: Units) -> str:
    return f"{units.label[0].upper()}{units.label[1:]}{', %' if units.percent else ''} (95% CI)"
