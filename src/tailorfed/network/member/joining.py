"""`tailorfed join`: show the task, ask, and then follow the team's instructions until it is over."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tailorfed.data.options import flag
from tailorfed.data.phrases import listed
from tailorfed.data.sites import Misfit, refusal
from tailorfed.data.sites.site import STREAM
from tailorfed.errors import InputError, MissingColumnError
from tailorfed.execute.choice import check_device
from tailorfed.experiment.output.display import Display
from tailorfed.network.credentials import Invitation, hashed
from tailorfed.network.link import FIRST_CONTACT_SECONDS, Link, RefusedError
from tailorfed.network.member.consent.screen import disclose
from tailorfed.network.member.service import Service
from tailorfed.network.member.setup import Choices, Setup
from tailorfed.network.membership import Membership, Say, accept, consider, read_membership, while_it_belongs
from tailorfed.network.protocol import Acceptance, Welcome
from tailorfed.network.work_folder import WorkFolder
from tailorfed.store.run_folder import RunFolder

_BEFORE_ACCEPTING = {"disclosure.json", ".disclosure.json.partial", ".member.json.partial", ".lock"}


def join(invitation: Invitation, choices: Choices, out: Path, agrees: Callable[[], bool]) -> bool:
    """Takes part in a team until it ends. Returns False if the member declined the task."""
    folder = RunFolder(out)
    display = Display(quiet=False)

    def say(line: str) -> None:
        display.say([line])

    check_device(choices.device)
    if not choices.data.expanduser().exists() and not folder.results.exists():
        raise InputError(f"There is no {choices.data}. Check the path.")
    is_member_folder = folder.membership.exists() or (
        folder.path.is_dir() and {p.name for p in folder.path.iterdir()} <= _BEFORE_ACCEPTING
    )
    if not is_member_folder:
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
            _check_finished(stored, choices, folder, say)
            return True
        try:
            setup = Setup(membership.offer, choices)
        except MissingColumnError as error:
            _offer_to_tell_of(error, choices, membership, invitation, agrees, say)
            raise
        has_new_rows = membership.fingerprint not in (None, setup.site.fingerprint)
        if has_new_rows and WorkFolder(folder.path).has_trained:  # until then a member may mend its file
            raise InputError(
                f"The rows of {choices.data} are not those that {membership.offer.name} joined with. Put them back, "
                "with the same options; or ask for a new invitation, and join with a new --out."
            )
        if membership.fingerprint is None or has_new_rows:
            _check_fit(setup, membership, invitation, agrees, say)
        if membership is not stored or has_new_rows or _would_send_more(setup, membership):
            display.say(disclose(membership, setup, folder.path))
            if not agrees():
                return False
        elif not set(setup.offloads) <= set(membership.offloads):
            raise InputError("With this --profile, more would go to the edge than you agreed to. Give the earlier one.")
        if not membership.is_welcomed or has_new_rows:
            membership.fingerprint = setup.site.fingerprint
            membership.offloads = setup.offloads
        membership.limits = _limits(setup)
        if not membership.is_welcomed:
            accept(membership, invitation, setup.site.profile.model_dump(mode="json"), folder.membership, say)
        else:
            membership.save(folder.membership)
        with while_it_belongs(membership), membership.link(say) as link:
            if stored and not WorkFolder(folder.path).has_trained:  # it may have mended or confirmed a difference
                link.ask(Welcome, "PUT", "/profile", setup.site.profile.model_dump_json())
            say(f"{membership.offer.name} is in {membership.offer.team}. If this stops, the same command goes on.")
            with link.sending_heartbeats(setup.task.heartbeat):
                Service(link, setup, membership, folder, display).run()
        membership.standing = "finished"
        membership.credential = ""  # so that the folder can be passed on
        if membership.fingerprint == STREAM:
            membership.fingerprint = _stream_fingerprint(choices.data)
        membership.save(folder.membership)
        shutil.rmtree(WorkFolder(folder.path).path, ignore_errors=True)
    return True


def _limits(setup: Setup) -> dict[str, int]:
    """Returns the member's choices of how much it sends. The higher each is, the less it sends."""
    return {
        "keeps_scores": int(setup.choices.keeps_scores),
        "min_cell": setup.site.min_cell,
        "fewest_members": setup.fewest_members,
    }


def _would_send_more(setup: Setup, membership: Membership) -> bool:
    """Returns whether this command has dropped a limit with which the member accepted, so that it is asked again."""
    return any(limit < membership.limits.get(name, limit) for name, limit in _limits(setup).items())


def _check_fit(
    setup: Setup, membership: Membership, invitation: Invitation, agrees: Callable[[], bool], say: Say
) -> None:
    """Raises `InputError` if the file differs from what the team has settled already."""
    differences = setup.differences()
    if not differences:
        return
    if membership.is_welcomed:
        raise refusal(differences)
    misfit = Misfit(disagrees=tuple(dict.fromkeys(difference.column for difference in differences)))
    for line in refusal(differences).lines:
        say(line)
    say(f"The initiator can be told that your data was refused for {listed(misfit.disagrees)}, and nothing else.")
    if agrees():
        _tell(misfit, membership, invitation, say)
    raise InputError(f"{setup.choices.data} does not fit the team yet. The invitation is still good.")


def _offer_to_tell_of(
    error: MissingColumnError,
    choices: Choices,
    membership: Membership,
    invitation: Invitation,
    agrees: Callable[[], bool],
    say: Say,
) -> None:
    """Lets the initiator know that the task names a column which the file lacks, since it may be mistyped."""
    named_by_task = {flag(name) for name in membership.offer.task["data"].keys() - choices.reading.keys()}
    if membership.is_welcomed or error.option not in named_by_task:
        return
    say(f"The initiator can be told that your data lacks {listed([error.column])}, and nothing else.")
    with suppress(InputError):  # if nobody is there to ask, the missing column is still the error to show
        if agrees():
            _tell(Misfit(disagrees=(error.column,)), membership, invitation, say)


def _tell(misfit: Misfit, membership: Membership, invitation: Invitation, say: Say) -> None:
    acceptance = Acceptance(credential_hash=hashed(membership.credential), profile=misfit.model_dump(mode="json"))
    link = Link(membership.address, membership.anchor, invitation.secret, say, FIRST_CONTACT_SECONDS)
    with link, suppress(RefusedError):  # which is how it answers
        link.ask(Welcome, "POST", "/invitation", acceptance.model_dump_json())


def _check_finished(membership: Membership, choices: Choices, folder: RunFolder, say: Say) -> None:
    """Refuses new rows for a team that has finished, so that an old result does not pass for theirs."""
    offer = membership.offer
    fingerprint = membership.fingerprint
    if choices.data.expanduser().exists() and fingerprint not in (None, STREAM):
        is_stream = offer.task.get("stream") is not None
        if fingerprint != (_stream_fingerprint(choices.data) if is_stream else Setup(offer, choices).site.fingerprint):
            raise InputError(
                f"{offer.team} has finished, and {choices.data}, as it is read now, is not what {offer.name} trained "
                f"on. Nothing was trained. The models in {folder.path} are of the earlier rows, and `tailorfed "
                "predict` still uses them. To train on the new rows, ask for a new team, and join with a new --out."
            )
    say(f"{offer.team} finished earlier, and nothing was trained now. These are its results.")


def _stream_fingerprint(path: Path) -> str:
    """Returns the fingerprint of a stream's file as it is now."""
    try:
        with path.expanduser().open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return STREAM
