"""The scores at the end of training: one sum over the members, and the rounded figures that each may send openly."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from tailorfed.core.tensors.record import Record
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.team.format_1 import read_format_1
from tailorfed.evaluate.team.member_scores import OpenScores, score_sums_size
from tailorfed.network.coordinator.training.progress import FinalScores
from tailorfed.network.coordinator.training.team import TrainingTeam
from tailorfed.network.payloads import Payload, TensorSpec
from tailorfed.network.protocol import FINAL_SCORES, Instruction, Received, Reply, parse_message
from tailorfed.network.transport.gathering import gather
from tailorfed.network.transport.replies import MESSAGE_BYTES, open_reply
from tailorfed.network.transport.secure_sums import SecureSum, Vector
from tailorfed.network.transport.task_queue import Posted
from tailorfed.privacy.row_scores import noisy_scores_size
from tailorfed.privacy.secure_sum import SumRefused

FORMAT = 2  # of a member's stored scores


def sum_final_scores(
    team: TrainingTeam,
    labels: list[str],
    instructions: Mapping[int, tuple[Instruction, Record]],
    needed: Callable[[int], int],
) -> FinalScores:
    """Has the members score their final models, and sums their scores.

    Call it only once. A second sum, with a member that has come back late, would show that member's own figures.

    Args:
        team: The team.
        labels: The methods that have final models.
        instructions: Each client's `score` instruction, with its tensors.
        needed: Gives the quorum for a number of members that were asked.
    """
    final = FinalScores(total=None, labels=labels, clients=[], is_noisy=team.settings.protection.has_row_privacy)
    size = _size(team, labels)
    if not size:
        return final
    sums = Record() if team.hiding.summaries else Record(sums=torch.zeros(size, dtype=torch.float64))
    answers = _ask(team, instructions, TensorSpec.of(sums), needed)
    if team.hiding.summaries:
        try:
            total, final.clients = _hidden_total(team, {client: reply for client, (reply, _) in answers.items()}, size)
            final.total = total.tolist()
        except SumRefused as error:
            team.progress.warnings.append(f"There are no test scores of the whole team: {error}.")
    elif answers:
        final.total = np.sum([tensors.sums.numpy() for _, tensors in answers.values()], axis=0).tolist()
        final.clients = sorted(answers)
    return final


def _size(team: TrainingTeam, labels: list[str]) -> int:
    """Returns the length of a member's vector of scores. It is 0 where the test rows are of too few people."""
    totals = team.progress.totals
    if team.settings.protection.has_row_privacy:
        return noisy_scores_size(team.plans, team.metric, team.schema)
    if totals and not team.is_stream and totals.people[2] < FEWEST_PEOPLE:
        return 0
    return score_sums_size(team.metric, team.schema, labels)


def _ask(
    team: TrainingTeam,
    instructions: Mapping[int, tuple[Instruction, Record]],
    spec: TensorSpec,
    needed: Callable[[int], int],
) -> dict[int, tuple[Reply, Record]]:
    def read(client: int, received: Received) -> tuple[Reply, Record]:
        reply, opened = open_reply(received, instructions[client][0])
        return reply, opened.tree_of(spec)

    member_ids = {client: team.progress.clients[client].member_id for client in instructions}
    posted = {}
    for client, (instruction, tensors) in instructions.items():
        payload = Payload(instruction.model_dump_json(exclude_defaults=True), tensors)
        posted[member_ids[client]] = Posted(instruction.id, payload, MESSAGE_BYTES + spec.size, partial(read, client))
    team.task_queue.post(posted)
    # The deadline is for rounds, and writing models may take longer.
    received = gather(team.task_queue, team.registry, dict.fromkeys(posted, 1), needed, deadline=None)
    return {client: read(client, received[id]) for client, id in member_ids.items() if id in received}


def _hidden_total(team: TrainingTeam, replies: Mapping[int, Reply], size: int) -> tuple[np.ndarray, list[int]]:
    """Returns the secure sum of the scores, and whose they are. Raises `SumRefused` if none is safe to take.

    The total, less the scores that are sent openly, is the total of the members that keep theirs. So either enough
    members keep theirs, with enough people among them, or the sum leaves those out.
    """
    keys = {client: bytes.fromhex(reply.score_keys) for client, reply in replies.items() if reply.score_keys}
    sending = {client for client in keys if not replies[client].keeps_scores}
    vector = Vector(size, empty_at=sending)
    keeping = keys.keys() - sending
    may_be_few_people = len(keeping) < FEWEST_PEOPLE and all(replies[client].has_few_people for client in keeping)
    if len(keeping) < team.fewest_members or (sending and may_be_few_people):
        if len(sending) < team.fewest_members <= len(keys):
            raise SumRefused("with those that were told, they would show those of a member that keeps its own")
        vector = Vector(size)
        keys = {client: keys[client] for client in sorted(sending)}
    secure = SecureSum(team.channel(), str(team.progress.step), "final", {FINAL_SCORES: vector}, team.sum_rules)
    return secure.totals(keys)[FINAL_SCORES], sorted(secure.survivors)


def checked_scores(team: TrainingTeam, content: dict[str, Any] | None) -> str:
    """Returns a member's answer to `finish` as it is stored. Raises `ValueError` unless it fits the task."""
    if content is None:
        return json.dumps({"format": FORMAT, "scores": None})
    scores = parse_message(OpenScores, json.dumps(content))
    if not scores.methods.keys() <= team.plans.keys() or scores.chosen not in (None, *scores.methods):
        raise ValueError("the scores name a method that the task does not have")
    return json.dumps({"format": FORMAT, "scores": scores.model_dump(mode="json")})


def stored_scores(team: TrainingTeam) -> dict[int, str]:
    """Returns the stored answers to `finish`, by client."""
    found = {}
    for client, entry in enumerate(team.progress.clients):
        (content,) = team.home.execute("SELECT content FROM scores WHERE tenure = ?", entry.member_id).fetchone()
        if content is not None:
            found[client] = content
    return found


def open_scores(team: TrainingTeam, labels: list[str], stored: str | None) -> OpenScores | None:
    """Reads a member's stored scores. Returns None if it has not answered, or keeps its scores."""
    if stored is None:
        return None
    content = json.loads(stored)
    if content["format"] == 1:
        return read_format_1(stored, team.metric, team.schema, labels)[1]
    return None if content["scores"] is None else OpenScores.model_validate_json(json.dumps(content["scores"]))


def from_format_1(team: TrainingTeam, labels: list[str], stored: Mapping[int, str]) -> FinalScores:
    """Returns the total of a team whose members sent their sums openly, and may be gone. `stored` is by client."""
    vectors = [read_format_1(content, team.metric, team.schema, labels)[0] for content in stored.values()]
    return FinalScores(total=np.sum(vectors, axis=0).tolist(), labels=labels, clients=sorted(stored))
