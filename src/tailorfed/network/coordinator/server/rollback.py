"""The route by which a member says that the coordinator serves an older copy of its home."""

import logging

from fastapi import APIRouter, Request

from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.members import holder_of
from tailorfed.network.coordinator.records.teams import move
from tailorfed.network.guards import bearer, unauthorized
from tailorfed.network.protocol import ROOT

_log = logging.getLogger("tailorfed")


def rollback_router(home: Home) -> APIRouter:
    router = APIRouter(prefix=ROOT, tags=["members"])
    reporters: set[int] = set()

    @router.post("/rollback", summary="Say that one has trained further than this home knows", status_code=204)
    def rollback(request: Request) -> None:
        """Pauses the team. Otherwise members that the newer copy had not asked lately would go on with this one.

        Each member can do that once, so the initiator can overrule a false report by starting the team again.
        """
        member = holder_of(home, "credential", bearer(request))
        if member is None:
            raise unauthorized("This needs a member's credential, and one that has not been revoked.")
        if member.row_id in reporters or member.state == "pending":
            return
        reporters.add(member.row_id)
        message = (
            f"{member.name!r} refuses this home as an older copy: it has trained further with a newer one. "
            "Stop this coordinator, and serve the newest copy."
        )
        _log.error("%s", message)
        with home.transaction():
            home.audit(f"{member.role} {member.name}", "refused an older copy of the home", member.team)
            if not move(home, member.team, ["running"], "paused", "coordinator", message):
                home.execute("UPDATE teams SET error = ? WHERE id = ?", message, member.team)

    return router
