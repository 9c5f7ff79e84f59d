"""The command `tailorfed edge`."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import httpx

from tailorfed.errors import InputError
from tailorfed.network.credentials import Invitation
from tailorfed.network.edge.routes import edge_app
from tailorfed.network.edge.server import EdgeServer
from tailorfed.network.link import open_client
from tailorfed.network.listening import Listening, make_server, open_port
from tailorfed.network.membership import EDGE_FILE, Say, accept, consider, read_membership, renewed, while_it_belongs
from tailorfed.network.protocol import HEARTBEAT_SECONDS, ROOT, EdgeAddress
from tailorfed.network.task import parse_task
from tailorfed.network.task_code import checked_model, custom_code, task_methods, task_model
from tailorfed.network.tls import trusting
from tailorfed.network.wording import describe_state
from tailorfed.store.files import exclusive


def run_edge(
    invitation: Invitation,
    home: Path,
    listening: Listening,
    model: str | None,
    methods: Sequence[str],
    say: Say,
    custom_task: str | None = None,
) -> None:
    """Joins the team as an edge, and serves until the team is over and the edge's members have their models."""
    home = home.expanduser()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{home} cannot be made: {error.strerror}. Choose another --home.") from None
    if any((home / name).exists() for name in ("coordinator.sqlite", "member.json", "run.json")):
        raise InputError(f"{home} is in use for something else. Give the edge a folder of its own.")
    with exclusive(home / ".lock", f"Another edge is running in {home}. Stop it, or use another --home."):
        stored = read_membership(home / EDGE_FILE)
        membership = consider(invitation, stored, "edge", home, say)
        if membership is stored:
            with suppress(ConnectionError):  # it then hears of a new task with its first request
                membership = renewed(stored, invitation, say, patience=0)
        if stored and stored.offer.task_id != membership.offer.task_id:
            shutil.rmtree(home / "inbox", ignore_errors=True)
            (home / "reply.safetensors").unlink(missing_ok=True)
        task = parse_task(membership.offer.task)
        spec = task_model(task.model, {}) if model is None else checked_model(model, task.model, may_differ=False)
        edge_server = EdgeServer(home, task, task_methods(task, custom_code(task, methods, custom_task)), spec)
        port = open_port(listening, home / "tls")
        if not membership.is_welcomed:
            accept(membership, invitation, None, home / EDGE_FILE, say)
        trust = trusting(membership.anchor, membership.address.check_name)
        upstream = open_client(httpx.AsyncClient, membership.address, trust)

        def close() -> None:
            edge_server.closing.set()
            edge_server.task_queue.wake()

        server = make_server(edge_app(edge_server, upstream, port.identity.anchor), port, close)
        faults: list[BaseException] = []

        def work() -> None:
            try:
                with (
                    while_it_belongs(membership),
                    membership.link(say) as link,
                    link.sending_heartbeats(task.heartbeat, edge_server.hear),
                ):
                    link.send("PUT", f"{ROOT}/address", EdgeAddress(**asdict(port.address)).model_dump_json())
                    say(f"The edge {membership.offer.name} of {membership.offer.team} is at {port.address.url}")
                    if (status := edge_server.run(link)).released:
                        say(f"{describe_state(membership.offer.team, status.state)}.")
                        edge_server.closing.wait(HEARTBEAT_SECONDS)  # for its members to hear that too
            except BaseException as error:
                faults.append(error)
            server.should_exit = True

        threading.Thread(target=work, daemon=True).start()
        server.run([port.socket])
        if faults:
            raise faults[0]
