import numpy as np
import pytest
from evaluate.examples import METRICS
from scipy import stats

from tailorfed.data.schema import Schema
from tailorfed.evaluate.metrics import pooled
from tailorfed.evaluate.people import PERIODS, Sample
from tailorfed.evaluate.statistics.comparison import compare
from tailorfed.tasks import CLASSIFICATION
from tailorfed.tasks.class_metrics import IMAGINARY_PLACEMENT


def schema_of(classes):
    task = "classification" if classes else "regression"
    return Schema(task=task, target="t", input_shape=(1,), classes=tuple("abcde"[:classes]), target_scale=3)


def two_models(classes, noise, rows, rng):
    """A good model, one that differs from it by `noise`, and the truth."""
    signal = 1.5 * rng.normal(size=(rows, classes or 1))
    y = (signal + rng.gumbel(size=signal.shape)).argmax(1) if classes else signal[:, 0] + rng.normal(size=rows)
    good = signal + 0.3 * rng.normal(size=signal.shape)
    return good, good + noise * rng.normal(size=signal.shape), y


def paired_gains(metric, ours, theirs, y, schema, groups, count):
    return compare(METRICS[metric], ours, theirs, Sample(y, groups, count, np.arange(len(y)))).gains(
        schema.task.unit(schema)
    )


def one_client(metric, ours, theirs, y, classes):
    return paired_gains(metric, ours, theirs, y, schema_of(classes), np.zeros(len(y), int), 1)


def from_counts(only_ours, only_theirs, both):
    hits = np.repeat([[1, 0], [0, 1], [1, 1]], [only_ours, only_theirs, both], axis=0)
    return one_client("accuracy", np.eye(2)[hits[:, 0]], np.eye(2)[hits[:, 1]], np.ones(len(hits), int), 2)


CASES = [(name, c) for name, m in METRICS.items() for c in ((2, 5) if m in CLASSIFICATION.metrics else (0,))]


@pytest.mark.parametrize("noise", [0.3, 1.5])
@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_intervals_cover_the_true_gain(metric, classes, noise):
    rng, schema = np.random.default_rng(0), schema_of(classes)
    ours, theirs, y = two_models(classes, noise, 20_000, rng)
    truth = METRICS[metric].sign * (pooled(metric, ours, y, schema) - pooled(metric, theirs, y, schema))
    for size, clients in [(5, 400), (15, 600), (60, 400)]:
        rows = rng.integers(len(y), size=size * clients)
        groups = np.repeat(np.arange(clients), size)
        gains = paired_gains(metric, ours[rows], theirs[rows], y[rows], schema, groups, clients)
        judged = np.isfinite(gains.low)
        assert judged.mean() > 0.9
        assert np.mean((gains.low <= truth)[judged] & (truth <= gains.high)[judged]) > 0.915, size


@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_intervals_of_many_rows_are_as_wide_as_the_sampling_error(metric, classes):
    size, clients = 300, 150
    ours, theirs, y = two_models(classes, 1.5, size * clients, np.random.default_rng(1))
    gains = paired_gains(metric, ours, theirs, y, schema_of(classes), np.repeat(np.arange(clients), size), clients)
    assert np.mean(gains.high - gains.low) == pytest.approx(2 * 1.96 * gains.gain.std(), rel=0.2)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "auc"])
def test_agreeing_on_a_few_rows_proves_nothing(metric):
    y = np.arange(6) % 2
    gains = one_client(metric, np.eye(2)[y], np.eye(2)[y], y, 2)
    assert (gains.gain[0], gains.verdicts[0]) == (0, "within_noise")
    assert gains.low[0] < -0.3 and gains.high[0] > 0.3


def test_three_rows_are_not_judged():
    gains = from_counts(3, 0, 0)
    assert (gains.gain[0], gains.verdicts[0]) == (1, "too_few_rows")
    assert np.isnan(gains.low[0])


