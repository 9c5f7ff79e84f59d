"""Getting a team's secret key to every member. One member makes it, and it only ever passes here sealed."""

from __future__ import annotations

import secrets
from collections.abc import Mapping

from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.training.exchanges import Wanted, exactly, exchange
from tailorfed.network.protocol import Exchange, InstructionKind
from tailorfed.privacy.ckks import MOST_KEY_BYTES
from tailorfed.privacy.sealing import KEY_BYTES, SEAL_BYTES

_AT_ONCE = 16  # members that get the key in one pass


def hand_out_key(c: Campaign) -> bool:
    """One pass. Returns whether anything has changed, which is then to be committed."""
    progress = c.progress
    seats = {number: seat for number, seat in enumerate(progress.seats) if c.registry.belongs(seat.member_id)}
    if progress.key and not any(seat.has_key for seat in seats.values()):
        for label in [label for label in c.labels if c.plans[label].protection]:
            c.fail(label, f"{label} cannot go on: every member that had the team's key has left.")
        return False
    present = [number for number, seat in seats.items() if not c.registry.is_away(seat.member_id)]
    lacking = [number for number in present if not seats[number].has_key][:_AT_ONCE]
    givers = [number for number in present if seats[number].has_key] if progress.key else lacking
    if not lacking or not givers:
        return False

    def ask(kind: InstructionKind, asked: Mapping[int, Exchange], wanted: Wanted) -> dict[int, Exchange]:
        id = f"{progress.step}.{secrets.token_hex(4)}"  # nothing here needs to be the same after a restart
        answers = list(exchange(c, id, kind, asked, wanted, lambda _: 0))
        for label in [label for label in c.labels if c.plans[label].protection]:
            c.note_troubles(label, {own.seat: own.errors[label] for own in answers if label in own.errors})
        return {own.seat: own.told for own in answers if own.told}

    giver = secrets.choice(givers)  # so that one that cannot give does not hold up the rest
    greeted = ask("greet", dict.fromkeys({giver, *lacking}, Exchange()), Wanted(frozenset({0}), exactly(KEY_BYTES)))
    if giver not in greeted:
        return False
    public = {seat: own.pieces[0] for seat, own in greeted.items() if seat != giver}
    wanted = Wanted(frozenset(public), range(SEAL_BYTES, MOST_KEY_BYTES))
    sealed = ask("seal", {giver: Exchange(pieces=public, key=progress.key)}, wanted).get(giver)
    if sealed is None or sealed.key is None:
        return False
    is_new = progress.key is None
    progress.key = progress.key or sealed.key
    gifts = {seat: {0: greeted[giver].pieces[0], 1: piece} for seat, piece in sealed.pieces.items()}
    admitted = ask("admit", {seat: Exchange(pieces=own, key=progress.key) for seat, own in gifts.items()}, Wanted())
    for seat in (giver, *admitted):
        seats[seat].has_key = True
        c.home.audit(f"member {seats[seat].name}", "holds the team's key", c.team.id, progress.key)
    return is_new or bool(admitted)
