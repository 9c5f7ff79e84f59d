"""The scales of columns under row-level privacy."""

import numpy as np
import pandas as pd
import pytest

import tailorfed
from tailorfed.data.survey.answers import Respondent
from tailorfed.data.survey.cohort import Cohort, Policy
from tailorfed.data.survey.number_answers import NumberAnswers
from tailorfed.data.survey.questions import NOISY_SHARES, Angles, Question, Ranges
from tailorfed.errors import InputError
from tailorfed.experiment.planning.private_survey import survey_noise_of
from tailorfed.experiment.settings.settings import parse_settings


def noise(epsilon, seed=0):
    return survey_noise_of(parse_settings({"dp_epsilon": epsilon, "dp_level": "row"}), seed)


def answer(values, question, select=lambda *_: None):
    policy = Policy(3, 5, select=select)
    answers = NumberAnswers(values, Cohort.of(np.zeros(len(values), int), None, policy))
    return Respondent(policy, lambda *_: answers).answer(question)


def load(columns, y=None):
    frame, random = pd.DataFrame(columns), np.random.default_rng(1)
    y = random.integers(0, 2, len(frame)) if y is None else y
    return tailorfed.load(frame.assign(site=np.arange(len(frame)) % 4, y=y), client="site", target="y", time="none")


@pytest.mark.parametrize("added", [0, 3.0, -1e300, 1e300, np.nan])
@pytest.mark.parametrize("part", [Ranges(), Angles(center=1, radius=1e-9), Angles(center=1, radius=2, knee=1e-50)])
def test_one_row_moves_an_answer_by_no_more_than_its_sensitivity(part, added):
    values, question = np.random.default_rng(0).normal(size=50), Question(step=0, members=3, parts=(part,))
    moved = np.linalg.norm(answer(np.append(values, added), question) - answer(values, question))
    assert moved == pytest.approx(0 if np.isnan(added) else question.sensitivity, abs=1e-8)
    assert sum(NOISY_SHARES) == pytest.approx(1)


def test_angles_are_not_told_without_noise():
    with pytest.raises(InputError, match="asks for angles"):
        answer(np.arange(50.0), Question(step=0, members=3, parts=(Angles(center=1, radius=1),)), select=None)


def test_a_small_table_at_epsilon_1_has_most_inputs_near_zero_and_with_a_spread():
    random = np.random.default_rng(0)
    columns = {f"flag {n}": (random.random(900) < 0.6) * 1.0 for n in range(4)}
    columns |= {f"grade {n}": random.integers(1, 5, 900) * 1.0 for n in range(4)}
    columns |= {f"age {n}": random.normal(55, 10, 900) for n in range(4)}
    data = load(columns)
    x = np.hstack([data.prepare(0, noise=noise(1, seed)).train.x[:, ::2] for seed in range(5)])
    assert np.mean((np.abs(x.mean(axis=0)) < 0.7) & (x.std(axis=0) > 0.2)) > 0.9


def test_with_many_rows_any_size_of_number_date_and_target_gets_about_its_exact_scale():
    random, rows = np.random.default_rng(0), 20_000
    shapes = {"tiny": (3e-6, 1e-6), "signed": (0, 40), "negative": (-900, 100), "huge": (5e9, 1e9), "narrow": (37, 1)}
    columns = {name: random.normal(*shape, rows) for name, shape in shapes.items()}
    columns["skewed"] = random.lognormal(5, 2, rows)
    data = load(columns, y=random.normal(3000, 500, rows)).prepare(0, noise=noise(8))
    np.testing.assert_allclose(data.train.x[:, ::2].mean(axis=0), 0, atol=0.25)
    np.testing.assert_allclose(data.train.x[:, ::2].std(axis=0), 1, atol=0.25)
    assert (data.schema.target_mean, data.schema.target_scale) == pytest.approx((3000, 500), rel=0.1)
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 1000, rows), "D")
    (born,) = load({"born": days}).prepare(0, noise=noise(8)).schema.inputs.columns
    assert (born.trend.center, born.trend.scale) == pytest.approx((18_628 + 500, 1000 / 12**0.5), abs=60)
