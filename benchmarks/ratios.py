"""The ratios of `explain` on real tables against statsmodels and lifelines, and the coverage of its intervals.

python benchmarks/ratios.py DATA_FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import CoxPHFitter
from scipy.special import expit

import tailorfed
from tailorfed.evaluate.explanation.comparisons import Comparison
from tailorfed.evaluate.explanation.ratios import Cohort, find_ratios
from tailorfed.tasks.effects import Effect, Link, Response

DRAWS = 400
TRUTH = np.array([0.5, -0.3, 0.0, 0.0])


def compare(name: str, table: pd.DataFrame, theirs: pd.Series, errors: pd.Series, **roles: Any) -> None:
    data = tailorfed.load(table, **roles)
    result = tailorfed.run(data, "fedavg", model="linear", rounds=1, baselines=False, quiet=True)
    ours = result.explain().ratios().query("comparison == 'per 1'").set_index("column").dropna(subset="estimate")
    distance = (np.log(ours.estimate) - theirs[ours.index]).abs() / errors[ours.index]
    widths = np.log(ours.high / ours.low) / (2 * 1.96 * errors[ours.index])
    print(
        f"{name}: {len(ours)} of {len(theirs)} columns per 1; at most {distance.max():.3f} standard errors apart "
        f"({distance.idxmax()}); intervals {widths.min():.2f} to {widths.max():.2f} times as wide"
    )


def generalized(table: pd.DataFrame, target: str, client: str, family: Any, **fit: Any) -> tuple[pd.Series, pd.Series]:
    columns = table.drop(columns=[target, client])
    x = columns.join(pd.get_dummies(table[client], prefix=client)).astype(float)
    fitted = sm.GLM(table[target], x, family).fit(**fit)
    return fitted.params[columns.columns], fitted.bse[columns.columns]


def real_tables(folder: Path) -> None:
    columns = ["regl", "day30", "age", "sysbp", "pulse", "weight", "height", "dia", "htn", "sho", "ste"]
    gusto = pd.read_csv(folder / "gusto" / "gusto.csv.xz")[columns]
    compare("gusto", gusto, *generalized(gusto, "day30", "regl", sm.families.Binomial()), client="regl", target="day30")

    columns = ["zper", "site", "mdvis", "xage", "female", "disea", "hlthp", "coins"]
    rand = pd.read_csv(folder / "rand-health" / "visits.csv.xz")[columns].dropna()
    by_person = {"cov_type": "cluster", "cov_kwds": {"groups": rand.zper}}
    fitted = generalized(rand.drop(columns="zper"), "mdvis", "site", sm.families.Poisson(), **by_person)
    compare("rand-health", rand, *fitted, client="site", target="mdvis", task="count", group="zper")

    tcga = pd.read_csv(folder / "tcga-brca" / "patients.csv.xz")
    tcga = tcga[["center", "T", "E", *tcga.filter(regex="age_at|Stage II").columns]]
    cox = CoxPHFitter().fit(tcga, "T", "E", strata="center")
    compare("tcga-brca", tcga, cox.params_, cox.standard_errors_, client="center", target="T", event="E", group="none")


def coverage(link: Link, people: int, visits: int, clients: int) -> float:
    """Returns the share of intervals that cover the truth. A person's further rows are copies of the first."""
    effect = Effect("ratio", "y", link, lambda outputs: outputs[:, 0], lambda y: Response(*y.T))
    person = np.arange(people).repeat(visits)
    comparisons = [Comparison("x", "per 1", unit, (person >= 0,)) for unit in np.eye(len(TRUTH))]
    covered = []
    for seed in range(DRAWS):
        random = np.random.default_rng(seed)
        x = random.normal(size=(people, len(TRUTH)))
        predictor = x @ TRUTH + random.normal(-0.5, 0.5, clients)[np.arange(people) % clients]
        time, end = random.exponential(np.exp(-predictor)), random.exponential(1.5, people)
        y = {
            "logit": [random.random(people) < expit(predictor)],
            "log": [random.poisson(random.gamma(1, 3 * np.exp(predictor)))],
            "hazard": [time < end, np.minimum(time, end)],
        }[link]
        cohort = Cohort(x[person], np.column_stack(y).astype(float)[person], person % clients, person, None)
        terms = find_ratios(effect, cohort, comparisons, 5, None, None).terms
        known = [(term.interval, truth) for term, truth in zip(terms, np.exp(TRUTH), strict=True) if term.interval]
        covered += [low <= truth <= high for (low, high), truth in known]
    return float(np.mean(covered))


if __name__ == "__main__":
    real_tables(Path(sys.argv[1]))
    for shape in ((80, 1, 1), (80, 5, 1), (600, 1, 60)):
        found = ", ".join(f"{link} {coverage(link, *shape):.1%}" for link in ("logit", "log", "hazard"))
        print(f"{shape[0]} people with {shape[1]} rows each at {shape[2]} clients: {found}")
