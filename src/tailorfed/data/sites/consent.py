"""A profile in plain words, for the member who decides whether to send it."""

from __future__ import annotations

from collections import Counter

from tailorfed.data.phrases import counted, shape_text
from tailorfed.data.sites.profile import Column, Numbers, Profile, Words
from tailorfed.data.tables.summary import FEWEST_SUMMED


def describe_profile(profile: Profile) -> list[str]:
    """Everything that the profile holds. Names are quoted in full, with control characters escaped."""
    lines = [f"Row counts: {profile.n_train:,} train, {profile.n_val:,} val, {profile.n_test:,} test."]
    lines.append(_target(profile))
    if profile.form == "arrays":
        lines.append(f"The shape of a row of x, {shape_text(profile.shape)}, and nothing of its values.")
    elif profile.form == "signals":
        lines.append(
            f"That a row is a window of {profile.shape[0]:,} samples. The channels' names, and each one's count, mean "
            f"and spread over the training windows: {_names([channel.name for channel in profile.channels])}."
        )
    elif profile.form == "images":
        sizes = ", ".join(f"{height}x{width} ({images:,})" for height, width, images in profile.sizes)
        kind = "all are grey" if profile.shape == (1,) else "some are in colour"
        lines.append(f"How many images have each size, {sizes}, and that {kind}. No pixels and no file names.")
    else:
        lines.append("Each column's name and kind, in order, and of its training rows alone:")
        lines += [f"  {column.name!r}: {_column(column, profile.n_train)}." for column in profile.columns]
    if any(isinstance(column, Numbers) for column in profile.columns):
        lines.append(
            "For numbers and dates: how many values lie in each range (3% to 6% of the value wide; about 3 years for "
            f"dates); the mean and spread within ranges of {FEWEST_SUMMED} rows or more, and of the other rows "
            "together; and how many values repeat, exceed the one before, and are not whole."
        )
    if profile.columns:
        lines.append("Nothing links one column to another or to the target.")
    return [*lines, _risks(profile)]


def _target(profile: Profile) -> str:
    target, parts = profile.target, []
    if target.labels:
        labels = ", ".join(
            f"{label.text!r} ({label.rows:,}{'' if label.trained else ', none in training'})" for label in target.labels
        )
        parts.append(f"its values, with their counts over all rows: {labels}")
    if target.moments:
        parts.append(f"its mean ({target.moments.mean:.6g}) and spread over the training rows")
    return f"The target {target.name!r}: its type; {'; '.join(parts)}."


def _column(column: Column, train_rows: int) -> str:
    filled = f"{counted(column.rows, 'value')}, {train_rows - column.rows:,} missing"
    if isinstance(column, Numbers):
        counts = _counts_by_range(column)
        alone = f", {counts.count(1):,} with a single row" if 1 in counts else ""
        return f"{column.kind}s; {filled}; counts in {counted(len(counts), 'range')}{alone}"
    if not isinstance(column, Words):
        return "that it is empty in every row"
    parts = ["text" if column.kind == "text" else "categories", filled, f"{counted(column.words, 'word')} in all"]
    if column.categories:
        parts.append(", ".join(f"{name!r} ({count:,})" for name, count in column.categories))
    if column.withheld:
        parts.append(f"{counted(column.withheld, 'different value')} counted but not named")
    return "; ".join(parts)


def _counts_by_range(column: Numbers) -> list[int]:
    counts: Counter[int] = Counter()
    for key, count in [*column.loose, *(entry[:2] for entry in column.bins)]:
        counts[key] += count
    return list(counts.values())


def _risks(profile: Profile) -> str:
    risks = []
    numbers = [column for column in profile.columns if isinstance(column, Numbers)]
    words = [column for column in profile.columns if isinstance(column, Words)]
    few = [column.name for column in numbers if 0 < column.rows < FEWEST_SUMMED]
    if profile.target.moments and 0 < profile.n_train < FEWEST_SUMMED:
        few.append(profile.target.name)
    if few:
        risks.append(f"with under {FEWEST_SUMMED} values, the mean and spread of {_names(few)} can give them exactly")
    if alone := sum(_counts_by_range(column).count(1) for column in numbers):
        risks.append(f"{counted(alone, 'value')} {'is' if alone == 1 else 'are'} alone in a range")
    if numbers:
        risks.append(
            "however few rows a range has, it shows their numbers to about 3%, the highest and lowest included, and "
            "exactly if they are whole and below 32 or all the others are known"
        )
        risks.append("a value that all rows of a range share shows exactly")
    if rare := [own.name for own in words if any(count < FEWEST_SUMMED for _, count in own.categories)]:
        risks.append(f"{_names(rare)} names categories that fewer than {FEWEST_SUMMED} rows have")
    if any(column.categories for column in words):
        risks.append("a person's name or code that fills many rows is listed like any category")
    if any(label.rows < FEWEST_SUMMED for label in profile.target.labels):
        risks.append(f"the target has values that fewer than {FEWEST_SUMMED} rows have")
    if any(images == 1 for _, _, images in profile.sizes):
        risks.append("a size that only one image has is listed")
    risks.append("the counts and sums are exact, so whoever knows all other rows can work out the last")
    return f"What could still point at single rows: {'; '.join(risks)}."


def _names(names: list[str]) -> str:
    return ", ".join(map(repr, names))
