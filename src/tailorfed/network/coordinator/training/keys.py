"""Gets an encrypted team's secret key to every member. One member makes it, and it passes here only sealed."""

from __future__ import annotations

import secrets
from collections.abc import Mapping

from tailorfed.clients.faults import MethodError
from tailorfed.network.coordinator.training.quorum import encrypted_labels
from tailorfed.network.coordinator.training.team import TrainingTeam
from tailorfed.network.protocol import Exchange, InstructionKind
from tailorfed.network.transport.exchanges import AnswerSpec, exactly
from tailorfed.privacy.ckks import MOST_KEY_BYTES
from tailorfed.privacy.sealing import KEY_BYTES, SEAL_BYTES

_AT_ONCE = 16  # members that get the key in one pass


def hand_out_key(team: TrainingTeam) -> bool:
    """Gives the key to some of the members that lack it. Returns whether there is a change to commit."""
    progress = team.progress
    members = {client: entry for client, entry in enumerate(progress.clients) if team.registry.belongs(entry.member_id)}
    if progress.key and not any(entry.has_key for entry in members.values()):
        for label in encrypted_labels(team):
            error = MethodError(f"{label} cannot go on: every member that had the team's key has left.")
            progress.run.methods[label].fail(error)
        return True
    present = [client for client, entry in members.items() if not team.registry.is_away(entry.member_id)]
    lacking = [client for client in present if not members[client].has_key][:_AT_ONCE]
    givers = [client for client in present if members[client].has_key] if progress.key else lacking
    if not lacking or not givers:
        return False

    team.task_queue.tidy()  # a pass that fails commits nothing, and its replies must not pile up
    giver = secrets.choice(givers)  # so that one that cannot give does not hold up the rest
    one_key = AnswerSpec(frozenset({0}), exactly(KEY_BYTES))
    greeted = _ask(team, "greet", dict.fromkeys({giver, *lacking}, Exchange()), one_key)
    if giver not in greeted:
        return False
    public_keys = {client: answer.pieces[0] for client, answer in greeted.items() if client != giver}
    sealed_keys = AnswerSpec(frozenset(public_keys), range(SEAL_BYTES, MOST_KEY_BYTES))
    sealed = _ask(team, "seal", {giver: Exchange(pieces=public_keys, key=progress.key)}, sealed_keys).get(giver)
    if sealed is None or sealed.key is None:
        return False
    is_new = progress.key is None
    progress.key = progress.key or sealed.key
    asked = {
        client: Exchange(pieces={0: greeted[giver].pieces[0], 1: piece}, key=progress.key)
        for client, piece in sealed.pieces.items()
    }
    admitted = _ask(team, "admit", asked, AnswerSpec())
    for client in (giver, *admitted):
        members[client].has_key = True
        team.home.audit(f"member {members[client].name}", "holds the team's key", team.id, progress.key)
    return is_new or bool(admitted)


def _ask(
    team: TrainingTeam, kind: InstructionKind, asked: Mapping[int, Exchange], spec: AnswerSpec
) -> dict[int, Exchange]:
    """Returns the answers of the members that take part, by client."""
    id = f"{team.progress.step}.{secrets.token_hex(4)}"  # nothing here needs to be the same after a restart
    answers = list(team.channel().ask(id, kind, asked, spec, lambda _: 0))
    for label in encrypted_labels(team):
        team.note_errors(label, {answer.client: answer.errors[label] for answer in answers if label in answer.errors})
    return {answer.client: answer.exchange for answer in answers if answer.exchange}
