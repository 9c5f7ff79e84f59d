"""Secure sums and other protections on the tiered schedule, with real edges and with those a coordinator plays."""

import json
from contextlib import closing
from functools import partial

import numpy as np
import preludes
import pytest
from federations import Coordinator, assert_same_models, free_port, until, write_sites
from support import visits

import tailorfed
from tailorfed.errors import InputError
from tailorfed.network.coordinator.admin.new_team import create_team
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.hiding import check_through_edges
from tailorfed.network.payloads import open_payload
from tailorfed.network.task import TeamRequest
from tailorfed.network.task_code import task_methods

TASK = ["--target", "readmitted", "--model", "linear", "--lr", 0.1, "--rounds", 2, "--no-baselines"]
TIERED = [*TASK, "--method", "hierfavg", "--set", "hierfavg.edge_rounds=3"]


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    """Of unequal sizes, so that weights matter. The simulator puts a and c at one edge, and b and d at another."""
    owners = np.repeat(list("abcd"), [30, 50, 60, 110])
    return write_sites(visits(250).assign(hospital=owners), tmp_path_factory.mktemp("four"))


def simulated(files, **options):
    data = tailorfed.load(next(iter(files.values())).parent, target="readmitted")
    options = {"set": {"hierfavg.edge_rounds": 3}} | options
    return tailorfed.run(
        data, "hierfavg", model="linear", lr=0.1, rounds=2, baselines=False, executor="reference", quiet=True, **options
    )


def uploads(folder):
    """The names of the tensors in each upload that a server got."""
    bodies = [path.read_bytes() for path in folder.iterdir()]
    return [list(open_payload(body).tensors) for body in bodies if b'"__metadata__"' in body[:100]]


def count(uploaded, prefix):
    return sum(any(name.startswith(prefix) for name in names) for names in uploaded)


@pytest.mark.long
def test_neither_an_edge_nor_the_coordinator_gets_an_update_under_a_secure_sum(tmp_path, four):
    with closing(Coordinator(tmp_path, prelude=partial(preludes.record_everything, tmp_path / "cloud"))) as coordinator:
        coordinator.team("create", "t", *TIERED, "--secure-sum", "--min-members", 2)
        invitation = coordinator.invite("t", "east", role="edge")
        options = ["--home", coordinator.out("t", "east"), "--listen", f"127.0.0.1:{free_port()}"]
        recording = partial(preludes.record_everything, tmp_path / "edge")
        edge = coordinator.spawn("edge", invitation, *options, prelude=recording)
        until(lambda: " is at https://" in edge.output, coordinator.outputs)
        joined = coordinator.join_all("t", four, edges={"a": "east", "c": "east"})
        coordinator.start("t")
        results = coordinator.finish("t", joined)
        assert not coordinator.status("t")["warnings"]
    for server in ("edge", "cloud"):
        uploaded = uploads(tmp_path / server)
        assert count(uploaded, "hierfavg/reply/keys") == 2 * 2 * 3  # members, rounds and turns
        assert count(uploaded, "hierfavg/reply/shared") == 0
    assert count(uploads(tmp_path / "cloud"), "hierfavg/partial/replies") == 2
    assert_same_models(results, simulated(four))


@pytest.mark.long
def test_a_default_team_masks_at_each_edge_that_is_large_enough_and_a_kill_changes_nothing(tmp_path, hospitals):
    """The coordinator plays the edges {basel, zurich} and {bern}, and dies while it unmasks a second turn."""
    prelude = partial(preludes.records_and_dies_at, tmp_path / "cloud", tmp_path / "died", r"\d+\.1\.0\.0\.e3")
    with closing(Coordinator(tmp_path, prelude=prelude)) as coordinator:
        coordinator.team("create", "t", *TIERED)
        joined = coordinator.join_all("t", hospitals)
        coordinator.start("t")
        until(lambda: not coordinator.server.is_running, coordinator.outputs)
        (tmp_path / "cloud").rename(tmp_path / "before")
        coordinator.restart()
        results = coordinator.finish("t", joined)
        assert not coordinator.status("t")["warnings"]
    uploaded = uploads(tmp_path / "before") + uploads(tmp_path / "cloud")
    assert (count(uploaded, "hierfavg/reply/keys"), count(uploaded, "hierfavg/reply/shared")) == (2 * 6, 6)
    assert "an edge cannot hide them when fewer than 2 of its members" in " ".join(joined["bern"].output.split())
    assert_same_models(results, simulated(hospitals))


