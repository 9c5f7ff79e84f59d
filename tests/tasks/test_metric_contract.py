"""What a user's metric gets from the contract: sums, privacy caps and intervals, also where it can be negative."""

import numpy as np
import pytest
from scipy import stats

from tailorfed import InputError
from tailorfed.data.schema import Schema
from tailorfed.evaluate.people import Sample
from tailorfed.evaluate.statistics.comparison import compare
from tailorfed.evaluate.tallies import capped_tally, check_tally, tally, tally_scores, tally_sensitivity
from tailorfed.tasks import MeanMetric, Task


def surprises(outputs, y):
    return -stats.norm.logpdf(y, outputs[:, 0], 0.1)


SURPRISE = MeanMetric("surprise", "surprise", "the negative log density", surprises, is_signed=True)


class Density(Task):
    metrics = (SURPRISE,)
    loss = naive_outputs = None


SCHEMA = Schema(task=Density(), target="y", input_shape=(1,))
Y = np.random.default_rng(0).normal(0, 0.1, 2000)
OUTPUTS = np.zeros((len(Y), 1))


def test_a_negative_score_adds_up_from_sums():
    total = sum(tally("surprise", OUTPUTS[rows], Y[rows], SCHEMA) for rows in np.split(np.arange(len(Y)), [5, 900]))
    check_tally("surprise", total, SCHEMA)
    score, _ = tally_scores("surprise", total, SCHEMA)
    assert score < 0 and score == pytest.approx(surprises(OUTPUTS, Y).mean())


def test_its_intervals_are_the_t_tests():
    baseline = OUTPUTS + 0.05
    found = compare(SURPRISE, OUTPUTS, baseline, Sample(Y, np.zeros(len(Y), int), 1, np.arange(len(Y))))
    ours, theirs = surprises(OUTPUTS, Y), surprises(baseline, Y)
    gains = found.gains()
    assert np.r_[gains.low, gains.high] == pytest.approx(stats.ttest_rel(theirs, ours).confidence_interval(), abs=1e-4)
    assert np.r_[found.score_intervals()] == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval(), abs=1e-4)


def test_one_row_moves_its_capped_sums_no_further_than_declared():
    wild = capped_tally("surprise", np.array([[1e30]]), Y[:1], SCHEMA)
    assert np.linalg.norm(wild) == pytest.approx(tally_sensitivity("surprise", SCHEMA))


def test_a_loss_that_overflows_leaves_no_score():
    with np.errstate(all="ignore"):
        total = tally("surprise", OUTPUTS[:2], np.array([0, 1e200]), SCHEMA)
    check_tally("surprise", total, SCHEMA)
    assert tally_scores("surprise", total, SCHEMA) == (None, None)


@pytest.mark.parametrize(("of_rows", "message"), [(surprises, "is_signed"), (lambda outputs, y: outputs, "each row")])
def test_a_metric_that_breaks_its_declaration_is_refused(of_rows, message):
    with pytest.raises(InputError, match=message):
        MeanMetric("m", "m", "m", of_rows).score(OUTPUTS, Y)
