"""Training split at any cut gives the weights of training on the device alone. What differs is traffic and time.

python examples/split_training.py
"""

from collections import OrderedDict

from torch import nn

import tailorfed
from tailorfed.methods import PerFit


def network() -> nn.Module:
    layers = OrderedDict(conv1=nn.Conv2d(1, 4, 3, padding=1, bias=False), norm=nn.BatchNorm2d(4), relu1=nn.ReLU())
    layers |= OrderedDict(pool=nn.MaxPool2d(2), conv2=nn.Conv2d(4, 64, 3, padding=1), relu2=nn.ReLU())
    layers |= OrderedDict(flatten=nn.Flatten(), dense=nn.Linear(1024, 64), relu3=nn.ReLU(), dropout=nn.Dropout(0.2))
    return nn.Sequential(OrderedDict(layers, head=nn.Linear(64, 10)))


CUTS = [name for name, _ in network().named_children()][:-1]
TRAINING = {"rounds": 1, "batch_size": 32, "optimizer": "adam", "lr": 0.003, "weight_decay": 1e-4}


def simulate(data: tailorfed.Dataset, offload: str) -> tailorfed.Result:
    """The reference executor really passes activations and slopes between the two sides."""
    options = {"executor": "reference", "profiles": "sensors", "baselines": False, "threads": 1, "quiet": True}
    return tailorfed.run(data, PerFit(offload=offload), model=network, **TRAINING, **options)


def largest_difference(first: tailorfed.Result, second: tailorfed.Result) -> float:
    pairs = [(first.model(client).state_dict(), second.model(client).state_dict()) for client in first.clients]
    return max(float((own[name] - other[name]).abs().max()) for own, other in pairs for name in own)


if __name__ == "__main__":
    digits = tailorfed.load("digits", partition="dirichlet:0.5", clients=3)
    unsplit = simulate(digits, "none")
    print(f"{'offload':<12}{'largest difference':>20}{'accuracy':>10}{'device MB':>11}{'simulated s':>13}")
    for offload in ["none", *CUTS, "everything", "auto"]:
        result = unsplit if offload == "none" else simulate(digits, offload)
        entry, difference = result.results["methods"]["perfit"], largest_difference(result, unsplit)
        accuracy, clock = entry["test"]["pooled"], entry["simulated"]
        megabytes = clock["bytes"]["devices"] / 1e6
        print(f"{offload:<12}{difference:>20.2g}{accuracy:>10.3f}{megabytes:>11.1f}{clock['seconds']:>13.1f}")
