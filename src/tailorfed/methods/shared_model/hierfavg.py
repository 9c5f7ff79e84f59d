from dataclasses import dataclass

from tailorfed.core.contract.method import Method
from tailorfed.core.contract.schedules import Tiered
from tailorfed.core.contract.settings import setting


@dataclass(frozen=True)
class HierFAVG(Method):
    """FedAvg at each edge, and now and then over the edges, so that little reaches the cloud.

        edge e, edge_rounds times:  w_e = sum_{i in e} n_i w_i / n_e
        cloud, once a round:        w = sum_e n_e w_e / sum_e n_e

    Liu et al., arXiv:1905.06641.

    Args:
        edge_rounds: Rounds at each edge in one round of the cloud; 1 is FedAvg.
        edges: How many edges; by default the profiles', or the square root of the clients.
    """

    edge_rounds: int = setting(2, "rounds at each edge in one round of the cloud; 1 is FedAvg", ge=1, le=10**4)
    edges: int | None = setting(
        None, "how many edges; by default the profiles', or the square root of the clients", ge=1
    )

    def schedule(self) -> Tiered:
        return Tiered(edge_rounds=self.edge_rounds, edges=self.edges)
