"""A real edge, while its members are revoked and invited again."""

import json
import signal

import pytest
import torch
from federations import Hand, prepare, until, write_sites
from streams.streams import QUICK, loaded, readings, weights

import tailorfed
from tailorfed.network.payloads import Payload, open_payload

OPTIONS = ["--target", "readmitted", "--model", "linear", "--method", "fedavg", "--no-baselines", "--quorum", 1]


@pytest.fixture
def held(coordinator, hospitals):
    """The edge east has answered for basel and bern, and the first round waits for zurich, which the test plays."""
    coordinator.team("create", "t", *OPTIONS, "--rounds", 1000, "--no-secure-sum")
    edge = coordinator.edge("t", "east")
    behind = {name: hospitals[name] for name in ("basel", "bern")}
    joined = coordinator.join_all("t", behind, edges=dict.fromkeys(behind, "east"))
    zurich = Hand(coordinator, "t", "zurich", hospitals["zurich"])
    zurich.accept()
    coordinator.start("t")
    prepare([zurich])
    told, inbox = zurich.order(), coordinator.home.team_folder(1) / "inbox"
    (upload,) = until(lambda: list(inbox.glob(f"{told[0]['id']}-*")), coordinator.outputs)
    return edge, joined, zurich, upload


@pytest.mark.long
def test_an_edge_outlasts_a_revocation_while_the_coordinator_is_down(coordinator, held):
    edge, _, zurich, upload = held
    coordinator.restart(lambda: (upload.unlink(), coordinator.revoke("t", "bern")))
    for _ in range(2):
        zurich.obey()
    coordinator.reach("t", 2)
    assert [step["counted"]["fedavg"] for step in coordinator.steps("t")] == [[0, 1, 2], [0, 2]]
    assert edge.is_running and "refused" not in coordinator.team("log", "t")


@pytest.mark.long
def test_an_edge_whose_stored_reply_is_refused_plays_the_round_again(coordinator, held):
    edge, _, zurich, upload = held
    stored = coordinator.out("t", "east") / "reply.safetensors"
    opened = open_payload(stored.read_bytes())
    stored.write_bytes(b"".join(Payload(json.dumps(json.loads(opened.message) | {"yields": {}}), opened.tree())))
    coordinator.restart(upload.unlink)
    zurich.obey()
    coordinator.reach("t", 1)
    assert edge.is_running and coordinator.steps("t")[0]["counted"]["fedavg"] == [0, 1, 2]


def test_a_member_behind_an_edge_goes_on_with_a_new_invitation(coordinator, hospitals, held):
    edge, joined, zurich, _ = held
    joined["bern"].kill()
    zurich.obey()
    zurich.obey()
    until(lambda: list((coordinator.out("t", "east") / "inbox").glob("2-*")), coordinator.outputs)  # basel's reply
    again = coordinator.join("t", "bern", hospitals["bern"], edge="east")
    coordinator.reach("t", 2)
    assert coordinator.steps("t")[1]["counted"]["fedavg"] == [0, 1, 2]
    shown = " ".join(again.output.split())
    assert "only to the edge 'east'" in shown and "holds your credential" in shown

    for process, status in ((again, 1), (edge, 1), (coordinator.server, 0)):
        process.signal(signal.SIGTERM)
        assert process.wait() == status and "Nothing is lost" in process.output
    assert not coordinator.home.pulse.exists()


@pytest.mark.long
def test_a_stream_goes_through_an_edge(coordinator, tmp_path):
    frame = readings(256, sites=("a", "b", "c"))
    columns = ["--stream", "--target", "level", "--time", "hour", "--no-baselines", "--method", "ditto"]
    training = ["--model", "mlp:8", "--epochs", 1, "--lr", 0.5, "--warm-up", 128, "--rounds", 8, "--detect", "none"]
    coordinator.team("create", "t", *columns, *training, "--sample", 2)
    coordinator.edge("t", "east")
    joined = coordinator.join_all("t", write_sites(frame, tmp_path, "site"), edges={"a": "east", "b": "east"})
    coordinator.start("t")
    results = coordinator.finish("t", joined)
    options = QUICK | {"lr": 0.5, "warm_up": 128, "detect": "none"}
    expected = tailorfed.stream(loaded(frame), "ditto", sample=2, **options)
    found = {key: tensor for result in results.values() for key, tensor in weights(result).items()}
    torch.testing.assert_close(found, weights(expected), rtol=0, atol=1e-4)
