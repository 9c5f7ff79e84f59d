"""Accounts, their passwords and tokens, and the audit log's seals."""

import getpass
import io
import json
import shutil
import sqlite3
import unicodedata
from pathlib import Path

import pytest
from argon2 import PasswordHasher
from consoles import OWN, PASSWORD, Console, sign_in

from tailorfed.network.coordinator.console import attempts
from tailorfed.network.coordinator.records import audit
from tailorfed.network.coordinator.records.home import Home

RELEASED_HOME = Path(__file__).resolve().parents[1] / "fixtures" / "team-format-1" / "home"


def works(client):
    return client.get("/v1/teams").status_code == 200


def test_the_commands_add_list_and_remove_accounts_while_it_serves(console, cli, monkeypatch):
    def user(*arguments):
        return cli("user", *arguments, "--home", console.home.path)

    password = user("add", "ada", "--role", "organizer").stdout.strip()
    token = user("token", "ada", "--label", "nightly", "--days", 30).stdout.strip()
    session, script = console.signed_in("Ada", password), console.script(token)
    assert works(session) and works(script) and not works(console.script(password))
    (stored,) = console.home.execute("SELECT password FROM accounts WHERE name = 'ada'").fetchone()
    assert stored.startswith("$argon2id$") and PasswordHasher().verify(stored, password)
    kept = b"".join(path.read_bytes() for path in console.home.path.glob("*.sqlite*"))
    assert password.encode() not in kept and token.encode() not in kept
    listed = json.loads(user("list", "--json").stdout)
    assert [(each["name"], each["role"]) for each in listed] == [("ada", "organizer"), ("admin", "admin")]
    assert "argon2" not in json.dumps(listed) and "tokens: nightly (until" in user("list").stdout

    monkeypatch.setattr("sys.stdin", io.StringIO("short\n"))
    for arguments, reason in [
        (("add", "ADA", "--role", "viewer"), "already"),
        (("add", "bob (console at x)", "--role", "viewer"), "name cannot be"),
        (("add", "bob", "--role", "root"), "root"),
        (("add", "bob", "--role", "viewer", "--password-stdin"), "12 to"),
        (("token", "ada", "--label", "nightly"), "already"),
        (("token", "ada", "--days", "nan"), "lasts"),
        (("remove", "adda"), "Did you mean 'ada'"),
        (("remove", "admin"), "only admin"),
        (("role", "admin", "--role", "viewer"), "only admin"),
    ]:
        refused = user(*arguments)
        assert refused.returncode == 2 and reason in refused.stderr, arguments

    user("role", "ada", "--role", "viewer")
    assert [client.get("/v1/audit").status_code for client in (session, script)] == [403, 403]
    user("remove", "ada")
    user("add", "ada", "--role", "admin")
    assert not works(session) and not works(script)
    assert console.home.audit_log()[0]["actor"] == f"{getpass.getuser()} (command line)"


def test_a_token_expires_is_revoked_and_is_not_locked_out_by_guesses(console):
    kept = console.script(console.add("ada", "viewer"))
    session = console.signed_in("ada")
    made = [session.post("/console/account/tokens", json={"label": label, "days": 1}, headers=OWN) for label in "ab"]
    expiring, revoked = (console.script(answer.json()["token"]) for answer in made)
    assert console.signed_in().delete("/console/account/tokens/a", headers=OWN).status_code == 404  # not its own
    assert works(expiring) and works(revoked)
    console.home.execute("UPDATE tokens SET expires = expires - 86400 WHERE label = 'a'")
    assert session.delete("/console/account/tokens/b", headers=OWN).status_code == 204
    assert not works(expiring) and not works(revoked)

    guesses = [("ada", "a wrong guess"), ("nobody", PASSWORD), ("\x00", "")]
    answers = [sign_in(console.client(), password, name=name) for name, password in guesses]
    assert {(answer.status_code, answer.text) for answer in answers} == {(401, answers[0].text)}
    assert attempts.MOST_FROM_ONE == 5 and sign_in(console.client(), PASSWORD, name="ada").status_code == 429
    assert works(kept)


