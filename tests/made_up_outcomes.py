"""A table with an outcome of every kind, and ways to load it for each."""

import numpy as np
import pandas as pd

INPUTS = ["age", "dose", "ward"]
KINDS = {
    "count": {"target": "calls", "exposure": "years"},
    "amount": {"target": "cost", "task": "amount"},
    "weights": {"target": "died", "weight": "w", "class_weight": "balanced"},
    "weighted numbers": {"target": "cost", "weight": "w"},
    "several": {"target": ["died", "grade", "score"]},
    "several with weights": {"target": ["died", "cost"], "weight": "w"},
}


def outcomes(rows=120, clinics=("bern", "graz", "oslo"), seed=0):
    random = np.random.default_rng(seed)
    count = rows * len(clinics)
    table = pd.DataFrame({"clinic": np.repeat(clinics, rows), "age": random.normal(60, 10, count).round(1)})
    table["dose"] = random.normal(5, 1, count).round(2)
    table["ward"] = random.choice(["east", "west"], count)
    risk = (table.age - 60) / 20 - (table.dose - 5) / 3 + 0.3 * (table.ward == "east")
    table["years"] = random.uniform(0.2, 4, count).round(2)
    table["calls"] = random.poisson(table.years * np.exp(risk))
    table["bill"] = (random.gamma(2, 250 * np.exp(risk)) + 0.01).round(2)
    table["cost"] = table.bill * (random.random(count) < 0.8)
    table["died"] = np.where(random.logistic(size=count) < 2 * risk - 1, "yes", "no")
    table["grade"] = pd.Series(np.digitize(risk + random.normal(0, 0.4, count), [-0.3, 0.5]) + 1, dtype="Int64")
    table["grade"] = table.grade.mask(random.random(count) < 0.3)
    table["score"] = (20 + 4 * risk + random.normal(size=count)).round(2).mask(random.random(count) < 0.2)
    table["w"] = (100 * random.lognormal(0, 0.7, count) * np.where(table.died == "yes", 0.5, 1)).round(1)
    table["part"] = np.where(random.random(count) < 0.3, "test", "train")
    return table


def only_for(table, options, *more):
    """Returns the table with the inputs, and the columns that the options name."""
    named = [options.get(role) for role in ("exposure", "weight")]
    targets = np.atleast_1d(options["target"]).tolist()
    return table[[name for name in table if name in ("clinic", *INPUTS, *targets, *named, *more)]]
