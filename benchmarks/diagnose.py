"""How often `tailorfed diagnose` is right, on data whose truth is known. See docs/measurements/diagnosis.md.

python benchmarks/diagnose.py [--only cases,reach,traps,real] [--seeds 2] [--first-seed N] [--data DIR]
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from data_files import DATA_DIR
from output import chosen, machine, print_table, say
from scipy.signal import lfilter

import tailorfed
from tailorfed.diagnosis.diagnosing import Diagnosis

DIFFERENCES = ("nothing", "inputs", "concept", "both")
TIMINGS = list(itertools.product(("sudden", "gradual", "recurring"), (False, True)))
FORMS = {"Tables": {}, "Regression": {"task": "regression"}, "Images": {"form": "images"}}
REACH = [
    *(("inputs", "inputs", strength) for strength in (0.1, 0.2)),
    *(("concept", "concept", strength) for strength in (0.05, 0.1)),
    *(("both", "concept", strength) for strength in (2, 3)),
]
EVERYTHING = ("inputs", "labels", "concept")


def share(count: int, runs: int) -> str:
    return f"{count:,} of {runs:,} ({count / runs:.1%})"


def claims(found: Diagnosis, aspects: tuple[str, ...]) -> bool:
    return any(axis[aspect] for axis in (found.across_clients, found.over_time) if axis for aspect in aspects)


def cases(seeds: int, fresh: Iterator[int], _: Path) -> None:
    """A run is right if all four verdicts on inputs and concept are, and it finds no labels differing for no cause."""
    right, tally = Counter(), Counter()
    for form, across, over in itertools.product(FORMS, DIFFERENCES, DIFFERENCES):
        say(f"{form}: {across} across clients, {over} over time")
        for (pace, staggered), _ in itertools.product(TIMINGS, range(seeds)):
            made = tailorfed.scenario(across, over, pace=pace, staggered=staggered, seed=next(fresh), **FORMS[form])
            found = tailorfed.diagnose(made.load())
            missed = invented = False
            for truth, verdicts in ((across, found.across_clients), (over, found.over_time)):
                present = {aspect: truth in (aspect, "both") for aspect in ("inputs", "concept")}
                missed |= any(there and not verdicts[aspect] for aspect, there in present.items())
                invented |= any(verdicts[aspect] and not there for aspect, there in present.items())
                invented |= truth == "nothing" and verdicts["labels"]
            right[form, across, over] += not (missed or invented)
            tally.update({(form, "missed"): missed, (form, "invented"): invented})
            tally[form, "groups"] += set(map(tuple, found.groups)) == set(made.groups)
    runs = seeds * len(TIMINGS)
    print(f"\nRight, of {runs} runs each, as {' / '.join(FORMS)}. Rows: across clients. Columns: over time.\n")
    cells = [[" / ".join(str(right[f, a, o]) for f in FORMS) for o in DIFFERENCES] for a in DIFFERENCES]
    print_table(["", *DIFFERENCES], [[across, *row] for across, row in zip(DIFFERENCES, cells, strict=True)])
    rows = []
    for form, options in FORMS.items():
        nulls = (tailorfed.scenario(seed=next(fresh), **options).load() for _ in range(40 * seeds))
        alarms = sum(claims(tailorfed.diagnose(data), EVERYTHING) for data in nulls)
        counts = [sum(n for key, n in right.items() if key[0] == form)]
        counts += [tally[form, key] for key in ("missed", "invented", "groups")]
        rows.append([form, *(share(count, 16 * runs) for count in counts), share(alarms, 40 * seeds)])
    print()
    header = ["", "Right", "Missed one", "Claimed one too many", "Exact groups", "Any claim where nothing differs"]
    print_table(header, rows)


def reach(seeds: int, fresh: Iterator[int], _: Path) -> None:
    """How small a difference is still found, and how far inputs can move before they hide a change of concept."""
    rows = []
    for truth, aspect, strength in REACH:
        say(f"{truth} at strength {strength}")
        found = []
        for axis in ("across_clients", "over_time"):
            made = (tailorfed.scenario(**{axis: truth}, strength=strength, seed=next(fresh)) for _ in range(10 * seeds))
            found.append(sum(tailorfed.diagnose(each.load()).findings[axis][aspect] for each in made))
        rows.append([truth, f"{strength:g}", aspect, *(share(count, 10 * seeds) for count in found)])
    print_table(["Differs", "Strength", "Looked for", "Found across clients", "Found over time"], rows)


def dataset(x: np.ndarray, y: np.ndarray, timed: bool = False) -> tailorfed.Dataset:
    """From [clients, rows, ...]."""
    client, moment = np.indices(y.shape).reshape(2, -1)
    arrays = {"x": x.reshape(y.size, -1), "y": y.ravel(), "client": client}
    return tailorfed.load(arrays | {"t": moment}, time="t") if timed else tailorfed.load(arrays)


def curved(x: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of several relations, as numbers or as two classes."""
    a, b, c = np.moveaxis(x[..., :3], -1, 0)
    y = [a * b, np.sin(2 * a) + b * c, np.hypot(a, b), np.abs(a - c) - np.cos(b)][rng.integers(4)] + noise
    return y if rng.random() < 0.5 else y > np.median(y)


