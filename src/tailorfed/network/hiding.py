"""What a team's task hides from the coordinator, and what it leaves open.

Both sides work this out from the task alone. A member so enforces what it accepted, whatever an order asks for.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tailorfed.core.method import Method
from tailorfed.core.protection import Protection, ProtectionError
from tailorfed.core.schedules import Asynchronous
from tailorfed.core.uplink import Each, Mean
from tailorfed.experiment.planning.plans import schedule_for
from tailorfed.experiment.settings.protection_options import DEFAULT_MIN_MEMBERS
from tailorfed.experiment.settings.settings import Settings
from tailorfed.network.protocol import FEWEST_MEMBERS, Introduction, SumName, SumRules

if TYPE_CHECKING:
    from tailorfed.network.task import TeamTask

_OF_THE_SUMS = ("min_members", "threshold")
_ROUNDS_COMPARED = range(1, 101)


@dataclass(frozen=True)
class Hiding:
    """Methods that send nothing, and those whose updates are encrypted, are neither `masked` nor `open`."""

    rules: SumRules
    summaries: bool  # whether row counts, the size of inputs and scores go only through secure sums
    masked: tuple[str, ...]  # the methods whose updates do
    open: dict[str, str]  # for each method whose updates the coordinator sees, the reason
    shares_row_counts: bool  # whether the coordinator learns each member's number of training rows
    searches: tuple[str, ...] = ()  # masked methods that ask others than a round's sample, and so have their own sum

    @classmethod
    def of(cls, task: TeamTask, methods: Mapping[str, Method]) -> Hiding:
        settings = task.settings()
        hidden = task.hidden
        rules = hidden or SumRules()
        if settings.protection.secure_sum or settings.protection.encrypt:
            rules = SumRules(
                min_members=settings.protection.min_members or DEFAULT_MIN_MEMBERS,
                threshold=settings.protection.threshold,
            )
        sending = (
            {} if settings.protection.encrypt else {label: method for label, method in methods.items() if method.uplink}
        )
        if settings.protection.secure_sum:  # the planner refuses the methods that it cannot hide
            reasons = {}
        elif hidden is None:
            reasons = dict.fromkeys(sending, "the team was made without a secure sum")
        else:
            reasons = {label: why for label, own in sending.items() if (why := _why_open(own, settings, rules))}
        weighs_rows = any(_is_weighted_by_rows(methods[label], settings) for label in reasons)
        masked = tuple(label for label in sending if label not in reasons)
        searches = tuple(label for label in masked if settings.scheduling.sample and _is_search(methods[label]))
        if settings.protection.secure_sum or len(searches) == len(masked):
            searches = ()
        return cls(rules, hidden is not None, masked, reasons, hidden is None or weighs_rows, searches)

    @property
    def update_sums(self) -> dict[SumName, tuple[str, ...]]:
        """The masked methods, by the sum that they share."""
        return {"update": tuple(label for label in self.masked if label not in self.searches), "search": self.searches}

    def protection(self, fewest: int = FEWEST_MEMBERS) -> Protection:
        """The rules of a secure sum, for a side that also insists on the `fewest` members in one."""
        return Protection("secure-sum", max(self.rules.min_members, fewest), self.rules.threshold)

    def summary(self, settings: Settings) -> dict[str, Any]:
        """The team's protections, as results.json and its status have them."""
        told = settings.protection_summary()
        if self.summaries:
            told["secure_sum"] = self.rules.model_dump() | {"open": dict(self.open), "summaries": True}
        return told

    def bytes_per_value(self, label: str) -> int:
        """What one number of that method's update takes to upload."""
        return 8 if label in self.masked else 4 if label in self.open else 64


def _why_open(method: Method, settings: Settings, rules: SumRules) -> str | None:
    if method.sends_samples:
        return "it sends raw rows"
    if any(isinstance(rule, Each) for rule in method.uplink.values()):
        return "it needs each member's own upload"
    if method.replies_by_group:
        return "the sum of a group with one member would be that member's model"
    if schedule := schedule_for(settings, method):
        if isinstance(schedule, Asynchronous):
            return "its schedule takes each upload by itself, as it comes"
        return "its schedule has edges combine their members' uploads"
    if settings.protection.aggregate not in (None, "mean"):
        return f"--aggregate {settings.protection.aggregate} compares the members' uploads"
    if settings.scheduling.sample and settings.protection.dp_epsilon and settings.protection.dp_level != "row":
        return "a round's sample is drawn by chance, and may be a single member"
    if settings.scheduling.sample and settings.scheduling.sample < rules.min_members:
        return f"--sample {settings.scheduling.sample} leaves too few in a round to hide among"
    return None


def _is_search(method: Method) -> bool:
    """Its updates are those of its own candidates, so no other method has the same."""
    return method.selects_itself and any(map(method.asks_everyone, _ROUNDS_COMPARED))


def _is_weighted_by_rows(method: Method, settings: Settings) -> bool:
    """Whether the coordinator needs each member's rows to combine the method's open uploads."""
    counts_each_once = settings.protection.aggregate not in (None, "mean") or (
        settings.protection.dp_epsilon and settings.protection.dp_level != "row"
    )
    if counts_each_once or isinstance(schedule_for(settings, method), Asynchronous):
        return False
    return any(isinstance(rule, Mean) and rule.weighted for rule in method.uplink.values())


def with_default_hiding(task: TeamTask) -> TeamTask:
    """A new team's task, which hides all that it can unless it was given --no-secure-sum."""
    training = dict(task.training)
    if training.get("secure_sum") is False:
        del training["secure_sum"]
        return task.model_copy(update={"training": training})
    settings = task.settings()
    if settings.protection.secure_sum or settings.protection.encrypt:
        return task.model_copy(update={"hidden": SumRules()})
    for name in _OF_THE_SUMS:
        training.pop(name, None)
    rules = SumRules(**settings.flat(include=set(_OF_THE_SUMS), exclude_none=True))
    return task.model_copy(update={"training": training, "hidden": rules})


def check_hiding(task: TeamTask, methods: Mapping[str, Method]) -> None:
    """Two methods can have the same updates. If a round summed them over different members, the difference would show
    the updates of those in only one sum."""
    settings = task.settings()
    labels = list(methods) if settings.protection.encrypt else Hiding.of(task, methods).update_sums["update"]
    hidden = [methods[label] for label in labels if methods[label].uplink]
    if settings.scheduling.sample:
        for round in _ROUNDS_COMPARED:
            names = [method.name for method in hidden if method.asks_everyone(round)]
            if 0 < len(names) < len(hidden):
                raise ProtectionError(
                    f"{names[0]} asks everyone in some rounds, and the hidden sums of a round must all have the same "
                    "members. Leave out --sample, or give it a team of its own."
                )


def introduction(
    task: TeamTask, methods: Mapping[str, Method], sizes: tuple[int, int, int], fewest: int = FEWEST_MEMBERS
) -> Introduction:
    """All that a member tells when it accepts. `sizes` are its training, validation and test rows."""
    rows = sizes[0] if Hiding.of(task, methods).shares_row_counts else None
    return Introduction(trains=sizes[0] > 0, train_rows=rows, fewest_members=fewest)
