"""Chances of gain, in made-up federations where each client's true gain is known in closed form or by quadrature."""

import numpy as np
import pytest
from scipy.special import expit

from tailorfed.data.schema import Schema
from tailorfed.evaluate import chance
from tailorfed.evaluate.people import Sample

REGRESSION = Schema(task="regression", target="t", input_shape=(1,))
BINARY = Schema(task="classification", target="t", input_shape=(1,), classes=("no", "yes"))
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


def federation(rng, kind, clients, rows, visits=1):
    """Two models a client, each with its own noise and bias. Gives the measured gains and the true ones."""
    advantage = rng.normal(0, 0.3) * rng.choice([0, 0.3, 1])
    advantage = advantage + rng.choice([0.03, 0.1, 0.3]) * rng.standard_t(4, clients)
    noises = rng.uniform(0.2, 0.8, clients) * np.exp([-advantage, advantage])
    biases = rng.normal(0, 0.25, (2, 1)) + rng.normal(0, 0.1, (2, clients))
    groups = np.repeat(np.arange(clients), np.maximum(rows * rng.lognormal(0, 0.6, clients), 1).astype(int))
    errors = biases[:, groups] + noises[:, groups] * rng.normal(size=(2, len(groups)))
    if kind in ("regression", "skewed"):
        scale = 10 ** rng.uniform(0, 3, clients)[groups]
        y = rng.standard_t(4, len(groups)) if kind == "regression" else rng.lognormal(size=len(groups)) - np.exp(0.5)
        y, outputs, losses = scale * y, (scale * errors)[..., None], noises**2 + biases**2
    else:
        base = -3.5 if kind == "rare" else 0
        odds = base + rng.normal(size=len(groups))
        y = (rng.random(len(groups)) < expit(odds)).astype(int)
        outputs = np.stack([0 * errors, odds + errors], axis=2)
        true = base + NODES[:, None]
        told = true + biases[..., None, None] + noises[..., None, None] * NODES
        losses = (expit(told) - expit(true)) ** 2 @ WEIGHTS @ WEIGHTS
    people = np.repeat(np.arange(len(y)), visits)
    sample, schema = Sample(y[people], groups[people], clients, people), BINARY if y.dtype.kind == "i" else REGRESSION
    return chance.measured_gains(outputs[0, people], outputs[1, people], sample, schema), losses[1] - losses[0]


def chances_and_truths(kind, clients, rows, worlds, visits=1):
    rng, found = np.random.default_rng(0), []
    for _ in range(worlds):
        measured, truth = federation(rng, kind, clients, rows, visits)
        found.append([chance.chances(measured, chance.gain_sums(measured)), truth])
    return np.concatenate(found, axis=1)
