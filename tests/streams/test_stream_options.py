"""A run's options in a stream, each against a plain PyTorch loop or against the stream without the option."""

import copy

import numpy as np
import pytest
import torch
from streams.streams import QUICK, assert_same_stream, loaded, readings, weights
from torch import nn

import tailorfed
from tailorfed.core.tensors import keys
from tailorfed.privacy.secure_sum import Masker

SITES = ("a", "b", "c", "d", "e")
OPTIONS = QUICK | {"detect": "none", "warm_up": 32}
PERIOD, ROUNDS, LR = 20, 5, 0.5


@pytest.fixture
def linear():
    """Five clients' rows, and a stream in which each takes one step of plain SGD a round."""
    random = np.random.default_rng(0)
    x = torch.tensor(random.normal(size=(5, ROUNDS, PERIOD, 3)), dtype=torch.float32)
    y = (x.sum(dim=-1) > 0).long()
    rows = {
        "x": x.reshape(-1, 3).numpy(),
        "y": y.flatten().numpy(),
        "client": np.repeat(SITES, ROUNDS * PERIOD),
        "time": np.tile(np.arange(ROUNDS * PERIOD), 5),
    }
    torch.manual_seed(0)
    module = nn.Linear(3, 2)
    plain = {"period": PERIOD, "warm_up": PERIOD, "batch_size": PERIOD, "lr": LR, "probes": 0, "remedy": "none"}

    def stream(method="fedavg", **options):
        return tailorfed.stream(
            tailorfed.load(rows, time="time"), method, **OPTIONS | plain | {"model": module} | options
        )

    return x, y, copy.deepcopy(module), stream


def stepped(module, start, x, y):
    nn.utils.vector_to_parameters(start.clone(), module.parameters())
    slopes = torch.autograd.grad(nn.functional.cross_entropy(module(x), y), list(module.parameters()))
    return start - LR * nn.utils.parameters_to_vector(slopes)


