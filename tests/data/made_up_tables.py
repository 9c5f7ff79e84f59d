"""Tables with a known person and date, and tables that only seem to have them. Column names tell nothing."""

import numpy as np
import pandas as pd


def _finish(random, columns, shuffled):
    table = pd.DataFrame(columns)
    table["noise"] = random.normal(size=len(table)).round(3)
    if "y" not in table:
        table["y"] = random.integers(2, size=len(table))
    return table.sample(frac=1, random_state=0).reset_index(drop=True) if shuffled else table


def _ids(random, form, site, people):
    number = np.arange(people)
    return {
        "code": np.array([f"K{own}-{at:04d}" for own, at in zip(site, number, strict=True)]),
        "serial": 1 + number,
        "restarting": 1 + number - np.searchsorted(site, site),
        "long": random.choice(9_000_000, people, replace=False) + 1_000_000,
        "vast": 10**18 + number,
        "hash": np.array([f"{value:x}" for value in random.integers(2**60, size=people)]),
        "words": np.array(["".join(random.choice(list("abcdefghijklmnop"), 7)) for _ in number]),
    }[form]


ID_FORMS = ("code", "serial", "restarting", "long", "vast", "hash", "words")
TRAITS = ("sex", "sex age", "age height", "born", "ageing", "baselines")


def visits(random, *, form="code", traits="sex age", each=(1, 8), people=120, sites=3, shuffled=False):
    """`k` is the person."""
    site = np.sort(np.arange(people) % sites)
    who = np.repeat(np.arange(people), random.integers(each[0], each[1] + 1, people))
    turn = np.arange(len(who)) - np.searchsorted(who, who)
    columns = {"site": site[who], "k": _ids(random, form, site, people)[who]}
    known = {
        "sex": lambda: random.choice(["w", "m"], people)[who],
        "age": lambda: random.integers(20, 85, people)[who],
        "height": lambda: random.normal(170, 9, people).round()[who],
        "born": lambda: (np.datetime64("1935-01-01") + random.integers(22_000, size=people))[who],
        "ageing": lambda: (random.uniform(20, 85, people)[who] + 0.3 * np.minimum(turn, 8)).round(1),
    }
    for place, trait in enumerate(traits.split()):
        if trait == "baselines":
            for number in range(4):
                columns[f"b{number}"] = (random.normal(size=people)[who] + random.normal(0, 0.25, len(who))).round(2)
        else:
            columns[f"t{place}"] = known[trait]()
    columns["pulse"] = random.normal(75, 10, len(who)).round()
    return _finish(random, columns, shuffled)


PREDICTORS = ("bare", "nested", "category", "catalogue", "label", "twins", "postcode", "day", "trial", "regions")


def predictor(random, kind, *, values=60, rows=1800, sites=3, numeric=False, skewed=False, shuffled=True):
    """`k` has many values, and is no person."""
    site = np.sort(np.arange(rows) % sites)
    shares = 1 / np.arange(1, values + 1) if skewed else np.ones(values)
    k = random.choice(values, rows, p=random.permutation(shares) / shares.sum())
    k = k[np.lexsort((k, site))]
    if kind in ("nested", "regions"):
        k = k + site * values
    if kind == "trial":
        k = np.arange(rows) // (rows // sites // values) % values
    many = values * sites
    more = {
        "category": lambda: {"c": random.choice(list("abcdef"), many)[k]},
        "regions": lambda: {"c": random.integers(8, size=many)[k]},
        "catalogue": lambda: {"c": random.choice(list("abcdef"), many)[k], "p": random.gamma(2, 9, many).round(2)[k]},
        "label": lambda: {"c": np.array([f"{value:x}z" for value in random.integers(2**40, size=many)])[k]},
        "twins": lambda: {"c": k // 10, "d": k > values / 2, "e": (k - values / 2) ** 2, "f": (k / 2.54).round(1)},
        "postcode": lambda: {"c": random.permutation(many)[k // 6].astype(str).astype(object) + "x"},
        "day": lambda: {"c": k % 7, "d": k % 7 > 4, "e": k // 30},
        "trial": lambda: {"c": np.arange(rows) % (rows // sites // values)},
    }.get(kind, dict)()
    is_number = numeric or kind in ("twins", "day")
    columns = {"site": site, "k": 1 + k if is_number else np.array([f"Q{own:03d}" for own in k]), **more}
    columns["y"] = (random.normal(size=many)[k] + random.normal(0, 0.4, rows)).round(2)
    columns["count"] = random.poisson(20, rows)
    return _finish(random, columns, shuffled)
