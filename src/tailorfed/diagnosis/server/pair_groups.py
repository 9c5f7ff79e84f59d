"""Finds groups by concept where the inputs differ.

One concept looks different from each client's inputs, so clients are compared two at a time, where those two overlap.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse.csgraph import connected_components

from tailorfed.diagnosis.messages import Contrast
from tailorfed.diagnosis.server.evidence import TINY, Evidence

_MOST_FEATURES = 32
_DOUBT = 3.0  # rows of overlap at the usual distance, so that two clients that never meet are not taken to be alike
_MEETING = 0.05  # of the overlap that like clients have
_NEAR = 0.5  # of the usual distance


def count_islands(parts: Contrast) -> int:
    """Returns into how many sets the clients fall whose inputs hardly meet those of another set."""
    rows = parts.rows.sum(axis=1)
    if_alike = np.outer(rows, rows) / rows.sum()
    return int(connected_components(parts.expected + parts.expected.T > 2 * _MEETING * if_alike, directed=False)[0])


def groups_from_pairs(parts: Contrast, evidence: Evidence) -> tuple[np.ndarray, bool]:
    """Returns what `find_groups` does, by average linkage. `parts` is [whose rows, against which client, ...]."""
    kept = evidence.leading_features(_MOST_FEATURES)
    excess = parts.excess[..., kept]
    variance = parts.seen_variance[..., kept]
    excess = excess - excess.swapaxes(0, 1)
    variance = variance + variance.swapaxes(0, 1)
    others = 1 - np.eye(len(excess))
    overlap = (parts.expected + parts.expected.T) / 2 * others
    # Overlap times a squared correlation, so that sums over pairs weigh each by what it knows.
    apart = ((excess**2 - variance) / (variance + TINY)).mean(axis=2) * others * np.minimum(overlap, 1)
    usual = max(apart.sum() / (overlap.sum() + TINY), TINY)
    noise = np.sqrt(2 * min(1, evidence.tails.families[0][1] / len(kept)))

    members = np.eye(len(excess))
    while len(members) > 1:
        between, known, pairs = (members @ values @ members.T for values in (apart, overlap, np.minimum(overlap, 1)))
        distance = (between + _DOUBT * usual) / (known + _DOUBT) + np.diag(np.full(len(members), np.inf))
        joinable = distance - 2 * noise * np.sqrt(pairs) / (known + _DOUBT) < _NEAR * usual
        if not joinable.any() or len(members) == 2:
            break
        one, other = np.unravel_index(np.where(joinable, distance, np.inf).argmin(), distance.shape)
        members[one] += members[other]
        members = np.delete(members, other, axis=0)
    groups = members.argmax(axis=0)
    together = groups[:, None] == groups
    within = apart[together].sum() / (overlap[together].sum() + TINY)
    beyond_noise = np.average(apart[~together], weights=overlap[~together] + TINY) > 5 * noise
    has_company = 2 * np.count_nonzero(members.sum(axis=1) == 1) <= len(groups)
    return groups, bool(has_company and beyond_noise and within < _NEAR * usual)
