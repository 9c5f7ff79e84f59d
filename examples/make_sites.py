"""Writes made-up hospital visits for the tutorial.

    python examples/make_sites.py [FOLDER]

FOLDER (by default `sites`) gets a file for each of eight hospitals. Beside it, `visits.csv` has all of them in one
table, and `new-visits.csv` has later visits without their outcome. A file that exists is left as it is.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

# Each hospital's number of visits, and its patients' usual age.
HOSPITALS = {
    "basel": (150, 55),
    "bern": (160, 70),
    "chur": (90, 74),
    "lausanne": (140, 50),
    "lucerne": (110, 66),
    "lugano": (100, 78),
    "sion": (80, 45),
    "zurich": (200, 62),
}
random = np.random.default_rng(0)
effects = random.normal(size=30)


def make_visits(hospital: str, rows: int, usual_age: int) -> pd.DataFrame:
    labs = random.normal(size=(rows, len(effects))).round(2)
    visits = pd.DataFrame(labs, columns=[f"lab{number + 1}" for number in range(len(effects))])
    visits.insert(0, "hospital", hospital)
    visits["age"] = random.normal(usual_age, 12, rows).round()
    visits["ward"] = random.choice(["heart", "lung", "skin"], rows)
    # Age counts relative to the hospital's usual patient, so no one model fits all hospitals.
    risk = labs @ effects + (visits.age - usual_age) / 8 + (visits.ward == "lung") + random.normal(size=rows)
    visits["readmitted"] = np.where(risk > 0.5, "yes", "no")
    return visits


def write(table: pd.DataFrame, path: Path) -> None:
    if path.exists():
        print(f"{path} exists already")
    else:
        table.to_csv(path, index=False)
        print(path)


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "sites")
folder.mkdir(exist_ok=True)
sites = {name: make_visits(name, rows, age) for name, (rows, age) in HOSPITALS.items()}
later = [make_visits(name, 1, age) for name, (_, age) in HOSPITALS.items()]
for name, visits in sites.items():
    write(visits.drop(columns="hospital"), folder / f"{name}.csv")
write(pd.concat(sites.values()), folder.parent / "visits.csv")
write(pd.concat(later).drop(columns="readmitted"), folder.parent / "new-visits.csv")
