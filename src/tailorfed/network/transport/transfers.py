"""Streams instructions and replies over HTTP, for the routes of a coordinator and of an edge."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import HTTPException, Query, Request
from fastapi import Path as PathParameter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse

from tailorfed.network.guards import allow_body
from tailorfed.network.protocol import (
    INSTRUCTION_ID_PATTERN,
    LONGEST_WAIT,
    PAYLOAD_TYPE,
    SMALL_BYTES,
    Message,
    Receipt,
    Received,
)
from tailorfed.network.transport.task_queue import Posted, TaskQueue

if TYPE_CHECKING:
    from tailorfed.network.payloads import Payload, SpooledPayload

InstructionInPath = Annotated[str, PathParameter(alias="order", pattern=INSTRUCTION_ID_PATTERN)]
MaybeWait = Annotated[float | None, Query(ge=0, le=LONGEST_WAIT, description="Seconds to wait for an instruction")]

_PAYLOAD = {"content": {PAYLOAD_TYPE: {"schema": {"type": "string", "format": "binary"}}}}
PAYLOAD_BODY: dict[str, Any] = {"requestBody": _PAYLOAD}  # for the OpenAPI description
PAYLOAD_ANSWER: dict[int | str, dict[str, Any]] = {200: _PAYLOAD}
_ONE_LARGE_CHECK = threading.Lock()  # so that memory does not grow with the members that upload together


def message_response(message: Message) -> Response:
    return Response(message.model_dump_json(), media_type="application/json")


def payload_response(payload: Payload | SpooledPayload) -> Response:
    if payload.size <= SMALL_BYTES:
        return Response(b"".join(payload), media_type=PAYLOAD_TYPE)

    async def chunks() -> AsyncIterator[bytes]:
        for chunk in payload:
            yield chunk

    return StreamingResponse(chunks(), media_type=PAYLOAD_TYPE, headers={"Content-Length": str(payload.size)})


@asynccontextmanager
async def body_of(request: Request, task_queue: TaskQueue, most_bytes: int) -> AsyncIterator[Received]:
    """Yields a request's body: a small one as bytes, and a large one as a temporary file."""
    allow_body(request, most_bytes)
    if int(request.headers.get("content-length", most_bytes)) <= SMALL_BYTES:
        yield await request.body()
        return
    spooled = task_queue.spool()
    try:
        with spooled.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        yield spooled
    finally:
        spooled.unlink(missing_ok=True)


async def take_reply(
    request: Request, task_queue: TaskQueue, member_id: str, instruction_id: str, refused: Callable[[str], None]
) -> Receipt:
    """Checks and stores an uploaded reply. An upload that is refused, cut short or repeated changes nothing."""
    posted = task_queue.open_instruction(member_id)
    if posted is not None and posted.id == instruction_id:
        try:
            async with body_of(request, task_queue, posted.most_bytes) as received:
                if isinstance(received, bytes):
                    posted.check(received)  # at once; a thread would take longer to start
                else:
                    await run_in_threadpool(_check_large, posted, received)
                if posted.keep:
                    await run_in_threadpool(posted.keep, received)
                if task_queue.deliver(member_id, instruction_id, received):
                    return Receipt(repeated=False)
        except ValueError as error:
            refused(str(error))
            raise HTTPException(400, f"The upload is refused: {str(error).rstrip('.')}.") from None
        except HTTPException as error:
            refused(error.detail)
            raise
        except OSError as error:
            raise HTTPException(503, f"The upload cannot be stored: {error.strerror}.") from None
        except sqlite3.Error as error:
            raise HTTPException(503, f"The upload cannot be stored: {error}.") from None
    if task_queue.has_answered(member_id, instruction_id):
        return Receipt(repeated=True)
    posted = task_queue.open_instruction(member_id)
    now = f"The open one is {posted.id}." if posted else "None is open."
    raise HTTPException(
        409, f"The upload is for the wrong round: instruction {instruction_id} is closed, or was never given. {now}"
    )


def _check_large(posted: Posted, spooled: Path) -> None:
    with _ONE_LARGE_CHECK:
        posted.check(spooled)
