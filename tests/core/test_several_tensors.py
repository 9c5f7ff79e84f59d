"""Models that take and return several tensors, and a target of two columns, against a plain PyTorch loop."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import tailorfed
from tailorfed.methods import Method
from tailorfed.tasks import MeanMetric, Task, group_means

SIZES = {"a": 12, "b": 7}
RUN = {"rounds": 2, "epochs": 2, "lr": 0.2, "batch_size": 16, "baselines": False, "quiet": True}


class Text(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.embed = nn.Embedding(9, 4)
        self.head = nn.Linear(5, outputs)

    def forward(self, ids, mask, age=None):
        assert (ids.dtype, mask.dtype) == (torch.int64, torch.bool)
        mean = (self.embed(ids) * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True).clamp(min=1)
        age = torch.ones_like(mean[:, 0]) if age is None else age
        return {"pooled": mean, "logits": self.head(torch.cat([mean, age[:, None]], dim=1))}


class Hazard(Task):
    """Exponential survival times: the output is the logarithm of the hazard, and y is (time, event)."""

    target_columns = 2
    metrics = (
        MeanMetric(
            "nll", "NLL", "the loss", lambda out, y: np.exp(out[:, 0]) * y[:, 0] - y[:, 1] * out[:, 0], is_signed=True
        ),
    )

    def loss(self, outputs, y):
        return outputs[:, 0].exp() * y[:, 0] - y[:, 1] * outputs[:, 0]

    def naive_outputs(self, y, groups, count, outputs):
        return np.log((group_means(y[:, 1], groups, count) + 0.01) / group_means(y[:, 0], groups, count))[:, None]


def inputs(rng, rows):
    mask = np.arange(3) <= rng.integers(3, size=(rows, 1))
    return {"ids": rng.integers(9, size=(rows, 3)), "mask": mask, "age": rng.normal(size=rows).astype("float32")}


def clients(target, change=lambda x: x):
    rng = np.random.default_rng(0)

    def rows(count):
        return change(inputs(rng, count)), target(rng, count)

    return {name: {"train": rows(count), "test": rows(6)} for name, count in SIZES.items()}


def labels(rng, rows):
    return rng.integers(3, size=rows)


def logits(module, x):
    if isinstance(x, dict):
        return module(**{name: torch.tensor(part) for name, part in x.items()})["logits"]
    return module(*map(torch.tensor, x))["logits"]


def plain_fedavg(model, given, loss):
    model = copy.deepcopy(model)
    for _ in range(RUN["rounds"]):
        mean = dict.fromkeys(model.state_dict(), 0)
        for name, parts in given.items():
            local = copy.deepcopy(model)
            optimizer = torch.optim.SGD(local.parameters(), lr=RUN["lr"])
            for _ in range(RUN["epochs"]):
                optimizer.zero_grad()
                loss(logits(local, parts["train"][0]), parts["train"][1]).backward()
                optimizer.step()
            for key, tensor in local.state_dict().items():
                mean[key] += tensor * SIZES[name] / sum(SIZES.values())
        model.load_state_dict(mean)
    return model


def cross_entropy(outputs, y):
    return nn.functional.cross_entropy(outputs, torch.tensor(y))


@pytest.mark.parametrize(
    ("executor", "change"),
    [
        ("auto", lambda x: x),
        ("reference", lambda x: dict(reversed(x.items()))),
        ("auto", lambda x: (x["ids"], x["mask"])),
    ],
    ids=["by name", "by name on the reference", "by position, without floats"],
)
def test_ids_with_a_mask_train_score_and_predict_as_in_a_plain_loop(executor, change, tmp_path):
    torch.manual_seed(0)
    model = Text(3)
    given = clients(labels, change)
    data = tailorfed.load(given)
    entry = tailorfed.run(data, "fedavg", model=model, executor=executor, out=tmp_path / "run", **RUN).results
    entry = entry["methods"]["fedavg"]
    assert (entry["executor"], entry["notes"]) == (executor.replace("auto", "fast"), [])

    result = tailorfed.open_run(tmp_path / "run", model=model)
    expected = plain_fedavg(model, given, cross_entropy)
    torch.testing.assert_close(result.model("a").state_dict(), expected.state_dict())
    hits = [logits(expected, x).argmax(dim=1).numpy() == y for x, y in (parts["test"] for parts in given.values())]
    assert entry["test"]["pooled"] == pytest.approx(np.mean(hits))
    x, _ = given["b"]["test"]
    wanted = logits(expected, x).detach()
    assert np.allclose(result.predict(x, client="b")[["p_0", "p_1", "p_2"]], wanted.softmax(dim=1), atol=1e-5)
    torch.testing.assert_close(result.model("b")(result.encode(x)), wanted)


@pytest.mark.parametrize("executor", ["auto", "reference"])
def test_a_time_with_an_event_flag_is_learned_and_scored_as_in_a_plain_loop(executor):
    def loss(outputs, y):
        return Hazard().loss(outputs, torch.tensor(np.column_stack(y), dtype=torch.float32)).mean()

    torch.manual_seed(0)
    model = Text(1)
    given = clients(lambda rng, rows: (rng.exponential(size=rows), rng.random(rows) < 0.7))
    data = tailorfed.load(given, task=Hazard(), min_cell=1)
    result = tailorfed.run(data, "fedavg", model=model, executor=executor, **RUN)
    expected = plain_fedavg(model, given, loss)
    entry = result.results["methods"]["fedavg"]
    losses = [loss(logits(expected, x), y).item() for x, y in (parts["test"] for parts in given.values())]
    assert entry["test"]["pooled"] == pytest.approx(np.mean(losses), abs=1e-5) and not entry["notes"]
    x, y = given["a"]["train"]
    assert np.allclose(result.predict(x, client="a").prediction, logits(expected, x).detach()[:, 0], atol=1e-5)
    result.adapt((x, y), client="new", rounds=1, quiet=True)
    assert np.allclose(result.predict(x, client="new").prediction, result.predict(x, client="a").prediction)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 1)
        self.second = nn.Linear(2, 2)

    def forward(self, x):
        return self.first(x), self.second(x)


def test_narrow_outputs_lie_side_by_side_and_a_method_sees_all_that_the_model_returns():
    class ShrinksTheSecond(Method):
        def step(self, work, down, batch, c):
            gradient, net = c.grad(work.net, batch, lambda run: batch.mean(run.returned[1].square().sum(dim=1)))
            return work.but(net=c.step(net, gradient))

    x = torch.randn(30, 2, generator=torch.Generator().manual_seed(0))
    model = TwoHeads()
    data = tailorfed.load({"a": (x, torch.arange(30) % 3)})
    outputs = tailorfed.run(data, ShrinksTheSecond(), model=model, **RUN).model("a")(x)
    first, second = model(x)
    assert torch.equal(outputs[:, :1], first) and outputs[:, 1:].norm() < 0.5 * second.norm()


def test_every_way_to_give_several_inputs_loads_the_same_rows(tmp_path):
    rng = np.random.default_rng(0)
    x, y = inputs(rng, 30), labels(rng, 30)
    np.savez(tmp_path / "rows.npz", y=y, **{f"x.{name}": part for name, part in x.items()})
    items = [({name: part[row] for name, part in x.items()}, y[row]) for row in range(30)]
    dataset = type(
        "Items", (torch.utils.data.Dataset,), {"__len__": lambda _: 30, "__getitem__": lambda _, i: items[i]}
    )
    tensors = TensorDataset(*map(torch.tensor, (*x.values(), y)))
    forms = [{"x": x, "y": y}, (tuple(x.values()), y), tmp_path / "rows.npz", dataset(), tensors]
    loaded = [tailorfed.load(form, partition="iid", clients=2).prepare().train.x for form in forms]
    assert loaded[0].shape[1] == 7 and all(np.array_equal(rows, loaded[0]) for rows in loaded)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"ids": np.ones((4, 2), int), "age": np.ones(4)}, r"must be ids \[3\] of int, age \[\] of float"),
        ({"ids": np.ones((4, 3)), "age": np.ones(4)}, "must be ids"),
        ({"ids": np.ones((4, 3), int), "age": np.ones(5)}, r"have \[4, 5\] rows"),
        ({"ids": np.full((4, 3), 2**24 + 1), "age": np.ones(4)}, "16,777,216 at most"),
        (np.ones((4, 4)), "several inputs in only one"),
    ],
)
def test_inputs_that_do_not_match_are_refused(second, message):
    first = {"ids": np.ones((4, 3), int), "age": np.ones(4)}
    with pytest.raises(tailorfed.InputError, match=message):
        tailorfed.load({"a": (first, [0, 1, 0, 1]), "b": (second, [0, 1, 0, 1])})
