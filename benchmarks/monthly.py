"""Three monthly trainings of one team of stroke-trial countries, with real processes and default protections.

    python benchmarks/monthly.py [--method auto] [--rounds 20] [--seed 0]

Each country's file has 60% of its patients in the first month, 80% in the second and all in the third. One country
comes in the second month, and one has left by the third. Those two months start warm, with half the rounds, and the
coordinator and a member are killed in each. A copy of the team also trains the second month from scratch, with all
rounds, on the same split.
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
from data_files import DATA_DIR
from output import machine, print_table, say

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import federations
from federations import Coordinator, until

from tailorfed.network.coordinator.records.status import team_curves

TEAM = "stroke"
MONTHS = [("POLA", "NETH", "SWED", "AUSL"), ("POLA", "NETH", "SWED", "AUSL", "NORW"), ("POLA", "NETH", "SWED", "NORW")]
SHARES = (0.6, 0.8, 1.0)


class Consortium:
    """Runs the commands that an initiator and the members would. Each member's `join` is the same every month."""

    def __init__(self, folder: Path, patients: pd.DataFrame, commands: dict[str, list[Any]], port: int) -> None:
        self.coordinator = Coordinator(folder, port=port)
        self._folder = folder
        self._patients = patients
        self.commands = commands

    def close(self) -> None:
        self.coordinator.close()

    def train(self, month: int, *, kills: bool = False) -> dict[str, Any]:
        """Returns the team's results, with the validation curves."""
        coordinator = self.coordinator
        joined = {}
        for name in MONTHS[month]:
            rows = self._patients[name == self._patients.COUNTRY].drop(columns="COUNTRY")
            rows[: round(SHARES[month] * len(rows))].to_csv(self._folder / f"{name}.csv", index=False)
            if name not in self.commands:
                machine_options = ["--executor", "reference", "--threads", 1]
                out = f"members/{name}"
                self.commands[name] = ["join", coordinator.invite(TEAM, name), f"{name}.csv", "--out", out, "--yes"]
                self.commands[name] += machine_options
            joined[name] = coordinator.spawn(*self.commands[name])
        until(lambda: all(coordinator._is_ready(TEAM, name) for name in joined), coordinator.outputs)
        coordinator.start(TEAM)
        if kills:
            coordinator.reach(TEAM, 2)
            coordinator.restart()
            coordinator.reach(TEAM, 4)
            joined["NETH"].kill()
            joined["NETH"].start()
        for process in joined.values():
            assert process.wait() == 0, process.output
        until(lambda: coordinator.status(TEAM)["state"] == "finished", coordinator.outputs)
        results = json.loads((coordinator.home.team_folder(1) / "results.json").read_text())
        return results | {"curves": team_curves(coordinator.home, 1)}


def row_of(name: str, results: dict[str, Any], method: str) -> list[str]:
    data = results["data"]
    scores = [
        f"{results['methods'][label]['metrics'][metric]['pooled']:.3f}"
        for metric in ("log_loss", "accuracy")
        for label in (method, "local")
    ]
    return [name, str(len(data["clients"])), f"{data['n_train']:,}", str(results["run"]["rounds"]), *scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the order in which patients come")
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is not deleted")
    options = parser.parse_args()
    federations.PATIENCE = 3600
    patients = pd.read_csv(DATA_DIR / "stroke-trial" / "outcome.csv.xz").sample(frac=1, random_state=options.seed)
    port = federations.free_port()
    half = ["--warm", "--rounds", options.rounds // 2]
    trainings = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)) / "team"
        folder.mkdir(parents=True)
        with closing(Consortium(folder, patients, {}, port)) as team:
            task = ["--target", "dead_or_dependent", "--method", options.method, "--rounds", options.rounds]
            team.coordinator.team("create", TEAM, *task, "--patience", 600)
            trainings["Month 1, cold"] = team.train(0)
        say("Month 1 is done.")
        copy = shutil.copytree(folder, folder.with_name("copy"), ignore=shutil.ignore_patterns("*.log"))
        with closing(Consortium(copy, patients, dict(team.commands), port)) as control:
            control.coordinator.team("retrain", TEAM, "--seed", 0)  # the seed of a warm start, for the same split
            trainings["Month 2, cold"] = control.train(1)
        say("Month 2 from scratch is done.")
        for log in folder.glob("*.log"):
            log.rename(log.with_suffix(".month-1"))
        with closing(Consortium(folder, patients, team.commands, port)) as team:
            team.coordinator.team("retrain", TEAM, *half)
            trainings["Month 2, warm"] = team.train(1, kills=True)
            say("Month 2 is done.")
            assert team.coordinator.run("leave", "members/AUSL")[0] == 0
            team.coordinator.team("retrain", TEAM, *half)
            trainings["Month 3, warm"] = team.train(2, kills=True)
            print(team.coordinator.team("compare", TEAM))
            print(team.coordinator.run("trainings", "members/NETH")[1])
            invitations = [
                entry for entry in team.coordinator.home.audit_log() if entry["action"].startswith("invited")
            ]

    method = options.method
    print(machine())
    header = ["Training", "Members", "Training rows", "Rounds", "Test log loss", "alone", "Test accuracy", "alone"]
    print_table(header, [row_of(name, results, method) for name, results in trainings.items()])
    cold, warm = (trainings[f"Month 2, {start}"]["curves"][method] for start in ("cold", "warm"))
    best = min(cold, key=lambda point: point["val_loss"])
    reached = next((point["round"] for point in warm if point["val_loss"] <= best["val_loss"]), None)
    print(f"\nMonth 2: the cold start's lowest validation loss is {best['val_loss']:.4f}, in round {best['round']}.")
    print(f"The warm start {'does not reach it' if reached is None else f'reaches it in round {reached}'}.")
    for start, curve in (("cold", cold), ("warm", warm)):
        print(f"{start}: {' '.join(format(point['val_loss'], '.4f') for point in curve)}")
    print(f"Invitations: {len(invitations)}, for {len(team.commands)} countries.")


if __name__ == "__main__":
    main()
