"""What decides a stream beyond a run's settings."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tailorfed.data.options import Names, flag
from tailorfed.errors import InputError

FORMAT = 1
DEFAULT_EPOCHS = 3
# The options of a run that a stream has too.
OF_A_RUN = frozenset(
    {"head", "epochs", "steps", "batch_size", "lr", "optimizer", "weight_decay", "clip", "seed", "metric", "baselines"}
    | {"executor", "threads"}
)


class StreamOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    remedy: Names = Field(
        (),
        description="replay (the default), clear, generative, ewc, online-ewc, context, expansion, packnet, piggyback, "
        "hat or none. A,B compares them and A+B joins them",
    )
    detect: Literal["both", "inputs", "errors", "none"] = Field(
        "both", description="What each client watches: inputs, errors, both (the default) or none"
    )
    error_detector: Literal["adwin", "ddm", "page-hinkley"] = Field(
        "adwin", description="River's adwin (the default), ddm or page-hinkley"
    )
    changes: Names = Field((), description="Times at which a new concept is known to begin; by default at alarms")
    period: int = Field(32, ge=1, le=10**6, description="New rows of a client in a round, at most (32)")
    warm_up: int | None = Field(
        None, ge=2, description="A client's first rows, which fix the scaling and are not scored (100; 1000 if long)"
    )
    probes: int = Field(50, ge=0, le=10**5, description="Rows of a concept set apart to measure forgetting (50)")


class StreamSettings(StreamOptions):
    remedy_settings: dict[str, dict[str, Any]] = {}  # by the remedy's name


def parse_stream(values: dict[str, Any]) -> StreamSettings:
    """None stands for the default."""
    try:
        return StreamSettings(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].replace("Input should", "It should")
        raise InputError(f"{flag(str(problem['loc'][0]))} cannot be {problem['input']!r}. {reason}.") from None
