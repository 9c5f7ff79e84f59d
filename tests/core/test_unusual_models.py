"""Modules as people write them, and methods that change tensors in place."""

from dataclasses import dataclass

import pytest
import torch
from support import assert_same_run, load_visits
from torch import nn

import tailorfed
from tailorfed import InputError
from tailorfed.methods import Method

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning", "ignore:.*torch.jit.*:FutureWarning")


@pytest.fixture(scope="module")
def data():
    return load_visits()


def train(data, methods, model="mlp:4", **options):
    options = {"executor": "reference", "lr": 0.1} | options
    return tailorfed.run(data, methods, model=model, rounds=2, baselines=False, quiet=True, **options)


def plain(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, outputs))


class Causal(nn.Module):
    def __init__(self, inputs, outputs, lowest, persistent):
        super().__init__()
        self.embed, self.head = nn.Linear(inputs, 12), nn.Linear(12, outputs)
        mask = nn.Transformer.generate_square_subsequent_mask(3).clamp(min=lowest)
        self.register_buffer("mask", mask, persistent=persistent)

    def forward(self, x):
        tokens = self.embed(x).view(-1, 3, 4)
        return self.head(((tokens @ tokens.mT + self.mask).softmax(-1) @ tokens).flatten(1))


@pytest.mark.parametrize(("lowest", "executor"), [(float("-inf"), "auto"), (torch.finfo().min, "reference")])
def test_a_causal_mask_in_a_buffer_trains_as_one_that_is_no_weight(data, lowest, executor):
    def trained(persistent):
        def model(inputs, outputs):
            return Causal(inputs, outputs, lowest, persistent)

        return train(data, "fedavg", model, executor=executor, secure_sum=True)

    found, expected = trained(True), trained(False)
    assert found.results["methods"]["fedavg"]["notes"] == []
    ours, theirs = found.model("bern"), expected.model("bern")
    assert torch.equal(ours.mask, theirs.mask)
    assert torch.equal(ours.embed.weight, theirs.embed.weight)


def compiled_parts(inputs, outputs):
    class Decorated(nn.Module):
        @torch.compile(backend=never)
        def forward(self, x):
            return x.relu()

    module = plain(inputs, outputs)
    module[0].compile(backend=never)
    module[0] = torch.compile(module[0], backend=never)
    module[1] = Decorated()
    module[2].forward = torch.compile(module[2].forward, backend=never)
    return module


def never(*_):
    raise AssertionError("PyTorch's compiler was called")


@pytest.mark.long  # importing the compiler takes seconds
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_compiled_module_trains_as_the_module_inside(data):
    expected = train(data, "fedper", plain, executor="auto")
    for model in (lambda inputs, outputs: torch.compile(plain(inputs, outputs), backend=never), compiled_parts):
        assert_same_run(train(data, "fedper", model, executor="auto"), expected)


def test_further_outputs_in_training_leave_the_first_as_the_prediction(data):
    class Auxiliary(nn.Linear):
        def forward(self, x):
            outputs = super().forward(x)
            return (outputs, outputs) if self.training else outputs

    assert_same_run(
        train(data, "fedavg", lambda inputs, outputs: Auxiliary(inputs, outputs)),
        train(data, "fedavg", lambda inputs, outputs: nn.Linear(inputs, outputs)),
    )


@pytest.mark.parametrize(
    "script",
    [
        torch.jit.script,
        lambda module: torch.jit.trace(module, torch.zeros(2, module[0].in_features)),
        lambda module: nn.Sequential(*module[:2], torch.jit.script(module[2])),
        lambda module: nn.Sequential(torch.jit.script(module)),
    ],
    ids=["scripted", "traced", "its head", "wrapped"],
)
def test_torchscript_is_refused_with_the_mend(data, script):
    with pytest.raises(InputError, match=r"TorchScript.*as it was before"):
        train(data, "fedavg", lambda inputs, outputs: script(plain(inputs, outputs)))


def test_a_scripted_body_trains_as_the_plain_one(data):
    def scripted(inputs, outputs):
        module = plain(inputs, outputs)
        module[0] = torch.jit.script(module[0])
        return module

    assert_same_run(train(data, "fedavg", scripted), train(data, "fedavg", plain))


@dataclass(frozen=True)
class StepsInPlace(Method):
    def step(self, work, down, batch, c):
        gradient, net = c.grad(work.net, batch)
        for name, tensor in net.params.items():
            tensor.data -= c.training.lr * gradient[name]
        return work.but(net=net)


@dataclass(frozen=True)
class ZeroesTheModel(Method):
    def init_server(self, s):
        for tensor in s.model.initial.values():
            tensor.data.zero_()
        return super().init_server(s)


def test_no_method_can_touch_anothers_weights(data):
    together, apart = train(data, [StepsInPlace(), ZeroesTheModel(), "ditto"]), train(data, ["ditto", "fedavg"])
    for client in together.clients:
        torch.testing.assert_close(
            together.model(client, "ditto").state_dict(), apart.model(client, "ditto").state_dict(), rtol=0, atol=0
        )
        # Nor do its own clients touch each other's: written in place, it is still FedAvg.
        torch.testing.assert_close(
            together.model(client, "stepsinplace").state_dict(), apart.model(client, "fedavg").state_dict()
        )
