"""Made-up patients with Weibull times to an event, whose baseline differs by clinic."""

import numpy as np
import pandas as pd

CLINICS = {"bern": (1.0, 900), "graz": (0.7, 400), "linz": (1.4, 1500)}  # the shape and scale of each one's times
OPTIONS = {"client": "clinic", "target": "days", "event": "died"}


def patients(rows=600, seed=0):
    random = np.random.default_rng(seed)
    clinic = random.choice(list(CLINICS), rows)
    shape, scale = np.array([CLINICS[name] for name in clinic]).T
    age = random.normal(60, 10, rows).round(1)
    marker = random.normal(0, 1, rows).round(3)
    smokes = random.random(rows) < 0.4
    risk = 0.06 * (age - 60) - 0.5 * marker + 0.7 * smokes
    event_time = scale * (random.exponential(size=rows) / np.exp(risk)) ** (1 / shape)
    last_seen = random.uniform(200, 1600, rows)
    days = np.minimum(event_time, last_seen).round(4)
    died = (event_time <= last_seen).astype(int)
    return pd.DataFrame(
        {"clinic": clinic, "age": age, "marker": marker, "smokes": 1 * smokes, "days": days, "died": died}
    )
