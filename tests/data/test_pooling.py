"""The exact survey, less the rounded one before it, must not show a few people."""

import numpy as np
import pandas as pd
import pytest
from made_up_teams import assert_as_simulated, read_sites, saved, surveyed

from tailorfed.data.survey.questions import Losses, Question

OPTIONS = {"target": "y", "val_share": 0, "test_share": 0}


def patients(seed, rows):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "lab": rng.normal(5, 1, rows).round(2),
            "flag": 0,
            "ward": np.resize(["eye", "skin"], rows),
            "y": np.resize(["flu", "gout", "none"], rows),
        }
    )


def totals(folder, frames, hidden=True):
    """Each part that was asked, with what the coordinator gets for it."""
    surveyed(read_sites(saved(folder, frames), **OPTIONS), hidden=hidden, log=(log := []), **OPTIONS)
    return [
        (part, total.tolist())
        for question, answers in log
        for part, total in zip(
            question.parts,
            np.split(sum(answers.values()), np.cumsum([part.size for part in question.parts])[:-1]),
            strict=True,
        )
        if part.ask not in ("losses", "sizes")
    ]


@pytest.mark.parametrize(("large", "tiny"), [(2, [1]), (2, [4]), (2, [2, 2]), (9, [1])], ids=str)
def test_a_few_people_at_tiny_members_show_in_no_total(tmp_path, large, tiny):
    frames = {f"m{seed}": patients(seed, rows) for seed, rows in enumerate([30] * large + tiny)}
    frames = {name: frame.drop(columns="flag") for name, frame in frames.items()}
    assert totals(tmp_path, frames) == totals(tmp_path, frames, hidden=False)


def test_one_person_stands_out_in_no_total_of_a_large_team(tmp_path):
    frames = {f"m{seed}": patients(seed, 30) for seed in range(10)}
    frames["m3"].loc[0] = [900.0, 1, "psychiatry", "leprosy"]
    frames["m4"].loc[0, "lab"] = np.nan
    found = totals(tmp_path, frames)
    counts = [count for part, total in found if part.ask in ("presence", "ranges", "hashes") for count in total]
    assert min(filter(None, counts)) >= 5
    varying = [[one for one in own if one[0].column != "flag"] for own in (found, totals(tmp_path, frames, False))]
    assert varying[0] == varying[1]


def test_what_is_spread_over_many_members_is_kept(tmp_path):
    frames = {f"m{seed}": patients(seed, 30) for seed in range(10)}
    for frame in list(frames.values())[:5]:
        frame.loc[0] = [np.nan, 1, "lung", "mumps"]
    schema = assert_as_simulated(tmp_path, saved(tmp_path, frames), **OPTIONS)[1].schema
    assert {"lab (missing)", "flag", "ward=lung"} <= set(schema.inputs.feature_names) and "mumps" in schema.classes


def test_the_coordinator_learns_whether_enough_would_be_lost_and_not_how_many(tmp_path):
    question = Question(step=0, members=2, parts=(Losses(column="lab", kind="number", fewest=5),))

    def under_many_secrets(*rows):
        frames = {f"m{seed}": patients(seed, own) for seed, own in enumerate(rows)}
        sites = read_sites(saved(tmp_path, frames), **OPTIONS).values()
        assert not any(site.answer(question, hidden=False, secret=b"0").any() for site in sites)
        secrets = (bytes([key]) for key in range(40))
        return np.array([sum(site.answer(question, hidden=True, secret=own)[0] for site in sites) for own in secrets])

    nobody, four, five = under_many_secrets(30, 30), under_many_secrets(30, 4), under_many_secrets(1, 4)
    assert nobody.max() < 0 and four.max() < 0 < five.min()
    assert 0.3 < (nobody[:, None] < four).mean() < 0.7
