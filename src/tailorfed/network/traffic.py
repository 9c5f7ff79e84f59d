"""The traffic that a member can expect, before it trains."""

from __future__ import annotations

from collections.abc import Mapping

from tailorfed.core.plan import Plan
from tailorfed.core.tree import leaves, size_in_bytes
from tailorfed.network.hiding import Hiding
from tailorfed.network.hub.floor import inner_rounds
from tailorfed.privacy.trials import first_exchange


def expected_traffic(plans: Mapping[str, Plan], hiding: Hiding, rounds: int) -> tuple[int, int]:
    """Bytes up and down in all, if the member is in every round and each is as large as the first."""
    up = down = 0
    for label, plan in plans.items():
        if plan.method.uplink:
            _, message, reply = first_exchange(plan)
            turns = rounds * inner_rounds(plan)
            sent = hiding.bytes_per_value(label) * sum(tensor.numel() for tensor in leaves(reply))
            is_encrypted = label not in (*hiding.masked, *hiding.open)
            up += turns * sent
            down += turns * (sent if is_encrypted else size_in_bytes(message))
    return up, down
