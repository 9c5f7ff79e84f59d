"""Training with an edge must give the weights of training alone."""

from collections import OrderedDict
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from methods.oracles import assert_same, batches, labelled, loaded, optimizer_for
from torch import nn
from torch.nn import functional

from tailorfed import InputError
from tailorfed.clients.client_data import to_client_data
from tailorfed.clients.contract import ClientSetup, FitRequest
from tailorfed.clients.faults import MethodError
from tailorfed.clients.gradient.client import GradientClient
from tailorfed.clients.offload.device import OffloadingExecutor
from tailorfed.clients.offload.edge import EdgeLayers
from tailorfed.core.contract.context import Problem
from tailorfed.core.planning.plan import make_plan
from tailorfed.core.planning.profiles import Profile
from tailorfed.core.steps.lr_schedules import LrSchedule
from tailorfed.core.tensors.keys import seeded_torch
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import size_in_bytes
from tailorfed.core.tensors.weights import Weights
from tailorfed.engine.server import MethodServer
from tailorfed.execute.reference import ReferenceExecutor
from tailorfed.methods import PerFit
from tailorfed.models.build import build_architecture
from tailorfed.models.offloading.placement import job_cost, place, what_it_sends
from tailorfed.store.checkpoint import Checkpoint


def stack(dropout=0.0, outputs=3):
    with seeded_torch(0):
        layers = OrderedDict(one=nn.Linear(4, 6, bias=False), norm1=nn.BatchNorm1d(6), drop1=nn.Dropout(dropout))
        layers |= OrderedDict(tanh=nn.Tanh(), two=nn.Linear(6, 5, bias=False), norm2=nn.BatchNorm1d(5))
        layers |= OrderedDict(relu=nn.ReLU(inplace=True), drop2=nn.Dropout(dropout), head=nn.Linear(5, outputs))
        return nn.Sequential(layers).double()


