"""The routes of members and edges. None names a member or a team: the credential alone says who is asking."""

import json
import time
from contextlib import nullcontext

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, Response

from tailorfed.errors import InputError
from tailorfed.network.coordinator.records import joining
from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.coordinator.records.inquiries import open_inquiry
from tailorfed.network.coordinator.records.join_attempts import note_attempt, note_unknown_invitation, noting_refusal
from tailorfed.network.coordinator.records.member_facts import set_disagreement, set_introduction
from tailorfed.network.coordinator.records.members import Member, dismiss, holder_of
from tailorfed.network.coordinator.records.teams import OVER, team_by_id
from tailorfed.network.coordinator.server.monitoring import Counters
from tailorfed.network.coordinator.server.supervisor import Supervisor
from tailorfed.network.guards import allow_body, bearer, unauthorized
from tailorfed.network.protocol import (
    MOST_COLUMNS_BYTES,
    MOST_PROFILE_BYTES,
    PAYLOAD_TYPE,
    ROOT,
    Acceptance,
    AgreedSettings,
    Disagreement,
    EdgeAddress,
    Introduction,
    M,
    Offer,
    Receipt,
    Renewal,
    Status,
    Welcome,
    parse_message,
    slower_heartbeat,
)
from tailorfed.network.transport.transfers import (
    PAYLOAD_ANSWER,
    PAYLOAD_BODY,
    InstructionInPath,
    MaybeWait,
    message_response,
    payload_response,
    take_reply,
)

_AUDIT_SECONDS = 10.0  # between entries on one member's refused uploads


