import numpy as np
import pandas as pd
import pytest

from tailorfed.data.owners import number_in_order, sorted_by_group


@pytest.mark.parametrize("rows", [0, 1, 7, 500])
def test_sorting_and_numbering_agree_with_numpy_and_pandas(rows):
    random = np.random.default_rng(rows)
    groups = random.integers(9, size=rows)
    values = random.random(rows)
    assert np.array_equal(sorted_by_group(groups, np.argsort(values)), np.lexsort((values, groups)))
    assert np.array_equal(number_in_order(groups), pd.factorize(groups)[0])