def vector(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach()


def test_only_the_sample_trains_but_every_client_predicts_and_is_scored(linear):
    x, y, module, stream = linear
    shared, right = vector(module), torch.zeros(5)
    for round in range(ROUNDS):
        nn.utils.vector_to_parameters(shared.clone(), module.parameters())
        if round:
            right += (module(x[:, round]).argmax(dim=-1) == y[:, round]).sum(dim=1)
        sample = keys.generator(0, "cohort", round + 1).choice(5, 2, replace=False)
        shared = torch.stack([stepped(module, shared, x[at, round], y[at, round]) for at in sample]).mean(dim=0)
    result = stream(sample=2)
    torch.testing.assert_close(vector(result.model("a")), shared)
    assert result.table().n_test.tolist() == [80] * 5
    assert result.table().test.tolist() == pytest.approx((right / 80).tolist())


def test_the_median_is_a_plain_loops_and_withstands_a_bad_client(linear):
    x, y, module, stream = linear
    shared = vector(module)
    for round in range(ROUNDS):
        sent = torch.stack([stepped(module, shared, x[at, round], y[at, round]) for at in range(5)])
        sent[4] = shared - 10 * (sent[4] - shared)
        shared = sent.median(dim=0).values
    attack = {"bad_members": ["e"], "attack": "scale-update", "attack_scale": -10}
    robust, mean = stream(aggregate="median", **attack), stream(**attack)
    torch.testing.assert_close(vector(robust.model("a")), shared)
    scores = [result.results["methods"]["fedavg"]["curve"]["score"][-1] for result in (robust, mean)]
    assert scores[0] > 0.85 and scores[1] < 0.5
    assert robust.table().n_test.tolist() == [80, 80, 80, 80, 0]


def test_a_bad_client_trains_on_flipped_labels(linear):
    x, y, module, stream = linear
    shared, flipped = vector(module), torch.cat([1 - y[:1], y[1:]])
    for round in range(ROUNDS):
        shared = stepped(module, shared, x[:, round].flatten(0, 1), flipped[:, round].flatten())
    torch.testing.assert_close(vector(stream(bad_members=["a"]).model("b")), shared)


def test_edges_take_several_steps_on_a_rounds_rows(linear):
    x, y, module, stream = linear
    shared = vector(module)
    for round in range(ROUNDS):
        for _ in range(2):
            shared = stepped(module, shared, x[:, round].flatten(0, 1), y[:, round].flatten())
    result = stream("hierfavg", set={"hierfavg.edges": 1, "hierfavg.edge_rounds": 2})
    torch.testing.assert_close(vector(result.model("a")), shared)


def test_a_secure_sum_gives_the_plain_weights(monkeypatch):
    masked, mask = [], Masker.mask
    monkeypatch.setattr(Masker, "mask", lambda *given: masked.append(1) or mask(*given))
    data = loaded(readings(128, sites=SITES[:3]))
    plain, hidden = (tailorfed.stream(data, "ditto", secure_sum=is_on, **OPTIONS) for is_on in (False, True))
    torch.testing.assert_close(weights(hidden), weights(plain), rtol=0, atol=1e-5)
    assert len(masked) == 3 * 4


def test_no_secure_sum_is_taken_while_too_few_clients_have_rows():
    frame = readings(160, sites=SITES[:3])
    fading = frame[(frame.site == "a") | (frame.hour < 96)]
    early, late = (
        tailorfed.stream(loaded(rows), "fedavg", secure_sum=True, **OPTIONS)
        for rows in (frame[frame.hour < 96], fading)
    )
    torch.testing.assert_close(weights(late), weights(early), rtol=0, atol=0)
    assert any("In 2 of 5 rounds fedavg shared nothing" in warning for warning in late.results["warnings"])
    assert late.table().n_test.tolist() == [128, 64, 64]


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("ditto", {"sample": 3, "secure_sum": True, "remedy": "clear"}),
        ("ditto", {"profiles": "flaky", "deadline": 1, "bad_members": 0.2, "aggregate": "trimmed-mean"}),
        ("fedbuff", {"profiles": "stragglers", "set": {"fedbuff.buffer": 3}}),
        ("ditto", {"schedule": "hierfavg", "remedy": "packnet", "changes": [64]}),
        ("fd", {"model": ["mlp:4", "mlp:6"], "remedy": "ewc", "changes": [64], "metric": "log-loss"}),
    ],
)
def test_appending_rows_gives_what_one_pass_would(method, options, tmp_path):
    frame, options = readings(140, sites=SITES), OPTIONS | options
    tailorfed.stream(loaded(frame[frame.hour < 110]), method, out=tmp_path, **options)
    whole = tailorfed.stream(loaded(frame), method, **options)
    assert whole.results["methods"][method]["status"] == "ok"
    assert_same_stream(tailorfed.resume(tmp_path, data=loaded(frame), quiet=True), whole)


@pytest.mark.long
def test_a_stream_keeps_its_public_rows(tmp_path):
    data, public = loaded(readings(96)), readings(20, seed=1)
    with pytest.raises(tailorfed.InputError, match="sets none aside"):
        tailorfed.stream(data, "ditto", augment="data-sharing", **OPTIONS)
    plain = tailorfed.stream(data, "ditto", **OPTIONS)
    shared = tailorfed.stream(data, "ditto", augment="data-sharing", public=public, out=tmp_path, **OPTIONS)
    assert not torch.equal(*(weights(result)["north", "head.weight"] for result in (plain, shared)))
    with pytest.raises(tailorfed.InputError, match="public rows changed"):
        tailorfed.resume(tmp_path, data=data, public=readings(20, seed=2), quiet=True)
    assert_same_stream(tailorfed.resume(tmp_path, data=data, public=public, quiet=True), shared)


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("ditto", {"dp_epsilon": 1}, "a stream has no end"),
        ("ditto", {"rounds": 3}, "as long as its rows do"),
        ("ditto", {"ray_workers": 2}, "do not run on Ray"),
        ("feddrift", {"secure_sum": True, "min_members": 2}, "each client's own"),
        ("fedasync", {"remedy": "packnet", "changes": [64]}, "ended task's weights"),
        ("local", {"remedy": "packnet", "changes": [64], "model": ["mlp:4", "mlp:6"]}, "the same model"),
    ],
)
def test_refusals(method, options, words):
    with pytest.raises(tailorfed.InputError, match=words):
        tailorfed.stream(loaded(readings(96)), method, **OPTIONS | options)
