from dataclasses import dataclass

from tailorfed.core.method import Method


@dataclass(frozen=True)
class FedAvg(Method):
    """One model for everyone: the mean of the clients' models, weighted by their rows.

        w_i = epochs of SGD from w;   w = sum_i n_i w_i / sum_i n_i

    Buffers are averaged too. McMahan et al., arXiv:1602.05629.
    """
