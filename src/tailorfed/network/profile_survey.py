"""The survey's interface over the members' open profiles. It goes when `data.sites` has the survey itself."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from tailorfed.data.federation import SplitDescription
from tailorfed.data.sites import SiteData, agree, outline_of
from tailorfed.network.coordinator.joining import profile_of

Agreement = SimpleNamespace
SiteData.sizes = property(lambda site: (site.profile.n_train, site.profile.n_val, site.profile.n_test))
SiteData.differences = lambda site, outline: []


def refusal(differences: Any) -> str:
    return str(differences)


class Survey:
    question = None

    def __init__(self, home: Any, team: Any, members: Any, hidden: bool) -> None:
        self._profiles = {member.name: profile_of(home, member) for member in members}
        self._options = team.task.data_options()

    def outline(self) -> Any:
        return outline_of(list(self._profiles.values()))

    def agreement(self) -> Agreement:
        counts = [(own.n_train, own.n_val, own.n_test) for own in self._profiles.values()]
        sizes = tuple(map(sum, zip(*counts, strict=True)))
        agreed = vars(agree(self._profiles, self._options))
        return Agreement(
            **agreed, sizes=sizes, people=sizes, class_rows=None, split=SplitDescription(), outline=self.outline()
        )


survey_of = Survey
