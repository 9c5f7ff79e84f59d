"""Counts of visits at three clinics, for the task in examples/own_task.py."""

from pathlib import Path

import numpy as np
import pandas as pd

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_task.py"
POISSON = f"{EXAMPLE}:Poisson"
CLINICS = {"bern": 1.0, "graz": 3.0, "oslo": 0.4}


def visits(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    clinic = np.repeat(list(CLINICS), rows)
    age, dose = rng.normal(size=(2, len(clinic))).round(3)
    rate = 4 * np.repeat(list(CLINICS.values()), rows) * np.exp(0.5 * age - 0.3 * dose)
    part = np.where(np.arange(len(clinic)) % 4 == 0, "test", "train")
    return pd.DataFrame({"clinic": clinic, "age": age, "dose": dose, "visits": rng.poisson(rate), "part": part})
