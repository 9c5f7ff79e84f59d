import itertools
import random
from dataclasses import dataclass

import pytest
import torch
from support import quick

import tailorfed
from tailorfed.methods import DomainAdapt, DomainTransform, FedMD, Method, PerFedAvg, PFedMe, Phase, Record
from tailorfed.methods.catalogue import built_in

VARIANTS = [PerFedAvg(variant="exact"), PerFedAvg(variant="hessian-free"), PFedMe(score="local", inner_steps=2)]
VARIANTS += [DomainAdapt(align="mmd"), DomainTransform(covariance="full", components=3)]


@pytest.mark.filterwarnings("error::UserWarning")  # no built-in method may fall back to the reference executor
@pytest.mark.parametrize(
    "method",
    [*(pytest.param(name, marks=[pytest.mark.long] * (name == "auto")) for name in built_in()), *VARIANTS],
    ids=str,
)
def test_every_method_keeps_the_contract(method):
    assert len(tailorfed.check_method(quick(method) if isinstance(method, str) else method)) >= 11


@pytest.mark.parametrize(
    "make", [lambda: PFedMe(lam=0), lambda: FedMD(match="cosine"), lambda: PFedMe(lr=float("nan"))]
)
def test_settings_out_of_bounds_are_refused(make):
    with pytest.raises(tailorfed.InputError, match="cannot be"):
        make()


@dataclass(frozen=True)
class Unkeyed(Method):
    def begin(self, state, down, c):
        return Record(net=c.net(down.shared + 0.01 * random.random()))


@dataclass(frozen=True)
class InPlace(Method):
    def personalize(self, state, down, c):
        next(iter(down.shared.values())).mul_(0.9)
        return self.begin(state, down, c)


@dataclass(frozen=True)
class StateInAttributes(Method):
    def update(self, server, replies, s):
        calls = self.__dict__.setdefault("calls", itertools.count(1))
        return Record(shared=replies.shared * (1 - 0.01 * next(calls)))


@dataclass(frozen=True)
class Idle(Method):
    def update(self, server, replies, s):
        return server


@dataclass(frozen=True)
class DividesBySpare(Method):
    def phases(self, state, down, c):
        return [Phase(self.step, steps=8 // (len(c.train.x) // c.training.batch_size))]


@dataclass(frozen=True)
class NeedsEveryone(Method):
    uplink = {"shared": tailorfed.methods.Each()}  # noqa: RUF012

    def update(self, server, replies, s):
        share = torch.full((s.problem.clients,), 1 / s.problem.clients, dtype=torch.float64)
        return Record(shared=replies.shared.map(lambda stacked: torch.tensordot(share, stacked.double(), 1)))


@pytest.mark.parametrize(
    ("broken", "check"),
    [
        (Unkeyed, "client order does not matter"),
        (InPlace, "scoring changes nothing"),
        (StateInAttributes, "a save and load changes nothing"),
        (Idle, "training changes every model"),
        (DividesBySpare, "tiny clients: dividesbyspare stopped in round 1 at client .*ZeroDivisionError"),
        (NeedsEveryone, "changing cohorts"),
    ],
)
def test_a_broken_method_is_caught_by_the_right_check(broken, check):
    with pytest.raises(AssertionError, match=check):
        tailorfed.check_method(broken)
