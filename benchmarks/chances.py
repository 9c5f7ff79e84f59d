"""Are chances of gain calibrated? Trains on made-up tables, and judges each client's models on many fresh rows.

Run it as `python -m benchmarks.chances`.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import tailorfed
from benchmarks.output import print_table, say

_KINDS = ("regression", "binary", "rare")
_INPUTS = 6
_CLIENTS = 20
_FRESH_ROWS = 4000  # of each client; their true means are known, so labels add no noise
_BANDS = ((0.9, 1.0), (0.7, 0.9), (0.3, 0.7), (0.1, 0.3), (0.0, 0.1))
_NEEDED = 0.85


@dataclass(frozen=True)
class World:
    """Clients with rules that differ a little or much. A few have a rule of their own."""

    kind: str
    rules: np.ndarray
    centres: np.ndarray

    @classmethod
    def drawn(cls, kind: str, rng: np.random.Generator) -> World:
        apart = rng.choice([0.05, 0.2, 0.5]) * np.where(rng.random((_CLIENTS, 1)) < 0.15, 4, 1)
        rules = 0.6 * rng.normal(size=_INPUTS + 1) + apart * rng.normal(size=(_CLIENTS, _INPUTS + 1))
        return cls(kind, rules, 0.4 * rng.normal(size=(_CLIENTS, _INPUTS)))

    def rows(self, sizes: np.ndarray, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        """The inputs, and each row's true mean."""
        owners = np.repeat(np.arange(_CLIENTS), sizes)
        x = self.centres[owners] + rng.normal(size=(len(owners), _INPUTS))
        signal = (np.column_stack([x, x[:, 0] * x[:, 1]]) * self.rules[owners]).sum(axis=1)
        mean = signal if self.kind == "regression" else expit(signal - 3.5 * (self.kind == "rare"))
        return pd.DataFrame(x).add_prefix("x").assign(site=[f"site{owner}" for owner in owners]), mean

    def labels(self, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "regression":
            return mean + rng.standard_t(5, len(mean))
        return np.where(rng.random(len(mean)) < mean, "yes", "no")


def chances_and_truths(kind: str, seed: int, methods: list[str], rounds: int | None) -> pd.DataFrame:
    """For each client and method: its `chance` of gain, and whether it truly `gains`."""
    rng = np.random.default_rng([seed, _KINDS.index(kind)])
    world = World.drawn(kind, rng)
    table, mean = world.rows((150 * rng.lognormal(0, 0.7, _CLIENTS)).astype(int) + 10, rng)
    data = tailorfed.load(table.assign(y=world.labels(mean, rng)), client="site", target="y")
    result = tailorfed.run(data, methods, seed=seed, rounds=rounds, threads=1, quiet=True)
    fresh, truth = world.rows(np.full(_CLIENTS, _FRESH_ROWS), rng)

    def true_loss(method: str) -> pd.Series:
        with contextlib.redirect_stderr(io.StringIO()):  # some of so many rows lie outside the training rows' range
            told = result.predict(fresh, method=method)["prediction" if kind == "regression" else "p_yes"]
        return ((told - truth) ** 2).groupby(fresh["site"]).mean()

    alone = true_loss("local")
    found = result.table().query("method != 'local'").dropna(subset="chance_of_gain")
    gains = {method: true_loss(method) < alone for method in found["method"].unique()}
    truths = [gains[method][client] for method, client in zip(found["method"], found["client"], strict=True)]
    return pd.DataFrame({"chance": found["chance_of_gain"], "gains": truths})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=3, help="of each kind: " + ", ".join(_KINDS))
    parser.add_argument("--method", default="auto", help="names, with commas; fedavg is added")
    parser.add_argument("--rounds", type=int)
    given, parts = parser.parse_args(), []
    for seed in range(given.worlds):
        for kind in _KINDS:
            parts.append(chances_and_truths(kind, seed, given.method.split(","), given.rounds))
            likely = parts[-1].query("chance >= 0.9")["gains"]
            say(f"{kind}, world {seed}: of {len(likely)} given 90% or more, {likely.sum()} gain.")
    found, rows = pd.concat(parts), []
    for low, high in _BANDS:
        band = found["gains"][(found["chance"] >= low) & ((found["chance"] < high) | (high == 1))]
        rows.append([f"{low:.0%} to {high:.0%}", str(len(band)), f"{band.mean():.0%}" if len(band) else "-"])
    print_table(["Chance of gain", "Clients", "Truly gain"], rows)
    return int(not found.query("chance >= 0.9")["gains"].mean() >= _NEEDED)


if __name__ == "__main__":
    sys.exit(main())
