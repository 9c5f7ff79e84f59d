"""Decides whether members add exact figures of a column to the hidden sum, or round them at home.

An exact total, less the rounded one, is of just the people whom rounding leaves out. So members add exact figures only
where those people are many, and at several members. The server learns whether they are, and not their number.
"""

from __future__ import annotations

import hashlib
from typing import Any, TypeVar

import numpy as np

from tailorfed.data.survey.cohort import Cohort, exact
from tailorfed.data.survey.inquiry import Inquiry, Terms
from tailorfed.data.survey.questions import Kind, Losses, Moments, Part, Presence

T = TypeVar("T")
_OCTAVES = 14  # of the secret factor, on each side of 1


def pooled_where_safe(column: str, kind: Kind, terms: Terms, inquiry: Inquiry[T]) -> Inquiry[T]:
    """Runs the `inquiry` about this column, and marks the parts that may be answered exactly."""
    is_safe = np.ones((2, 3), dtype=bool)
    if terms.members > 1 and terms.fewest > 1 and not terms.is_noisy:
        (total,) = yield [Losses(column=column, kind=kind, fewest=terms.fewest)]
        is_safe = np.logical_or.accumulate(total.values.reshape(2, 3) > 0, axis=1)

    def marked(part: Part) -> Part:
        for_tiny, for_others = is_safe[:, {Moments: 0, Presence: 2}.get(type(part), 1)]
        if for_others:
            return part.model_copy(update={"pooled": "all"})
        return part.model_copy(update={"pooled": "tiny" if for_tiny else "none"})

    totals: Any = None
    while True:
        try:
            parts = inquiry.send(totals)
        except StopIteration as end:
            result: T = end.value
            return result
        totals = yield list(map(marked, parts))


def blinded_losses(people: np.ndarray, part: Losses, cohort: Cohort) -> np.ndarray:
    """Returns the answer to `part`, from the `people` that each client would lose: [3, clients].

    No client counts for enough by itself. The factor is the same at all members, and the server does not know it.
    """
    policy = cohort.policy
    capped = np.minimum(people, part.fewest - 1)
    is_tiny = cohort.is_tiny
    lost = np.concatenate([capped[:, is_tiny].sum(axis=1), capped[:, ~is_tiny].sum(axis=1)])
    margins = lost - policy.share * (part.fewest - 0.5)
    key = hashlib.blake2b(policy.secret + part.model_dump_json().encode(), digest_size=4 * part.size).digest()
    factors = 2.0 ** (_OCTAVES * np.frombuffer(key, ">i4").astype(np.float64) / 2**31)
    return exact(factors * margins / part.fewest)
