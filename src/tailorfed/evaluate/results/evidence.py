"""What results.json holds for a paper on a prediction model. No figure in it describes only a few people."""

from __future__ import annotations

from pydantic import Field

from tailorfed.evaluate.results.scores import Interval
from tailorfed.evaluate.results.stored import StoredModel

OTHER = "(other)"
MISSING = "(missing)"


class Estimate(StoredModel):
    value: float
    interval: Interval | None


class ColumnSummary(StoredModel):
    """One column at one site, or at all."""

    is_number: bool
    mean: float | None = None
    std: float | None = None
    counts: dict[str, int]  # the rows with each value; of a number, only the missing ones
    withheld: list[str]  # the values whose counts leave rows out


class SiteSummary(StoredModel):
    rows: int
    people: int
    columns: dict[str, ColumnSummary]  # the outcomes come first


class Characteristics(StoredModel):
    """All rows, whichever side of the split they are on."""

    all: SiteSummary
    sites: dict[str, SiteSummary]


class RiskBand(StoredModel):
    """The test rows whose predicted risk is from `threshold` up to that of the next band."""

    threshold: float
    rows: int
    events: int
    predicted: float  # their mean risk


class RiskEvidence(StoredModel):
    """How well one event's probability is predicted. Every curve follows from the bands."""

    people: int
    bands: list[RiskBand]
    slope: Estimate | None
    intercept: Estimate | None  # with the slope held at 1
    observed_to_expected: Estimate | None


class AmountBand(StoredModel):
    """Test rows with similar predictions."""

    rows: int
    predicted: float
    observed: Estimate


class AmountEvidence(StoredModel):
    """How well a number is calibrated."""

    bands: list[AmountBand]
    slope: Estimate | None
    bias: Estimate  # the mean of observed less predicted


class MethodEvidence(StoredModel):
    scores: dict[str, Estimate] = Field(default_factory=dict)  # by metric
    risks: dict[str, RiskEvidence]  # by event, such as "died = yes"
    amounts: dict[str, AmountEvidence]  # by outcome


class SubgroupScore(StoredModel):
    column: str
    level: str
    rows: int
    test: Estimate
    gain: Estimate | None  # over training alone


class Evidence(StoredModel):
    """Of the chosen method, with those that it is compared with."""

    method: str
    characteristics: Characteristics | None
    methods: dict[str, MethodEvidence]
    subgroups: list[SubgroupScore]
    notes: list[str] = Field(default_factory=list)


class PredictionIntervals(StoredModel):
    """A client's interval is its prediction plus and minus its half width, in the target's units."""

    level: float
    coverage: float | None  # the share of the test rows that lie in theirs
    half_widths: dict[str, float | None]


class LeftOutClient(StoredModel):
    """A client's rows, predicted by the model that the others trained."""

    rows: int
    test: Estimate | None
    slope: Estimate | None = None
    observed_to_expected: Estimate | None = None


class LeftOutSummary(StoredModel):
    """A random-effects meta-analysis of the clients' scores."""

    mean: Estimate
    new_client: Interval | None  # the range in which the true score of a further client would lie
    i_squared: float  # the share of the scores' variance that chance does not explain


class LeftOut(StoredModel):
    clients: dict[str, LeftOutClient]
    summary: LeftOutSummary | None
