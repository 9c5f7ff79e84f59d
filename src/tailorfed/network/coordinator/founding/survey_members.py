"""Decides who may be in an exact survey, given who was in the one before. The totals must not differ by a few
people.
"""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import BaseModel

from tailorfed.data.small_cells import FEWEST_PEOPLE


class ExactSurvey(BaseModel):
    """The member ids of an exact survey that has begun."""

    members: list[str]
    refused: list[str] = []  # since then. They will come back with other answers

    def is_repeatable_by(self, present: Sequence[str]) -> bool:
        """Returns whether all its members are present with unchanged files."""
        return set(self.members) <= set(present).difference(self.refused)

    def next_members(self, present: Sequence[str]) -> list[str]:
        """Returns the same members again, or so many others that the difference covers enough people. There may be
        none.
        """
        unchanged = [member for member in present if member not in self.refused]
        kept = [member for member in unchanged if member in self.members]
        lacking = FEWEST_PEOPLE - len(set(unchanged).symmetric_difference(self.members))
        if lacking <= 0:
            return unchanged
        if self.is_repeatable_by(present):
            return kept
        if len(kept) < lacking:
            return []
        return [member for member in unchanged if member not in kept[:lacking]]
