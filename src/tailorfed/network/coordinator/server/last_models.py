"""The route by which someone who is invited gets a team's last shared models, to adapt them at home."""

from fastapi import APIRouter, Request
from fastapi.responses import Response

from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.joining import invitation_fault
from tailorfed.network.coordinator.records.members import holder_of
from tailorfed.network.coordinator.records.teams import team_by_id
from tailorfed.network.guards import bearer, unauthorized
from tailorfed.network.protocol import ROOT
from tailorfed.network.transport.transfers import PAYLOAD_ANSWER, payload_response


def last_models_router(home: Home) -> APIRouter:
    router = APIRouter(prefix=ROOT, tags=["members"])

    @router.get("/last-models", summary="Download the last shared models, with an invitation", responses=PAYLOAD_ANSWER)
    def last_models(request: Request) -> Response:
        """The invitation stays good."""
        member = holder_of(home, "invitation", bearer(request))
        if member is None or member.role != "member" or invitation_fault(member):
            raise unauthorized(invitation_fault(member) or "This needs a member's invitation.")
        from tailorfed.network.coordinator.ending.for_newcomers import models_for_newcomer

        number, payload = models_for_newcomer(home, team_by_id(home, member.team))
        home.audit(f"member {member.name}", f"took the models of training {number}", member.team)
        return payload_response(payload)

    return router
