"""Asks the clients a question, and turns their answers into evidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING

import numpy as np

from tailorfed.diagnosis.messages import RESOLUTIONS, Answer, Contrast, Persistence, Question, Shape, total
from tailorfed.diagnosis.server.autocorrelation import Inflation, inflation
from tailorfed.diagnosis.server.evidence import TINY, Evidence, Tails
from tailorfed.diagnosis.server.models import Shared

if TYPE_CHECKING:
    from tailorfed.diagnosis.client.client import Client

_PANEL = 32  # a client is compared with at most so many, which keeps the cost in proportion to the rows
# Where inputs differ, imperfect models leave a trace in the errors that no number of rows removes. It is allowed for
# as a squared correlation with the errors, and one with the labels.
_TRACE_IN_ERRORS = 0.01
_TRACE_IN_LABELS = 0.0005
_DRIFT = 1 / 8  # what lingers for more than this share of a history is a change, and not noise
_BEYOND_DOUBT = 1e-4


@dataclass(frozen=True)
class Comparison:
    """The result of comparing clients, which form one set, or periods, where each client is a set."""

    p_value: float
    evidence: Evidence
    comparable: float  # the share of rows that have a counterpart in other units
    uneven_p_value: float = 1.0  # that the clients change in different ways, or at different times
    parts: Contrast | None = None  # by client, where all were compared with all given their inputs


def panels_of(count: int) -> list[np.ndarray]:
    """Divides the clients into panels at random, since clients with neighbouring names are often alike."""
    order = np.random.default_rng(0).permutation(count)
    return [np.sort(panel) for panel in np.array_split(order, -(-count // _PANEL))]


def compare_clients(clients: Sequence[Client], question: Question, shared: Shared) -> Comparison:
    """Compares each client with the others of its panel."""
    panels = panels_of(len(clients))
    replies = _Replies()
    contrasts = []
    for panel in panels:
        sums = [clients[member].feature_sums(question) for member in panel]
        everyone = total(sums)
        counts = np.column_stack([reply.counts for reply in sums])
        answers = (clients[at].against_clients(question, everyone, counts, index) for index, at in enumerate(panel))
        parts = list(map(replies.take, answers))
        contrasts.append(total(parts))
    order = np.argsort(np.concatenate(panels))
    contrast = Contrast(*(np.concatenate(values)[order][None] for values in _by_field(contrasts)))
    share = np.concatenate([each.rows / each.rows.sum() for each in contrasts])[order][None]
    judge = _Judge(question, shared, replies.tails(question, shared), _comparable(contrast, share))
    factors = replies.inflation(question, order, memory=1.0)
    within = np.minimum(factors.within / (_spread(contrast) + TINY), 1)
    evidence = judge.weigh(contrast, share, 1 + within * np.maximum(factors.by_client * factors.unshared - 1, 0)[None])
    paired = len(panels) == 1 and question.given == "inputs"
    each = Contrast(*map(np.stack, _by_field(parts))) if paired else None
    return Comparison(evidence.p_value(), evidence, judge.comparable, parts=each)


def compare_periods(clients: Sequence[Client], question: Question, shared: Shared) -> Comparison:
    """Tests, at each resolution, for a change that the clients share and for what each does beyond that."""
    replies = _Replies()
    contrasts = [replies.take(client.against_past(question)) for client in clients]
    stacked = [np.stack(parts) for parts in _by_field(contrasts)]
    tails = replies.tails(question, shared)
    factors = replies.inflation(question, np.arange(len(clients)), _DRIFT)
    common = []
    uneven = []
    comparable = []
    candidates = []
    for parts, end in zip(RESOLUTIONS, np.cumsum(RESOLUTIONS), strict=True):
        contrast = Contrast(*(values[:, end - parts : end] for values in stacked))
        share = contrast.rows / contrast.rows.sum(axis=1, keepdims=True)
        comparable.append(_comparable(contrast, share))
        judge = _Judge(question, shared, tails, min(comparable))
        each = judge.weigh(contrast, share, factors.by_client[:, None])

        summed = Contrast(*(getattr(contrast, field.name).sum(axis=0, keepdims=True) for field in fields(Contrast)))
        part = contrast.variance / (summed.variance + TINY)
        factor = (part * factors.by_client[:, None]).sum(axis=0) * factors.common
        common.append(judge.weigh(summed, summed.rows / summed.rows.sum(), factor).p_value())
        rest = replace(each, excess=each.excess - part * summed.excess, variance=each.variance * (1 - part))
        uneven.append(rest.p_value())
        candidates.append((max(min(common[-1], uneven[-1]), _BEYOND_DOUBT), -each.pooled_shares().max(), each))
    p_value = min(1.0, len(RESOLUTIONS) * min(*common, *uneven))
    uneven_p_value = min(1.0, len(RESOLUTIONS) * min(uneven))
    # Where inputs drift, a short period can be compared only with its neighbours, and so shows less than a long one.
    clearest = min(candidates, key=lambda candidate: candidate[:2])[-1] if question.given == "inputs" else each
    return Comparison(p_value, clearest, min(comparable), uneven_p_value)


class _Replies:
    """Collects the parts of the answers other than their contrasts."""

    def __init__(self) -> None:
        self._shape: list[Shape] = []
        self._persistence: list[Persistence] = []

    def take(self, answer: Answer) -> Contrast:
        self._shape = [total([*self._shape, answer.shape])]
        if answer.persistence is not None:
            self._persistence.append(answer.persistence)
        return answer.contrast

    def tails(self, question: Question, shared: Shared) -> Tails:
        simple = {"inputs": shared.basis.levels, "labels": 1, "concept": shared.basis.ends[0] * shared.outputs}
        return Tails.of(self._shape[0], simple[question.aspect])

    def inflation(self, question: Question, order: np.ndarray, memory: float) -> Inflation:
        if not question.scales:
            return Inflation(np.ones((1, 1)), *np.ones((3, 1)))
        factors = inflation([self._persistence[at] for at in order], question.scales.lag, memory)
        if question.aspect == "labels":  # they are all views of one series, and some hide how long it lingers
            return replace(
                factors,
                by_client=np.broadcast_to(factors.by_client.max(axis=1, keepdims=True), factors.by_client.shape),
            )
        return factors


@dataclass(frozen=True)
class _Judge:
    """Turns a contrast into evidence, allowing for dependent rows and imperfect models."""

    question: Question
    shared: Shared
    tails: Tails
    comparable: float

    def weigh(self, contrast: Contrast, share: np.ndarray, factor: np.ndarray) -> Evidence:
        overlap = contrast.overlap[..., None]
        independent = np.maximum(contrast.variance, contrast.seen_variance)
        variance = independent * factor
        weight = 1 - share[..., None]
        variance = variance + self.question.allowance * overlap * factor * (independent > 0)
        if self.question.given == "inputs":
            apart = 1 - self.comparable
            trace = _TRACE_IN_ERRORS * independent + _TRACE_IN_LABELS * self.shared.label_variance * overlap
            variance = variance + apart * overlap * trace * (independent > 0)
            weight = np.minimum(weight, 1 - apart / 2)  # at worst the units overlap in pairs, and each counts twice
        # A short unit holds only a part of a run of like rows.
        run = np.minimum(factor, np.sqrt(factor * contrast.rows[..., None]) / 2 + 1)
        return Evidence(contrast.excess, variance, overlap, weight, contrast.rows, _spread(contrast), self.tails, run)


def _by_field(contrasts: Sequence[Contrast]) -> list[list[np.ndarray]]:
    return [[getattr(contrast, field.name) for contrast in contrasts] for field in fields(Contrast)]


def _comparable(contrast: Contrast, share: np.ndarray) -> float:
    return float(min(1.0, contrast.overlap.sum() / ((contrast.rows * (1 - share)).sum() + TINY)))


def _spread(contrast: Contrast) -> np.ndarray:
    return contrast.variance.sum(axis=(0, 1), dtype=np.float64) / (contrast.overlap.sum() + TINY)
