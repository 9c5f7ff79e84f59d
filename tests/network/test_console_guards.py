"""The console's door and the admin API, through a real server."""

import subprocess
import sys

from consoles import OWN, TEAM, Console, sign_in
from fastapi import HTTPException

from tailorfed.network.coordinator.console import attempts
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.members import holder_of
from tailorfed.network.credentials import Invitation, hashed, new_secret
from tailorfed.network.guards import MOST_BODY_BYTES


def test_the_pages_load_no_script_but_their_own(console):
    stranger = console.client()
    assert stranger.get("/").headers["location"] == "/sign-in"
    for page in (stranger.get("/sign-in"), console.signed_in().get("/")):
        policy = page.headers["content-security-policy"]
        assert page.status_code == 200
        rules = dict(rule.split(" ", 1) for rule in policy.split("; "))
        assert rules["default-src"] == rules["frame-ancestors"] == "'none'" and "unsafe" not in rules["script-src"]


def test_a_session_is_stored_hashed_and_ends_by_sign_out_expiry_or_a_new_password(console):
    client = console.client()
    attributes = sign_in(client, console.password).headers["set-cookie"].lower().split("; ")
    ((name, token),) = client.cookies.items()
    assert name.startswith("__Host-") and {"secure", "httponly", "samesite=strict", "path=/"} <= set(attributes)
    stored = b"".join(file.read_bytes() for file in console.home.path.glob("*.sqlite*"))
    assert b"signed in" in stored and token.encode() not in stored and console.password.encode() not in stored

    copy, other = console.client(cookies={name: token}), console.signed_in()
    assert copy.get("/v1/teams").status_code == 200
    assert client.post("/sign-out", headers=OWN).status_code == 204
    assert [each.get("/v1/teams").status_code for each in (copy, other)] == [401, 200]

    console.home.execute("UPDATE sessions SET expires = expires - 12 * 3600")
    assert other.get("/v1/teams").status_code == 401

    last = console.signed_in()
    console.home.password.write_text("pass wörd\n", encoding="utf-8")
    assert [each.get("/v1/teams").status_code for each in (last, console.script())] == [401, 401]
    assert sign_in(client, "pass wörd").status_code == 204
    console.home.password.write_text(console.password)
    assert last.get("/v1/teams").status_code == 401


def test_two_coordinators_on_one_host_keep_their_sessions_apart(console, tmp_path):
    second = Console(tmp_path / "second")
    try:
        first_client = console.signed_in()
        second_client = second.signed_in(cookies=first_client.cookies.jar)  # one jar, as in a browser
        assert [each.get("/v1/teams").status_code for each in (first_client, second_client)] == [200, 200]
        second_client.post("/sign-out", headers=OWN)
        assert [each.get("/v1/teams").status_code for each in (first_client, second_client)] == [200, 401]
    finally:
        second.close()


def test_wrong_passwords_of_both_kinds_share_a_limit_that_spares_sessions(console):
    session, guesser = console.signed_in(), console.client()
    answers = [sign_in(guesser, "guess") for _ in range(3)]
    answers += [console.script("guess").get(path) for path in ("/v1/teams", "/openapi.json")]
    assert [answer.status_code for answer in answers] == [401] * attempts.MOST_FROM_ONE
    for refused in (sign_in(guesser, console.password), console.script().get("/v1/teams")):
        assert refused.status_code == 429 and 0 < int(refused.headers["retry-after"]) <= attempts.WINDOW_SECONDS
    log = session.get("/v1/audit")
    assert [entry["action"] for entry in log.json()] == ["failed to sign in", "signed in"]
    assert "guess" not in log.text
    assert sign_in(guesser, "x" * MOST_BODY_BYTES).status_code == 413


def test_the_limit_holds_for_each_network_and_in_all_and_then_lifts(tmp_path):
    home, now = Home(tmp_path, create=True), [0.0]
    limit = attempts.Attempts(home, lambda: now[0])

    def wait(address, is_right=False):
        try:
            limit.judge(address, is_right)
        except HTTPException as refusal:
            return int(refusal.headers["Retry-After"])
        return 0

    assert [wait(f"2001:db8::{i}") for i in range(6)] == [0, 0, 0, 0, 0, 60]
    now[0] = 20
    assert wait("192.0.2.1", is_right=True) == 0
    assert [wait(f"::ffff:192.0.2.{i}") for i in range(100)] == [0] * 45 + [40] * 55
    now[0] = 60
    assert wait("2001:db8::1", is_right=True) == 0
    now[0] = 600
    wait("192.0.2.1", is_right=True)
    assert [entry["detail"].split()[0] for entry in home.audit_log()] == ["105", "1"]


