"""What clients' devices are like: the presets, the file form, and dealing them out."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tailorfed.errors import InputError, did_you_mean

FORMAT = 1
# Bounds on a profile's figures, so that no time overflows.
_LEAST = 1e-9
_MOST = 1e9


class Machine(BaseModel):
    """A computer and its link toward the cloud. The defaults are an edge's."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    gflops: float = Field(default=100.0, ge=_LEAST, le=_MOST)
    up_mbps: float = Field(default=100.0, ge=_LEAST, le=_MOST)
    down_mbps: float = Field(default=100.0, ge=_LEAST, le=_MOST)
    latency_ms: float = Field(default=40.0, ge=0, le=_MOST)  # one way

    def computing(self, operations: float) -> float:
        """Returns the seconds that so many operations take."""
        return operations / (self.gflops * 1e9)

    def exchanging(self, down: float, up: float, trips: float = 1) -> float:
        """Returns the seconds for these bytes to cross the link, in so many round trips."""
        return 8e-6 * (down / self.down_mbps + up / self.up_mbps) + 2e-3 * trips * self.latency_ms


class Profile(Machine):
    """A client's device. Its link goes to its edge, and the edge's goes on to the cloud."""

    name: str = "device"
    gflops: float = Field(default=1.0, ge=_LEAST, le=_MOST)
    up_mbps: float = Field(default=20.0, ge=_LEAST, le=_MOST)
    down_mbps: float = Field(default=50.0, ge=_LEAST, le=_MOST)
    latency_ms: float = Field(default=10.0, ge=0, le=_MOST)
    memory_mb: float = Field(default=2000.0, gt=0)
    jitter: float = Field(default=0.0, ge=0, le=3)  # the standard deviation of the logarithm of a job's time
    availability: float = Field(default=1.0, ge=0.01, le=1)  # the chance of being online during a spell
    spell_seconds: float = Field(default=60.0, ge=1e-3, le=_MOST)
    dropout: float = Field(default=0.0, ge=0, le=0.99)  # the chance that a job is lost
    edge: str | None = None
    trusts_edge: bool = False
    edge_machine: Machine = Field(default_factory=Machine)


_SLOW = {"gflops": 0.1, "up_mbps": 2, "down_mbps": 5, "latency_ms": 100}
_FLAKY = {"jitter": 0.3, "availability": 0.8, "spell_seconds": 5, "dropout": 0.1}
_SENSOR = {"gflops": 0.02, "up_mbps": 2, "down_mbps": 2, "memory_mb": 1, "jitter": 0.2, "dropout": 0.02}
PRESETS: dict[str, list[dict[str, Any]]] = {
    "equal": [{"name": "phone"}],
    "stragglers": [{"name": "phone", "share": 9}, {"name": "slow phone", "share": 1, **_SLOW}],
    "flaky": [{"name": "phone", "share": 7, **_FLAKY}, {"name": "slow phone", "share": 3, **_SLOW, **_FLAKY}],
    "sensors": [
        {"name": "phone", "jitter": 0.2},
        {"name": "sensor", **_SENSOR},
        {"name": "trusting sensor", **_SENSOR, "trusts_edge": True},
    ],
}


class _Kind(Profile):
    """One `[[devices]]` table: a profile, and who has it."""

    clients: list[str] | None = None
    share: float = Field(default=1.0, gt=0, le=_MOST)


def load_profiles(source: str, clients: Sequence[str], seed: int = 0) -> tuple[Profile, ...]:
    """Returns each client's profile, from a preset or a file."""
    content = {"format": FORMAT, "devices": PRESETS[source]} if source in PRESETS else _read(source)
    try:
        return _deal(_kinds(content), clients, seed)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _read(source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"--profiles {source} is no file and no preset. {did_you_mean(source, PRESETS)}") from None
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{source} is not valid TOML: {error}. Mend it there.") from None


def _kinds(content: dict[str, Any]) -> list[_Kind]:
    if content.get("format") != FORMAT:
        raise InputError(f"This release reads profiles that begin with `format = {FORMAT}`. Add that, or upgrade.")
    _check_names(content, ["format", "devices", "edge", "edges"], "The file")
    devices = content.get("devices")
    named = content.get("edges", {})
    if not isinstance(devices, list) or not devices:
        raise InputError("It describes no device. Add a [[devices]] table.")
    if not isinstance(named, dict):
        raise InputError("Describe each edge in a table of its own, such as [edges.north].")
    usual = _parse(Machine, content.get("edge", {}), "[edge]")
    edges = {name: _parse(Machine, table, f"[edges.{name}]", usual.model_dump()) for name, table in named.items()}
    kinds = [_parse(_Kind, table, f"[[devices]] number {number + 1}") for number, table in enumerate(devices)]
    used = {kind.edge for kind in kinds}
    if None in used and len(used) > 1:
        raise InputError("Some [[devices]] name an edge and some do not. Give all of them one, or none.")
    if unused := sorted(edges.keys() - used):
        raise InputError(f"No device has the edge {unused[0]!r}. Name it in a [[devices]] table, or remove it.")
    return [kind.model_copy(update={"edge_machine": edges.get(kind.edge or "", usual)}) for kind in kinds]


_Table = TypeVar("_Table", bound=Machine)


def _parse(form: type[_Table], table: Any, place: str, defaults: dict[str, Any] | None = None) -> _Table:
    if not isinstance(table, dict):
        raise InputError(f"{place} must be a table of settings, not {table!r}.")
    _check_names(table, [name for name in form.model_fields if name != "edge_machine"], place)
    try:
        return form(**((defaults or {}) | table))
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].replace("Input should", "It should")
        raise InputError(f"In {place}, {problem['loc'][0]} cannot be {problem['input']!r}. {reason}.") from None


def _check_names(table: dict[str, Any], known: list[str], place: str) -> None:
    for name in table:
        if name not in known:
            raise InputError(f"{place} has no setting {name!r}. {did_you_mean(name, known)}")


def _deal(kinds: list[_Kind], clients: Sequence[str], seed: int) -> tuple[Profile, ...]:
    """Gives each client its profile. Those that no table names are divided at random, in the exact shares."""
    profiles = [Profile(**{name: getattr(kind, name) for name in Profile.model_fields}) for kind in kinds]
    known = set(clients)
    kind_of: dict[str, int] = {}
    for number, kind in enumerate(kinds):
        if kind.clients is not None and "share" in kind.model_fields_set:
            raise InputError(f"[[devices]] number {number + 1} has both clients and a share. Keep one.")
        for client in kind.clients or ():
            if client not in known:
                raise InputError(f"There is no client {client!r}. {did_you_mean(client, clients)}")
            if kind_of.setdefault(client, number) != number:
                raise InputError(f"The client {client!r} has two devices. Name it once.")
    rest = sorted(known - kind_of.keys())
    ends = np.cumsum([kind.share if kind.clients is None else 0.0 for kind in kinds])
    if rest and not ends[-1]:
        raise InputError(f"The client {rest[0]!r} has no device. Name it, or add a [[devices]] table without clients.")
    places = (np.random.default_rng(seed).permutation(len(rest)) + 0.5) / max(len(rest), 1)
    kind_of |= dict(zip(rest, np.searchsorted(ends, places * ends[-1]).tolist(), strict=True))
    return tuple(profiles[kind_of[client]] for client in clients)
