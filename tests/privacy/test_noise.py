"""The noise that is really added, measured on whole runs, against what an independent accountant needs."""

from dataclasses import dataclass

import dp_accounting as dp
import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import tailorfed
from tailorfed.core.contract.context import StepContext
from tailorfed.core.planning.protection import Budget
from tailorfed.core.steps.batch import Examples
from tailorfed.core.steps.phase import Phase
from tailorfed.core.steps.training import Training
from tailorfed.methods import Ditto, FedAvg, FedPer
from tailorfed.privacy import accounting, randomness
from tailorfed.privacy.row_gradients import NoisyContext
from tailorfed.privacy.row_noise import RowNoise

SIZES, WIDTH, DELTA = (4, 12, 40, 400, 2000), 4000, 1e-5
SEEN = []


def exact_epsilon(noise, rate, times):
    """By privacy loss distributions, which the product does not use."""
    event = dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)), times)
    return dp.pld.PLDAccountant(value_discretization_interval=2e-3).compose(event).get_epsilon(DELTA)


class Padded(nn.Module):
    """No gradient reaches `unused`, so all that moves it is noise."""

    def __init__(self):
        super().__init__()
        self.unused, self.frozen = nn.Parameter(torch.zeros(WIDTH)), nn.Parameter(torch.ones(3), requires_grad=False)
        self.body, self.head = nn.Linear(2, 3), nn.Linear(3, 2)

    def forward(self, x):
        return self.head(self.body(x) * self.frozen) + 0 * self.unused.sum()


@dataclass(frozen=True)
class Watched(FedAvg):
    def update(self, server, replies, s):
        SEEN.append(replies.shared - server.shared)
        return super().update(server, replies, s)


def clients(sizes=SIZES, flipped=()):
    x = np.random.default_rng(0).normal(size=(sum(sizes), 2)).astype(np.float32)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    y = (x[:, 0] > 0) ^ np.isin(owner, flipped)
    return tailorfed.load({"x": x, "y": y.astype(int), "client": owner, "split": np.repeat("train", len(y))})


def steps_of(data, method=None, **options):
    SEEN.clear()
    torch.manual_seed(0)
    given = {"model": Padded(), "head": "head", "baselines": False, "executor": "reference", "lr": 0.5, "quiet": True}
    result = tailorfed.run(data, method or Watched(), **given | options)
    return list(SEEN), result


@pytest.mark.parametrize(
    "options", [{}, {"sample": 2}, {"secure_sum": True}, {"encrypt": True}], ids=lambda own: "".join(own) or "open"
)
def test_the_noise_on_clients_is_what_the_budget_needs(options):
    rounds, clip, rate = 12, 0.3, options.get("sample", 5) / 5
    steps, result = steps_of(clients(), dp_epsilon=2, dp_clip=clip, rounds=rounds, steps=1, **options)
    steps = steps["encrypt" in options :]  # without the planner's trial
    assert len(steps) == rounds  # a round that nobody came to counts too
    noise = np.array([step["unused"].numpy() for step in steps]) * rate * 5 / clip
    assert stats.normaltest(noise.ravel()).pvalue > 1e-6 and np.abs(np.corrcoef(noise) - np.eye(rounds)).max() < 0.1
    assert np.ptp(noise.std(axis=1)) < 0.12 * noise.std()  # whoever came, and however large they are
    assert noise.std() == pytest.approx(result.results["protection"]["privacy"]["noise"], rel=0.02)
    assert (1.6 if rate < 1 else 1.95) < exact_epsilon(float(noise.std()), rate, rounds) < 2.05
    assert result.results["methods"]["watched"]["privacy"] == {"epsilon": 2, "delta": DELTA}
    assert all("frozen" not in step for step in steps)
    assert result.model(result.clients[0], "watched").frozen.tolist() == [1, 1, 1]


@pytest.mark.parametrize("client", [0, 4])
def test_the_smallest_and_the_largest_client_move_the_sum_by_the_clip_at_most(monkeypatch, client):
    monkeypatch.setattr(randomness, "gaussian", np.zeros)
    options = {"dp_epsilon": 2, "dp_clip": 0.01, "rounds": 1}
    (usual,), (other,) = (steps_of(clients(flipped=own), **options)[0] for own in ((), [client]))
    assert 0.005 < 5 * float((usual - other).vector().norm()) <= 2 * 0.01 + 1e-6  # changing one is two removals


def test_clients_are_sampled_each_by_itself_and_not_by_the_seed():
    def counts():
        _, result = steps_of(clients([3] * 20), dp_epsilon=2, sample=5, rounds=150, steps=1, eval_every=1)
        sent = np.diff([0, *(point["bytes"] for point in result.results["methods"]["watched"]["curve"])])
        return sent / (2 * 4 * sum(tensor.numel() for tensor in Padded().state_dict().values()))

    first = counts()
    assert first.mean() == pytest.approx(5, abs=0.8) and first.var() == pytest.approx(20 * 0.25 * 0.75, rel=0.55)
    assert not np.array_equal(first, counts())


