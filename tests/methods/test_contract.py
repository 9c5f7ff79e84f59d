import inspect
import itertools
import random
import re
from dataclasses import dataclass, fields

import pytest
import torch
from support import quick

import tailorfed
from tailorfed.methods import DomainAdapt, DomainTransform, FedMD, Method, PerFedAvg, PFedMe, Phase, Record
from tailorfed.methods.catalogue import built_in

VARIANTS = [PerFedAvg(variant="exact"), PerFedAvg(variant="hessian-free"), PFedMe(score="local", inner_steps=2)]
VARIANTS += [DomainAdapt(align="mmd"), DomainTransform(covariance="full", components=3)]
QUICK = ["local", "fedavg", "fedper", "ditto", "fedamp", "scaffold", "fedproto", "fedbn", "flhc", "fedbuff"]


@pytest.mark.filterwarnings("error::UserWarning")  # no built-in method may fall back to the reference executor
@pytest.mark.parametrize(
    "method",
    [pytest.param(method, marks=[pytest.mark.long] * (method not in QUICK)) for method in [*built_in(), *VARIANTS]],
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


@dataclass(frozen=True)
class OtherFrameworksNames(Method):
    def aggregate(self, server, replies, s):
        return server.but(shared=0.5 * (server.shared + replies.shared))

    def train_step(self, work, down, batch, c):
        return work


@dataclass(frozen=True)
class PenaltyWithoutGradient(Method):
    def step(self, work, down, batch, c):
        def loss(run):
            gap = self.penalized(work, run) - down.shared
            return c.loss(run.outputs, batch) + gap.dot(gap)

        gradient, net = c.grad(work.net, batch, loss)
        return work.but(net=c.step(net, gradient))

    def penalized(self, work, run):
        return work.net.params


@dataclass(frozen=True)
class Misspelled(PenaltyWithoutGradient):
    def penalized(self, work, run):
        return run.params

    def personalise(self, state, down, c):
        return self.begin(state, down, c)


@dataclass(frozen=True)
class CallsItsOwnAggregate(OtherFrameworksNames):
    def update(self, server, replies, s):
        return self.aggregate(server, replies, s) if s.round > 20 else super().update(server, replies, s)

    train_step = None


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (OtherFrameworksNames, "(?s)'aggregate'. Did you mean 'update'.*'train_step'. Did you mean 'step'.*is FedAvg"),
        (PenaltyWithoutGradient, "(?s)fails 1 of.*it is FedAvg.*gradient"),
        (Misspelled, "(?s)fails 1 of.*'personalise'. Did you mean 'personalize'"),
    ],
)
def test_a_function_that_has_no_effect_is_caught(method, message, monkeypatch):
    monkeypatch.setattr("tailorfed.check.checks._CHECKS", {})  # the others pass, and take seconds
    with pytest.raises(AssertionError, match=message):
        tailorfed.check_method(method)


def test_helpers_of_any_name_and_a_late_difference_from_fedavg_pass(monkeypatch):
    monkeypatch.setattr("tailorfed.check.checks._CHECKS", {})
    assert "it differs from FedAvg" in tailorfed.check_method(CallsItsOwnAggregate)
    assert "it differs from FedAvg" not in tailorfed.check_method(PenaltyWithoutGradient, may_equal_fedavg=True)


@pytest.mark.parametrize("kind", built_in().values(), ids=built_in())
def test_the_docstring_of_a_method_explains_each_of_its_settings(kind):
    settings = {field.name for field in fields(kind)} - {"lr"}
    arguments = inspect.getdoc(kind).partition("\n\nArgs:\n")[2].partition("\n\n")[0]
    assert set(re.findall(r"^ {4}(\w+):", arguments, re.MULTILINE)) - {"lr"} == settings