def test_other_sites_can_neither_act_nor_read_nor_sign_in(console):
    session = console.signed_in()
    other_port = "https://127.0.0.1:1"
    others = [{"Origin": other_port}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
    for headers in [{}, *(OWN | other for other in others)]:
        assert session.post("/v1/teams", json=TEAM, headers=headers).status_code == 403
        assert session.post("/sign-out", headers=headers).status_code == 403
        assert sign_in(console.client(), console.password, headers).status_code == 403
    assert [session.get("/v1/teams", headers=other).status_code for other in others] == [403] * 3
    asked = session.options("/v1/teams", headers={"Origin": other_port, "Access-Control-Request-Method": "POST"})
    assert "access-control-allow-origin" not in asked.headers
    assert session.get("/v1/teams").json() == []
    assert session.post("/v1/teams", json=TEAM, headers=OWN | {"Origin": console.url}).status_code == 201


def test_a_script_invites_and_revokes_and_a_members_secrets_open_nothing(console):
    script = console.script()
    first, second = (script.post("/v1/teams", json=TEAM | {"name": name}).json()["id"] for name in ("a/b", "other"))
    made = script.post(f"/v1/teams/{first}/invitations", json={"name": " ../zürich "}).json()
    secret, credential = Invitation.parse(made["invitation"]).secret, new_secret()
    assert holder_of(console.home, "invitation", secret).name == made["name"] == "../zürich"
    console.home.execute("UPDATE members SET state = 'joined', credential = ?", hashed(credential))
    for held in (secret, credential):
        assert console.script(held).get(f"/v1/teams/{first}").status_code == 401
    assert [(team["name"], team["joined"]) for team in script.get("/v1/teams").json()] == [("a/b", 1), ("other", 0)]
    told = script.get(f"/v1/teams/{first}").text + script.get("/v1/audit").text
    assert not any(each in told for each in (secret, hashed(secret), hashed(credential), made["invitation"]))

    assert script.delete(f"/v1/teams/{second}/members/{made['member']}").status_code == 404
    assert holder_of(console.home, "credential", credential)
    assert script.delete(f"/v1/teams/{first}/members/{made['member']}").status_code == 204
    assert not holder_of(console.home, "credential", credential)
    newest, *older = script.get("/v1/audit", params={"team": first}).json()
    assert (newest["actor"], newest["action"]) == ("admin (script at 127.0.0.1)", "revoked the member")
    assert script.get("/v1/audit", params={"team": first, "before": newest["id"], "most": 1}).json() == older[:1]


def test_bad_requests_are_refused_with_a_reason_and_run_no_code(console, tmp_path):
    script, code = console.script(), tmp_path / "own.py"
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for change, reason in [
        ({"model": f"{code}:make"}, "names code"),
        ({"methods": [f"{code}:Own"]}, "names code"),
        ({"methods": [{"name": f"{code}:Own"}]}, "names code"),
        ({"client_model": {"a": f"{code}:make"}}, "names code"),
        ({"own_code": True}, "own_code"),
        ({"training": {"public": str(code)}}, "--public"),
        ({"training": {"rounds": "many"}}, "--rounds"),
        ({"set": {"fedavg.lam": 1}}, "no setting 'lam'"),
        ({"name": "two\nlines"}, "printable"),
        ({"data": {"target": " "}}, "--target"),
        ({"data": {"target": "num>"}}, "half a comparison"),
        ({"data": {"target": ">0"}}, "half a comparison"),
        ({"data": {"target": "num>>1"}}, "compare with a number"),
        ({"data": {"target": "num>0", "task": "regression"}}, "two classes"),
        ({"data": {"target": "num", "drop": ["Num"]}}, "both --target and --drop"),
    ]:
        answer = script.post("/v1/teams", json=TEAM | change)
        assert answer.status_code == 400 and reason in answer.json()["detail"], change
    assert not (tmp_path / "ran").exists() and script.get("/v1/teams").json() == []

    oddly_named = {"data": {"target": "bmi>30kg"}, "dictionary": '[columns]\nage = {}\n"bmi>30kg" = {}'}
    assert script.post("/v1/teams", json=TEAM | oddly_named).status_code == 201
    for verb, path, body, status in [
        ("GET", f"/v1/teams/{2**70}", None, 404),
        ("GET", "/v1/teams/x", None, 400),
        ("GET", "/v1/teams/1/report.html", None, 404),
        ("GET", f"/v1/audit?before={2**70}", None, 400),
        ("GET", "/console/assets/..%2Fdoor.py", None, 404),
        ("GET", "/console/assets/console.html", None, 404),
        ("POST", "/v1/teams/1/pause", None, 400),
        ("POST", "/v1/teams/1/invitations", {"name": "a", "hours": -1}, 400),
        ("POST", "/v1/teams/1/invitations", {"name": "a", "edge": "none"}, 404),
    ]:
        answer = script.request(verb, path, json=body)
        assert answer.status_code == status and answer.json()["detail"], path


def test_a_file_that_the_browser_has_is_not_sent_again(console):
    session = console.signed_in()
    first = session.get("/console/assets/main.js")
    assert first.text == session.get("/console/assets/main.js", headers={"Accept-Encoding": "identity"}).text
    assert session.get("/console/assets/main.js", headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    assert session.get("/console/assets/dom.js", headers={"If-None-Match": first.headers["etag"]}).status_code == 200


def test_importing_the_console_loads_neither_torch_nor_pandas():
    code = "import sys, tailorfed.network.coordinator.console\n"
    code += "print([name for name in ('torch', 'pandas') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
