"""Real teams on loopback: a round's overhead, a large model, and layers on a real edge.

    python benchmarks/network.py [--only overhead,large,edge]

Every coordinator, member and edge is the `tailorfed` command in a process of its own. Memory is read on Linux only.
The overhead is that of --no-secure-sum. hidden_sums.py measures what secure sums add.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from output import chosen, machine, print_table, say
from process import cpu_seconds, memory_mb, start_afresh

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

import federations
from federations import Coordinator

import tailorfed
from tailorfed.experiment.planning.client_models import build_for
from tailorfed.models.offloading.cuts import find_cuts

Row = tuple[str, str]
OPEN = "--no-secure-sum"
federations.PATIENCE = 1800


@contextmanager
def team_of(
    members: int, rows: int = 230, inputs: int = 20, forked: bool = True
) -> Iterator[tuple[Coordinator, dict[str, Path]]]:
    """A coordinator, and for each member a file of made-up rows. A `forked` one seems smaller than it is."""
    chance = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        files = {f"site{number}": Path(folder) / f"site{number}.npz" for number in range(members)}
        for path in files.values():
            x = chance.normal(size=(rows, inputs)).astype(np.float32)
            np.savez(path, x=x, y=(x[:, 0] + chance.normal(size=rows) > 0).astype(np.int64))
        coordinator = Coordinator(Path(folder), prelude=None if forked else start_afresh)
        try:
            yield coordinator, files
        finally:
            coordinator.close()


def pooled(files: dict[str, Path]) -> tailorfed.Dataset:
    return tailorfed.load({name: (own["x"], own["y"]) for name, path in files.items() if (own := np.load(path))})


def round_seconds(coordinator: Coordinator, team: str) -> list[float]:
    """The first rounds compile, and the last only scores."""
    return np.diff([step["time"] for step in coordinator.steps(team)])[1:-1].tolist()


def overhead() -> list[Row]:
    """The simulator runs all four members' work one after another, which is the most that computing can account for."""
    rounds, real, simulated = 300, [], []
    with team_of(4) as (coordinator, files):
        coordinator.executor = "auto"
        for repeat in range(3):
            coordinator.train(f"t{repeat}", files, "--method", "fedavg", "--rounds", rounds, OPEN)
            real.append(1000 * statistics.mean(round_seconds(coordinator, f"t{repeat}")))
            methods = tailorfed.run(pooled(files), "fedavg", rounds=rounds, quiet=True).results["methods"]
            simulated.append(1000 * sum(entry["seconds"] for entry in methods.values()) / rounds)
            say(f"A round took {real[-1]:.1f} ms, and {simulated[-1]:.1f} ms in the simulator.")
    whole, computing = statistics.median(real), statistics.median(simulated)
    return [
        ("A round of fedavg and local with scoring, 4 members", f"{whole:.1f} ms"),
        ("The same in the simulator", f"{computing:.1f} ms"),
        ("Overhead", f"{whole - computing:.1f} ms"),
    ]


def large(count: int = 2) -> list[Row]:
    """The first case has a tiny model, and shows what the coordinator needs for itself."""
    rows = []
    for model, hiding in [("mlp:4", []), ("mlp:7100,7100", []), ("mlp:7100,7100", [OPEN])]:
        with team_of(count, rows=24, forked=False) as (coordinator, files):
            options = ["--method", "fedavg", "--no-baselines", "--model", model, "--rounds", 2, "--steps", 1]
            results = coordinator.train("t", files, *options, "--quorum", 1, "--patience", 600, *hiding)
            size = sum(tensor.nbytes for tensor in results["site0"].model("site0").state_dict().values())
            pid = coordinator.server.pid
            case = f"A {size / 1e6:.0f} MB model, {count} members, 2 rounds, {'open' if hiding else 'secure sums'}"
            rows.append((case, f"{memory_mb(pid):,.0f} MB peak; {cpu_seconds(pid):.0f} s of CPU"))
            say(": ".join(rows[-1]))
    return rows


def edge() -> list[Row]:
    model, training = "mlp:32,16", {"rounds": 3, "optimizer": "adam", "clip": 1.0}
    with team_of(2) as (coordinator, files):
        data = pooled(files)
        cuts = ["none", *find_cuts(build_for(model, data.prepare(0).schema, seed=0, head=())).possible, "everything"]
        options = [part for name, value in training.items() for part in (f"--{name}", value)]
        options += ["--method", "perfit", "--set", "perfit.edges=1", "--set", f"perfit.offload={','.join(cuts)}"]
        coordinator.team("create", "t", "--model", model, *options)
        coordinator.edge("t", "east")
        through = dict.fromkeys(files, "east")
        joined = coordinator.join_all("t", files, "--allow-samples", edges=through)
        coordinator.team("start", "t")
        results = coordinator.finish("t", joined)
        unsplit = tailorfed.run(
            data, tailorfed.methods.PerFit(edges=1), model=model, executor="reference", quiet=True, **training
        )

        def gap(cut: str) -> float:
            pairs = [
                (own.model(name, f"perfit[offload={cut}]"), unsplit.model(name, "perfit"))
                for name, own in results.items()
            ]
            tensors = (zip(*(side.state_dict().values() for side in pair), strict=True) for pair in pairs)
            return max(float((ours - theirs).abs().max()) for both in tensors for ours, theirs in both)

        return [
            (f"Offloading {cut} to a real edge: largest gap to the unsplit simulation", f"{gap(cut):.1g}")
            for cut in cuts
        ]


def main() -> None:
    cases = {"overhead": overhead, "large": large, "edge": edge}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", help=f"some of {','.join(cases)}")
    rows = []
    for name in chosen(parser.parse_args().only, list(cases)):
        rows += (found := cases[name]())
        say("\n".join(map(": ".join, found)))
    print(machine(), end="\n\n")
    print_table(["Case", "Measured"], rows)


if __name__ == "__main__":
    main()