CUTS = ["one", "norm1", "drop1", "tanh", "two", "norm2", "relu", "drop2"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(6, 6)

    def forward(self, x):
        return x + self.inner(x).tanh()


class Residual(nn.Module):
    """With functional dropout, a bare parameter, and a size that is read before a cut and used after it."""

    def __init__(self):
        super().__init__()
        self.stem, self.block, self.head = nn.Linear(4, 6), Block(), nn.Linear(6, 3)
        self.scale = nn.Parameter(torch.ones(6))

    def forward(self, x):
        rows = x.size(0)
        h = self.block(self.stem(functional.dropout(x, 0.2, self.training)))
        return self.head(functional.dropout(h * self.scale, 0.2, self.training).view(rows, -1))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.again, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.again.weight = self.first.weight

    def forward(self, x):
        return self.head(self.again(self.first(x).tanh()))


class Branching(Tied):
    def forward(self, x):
        return self.head(self.first(x)) if x.sum() < 1e9 else x[:, :3]


def plan_for(scenario, **settings):
    federation = scenario.federation()
    example = torch.tensor(np.random.default_rng(0).normal(size=(3, *federation.schema.input_shape)))
    model = build_architecture(scenario.models[0], example, scenario.outputs, seed=0, dtype=torch.float64)
    problem = Problem.of(federation.schema.task, scenario.outputs, federation.train.sizes, None)
    return make_plan(PerFit(**settings), [model], np.zeros(len(scenario.clients), int), scenario.training, problem)


def one_round(scenario, through=lambda handle: handle, **settings):
    """What the client "a" sends after a round, and every message between it and its edge."""
    plan, log = plan_for(scenario, **settings), []
    edge = EdgeLayers(plan)
    handle = through(edge.handle)

    def call(kind, message):
        log.append((kind, message, handle(kind, message)))
        assert max(map(size_in_bytes, log[-1][1:])) <= edge.most_bytes
        return log[-1][2]

    executor = OffloadingExecutor(ReferenceExecutor(), place(plan, "a"), call)
    downlink = MethodServer(plan).downlink(Record(shared=plan.models[0].initial), 1)
    with closing(Checkpoint(None)) as states:
        replies = GradientClient(ClientSetup(plan, to_client_data(scenario.federation(), None), states, executor)).fit(
            FitRequest(1, [0], [0], downlink)
        )
    return dict(replies.combined().shared), log


def scenario_of(model, **training):
    return labelled(model, sizes=(9,), **training)  # batches of 4, 4 and 1


HARD = {"optimizer": "adam", "lr": 0.01, "weight_decay": 0.1, "clip": 0.5, "epochs": 2}


@pytest.mark.parametrize("training", [{}, {"clip": 0.5}, HARD], ids=["sgd", "clipped", "adam-decay-clipped"])
def test_every_cut_gives_the_weights_of_a_plain_pytorch_loop(training):
    scenario, module = scenario_of(stack(), **training), loaded(stack())
    optimizer, lengths = optimizer_for(module, scenario.training), []
    for x, y in batches(scenario, "a", 1):
        module.train(len(x) > 1)
        optimizer.zero_grad()
        functional.cross_entropy(module(x), y).backward()
        lengths.append(torch.cat([p.grad.flatten() for p in module.parameters()]).norm())
        for p in module.parameters() if training else ():
            p.grad *= min(1, 0.5 / lengths[-1])
        optimizer.step()
    assert max(lengths) > 0.5
    for cut in [*CUTS, "everything"]:
        weights, log = one_round(scenario, offload=cut)
        assert log
        assert_same(weights, dict(module.state_dict()))


@pytest.mark.parametrize(
    ("model", "way", "cuts"),
    [(stack(0.3), "transfer", CUTS), (stack(0.3), "meta", ["drop1", "two"]), (Residual, "transfer", ["stem", "block"])],
    ids=["stack", "meta", "residual"],
)
def test_dropout_draws_the_same_masks_at_every_cut(model, way, cuts):
    scenario = scenario_of(model, **HARD)
    alone, log = one_round(scenario, offload="none", personalize_by=way)
    assert not log
    for cut in [*cuts, "everything"]:
        assert_same(one_round(scenario, offload=cut, personalize_by=way)[0], alone)


def test_regression_splits_too():
    x = np.random.default_rng(0).normal(size=(9, 4))
    scenario = replace(scenario_of(stack(outputs=1), clip=0.5), clients={"a": (x, 3 * x[:, 0])}, outputs=1)
    for cut in ("tanh", "everything"):
        assert_same(one_round(scenario, offload=cut)[0], one_round(scenario)[0])


def test_a_split_sends_no_rows_no_labels_and_none_of_the_devices_weights():
    _, log = one_round(scenario_of(stack()), offload="tanh")
    sent = {kind: set(vars(message)) for kind, message, _ in log}
    assert sent == {
        "begin": {"phase", "cut", "weights"},
        "forward": {"activations", "key"},
        "backward": {"slopes"},
        "end": set(),
    }
    assert {name.partition(".")[0] for name in log[0][1].weights} == {"two", "norm2", "head"}


@pytest.mark.parametrize("cut", ["tanh", "everything"])
@pytest.mark.parametrize(("way", "clip"), [("transfer", 0), ("meta", 0.5)])
def test_the_cost_of_a_job_is_that_of_its_messages(cut, way, clip):
    scenario = scenario_of(stack(), clip=clip)
    plan, (_, log) = plan_for(scenario, offload=cut), one_round(scenario, offload=cut, personalize_by=way)
    cost = job_cost(plan, place(plan, "a"), plan.method.edge_phases()[way == "meta"], 9, 3, operations=69.0)
    up, down = (sum(size_in_bytes(entry[side]) for entry in log) for side in (1, 2))
    assert (cost.bytes_up, cost.bytes_down, cost.trips) == (up, down, len(log))
    assert cost[:2] == pytest.approx((24, 45) if cut == "tanh" else (0, 69))  # 4 x 6, then 6 x 5 + 5 x 3


@pytest.mark.parametrize(
    ("model", "layer", "message"),
    [
        (stack(), "three", "no layer of that name. It can be cut after one, norm1, drop1"),
        (stack(), "head", "leaves the edge nothing"),
        ("mlp:5", "flatten", "rows would leave the device.*after dense1, relu1"),
        (Residual, "block.inner", "skip connection.*after stem, block"),
        (Tied, "first", "'first.weight' is used on both sides. It can be cut after again"),
        (Branching, "first", "cannot be followed.*No cut would do"),
        ("linear", "head", "No cut would do"),
    ],
    ids=["unknown", "last", "raw", "skip", "tied", "branching", "linear"],
)
def test_an_impossible_cut_is_refused_when_planning(model, layer, message):
    with pytest.raises(InputError, match=message):
        plan_for(scenario_of(model), offload=f"none; someone:{layer}")


def test_a_model_that_cannot_be_cut_can_still_be_handed_over():
    scenario = scenario_of(Branching)
    assert_same(one_round(scenario, offload="everything")[0], one_round(scenario)[0])


def test_a_profile_gets_the_quickest_placement_that_fits_and_everything_only_with_trust():
    plan = plan_for(labelled("mlp:100,4,200,200", sizes=(400,), batch_size=100))
    weak = Profile(gflops=1e-3, up_mbps=5, down_mbps=5)
    assert place(plan, "a").name == place(plan, "a", Profile(gflops=50)).name == "none"
    assert place(plan, "a", weak).name == "dense2"  # the first layer is cheaper to run, but 25 times dearer to send
    assert place(plan, "a", weak.model_copy(update={"trusts_edge": True})).name == "everything"
    assert place(plan, "a", Profile(gflops=50, memory_mb=0.65)).name == "dense2"
    assert place(plan, "a", Profile(gflops=50, memory_mb=0.001)).name == "dense1"
    named = plan_for(labelled("mlp:7"), offload="none; b:everything; c*:relu1")
    told = [what_it_sends(place(named, client, weak)) for client in ("a", "b", "cat")]
    assert "No rows" in told[0] and "rows and their labels go" in told[1] and "the 7 values" in told[2]


@pytest.mark.parametrize("cut", ["tanh", "everything"])
def test_a_lost_edge_passes_through_and_the_round_can_be_run_again(cut):
    scenario, lost, edges = scenario_of(stack(0.3), **HARD), ConnectionError(), []

    def failing(handle):
        def call(kind, message):
            reply = handle(kind, message)
            if kind in ("backward", "rows"):
                raise lost
            return reply

        edges.append(handle)
        return call

    with pytest.raises(ConnectionError) as raised:
        one_round(scenario, failing, offload=cut)
    assert raised.value is lost
    assert_same(one_round(scenario, lambda _: edges[0], offload=cut)[0], one_round(scenario)[0])


def test_training_that_diverges_says_so():
    with pytest.raises(MethodError, match=r"at client 'a'.*no longer finite"):
        one_round(scenario_of("mlp:5", lr=1e200), offload="relu1")


def spoiled(message):
    yield message.but(extra=torch.zeros(1))
    for name, value in vars(message).items():
        yield Record(**{other: kept for other, kept in vars(message).items() if other != name})
        yield message.but(**{name: Record()})
        first = next(iter(value)) if isinstance(value, Weights) else None
        tensor = value[first] if first else value
        wrong = [tensor[None], tensor.to(torch.int8), *([torch.cat([tensor] * 5), tensor[:0]] if tensor.dim() else [])]
        wrong += [tensor * torch.nan] if tensor.is_floating_point() else []
        wrong += [tensor + 99, tensor - 99] if name in ("phase", "cut", "y", "counts") else []
        wrong += [-tensor] if name == "square" else []
        yield from (message.but(**{name: value | {first: bad} if first else bad}) for bad in wrong)


@pytest.mark.parametrize("cut", ["tanh", "everything"])
def test_the_edge_refuses_whatever_is_malformed_or_out_of_turn(cut):
    scenario = scenario_of(stack(), clip=0.5)
    edge, log = EdgeLayers(plan_for(scenario)), one_round(scenario, offload=cut)[1][:4]
    for number, (kind, message, _) in enumerate(log):
        out_of_turn = [("backward" if kind == "forward" else "forward", message), ("other", message)]
        for bad in [*[(kind, wrong) for wrong in spoiled(message)], *out_of_turn]:
            for earlier in log[:number]:
                edge.handle(*earlier[:2])
            with pytest.raises(ValueError, match=r"message|expects|no phase"):
                edge.handle(*bad)
            with pytest.raises(ValueError, match="expects begin"):
                edge.handle("end", Record())


def test_the_device_refuses_a_malformed_reply():
    def narrow(handle):
        return lambda kind, message: Record(outputs=torch.zeros(4, 2)) if kind == "forward" else handle(kind, message)

    with pytest.raises(MethodError, match="'outputs' must be a tensor"):
        one_round(scenario_of(stack()), narrow, offload="tanh")


@pytest.mark.parametrize("cut", [CUTS[0], "everything"])
def test_an_edge_follows_the_schedule_of_step_sizes(cut):
    class Half(LrSchedule):
        def at(self, turn):
            return 0.5

    scheduled, _ = one_round(scenario_of(stack(), lr=0.2, lr_schedule=Half()), offload=cut)
    assert_same(scheduled, one_round(scenario_of(stack(), lr=0.1), offload=cut)[0])
