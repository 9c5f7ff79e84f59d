"""Who shares masks with whom in a large sum. Bell et al., CCS 2020.

Members stand in a ring, and each deals only with those nearest to it. A member's work is then the same in a team of
any size, and the server's grows with the members and not with their square. The server still learns only the total of
all, as long as those that stay form one chain.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping

MOST_ALL_WITH_ALL = 100  # members; in a sum up to this size, everyone is everyone's neighbour
_REACH = 24  # neighbours on each side


def around(position: int, members: int, reach: int) -> set[int]:
    """Returns the positions in a ring that are within reach of this one, itself included."""
    return {(position + shift) % members for shift in range(-reach, reach + 1)}


class Ring:
    """The neighbourhoods of one sum. Their order follows from all the members' fresh keys, so nobody chooses it.

    `min_members` widens them, so that over half of a neighbourhood is enough for a member that insists on so many.
    """

    def __init__(self, public_keys: Mapping[int, bytes], min_members: int) -> None:
        seed = hashlib.sha256(b"".join(public_keys[client] for client in sorted(public_keys))).digest()
        self._order = sorted(public_keys, key=lambda client: hashlib.sha256(seed + public_keys[client]).digest())
        self._position = {client: position for position, client in enumerate(self._order)}
        members = len(public_keys)
        self._reach = members if members <= MOST_ALL_WITH_ALL else max(_REACH, min_members)
        self.is_sparse = 2 * self._reach + 1 < members

    def neighbours(self, client: int) -> frozenset[int]:
        """Returns the client's neighbourhood, which includes the client."""
        positions = around(self._position[client], len(self._order), self._reach)
        return frozenset(self._order[position] for position in positions)

    def is_one_chain(self, survivors: Collection[int]) -> bool:
        """Returns whether these clients are all linked by their masks. If not, the totals of the parts would show."""
        positions = sorted(self._position[client] for client in survivors)
        following = [*positions[1:], positions[0] + len(self._order)]
        return sum(after - before > self._reach for before, after in zip(positions, following, strict=True)) <= 1
