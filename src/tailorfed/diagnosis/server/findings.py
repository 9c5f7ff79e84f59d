"""Turns a survey into plain data, which is what `--json` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tailorfed.diagnosis.messages import ASPECTS, Aspect
from tailorfed.diagnosis.server.extent import Names, along_time, among_clients, extent, features_of
from tailorfed.diagnosis.server.groups import find_groups
from tailorfed.diagnosis.server.pair_groups import count_islands, groups_from_pairs
from tailorfed.diagnosis.server.survey import LEVEL, Axis, Survey

if TYPE_CHECKING:
    from tailorfed.diagnosis.client.client import Client

_LEFT_OVER = 0.1
_LEFT_OVER_WHERE_INPUTS_DIFFER = 0.35  # one concept looks a little different from each client's inputs


def findings_of(survey: Survey, clients: Sequence[Client], names: Names) -> dict[str, Any]:
    """Returns the verdicts, the groups, and the details of each difference."""
    found: dict[str, Any] = {"across_clients": dict.fromkeys(ASPECTS, False)}
    details: dict[str, Any] = {}
    for key, axis in (("across_clients", survey.across_clients), ("over_time", survey.over_time)):
        if axis is not None:
            found[key] = {aspect: axis.verdicts[aspect].differs for aspect in ASPECTS}
            details[key] = {aspect: _detail(aspect, axis, survey, clients, names) for aspect in ASPECTS}
    grouped_by = _grouping_aspect(survey.across_clients)
    groups = details["across_clients"][grouped_by]["groups"] if grouped_by else [list(names.clients)]
    return found | {"groups": groups, "grouped_by": grouped_by, "details": details}


def _detail(aspect: Aspect, axis: Axis, survey: Survey, clients: Sequence[Client], names: Names) -> dict[str, Any]:
    verdict = axis.verdicts[aspect]
    comparison = verdict.comparison
    evidence = verdict.comparison.evidence
    detail: dict[str, Any] = {"p_value": float(f"{comparison.p_value:.2g}"), "explained_by": verdict.explained_by}
    if aspect == "inputs" and verdict.differs and axis.only_label_shift:
        detail["explained_by"] = "labels"
    if aspect == "concept":
        detail["overlap"] = round(comparison.comparable, 3)
        detail["islands"] = 1 if comparison.parts is None else count_islands(comparison.parts)
    if not verdict.differs:
        return detail
    features = features_of(aspect, survey.shared, names)
    detail |= extent(aspect, evidence, survey.shared, features)
    if axis is survey.over_time:
        return detail | {"uneven": comparison.uneven_p_value < LEVEL} | along_time(evidence, clients, names.clients)
    apart = aspect == "concept" and axis.verdicts["inputs"].seen
    if apart and comparison.parts is not None:
        group, clear = groups_from_pairs(comparison.parts, evidence)
    else:
        group, clear = find_groups(evidence, _LEFT_OVER_WHERE_INPUTS_DIFFER if apart else _LEFT_OVER)
    members: dict[int, list[str]] = {}
    for name, number in zip(names.clients, group.tolist(), strict=True):
        members.setdefault(number, []).append(name)
    return (
        detail
        | among_clients(evidence, features, names.clients)
        | {"groups": list(members.values()), "clear_groups": clear}
    )


def _grouping_aspect(axis: Axis | None) -> Aspect | None:
    """Returns the differing aspect that matters most for sharing a model."""
    if axis is None:
        return None
    order: tuple[Aspect, ...] = ("labels",) if axis.only_label_shift else ("inputs", "labels")
    return next((aspect for aspect in ("concept", *order) if axis.verdicts[aspect].differs), None)
