"""How many replies a round needs before it may close without the rest."""

from __future__ import annotations

import math

DEFAULT_QUORUM = 0.5


def replies_needed(quorum: float | None, asked: int) -> int:
    """Returns how many of the `asked` clients must reply. `quorum` is a share up to 1, or else a count.

    Examples:
        >>> replies_needed(0.5, asked=7), replies_needed(3, asked=7), replies_needed(30, asked=7)
        (4, 3, 7)
    """
    quorum = DEFAULT_QUORUM if quorum is None else quorum
    return min(max(math.ceil(quorum * asked - 1e-9 if quorum <= 1 else quorum), 1), asked)


def share_of(quorum: float | None, clients: int) -> float | None:
    """Returns the quorum as a share, which can be asked of each edge's clients too."""
    return min(quorum / clients, 1) if quorum is not None and quorum > 1 else quorum
