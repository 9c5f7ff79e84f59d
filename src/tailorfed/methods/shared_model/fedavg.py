from dataclasses import dataclass

from tailorfed.core.contract.method import Method
from tailorfed.core.contract.settings import setting


@dataclass(frozen=True)
class FedAvg(Method):
    """One model for everyone: the mean of the clients' models, weighted by their rows.

        w_i = epochs of SGD from w;   w = sum_i n_i w_i / sum_i n_i

    Buffers are averaged too. McMahan et al., arXiv:1602.05629.

    Args:
        tune: Also try a third and three times the step size; on for a baseline without --lr.

    Examples:
        >>> FedAvg(lr=0.05).settings()
        {'lr': 0.05}
    """

    tune: bool | None = setting(None, "also try a third and three times the step size; on for a baseline without --lr")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tune:
            sends = "the weights of up to 3 models, after training on your rows, and sums of their validation errors"
            vars(self).update(sends=sends)
