"""How many replies a round needs before it may close without the rest."""

from __future__ import annotations

import math

DEFAULT_QUORUM = 0.5


def replies_needed(quorum: float | None, asked: int) -> int:
    """`quorum` is a share of the clients that were asked, up to 1, or else a count."""
    quorum = DEFAULT_QUORUM if quorum is None else quorum
    return min(max(math.ceil(quorum * asked - 1e-9 if quorum <= 1 else quorum), 1), asked)


def share_of(quorum: float | None, clients: int) -> float | None:
    """The quorum as a share, which can be asked of each edge's clients too."""
    return min(quorum / clients, 1) if quorum is not None and quorum > 1 else quorum
