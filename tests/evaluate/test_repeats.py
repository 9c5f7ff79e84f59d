import numpy as np
import pytest
from scipy import stats

from tailorfed.evaluate.results.repeats import compare_with, corrected_t_test, holm

GAINS = np.array([0.02, 0.05, 0.01, 0.04, 0.03])


def test_without_shared_rows_it_is_the_paired_t_test():
    test, expected = corrected_t_test(GAINS, 0), stats.ttest_1samp(GAINS, 0)
    assert test.p_value == pytest.approx(expected.pvalue)
    assert test.interval == pytest.approx(list(expected.confidence_interval()))


def test_shared_rows_widen_the_test():
    # 1/5 + 1/4 in place of 1/5 makes the standard error 1.5 times as large.
    statistic = stats.ttest_1samp(GAINS, 0).statistic / 1.5
    assert corrected_t_test(GAINS, 1 / 4).p_value == pytest.approx(2 * stats.t.sf(statistic, 4))


@pytest.mark.parametrize("gains", [[0.1], [0.0, 0.0], [0.3 - 0.2, 0.2 - 0.1]])
def test_gains_that_do_not_vary_are_not_tested(gains):
    assert corrected_t_test(np.array(gains), 0.25).p_value is None


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.7, 0.6]) == [1, 1]
    assert holm([]) == []


def test_the_verdict_minds_the_number_of_methods_and_the_direction():
    scores = {"local": [1.0] * 5, "a": list(1 - GAINS)}
    assert compare_with("local", scores, -1, 0.25)["a"].verdict == "better"
    assert compare_with("local", scores, 1, 0.25)["a"].verdict == "worse"
    scores["b"] = [1.1, 0.9, None, 1.2, 0.8]
    assert compare_with("local", scores, -1, 0.25)["a"].verdict == "within_noise"
