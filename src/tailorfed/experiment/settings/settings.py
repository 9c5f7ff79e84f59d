"""Everything that decides a run, and its TOML form."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError

from tailorfed.data.options import DataOptions, Name, Names, flag, parse_options
from tailorfed.errors import InputError, did_you_mean
from tailorfed.experiment.settings.protection_options import ProtectionOptions
from tailorfed.store.files import check_format

FORMAT = 1
DEFAULT_BATCH_SIZE = 16
DEFAULT_SHOTS = (1, 5, 20)
DEFAULT_ADAPT_ROUNDS = 50
DEFAULT_ATTACK_SCALE = -3.0
# Options that only a simulation has, or that each member of a real team chooses for itself.
OF_THE_MACHINE = frozenset({"device", "executor", "threads"})
_OF_A_SIMULATION = {"partition", "clients", "partition_seed", "data_dir", "repeats", "profiles", "show_small_clients"}
_OF_TRIALS = {"new_clients", "shots", "adapt_rounds", "fgsm", "bad_members", "attack", "attack_scale"}
_OF_THE_TASK = {"dictionary"}  # a team holds the file's content, and no path
NOT_FOR_TEAMS = (
    OF_THE_MACHINE | _OF_A_SIMULATION | _OF_TRIALS | _OF_THE_TASK | {"runtime", "ray_address", "ray_workers"}
)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _parts(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def _some_clients(value: Any) -> float | tuple[str, ...]:
    """A share, a count or names. Names may be numbers too, so in a text one number alone is not a name."""
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                value = kind(value)
                break
    if isinstance(value, Real) and not isinstance(value, bool):
        if isinstance(value, Integral) and int(value) >= 1:
            return int(value)
        if 0 < float(value) < 1:
            return float(value)
    elif isinstance(value, Iterable) and (names := tuple(map(str, _parts(value)))):
        return names
    raise PydanticCustomError("clients", "It should be a share below 1, a whole number of clients, or names as A,B")


_ASCENDING = (BeforeValidator(_parts), AfterValidator(lambda values: tuple(sorted(set(values)))))


class _TrainingOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    head: Names = Field((), description="The model's layers that form its head; by default the last with weights")
    rounds: int | None = Field(None, ge=1, le=10**7, description="Rounds of training; by default 30 to 100, by size")
    budget: float | None = Field(
        None, gt=0, description="Work that auto may do, in billions of operations; by default it follows the data"
    )
    epochs: int = Field(1, ge=1, le=10**4, description="Passes over a client's rows in a round (1)")
    steps: int | None = Field(None, ge=1, le=10**6, description="Steps in a round, in place of epochs")
    batch_size: int = Field(DEFAULT_BATCH_SIZE, ge=1, description=f"Rows in a step ({DEFAULT_BATCH_SIZE})")
    lr: float | None = Field(None, gt=0, description="The step size; by default it follows the scale of the inputs")
    optimizer: Literal["sgd", "adam"] = Field(
        "sgd", description="sgd (plain) or adam; by default sgd, unless inputs are unscaled"
    )
    weight_decay: float = Field(0.0, ge=0, description="Add this multiple of the weights to each gradient (0)")
    clip: float | None = Field(None, ge=0, description="Limit each gradient to this length; 0 for no limit")
    sample: int | None = Field(None, ge=1, description="Clients that take part in a round; by default all")
    schedule: Literal["fedasync", "fedbuff", "hierfavg"] | None = Field(
        None, description="Put the methods, but not the baselines, on the schedule of fedasync, fedbuff or hierfavg"
    )
    augment: Literal["faug", "data-sharing"] | None = Field(
        None, description="Give the methods, but not the baselines, the added rows of faug or data-sharing"
    )
    profiles: Name = Field(
        None, description="Simulate time on such devices: equal, stragglers, flaky, sensors or a TOML file"
    )
    deadline: float | None = Field(None, gt=0, description="Seconds after which a round goes on without the slow")
    quorum: float | None = Field(
        None, gt=0, description="Replies that a round needs: a share up to 1, which is all, or a count (0.5)"
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Decides the split, the initial weights and the batches (0)")
    repeats: int = Field(1, ge=1, le=1000, description="Runs with a new split and seed each, for a paired test (1)")
    metric: str | None = Field(
        None,
        description="accuracy, balanced-accuracy, auc, log-loss, brier, f1, average-precision, rmse or mae; by default "
        "accuracy, auc for a rare outcome, or rmse",
    )
    eval_every: int | None = Field(None, ge=1, description="Score on validation rows every this many rounds")
    baselines: bool = Field(True, description="Also train local and fedavg, to compare with")
    show_small_clients: bool = Field(False, description="Also report the figures of clients with fewer than 5 people")
    public: Name = Field(None, description="Rows that every client may see, for methods such as fedmd")
    new_clients: Annotated[Any, BeforeValidator(_some_clients)] = Field(
        None, description="Hold clients out of training, and score them as new: a share, a count, or names as A,B"
    )
    shots: Annotated[tuple[Annotated[int, Field(ge=0, le=10**9)], ...], *_ASCENDING] = Field(
        (), description="How many labelled rows a new client gets, one score for each (1,5,20)"
    )
    adapt_rounds: int | None = Field(
        None, ge=0, le=10**5, description=f"Rounds in which a new client trains its own part ({DEFAULT_ADAPT_ROUNDS})"
    )
    fgsm: Annotated[tuple[Annotated[float, Field(ge=0, le=10**6)], ...], *_ASCENDING] = Field(
        (), description="Also score on test inputs that FGSM moves by each of these amounts, such as 0.05,0.1"
    )
    runtime: Literal["local", "ray"] = Field("local", description="Where clients run: local (this process) or ray")
    ray_address: str | None = Field(None, description="HOST:PORT of a Ray cluster; by default Ray starts here")
    ray_workers: int | None = Field(None, ge=1, le=10**4, description="Ray actors to train on; by default one a CPU")
    device: str = Field("cpu", description="cpu, cuda or cuda:N")
    executor: Literal["auto", "reference"] = Field(
        "auto", description="auto compiles steps; reference is plain autograd"
    )
    threads: int | None = Field(
        None, ge=1, le=1024, description="Threads to train on; by default as many as PyTorch uses"
    )


class RunOptions(ProtectionOptions, _TrainingOptions):
    """The options of `tailorfed run` that are plain values."""

    bad_members: Annotated[Any, BeforeValidator(_some_clients)] = Field(
        None, description="Simulate clients that work against the others: a share, a count, or names as A,B"
    )
    attack: Literal["flip-labels", "scale-update"] | None = Field(
        None, description="What they do: flip-labels (the default) or scale-update"
    )
    attack_scale: float | None = Field(
        None, ge=-1e6, le=1e6, description=f"What they multiply their update by ({DEFAULT_ATTACK_SCALE:g})"
    )


class Settings(RunOptions):
    source: str | None = None  # None for data in memory
    data: DataOptions = Field(default_factory=DataOptions)
    model: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)] = ("mlp",)  # dealt out in turn
    client_model: dict[str, str] = {}
    schedule_settings: dict[str, Any] = {}  # of the method that `schedule` names
    augment_settings: dict[str, Any] = {}  # and of the one that `augment` names
    methods: tuple[dict[str, Any], ...] = ()  # each has "name", and settings
    # Whether each client tames its wild targets, and scales targets that are far from the shared scale. New runs do.
    client_scales: bool | None = None
    mixed_scales: bool | None = None  # whether so many clients' targets are far from that scale that all use their own
    # Whether a secure sum carries the uploads that it can, as in a default team, which a simulation stands for.
    hides_uploads: bool = Field(True, exclude=True)

    @property
    def adjusts_targets(self) -> bool:
        """Not under row-level privacy, where one row must not move the others' gradients."""
        return bool(self.client_scales) and self.dp_level != "row"

    def to_toml(self) -> str:
        plain = self.model_dump(exclude_none=True, exclude={"source", "data", "methods"})
        plain["model"] = self.model[0] if len(self.model) == 1 else self.model
        data = ({"source": self.source} if self.source else {}) | self.data.model_dump(exclude_defaults=True)
        off = [name for name in ProtectionOptions.model_fields if plain.get(name) is False]
        filled = {name: value for name, value in plain.items() if value not in ((), {}) and name not in off}
        return tomli_w.dumps({"format": FORMAT, **filled, "data": data, "methods": self.methods})


