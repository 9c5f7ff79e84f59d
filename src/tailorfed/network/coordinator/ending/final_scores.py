"""The scores at the end of training: one sum over the members, and the rounded figures that each may tell openly."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch

from tailorfed.core.record import Record
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.evaluate.team.format_1 import read_format_1
from tailorfed.evaluate.team.member_scores import OpenScores, score_sums_size
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.records.progress import FinalScores
from tailorfed.network.coordinator.training.secure_sums import Piece, SecureSum
from tailorfed.network.payloads import Payload, TensorSpec
from tailorfed.network.protocol import FINAL_SCORES, Instruction, Received, Reply, parse_message
from tailorfed.network.transport.gathering import gather
from tailorfed.network.transport.replies import MESSAGE_BYTES, open_reply
from tailorfed.network.transport.task_queue import Posted
from tailorfed.privacy.row_scores import noisy_scores_size
from tailorfed.privacy.secure_sum import SumRefused

FORMAT = 2


def sum_final_scores(
    c: Campaign, labels: list[str], instructions: Mapping[int, tuple[Instruction, Record]], needed: Callable[[int], int]
) -> FinalScores:
    """`instructions` are the `score` ones with their tensors. It is taken once: a second sum, with a member that
    comes back late, would show that member's own figures."""
    final = partial(FinalScores, labels=labels, is_noisy=c.settings.protection.dp_level == "row")
    nothing = final(total=None, seats=[])
    totals = c.progress.totals
    is_stream = c.team.task.stream is not None
    if c.settings.protection.dp_level == "row":
        size = noisy_scores_size(c.plans, c.metric, c.schema)
    elif totals and not is_stream and totals.people[2] < FEWEST_PEOPLE:
        size = 0
    else:
        size = score_sums_size(c.metric, c.schema, labels)
    if not size:
        return nothing
    form = TensorSpec.of(Record() if c.hiding.summaries else Record(sums=torch.zeros(size, dtype=torch.float64)))

    def read(instruction: Instruction, received: Received) -> tuple[Reply, Record]:
        reply, opened = open_reply(received, instruction)
        return reply, opened.tree_of(form)

    member_ids = {seat: c.progress.seats[seat].member_id for seat in instructions}
    posted = {}
    for seat, (instruction, downs) in instructions.items():
        payload = Payload(instruction.model_dump_json(exclude_defaults=True), downs)
        posted[member_ids[seat]] = Posted(
            instruction.id, payload, MESSAGE_BYTES + form.size, partial(read, instruction)
        )
    c.task_queue.post(posted)
    files = gather(
        c.task_queue, c.registry, dict.fromkeys(posted, 1), needed, None
    )  # writing models is no round: no deadline
    answers = {
        seat: read(instructions[seat][0], files[member_id])
        for seat, member_id in member_ids.items()
        if member_id in files
    }
    if not c.hiding.summaries:
        total = sum((own.sums.numpy() for _, own in answers.values()), np.zeros(size))
        return final(total=total.tolist(), seats=sorted(answers)) if answers else nothing
    keys = {seat: bytes.fromhex(own.score_keys) for seat, (own, _) in answers.items() if own.score_keys}
    # The total, less the scores that are told openly, is that of the members who keep theirs.
    telling = {seat for seat in keys if not answers[seat][0].keeps_scores}
    has_enough_keeping = len(keys) - len(telling) >= c.fewest_members
    if not has_enough_keeping and len(telling) < c.fewest_members <= len(keys):
        why = "with those that were told, they would show those of a member that keeps its own"
        c.progress.warnings.append(f"There are no test scores of the whole team: {why}.")
        return nothing
    secure = SecureSum(c, "final", {FINAL_SCORES: Piece(size, empty_at=telling if has_enough_keeping else ())})
    try:
        summed = secure.totals(keys if has_enough_keeping else {seat: keys[seat] for seat in sorted(telling)})
    except SumRefused as error:
        c.progress.warnings.append(f"There are no test scores of the whole team: {error}.")
        return nothing
    return final(total=summed[FINAL_SCORES].tolist(), seats=sorted(secure.survivors))


def stored_form(c: Campaign, content: dict | None) -> str:
    """Of a member's answer to `finish`. Raises `ValueError` unless it fits the task."""
    scores = None if content is None else parse_message(OpenScores, json.dumps(content))
    if scores and not scores.methods.keys() <= c.progress.tracks.keys():
        raise ValueError("the scores name a method that the task does not have")
    return json.dumps({"format": FORMAT, "scores": scores and scores.model_dump(mode="json")})


def told_openly(c: Campaign, labels: list[str], stored: str | None) -> OpenScores | None:
    """None for a member that has not answered, or that keeps its scores."""
    if stored is None:
        return None
    if (content := json.loads(stored))["format"] == 1:
        return read_format_1(stored, c.metric, c.schema, labels)[1]
    return content["scores"] and OpenScores.model_validate_json(json.dumps(content["scores"]))


def from_format_1(c: Campaign, labels: list[str], stored: Mapping[int, str]) -> FinalScores:
    """Of a team whose members told their sums openly, and may be gone. `stored` is by seat."""
    vectors = [read_format_1(content, c.metric, c.schema, labels)[0] for content in stored.values()]
    return FinalScores(total=np.sum(vectors, axis=0).tolist(), labels=labels, seats=sorted(stored))
