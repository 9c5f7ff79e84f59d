"""Trains mlp:100 on the fixed Fashion-MNIST partition, and prints the test accuracy beside PFLlib's."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import data_files
import product
from output import chosen, print_table, say
from process import CommandFailed
from workloads import Workload

ROUNDS = 20
# Pooled test accuracy in percent that PFLlib (commit d832e76) reaches on the same workload, with one seed.
# FedAvg's is on this very network. PFLlib's own command leaves a log-softmax in front of the head, and gives 72.
REFERENCE = {"local": 95.55, "fedavg": 75.27, "ditto": 95.13, "fedper": 94.27}
TOLERANCE = 1.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="NAME,...", help=", ".join(REFERENCE))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="a few rows, to see that it runs; nothing is judged")
    data_files.add_data_options(parser)
    options = parser.parse_args()
    methods, rows = chosen(options.only, list(REFERENCE)), []
    with tempfile.TemporaryDirectory(prefix="tailorfed-benchmark-") as folder:
        data = Path(folder, "fashion-mnist.npz")
        data_files.save(data, data_files.fashion_mnist(options.data_dir, options.images), 0.02 if options.quick else 1)
        for method in methods:
            say(f"Training {method}")
            arguments = product.arguments_for(Workload(method, method, "mlp:100"), data)
            try:
                percent = 100 * product.run([*arguments, "--seed", options.seed], ROUNDS).accuracy
            except CommandFailed as error:
                say(f"{method}: FAILED: {error}")
                rows.append([method, "failed", f"{REFERENCE[method]:.2f}", "", f"{TOLERANCE}", "no"])
                continue
            gap = percent - REFERENCE[method]
            met = "" if options.quick else "yes" if abs(gap) <= TOLERANCE else "no"
            rows.append([method, f"{percent:.2f}", f"{REFERENCE[method]:.2f}", f"{gap:+.2f}", f"{TOLERANCE}", met])
    print_table(["Method", f"tailorfed, % after {ROUNDS} rounds", "PFLlib, %", "Difference", "Allowed", "Met"], rows)
    return any(row[-1] == "no" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