def parse_settings(values: dict[str, Any]) -> Settings:
    """None stands for the default."""
    for name in values:
        if name in DataOptions.model_fields:
            raise InputError(f"{name!r} says how data is read. Give it to tailorfed.load, or under [data] in a file.")
        if name not in Settings.model_fields:
            raise InputError(f"There is no setting {name!r}. {did_you_mean(name, [*Settings.model_fields, 'set'])}")
    try:
        return Settings(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].replace("Input should", "It should")
        raise InputError(f"{flag(str(problem['loc'][0]))} cannot be {problem['input']!r}. {reason}.") from None


def read_toml(path: Path) -> dict[str, Any]:
    """The file's settings under the names that `Settings` has, with "methods" and "set" as they were written."""
    try:
        values = _underscored(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend it there.") from None
    check_format(values.pop("format", FORMAT), FORMAT, path)
    data = values.pop("data", {})
    data = _underscored(data) if isinstance(data, dict) else {"source": data}
    data |= {name: values.pop(name) for name in list(values) if name in DataOptions.model_fields}
    if "method" in values:
        values["methods"] = values.pop("method")
    source = data.pop("source", None)
    data["dictionary"] = _beside(path, data.get("dictionary"))
    try:
        parse_settings({name: value for name, value in values.items() if name not in ("methods", "set", "out")})
        return values | {
            "source": _beside(path, source),
            "public": _beside(path, values.get("public")),
            "profiles": _beside(path, values.get("profiles")),
            "data": parse_options(**data),
        }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _underscored(values: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in values.items()}


def _beside(config: Path, name: Any) -> Any:
    """A path in a file counts from that file's folder, where something of that name lies there."""
    return str(config.parent / name) if isinstance(name, str) and (config.parent / name).exists() else name
