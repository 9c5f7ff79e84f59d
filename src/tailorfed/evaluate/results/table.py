"""Results as a DataFrame."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from tailorfed.evaluate.results.model import Results

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = (
    "client",
    "method",
    "metric",
    "test",
    "gain",
    "gain_low",
    "gain_high",
    "verdict",
    "n_train",
    "n_val",
    "n_test",
    "chance_of_gain",
    "repeat",
)


def results_table(results: Results) -> pd.DataFrame:
    """Returns a row for each repeat, client and finished method. Within a client, the best method is first."""
    import pandas as pd  # slow to import, and a run does not need it

    rows = []
    methods = results.finished
    for repeat, client in itertools.product(range(len(results.seeds)), results.data.clients):
        for name, method in methods.items():
            by_repeat = [method.clients, *((method.repeats and method.repeats.clients) or ())]
            if repeat >= len(by_repeat) or client not in by_repeat[repeat]:  # it failed, or is of release 0.1.0
                continue
            score = by_repeat[repeat][client]
            low, high = score.interval or (None, None)
            gain = (score.gain, low, high, score.verdict)
            sizes = (score.n_train, score.n_val, score.n_test)
            rows.append((client, name, results.metric, score.test, *gain, *sizes, score.chance_of_gain, repeat + 1))
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    return table.astype(dict.fromkeys(("test", "gain", "gain_low", "gain_high", "chance_of_gain"), float))
