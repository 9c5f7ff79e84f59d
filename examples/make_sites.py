"""Writes made-up hospital visits, a file for each of three sites, to try a team with.

python examples/make_sites.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "sites")
folder.mkdir(exist_ok=True)
chance = np.random.default_rng(0)
effects = chance.normal(size=12)
for site, rows, usual_age in (("basel", 150, 55), ("bern", 200, 70), ("zurich", 900, 62)):
    labs = chance.normal(size=(rows, len(effects))).round(2)
    visits = pd.DataFrame(labs, columns=[f"lab{number + 1}" for number in range(len(effects))])
    visits["age"] = chance.normal(usual_age, 12, rows).round()
    visits["ward"] = chance.choice(["heart", "lung", "skin"], rows)
    risk = labs @ effects + (visits.age - usual_age) / 12 + (visits.ward == "lung") + chance.normal(size=rows)
    visits["readmitted"] = np.where(risk > 0.5, "yes", "no")
    visits.to_csv(folder / f"{site}.csv", index=False)
    print(folder / f"{site}.csv")
