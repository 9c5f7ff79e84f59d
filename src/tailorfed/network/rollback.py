"""Refusing the instructions of a coordinator that serves an older copy of its home.

An instruction says which states a member may delete. One from an older copy knows nothing of the newest states, so
obeying it would lose them for good. Two numbers never fall while one home is served: the step with which an
instruction's id begins, and the step of the latest state that an instruction names.

A home that `tailorfed restore` has made begins a new *epoch*, whose steps are above all earlier ones. It may name
earlier states, if the member still has them.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tailorfed.network.link import Link
from tailorfed.network.protocol import ROOT, Instruction

_MARKER = "counted-"  # an empty file, whose name ends with the step of the latest state that has counted
_STEPS_IN_AN_EPOCH = 10**9


def first_step_of(epoch: int) -> int:
    """Returns the step with which a restored home goes on. Its epoch is the time of the restore, in seconds."""
    return epoch * _STEPS_IN_AN_EPOCH


def epoch_of(instruction: Instruction) -> int:
    """Returns 0, or the epoch of the last restore before this instruction."""
    return max(_steps([instruction.id]), default=0) // _STEPS_IN_AN_EPOCH


class RollbackGuard:
    def __init__(self, link: Link, work: Path) -> None:
        """`work` is the member's folder of work, which has its `states`."""
        self._link = link
        self._work = work
        self._step = max(_steps(path.stem for path in work.glob("states/*.safetensors")), default=-1)
        self._counted = max(_steps(path.name.removeprefix(_MARKER) for path in work.glob(f"{_MARKER}*")), default=-1)

    def check(self, instruction: Instruction) -> None:
        """Raises `ConnectionError` for an instruction from an older copy. Call it before acting on one."""
        step = max(_steps([instruction.id]), default=self._step)
        if step < self._step:
            _refuse(self._link)
        if not instruction.parts:
            return
        # An older copy that goes on without this member soon has higher steps, but never learns of its later work.
        named = [*instruction.hold, *(part.base for part in instruction.parts.values() if part.base)]
        counted = max((earlier for earlier in _steps(named) if earlier < step), default=-1)
        if counted < self._counted and not self._can_go_back(instruction, counted):
            _refuse(self._link)
        if counted > self._counted:
            self._record(counted)
        self._step = step

    def _can_go_back(self, instruction: Instruction, counted: int) -> bool:
        """Returns whether the home was restored since this member's last work, from a backup that it has kept."""
        if self._counted >= first_step_of(epoch_of(instruction)):
            return False
        stored = _steps(path.stem for path in self._work.glob("states/*.safetensors"))
        return counted < 0 or counted in stored

    def _record(self, counted: int) -> None:
        (self._work / f"{_MARKER}{counted}").touch()
        (self._work / f"{_MARKER}{self._counted}").unlink(missing_ok=True)
        self._counted = counted


def check_relay(link: Link, instruction: Instruction, answered: str) -> None:
    """Raises as `RollbackGuard.check` does, for an edge that has a stored reply to the instruction `answered`."""
    if _steps([instruction.id]) < _steps([answered]):
        _refuse(link)


def forget_counted(work: Path) -> None:
    """Starts the count afresh for a member that the team takes in as new, so that its earlier states go unnamed."""
    for path in work.glob(f"{_MARKER}*"):
        path.unlink()


def _refuse(link: Link) -> None:
    with suppress(ConnectionError):
        link.send_once("POST", f"{ROOT}/rollback")
    raise ConnectionError(
        "The coordinator serves an older copy of its home: the team has trained further than that copy knows. Nothing "
        "was changed here. Once it serves the newest copy, or restores one of its last three backups, the same "
        "command goes on. If those are lost, the initiator can create a new team."
    )


def _steps(instruction_ids: Iterable[str]) -> list[int]:
    beginnings = (instruction_id.partition(".")[0] for instruction_id in instruction_ids)
    return [int(beginning) for beginning in beginnings if beginning.isdecimal()]
