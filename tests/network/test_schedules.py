"""Asynchronous teams and real edges, against plain loops and the simulator."""

import copy
import signal

import pytest
import torch
from federations import Coordinator, assert_same_models, until
from preludes import commits_slowly

import tailorfed
from tailorfed.experiment.planning.client_models import build_for
from tailorfed.models.offloading.cuts import find_cuts


def test_asynchronous_members_train_from_stale_models_and_count_once(coordinator, hospitals):
    """The coordinator's record of arrivals, replayed by a plain loop. One full batch a job needs no shared draws."""
    options = ["--target", "readmitted", "--model", "linear", "--method", "fedasync", "--set", "fedasync.rho=0"]
    coordinator.team("create", "t", *options, "--rounds", 25, "--batch-size", 1000, "--lr", 0.5, "--val-share", 0)
    joined = coordinator.join_all("t", hospitals)
    coordinator.team("start", "t")
    until(lambda: any(step["counted"].get("fedasync") == [1] for step in coordinator.steps("t")), coordinator.outputs)
    joined["bern"].signal(signal.SIGSTOP)
    coordinator.reach("t", min(coordinator.status("t")["round"] + 3, 24))
    coordinator.server.kill()
    coordinator.server.start()
    joined["bern"].signal(signal.SIGCONT)
    result = coordinator.finish("t", joined)["basel"]

    federation = tailorfed.load(hospitals["bern"].parent, target="readmitted", val_share=0).prepare(0)
    train, versions = federation.train, [build_for("linear", federation.schema, seed=0, head=()).module()]
    arrivals = [
        (*step["counted"]["fedasync"], step["staleness"]["fedasync"])
        for step in coordinator.steps("t")
        if step["counted"]
    ]
    for seat, staleness in arrivals:
        own, mixed = copy.deepcopy(versions[-1 - staleness]), copy.deepcopy(versions[-1])
        x, y = torch.tensor(train.x[train.of(seat)]), torch.tensor(train.y[train.of(seat)])
        own.zero_grad()
        torch.nn.functional.cross_entropy(own(x), y).backward()
        for w, v in zip(mixed.parameters(), own.parameters(), strict=True):
            w.data.lerp_(v.data - 0.5 * v.grad, 0.6 * (staleness + 1) ** -0.5)
        versions.append(mixed)
    assert len(arrivals) == 75 and max(staleness for _, staleness in arrivals) >= 2
    torch.testing.assert_close(
        result.model("basel", "fedasync").state_dict(), versions[-1].state_dict(), atol=1e-5, rtol=0
    )


@pytest.mark.long
def test_an_asynchronous_team_selects_a_round_that_all_have_scored(coordinator, hospitals):
    options = [
        "--target",
        "readmitted",
        "--model",
        "mlp:8",
        "--method",
        "ditto",
        "--schedule",
        "fedbuff",
        "--rounds",
        12,
    ]
    results = coordinator.train("t", hospitals, *options)
    entry = results["bern"].results["methods"]["ditto"]
    chosen = next(point for point in entry["curve"] if point["round"] == entry["selected_round"])
    own = [(one.results["methods"]["ditto"]["val"]["loss"], one.results["data"]["n_val"]) for one in results.values()]
    assert abs(sum(loss * rows for loss, rows in own) / sum(rows for _, rows in own) - chosen["val_loss"]) < 1e-6
    assert entry["curve"][-1]["round"] == 12 and chosen["val"] == max(point["val"] for point in entry["curve"])


@pytest.mark.long
def test_real_edges_give_the_simulators_weights_at_every_cut(coordinator, hospitals):
    data = tailorfed.load(hospitals["bern"].parent, target="readmitted")
    cuts = list(find_cuts(build_for("mlp:8", data.prepare(0).schema, seed=0, head=())).possible)
    variants = [f"none; basel: {cut}; zurich: {cut}" for cut in (*cuts, "everything")]
    options = ["--target", "readmitted", "--model", "mlp:8", "--rounds", 3, "--method", "hierfavg,fedper,perfit"]
    coordinator.team("create", "t", *options, "--set", f"perfit.offload={','.join(variants)}")
    edges = [coordinator.edge("t", name) for name in ("east", "west")]
    homes = {"basel": "east", "bern": "west", "zurich": "east"}  # as the simulator deals them out
    joined = coordinator.join_all("t", hospitals, "--allow-samples", edges=homes)
    coordinator.team("start", "t")
    results = coordinator.finish("t", joined)

    unsplit = tailorfed.run(data, "hierfavg,fedper,perfit", model="mlp:8", rounds=3, executor="reference", quiet=True)
    assert_same_models(results, unsplit, ["local", "hierfavg", "fedper"])
    split = [label for label in results["basel"].results["methods"] if label.startswith("perfit")]
    assert len(split) == len(cuts) + 1 >= 3
    said = " ".join(joined["basel"].output.split())
    assert said.count("the edge gets") == len(cuts) and "RAW ROWS" in said
    for name, result in results.items():
        for label in split:
            ours, theirs = result.model(name, label).state_dict(), unsplit.model(name, "perfit").state_dict()
            torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert [edge.wait() for edge in edges] == [0, 0]


@pytest.mark.long
def test_a_dead_edge_and_an_edge_without_members_stop_nobody(coordinator, hospitals):
    options = ["--target", "readmitted", "--model", "linear", "--method", "hierfavg", "--rounds", 100_000]
    coordinator.team("create", "t", *options, "--patience", 2, "--quorum", 0.3)
    edges = {name: coordinator.edge("t", name) for name in ("east", "west")}
    joined = coordinator.join_all("t", hospitals, edges={"basel": "east", "bern": "west"})
    coordinator.team("start", "t")
    coordinator.reach("t", 1)
    for process in (edges["east"], joined["bern"]):
        process.kill()
    until(lambda: coordinator.steps("t")[-1]["counted"]["hierfavg"] == [2], coordinator.outputs)
    for process in (edges["east"], joined["bern"]):
        process.start()
    until(lambda: coordinator.steps("t")[-1]["counted"]["hierfavg"] == [0, 1, 2], coordinator.outputs)


@pytest.mark.long
def test_an_asynchronous_round_is_scored_although_the_next_reply_is_already_waiting(tmp_path, hospitals):
    coordinator = Coordinator(tmp_path, prelude=commits_slowly)
    options = ["--target", "readmitted", "--model", "linear", "--method", "fedasync", "--no-baselines"]
    try:
        results = coordinator.train("t", hospitals, *options, "--rounds", 5, "--eval-every", 2)
    finally:
        coordinator.close()
    scored = [point["round"] for point in results["bern"].results["methods"]["fedasync"]["curve"]]
    assert (scored[0], scored[-1]) == (2, 5)