def test_a_new_password_ends_other_sessions_and_a_reset_ends_tokens_too(console):
    script = console.script(console.add("ada", "viewer"))
    own, other, admin = console.signed_in("ada"), console.signed_in("ada"), console.signed_in()

    def change(client, present, new):
        return client.post("/console/account/password", json={"present": present, "new": new}, headers=OWN).status_code

    assert change(own, "not the present one", "zürich in the rain") == 400
    assert change(own, PASSWORD, "zürich in the rain") == 204
    assert [works(client) for client in (own, other, script)] == [True, False, True]
    console.signed_in("ada", unicodedata.normalize("NFD", "zürich in the rain"))

    reset = admin.post("/v1/users/ada/password", headers=OWN).json()["password"]
    assert not works(own) and not works(script) and works(console.signed_in("ada", reset))

    assert change(admin, console.password, PASSWORD) == 204
    assert works(admin) and not works(console.script()) and not console.home.password.exists()


def test_the_home_of_the_release_gets_its_password_as_the_first_admins_and_its_log_sealed(tmp_path):
    shutil.copytree(RELEASED_HOME, tmp_path / "home")
    (tmp_path / "home" / "console-password").write_text("as it was\n")
    old = sqlite3.connect(tmp_path / "home" / "coordinator.sqlite")
    entries = old.execute("SELECT action, name FROM audit LEFT JOIN teams ON teams.id = team ORDER BY 1, 2").fetchall()
    old.close()
    home = Home(tmp_path / "home")
    assert sorted((entry["action"], entry["team"] or "") for entry in home.audit_log()) == [
        (action, team or "") for action, team in entries
    ]
    console = Console(home.path)
    try:
        assert len(console.script("as it was").get("/v1/teams").json()) == 3
        assert console.signed_in("admin", "as it was").get("/v1/audit/check").json()["fault"] is None
        other = console.script(console.add("ada", "admin"))
        assert "$m=65536,t=3," in home.execute("SELECT password FROM accounts WHERE name = 'ada'").fetchone()[0]
        assert other.delete("/v1/users/admin").status_code == 204 and not home.password.exists()
        home.password.write_text("as it was\n")
        assert not works(console.script("as it was"))
    finally:
        console.close()


@pytest.fixture
def logged(tmp_path):
    home = Home(tmp_path / "home", create=True)
    for number in range(1, 6):
        home.audit("ada", f"did thing {number}", detail="ü" * number)
    return home


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        *(
            (f"UPDATE audit SET {column} = 9 WHERE id = 3", "Entry 3 was changed")
            for column in ("time", "actor", "action", "team", "team_name", "detail", "seal")
        ),
        ("UPDATE audit SET actor = x'ff' WHERE id = 5", "Entry 5 was changed"),
        ("DELETE FROM audit WHERE id = 1", "Entry 1 was removed"),
        ("DELETE FROM audit WHERE id = 3", "Entry 3 was removed"),
        ("DELETE FROM audit WHERE id > 3", "Entry 4 "),
        ("DELETE FROM audit", "Entry 1 "),
        ("INSERT INTO audit (time, actor, action, detail) VALUES (1, 'eve', 'agreed', '')", "Entry 6 was changed"),
    ],
)
def test_any_change_of_the_log_shows_and_later_entries_do_not_hide_it(logged, statement, fault):
    assert audit.check_log(logged).fault is None
    logged.execute(statement)
    assert fault in audit.check_log(logged).fault
    logged.audit("ada", "went on")
    assert fault in audit.check_log(logged).fault


def test_a_seal_that_was_kept_shows_a_log_that_was_sealed_anew(logged, cli):
    seal = cli("team", "log", "--home", logged.path).stderr.split()[-1]
    logged.audit("ada", "went on")
    assert cli("team", "log", "--home", logged.path, "--seal", seal).returncode == 0
    logged.execute("DELETE FROM audit WHERE id > 2")
    logged.execute("UPDATE sqlite_sequence SET seq = 2 WHERE name = 'audit'")
    logged.audit("ada", "did something harmless")
    checked = cli("team", "log", "--home", logged.path, "--seal", seal)
    assert checked.returncode == 1 and "tampered" in checked.stderr
