import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import tailorfed
from tailorfed.core.steps.optimizer_names import find_optimizer, name_optimizer
from tailorfed.core.steps.training import Training
from tailorfed.methods import SGD, Adam, Net, Optimizer, Record, Weights


@dataclass(frozen=True)
class Momentum(Optimizer):
    beta: float = 0.9

    def init(self, params):
        return Record(velocity=params.map(torch.zeros_like))

    def update(self, gradient, state, params):
        velocity = self.beta * state.velocity + gradient
        return velocity, Record(velocity=velocity)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (SGD(), torch.optim.SGD, {}),
        (Adam(), torch.optim.Adam, {}),
        (Adam(beta_1=0.5, epsilon=0.1), torch.optim.Adam, {"betas": (0.5, 0.999), "eps": 0.1}),
        (Momentum(beta=0.7), torch.optim.SGD, {"momentum": 0.7}),
    ],
)
def test_steps_equal_those_of_torch_optim_also_when_a_gradient_names_only_some_parameters(ours, theirs, options):
    torch.manual_seed(0)
    params = Weights({name: torch.randn(3, dtype=torch.float64) for name in "ab"})
    expected = {name: nn.Parameter(tensor.clone()) for name, tensor in params.items()}
    oracle = theirs(expected.values(), lr=0.1, foreach=False, **options)
    training = Training(0.1, 1, optimizer=ours)
    net = Net(params=params, buffers=Weights(), moments=training.optimizer.init(params))
    for names in ("ab", "a", "a", "b", "ba"):
        gradient = Weights({name: torch.randn(3, dtype=torch.float64) for name in names})
        net = training.descend(net, gradient, 0.1)
        for name, parameter in expected.items():
            parameter.grad = gradient.get(name)
        oracle.step()
    assert all(torch.allclose(net.params[name], expected[name], atol=1e-12) for name in "ab")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_users_optimizer_compiles_in_a_run_and_is_found_again_by_resume(tmp_path):
    @dataclass(frozen=True)
    class FromMemory(Momentum):
        pass

    x = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
    y = (x[:, 0] > 0).astype("int64")
    data = tailorfed.load({"a": {"train": (x[:12], y[:12]), "test": (x[12:], y[12:])}})
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    options = {"epochs": 3, "lr": 0.1, "baselines": False, "out": tmp_path / "run", "quiet": True}
    tailorfed.run(data, "fedavg", model=model, optimizer=FromMemory(beta=0.5), rounds=1, **options)
    result = tailorfed.resume(tmp_path / "run", rounds=2, data=data, model=model, quiet=True)

    expected = copy.deepcopy(model)
    for _ in range(2):
        oracle = torch.optim.SGD(expected.parameters(), lr=0.1, momentum=0.5)
        for _ in range(3):
            oracle.zero_grad()
            nn.functional.cross_entropy(expected(torch.tensor(x[:12])), torch.tensor(y[:12])).backward()
            oracle.step()
    torch.testing.assert_close(result.model("a").state_dict(), expected.state_dict())
    entry = result.results["methods"]["fedavg"]
    assert entry["executor"] == "fast" and not entry["notes"]


@pytest.mark.parametrize("optimizer", [SGD(), Adam(), Adam(beta_2=0.9), Momentum(beta=0.25)], ids=repr)
def test_an_optimizers_name_gives_it_back(optimizer):
    assert vars(find_optimizer(name_optimizer(name_optimizer(optimizer)))) == vars(optimizer)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("adan", "Did you mean 'adam'"),
        ("adam(beta=1)", "cannot be made"),
        ("adam(beta_1=print(1))", "cannot be made"),
        ("tailorfed.methods:Ditto", "is not an optimizer"),
        ("in memory: Gone", "program that defines that class"),
        (torch.optim.Adam, "tailorfed.methods.Optimizer"),
    ],
)
def test_what_is_no_optimizer_is_refused(given, message):
    with pytest.raises(tailorfed.InputError, match=message):
        find_optimizer(name_optimizer(given))
