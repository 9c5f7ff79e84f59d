"""An explanation, as `explain --json` prints it and a run folder stores it."""

from __future__ import annotations

from tailorfed.evaluate.results.scores import Interval
from tailorfed.evaluate.results.stored import StoredModel

FORMAT = 1


class Ratio(StoredModel):
    """One comparison within a column, with all other columns held equal. What is unknown or withheld is None."""

    column: str
    comparison: str  # such as "per 10" or "lung against heart"
    estimate: float | None  # by maximum likelihood on the rows that are explained
    interval: Interval | None  # of the estimate
    model: float | None  # in the trained model, which is drawn towards the other clients' and towards no effect
    shared: float | None  # in the shared model


class Ratios(StoredModel):
    """The ratios, or slopes, of one outcome."""

    name: str  # such as "odds ratio"
    outcome: str
    no_effect: float  # 1 for ratios, and 0 for slopes
    terms: list[Ratio]
    no_estimates: str | None  # why no term has an estimate


class Departure(StoredModel):
    """How a client's model differs from the shared one, on that client's rows."""

    method: str  # whose shared model it is
    mean_difference: float | None  # of the predictions, own minus shared; None where a row has several
    typical_difference: float  # their root mean square
    importance: dict[str, float]  # in the shared model
    change_difference: dict[str, float]  # by column: the root mean square difference between the models' changes


class Explained(StoredModel):
    """The explanation of one client's model, or of all clients' together."""

    method: str
    client: str | None
    people: int
    test_people: int | None  # None where they are too few to be described
    predicted: str  # what `change` is a change of, such as "the probability of 'yes'"
    importance: dict[str, float]  # by column, largest first: its share of the squared changes
    change: dict[str, float]  # the root mean square change of a prediction when the column has another row's value
    shared: Departure | None
    ratios: list[Ratios]  # empty unless the model is linear


class KeptExplanations(StoredModel):
    """What a run works out while it has the rows."""

    format: int
    rounds: int | None  # of the run, which an extension changes
    everyone: Explained | None
    clients: dict[str, Explained]
