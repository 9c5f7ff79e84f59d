"""The part of the survey that serves only the check: how the members write each column of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tailorfed.data.site_checks.outline import Outline, columns_by_name
from tailorfed.data.site_checks.profile import Profile
from tailorfed.data.survey.inquiry import Inquiry, Terms, known, together
from tailorfed.data.survey.magnitudes import Typical, find_typical
from tailorfed.data.survey.names import Common, find_names

Usage = tuple[tuple[Common, ...], Typical | None]  # the codes, if most members have only a few; and the usual size


def survey_usage(profiles: Sequence[Profile], outline: Outline, terms: Terms) -> Inquiry[dict[str, Usage]]:
    names = [name for name, kind in outline.columns if kind == "number"]
    by_name = columns_by_name(profiles, names)

    def of_a_column(name: str) -> Inquiry[list[Any]]:
        filled = [column for column in by_name[name].values() if column.kind != "empty"]
        is_coded = all(column.is_coded for column in filled)
        return together(find_names(name, terms), known(None)) if is_coded else together(known(()), find_typical(name))

    found = yield from together(*map(of_a_column, names))
    return {name: (codes, typical) for name, (codes, typical) in zip(names, found, strict=True)}