@pytest.mark.parametrize("rows", [10, 100, 1000])
def test_the_noise_on_rows_is_what_the_budget_needs(monkeypatch, rows):
    monkeypatch.setattr(RowNoise, "rows", lambda self, *counts: counts)
    rounds, clip, steps, rate = 4, 0.3, -(-rows // 32), min(32 / rows, 1)
    options = {"dp_epsilon": 2, "dp_level": "row", "dp_clip": clip, "rounds": rounds, "batch_size": 32}

    @dataclass(frozen=True)
    class OfOne(Watched):
        def finish(self, state, work, down, c):
            state, reply = super().finish(state, work, down, c)
            if c.client == "0":
                moves.append((reply.shared - down.shared)["unused"].numpy())
            return state, reply

    moves = []
    steps_of(clients([rows, 200]), OfOne(), **options)
    noise = float(np.std(moves)) / 0.5 * rate * rows / clip / np.sqrt(steps)
    assert len(moves) == rounds and noise == pytest.approx(accounting.row_noise(budget(), rate, steps), rel=0.03)
    assert 1.0 < exact_epsilon(noise, rate, rounds * steps) < 1.65  # the rest is for the figures beside the updates


def budget(**changes):
    return Budget(**{"epsilon": 2, "delta": DELTA, "level": "row", "clip": 1, "rounds": 4} | changes)


def test_without_its_noise_a_private_step_is_the_mean_of_clipped_gradients(monkeypatch):
    monkeypatch.setattr(randomness, "gaussian", np.zeros)
    data = clients([12])
    (step,), _ = steps_of(data, dp_epsilon=2, dp_level="row", dp_clip=1.1, rounds=1, batch_size=12)
    torch.manual_seed(0)
    model, train, each = Padded(), data.prepare(0).train, []
    for x, y in zip(torch.tensor(train.x), torch.tensor(train.y), strict=True):
        slopes = torch.autograd.grad(
            nn.functional.cross_entropy(model(x), y), [*model.body.parameters(), *model.head.parameters()]
        )
        each.append(torch.cat([slope.flatten() for slope in slopes]))
    lengths = torch.stack(each).norm(dim=1, keepdim=True)
    assert lengths.min() < 1.1 < lengths.max()
    expected = -0.5 * (torch.stack(each) * (1.1 / lengths).clamp(max=1)).mean(dim=0)
    torch.testing.assert_close(step.without({"unused", "frozen"}).vector(), expected)


@pytest.mark.parametrize("clip", [1e-30, 1e-9])
def test_a_gradient_too_small_for_its_square_is_clipped_too(clip):
    rows = Examples(torch.zeros(3, 2), torch.zeros(3))
    context = NoisyContext(StepContext(None, Training(0.1, 3), None), rows, 3, clip, 1.0, 1)
    slopes = [torch.full((1, 4), 1e6 * clip), torch.full((1, 5), 1e6 * clip)]
    assert float(context._clipped_sum(slopes).double().norm()) == pytest.approx(clip, rel=1e-9, abs=0)


def test_rows_are_sampled_each_by_itself(monkeypatch):
    monkeypatch.setattr(RowNoise, "rows", lambda self, *counts: counts)
    drawn, sample = [], randomness.poisson_sample
    monkeypatch.setattr(randomness, "poisson_sample", lambda *given: drawn.append(sample(*given)) or drawn[-1])
    steps_of(clients([100]), dp_epsilon=2, dp_level="row", rounds=2, steps=150, batch_size=20)
    counts = np.array(list(map(len, drawn)))
    assert len(counts) == 300 and counts.mean() == pytest.approx(20, abs=1.2) and 10 < counts.var() < 24


@dataclass(frozen=True)
class Settling(Ditto):
    def adaptation(self, state, down, c):
        return [Phase(self.settle, steps=40, stream="settle")]

    def settle(self, work, down, batch, c):
        gradient, net = c.grad(work.net, batch)
        return work.but(net=c.step(net, gradient, c.training.lr / 4))


@pytest.mark.parametrize(("level", "plain"), [("client", Ditto), ("row", Settling)])
def test_personal_parts_get_no_noise(level, plain):
    options = {"dp_epsilon": 1, "dp_level": level, "rounds": 3}
    _, private = steps_of(clients([30, 50]), Ditto(lam=0), **options)
    _, alone = steps_of(clients([30, 50]), plain(lam=0), rounds=3)
    torch.testing.assert_close(private.model("0").state_dict(), alone.model("0").state_dict(), rtol=0, atol=0)
    _, result = steps_of(clients([30, 50]), FedPer(), **options | {"head": "head,unused"})
    assert not result.model("0").unused.any()
    assert steps_of(clients([30, 50]), FedPer(), **options)[1].model("0").unused.all()


@pytest.mark.parametrize("level", ["client", "row"])
def test_the_seed_does_not_decide_the_noise(level):
    (first,), (second,) = (steps_of(clients([9, 9]), dp_epsilon=1, dp_level=level, rounds=1)[0] for _ in range(2))
    assert abs(np.corrcoef(first["unused"], second["unused"])[0, 1]) < 0.1


@pytest.mark.parametrize("epsilon", [0.1, 1, 8])
@pytest.mark.parametrize("rate", [None, 0.05, 1])
def test_what_is_told_as_spent_is_never_less_than_the_truth(epsilon, rate):
    own = budget(epsilon=epsilon, level="client", rate=rate, rounds=40, methods=2)
    told = [accounting.spent(own, rounds) for rounds in (0, 10, 39, 40, 80)]
    assert told == sorted(set(told)) and told[0] == 0 and told[3] == epsilon
    for rounds, figure in zip((10, 39, 40, 80), told[1:], strict=True):
        assert exact_epsilon(accounting.client_noise(own), rate or 1, 2 * rounds) <= figure * 1.01 + 0.01
