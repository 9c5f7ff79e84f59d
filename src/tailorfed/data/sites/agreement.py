"""The team's schema, from its members' profiles alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tailorfed.data.image_files import common_shape
from tailorfed.data.moments import pooled
from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import shape_text
from tailorfed.data.schema import ArrayInputs, ImageInputs, Inputs, Schema
from tailorfed.data.signals.encoder import SignalEncoder, SignalFormat
from tailorfed.data.signals.windows import default_stride
from tailorfed.data.sites.columns import match_names, received
from tailorfed.data.sites.labels import TeamTarget, agree_on_target
from tailorfed.data.sites.outline import Outline, check_fits, outline_of
from tailorfed.data.sites.profile import Profile
from tailorfed.data.tables.encoder import Reading
from tailorfed.data.tables.fit import check_encoded_size
from tailorfed.data.tables.merge import merge
from tailorfed.data.tables.spelling import counted, listed, shown
from tailorfed.data.tables.summary import Summary
from tailorfed.data.tables.table import Kind, Remarks
from tailorfed.errors import InputError


@dataclass(frozen=True)
class Agreement:
    schema: Schema
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def agree(profiles: Mapping[str, Profile], options: DataOptions) -> Agreement:
    """`profiles` are by member name, and `options` are the task's."""
    # In the order of their files in a folder, whose first gives the columns their order and spelling.
    profiles = {member: profiles[member] for member in sorted(profiles, key=lambda member: f"{member}.")}
    outline = outline_of(list(profiles.values()))
    if outline is None:
        raise InputError("The team has no members with data yet. Invite some.")
    _check_members(profiles, outline)
    if not any(profile.n_train for profile in profiles.values()):
        raise InputError(f"No row of {listed(profiles)} is marked 'train'. Mark the rows to train on.")
    target = agree_on_target(profiles, options.task)
    remarks = _remarks_on(profiles, target, options)

    inputs: Inputs
    if outline.form == "table":
        inputs, shape = _table_inputs(profiles, outline, options, remarks)
    elif outline.form == "signals":
        inputs, shape = _signal_inputs(profiles, outline, options, remarks)
    elif outline.form == "images":
        inputs, shape = ImageInputs(), _image_shape(profiles, options, remarks)
    else:
        inputs, shape = ArrayInputs(tokens=options.tokens), outline.shape
    schema = Schema(
        task=target.task,
        target=target.name,
        client_column=options.client,
        classes=target.classes,
        label_type=target.label_type,
        target_mean=target.mean,
        target_scale=target.scale,
        input_shape=shape,
        inputs=inputs,
    )
    return Agreement(schema, tuple(remarks.notes), tuple(remarks.warnings))


def _check_members(profiles: Mapping[str, Profile], outline: Outline) -> None:
    first = next(iter(profiles))
    # A member of another form shares no column, and so is looked for first.
    for member in sorted(profiles, key=lambda member: profiles[member].form == outline.form):
        try:
            check_fits(profiles[member], outline.model_copy(update={"target": None}))
        except InputError as error:
            raise InputError(f"Member {shown(member)} does not fit the team of {shown(first)}. {error}") from None


def _remarks_on(profiles: Mapping[str, Profile], target: TeamTarget, options: DataOptions) -> Remarks:
    train, val, test = (sum(getattr(own, part) for own in profiles.values()) for part in ("n_train", "n_val", "n_test"))
    task = f"Task: {target.task}. The target {shown(target.name)} has "
    if target.task == "regression":
        task += f"the mean {target.mean:g} and the standard deviation {target.scale:g}."
        doubtful, other = all(own.target.labels for own in profiles.values()), "classification"
    else:
        task += f"{len(target.classes):,} classes ({listed(target.classes, most=12)})."
        doubtful, other = len(target.classes) > 2 and target.label_type != "text", "regression"
    if doubtful and options.task is None:
        task += f" If that is wrong, the task needs --task {other}."
    rows = f"{counted(train + val + test, 'row')}, {counted(len(profiles), 'member')}"
    remarks = Remarks([f"{rows}; {train:,} train, {val:,} val, {test:,} test.", task], list(target.warnings))
    if not val:
        remarks.notes.append("There are no validation rows, so nothing is selected and the last round counts.")
    if unscored := [member for member, own in profiles.items() if not own.n_test]:
        remarks.notes.append(f"Without test rows, {listed(unscored)} cannot be scored.")
    if idle := [member for member, own in profiles.items() if not own.n_train]:
        remarks.warnings.append(f"Without training rows, {listed(idle)} can only use what others learn.")
    if len(profiles) == 1:
        remarks.warnings.append(f"There is only one member, {listed(profiles)}, so nobody has anyone to learn from.")
    return remarks


def _table_inputs(
    profiles: Mapping[str, Profile], outline: Outline, options: DataOptions, remarks: Remarks
) -> tuple[Inputs, tuple[int, ...]]:
    kinds: dict[str, Kind] = {name: "number" if kind == "empty" else kind for name, kind in outline.columns}
    if not kinds:
        raise InputError(
            f"The tables of {listed(profiles)} have no column in common but the target. Rename them alike."
        )
    summaries = []
    for member, profile in profiles.items():
        own = {column.name: column for column in profile.columns}
        found = match_names(kinds, own)
        columns = tuple(received(own.pop(found[name]), name, kind, profile.n_train) for name, kind in kinds.items())
        summaries.append(Summary(profile.n_train, columns))
        if own:
            remarks.notes.append(f"Left out {listed(own)} of {shown(member)}, which not every member has.")
    forced = match_names((*options.categorical, *options.numeric, *options.text), kinds).values()
    fitted = merge(summaries, reading=Reading(), forced=set(forced))
    check_encoded_size(fitted.encoder, max(profile.rows for profile in profiles.values()))
    remarks.notes += fitted.notes
    remarks.warnings += fitted.warnings
    return fitted.encoder, (fitted.encoder.width,)


def _signal_inputs(
    profiles: Mapping[str, Profile], outline: Outline, options: DataOptions, remarks: Remarks
) -> tuple[Inputs, tuple[int, ...]]:
    channels, (window,), moments = tuple(name for name, _ in outline.columns), outline.shape, []
    if not channels:
        raise InputError(f"The recordings of {listed(profiles)} have no channel in common. Rename them alike.")
    for member, profile in profiles.items():
        own = {channel.name: channel.moments for channel in profile.channels}
        shared = map(own.pop, match_names(channels, own).values())
        moments.append([(each.count, each.mean, each.squares) for each in shared])
        if own:
            remarks.notes.append(f"Left out {listed(own)} of {shown(member)}, which not every member has.")
    format = SignalFormat(
        channels=channels,
        window=window,
        stride=options.stride or default_stride(window),
        time_column=options.time,
        recording_column=options.recording,
        max_gap=options.max_gap,
    )
    by_channel = np.array(moments, dtype=np.float64).transpose(1, 2, 0)
    return SignalEncoder.of(format, [pooled(*own) for own in by_channel]), (len(channels), window)


def _image_shape(profiles: Mapping[str, Profile], options: DataOptions, remarks: Remarks) -> tuple[int, ...]:
    sizes: Counter[tuple[int, int]] = Counter()
    for profile in profiles.values():
        sizes.update({(height, width): images for height, width, images in profile.sizes})
    shape = common_shape(max(profile.shape[0] for profile in profiles.values()), sizes, options.image_size)
    kind = "grey" if shape[0] == 1 else "colour"
    remarks.notes.append(f"Images are read as {kind}, {shape_text(shape[1:])} pixels (height x width), from -1 to 1.")
    return shape
