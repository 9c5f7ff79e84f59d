"""The speed benchmark is fair only if the plain loop does the product's work."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.nn.utils import parameters_to_vector

import tailorfed

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"


def distance(one, other):
    return (parameters_to_vector(one.parameters()) - parameters_to_vector(other.parameters())).norm()


@pytest.mark.parametrize(
    ("method", "model", "steps"),
    [
        ("fedavg", "linear", None),
        ("fedavg", "cnn", None),
        *((method, "mlp:8", 3) for method in ("ditto", "pfedme", "fedamp", "fedcp")),
    ],
)
def test_plain_loop_and_product_train_the_same_models(method, model, steps, cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr("tailorfed.experiment.running.write_report", lambda *_: None)  # half of a tiny run
    contestant, data_files, plain_loop, product, workloads = map(
        import_module, ("contestant", "data_files", "plain_loop", "product", "workloads")
    )
    shape = (1, 28, 28) if model == "cnn" else (6,)
    arrays = data_files.made_up(clients=4, train_rows=7, test_rows=3, inputs=torch.Size(shape).numel())
    arrays["x"] = arrays["x"].reshape(-1, *shape)
    data = data_files.save(tmp_path / "rows.npz", {name: array[5:] for name, array in arrays.items()})  # unequal sizes
    workload = workloads.Workload("tiny", method, model, lr=0.05, batch_size=7, steps=steps)

    def run(workload, rounds):
        out = tmp_path / f"run-{rounds}"
        options = ["--rounds", rounds, "--no-baselines", "--executor", "reference", "--threads", 1, "--out", out]
        done = cli("run", *product.arguments_for(workload, data), *options)
        assert done.returncode == 0, done.stderr
        return tailorfed.open_run(out)

    untrained = run(replace(workload, lr=1e-30), rounds=1).model("0")
    module, clients = plain_loop.model_for(workload, shape), contestant.read_clients(data)
    plain_loop.load(list(module.parameters()), list(untrained.parameters()))
    loop = plain_loop.LOOPS[method](module, clients, workload)
    for _ in range(3):
        loop.round()

    result = run(workload, rounds=3)
    for number, client in enumerate(clients):
        ours, theirs = loop.model_of(number), result.model(str(number))
        if model == "cnn":
            # Rounding differs by processor, and decides near ties in a max-pool or a ReLU. Each moves a few weights.
            assert distance(ours, theirs) < 0.005 * distance(theirs, untrained)
            continue
        torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()), rtol=0, atol=2e-6)
        torch.testing.assert_close(ours(client.test_x), theirs(client.test_x))
        assert not torch.allclose(theirs(client.test_x), untrained(client.test_x), atol=1e-3)
