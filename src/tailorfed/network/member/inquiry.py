"""Answers an inquiry that comes after a training, when the member has to be asked first."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from tailorfed.network.inquiry_words import own_answer, what_is_sent
from tailorfed.network.link import read_instruction
from tailorfed.network.member.outgoing.row_filter import RowFilter
from tailorfed.network.member.setup import Choices, Setup
from tailorfed.network.member.store.history import History
from tailorfed.network.member.training.inquiring import InquiryAnswers
from tailorfed.network.member.training.surveying import SurveyAnswers
from tailorfed.network.membership import Membership, Say, while_it_belongs
from tailorfed.network.protocol import Inquiry, Received, Status
from tailorfed.network.work_folder import WorkFolder
from tailorfed.store.run_folder import RunFolder
from tailorfed.store.trainings import MemberTrainings

_PURPOSES = {"diagnose": "how its members differ", "evaluate": "how the models of its last training do now"}


def answer_inquiry(
    inquiry: Inquiry,
    membership: Membership,
    choices: Choices,
    trainings: MemberTrainings,
    agrees: Callable[[], bool],
    say: Say,
) -> bool:
    """Shows what the inquiry takes, and answers until it is over. Returns False if the member declines."""
    history = History(trainings.path)
    setup = Setup(history.as_asked(membership.offer, inquiry), choices, history)
    in_totals, openly = what_is_sent(inquiry.kind, setup.site.min_cell, choices.keeps_scores)
    say(f"{membership.offer.team} asks {_PURPOSES[inquiry.kind]}. Nothing is trained.")
    for line in (
        *setup.site.notes,
        f"The coordinator gets, only as a total over {setup.fewest_members} or more members: {in_totals}",
        f"It can read: {openly}",
        "Totals with and without you, or from before your rows changed, show your part.",
    ):
        say(f"  {line}")
    if not agrees():
        return False

    work = WorkFolder(trainings.path)
    work.path.mkdir(mode=0o700, exist_ok=True)
    answers = InquiryAnswers(setup, inquiry.kind, RunFolder(trainings.folder_of(membership.training)))
    say("Waiting for the other members.")
    with while_it_belongs(membership), membership.link(say) as link, link.sending_heartbeats(setup.task.heartbeat):
        survey = SurveyAnswers(link, setup, RowFilter(setup.task.settings(), work.protection), work.incoming, answers)
        received: Status | Received | None = None
        while not (isinstance(received, Status) and received.inquiry != inquiry.id):
            if isinstance(received, bytes | Path):
                instruction, _ = read_instruction(received)
                if instruction.kind not in ("keys", "inquire"):
                    raise ConnectionError("The coordinator asks for work that is not in what you accepted.")
                received = survey.obey(instruction)
            else:
                received = link.next_instruction(work.incoming)
    say(own_answer(answers.told))
    return True
