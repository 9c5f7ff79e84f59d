"""All that a member does to protect what it sends. It follows the task that it accepted, and never an order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.network.member.spending import Spending
from tailorfed.network.parcels import Parcel
from tailorfed.network.protocol import OF_A_KEY, Order, Part, Reply
from tailorfed.runtime.faults import NOT_THE_METHODS, MethodError

if TYPE_CHECKING:
    from tailorfed.network.member.encrypting import Encrypting, KeyRing
    from tailorfed.network.member.masking import Masking


class Protections:
    def __init__(
        self, plans: Mapping[str, Plan], name: str, rows: int, folder: Path, say: Callable[[str], None]
    ) -> None:
        self._name, self._say = name, say
        self._masking: dict[str, Masking] = {}
        self._encrypting: dict[str, Encrypting] = {}
        self._ring: KeyRing | None = None
        self._spending: Spending | None = None
        self._charged: set[str] = set()
        for number, (label, plan) in enumerate(plans.items()):
            if (protection := plan.protection) is None:
                continue
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if protection.of_rows:
                self._spending = self._spending or Spending(folder / "budget.json", protection.of_rows.rounds)
                self._charged.add(label)
            if protection.hiding == "secure-sum":
                from tailorfed.network.member.masking import Masking

                self._masking[label] = Masking(plan, rows, folder / f"sum-{number}")
            elif protection.hiding == "encrypt":
                from tailorfed.network.member.encrypting import Encrypting, KeyRing

                self._ring = self._ring or KeyRing(folder / "key.json", say)
                self._encrypting[label] = Encrypting(plan, rows, self._ring)

    @property
    def rounds_charged(self) -> dict[str, int]:
        return {label: self._spending.rounds.get(label, 0) for label in self._charged if self._spending}

    def is_spent(self, label: str) -> bool:
        if is_spent := bool(self._spending and label in self._charged and self._spending.is_spent(label)):
            self._say(f"{label}: your privacy budget is spent, so nothing more is trained or sent.")
        return is_spent

    def charge(self, label: str) -> None:
        if self._spending and label in self._charged:
            self._spending.charge(label)

    def opened(self, label: str, part: Part, sent: Record) -> Record:
        """The method's message."""
        with self._as_the_methods_fault(label, part.done):
            return self._encrypting[label].open(part.done + 1, sent) if label in self._encrypting else sent

    def hidden(self, label: str, order: Order, reply: Record, down: Record) -> Record:
        """What leaves in place of the reply."""
        round = order.parts[label].done + 1
        with self._as_the_methods_fault(label, round):
            if label in self._masking:
                return self._masking[label].offer(round, reply, down)
            return self._encrypting[label].seal(reply, down, order.members) if label in self._encrypting else reply

    def answer(self, order: Order) -> Parcel:
        """To an order of a secure sum, or one that passes on the key."""
        asked, is_of_key = order.exchange, order.kind in OF_A_KEY
        if asked is None or not (self._ring if is_of_key else asked.method in self._masking):
            raise ConnectionError("The coordinator asks for work that is not in the task that you accepted.")
        reply, tensors = Reply(order=order.id), Record()
        try:
            with self._as_the_methods_fault(asked.method or "Passing on the key", order.round + 1):
                if is_of_key and self._ring:
                    reply = Reply(order=order.id, exchange=self._ring.answer(order.kind, asked))
                elif answer := self._masking[asked.method].answer(order.kind, asked):
                    reply, tensors = Reply(order=order.id, exchange=answer[0]), answer[1]
        except MethodError as error:
            self._say(f"Warning: {error}")
            reply = Reply(order=order.id, errors={asked.method: str(error)[:1000]})
        return Parcel(reply.model_dump_json(exclude_unset=True), tensors)

    @contextmanager
    def _as_the_methods_fault(self, label: str, round: int) -> Iterator[None]:
        try:
            yield
        except NOT_THE_METHODS:
            raise
        except (ValueError, ArithmeticError) as error:
            raise MethodError(f"{label} stopped in round {round} at client {self._name!r}: {error}") from None
