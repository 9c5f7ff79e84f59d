"""Orders and replies over HTTP, streamed, for the routes of a coordinator and of an edge."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse

from tailorfed.network.guards import allow_body
from tailorfed.network.hub.desk import Desk, Posted
from tailorfed.network.protocol import PARCEL_TYPE, Message, Receipt

if TYPE_CHECKING:
    from tailorfed.network.parcels import Parcel

_PARCEL = {"content": {PARCEL_TYPE: {"schema": {"type": "string", "format": "binary"}}}}
PARCEL_BODY: dict[str, Any] = {"requestBody": _PARCEL}  # for the OpenAPI description
PARCEL_ANSWER: dict[int | str, dict[str, Any]] = {200: _PARCEL}
_SMALL_BYTES = 2**20  # handled at once; a thread would take longer to start
_ONE_LARGE_CHECK = threading.Lock()  # so that memory does not grow with the members that upload together


def message_response(message: Message) -> Response:
    return Response(message.model_dump_json(), media_type="application/json")


def parcel_response(parcel: Parcel) -> Response:
    if parcel.size <= _SMALL_BYTES:
        return Response(b"".join(parcel), media_type=PARCEL_TYPE)

    async def chunks() -> AsyncIterator[bytes]:
        for chunk in parcel:
            yield chunk

    return StreamingResponse(chunks(), media_type=PARCEL_TYPE, headers={"Content-Length": str(parcel.size)})


async def spool_body(request: Request, path: Path, most_bytes: int) -> int:
    allow_body(request, most_bytes)
    with path.open("wb") as file:
        async for chunk in request.stream():
            file.write(chunk)
        return file.tell()


async def take_reply(request: Request, desk: Desk, tenure: str, order: str, refused: Callable[[str], None]) -> Receipt:
    """An upload that is refused, cut short or repeated changes nothing."""
    posted = desk.open_order(tenure)
    if posted is not None and posted.id == order:
        spooled = desk.spool()
        try:
            if await spool_body(request, spooled, posted.most_bytes) <= _SMALL_BYTES:
                posted.check(spooled)
            else:
                await run_in_threadpool(_check_large, posted, spooled)
            if desk.deliver(tenure, order, spooled):
                return Receipt(repeated=False)
        except ValueError as error:
            refused(str(error))
            raise HTTPException(400, f"The upload is refused: {str(error).rstrip('.')}.") from None
        except HTTPException as error:
            refused(error.detail)
            raise
        except OSError as error:
            raise HTTPException(503, f"The upload cannot be stored: {error.strerror}.") from None
        finally:
            spooled.unlink(missing_ok=True)
    if desk.has_answered(tenure, order):
        return Receipt(repeated=True)
    posted = desk.open_order(tenure)
    now = f"The open one is {posted.id}." if posted else "None is open."
    raise HTTPException(409, f"The upload is for the wrong round: order {order} is closed, or was never given. {now}")


def _check_large(posted: Posted, spooled: Path) -> None:
    with _ONE_LARGE_CHECK:
        posted.check(spooled)
