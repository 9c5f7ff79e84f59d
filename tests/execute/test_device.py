"""Device placement without a GPU. PyTorch's meta device has no values, but it too refuses to mix with the CPU."""

from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

from tailorfed.check.simulation import Scenario
from tailorfed.clients.client_data import to_client_data
from tailorfed.clients.contract import ClientSetup, Downlink, FitRequest
from tailorfed.clients.faults import MethodError
from tailorfed.clients.gradient import client as worker
from tailorfed.core.contract.context import ClientContext, Problem
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.plan import make_plan
from tailorfed.core.steps.optimizers import Adam
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors.tree import leaves
from tailorfed.execute import fast
from tailorfed.execute.choice import start_executor
from tailorfed.methods import Method, Record
from tailorfed.methods.catalogue import built_in
from tailorfed.store.checkpoint import Checkpoint


@pytest.fixture(autouse=True)
def without_reading_values(monkeypatch):
    monkeypatch.setattr(worker, "first_not_finite", lambda stacks: None)
    monkeypatch.setattr(fast, "agrees", lambda run, trial: True)
    monkeypatch.setattr(fast, "ignores_padding", lambda trial, width: False)
    monkeypatch.setattr(ClientContext, "are_enough_people", lambda c, marks: marks.any(dim=0))


def replies_of_a_round(method, kind):
    generator, training = np.random.default_rng(0), Training(0.1, 4, optimizer=Adam(), clip=1.0)
    clients = {f"c{n}": (generator.normal(size=(n, 5)).astype("f"), generator.integers(3, size=n)) for n in (8, 6)}
    federation, public = Scenario(clients, 3, [], training).federation(), clients["c6"]
    module = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 3)).to("meta")
    model = Architecture(module, ["3"], torch.empty(3, 5, device="meta"))
    problem = Problem.of("classification", 3, federation.train.sizes, public)
    plan = make_plan(method, [model], np.zeros(2, int), training, problem)
    s = plan.server_context(1)
    server = method.init_server(s)
    downlink = Downlink(method.send(server, s), lambda some: method.send_each(server, torch.tensor(some), s))
    with closing(Checkpoint(None, "meta")) as states, start_executor(kind, "meta") as executor:
        replies = worker.GradientClient(
            ClientSetup(plan, to_client_data(federation, public, "meta"), states, executor)
        ).fit(FitRequest(1, [0, 1], [0, 1], downlink))
    assert executor.fallbacks == []
    return replies.combined()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["reference", "auto"])
@pytest.mark.parametrize("name", sorted(built_in().keys() - {"auto", "trees"}))  # they choose by values
def test_a_round_stays_on_the_device(name, kind):
    settings = {"warm_epochs": 0} if name == "data-sharing" else {}  # its warm-up reads the public labels
    replies = replies_of_a_round(built_in()[name](**settings), kind)
    assert all(tensor.is_meta for tensor in leaves(replies) if tensor.is_floating_point())


def test_a_tensor_left_on_the_cpu_would_be_noticed():
    class Forgetful(Method):
        def begin(self, state, down, c):
            return Record(net=c.net(down.shared.map(lambda tensor: tensor + torch.zeros(tensor.shape))))

    with pytest.raises(MethodError, match="device"):
        replies_of_a_round(Forgetful(), "auto")
