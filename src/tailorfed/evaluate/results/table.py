"""Results as a DataFrame."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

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


def results_table(results: dict[str, Any]) -> pd.DataFrame:
    """One row per client and finished method; within a client, the best method on validation comes first."""
    import pandas as pd  # slow to import, and a run does not need it

    rows = []
    for client in results["data"]["clients"]:
        for method in results["ranking"]:
            entry = results["methods"][method]["clients"][client]
            low, high = entry["interval"] or (None, None)
            named = {"client": client, "method": method, "metric": results["metric"]}
            rows.append({**entry, **named, "gain_low": low, "gain_high": high})
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    return table.astype(dict.fromkeys(("test", "gain", "gain_low", "gain_high", "chance_of_gain"), float))