def moved(distance: float, timed: bool = False) -> Callable[[np.random.Generator], tailorfed.Dataset]:
    def make(rng: np.random.Generator) -> tailorfed.Dataset:
        x = rng.standard_normal((6, 600, 5)) * np.exp(0.3 * rng.standard_normal((6, 1, 5)))
        x += distance * rng.standard_normal((6, 1, 5))
        x[:, 300:] += timed * distance * rng.standard_normal(5)
        return dataset(x, curved(x, 0.1 * rng.standard_normal((6, 600)), rng), timed)

    return make


def lingering(correlation: float) -> Callable[[np.random.Generator], tailorfed.Dataset]:
    def make(rng: np.random.Generator) -> tailorfed.Dataset:
        shocks = rng.standard_normal((6, 2000, 6)) + rng.integers(2) * rng.standard_normal((2000, 6))
        series = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks, axis=1)[:, 1000:]
        return dataset(series[..., :5], curved(series, 0.5 * series[..., 5], rng), timed=True)

    return make


def reweighted(rng: np.random.Generator) -> tailorfed.Dataset:
    y = np.array([rng.choice(4, 500, p=shares) for shares in rng.dirichlet(np.ones(4), 8)])
    return dataset(rng.standard_normal((4, 6))[y] * 0.7 + rng.standard_normal((8, 500, 6)), y)


def miscalibrated(rng: np.random.Generator) -> tailorfed.Dataset:
    x = rng.standard_normal((6, 600, 5))
    y = curved(x, 0.1 * rng.standard_normal((6, 600)), rng)
    return dataset(x * 2 ** rng.uniform(-0.5, 0.5, (6, 1, 5)) + 0.5 * rng.standard_normal((6, 1, 5)), y)


def alike(clients: int, rows: int, columns: int) -> Callable[[np.random.Generator], tailorfed.Dataset]:
    def make(rng: np.random.Generator) -> tailorfed.Dataset:
        x = rng.standard_t(3, (clients, rows, columns))
        return dataset(x, curved(x, rng.standard_normal((clients, rows)), rng))

    return make


TRAPS = {
    "Curved relation, clients' inputs about 0.5 sd apart": (moved(0.35), ("concept",)),
    "The same, 1.5 sd apart": (moved(1.05), ("concept",)),
    "The same, 3 sd apart": (moved(2.1), ("concept",)),
    "The same, 1.5 sd apart and moving over time": (moved(1.05, timed=True), ("concept",)),
    "Only the classes' shares differ": (reweighted, ("concept",)),
    "Only the instruments' offsets and scales differ": (miscalibrated, ("concept",)),
    "Stationary series of 1,000 rows, autocorrelation 0.8": (lingering(0.8), EVERYTHING),
    "The same, 0.95": (lingering(0.95), EVERYTHING),
    "The same, 0.99": (lingering(0.99), EVERYTHING),
    "1,000 like clients of 5 rows": (alike(1000, 5, 5), EVERYTHING),
    "5 like clients of 100 rows and 500 columns": (alike(5, 100, 500), EVERYTHING),
}