@pytest.mark.long
def test_a_secure_sum_waits_until_every_edge_is_large_enough(coordinator, four):
    coordinator.team("create", "t", *TIERED, "--secure-sum", "--min-members", 2)
    coordinator.edge("t", "east")
    joined = coordinator.join_all("t", {name: four[name] for name in "abd"}, edges={"a": "east"})
    coordinator.start("t")
    until(lambda: "the edge east has only 1" in (coordinator.status("t")["hold_up"] or ""), coordinator.outputs)
    assert coordinator.status("t")["round"] == 0
    coordinator.finish("t", joined | {"c": coordinator.join("t", "c", four["c"], edge="east")})
    assert [step["counted"]["hierfavg"] for step in coordinator.steps("t")] == [[0, 1, 2, 3]] * 2 + [[]]


@pytest.mark.long
def test_a_robust_rule_on_the_tiered_schedule_gives_the_simulators_weights(coordinator, four):
    results = coordinator.train("t", four, *TIERED, "--aggregate", "median")
    assert_same_models(results, simulated(four, aggregate="median"))


@pytest.mark.long
def test_noise_for_each_client_is_added_once_to_a_sum_that_goes_through_an_edge(coordinator, hospitals):
    task = ["--target", "readmitted", "--model", "mlp:600", "--lr", 1e-9, "--method", "fedavg", "--rounds", 1]
    coordinator.team("create", "t", *task, "--dp-epsilon", 1, "--dp-clip", 0.5)
    coordinator.edge("t", "east")
    joined = coordinator.join_all("t", hospitals, edges={"basel": "east", "bern": "east"})
    coordinator.start("t")
    result = coordinator.finish("t", joined)["bern"]
    noisy, first = (result.model("bern", method).state_dict() for method in ("fedavg", "local"))
    moved = np.concatenate([(noisy[name] - first[name]).flatten() for name in noisy])
    noise = json.loads((coordinator.home.team_folder(1) / "results.json").read_text())["protection"]["privacy"]["noise"]
    assert moved.std() == pytest.approx(0.5 * noise / 3, rel=0.05)


@pytest.mark.parametrize(
    ("methods", "training", "words"),
    [
        (["hierfavg"], {"encrypt": True}, "no server can read"),
        (["hierfavg"], {"dp_epsilon": 1}, "spend the budget again"),
        (["hierfavg", "ditto"], {"secure_sum": True}, "must all have the same members"),
        (["ditto"], {"encrypt": True}, "meant to stay encrypted"),
        (["ditto"], {"aggregate": "median"}, "must see each update"),
        (["fedamp"], {}, "each client's own"),
        (["fedasync"], {}, "each update by itself"),
    ],
    ids=str,
)
def test_what_cannot_go_through_edges_is_refused_with_its_reason(tmp_path, methods, training, words):
    request = TeamRequest(name="t", data={"target": "y"}, methods=methods, training=training)
    with pytest.raises(InputError, match=words):
        task = create_team(Home(tmp_path, create=True), request, "a test").task
        check_through_edges(task, task_methods(task, {}))


@pytest.mark.long
def test_a_sample_that_is_masked_at_some_edges_gives_the_simulators_weights(coordinator, hospitals):
    results = coordinator.train("t", hospitals, *TIERED, "--sample", 2)
    assert_same_models(results, simulated(hospitals, sample=2))
