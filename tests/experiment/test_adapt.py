"""Adding a client to a finished run."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import load_visits, visits

import tailorfed
from tailorfed import InputError
from tailorfed.data.labelled_rows import read_labelled_rows
from tailorfed.store.codec import decode_arrays, encode_arrays

QUICK = {"rounds": 2, "model": "mlp:4", "executor": "reference", "threads": 1, "quiet": True}
FIXTURES = Path(__file__).parents[1] / "fixtures"
GENEVA = visits(12, seed=5).assign(hospital="geneva")


@pytest.fixture(scope="module")
def trained():
    return tailorfed.run(load_visits(visits(90)), "ditto", **QUICK)


@pytest.fixture
def result(trained, tmp_path):
    return tailorfed.open_run(shutil.copytree(trained.path, tmp_path / "run"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_the_command_adds_a_client_to_predict_and_export_and_changes_nothing_else(cli, result):
    before, mixed = contents(result.path), pd.concat([visits(4, seed=1), GENEVA], ignore_index=True)
    old = result.predict(mixed[:4])
    mixed.to_csv("mixed.csv", index=False)
    adapted = cli("adapt", "run", "mixed.csv", "--client", "geneva", "--method", "ditto", "--rounds", 3)
    assert adapted.returncode == 0
    assert "from 12 rows" in adapted.stdout
    assert "cannot tell how good it is" in adapted.stdout
    assert "Left out 4 rows of other clients" in adapted.stderr
    after = contents(result.path)
    assert [path.parent.name for path in after.keys() - before.keys()] == ["new-clients"]
    assert before.items() <= after.items()

    predicted, again = pd.read_csv(io.StringIO(cli("predict", "run", "mixed.csv").stdout)), tailorfed.open_run("run")
    assert again.new_clients == ("geneva",)
    assert predicted.client.tolist() == mixed.hospital.tolist()
    np.testing.assert_allclose(predicted.p_yes[:4], old.p_yes, rtol=1e-6)
    expected = again.model("geneva", "ditto")(again.encode(GENEVA)).softmax(dim=1)[:, 1].detach()
    np.testing.assert_allclose(predicted.p_yes[4:], expected, rtol=1e-5)
    assert cli("export", "run", "--client", "geneva", "--format", "torch", "--out", "exported").returncode == 0
    refused = cli("predict", "run", "mixed.csv", "--method", "fedavg")
    assert refused.returncode == 2
    assert "was adapted with ditto, not with fedavg" in refused.stderr


def test_adapting_again_keeps_the_earlier_model(result, capsys):
    first = result.adapt(GENEVA[:4], client="geneva", method="ditto", rounds=2)
    earlier = result.predict(GENEVA)
    second = result.adapt(GENEVA, client=" GENEVA", method="ditto", rounds=2)
    assert (second["client"], second["earlier"]) == ("geneva", first["file"])
    assert f"earlier model is kept in {first['file']}" in capsys.readouterr().out
    assert not result.predict(GENEVA).equals(earlier)
    Path(second["file"]).unlink()
    assert tailorfed.open_run(result.path).predict(GENEVA).equals(earlier)


@pytest.mark.parametrize(
    ("text", "client", "message"),
    [
        (GENEVA.to_csv(index=False), "Zurich", "'zurich' took part in the run"),
        (GENEVA.to_csv(index=False), " ", "needs a name"),
        (GENEVA.assign(readmitted="maybe").to_csv(index=False), "geneva", "does not know the class 'maybe'"),
        (GENEVA.assign(readmitted="").to_csv(index=False), "geneva", "has a label"),
        (GENEVA.drop(columns="readmitted").to_csv(index=False), "geneva", "no column 'readmitted'"),
        (GENEVA.drop(columns="age").to_csv(index=False), "geneva", "no column 'age'"),
        (GENEVA[:0].to_csv(index=False), "geneva", "no rows"),
        ("", "geneva", "no rows|is empty"),
    ],
    ids=["member", "no name", "class", "no labels", "no target", "no input", "header", "empty"],
)
def test_what_cannot_be_adapted_is_refused(result, tmp_path, text, client, message):
    (tmp_path / "new.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        result.adapt(tmp_path / "new.csv", client=client)
    assert not (result.path / "new-clients").exists()


def test_a_member_s_folder_a_lost_checkpoint_and_a_later_format_are_refused(result):
    file = Path(result.adapt(GENEVA, client="geneva", method="fedavg")["file"])
    (result.path / "methods/ditto/checkpoint.sqlite").unlink()
    with pytest.raises(InputError, match=r"checkpoint\.sqlite is missing"):
        result.adapt(GENEVA, client="geneva", method="ditto")
    arrays, about = decode_arrays(file.read_bytes())
    file.write_bytes(encode_arrays(arrays, about | {"format": 2}))
    with pytest.raises(InputError, match="Upgrade tailorfed"):
        tailorfed.open_run(result.path).model("geneva")
    manifest = result.path / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"team": {"name": "heart", "member": "bern"}}))
    with pytest.raises(InputError, match="without the server's state"):
        tailorfed.open_run(result.path).adapt(GENEVA, client="geneva")


def test_the_estimate_is_of_rows_that_the_model_has_not_seen():
    generator = np.random.default_rng(0)

    def noise():
        return generator.normal(size=(30, 60)).astype(np.float32), generator.integers(2, size=30)

    options = QUICK | {"model": "linear", "lr": 0.5, "batch_size": 64}
    result, (x, y) = tailorfed.run(tailorfed.load([noise(), noise()]), "local", **options), noise()
    twice = np.tile(x, (2, 1)), np.tile(y, 2)
    estimate = result.adapt(twice, client="new", method="local", rounds=10, quiet=True)["estimate"]
    assert (result.predict(x, client="new").prediction == y).all()
    assert estimate["score"] < 0.7
    estimate = result.adapt(twice, client="new", method="fedavg", rounds=10, quiet=True)["estimate"]
    assert estimate["score"] == pytest.approx((result.predict(x, client="new", method="fedavg").prediction == y).mean())
    assert estimate["gain"] == pytest.approx(estimate["score"] - estimate["alone"])
    assert "same label" in result.adapt((x, 0 * y), client="new", rounds=1, quiet=True)["no_estimate"]


def test_the_first_format_can_be_adapted_and_its_new_client_read(tmp_path):
    folder = shutil.copytree(FIXTURES / "run-format-1", tmp_path / "run")
    settings = folder / "settings.toml"
    settings.write_text(settings.read_text().replace('"auto"', '"reference"'))
    shutil.copytree(FIXTURES / "new-clients-format-1", folder / "new-clients")
    result, rows = tailorfed.open_run(folder), pd.read_csv(folder / "visits.csv")[:6].assign(hospital="geneva")
    stored = result.predict(rows, method="ditto").p_yes
    for method in result.results["methods"]:
        result.adapt(rows, client="geneva", method=method, rounds=2, quiet=True)
    np.testing.assert_allclose(result.predict(rows, method="ditto").p_yes, stored, rtol=1e-4)
    assert result.predict(rows, method="fedavg").p_yes.equals(
        result.predict(rows, client="bern", method="fedavg").p_yes
    )
    (folder / "visits.csv").unlink()
    result.adapt(rows, client="geneva", rounds=1, quiet=True)
    with pytest.raises(InputError, match="fedmd needs the run's public rows"):
        result.adapt(rows, client="geneva", method="fedmd")


@pytest.mark.parametrize(
    ("target", "written", "expected"),
    [
        ("readmitted", ["YES", "n/a", " no"], [1, 0]),
        ("grade", ["2,0", "-", "1"], [2, 1]),
        ("dose>100", ["100,5", "", "99,5"], [1, 0]),
        ("ward==lung", ["Lung", "?", "eyes"], [1, 0]),
        ("dose", ["12,5 mg", "", "7,25 mg"], [12.5, 7.25]),
    ],
    ids=["words", "numbers", "threshold", "equality", "regression"],
)
def test_labels_are_read_as_people_write_them(tmp_path, target, written, expected):
    frame = visits(60).assign(grade=np.arange(60) % 3)
    schema = tailorfed.load(frame, client="hospital", target=target).prepare().schema
    column = target.partition(">")[0].partition("=")[0]
    new = frame[:3].drop(columns="hospital").assign(**{column: written}).rename(columns=str.upper)
    new.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    rows = read_labelled_rows(tmp_path / "new.csv", schema, "geneva")
    np.testing.assert_allclose(rows.y * schema.target_scale + schema.target_mean, expected, rtol=1e-4)
    assert "Left out 1 row without a label." in rows.notes


def test_images_are_labelled_by_their_folders(tmp_path):
    for number in range(16):
        folder = tmp_path / "images" / "ab"[number % 2] / ("dark", "light")[number // 8]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 200 * (number // 8) + number).save(folder / f"{number}.png")
    result = tailorfed.run(tailorfed.load(tmp_path / "images"), "fedavg", baselines=False, fgsm=0.1, **QUICK)
    assert result.results["fgsm"]["clipped_to"] == [-1, 1]
    rows = read_labelled_rows(tmp_path / "images/a", result.stored.schema, "c")
    assert rows.y.tolist() == (rows.x.mean(axis=(1, 2, 3)) > 0).tolist()
    assert result.adapt(tmp_path / "images/a", client="c", quiet=True)["rows"] == 8
    with pytest.raises(InputError, match="folder named after its class"):
        result.adapt((tmp_path / "images/a/dark").rename(tmp_path / "loose"), client="c")


def test_no_window_of_a_recording_spans_two_labels():
    def recording(who):
        walking = np.arange(84) // 21 % 2
        return pd.DataFrame(
            {"who": who, "x": walking + np.arange(84) / 1000, "doing": np.where(walking, "walk", "sit")}
        )

    data = tailorfed.load(pd.concat(map(recording, "ab")), client="who", target="doing", window=4)
    result = tailorfed.run(data, "local", baselines=False, **QUICK)
    rows = read_labelled_rows(recording("c"), result.stored.schema, "c")
    assert rows.y.tolist() == ([0] * 9 + [1] * 9) * 2
    assert torch.tensor(rows.x > 0).eq(torch.tensor(rows.y)[:, None, None]).all()
    assert "too alike" in result.adapt(recording("c"), client="c", rounds=1, quiet=True)["no_estimate"]


def test_arrays_need_their_labels(tmp_path):
    x, y = np.arange(24, dtype=np.float32).reshape(12, 2), np.arange(12) % 2 * 7
    schema = tailorfed.load([(x, y), (x, y)], task="classification").prepare().schema
    np.savez(tmp_path / "new.npz", x=x, y=y.astype(float))
    assert read_labelled_rows(tmp_path / "new.npz", schema, "new").y.tolist() == [0, 1] * 6
    for source, message in (({"x": x}, "no labels"), ((x[:0], y[:0]), "no rows"), ((x, y[:3]), "must be equal")):
        with pytest.raises(InputError, match=message):
            read_labelled_rows(source, schema, "new")


def test_training_alone_is_no_default_for_a_new_client():
    x = np.random.default_rng(0).normal(size=(3, 80, 2))
    data = tailorfed.load({"a": (x[0], x[0, :, 0] > 0), "b": (x[1], x[1, :, 0] < 0)})
    result = tailorfed.run(data, "fedavg", model="linear", rounds=3, lr=0.5, executor="reference", quiet=True)
    assert result.best_method == "local"
    assert result.adapt((x[2, :9], x[2, :9, 0] > 0), client="c", quiet=True)["method"] == "fedavg"
    assert len(result.predict(x[2], client="c")) == 80
