"""A member's encryption and privacy budget. They follow the task that it accepted, and never an instruction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tailorfed.clients.faults import MethodError
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.record import Record
from tailorfed.errors import InputError
from tailorfed.network.member.store.budget_ledger import BudgetLedger
from tailorfed.network.payloads import Payload
from tailorfed.network.protocol import Instruction, Part, Reply
from tailorfed.privacy.summands import OutOfRangeError

if TYPE_CHECKING:
    from tailorfed.network.member.outgoing.encrypting import Encrypting, KeyRing


class Protections:
    """Encrypts replies and charges the budget. `round` is the team's round at this process's first instruction."""

    def __init__(
        self, plans: Mapping[str, Plan], name: str, rows: int, round: int, folder: Path, say: Callable[[str], None]
    ) -> None:
        self._name = name
        self._say = say
        self._ring: KeyRing | None = None
        self._encrypting: dict[str, Encrypting] = {}
        self._spending: BudgetLedger | None = None
        self.encrypted: list[str] = []
        protected = {label: plan for label, plan in plans.items() if plan.protection}
        if not (protection := next((plan.protection for plan in protected.values()), None)):
            return
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.encrypted = list(protected) if protection.hiding == "encrypt" else []
        if protection.of_rows:
            self._spending = BudgetLedger(
                folder / "budget.json", protection.of_rows.rounds, dict.fromkeys(protected, round)
            )
        if protection.hiding == "encrypt":
            from tailorfed.network.member.outgoing import encrypting

            self._ring = ring = encrypting.KeyRing(folder / "key.json", say)
            self._encrypting = {label: encrypting.Encrypting(plan, rows, ring) for label, plan in protected.items()}

    @property
    def rounds_charged(self) -> dict[str, int]:
        return self._spending.rounds if self._spending else {}

    def is_spent(self, label: str) -> bool:
        if is_spent := bool(self._spending and self._spending.is_spent(label)):
            self._say(f"{label}: your privacy budget is spent, so nothing more is trained or sent.")
        return is_spent

    def charge(self, label: str) -> None:
        if self._spending:
            self._spending.charge(label)

    def opened(self, label: str, part: Part, sent: Record) -> Record:
        """Returns the method's message, decrypted where it came encrypted."""
        with self._as_the_methods_fault(label, part.done):
            return self._encrypting[label].open(part.done + 1, sent) if label in self._encrypting else sent

    def hide(
        self,
        instruction: Instruction,
        replies: Mapping[str, Record],
        downs: Mapping[str, Record],
        errors: dict[str, str],
    ) -> dict[str, Record]:
        """Returns the encrypted replies of all methods that were asked, or of none.

        Two methods can have the same updates, and then two sums that differ by one member give its update away.
        """
        asked = [label for label in self.encrypted if label in instruction.parts and instruction.parts[label].send]
        if not asked or not all(label in replies for label in asked):
            return {}
        sealed = {}
        for label in asked:
            try:
                sealed[label] = self._encrypting[label].seal(replies[label], downs[label], instruction.members)
            except (ValueError, OutOfRangeError) as error:
                errors[label] = self._stopped(label, instruction.parts[label].done + 1, error)
                return {}
        return sealed

    def answer(self, instruction: Instruction) -> Payload:
        """Answers an instruction that passes on the team's key."""
        if instruction.exchange is None or self._ring is None:
            raise ConnectionError("The coordinator asks for work that is not in the task that you accepted.")
        try:
            reply = Reply(
                instruction_id=instruction.id, exchange=self._ring.answer(instruction.kind, instruction.exchange)
            )
        except InputError:
            raise
        except ValueError as error:
            errors = {label: self._stopped(label, instruction.round + 1, error) for label in self.encrypted}
            reply = Reply(instruction_id=instruction.id, errors=errors)
            self._say(f"Warning: {errors[self.encrypted[0]]}")
        return Payload(reply.model_dump_json(exclude_unset=True))

    def _stopped(self, label: str, round: int, error: Exception) -> str:
        return f"{label} stopped in round {round} at client {self._name!r}: {error}"[:1000]

    @contextmanager
    def _as_the_methods_fault(self, label: str, round: int) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, ArithmeticError) as error:
            raise MethodError(self._stopped(label, round, error)) from None
