"""Protections among real processes."""

import io
import json
import re
import shutil
import signal
import sys
from functools import partial

import numpy as np
import planted
import preludes
import pytest
from federations import HEART_COLUMNS, Coordinator, assert_same_models, until, write_sites
from support import visits

import tailorfed
from tailorfed.core.planning.protection import Budget
from tailorfed.data.survey.questions import Question
from tailorfed.errors import InputError
from tailorfed.network.member.demands import check_demands, parse_demands
from tailorfed.network.member.service import Service
from tailorfed.network.payloads import open_payload
from tailorfed.privacy import accounting
from tailorfed.privacy.secure_sum import to_words

TASK = ["--target", "readmitted", "--model", "mlp:8", "--lr", 0.1]
SIMULATED = {"model": "mlp:8", "lr": 0.1, "executor": "reference", "quiet": True}


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    owners = np.repeat(list("abcde"), [30, 40, 50, 80, 100])
    return write_sites(visits(300).assign(hospital=owners), tmp_path_factory.mktemp("five"))


def simulated(files, methods, **options):
    data = tailorfed.load(next(iter(files.values())).parent, target="readmitted")
    return tailorfed.run(data, methods, **SIMULATED | options)


def flags(options):
    return [
        part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value) if part is not True
    ]


@pytest.mark.parametrize(
    ("options", "methods"),
    [
        ({"secure_sum": True}, "ditto,scaffold,fedproto"),
        ({"encrypt": True}, "ditto,scaffold,pfedme"),
        pytest.param({"aggregate": "median"}, "ditto,fedper", marks=pytest.mark.long),
        pytest.param({"secure_sum": True}, "auto", marks=pytest.mark.long),
        pytest.param({"encrypt": True}, "auto", marks=pytest.mark.long),
    ],
)
def test_a_protected_team_trains_as_the_simulation_does(coordinator, hospitals, options, methods):
    results = coordinator.train("t", hospitals, *TASK, "--rounds", 3, "--method", methods, *flags(options))
    assert_same_models(results, simulated(hospitals, methods, rounds=3, **options), tolerance=1e-3)
    protections, status = coordinator.status("t")["protections"], coordinator.team("status", "t")
    page = (coordinator.out("t", "bern") / "report.html").read_text().replace("&#39;", "'")
    assert len(protections) == 1 + ("secure_sum" not in options)
    assert all(f"{told['name']}. " in status and told["meaning"] in page for told in protections)