def traps(seeds: int, fresh: Iterator[int], _: Path) -> None:
    """Data that invites a false claim, made without `tailorfed.scenario`."""
    rows = []
    for name, (make, aspects) in TRAPS.items():
        say(name)
        found = (tailorfed.diagnose(make(np.random.default_rng(next(fresh)))) for _ in range(20 * seeds))
        alarms = sum(claims(each, aspects) for each in found)
        rows.append([name, "anything" if aspects == EVERYTHING else "concept", share(alarms, 20 * seeds)])
    print_table(["Data", "False claim of", "Runs"], rows)


def real_tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    """With the columns `client` and `target`."""
    files = sorted((folder / "heart-disease").glob("processed.*"))
    heart = pd.concat(pd.read_csv(file, header=None, na_values="?").assign(client=file.name) for file in files)
    yield "heart-disease", heart.assign(target=heart.pop(13) > 0)
    vowel = pd.read_csv(folder / "vowel/vowel-context.data", header=None).drop(columns=[0, 2])
    yield "vowel", vowel.rename(columns={1: "client", 13: "target"})
    survey = pd.read_csv(folder / "contraception/Contraception.csv").drop(columns=["rownames", "woman"])
    yield "contraception", survey.rename(columns={"district": "client", "use": "target"})
    gusto = pd.read_csv(folder / "gusto/gusto.csv.xz").drop(columns=["grpl", "grps"])
    yield "gusto", gusto.rename(columns={"regl": "client", "day30": "target"})
    voices = pd.read_csv(folder / "parkinsons-telemonitoring/parkinsons_updrs.data")
    voices = voices.drop(columns=["motor_UPDRS", "age", "sex", "test_time"])
    yield "parkinsons-telemonitoring", voices.rename(columns={"subject#": "client", "total_UPDRS": "target"})


def real(seeds: int, fresh: Iterator[int], folder: Path) -> None:
    """As they are, and with the rows dealt to clients and times at random, after which nothing differs."""
    rows = []
    for name, table in real_tables(folder):
        say(name)
        data, started = tailorfed.load(table, client="client", target="target"), time.perf_counter()
        differing = [aspect for aspect, differs in tailorfed.diagnose(data).across_clients.items() if differs]
        seconds, alarms = time.perf_counter() - started, 0
        for _ in range(10 * seeds):
            rng = np.random.default_rng(next(fresh))
            dealt = table.assign(client=rng.permutation(table["client"].to_numpy()), t=rng.permutation(len(table)))
            data = tailorfed.load(dealt, client="client", target="target", time="t")
            alarms += claims(tailorfed.diagnose(data), EVERYTHING)
        rows.append([f"`{name}`", ", ".join(differing), f"{seconds:.1f}", share(alarms, 10 * seeds)])
    print_table(["Table", "Differs across clients", "Seconds", "Any claim once shuffled"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (cases, reach, traps, real)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", help=f"Some of {', '.join(parts)}")
    parser.add_argument("--seeds", type=int, default=2, help="Runs of each case, pace and timing")
    parser.add_argument("--first-seed", type=int, default=2_000_000)
    parser.add_argument("--data", type=Path, default=DATA_DIR)
    options = parser.parse_args()
    print(machine())
    for name in chosen(options.only, list(parts)):
        if name == "real" and not options.data.is_dir():
            raise SystemExit(f"There is no folder {options.data}. Name the public data sets with --data.")
        print()
        parts[name](options.seeds, itertools.count(options.first_seed), options.data)


if __name__ == "__main__":
    main()
