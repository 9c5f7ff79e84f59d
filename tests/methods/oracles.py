"""Small federations, and ways to train them that share nothing with the package but the order of the batches."""

import copy
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tailorfed.check.simulation import Scenario, simulate
from tailorfed.core.steps.draws import client_key, draw_batches
from tailorfed.core.steps.optimizer_names import find_optimizer
from tailorfed.core.steps.phase import Phase
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors.keys import seeded_torch

# None is everyone. "c" joins late, and "a" misses a round.
COHORTS = (["a", "b"], ["b", "c"], None)


def run(method, scenario, cohorts=COHORTS):
    """Each client's scored model, and the server's state."""
    with simulate(method, scenario) as sim:
        sim.train(*cohorts)
        return sim.models(), sim.state.server


def scored(method, scenario, cohorts=COHORTS):
    return run(method, scenario, cohorts)[0]


def assert_same(actual, expected, tolerance=1e-10):
    """For weights, or for a map from clients to weights."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


def assert_near(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def flat(weights):
    return np.concatenate([tensor.numpy().ravel() for tensor in weights.values()])


class Quadratic:
    """A linear model's mean squared error on full batches: f_i(w) = (w - c_i)' A_i (w - c_i) / 2 + constant."""

    def __init__(self, sizes=(9, 14, 25)):
        random = np.random.default_rng(0)
        self.clients, self.n, self.A, self.c = {}, {}, {}, {}
        for name, n in zip("abcdefgh", sizes, strict=False):
            x = random.normal(size=(n, 2))
            y = x @ random.normal(size=2) + random.normal() + 0.1 * random.normal(size=n)
            design = np.c_[x, np.ones(n)]
            self.clients[name], self.n[name] = (x, y), n
            self.A[name], self.c[name] = 2 * design.T @ design / n, np.linalg.lstsq(design, y)[0]
        with seeded_torch(0):
            self.module = nn.Linear(2, 1).double()
        self.start = flat(self.module.state_dict())

    def scenario(self, lr, steps=1, **training):
        return Scenario(self.clients, 1, [self.module], _training(lr=lr, batch_size=1000, steps=steps, **training))

    def gradient(self, name, w):
        return self.A[name] @ (w - self.c[name])

    def prox(self, name, w, lam):
        return np.linalg.solve(self.A[name] + lam * np.eye(3), self.A[name] @ self.c[name] + lam * w)

    def average(self, of):
        return np.average([of(name) for name in self.n], axis=0, weights=list(self.n.values()))


def network(width=5, norm=True, outputs=3):
    with seeded_torch(width):
        # A bias before batch norm has a gradient of pure rounding, which Adam would blow up.
        body = nn.Sequential(nn.Linear(4, width, bias=not norm), *[nn.BatchNorm1d(width)] * norm, nn.Tanh())
        return nn.Sequential(OrderedDict(body=body, head=nn.Linear(width, outputs))).double()


def _training(optimizer="sgd", **options):
    return Training(optimizer=find_optimizer(optimizer), **options)


def labelled(*models, sizes=(5, 10, 15), **training):
    """Three classes, and clients that disagree. In batches of 4 the last ones have 1, 2 and 3 rows."""
    random = np.random.default_rng(1)
    clients = {}
    for shift, (name, n) in enumerate(zip("abcdefgh", sizes, strict=False)):
        x = random.normal(0.3 * shift, size=(n, 4))
        clients[name] = x, (x[:, :3].argmax(axis=1) + shift) % 3
    return Scenario(clients, 3, models or [network()], _training(**{"lr": 0.1, "batch_size": 4} | training))


def with_public(scenario, labels=True):
    x = np.random.default_rng(2).normal(size=(11, 4))
    return replace(scenario, public=(x, x[:, :3].argmax(axis=1) if labels else None))


def rounds(scenario, cohorts=COHORTS):
    return [(number, cohort or list(scenario.clients)) for number, cohort in enumerate(cohorts, start=1)]


def batches(scenario, client, round, rows=None, slot=0, **phase):
    """The (x, y) of each step, from the client's own rows unless others are given."""
    x, y = map(torch.as_tensor, rows or scenario.clients[client])
    sizes, keys = np.array([len(x)]), np.array([client_key(client)])
    draws = draw_batches(Phase(None, batches=slot + 1, **phase), scenario.training, sizes, keys, round)
    chosen = [positions[slot, :count] for positions, count in zip(draws.positions, draws.counts, strict=True)]
    return [(x[positions], y[positions]) for positions in chosen]


def loaded(module, weights=()):
    module = copy.deepcopy(module)
    module.load_state_dict(module.state_dict() | dict(weights))
    return module


def optimizer_for(module, training):
    kind = getattr(torch.optim, type(training.optimizer).__name__)
    return kind(module.parameters(), lr=training.lr, weight_decay=training.weight_decay)


def cross_entropy(module, x, y):
    return functional.cross_entropy(module(x), y)


def pulled(toward, strength):
    """The loss with strength/2 |v - toward|^2 added, for autograd to differentiate."""

    def loss(module, x, y):
        distance = sum((value - toward[name]).square().sum() for name, value in module.named_parameters())
        return cross_entropy(module, x, y) + strength / 2 * distance

    return loss


def fit(module, steps, training, loss=cross_entropy, optimizer=None):
    """The everyday PyTorch loop. It changes `module`, and returns a copy of its weights."""
    optimizer = optimizer or optimizer_for(module, training)
    for x, y in steps:
        module.train(len(x) > 1)  # batch norm cannot train on one row
        optimizer.zero_grad()
        loss(module, x, y).backward()
        optimizer.step()
    return copy.deepcopy(module.state_dict())


def average(scenario, uploads):
    """Weighted by the rows of those who sent; counters are rounded."""
    sizes = {client: len(scenario.clients[client][1]) for client in uploads}
    mean = {}
    for name, example in next(iter(uploads.values())).items():
        value = sum(sizes[client] * uploads[client][name].double() for client in uploads) / sum(sizes.values())
        mean[name] = value if example.is_floating_point() else value.round().long()
    return mean


def plain_fedavg(scenario, loss_from=lambda shared: cross_entropy):
    """The shared model before the first round, and after each."""
    (module,) = scenario.models
    history = [module.state_dict()]
    for round, cohort in rounds(scenario):
        shared, uploads = history[-1], {}
        for client in cohort:
            steps = batches(scenario, client, round)
            uploads[client] = fit(loaded(module, shared), steps, scenario.training, loss_from(shared))
        history.append(average(scenario, uploads))
    return history


def part(weights, prefix):
    return {name: tensor for name, tensor in weights.items() if name.startswith(prefix)}
