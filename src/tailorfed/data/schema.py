"""What a model's inputs and outputs mean. Stored with a run, so that new rows are encoded as the training rows were."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    PlainSerializer,
    PlainValidator,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    Tag,
    model_serializer,
)

from tailorfed.tasks import Task, find_task

LabelType = Literal["text", "integer", "float", "boolean"]


def _known_task(name: Any) -> Task:
    if not isinstance(name, str):
        raise ValueError("a task is given by its name")
    return find_task(name)


StoredTask = Annotated[Task, PlainValidator(_known_task), PlainSerializer(str)]


class InputPart(BaseModel):
    """One of several input arrays, whose values lie side by side in each row of `x`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str | None  # the model's argument, or None if it is passed by position
    shape: tuple[int, ...]  # of one row
    dtype: Literal["float", "int", "bool"]


class ArrayInputs(BaseModel):
    """Arrays are used as they are."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["array"] = "array"
    tokens: bool = False  # x is int64 rather than float32
    parts: tuple[InputPart, ...] = ()  # empty for a single input

    @model_serializer(mode="wrap")
    def _without_empty_parts(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored schemas are compared as they were written, and those of one input have no `parts`."""
        return {name: value for name, value in serialize(self).items() if name != "parts" or value}


class ImageInputs(BaseModel):
    """Images are resized to the input shape (channels, height, width), and a pixel p becomes p / 127.5 - 1."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["image"] = "image"
    levels: tuple[float, float] | None = None  # the values of black and white in images of more than 8 bits
    pages: int = 1  # of each TIFF file; the channels are those of all pages, in order


def _kind(inputs: Any) -> Any:
    return inputs.get("kind") if isinstance(inputs, dict) else getattr(inputs, "kind", None)


def _table_encoder(inputs: Any) -> BaseModel:
    from tailorfed.data.encode.table_encoder import TableEncoder

    return TableEncoder.model_validate(inputs)


def _signal_encoder(inputs: Any) -> BaseModel:
    from tailorfed.data.encode.signal_encoder import SignalEncoder

    return SignalEncoder.model_validate(inputs)


if TYPE_CHECKING:
    from tailorfed.data.encode.signal_encoder import SignalEncoder
    from tailorfed.data.encode.table_encoder import TableEncoder

    Inputs = ArrayInputs | ImageInputs | TableEncoder | SignalEncoder
else:
    # The same union, but the encoders, which bring in pandas, are imported only when the kind is theirs.
    Inputs = Annotated[
        Annotated[ArrayInputs, Tag("array")]
        | Annotated[ImageInputs, Tag("image")]
        | Annotated[SerializeAsAny[BaseModel], BeforeValidator(_table_encoder), Tag("table")]
        | Annotated[SerializeAsAny[BaseModel], BeforeValidator(_signal_encoder), Tag("signal")],
        Discriminator(_kind),
    ]


class NamedTarget(Protocol):
    """What a schema keeps of a target, be it a dataset's or a team's."""

    @property
    def name(self) -> str: ...
    @property
    def task(self) -> Task: ...
    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def label_type(self) -> LabelType: ...


class Schema(BaseModel):
    """What a model's inputs and outputs mean. It is also the `TargetSummary` that its task encodes targets by."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    task: StoredTask
    target: str
    client_column: str | None = None
    classes: tuple[str, ...] = ()  # the user's own spelling of each label, in class-number order
    label_type: LabelType = "text"  # how Python callers get labels back
    target_mean: float = 0.0  # of a target of numbers, over all clients' training rows
    target_scale: float = 1.0  # its standard deviation
    input_shape: tuple[int, ...]
    inputs: Inputs = ArrayInputs()  # how raw inputs become x

    @classmethod
    def of(
        cls,
        target: NamedTarget,
        mean: float,
        scale: float,
        inputs: Inputs,
        shape: tuple[int, ...],
        client_column: str | None,
    ) -> Schema:
        """Returns the schema of a target with this mean and scale, and of inputs of this shape."""
        return cls(
            task=target.task,
            target=target.name,
            client_column=client_column,
            classes=target.classes,
            label_type=target.label_type,
            target_mean=mean,
            target_scale=scale,
            input_shape=shape,
            inputs=inputs,
        )

    @property
    def outputs(self) -> int:
        """The number of a model's outputs."""
        return self.task.outputs(self)

    def is_in_order(self, time_column: str | None) -> bool:
        """Returns whether the rows follow each other in time, so that neighbours are alike."""
        return time_column is not None or self.inputs.kind == "signal"