@pytest.mark.parametrize(("ours", "theirs"), [(4, 0), (6, 0), (0, 6), (12, 6), (20, 6), (3, 15)])
def test_accuracy_verdicts_agree_with_the_exact_sign_test(ours, theirs):
    clear = stats.binomtest(ours, ours + theirs).pvalue < 0.05
    expected = "within_noise" if not clear else "better" if ours > theirs else "worse"
    assert from_counts(ours, theirs, 80).verdicts[0] == expected


def test_mae_approaches_the_paired_t_interval():
    ours, theirs, y = two_models(0, 1, 2000, np.random.default_rng(2))
    expected = stats.ttest_rel(3 * abs(theirs[:, 0] - y), 3 * abs(ours[:, 0] - y)).confidence_interval()
    gains = one_client("mae", ours, theirs, y, 0)
    assert (gains.low[0], gains.high[0]) == pytest.approx(tuple(expected), abs=2e-4)


def test_auc_has_delongs_variance_computed_over_all_pairs():
    ours, theirs, y = two_models(2, 1, 70, np.random.default_rng(3))
    ours, theirs = ours.round(), theirs.round()

    def wins(outputs):
        scores = outputs[:, 1] - outputs[:, 0]
        return (np.sign(scores[y == 1][:, None] - scores[y == 0]) + 1) / 2

    change = wins(ours) - wins(theirs)
    sides = change.mean(0), change.mean(1)
    variance = sum(side.var(ddof=1) / len(side) + 2 * (IMAGINARY_PLACEMENT / len(side)) ** 2 for side in sides)
    gains = one_client("auc", ours, theirs, y, 2)
    assert (gains.low[0], gains.high[0]) == pytest.approx(stats.t.interval(0.95, 69, change.mean(), variance**0.5))


@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_intervals_of_the_score_itself_cover_it(metric, classes):
    rng, schema = np.random.default_rng(4), schema_of(classes)
    ours, theirs, y = two_models(classes, 1, 100 * 300, rng)
    sample = Sample(y, np.repeat(np.arange(300), 100), 300, np.arange(len(y)))
    low, high = compare(METRICS[metric], ours, theirs, sample).score_intervals(schema.task.unit(schema))
    truth = pooled(metric, ours, y, schema)
    assert 0.9 < np.mean((low <= truth) & (truth <= high)) < 0.995


@pytest.mark.parametrize("metric", ["accuracy", "auc", "brier", "rmse"])
def test_a_persons_further_rows_do_not_narrow_an_interval(metric):
    classes = 2 * (metric != "rmse")
    ours, theirs, y = two_models(classes, 1, 80, np.random.default_rng(5))

    def widths(rows, people):
        found = compare(METRICS[metric], ours[rows], theirs[rows], Sample(y[rows], 0 * rows, 1, people))
        return np.ravel([found.gains().high - found.gains().low, np.subtract(*found.score_intervals()[::-1])])

    once, visits = np.arange(80), np.repeat(np.arange(80), 9)
    assert widths(visits, visits) == pytest.approx(widths(once, once), rel=0.03)
    assert (widths(visits, np.arange(720)) < 0.4 * widths(once, once)).all()


def test_intervals_in_time_allow_for_spells_of_large_errors():
    rng, clients, size = np.random.default_rng(6), 300, 400
    y = np.repeat(rng.normal(size=clients * size // 20), 20) + 0.3 * rng.normal(size=clients * size)
    ours, groups, truth = np.zeros((len(y), 1)), np.repeat(np.arange(clients), size), np.sqrt(1.09)

    def coverage(periods):
        sample = Sample(y, groups, clients, np.arange(len(y)), periods)
        low, high = compare(METRICS["rmse"], ours, ours, sample).score_intervals()
        return np.mean((low <= truth) & (truth <= high))

    assert coverage(None) < 0.5 and coverage(np.arange(len(y)) % size * PERIODS // size) > 0.9