def found_in(content, values):
    """Whether any multiple of these numbers lies in the bytes, as floats or as integers."""
    for kind in map(np.dtype, ("<f4", "<f8", "<i8")):
        for start in range(kind.itemsize):
            with np.errstate(all="ignore"):
                read = np.frombuffer(content[start:], kind, max(len(content) - start, 0) // kind.itemsize).astype(float)
                if len(read) >= len(values):
                    windows = np.lib.stride_tricks.sliding_window_view(read, len(values))
                    if (np.abs(windows / windows[:, :1] / (values / values[0]) - 1) < 1e-5).all(axis=1).any():
                        return True
    return False


@pytest.mark.long
def test_nothing_that_the_coordinator_got_or_stored_holds_an_update(tmp_path, hospitals):
    """The same team without protection shows what the updates are, and that the search would find them."""

    def everything(name, *options):
        (folder := tmp_path / name).mkdir()
        coordinator = Coordinator(folder, prelude=partial(preludes.record_everything, folder / "received"))
        try:
            coordinator.team("create", "t", *TASK, "--rounds", 2, "--method", "fedavg", *options)
            joined = coordinator.join_all("t", hospitals)
            coordinator.start("t")
            if "--encrypt" in options:
                ring = coordinator.out("t", "basel") / "work" / "protection" / "key.json"
                keys.append(until(lambda: ring.exists() and json.loads(ring.read_text())["key"]))
            results = coordinator.finish("t", joined)
        finally:
            coordinator.close()
        coordinator.home._connection.close()  # which takes SQLite's side files away
        files = [path for part in ("received", "home") for path in (folder / part).rglob("*") if path.is_file()]
        return results, [path for path in files if path.suffix != ".html"]

    def count(files, values):
        return sum(found_in(path.read_bytes(), values) for path in files)

    def telling(weights):
        return next(own for name, own in weights.items() if name.endswith("weight")).flatten()[:6].double().numpy()

    keys = []
    results, files = everything("open", "--no-secure-sum")
    replies = [open_payload(path).tree() for path in files if path.parent.name == "inbox"]
    updates = [telling(own.fedavg.reply.shared) for own in replies if "reply" in vars(vars(own).get("fedavg", own))]
    model = telling(results["bern"].model("bern", "fedavg").state_dict())
    assert len(updates) == 6 and all(count(files, own) == 2 for own in updates) and count(files, model)
    assert found_in(b"abc" + to_words(0.7 * updates[0]).tobytes(), updates[0])

    _, masked = everything("masked")
    assert sum(b'"masked"' in path.read_bytes() for path in masked) >= 2 * 6 and count(masked, model)
    assert not any(count(masked, own) for own in updates)

    _, encrypted = everything("encrypted", "--encrypt")
    assert not any(count(encrypted, own) for own in (*updates, model))
    piece = keys[0][2000:2064]
    assert not any(form in path.read_bytes() for path in encrypted for form in (piece.encode(), bytes.fromhex(piece)))


def counted(coordinator, label="fedavg"):
    return [len(step["counted"][label]) for step in coordinator.steps("t") if step["counted"]][:-1]


def start_with_one_dying(coordinator, files, options, *how):
    coordinator.team("create", "t", *TASK, "--rounds", 3, "--method", "fedavg", "--no-baselines", *options)
    (name, path), *others = files.items()
    dying = coordinator.join("t", name, path, prelude=partial(preludes.member_dies, coordinator.folder / "died", *how))
    until(lambda: coordinator.member("t", name)["joined"])
    joined = {name: dying} | coordinator.join_all("t", dict(others))
    coordinator.start("t")
    until(lambda: not dying.is_running, coordinator.outputs)
    return joined, dying


@pytest.mark.long
@pytest.mark.parametrize(("kind", "round"), [("share", 1), ("mask", 1), ("unmask", 1), ("greet", 0)])
def test_a_member_that_is_killed_with_its_answer_unsent_gives_it_again(coordinator, hospitals, kind, round):
    hiding = "--encrypt" if kind == "greet" else "--secure-sum"
    joined, dying = start_with_one_dying(coordinator, hospitals, [hiding], kind, round, True)
    dying.start()
    assert_same_models(coordinator.finish("t", joined), simulated(hospitals, "fedavg", rounds=3), ["fedavg"])


@pytest.mark.long
@pytest.mark.parametrize(("kind", "in_that_round"), [("share", 4), ("mask", 4), ("unmask", 5)])
def test_a_sum_goes_on_without_a_member_that_drops_out(coordinator, five, kind, in_that_round):
    joined, dying = start_with_one_dying(coordinator, five, ["--secure-sum", "--patience", 2], kind, 2, False)
    until(lambda: coordinator.status("t")["state"] == "finished", coordinator.outputs)
    assert counted(coordinator) == [5, 5, in_that_round] and not coordinator.status("t")["failed_methods"]
    dying.start()
    results = coordinator.finish("t", joined)
    if kind == "unmask":
        assert_same_models(results, simulated(five, "fedavg", rounds=3), ["fedavg"])


@pytest.mark.long
def test_methods_with_the_same_updates_are_never_summed_over_different_members(coordinator, five):
    options = ["--method", "ditto", "--secure-sum", "--patience", 2]
    start_with_one_dying(coordinator, five, options, "unmask", 1, False)
    until(lambda: coordinator.status("t")["state"] == "finished", coordinator.outputs)
    assert counted(coordinator) == counted(coordinator, "ditto") == [5, 5, 4]


@pytest.mark.long
@pytest.mark.parametrize("hiding", ["--secure-sum", "--encrypt"])
def test_a_member_whose_one_method_is_out_of_range_is_in_no_sum(coordinator, five, hiding):
    coordinator.team("create", "t", *TASK, "--rounds", 2, "--method", "fedavg,fedper", hiding)
    (name, path), *others = five.items()
    joined = {name: coordinator.join("t", name, path, prelude=preludes.fedper_sends_too_much)}
    until(lambda: coordinator.member("t", name)["joined"])
    joined |= coordinator.join_all("t", dict(others))
    coordinator.start("t")
    coordinator.finish("t", joined)
    assert counted(coordinator) == counted(coordinator, "fedper") == [4, 4]
    (warning,) = coordinator.status("t")["warnings"]
    assert "fedper stopped in round 1 at client 'a'" in warning and "is beyond 429,496,729" in warning


@pytest.mark.long
def test_a_sample_that_falls_below_the_threshold_loses_its_round_and_no_more(coordinator, five):
    options = ["--secure-sum", "--sample", 4, "--min-members", 4, "--patience", 2]
    start_with_one_dying(coordinator, five, options, "share", None, False)
    until(lambda: coordinator.status("t")["state"] == "finished", coordinator.outputs)
    assert sorted(counted(coordinator)) == [0, 4, 4]


@pytest.mark.long
def test_with_too_few_left_nothing_is_unmasked_until_others_come(coordinator, five):
    three, (late, path) = dict(list(five.items())[:3]), list(five.items())[3]
    joined, _ = start_with_one_dying(coordinator, three, ["--secure-sum", "--patience", 1], "mask", 1, False)
    coordinator.revoke("t", gone := next(iter(joined)))
    until(lambda: "changed nothing" in coordinator.team("status", "t"), coordinator.outputs)
    until(lambda: "Training waits" in coordinator.team("status", "t"), coordinator.outputs)
    assert "only 2 members were left in the secure sum, and it needs 3" in coordinator.team("log", "t")
    del joined[gone]
    coordinator.finish("t", joined | {late: coordinator.join("t", late, path)})
    assert counted(coordinator) == [3, 0, 3]


@pytest.mark.long
@pytest.mark.parametrize(("kind", "round"), [("share", 1), ("mask", 1), ("unmask", 1), ("seal", 0), ("admit", 0)])
def test_a_coordinator_that_is_killed_within_an_exchange_goes_on(tmp_path, hospitals, kind, round):
    coordinator = Coordinator(tmp_path, prelude=partial(preludes.coordinator_dies, tmp_path / "died", kind, round))
    try:
        coordinator.team(
            "create", "t", *TASK, "--rounds", 3, "--method", "fedavg", "--secure-sum" if round else "--encrypt"
        )
        joined = coordinator.join_all("t", hospitals)
        coordinator.start("t")
        until(lambda: not coordinator.server.is_running, coordinator.outputs)
        coordinator.restart()
        assert_same_models(coordinator.finish("t", joined), simulated(hospitals, "fedavg", rounds=3))
    finally:
        coordinator.close()


@pytest.mark.long
def test_a_member_that_comes_back_after_a_restart_does_not_change_who_was_unmasked(tmp_path, five):
    coordinator = Coordinator(tmp_path, prelude=partial(preludes.coordinator_dies, tmp_path / "gone", "unmask", 1))
    try:
        joined, dying = start_with_one_dying(coordinator, five, ["--secure-sum", "--patience", 3], "mask", 1, True)
        until(lambda: not coordinator.server.is_running, coordinator.outputs)
        dying.start()
        coordinator.restart()
        coordinator.finish("t", joined)
        assert counted(coordinator)[:2] == [5, 4] and not coordinator.status("t")["warnings"]
    finally:
        coordinator.close()


@pytest.mark.long
def test_a_late_member_gets_the_key_and_one_that_missed_rounds_catches_up(coordinator, five):
    (late, path), *early = five.items()
    coordinator.team("create", "t", *TASK, "--rounds", 10**4, "--method", "pfedme", "--encrypt", "--patience", 1)
    joined = coordinator.join_all("t", dict(early))
    coordinator.start("t")
    coordinator.reach("t", 2)
    (sleeper := joined[early[0][0]]).signal(signal.SIGSTOP)
    until(lambda: 3 in counted(coordinator, "pfedme"), coordinator.outputs)
    sleeper.signal(signal.SIGCONT)
    joined[late] = coordinator.join("t", late, path)
    until(lambda: counted(coordinator, "pfedme")[-2:] == [5, 5], coordinator.outputs)
    coordinator.team("stop", "t")
    results = coordinator.finish("t", joined)
    assert all(own.results["methods"]["pfedme"]["status"] == "ok" for own in results.values())
    assert len({own.output.split("has the fingerprint ")[1][:16] for own in joined.values()}) == 1


@pytest.mark.long
@pytest.mark.parametrize("options", [[], ["--sample", 1], ["--secure-sum"], ["--encrypt"]], ids=str)
def test_a_teams_methods_share_one_budget_and_get_its_noise(coordinator, hospitals, options):
    task = ["--target", "readmitted", "--model", "mlp:600", "--lr", 1e-9, "--method", "fedavg,ditto", "--eval-every", 4]
    budget = ["--dp-epsilon", 1, "--dp-clip", 0.5, "--rounds", 9, "--dp-rounds", 4]
    result = coordinator.train("t", hospitals, *task, *budget, *options)["bern"]
    noisy, first = (result.model("bern", own).state_dict() for own in ("fedavg", "local"))
    moved = np.concatenate([(noisy[name] - first[name]).flatten() for name in noisy])
    alone = simulated(hospitals, "fedavg", dp_epsilon=1, rounds=8, sample=1 if "--sample" in options else None)
    noise = alone.results["protection"]["privacy"]["noise"]  # for 2 methods of 4 rounds
    assert moved.std() == pytest.approx(0.5 * noise * np.sqrt(4) / (1 if "--sample" in options else 3), rel=0.05)
    assert result.results["methods"]["ditto"]["privacy"] == {"epsilon": 1, "delta": 1e-5}
    assert (result.results["methods"]["ditto"]["curve"][-1]["bytes"] == 0) == ("--sample" in options)
    assert coordinator.status("t")["round"] == 4 and "Epsilon spent: 1 of 1" in coordinator.team("status", "t")


@pytest.mark.long
def test_a_members_own_ledger_stops_it_whatever_the_coordinator_asks(coordinator, hospitals):
    coordinator.team("create", "t", *TASK, "--rounds", 4, "--method", "ditto", "--dp-epsilon", 2, "--dp-level", "row")
    joined = coordinator.join_all("t", hospitals)
    (folder := coordinator.out("t", "bern") / "work" / "protection").mkdir(parents=True, exist_ok=True)
    (folder / "budget.json").write_text('{"format": 1, "allowed": 4, "rounds": {"ditto": 2}}')
    coordinator.start("t")
    results = coordinator.finish("t", joined)
    assert counted(coordinator, "ditto") == [3, 3, 2, 2] and "your privacy budget is spent" in joined["bern"].output
    assert [own.results["methods"]["ditto"]["privacy"]["epsilon"] for own in results.values()] == [2, 2, 2]


@pytest.mark.long
def test_under_row_privacy_every_figure_that_the_coordinator_gets_has_noise(tmp_path):
    files, wire = write_sites(visits(3000), tmp_path / "sites"), tmp_path / "wire"
    coordinator = Coordinator(tmp_path, prelude=partial(planted.record_with_survey, wire))
    budget = ["--dp-epsilon", 50, "--dp-level", "row", "--batch-size", 256]
    try:
        results = coordinator.train("t", files, *TASK, "--rounds", 2, "--method", "fedavg,ditto", *budget)
    finally:
        coordinator.close()
    noised = []
    for path in wire.glob("question-*"):
        total = planted.read_parcel(wire / path.name.replace("question", "total"))[1]["total"]
        is_noised = Question.model_validate_json(path.read_text()).noised
        noised += total[is_noised].tolist()
        assert set(total[~is_noised]) <= {0, 1, 2, 3} or re.search("lengths|spellings", path.read_text())
    assert len(noised) > 100 and (np.array(noised) % 1 != 0).mean() > 0.99

    team = json.loads((coordinator.home.team_folder(1) / "results.json").read_text())["methods"]
    own = [result.results["methods"]["fedavg"]["clients"][name] for name, result in results.items()]
    true = np.average([entry["test"] for entry in own], weights=[entry["n_test"] for entry in own])
    assert team["fedavg"]["test"]["pooled"] == pytest.approx(true, abs=0.08) and team["ditto"]["test"]["pooled"] is None
    assert all(entry["test"] is None for method in team.values() for entry in method["clients"].values())
    assert all(point["val"] is None for method in team.values() for point in method["curve"])


@pytest.mark.long
def test_a_member_that_leaves_keeps_no_key(coordinator, five):
    coordinator.team("create", "t", *TASK, "--rounds", 10**4, "--method", "fedavg", "--encrypt")
    joined = coordinator.join_all("t", dict(list(five.items())[:3]))
    coordinator.start("t")
    coordinator.reach("t", 2)
    joined["a"].kill()
    folder = coordinator.out("t", "a")
    key = json.loads((folder / "work" / "protection" / "key.json").read_text())["key"][2000:2064]
    credential = json.loads((folder / "member.json").read_text())["credential"]
    assert coordinator.run("leave", folder)[0] == 0
    left = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert not any(secret in left for secret in (key.encode(), bytes.fromhex(key), credential.encode()))
    assert not any((folder / "work" / "protection").iterdir())


@pytest.mark.long
def test_no_figure_is_below_what_was_sent_after_a_new_folder_and_a_stop(coordinator, hospitals):
    budget = ["--dp-epsilon", 2, "--dp-level", "row", "--rounds", 1000, "--quorum", 1]
    coordinator.team("create", "t", *TASK, "--method", "fedavg", *budget)
    joined = coordinator.join_all("t", hospitals)
    coordinator.start("t")
    coordinator.reach("t", 5)
    joined["bern"].kill()
    shutil.rmtree(coordinator.out("t", "bern"))
    joined["bern"] = coordinator.join("t", "bern", hospitals["bern"])
    coordinator.reach("t", coordinator.status("t")["round"] + 3)
    coordinator.team("stop", "t")
    spent = [own.results["protection"]["privacy"]["spent"] for own in coordinator.finish("t", joined).values()]
    team = json.loads((coordinator.home.team_folder(1) / "results.json").read_text())["protection"]["privacy"]
    least = accounting.spent(Budget(2, 1e-5, "row", 1, 1000), coordinator.status("t")["round"])
    assert least <= min(spent) and max(spent) <= team["spent"] < 2


def test_a_member_sees_the_protections_and_refuses_a_task_without_those_it_requires(coordinator, hospitals):
    coordinator.team("create", "t", *TASK, "--secure-sum", "--dp-epsilon", 3)
    refused = coordinator.join("t", "bern", hospitals["bern"], "--require", "secure-sum", "--require", "row-dp")
    assert refused.wait() == 2 and "the task has no differential privacy for each row" in refused.output
    assert not coordinator.member("t", "bern")["joined"]
    (content,) = coordinator.join_all("t", {"bern": hospitals["bern"]}, "--require", "secure-sum=3,dp=3").values()
    read = " ".join(content.output.split())
    assert "gets only as a total over 3 or more members" in read and "epsilon 3 at delta 1e-05" in read
    assert "but not against the coordinator" in read and "the weights of one model" in read
    coordinator.team("create", "open", *TASK, "--no-secure-sum", "--dp-epsilon", 3)
    with pytest.raises(InputError, match="invite no edge"):
        coordinator.invite("open", "east", role="edge")
    for options, words in (
        (["--method", "fedamp", "--secure-sum"], "fedamp cannot run with --secure-sum"),
        (["--method", "fedcp", "--dp-epsilon", 1, "--dp-level", "row"], "fedcp cannot run with row-level"),
        (["--method", "auto,ditto", "--secure-sum", "--sample", 3], "auto asks everyone in some rounds"),
        (["--stream", "--time", "day", "--dp-epsilon", 1], "a stream has no end"),
    ):
        status, output = coordinator.run("team", "create", "u", "--home", coordinator.home.path, *TASK, *options)
        assert status == 2 and words in output


@pytest.mark.long
@pytest.mark.parametrize("choice", ["--keep-scores", "--min-cell=10", "--require=secure-sum"])
def test_a_join_that_forgets_a_careful_choice_asks_again(cli, coordinator, hospitals, monkeypatch, choice):
    def stop(service):
        raise KeyboardInterrupt

    monkeypatch.setattr(Service, "run", stop)
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    coordinator.team("create", "t", *TASK, "--method", "fedavg")
    join = ["join", coordinator.invite("t", "bern"), hospitals["bern"], "--out", "mine"]
    assert "Stopped" in cli(*join, choice, "--yes").stderr
    assert "Accept" not in cli(*join, choice).stderr
    assert "Declined" in cli(*join).stderr


@pytest.mark.parametrize(
    ("demand", "words"),
    [
        ("encrypt", "has no encryption"),
        ("robust", "has no robust rule"),
        ("secure-sum=4", "as few as 3 members, not 4"),
        ("dp=2", "has epsilon 3"),
        ("dp=5", "at delta 0.01"),
        ("secure", "Did you mean 'secure-sum'"),
        *[(text, "cannot be read") for text in ("dp=x", "dp=0", "dp=nan", "robust=2", "dp=1,dp")],
    ],
)
def test_demands_that_are_not_met_or_not_understood(demand, words):
    told = {"secure_sum": {"min_members": 3}, "privacy": {"level": "row", "epsilon": 3, "delta": 1e-5}}
    check_demands(parse_demands(["Secure_Sum = 3", "row-dp,dp"]), told)
    told["privacy"]["delta"] = 0.01
    with pytest.raises(InputError, match=words):
        check_demands(parse_demands([demand]), told)


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        {"secure_sum": True},
        {"encrypt": True},
        {"aggregate": "trimmed-mean"},
        {"dp_epsilon": 4},
        {"dp_epsilon": 4, "dp_level": "row", "secure_sum": True},
    ],
    ids=lambda own: "+".join(own),
)
def test_the_heart_hospitals_survive_a_kill_of_either_side(coordinator, shared_data, options):
    files = {path.name.split(".")[1]: path for path in sorted((shared_data / "heart-disease").glob("processed.*.data"))}
    task = ["--names", HEART_COLUMNS, "--target", "num>0", "--method", "ditto,fedavg", "--rounds", 30]
    coordinator.team("create", "heart", *task, *flags(options))
    joined = coordinator.join_all("heart", files)
    coordinator.start("heart")
    for round, process in (
        (2, coordinator.server),
        (6, joined["va"]),
        (10, coordinator.server),
        (14, joined["cleveland"]),
    ):
        coordinator.reach("heart", round)
        process.kill()
        assert coordinator.status("heart")["round"] < 30
        process.start()
    results = coordinator.finish("heart", joined)
    team = json.loads((coordinator.home.team_folder(1) / "results.json").read_text())
    assert len(results) == 4 and not coordinator.status("heart")["failed_methods"]
    own = [result.results["methods"]["ditto"]["clients"][name] for name, result in results.items()]
    pooled = sum(one["test"] * one["n_test"] for one in own) / sum(one["n_test"] for one in own)
    assert pooled > 0.7
    told = None if options.get("dp_level") == "row" else pytest.approx(pooled)  # no noise covers a personal model
    assert team["methods"]["ditto"]["test"]["pooled"] == told
    if "dp_epsilon" in options:
        assert team["methods"]["ditto"]["privacy"] == {"epsilon": 4, "delta": 1e-5}
    else:
        assert_same_models(results, coordinator.train("calm", files, *task, *flags(options)))
