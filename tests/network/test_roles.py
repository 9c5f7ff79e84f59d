"""Walks every route of the coordinator as a stranger and with each role, so that a new route is covered at once."""

import re

from consoles import OWN, TEAM
from fastapi.routing import iter_route_contexts

from tailorfed.network.coordinator.console import attempts
from tailorfed.network.coordinator.console.authentication import account_router

ROLES = ["viewer", "organizer", "admin"]
OPEN = {"GET /health", "GET /sign-in", "POST /sign-in", "GET /"}
# A route that is not named here must be for admins alone, or for no account at all.
LEAST_ROLE = {
    "GET /openapi.json": "viewer",
    "POST /sign-out": "viewer",
    "GET /console/assets/{name}": "viewer",
    "GET /console/figures/{team}": "viewer",
    "GET /console/account": "viewer",
    "POST /console/account/password": "viewer",
    "POST /console/account/tokens": "viewer",
    "DELETE /console/account/tokens/{label}": "viewer",
    "GET /v1/teams": "viewer",
    "GET /v1/teams/{team}": "viewer",
    "GET /v1/teams/{team}/curves": "viewer",
    "GET /v1/teams/{team}/report.html": "viewer",
    "GET /v1/teams/{team}/results.json": "viewer",
    "GET /v1/teams/{team}/trainings": "viewer",
    "GET /v1/teams/{team}/trainings/{number}/report.html": "viewer",
    "GET /v1/teams/{team}/trainings/{number}/results.json": "viewer",
    "GET /v1/teams/{team}/inquiries/{kind}": "viewer",
    "POST /v1/teams/{team}/inquiries/{kind}": "organizer",
    "GET /console/choices": "organizer",
    "GET /console/request/{team}": "organizer",
    "PATCH /v1/teams/{team}": "organizer",
    "POST /v1/teams/{team}/trainings": "organizer",
    "POST /v1/teams": "organizer",
    "POST /v1/teams/{team}/invitations": "organizer",
    "DELETE /v1/teams/{team}/members/{member}": "organizer",
    "POST /v1/teams/{team}/start": "organizer",
    "POST /v1/teams/{team}/pause": "organizer",
    "POST /v1/teams/{team}/stop": "organizer",
    "GET /v1/audit": "organizer",
    "GET /v1/audit/check": "organizer",
}
NOT_WITH_A_TOKEN = {"POST /console/account/password", "POST /console/account/tokens"}


def routes_of(app):
    """Each route's tags, by its verb and path. Signing out comes last, since it ends a session."""
    found = {f"{verb} {route.path}": route.tags for route in iter_route_contexts(app.routes) for verb in route.methods}
    return dict(sorted(found.items(), key=lambda item: item[0] == "POST /sign-out"))


def status_of(client, route):
    verb, path = route.split()
    return client.request(verb, re.sub(r"\{.*?\}", "77", path), headers=OWN, json={}).status_code


def test_every_route_holds_every_role_to_what_it_may_do(console, monkeypatch):
    monkeypatch.setattr(attempts, "MOST_FROM_ONE", 1000)
    monkeypatch.setattr(attempts, "MOST_IN_ALL", 1000)
    unmarked = account_router(console.home)
    unmarked.get("/added-later")(lambda: "for admins")
    console.app.include_router(unmarked)
    routes = routes_of(console.app)
    assert routes.keys() >= LEAST_ROLE.keys() | OPEN | {"GET /added-later", "GET /metrics", "POST /v1/heartbeat"}
    guarded = [route for route in routes if route not in OPEN]

    for stranger in (console.client(), console.script("wrong")):
        assert [route for route in guarded if status_of(stranger, route) != 401] == []
    for role in ROLES:
        script = console.script(console.add(f"a-{role}", role))
        for client in (script, console.signed_in(f"a-{role}")):
            for route in guarded:
                status = status_of(client, route)
                is_too_low = ROLES.index(role) < ROLES.index(LEAST_ROLE.get(route, "admin"))
                if {"members", "monitoring"} & set(routes[route]):
                    assert status == 401, (role, route)
                elif is_too_low or (client is script and route in NOT_WITH_A_TOKEN):
                    assert status == 403, (role, route)
                else:
                    assert status in (200, 204, 400, 404), (role, route)


def test_a_viewer_changes_nothing_and_an_organizer_reads_only_the_log_of_teams(console):
    viewer, organizer = (console.script(console.add(role, role)) for role in ("viewer", "organizer"))
    team = organizer.post("/v1/teams", json=TEAM).json()["id"]
    member = organizer.post(f"/v1/teams/{team}/invitations", json={"name": "bern"}).json()["member"]
    before = viewer.get(f"/v1/teams/{team}").json()
    for _ in range(2):
        assert viewer.post(f"/v1/teams/{team}/stop").status_code == 403
    assert viewer.delete(f"/v1/teams/{team}/members/{member}").status_code == 403
    assert viewer.get(f"/v1/teams/{team}").json() == before

    by_organizer = "organizer (token test at 127.0.0.1)"
    entries = [(entry["actor"], entry["action"]) for entry in organizer.get("/v1/audit").json()]
    assert entries == [(by_organizer, "invited the member"), (by_organizer, "created the team")]
    refused = [entry for entry in console.script().get("/v1/audit").json() if "refused" in entry["action"]]
    assert [entry["actor"] for entry in refused] == ["viewer (token test at 127.0.0.1)"] * 2
    assert refused[1]["detail"].startswith("POST") and refused[1]["detail"].endswith("/stop")
