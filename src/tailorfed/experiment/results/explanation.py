"""What `Result.explain` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tailorfed.evaluate.explanation.model import Explained
from tailorfed.report.explanation import explanation_html, explanation_text, importance_figure

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure


class Explanation:
    """What a model goes by. Printing it gives the words of `tailorfed explain`.

    Attributes:
        findings: What `--json` prints. `explanation["importance"]` reads from it too.
        importance: Each column's share of how far predictions move, largest first. The shares sum to 1.
    """

    def __init__(self, explained: Explained) -> None:
        self._explained = explained
        self.findings: dict[str, Any] = explained.stored()
        self.importance = explained.importance

    def __getitem__(self, key: str) -> Any:
        return self.findings[key]

    def __repr__(self) -> str:
        return explanation_text(self._explained)

    def _repr_html_(self) -> str:
        return explanation_html(self._explained)

    def ratios(self) -> pd.DataFrame:
        """Returns a linear model's ratios or slopes, with a row for each comparison. Another model has none."""
        import pandas as pd

        names = ["outcome", "kind", "column", "comparison"]
        figures = ["estimate", "low", "high", "model", "shared"]
        rows = []
        for ratios in self._explained.ratios:
            for term in ratios.terms:
                low, high = term.interval or (None, None)
                about = (ratios.outcome, ratios.name, term.column, term.comparison)
                rows.append((*about, term.estimate, low, high, term.model, term.shared))
        return pd.DataFrame(rows, columns=[*names, *figures]).astype(dict.fromkeys(figures, float))

    def plot(self) -> Figure:
        """Returns a Plotly chart of the columns' importance, beside that in the shared model if there is one."""
        from plotly.graph_objects import Figure

        return Figure(importance_figure(self._explained))