def member_router(home: Home, supervisor: Supervisor, counters: Counters) -> APIRouter:
    router = APIRouter(prefix=ROOT, tags=["members"])
    last_refusal: dict[int, float] = {}

    def holder(request: Request) -> Member:
        member = holder_of(home, "credential", bearer(request))
        if member is None:
            raise unauthorized("This needs a member's credential, and one that has not been revoked.")
        return member

    def asker(request: Request) -> tuple[Member, str]:
        member = holder(request)
        if member.state == "pending" or member.member_id is None:
            raise joining.TaskReplacedError(team_by_id(home, member.team).name)
        supervisor.task_queue(member.team).hear(member.member_id)
        return member, member.member_id

    def status(member: Member) -> Status:
        query = """
            SELECT state, error, round, json_extract(task, '$.patience') FROM teams JOIN trainings ON team = id
            WHERE id = ?
        """
        state, error, round, patience = home.execute(query, member.team).fetchone()
        asked = open_inquiry(home, member.team) if state in OVER else None
        released = state in OVER and not (asked and member.role == "edge")
        if released:
            query = """
                SELECT 1 FROM members JOIN scores USING (tenure)
                WHERE team = ?1 AND state = 'joined' AND content IS NULL AND (name = ?2 OR edge = ?2)
            """
            released = home.execute(query, member.team, member.name).fetchone() is None
        task_queue = supervisor.task_queue(member.team)
        posted = task_queue.open_instruction(member.member_id or "")
        current = Status(
            state=state,
            round=round,
            error=error,
            hold_up=task_queue.hold_up,
            instruction_id=posted.id if posted else None,
            released=released,
            inquiry=asked.inquiry.id if asked else None,
            heartbeat=slower_heartbeat(task_queue.members_heard, patience),
        )
        if member.role == "edge":
            query = "SELECT credential, tenure FROM members WHERE team = ? AND edge = ? AND state = 'joined'"
            return current.model_copy(
                update={"members": dict(home.execute(query, member.team, member.name).fetchall())}
            )
        return current

    def refused_invitation(request: Request, member: Member | None) -> HTTPException:
        fault = joining.invitation_fault(member) or ""
        if member is not None:
            note_attempt(home, member, fault)
        elif bearer(request) and request.client:
            note_unknown_invitation(home, request.client.host)
        return unauthorized(fault)

    @router.get("/invitation", summary="Read the task that an invitation is to")
    def read_offer(request: Request) -> Offer:
        member = holder_of(home, "invitation", bearer(request))
        if member is None or joining.invitation_fault(member):
            raise refused_invitation(request, member)
        with noting_refusal(home, member):
            offer = joining.offer(home, member)
        note_attempt(home, member)
        return offer

    @router.post("/invitation", summary="Accept, and exchange the invitation for a credential")
    async def accept(request: Request) -> Welcome:
        member = holder_of(home, "invitation", bearer(request))
        if member is None or (member.expires and joining.invitation_fault(member)):  # a used one may be a retry
            raise await run_in_threadpool(refused_invitation, request, member)
        allow_body(request, MOST_PROFILE_BYTES)
        return await run_in_threadpool(admit, member, await request.body())

    def admit(member: Member, body: bytes) -> Welcome:
        acceptance = _read(Acceptance, body)
        is_misfit = "disagrees" in (acceptance.profile or {})  # which has an entry of its own
        with nullcontext() if is_misfit else noting_refusal(home, member):
            return joining.accept(home, member, acceptance)

    @router.post("/task", summary="Read the team's latest task, with a used invitation and one's id")
    async def latest_task(request: Request) -> Offer:
        member = holder_of(home, "invitation", bearer(request))
        if member is None or not joining.is_returning(member, _read(Renewal, await request.body()).member_id):
            raise unauthorized(joining.invitation_fault(None) or "")
        return await run_in_threadpool(joining.offer, home, member)

    @router.put("/profile", summary="Describe a file again, after mending it")
    async def profile(request: Request) -> Welcome:
        member, _ = asker(request)
        allow_body(request, MOST_PROFILE_BYTES)
        return await run_in_threadpool(joining.replace_profile, home, member, await request.body())

    @router.put("/introduction", summary="Say whether one trains, and what one requires of a sum", status_code=204)
    async def introduction(request: Request) -> None:
        member, _ = asker(request)
        await run_in_threadpool(set_introduction, home, member, _read(Introduction, await request.body()))

    @router.put("/disagreement", summary="Name the columns in which one's file differs", status_code=204)
    async def disagreement(request: Request) -> None:
        member, _ = asker(request)
        allow_body(request, MOST_COLUMNS_BYTES)
        await run_in_threadpool(set_disagreement, home, member, _read(Disagreement, await request.body()).columns)

    @router.post("/heartbeat", summary="Say that one is there, and hear how the team stands")
    async def heartbeat(request: Request) -> Status:
        return status(asker(request)[0])

    @router.get(
        "/orders/next", summary="Wait for the next instruction", response_model=Status, responses=PAYLOAD_ANSWER
    )
    async def next_instruction(request: Request, wait: MaybeWait = None) -> Response:
        return await instruction_for(request, *asker(request), wait or 0)

    async def instruction_for(request: Request, member: Member, member_id: str, wait: float) -> Response:
        task_queue = supervisor.task_queue(member.team)
        if (posted := task_queue.open_instruction(member_id)) is None:
            now = status(member)
            if (now.released and not now.inquiry) or supervisor.closing.is_set():
                return message_response(now)
            if now.state in OVER and member.role == "member" and not now.released:
                supervisor.want(member.team)
                wait = min(wait, 1)
            posted = await task_queue.next_instruction(member_id, wait)
            asker(request)  # it may have been revoked meanwhile
        return message_response(status(member)) if posted is None else payload_response(posted.payload)

    @router.put(
        "/orders/{order}/reply",
        summary="Answer an instruction; safe to repeat",
        response_model=Receipt,
        openapi_extra=PAYLOAD_BODY,
    )
    async def reply(request: Request, instruction_id: InstructionInPath, wait: MaybeWait = None) -> Response:
        """With `wait`, an upload that is taken is answered as asking for the next instruction would be."""
        member, member_id = asker(request)

        def refused(reason: str) -> None:
            counters.uploads.labels("refused").inc()
            if time.monotonic() - last_refusal.get(member.row_id, -_AUDIT_SECONDS) >= _AUDIT_SECONDS:
                last_refusal[member.row_id] = time.monotonic()
                home.audit(f"{member.role} {member.name}", "had an upload refused", member.team, reason)

        receipt = await take_reply(request, supervisor.task_queue(member.team), member_id, instruction_id, refused)
        counters.uploads.labels("repeated" if receipt.repeated else "accepted").inc()
        return message_response(receipt) if wait is None else await instruction_for(request, member, member_id, wait)

    @router.get("/charter", summary="Read what the team has settled")
    def agreed_settings(request: Request) -> AgreedSettings:
        if (found := joining.agreed_settings_of(home, asker(request)[0].team)) is None:
            raise NotFoundError("The team has not started.")
        return found

    @router.get("/public", summary="Download the team's public rows", responses=PAYLOAD_ANSWER)
    def public(request: Request) -> Response:
        path = home.team_folder(asker(request)[0].team) / "public.safetensors"
        if not path.exists():
            raise NotFoundError("The team has no public rows.")
        return FileResponse(path, media_type=PAYLOAD_TYPE)

    @router.put("/address", summary="Tell where an edge's members reach it", status_code=204)
    async def set_address(request: Request) -> None:
        member, _ = asker(request)
        if member.role != "edge":
            raise HTTPException(403, "Only an edge has an address.")
        address = json.dumps(_read(EdgeAddress, await request.body()).model_dump())
        await run_in_threadpool(home.execute, "UPDATE members SET address = ? WHERE id = ?", address, member.row_id)

    @router.delete("/membership", summary="Leave the team", status_code=204)
    def leave(request: Request) -> None:
        member = holder(request)
        dismiss(home, member, "left", f"{member.role} {member.name}")

    return router


def _read(kind: type[M], body: bytes) -> M:
    try:
        return parse_message(kind, body)
    except ValueError as error:
        raise InputError(f"The request is refused: {error}.") from None
