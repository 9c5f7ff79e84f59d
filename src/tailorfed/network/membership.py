"""What a member or an edge stores about its place in a team, and how it joins and leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from tailorfed.errors import InputError
from tailorfed.network.credentials import Address, Invitation, hashed, new_secret
from tailorfed.network.link import FIRST_CONTACT_SECONDS, Link, RefusedError, fetch_anchor
from tailorfed.network.protocol import ROOT, TASK_REPLACED, Acceptance, Offer, Renewal, Welcome, parse_message, spelled
from tailorfed.network.rollback import forget_counted
from tailorfed.network.work_folder import WorkFolder, forget_keys
from tailorfed.store.files import damaged, read_json, sync_folder, write_atomically
from tailorfed.store.run_folder import RunFolder

FORMAT = 1
EDGE_FILE = "edge.json"
Say = Callable[[str], None]


class Membership(BaseModel):
    """The stored membership. It holds the credential, so only its owner can read the file."""

    model_config = spelled(member_id="tenure")

    format: Literal[1] = 1
    address: Address
    anchor: str
    invitation: str  # hashed
    credential: str = Field(repr=False)
    offer: Offer  # as it was accepted; nothing that comes later can widen it
    member_id: str | None = None
    is_welcomed: bool = False
    fingerprint: str | None = None  # of the member's rows
    offloads: list[str] = []  # what it agreed to send to its edge
    limits: dict[str, int] = {}  # on what it sends, as it last agreed to them
    standing: Literal["active", "finished", "left"] = "active"  # in the training of its `offer`
    training: int = 1  # that training's number in this folder, where none is used twice

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1), private=True)
        sync_folder(path.parent)

    @property
    def has_only_adapted(self) -> bool:
        """Whether its models were adapted at home, so that its invitation is still unused."""
        return self.member_id is None and self.standing == "finished"

    def for_task(self, offer: Offer) -> Membership:
        """Returns a draft for the team's new task, which is not accepted yet."""
        kept = {name: getattr(self, name) for name in ("address", "anchor", "invitation", "member_id", "limits")}
        return Membership(**kept, credential=new_secret(), offer=offer)

    def link(self, say: Say, patience: float | None = None) -> Link:
        return Link(self.address, self.anchor, self.credential, say, patience)


def read_membership(path: Path) -> Membership | None:
    """Returns the membership in the file, or None if there is no file."""
    if not path.exists():
        return None
    try:
        return parse_message(Membership, read_json(path, FORMAT, []))
    except InputError:
        raise
    except ValueError as error:
        raise damaged(path, error) from None


def consider(invitation: Invitation, stored: Membership | None, role: str, folder: Path, say: Say) -> Membership:
    """Returns the stored membership if it came from this invitation, or else a draft that is not accepted yet."""
    if stored and stored.invitation == hashed(invitation.secret) and not stored.has_only_adapted:
        draft = stored
    else:
        anchor = fetch_anchor(invitation.address, say)
        with Link(invitation.address, anchor, invitation.secret, say, FIRST_CONTACT_SECONDS) as link:
            try:
                offer = link.ask(Offer, "GET", "/invitation")
            except RefusedError as error:
                raise InputError(str(error)) from None
        address = invitation.address
        used = hashed(invitation.secret)
        draft = Membership(address=address, anchor=anchor, invitation=used, credential=new_secret(), offer=offer)
        if stored:
            if (stored.offer.team_uid, stored.offer.name) != (offer.team_uid, offer.name):
                raise InputError(
                    f"{folder} belongs to {stored.offer.name!r} of {stored.offer.team!r}. Choose another folder."
                )
            draft.member_id = stored.member_id
            if stored.offer.task_id == offer.task_id:
                draft.offer = stored.offer.model_copy(update={"edge": offer.edge, "is_open": offer.is_open})
                draft.fingerprint = stored.fingerprint
                draft.training = stored.training
    if draft.offer.role != role:
        other = (
            "an edge. Use it with `tailorfed edge`" if role == "member" else "a member. Use it with `tailorfed join`"
        )
        raise InputError(f"This invitation is for {other}.")
    return draft


def renewed(stored: Membership, invitation: Invitation, say: Say, patience: float | None) -> Membership:
    """Returns a draft if the team has a new task, and otherwise `stored`, whose offer then has any open inquiry.

    It takes both the folder and the invitation to accept a new task, so a folder that was passed on cannot.
    """
    stored.offer = stored.offer.model_copy(update={"inquiry": None})
    if stored.member_id is None:
        return stored
    with Link(stored.address, stored.anchor, invitation.secret, say, patience) as link:
        offer = link.ask(Offer, "POST", "/task", Renewal(member_id=stored.member_id).model_dump_json())
    if offer.task_id != stored.offer.task_id:
        return stored.for_task(offer)
    stored.offer = stored.offer.model_copy(update={"inquiry": offer.inquiry})
    return stored


def accept(draft: Membership, invitation: Invitation, profile: dict[str, Any] | None, path: Path, say: Say) -> None:
    """Accepts the invitation. The credential is stored first, so that a crash does not waste the invitation."""
    before = read_membership(path)
    draft.save(path)
    acceptance = Acceptance(
        credential_hash=hashed(draft.credential),
        member_id=draft.member_id,
        profile=profile,
        task_id=draft.offer.task_id,
    )
    with Link(draft.address, draft.anchor, invitation.secret, say) as link:
        try:
            welcome = link.ask(Welcome, "POST", "/invitation", acceptance.model_dump_json())
        except RefusedError as error:
            if before is not None and (before.member_id or before.has_only_adapted):
                before.save(path)
            else:
                path.unlink()
            if error.status == TASK_REPLACED:
                raise
            raise InputError(str(error)) from None
    if welcome.member_id != draft.member_id:
        forget_counted(WorkFolder(path.parent).path)
    draft.member_id = welcome.member_id
    draft.is_welcomed = True
    draft.save(path)


@contextmanager
def while_it_belongs(membership: Membership) -> Iterator[None]:
    """Turns a refused credential into a message that says how to go on."""
    try:
        yield
    except RefusedError as error:
        if error.status != 401:
            raise
        raise ConnectionError(
            f"{membership.offer.name} is no longer in {membership.offer.team}: it has left, or its credential was "
            "revoked or replaced. With a new invitation and the same folder it goes on."
        ) from None


def leave(folder: Path, say: Say) -> Membership:
    """Takes the member or edge in this folder out of its team, and deletes its credential and keys."""
    path = folder / EDGE_FILE if (folder / EDGE_FILE).exists() else RunFolder(folder).membership
    membership = read_membership(path)
    if membership is None or not membership.credential:
        raise InputError(f"{path.parent} is not the folder of a member or edge that is still in a team.")
    with membership.link(say, FIRST_CONTACT_SECONDS) as link:
        try:
            link.send("DELETE", f"{ROOT}/membership")
        except RefusedError as error:
            if error.status != 401:  # it is out already
                raise
    forget_keys(path.parent)
    membership.standing = "left"
    membership.credential = ""
    membership.save(path)
    return membership
