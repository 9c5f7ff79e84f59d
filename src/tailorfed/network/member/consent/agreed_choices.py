"""The choices with which a member accepted, so that a `join` which forgets one of them asks again."""

from __future__ import annotations

from pathlib import Path

from tailorfed.network.member.setup import Setup
from tailorfed.store.files import read_json, write_json

FORMAT = 1


def remember_choices(setup: Setup, folder: Path) -> None:
    _path(folder).parent.mkdir(exist_ok=True)
    write_json(_path(folder), {"format": FORMAT, **_limits(setup)})


def would_tell_more(setup: Setup, folder: Path) -> bool:
    if not _path(folder).exists():
        return False
    now = _limits(setup)
    agreed = read_json(_path(folder), FORMAT, list(now))
    return any(limit < agreed[name] for name, limit in now.items())


def _limits(setup: Setup) -> dict[str, int]:
    """The higher each is, the less the member tells."""
    return {
        "keeps_scores": int(setup.choices.keeps_scores),
        "min_cell": setup.site.min_cell,
        "fewest_members": setup.fewest_members,
    }


def _path(folder: Path) -> Path:
    return folder / "work" / "agreed.json"
