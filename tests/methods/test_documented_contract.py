"""Methods written from the docs of the first release, which every later release must run unchanged."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch

import tailorfed
from tailorfed.core.contract.capabilities import (
    ChangesModel,
    HasSchedule,
    LendsNetwork,
    Offloading,
    Reports,
    capability,
)
from tailorfed.methods import (
    DataSharing,
    Each,
    FedAsync,
    FedAvg,
    FedBN,
    FedBuff,
    HierFAVG,
    Mean,
    Method,
    PerFit,
    Phase,
    Sum,
    setting,
)

HOOKS = """init_server send send_each training_rows init_client begin phases step finish update personalize adaptation
personal notes check_model architecture trains_unsampled asks_everyone schedule pictures client_numbers client_images
init_newcomer seat_newcomer hear_newcomer"""
DECLARATIONS = "name uplink replies_by_group tasks mixed_models needs_public most_clients needs_pooled shows measures"
RUN = {"rounds": 2, "model": "mlp:4", "lr": 0.1, "batch_size": 8, "baselines": False, "quiet": True}
RUN |= {"executor": "reference"}
CALLED = set()


def rows(seed, count=40):
    x = np.random.default_rng(seed).normal(size=(count, 3)).astype("float32")
    return x, (x[:, 0] > 0).astype("int64")


@pytest.fixture(scope="module")
def data():
    return tailorfed.load({name: rows(seed) for seed, name in enumerate("abc")})


def weights(result, client="a"):
    return torch.cat([tensor.flatten() for tensor in result.model(client).state_dict().values()])


def through_super(hook):
    def call(self, *arguments):
        CALLED.add(hook)
        return getattr(super(PassesOn, self), hook)(*arguments)

    call.__name__ = hook
    return call


PassesOn = type("PassesOn", (Method,), {"adds_rows": True} | {hook: through_super(hook) for hook in HOOKS.split()})


@dataclass(frozen=True)
class Everything(PassesOn):
    """FedAvg by a long way round, which touches every documented declaration and piece."""

    name = "all-of-it"
    uplink: ClassVar = {"shared": Mean(), "plain": Mean(weighted=False), "rows": Sum(), "seen": Each()}
    tasks = ("classification",)
    mixed_models = False
    needs_public = True
    needs_pooled = False
    replies_by_group = False
    most_clients = 10
    shows: ClassVar = {"rows": "Training rows.", "strip": "A grey image.", "replies": "Rounds with a reply."}
    measures = ("before_tuning", "similarity")

    mu: float = setting(0.0, "weight of a term that vanishes", ge=0)

    def notes(self, problem):
        return [*super().notes(problem), f"{problem.task} of {problem.outputs} by {problem.clients}."]

    def check_model(self, model):
        return [*super().check_model(model), f"The head has {len(model.head)} tensors."]

    def init_server(self, s):
        assert s.random("test").random() < 1 and s.training.lr == 0.1
        return super().init_server(s).but(replies=torch.zeros(s.problem.clients))

    def send_each(self, server, clients, s):
        return super().send_each(server, clients, s).but(replies=server.replies[clients])

    def update(self, server, replies, s):
        assert replies.rows == replies.seen.sum() and s.round > 0
        counts = server.replies.index_add(0, replies.clients, torch.ones(len(replies.clients)))
        return super().update(server, replies, s).but(replies=counts)

    def pictures(self, server, s):
        shown = {"collaboration": torch.eye(s.problem.clients), "replies": server.replies}
        return super().pictures(server, s) | shown

    def init_client(self, c):
        return super().init_client(c).but(rounds=torch.tensor(0.0))

    def begin(self, state, down, c):
        assert c.client and c.round >= 0 and c.random("test").random() < 1 and len(c.public.x)
        work = super().begin(state, down, c)
        assert c.outputs(work.net, c.train.x).shape == (len(c.train.y), c.problem.outputs)
        return work.but(visits=torch.zeros(len(c.train.y)))

    def phases(self, state, down, c):
        looking = Phase(self.look, steps=1, batch_size=4, batches=2, public_batches=1, stream="look", personal=True)
        return [*super().phases(state, down, c), looking, Phase(self.count, epochs=1, per_row="visits")]

    def look(self, work, down, batches, c):
        batch, net = batches[0], work.net
        assert c.model.head | c.model.body == set(c.model.initial) == set(net.weights) == set(net.params | net.buffers)
        with c.model.fixed_statistics(c.model.norms):
            run = c.forward(net, batch)
        assert run.features.shape[1] == 4 and batch.uniform((2,)).max() < 1 and c.training.batch_size == 8
        assert torch.isclose(batch.mean(batch.y.float()), (batch.share * batch.y).sum())

        def loss(run):
            return c.loss(run.outputs, batch) + self.mu * run.params.dot(run.params)

        gradient, net = c.grad(net, batch, loss=loss, only=c.model.head)
        curved = c.hessian_times(net, batch, net.params.only(c.model.trainable).map(torch.ones_like))
        return work.but(net=c.step(c.net(net.weights), (gradient + curved / 2 - curved) * self.mu, lr=0.5))

    def count(self, work, down, batch, c):
        return work.but(visits=work.visits + 1)

    def finish(self, state, work, down, c):
        state, reply = super().finish(state.but(rounds=state.rounds + 1), work, down, c)
        return state, reply.but(
            plain=torch.tensor(1.0), rows=torch.tensor(float(len(c.train.y))), seen=work.visits.sum()
        )

    def client_numbers(self, net, state, down, c):
        return {**super().client_numbers(net, state, down, c), "rows": float(len(c.train.y))}

    def client_images(self, net, c):
        return {**super().client_images(net, c), "strip": torch.full((1, 1, 2, 2), 0.5)}


def test_a_method_that_uses_the_whole_documented_contract_through_super_runs(data, tmp_path):
    options = RUN | {"sample": 2}
    result = tailorfed.run(data, Everything(), public=rows(9), out=tmp_path / "run", **options)
    result.adapt(rows(5, 10), client="new", rounds=1)
    assert set(HOOKS.split()) == CALLED
    assert torch.equal(weights(result), weights(result, "new"))
    assert torch.allclose(weights(result), weights(tailorfed.run(data, "fedavg", **options)), atol=1e-6)
    entry = result.results["methods"]["all-of-it"]
    assert {"rows", "replies"} <= set(entry["shown"]) and "before_tuning" in entry
    assert {"classification of 2 by 3.", "The head has 2 tensors."} <= set(entry["notes"])


@pytest.mark.parametrize("name", DECLARATIONS.split())
def test_a_declaration_can_be_read_and_annotated_in_a_class_that_is_no_dataclass(name):
    kind = type("Plain", (Method,), {"__annotations__": {name: ClassVar}, name: getattr(Method, name)})
    assert getattr(kind(), name) == getattr(Method, name)


@pytest.mark.parametrize("base", [FedAsync, FedBuff, HierFAVG])
def test_a_subclass_has_its_parents_schedule(base, data):
    class Mine(base):
        def schedule(self):
            return super().schedule()

    assert torch.equal(weights(tailorfed.run(data, Mine(), **RUN)), weights(tailorfed.run(data, base(), **RUN)))


def test_a_method_may_train_on_pooled_rows(data):
    class Pooled(Method):
        needs_pooled = True

    pooled = tailorfed.run(data, Pooled(), **RUN)
    assert torch.allclose(weights(pooled), weights(tailorfed.run(data, "centralized", **RUN)), atol=1e-6)


def test_capabilities_are_those_that_a_method_defines_and_show_through_a_wrapper():
    protocols = (ChangesModel, HasSchedule, LendsNetwork, Offloading, Reports)

    def of(method):
        return {protocol for protocol in protocols if capability(method, protocol)}

    assert of(FedAvg()) == set()
    assert of(FedBN()) == of(DataSharing().beneath(FedBN())) == {ChangesModel, LendsNetwork}
    assert of(PerFit()) == of(DataSharing().beneath(PerFit())) == {ChangesModel, HasSchedule, Offloading}
