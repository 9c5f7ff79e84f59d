"""A profile in plain words, for the member who decides whether to send it."""

from __future__ import annotations

from tailorfed.data.sites.profile import Profile


def describe_profile(profile: Profile) -> list[str]:
    names = ", ".join(repr(column.name) for column in (profile.target, *profile.columns))
    return [f"The names and kinds of these columns, and no count or value: {names}."]
