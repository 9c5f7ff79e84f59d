"""Whole runs on raw signals, and the two networks of PerFit's case study."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

import tailorfed
from tailorfed.errors import InputError
from tailorfed.models.build import build_architecture


@pytest.mark.parametrize("shape", [(3, 20, 20), (3, 400)])
@pytest.mark.parametrize(("model", "published"), [("3nn", 521_510), ("har-cnn", 33_698)])
def test_the_networks_have_the_published_sizes(model, published, shape):
    weights = build_architecture(model, torch.randn(4, *shape), 10, seed=0).initial
    assert sum(tensor.numel() for tensor in weights.values()) == published


@pytest.mark.parametrize("shape", [(1, 2), (6, 50), (9, 127), (2, 6)])
def test_the_cnn_takes_windows_of_any_length(shape):
    model = build_architecture("har-cnn", torch.randn(4, *shape), 5, seed=0)
    assert model.outputs(model.initial, torch.randn(3, *shape)).shape == (3, 5)


def test_the_cnn_refuses_rows_of_a_table():
    with pytest.raises(InputError, match="--window"):
        build_architecture("har-cnn", torch.randn(4, 7), 5, seed=0)


def test_a_run_on_raw_files_is_compiled_predicts_recordings_and_exports(cli, tmp_path):
    rng, moving = np.random.default_rng(0), np.arange(400) >= 200
    (tmp_path / "people").mkdir()
    for name in ("ana", "ben"):
        signal = rng.normal(1000 + 30 * moving[:, None], 5, (400, 2)).round(2)
        lines = (f"{'walk' if moving[at] else 'sit'},{20 * at},{x},{y};\n" for at, (x, y) in enumerate(signal))
        (tmp_path / "people" / f"{name}.txt").write_text("".join(lines))
    reading = ["--names", "doing,ms,x,y", "--target", "doing", "--time", "ms", "--window", 16]
    training = ["--model", "har-cnn", "--method", "fedavg", "--no-baselines", "--rounds", 2, "--epochs", 15]
    assert cli("run", "people", *reading, *training, "--lr", 0.1, "--out", "a").returncode == 0
    result = tailorfed.open_run(tmp_path / "a")
    assert result.results["methods"]["fedavg"]["executor"] == "fast"

    np.savetxt(tmp_path / "new.csv", signal, delimiter=",", fmt="%.2f")
    found = pd.read_csv(io.StringIO(cli("predict", "a", "new.csv", "--client", "ben").stdout))
    assert found.first_line.tolist() == list(range(1, 386, 8))
    assert set(found.prediction[found.last_line <= 200]) == {"sit"}
    assert set(found.prediction[found.first_line > 200]) == {"walk"}

    exported = torch.export.load(result.export("ben", tmp_path / "ben.pt2")).module()
    windows = torch.tensor(signal, dtype=torch.float32).unfold(0, 16, 8)
    assert exported(windows)["probabilities"].numpy() == pytest.approx(found[["p_sit", "p_walk"]].to_numpy(), abs=1e-4)
