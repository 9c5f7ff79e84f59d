"""The routes that an edge offers its members. Rounds are answered here, and all else is passed on to the
coordinator.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator

import httpx
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse

from tailorfed.network.credentials import hashed
from tailorfed.network.edge.server import EdgeServer
from tailorfed.network.guards import allow_body, bearer, guarded_app, unauthorized
from tailorfed.network.listening import add_health
from tailorfed.network.payloads import Payload, open_payload
from tailorfed.network.protocol import (
    MOST_PROFILE_BYTES,
    ROOT,
    Offload,
    Received,
    parse_message,
)
from tailorfed.network.transport.transfers import (
    InstructionInPath,
    MaybeWait,
    body_of,
    message_response,
    payload_response,
    take_reply,
)

_PASSED_UP = (
    ("GET", "/invitation"),
    ("POST", "/invitation"),
    ("POST", "/task"),
    ("POST", "/heartbeat"),
    ("GET", "/charter"),
    ("GET", "/public"),
    ("GET", "/last-models"),
    ("PUT", "/profile"),
    ("PUT", "/introduction"),
    ("PUT", "/disagreement"),
    ("POST", "/rollback"),
    ("DELETE", "/membership"),
)
_HEADERS = ("authorization", "content-type", "content-length", "content-encoding")
_WAIT_ABOVE = 1.0
_NAMES_BYTES = 2**20  # of a payload's header


def edge_app(edge_server: EdgeServer, upstream: httpx.AsyncClient, anchor: str) -> FastAPI:
    app = guarded_app()
    task_queue = edge_server.task_queue
    add_health(app, anchor)
    one_at_a_time: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def known(request: Request) -> str | None:
        if member_id := edge_server.member_ids.get(hashed(bearer(request))):
            task_queue.hear(member_id)
        return member_id

    async def pass_up(request: Request, query: str = "") -> Response:
        if not bearer(request):
            raise unauthorized("This needs a member's credential.")
        known(request)
        allow_body(request, MOST_PROFILE_BYTES)  # it only streams through, and the coordinator has its own limits
        headers = {name: request.headers[name] for name in _HEADERS if name in request.headers}
        body = request.stream() if request.method in ("POST", "PUT") else None
        try:
            asked = upstream.build_request(request.method, request.scope["path"] + query, headers=headers, content=body)
            answer = await upstream.send(asked, stream=True)
        except httpx.TransportError:
            raise HTTPException(503, "the edge cannot reach the coordinator") from None

        async def chunks() -> AsyncIterator[bytes]:
            try:
                async for chunk in answer.aiter_raw():
                    yield chunk
            except httpx.TransportError:
                return  # short of its length, so the member asks again
            finally:
                await answer.aclose()

        kept = {name: answer.headers[name] for name in (*_HEADERS, "connection") if name in answer.headers}
        return StreamingResponse(chunks(), answer.status_code, kept)

    async def forward(request: Request) -> Response:
        return await pass_up(request)

    for method, route in _PASSED_UP:
        app.add_api_route(ROOT + route, forward, methods=[method])

    @app.get(f"{ROOT}/orders/next")
    async def next_instruction(request: Request, wait: MaybeWait = None) -> Response:
        member_id = known(request)
        if member_id is not None and edge_server.is_serving:
            return await instruction_for(request, member_id, wait or 0)
        seconds = min(wait or 0, _WAIT_ABOVE)
        above = asyncio.ensure_future(pass_up(request, f"?wait={seconds:g}"))
        if member_id is not None:  # a round may begin here meanwhile
            here = asyncio.ensure_future(task_queue.next_instruction(member_id, seconds))
            await asyncio.wait([above, here], return_when=asyncio.FIRST_COMPLETED)
            here.cancel()
            if not above.done() and task_queue.open_instruction(member_id):
                above.cancel()
                return await instruction_for(request, member_id, 0)
        return await above

    async def instruction_for(request: Request, member_id: str, wait: float) -> Response:
        wait = wait if edge_server.is_serving and not edge_server.closing.is_set() else 0
        posted = await task_queue.next_instruction(member_id, wait)
        if posted and known(request):
            return payload_response(posted.payload)
        hold_up = task_queue.hold_up or edge_server.status.hold_up
        for_member = {"instruction_id": None, "members": None, "released": False, "hold_up": hold_up}
        return message_response(edge_server.status.model_copy(update=for_member))

    @app.put(ROOT + "/orders/{order}/reply")
    async def reply(request: Request, instruction_id: InstructionInPath, wait: MaybeWait = None) -> Response:
        member_id = known(request)
        if member_id is None or not edge_server.is_serving:
            return await pass_up(request, "" if wait is None else "?wait=0")
        receipt = await take_reply(request, task_queue, member_id, instruction_id, lambda reason: None)
        return message_response(receipt) if wait is None else await instruction_for(request, member_id, wait)

    @app.post(f"{ROOT}/offload")
    async def offload(request: Request) -> Response:
        member_id = known(request)
        if member_id is None:
            raise unauthorized("This needs the credential of one of this edge's members.")
        if task_queue.open_instruction(member_id) is None:
            raise HTTPException(409, "No instruction is open for this member.")
        most = edge_server.most_offloaded_bytes + _NAMES_BYTES
        try:
            async with one_at_a_time[member_id], body_of(request, task_queue, most) as received:
                return payload_response(await run_in_threadpool(_offloaded, edge_server, member_id, received))
        except ValueError as error:
            raise HTTPException(400, f"The edge refuses the message: {error}.") from None

    return app


def _offloaded(edge_server: EdgeServer, member_id: str, received: Received) -> Payload:
    opened = open_payload(received)
    asked = parse_message(Offload, opened.message)
    if (layers := edge_server.layers(member_id, asked.method)) is None:
        raise ValueError("the method offloads nothing")
    if asked.kind != "begin" and not layers.has_job:
        raise HTTPException(409, "The edge has no such job; it may have restarted. Begin again.")
    return Payload("{}", layers.handle(asked.kind, opened.tree()))
