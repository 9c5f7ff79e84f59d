"""Reading the progress in a checkpoint of format 1."""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.outcome import CurvePoint
from tailorfed.store.checkpoint import BUFFER, MethodCheckpoint


def upgraded_progress(checkpoint: MethodCheckpoint) -> dict[str, Any]:
    """Returns the progress in today's format. The tensors have stayed where they were."""
    old = checkpoint.progress
    assert old
    jobs = dict(old.get("schedule", {}))
    curve = [CurvePoint(*point) for point in old["curve"]]
    method = {
        "turn": old.get("turn", old["round"]),
        "bytes_up": old["bytes_up"],
        "bytes_down": old["bytes_down"],
        "skipped_rounds": jobs.pop("skipped", 0),
        "scored_round": curve[-1].round if curve else 0,
        "curve": curve,
        "best": CurvePoint(*old["best"]) if old["best"] else None,
    }
    if (buffer := checkpoint.get(BUFFER, 0)) is not None:
        method |= {"version": int(buffer.version), "buffered": int(buffer.waiting)}
    population = {"clock": old.get("tally", {}), "jobs": jobs}
    return {"round": old["round"], "seconds": old["seconds"], "site": population, "method": method}
