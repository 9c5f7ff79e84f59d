"""A coordinator keeps a large model in files. That changes no bit of the results, and bounds its memory."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from federations import assert_same_models

import tailorfed
from tailorfed.core.contract.uplink import Mean, Replies, Sum
from tailorfed.core.planning.protection import Budget, Protection
from tailorfed.core.tensors import paging
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import flatten
from tailorfed.core.tensors.weights import Weights
from tailorfed.network.payloads import Payload, TensorSpec, open_payload
from tailorfed.network.transport.paged_replies import PagedReplies
from tailorfed.privacy import randomness
from tailorfed.privacy.summands import Summands

UPLINK = {"shared": Mean(), "even": Mean(weighted=False), "counts": Sum()}


@pytest.fixture
def paged(tmp_path, monkeypatch):
    """Every tensor counts as large, and has several pieces."""
    monkeypatch.setattr(paging, "LARGE_BYTES", 1)
    monkeypatch.setattr(paging, "PIECE", 100)
    with paging.paging_to(tmp_path):
        yield


def reply(seed):
    chance = torch.Generator().manual_seed(seed)
    shared = {"w": torch.randn(37, 19, generator=chance), "none": torch.zeros(0, 3), "steps": torch.tensor(seed * 7)}
    counts = torch.randint(99, (250,), generator=chance)
    return Record(shared=Weights(shared), even=torch.randn(333, generator=chance), counts=counts)


def assert_identical(ours, theirs):
    assert flatten(ours).layout == flatten(theirs).layout
    for a, b in zip(flatten(ours).tensors, flatten(theirs).tensors, strict=True):
        assert a.dtype == b.dtype and torch.equal(a, b)


def test_open_uploads_that_are_added_in_pieces_give_the_simulators_bits(paged, tmp_path):
    plain, in_pieces = Replies(UPLINK), PagedReplies(UPLINK)
    for client, rows in enumerate([17, 230, 5]):
        upload = tmp_path / str(client)
        upload.write_bytes(b"".join(Payload("{}", reply(client))))
        mapped = open_payload(upload, mapped=True).tree_of(TensorSpec.of(reply(client)))
        plain.add([client], np.array([rows]), Stack.shared(reply(client), 1))
        in_pieces.add([client], np.array([rows]), Stack.shared(mapped, 1))
    combined = in_pieces.combined()
    paging.release()
    assert_identical(combined, plain.combined())
    assert combined.even.data_ptr() % 64 == 0


@pytest.mark.parametrize("budget", [None, Budget(2.0, 1e-5, "client", clip=0.5, rounds=3, rate=0.5)])
def test_a_hidden_sum_that_is_divided_in_pieces_gives_the_simulators_bits(paged, monkeypatch, budget):
    monkeypatch.setattr(randomness, "gaussian", lambda count: np.full(count, 0.37))
    plan = SimpleNamespace(
        method=SimpleNamespace(uplink=UPLINK),
        problem=SimpleNamespace(clients=3, rows=252),
        protection=Protection(budget=budget, untrained=frozenset({"even"})),
    )
    summands = Summands(plan, reply(0), reply(9))
    total = sum(summands.of(Stack.shared(reply(n), 1), np.array([rows]))[0] for n, rows in enumerate([17, 230, 5]))
    assert_identical(summands.noised_in_pieces(total), summands.noised(total))


def test_nan_in_the_last_piece_of_a_mapped_upload_is_refused(paged, tmp_path):
    sent = reply(0)
    sent.even[-1] = torch.nan
    (tmp_path / "upload").write_bytes(b"".join(Payload("{}", sent)))
    with pytest.raises(ValueError, match="NaN"):
        open_payload(tmp_path / "upload", mapped=True).tree_of(TensorSpec.of(sent))


def peak_bytes(coordinator):
    return 1024 * int(Path(f"/proc/{coordinator.server.pid}/status").read_text().partition("VmHWM:")[2].split()[0])


@pytest.mark.long
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads memory from /proc")
def test_a_model_adds_under_three_times_its_size_to_the_coordinator(coordinator, hospitals):
    options = ["--target", "readmitted", "--method", "fedavg", "--no-baselines", "--rounds", 2, "--steps", 1]
    options += ["--lr", 0.01]
    coordinator.train("small", hospitals, *options, "--model", "mlp:4")
    before = peak_bytes(coordinator)
    large = {"model": "mlp:3200,3200", "rounds": 2, "steps": 1, "lr": 0.01}
    data = tailorfed.load(hospitals["bern"].parent, target="readmitted")
    expected = tailorfed.run(data, "fedavg", baselines=False, executor="reference", quiet=True, **large)
    for team, hiding in {"hidden": [], "open": ["--no-secure-sum"]}.items():
        results = coordinator.train(team, hospitals, *options, "--model", large["model"], *hiding)
        assert peak_bytes(coordinator) - before < 3 * 4 * 3200**2, team
        if team == "hidden":
            assert_same_models(results, expected, tolerance=1e-6)
