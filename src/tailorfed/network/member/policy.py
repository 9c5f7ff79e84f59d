"""Who says yes to a task: the member, its `--yes`, or the policy with which it stays running."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tailorfed.errors import InputError, did_you_mean
from tailorfed.network.task import TeamTask

POLICIES = ("same", "any", "ask")


def check_policy(policy: str | None) -> None:
    if policy is not None and policy not in POLICIES:
        raise InputError(f"--stay {policy} is no policy. {did_you_mean(policy, POLICIES)}")


@dataclass(frozen=True)
class Consent:
    """How a `join` command answers.

    Attributes:
        ask: Asks the member.
        yes: Accepts the task that the command finds when it starts, but none that comes while it runs.
        stay: One of `POLICIES`. It decides on every task after the member's first.
    """

    ask: Callable[[], bool]
    yes: bool = False
    stay: str | None = None

    def agrees(self) -> bool:
        return self.yes or self.ask()

    def agrees_to_inquiry(self) -> bool:
        """Every policy but `ask` answers, since an inquiry takes no more than a training does."""
        if self.stay is None:
            return self.agrees()
        return self.stay != "ask" or self.ask()

    def agrees_to_next(
        self, accepted: TeamTask, offered: TeamTask, demands: Collection[str], say: Callable[[str], None]
    ) -> bool:
        """Returns whether the member accepts a later task, which meets its `demands`."""
        if self.stay is None:
            return self.agrees()
        if self.stay == "ask":
            return self.ask()
        if self.stay == "same" and _substance(offered) != _substance(accepted):
            say("Not accepted: it is not the same task. To accept it, run `tailorfed join` without --stay.")
            return False
        if offered.settings().protection.dp_epsilon and not {"dp", "row-dp"}.intersection(demands):
            say("Not accepted: each training adds to your privacy budget. Set its limit with --require dp or row-dp.")
            return False
        say(f"Accepted, by --stay {self.stay}.")
        return True


def _substance(task: TeamTask) -> dict[str, Any]:
    """Returns the task without what may change in the same task. The purpose that it states may not."""
    training = {name: value for name, value in task.training.items() if name not in ("rounds", "seed")}
    return task.model_dump(mode="json", exclude={"warm_from", "patience"}) | {"training": training}
