"""What a stream trains when the user names nothing, and what it compares that with."""

from __future__ import annotations

from typing import NamedTuple

from tailorfed.core.contract.method import Method
from tailorfed.experiment.streams.settings import StreamSettings
from tailorfed.methods import FedAvg, Local
from tailorfed.streams.remedies.remedy import Remedy


class Candidate(NamedTuple):
    """A method with its remedies, before it has a model. The fields are those of `StreamPlan`."""

    method: Method
    remedies: tuple[Remedy, ...] = ()
    is_frozen: bool = False
    looks_back: bool = False


def default_methods(stream: StreamSettings) -> list[str]:
    """Returns the default methods. FedDrift takes no remedy, so it is left out if one is named."""
    return ["fedavg", "ditto"] if stream.remedy else ["fedavg", "ditto", "feddrift"]


def baselines(has_one_model: bool) -> dict[str, Candidate]:
    """Returns the baselines that train, by label. Clients with different models cannot average them."""
    alone = {"local": Candidate(Local())}
    if not has_one_model:
        return alone
    return alone | {"naive": Candidate(FedAvg()), "frozen": Candidate(FedAvg(), is_frozen=True)}
