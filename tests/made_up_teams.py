"""A team's survey without a network. All that passes between its sides goes through JSON."""

import numpy as np
import pandas as pd
import pytest

from tailorfed.data.loading import load
from tailorfed.data.options import DataOptions, parse_options
from tailorfed.data.sites import Outline, Profile, Question, SiteData, Survey

SEED = 3


def sent(message):
    return type(message).model_validate_json(message.model_dump_json())


def read_sites(sources, own=None, given=None, **options):
    """`own` has some members' further options."""
    fewest = parse_options(**options).min_cell
    return {
        name: SiteData.read(path, name, parse_options(**options | (own or {}).get(name, {})), SEED, given, None, fewest)
        for name, path in sources.items()
    }


def surveyed(sites, given=None, hidden=True, log=None, **options):
    """`log` is a list, which gets each question with every member's answer."""
    profiles: dict[str, Profile] = {name: sent(site.profile) for name, site in sites.items()}
    survey = Survey(profiles, DataOptions(**options), given)
    while survey.question:
        question: Question = sent(survey.question)
        answers = {name: site.answer(question, hidden=hidden, secret=b"secret") for name, site in sites.items()}
        if log is not None:
            log.append((question, answers))
        survey.receive(sum(answers.values()))
    return survey


def differences(sources, own=None, given=None, **options):
    """By member, for those that have any."""
    sites = read_sites(sources, own, given, **options)
    outline: Outline = sent(surveyed(sites, given, hidden=False, **options).outline())
    return {name: found for name, site in sites.items() if (found := site.differences(outline))}


def join(sources, own=None, given=None, **options):
    sites = read_sites(sources, own, given, **options)
    agreement = surveyed(sites, given, **options).agreement()
    assert {name: found for name, site in sites.items() if (found := site.differences(sent(agreement.outline)))} == {}
    return sites, agreement


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, part in parts for place, leaf in leaves(part, (*path, key)).items()}


def assert_as_simulated(whole, sources, **options):
    expected = load(whole, **options).prepare(SEED)
    sites, agreement = join(sources, **options)
    shared = {"exclude": {"inputs": {"reading"}, "client_column": True}, "mode": "json"}
    assert leaves(agreement.schema.model_dump(**shared)) == {
        place: pytest.approx(leaf, rel=1e-9) if isinstance(leaf, float) else leaf
        for place, leaf in leaves(expected.schema.model_dump(**shared)).items()
    }
    assert set(sites) == set(expected.clients)
    for name, site in sites.items():
        own = site.prepare(agreement.schema)
        assert own.clients == (name,)
        for part in ("train", "val", "test"):
            found, rows = getattr(own, part), getattr(expected, part)
            of_client = rows.of(expected.clients.index(name))
            assert (found.x.dtype, found.y.dtype) == (rows.x.dtype, rows.y.dtype)
            np.testing.assert_allclose(found.x, rows.x[of_client], atol=1e-6)
            np.testing.assert_allclose(found.y, rows.y[of_client], atol=1e-6)
    return sites, agreement


def saved(folder, frames):
    folder.mkdir(exist_ok=True)
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return {name: folder / f"{name}.csv" for name in frames}


def visits(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(50, 10, rows).round(2),
            "ward": rng.choice(["Eye", "Skin", "Lung"], rows),
            "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "y": rng.choice(["no", "yes"], rows),
        }
    )


DICTIONARY = """
[columns.sex]
categories = ["female", "male"]
[columns.age]
range = [18, 110]
[columns.sysbp]
unit = "mmHg"
range = [60, 260]
[columns.stage]
type = "category"
[columns.died]
classes = ["no", "yes"]
"""


def patients(seed, rows=120):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "sex": rng.choice(["female", "male"], rows),
            "age": rng.integers(30, 90, rows),
            "sysbp": rng.normal(132, 18, rows).round(),
            "stage": rng.choice(["I", "II", "III"], rows),
            "died": rng.choice(["no", "yes"], rows, p=[0.7, 0.3]),
        }
    )


def disagreeing():
    b, c = patients(1), patients(2)
    b = b.assign(sex=b.sex.str[0].str.upper(), sysbp=b.sysbp / 7.50062)
    c = c.assign(died=(c.died == "yes").astype(int)).drop(columns="stage")
    return {"a": patients(0), "b": b, "c": c}
