"""Whole runs on simulated devices."""

import json
import re
from dataclasses import dataclass

import pytest
from support import assert_same_run, load_visits, visits

import tailorfed
from tailorfed import InputError
from tailorfed.methods import Ditto, Mean, Method, Sum

OPTIONS = {"model": "mlp:4", "executor": "reference", "batch_size": 32, "metric": "log-loss", "quiet": True}


@pytest.mark.parametrize(
    "options",
    [
        {"schedule": "fedasync", "set": {"fedasync.max_staleness": 4}},
        {"schedule": "fedbuff", "set": {"fedbuff.buffer": 2}},
        {"schedule": "hierfavg", "deadline": 0.3},
    ],
    ids=["mixing", "buffering", "tiered"],
)
def test_a_resumed_run_has_the_same_bits_and_keeps_its_best_round(options):
    data, options = load_visits(), OPTIONS | options | {"profiles": "flaky", "baselines": False, "lr": 8.0}
    whole, begun = (tailorfed.run(data, "ditto", rounds=rounds, **options) for rounds in (8, 3))
    assert_same_run(tailorfed.resume(begun.path, rounds=8, data=data, quiet=True), whole)
    entry = whole.results["methods"]["ditto"]
    assert entry["selected_round"] < 8
    assert entry["val"]["pooled"] == pytest.approx(min(point["val"] for point in entry["curve"]))


def test_the_command_schedules_all_but_the_baselines_and_reports_the_costs(cli, tmp_path):
    visits().to_csv(tmp_path / "visits.csv", index=False)
    (tmp_path / "devices.toml").write_text("format = 1\n[[devices]]\nmemory_mb = 1e-4\n")
    usual = "run visits.csv --client hospital --target readmitted --model mlp:4 --rounds 2 --executor reference"
    usual += " --lr 0.1"  # or fedavg would try three step sizes without the clock, and one with it
    timed = "--method fedper --schedule hierfavg --set hierfavg.edges=1 --profiles devices.toml --out timed"
    assert "On the simulated devices" in cli(*usual.split(), *timed.split()).stdout
    assert cli(*usual.split(), "--method", "fedper", "--out", "plain").returncode == 0
    methods, plain = (
        json.loads((tmp_path / out / "results.json").read_text())["methods"] for out in ("timed", "plain")
    )
    assert [own["simulated"]["schedule"] for own in methods.values()] == ["synchronous", "synchronous", "tiered"]
    for name in ("local", "fedavg"):
        assert [methods[name][key] for key in ("test", "bytes")] == [plain[name][key] for key in ("test", "bytes")]
    sent = methods["fedper"]["simulated"]["bytes"]
    assert sent["devices"] == 3 * 2 * sent["cloud"]
    assert "3 of the devices have too little memory" in methods["fedper"]["notes"][-1]
    payload = re.search(r'id="report-data"[^>]*>(.*?)</script>', (tmp_path / "timed/report.html").read_text())
    drawn = {trace["name"]: trace["x"] for trace in json.loads(payload[1])["figures"]["cost-2"]["data"]}
    assert drawn["fedper"] == [sent["cloud"] / 2, sent["cloud"]]
    assert cli("predict", "timed", "visits.csv", "--method", "fedper").returncode == 0
    (tmp_path / "devices.toml").write_text("format = 1\n[[devices]]\ngflops = 2\n")
    assert "device profiles changed" in " ".join(cli("resume", "timed", "--rounds", 3).stderr.split())


@dataclass(frozen=True)
class Summing(Method):
    uplink = {"shared": Mean(), "count": Sum()}  # noqa: RUF012


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("mocha", {"schedule": "fedasync"}, "mocha cannot run asynchronously: its server needs each"),
        ("fedamp", {"schedule": "hierfavg"}, "fedamp cannot run through edges"),
        ("fedmd", {"schedule": "fedbuff"}, "'outputs' is no update"),
        ("fedmd", {"schedule": "hierfavg"}, "Set edge_rounds to 1"),
        (Summing, {"schedule": "fedbuff"}, "'count' is a sum"),
        ("hierfavg", {"set": {"hierfavg.edges": 4}}, "more than the 3 clients"),
        ("ditto", {"schedule": "fedasync", "set": {"fedasync.alpha": 2}}, "fedasync.alpha cannot be 2"),
        ("ditto", {"schedule": "fedasync", "set": {"fedasync.alpha": [0.1, 1]}}, "takes one value"),
        ("ditto", {"schedule": "fedasync", "set": {"fedasync.rho": 1}}, "not for `schedule`"),
        ("local", {"schedule": "fedasync"}, "none of the methods"),
        ("ditto", {"deadline": 3}, "Add `profiles="),
        ("fedasync", {"deadline": 3, "profiles": "equal", "baselines": False}, "none of the methods waits"),
        ("ditto", {"quorum": 4, "profiles": "equal"}, "more than the 3"),
        ("ditto", {"profiles": "straglers"}, "Did you mean 'stragglers'"),
    ],
)
def test_what_cannot_run_is_refused_before_training(method, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tailorfed.run(load_visits(), method, out=tmp_path / "run", **OPTIONS, **options)
    assert not (tmp_path / "run").exists()


@dataclass(frozen=True)
class Faulty(Ditto):
    def begin(self, state, down, c):
        assert c.round != 4
        return super().begin(state, down, c)


def test_a_fault_names_the_round_of_the_run():
    result = tailorfed.run(load_visits(), Faulty, schedule="hierfavg", rounds=3, **OPTIONS)
    assert "faulty stopped in round 2 at client" in result.results["methods"]["faulty"]["error"]
