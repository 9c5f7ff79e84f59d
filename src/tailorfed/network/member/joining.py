"""`tailorfed join`: show the task, ask, and then do the team's orders until it is over."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from tailorfed.errors import InputError
from tailorfed.execute.choice import check_device
from tailorfed.experiment.display import Display
from tailorfed.network.credentials import Invitation
from tailorfed.network.member.consent import consent_lines
from tailorfed.network.member.service import Service
from tailorfed.network.member.setup import Choices, Setup
from tailorfed.network.membership import Membership, Say, accept, consider, read_membership, while_it_belongs
from tailorfed.store.files import write_atomically
from tailorfed.store.run_folder import RunFolder

_BEFORE_ACCEPTING = {"disclosure.json", ".disclosure.json.partial", ".member.json.partial", ".lock"}


def join(invitation: Invitation, choices: Choices, out: Path, agrees: Callable[[], bool]) -> bool:
    """Whether the member has its models now, rather than having declined."""
    folder, display = RunFolder(out), Display(quiet=False)

    def say(line: str) -> None:
        display.say([line])

    check_device(choices.device)
    if not choices.data.expanduser().exists() and not folder.results.exists():
        raise InputError(f"There is no {choices.data}. Check the path.")
    is_own = folder.membership.exists() or (
        folder.path.is_dir() and {p.name for p in folder.path.iterdir()} <= _BEFORE_ACCEPTING
    )
    if not is_own:
        folder.check_free()
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder.path} cannot be made: {error.strerror}. Choose another --out.") from None
    with folder.locked():
        stored = read_membership(folder.membership)
        membership = consider(invitation, stored, "member", folder.path, say)
        if membership.standing == "left":
            raise InputError(f"{membership.offer.name} has left {membership.offer.team}. Ask for a new invitation.")
        if stored and stored.standing == "finished":
            return True
        setup = Setup(membership.offer, choices)
        if membership.fingerprint not in (None, setup.site.fingerprint):
            raise InputError(
                f"The rows of {choices.data} are not those that {membership.offer.name} joined with. Put them back, "
                "with the same options; or ask for a new invitation, and join with a new --out."
            )
        if membership is not stored:
            disclosure, agreed = folder.path / "disclosure.json", None
            while agreed != setup.site.profile:
                if agreed is not None:
                    display.say(
                        ["", "Others have joined meanwhile, and the team's columns change what you would send.", ""]
                    )
                write_atomically(disclosure, setup.site.profile.model_dump_json(indent=1))
                display.say(
                    consent_lines(membership, setup.task, setup.methods, setup.site, setup.offloads, disclosure)
                )
                if not agrees():
                    return False
                agreed = setup.site.profile
                if stored is None:  # reading takes time, in which the first to accept settles the columns
                    membership = _reconsidered(membership, invitation, folder.path, say)
                    setup = setup if membership.offer == setup.offer else Setup(membership.offer, choices)
        elif not set(setup.offloads) <= set(membership.offloads):
            raise InputError("With this --profile, more would go to the edge than you agreed to. Give the earlier one.")
        if not membership.is_welcomed:
            membership.fingerprint, membership.offloads = setup.site.fingerprint, setup.offloads
            accept(membership, invitation, setup.site.profile.model_dump(mode="json"), folder.membership, say)
        say(f"{membership.offer.name} is in {membership.offer.team}. If this stops, the same command goes on.")
        with while_it_belongs(membership), membership.link(say) as link, link.beating(setup.task.heartbeat):
            Service(link, setup, membership, folder, display).run()
        membership.standing, membership.credential = "finished", ""  # so that the folder can be passed on
        membership.save(folder.membership)
        shutil.rmtree(folder.path / "work", ignore_errors=True)
    return True


def _reconsidered(draft: Membership, invitation: Invitation, folder: Path, say: Say) -> Membership:
    """With the team's columns as they are now. All else stays as the member has read it."""
    now = consider(invitation, None, "member", folder, say).offer
    offer = draft.offer.model_copy(update={"outline": now.outline, "agreed_schema": now.agreed_schema})
    return draft.model_copy(update={"offer": offer})
