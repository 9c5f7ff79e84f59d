"""Results as a DataFrame."""

from __future__ import annotations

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
)


def results_table(results: Results) -> pd.DataFrame:
    """Returns a row for each client and finished method. Within a client, the best method on validation is first."""
    import pandas as pd  # slow to import, and a run does not need it

    rows = []
    methods = results.finished
    for client in results.data.clients:
        for name, method in methods.items():
            score = method.clients[client]
            low, high = score.interval or (None, None)
            gain = (score.gain, low, high, score.verdict)
            sizes = (score.n_train, score.n_val, score.n_test)
            rows.append((client, name, results.metric, score.test, *gain, *sizes, score.chance_of_gain))
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    return table.astype(dict.fromkeys(("test", "gain", "gain_low", "gain_high", "chance_of_gain"), float))
