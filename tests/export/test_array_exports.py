import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import tailorfed
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError
from tailorfed.export import destination
from tailorfed.export.bundle import export_model
from tailorfed.export.standalone.runtimes import import_onnxruntime

QUICK = {"rounds": 2, "quiet": True, "baselines": False, "executor": "reference"}
SCHEMA = Schema(task="classification", target="y", classes=("3", "7"), label_type="integer", input_shape=(4,))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.convolution = nn.Embedding(11, 4), nn.Conv1d(4, 6, 3)
        self.norm, self.dropout, self.head = nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 1)

    def forward(self, tokens):
        features = self.norm(self.convolution(self.embedding(tokens).transpose(1, 2))).relu().mean(dim=2)
        return self.head(self.dropout(features)).squeeze(1)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


def export(module, path, format="torch"):
    return export_model(module.eval(), SCHEMA, path, format, client="a", method="local", card="")


def run_on_arrays(file, x, y, model, **options):
    np.savez(file, x=x, y=y, client=np.array(["a", "b"] * (len(x) // 2)))
    return tailorfed.run(tailorfed.load(file, **options), "fedavg", model=model, **QUICK)


def test_the_cnn_on_arrays(tmp_path, assert_same_predictions, run_script):
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 8, 8)).astype(np.float32)
    result = run_on_arrays(tmp_path / "data.npz", x, random.integers(1, 4, 60), "cnn")
    folder = result.export("a", tmp_path / "out")
    assert_same_predictions(result, folder, tmp_path / "data.npz", "a")
    np.save(tmp_path / "flat.npy", x.reshape(60, 64))
    assert "shape (8, 8)" in run_script(folder, tmp_path / "flat.npy").stderr


def test_a_users_module_on_tokens(tmp_path, assert_same_predictions):
    x = np.random.default_rng(0).integers(11, size=(60, 7))
    result = run_on_arrays(tmp_path / "data.npz", x, x.mean(axis=1) * 100.3, Reader(), tokens=True)
    np.save(tmp_path / "one.npy", x[:1])
    assert_same_predictions(result, result.export("b", tmp_path / "out"), tmp_path / "one.npy", "b")
    loaded = torch.export.load(result.export("b", tmp_path / "m.pt2", format="torch")).module()
    expected = result.predict(x, client="b")["prediction"]
    np.testing.assert_allclose(loaded(torch.tensor(x))["prediction"].detach(), expected, rtol=1e-5)


def test_images(tmp_path, assert_same_predictions):
    random = np.random.default_rng(0)
    for number in range(40):
        file = tmp_path / "images" / "ab"[number % 2] / ("cat", "dog")[number // 20] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(6 if number else 9, 8, 3), dtype=np.uint8)).save(file)
    result = tailorfed.run(tailorfed.load(tmp_path / "images"), "local", model="linear", **QUICK)
    folder = result.export("a", tmp_path / "out")
    assert_same_predictions(result, folder, tmp_path / "images", "a")
    np.save(tmp_path / "scaled.npy", random.uniform(-1, 1, size=(3, 3, 6, 8)))
    assert_same_predictions(result, folder, tmp_path / "scaled.npy", "a")


def test_a_single_file_describes_itself(tmp_path):
    module, x = nn.Linear(4, 2), torch.randn(9, 4)
    best = module(x).argmax(dim=1).tolist()
    file = export(module, tmp_path / "m.onnx", "onnx")
    session = import_onnxruntime().InferenceSession(file, providers=["CPUExecutionProvider"])
    assert session.run(["prediction"], {"x": x.numpy()})[0].tolist() == [(3, 7)[number] for number in best]
    extra = {"model.json": ""}
    loaded = torch.export.load(export(module, tmp_path / "m.pt2"), extra_files=extra).module()
    assert loaded(x)["class_index"].tolist() == best
    assert json.loads(extra["model.json"])["classes"] == ["3", "7"]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.pt2"]


@pytest.mark.parametrize(
    ("module", "format", "message"),
    [
        (Branching(4, 2), "onnx", "cannot be exported as onnx.*--format torch"),
        (Noisy(4, 2), "torch", "differ from the model's.*--format onnx"),
    ],
)
def test_a_module_that_does_not_export_leaves_nothing(module, format, message, tmp_path, capfd):
    with pytest.raises(InputError, match=message):
        export(module, tmp_path / "out", format)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("out", "onx", "Did you mean 'onnx'"),
        ("m.pt2", "onnx", "--format torch"),
        ("full", "torch", "overwrites nothing"),
        ("full/mine.pt2", "torch", "overwrites nothing"),
        ("full/mine.pt2/out", "torch", "is a file"),
        ("out", "onnx", "needs onnxscript.*pip install"),
    ],
)
def test_refusals(name, format, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "mine.pt2").write_text("mine")
    with pytest.raises(InputError, match=message):
        export(nn.Linear(4, 2), tmp_path / name, format)
    assert [file.name for file in sorted(tmp_path.rglob("*"))] == ["full", "mine.pt2"]
    assert (tmp_path / "full" / "mine.pt2").read_text() == "mine"


def test_a_folder_appears_whole_or_not_at_all(tmp_path, monkeypatch):
    def write(path, content):
        if path.name == "predict.py":
            raise OSError(28, "No space left on device")
        path.write_text("written")

    (tmp_path / "out").mkdir()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(destination, "write_atomically", write)
        export(nn.Linear(4, 2), tmp_path / "out")
    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]
    files = sorted(file.name for file in export(nn.Linear(4, 2), tmp_path / "out").iterdir())
    assert files == ["MODEL_CARD.md", "README.txt", "model.json", "model.pt2", "predict.py"]
