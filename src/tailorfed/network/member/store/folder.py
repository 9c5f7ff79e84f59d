"""What a member deletes when it leaves a team."""

from __future__ import annotations

import shutil
from pathlib import Path

_LEDGERS = {"budget.json", "told"}  # they hold no key, and must still count if the same folder joins again


def forget_keys(folder: Path) -> None:
    """Deletes the team's key, this member's own keys, and the secrets and shares of its sums."""
    shutil.rmtree(folder / "work" / "incoming", ignore_errors=True)
    for path in (folder / "work" / "protection").glob("*"):
        if path.name in _LEDGERS:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
