"""The files in deploy/, and the logs that they ask for."""

import json
import shlex
import signal
from contextlib import closing
from datetime import datetime

import pytest
import typer.main
import yaml
from doc_pages import ROOT
from federations import Coordinator, until

from tailorfed.cli.commands import app

DEPLOY = ROOT / "deploy"


def command_of(unit):
    (line,) = (line for line in (DEPLOY / unit).read_text().splitlines() if line.startswith("ExecStart="))
    return shlex.split(line.removeprefix("ExecStart="))


def parsed(words):
    return typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:]).params


def test_the_units_and_the_container_run_commands_that_exist_on_the_same_home():
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["coordinator"]
    served = [parsed(command_of("tailorfed.service")[1:]), parsed(compose["command"])]
    backed_up = parsed(shlex.split(command_of("tailorfed-backup.service")[-1])[2:])
    assert [options["log_format"] for options in served] == ["json", "json"]
    (home,) = {str(options["home"]) for options in (*served, backed_up)}
    assert f"TAILORFED_HOME={home}\n" in (DEPLOY / "Containerfile").read_text()


@pytest.mark.long
def test_every_line_of_a_json_log_is_json_and_none_has_a_secret(tmp_path, hospitals):
    with closing(Coordinator(tmp_path, "--log-format", "json")) as coordinator:
        options = ["--target", "readmitted", "--method", "fedavg", "--no-baselines", "--model", "linear", "--rounds", 2]
        coordinator.team("create", 'a "team"', *options)
        joined = coordinator.join_all('a "team"', hospitals)
        credential = json.loads((coordinator.out('a "team"', "bern") / "member.json").read_text())["credential"]
        coordinator.start('a "team"')
        coordinator.finish('a "team"', joined)
        status, refusal = coordinator.run("serve", coordinator.home.path, "--log-format", "json")
        until(lambda: "set the team to finished" in coordinator.server.output)
        coordinator.server.signal(signal.SIGTERM)
        assert coordinator.server.wait() == 0

    lines = [json.loads(line) for line in coordinator.server.output.splitlines()]
    assert all(datetime.fromisoformat(line["time"]).tzinfo and line["level"] == "info" for line in lines)
    rounds = [(line["team"], line["round"]) for line in lines if line["event"] == "round"]
    assert rounds == [('a "team"', 1), ('a "team"', 2)]
    assert sum(line.get("action") == "joined" for line in lines) == 3
    assert credential not in coordinator.server.output
    assert (status, json.loads(refusal)["level"]) == (2, "error")
