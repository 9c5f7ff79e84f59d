"""The admin API. Handlers are plain functions, so they run off the event loop, which also serves members."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse

from tailorfed.errors import InputError
from tailorfed.network.coordinator.admin import controls
from tailorfed.network.coordinator.admin.watching import wait_for_survey
from tailorfed.network.coordinator.console import shapes
from tailorfed.network.coordinator.console.authentication import account_router, needs
from tailorfed.network.coordinator.console.downloads import download
from tailorfed.network.coordinator.records import audit, members, teams
from tailorfed.network.coordinator.records.home import Home, NotFoundError
from tailorfed.network.coordinator.records.status import team_curves, team_status
from tailorfed.network.credentials import Invitation
from tailorfed.network.protocol import ROOT

_Id = Annotated[int | None, Query(ge=0, lt=2**63)]


def admin_router(home: Home) -> APIRouter:
    router = account_router(home, prefix=ROOT, tags=["admin"], responses=shapes.REFUSED)

    @router.get("/teams", summary="List the teams", response_model=list[shapes.TeamSummary])
    @needs("viewer")
    def list_teams() -> Any:
        return [_summary(team_status(home, team)) for team in teams.all_teams(home)]

    @router.post("/teams", summary="Create a team and its task", status_code=201, response_model=shapes.TeamStatus)
    @needs("organizer")
    def create_team(asked: shapes.NewTeam, request: Request) -> Any:
        """Built-in models and methods only: own code and public rows need `tailorfed team create`."""
        from tailorfed.network.coordinator.admin import new_team

        return team_status(home, new_team.create_team(home, asked, request.state.actor))

    @router.get("/teams/{team}", summary="Where a team and its members stand", response_model=shapes.TeamStatus)
    @needs("viewer")
    def read_team(team: int) -> Any:
        return team_status(home, teams.team_by_id(home, team))

    @router.post("/teams/{team}/invitations", summary="Invite a member or an edge", status_code=201)
    @needs("organizer")
    def invite(team: int, asked: shapes.InvitationRequest, request: Request) -> shapes.NewInvitation:
        """A new invitation ends that name's earlier one."""
        found = teams.team_by_id(home, team)
        text = members.invite(home, found, actor=request.state.actor, **asked.model_dump())
        member = members.member_named(home, found, asked.name)
        url = Invitation.parse(text).address.url
        return shapes.NewInvitation(
            member=member.row_id, name=member.name, expires=member.expires, url=url, invitation=text
        )

    @router.delete(
        "/teams/{team}/members/{member}", summary="Revoke a member, an edge or an invitation", status_code=204
    )
    @needs("organizer")
    def revoke(team: int, member: int, request: Request) -> None:
        found = teams.team_by_id(home, team)
        by_id = {one.row_id: one for one in members.members_of(home, found.id)}
        if member not in by_id:
            raise NotFoundError(f"{found.name} has no member number {member}.")
        if by_id[member].state != "revoked":
            members.dismiss(home, by_id[member], "revoked", request.state.actor)

    @router.post("/teams/{team}/start", summary="Start with whoever has joined, or go on after a pause")
    @needs("organizer")
    def start(team: int, request: Request) -> shapes.Started:
        found = teams.team_by_id(home, team)
        controls.start(home, found, request.state.actor)
        if found.state != "waiting":
            return shapes.Started(notes=[])
        status = wait_for_survey(home, team)
        if status["state"] == "waiting":
            raise InputError(status["error"])
        return shapes.Started(notes=status["notes"])

    @router.post("/teams/{team}/pause", summary="Pause after the open round", status_code=204)
    @needs("organizer")
    def pause(team: int, request: Request) -> None:
        controls.pause(home, teams.team_by_id(home, team), request.state.actor)

    @router.post("/teams/{team}/stop", summary="End training, with the best round so far", status_code=204)
    @needs("organizer")
    def stop(team: int, request: Request) -> None:
        controls.stop(home, teams.team_by_id(home, team), request.state.actor)

    @router.get("/teams/{team}/curves", summary="Each method's pooled validation score, by round")
    @needs("viewer")
    def read_curves(team: int) -> dict[str, list[dict[str, Any]]]:
        return team_curves(home, teams.team_by_id(home, team).id)

    @router.get("/teams/{team}/report.html", summary="Download the report", response_class=FileResponse)
    @needs("viewer")
    def download_report(team: int) -> FileResponse:
        return download(home, teams.team_by_id(home, team), "report.html")

    @router.get("/teams/{team}/results.json", summary="Download the report's figures", response_class=FileResponse)
    @needs("viewer")
    def download_results(team: int) -> FileResponse:
        return download(home, teams.team_by_id(home, team), "results.json")

    @router.get("/audit", summary="Read the audit log, newest first", response_model=list[shapes.AuditEntry])
    @needs("organizer")
    def read_audit(
        request: Request, team: _Id = None, before: _Id = None, most: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> Any:
        """For the next page, give the last entry's id as `before`. An organizer gets only the entries about teams."""
        of_team = None if team is None else teams.team_by_id(home, team).id
        return audit.read(home, of_team, before, most, only_teams=not request.state.account.has_role("admin"))

    @router.get("/audit/check", summary="Check the audit log for tampering")
    @needs("organizer")
    def check_audit(seal: str | None = None) -> audit.LogCheck:
        """With a `seal` from an earlier check, it also shows a log that was rewritten since."""
        return audit.check_log(home, seal)

    return router


def _summary(status: dict[str, Any]) -> dict[str, Any]:
    counts = {key: sum(member[key] for member in status["members"]) for key in ("joined", "online")}
    return status | counts | {"methods": list(status["task"]["methods"])}
