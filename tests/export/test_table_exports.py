import io
import json
import shutil
import sys
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import tailorfed
from tailorfed.export.script import predict_script
from tailorfed.export.standalone.runtimes import import_onnxruntime, mark_words

FORMATS = ("onnx", "torch")
QUICK = {"rounds": 2, "quiet": True, "baselines": False, "executor": "reference"}
ODD_ROWS = """\
Exported on Monday
NOTE;Age;cost;chol;ward;seen;site;spare
Fevers, didn't sleep;71,5;1.234,5;0;  icu ;31/01/2023 2:30 pm;bern;1
;NA;1.250;0,0;Maternity;01/02/2023;basel;2
;;;;;;bern;
痛い cough;-;(12);inf;ÜBERGANG;3 March 2022;bern;3
rash;1e9;0,5;180;?;2022-05-01T10:00:00+02:00;bern;4
"""


def run_readme_example(folder, monkeypatch):
    section = (folder / "README.txt").read_text(encoding="utf-8").split("\nFROM CODE\n")[1]
    monkeypatch.chdir(folder)
    exec(textwrap.dedent("\n".join(line for line in section.split("\n") if line.startswith("    "))), {})


def session_of(file):
    return import_onnxruntime().InferenceSession(file, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("format", FORMATS)
def test_the_script_predicts_as_the_run_does(
    format, table_run, table_exports, visits, tmp_path, assert_same_predictions
):
    description = json.loads((table_exports[format] / "model.json").read_text())
    assert {entry["kind"] for entry in description["inputs"]} == {"number", "date", "category", "text"}
    assert (description["format"], description["client"], description["method"]) == (1, "bern", "fedcp")
    visits.to_csv(tmp_path / "rows.csv.gz", index=False)
    done = assert_same_predictions(table_run, table_exports[format], tmp_path / "rows.csv.gz", "bern")
    assert "other clients ('basel', 'zurich')" in done.stderr


def test_the_script_reads_odd_spellings(table_run, table_exports, tmp_path, assert_same_predictions):
    (tmp_path / "odd.csv").write_text(ODD_ROWS, encoding="utf-16")
    assert_same_predictions(table_run, table_exports["onnx"], tmp_path / "odd.csv", "bern")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("age,cost,chol,seen,note\n1,2,3,,x\n", "no column 'ward'"),
        ("age,cost,chol,ward,seen,note\nold,2,3,ICU,,x\n", "line 2: 'old' in column 'age' is not a number"),
        ("age,cost,chol,ward,seen,note\n1,2,3,ICU,01/02/2024,x\n", "either the day or the month may come first"),
        ("age,cost,chol,ward,seen,note\n1,2,3\n", "line 2, has 3 cells"),
        ("age,cost,chol,ward,seen,note\n", "no rows"),
        ("PK\x03\x04\x00\x00", "not a readable xlsx"),
    ],
)
def test_the_script_refuses_bad_files(content, message, table_exports, tmp_path, run_script):
    (tmp_path / "bad.csv").write_text(content)
    done = run_script(table_exports["onnx"], tmp_path / "bad.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_onnx_file_alone_takes_raw_values(table_run, table_exports, visits):
    session = session_of(table_exports["onnx"] / "model.onnx")
    description = json.loads(session.get_modelmeta().custom_metadata_map["model.json"])
    rows = visits.copy()
    rows.loc[:2, "ward"] = ["Maternity", "ÜBERGANG", "NA"]
    inputs = {name: rows[name].to_numpy(np.float64) for name in ("age", "cost", "chol")}
    inputs["ward"] = rows["ward"].to_numpy(object)
    inputs["seen"] = ((rows["seen"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    inputs["note"] = mark_words(rows["note"].to_numpy(), description["inputs"][-1]["shape"][0])
    probabilities, prediction = session.run(["probabilities", "prediction"], inputs)
    expected = table_run.predict(rows, client="bern")
    np.testing.assert_allclose(probabilities, expected[[f"p_{name}" for name in description["classes"]]], atol=1e-5)
    assert prediction.tolist() == expected["prediction"].tolist()


@pytest.mark.parametrize("format", FORMATS)
def test_the_readme_example_runs(format, table_exports, monkeypatch, capsys):
    run_readme_example(table_exports[format], monkeypatch)
    assert "0." in capsys.readouterr().out


def test_files_hold_no_paths_traces_or_pickles(table_exports):
    contents = [file.read_bytes() for folder in table_exports.values() for file in folder.iterdir()]
    with zipfile.ZipFile(table_exports["torch"] / "model.pt2") as archive:
        contents += [archive.read(name) for name in archive.namelist()]
        assert not any(entry.file_size for entry in archive.infolist() if entry.filename.endswith((".pt", ".pkl")))
    for trace in (sys.prefix, Path(tailorfed.__file__).parent, table_exports["onnx"].parent, '.py", line', ".py:"):
        assert not any(str(trace).encode() in content for content in contents), trace
    onnx.checker.check_model(table_exports["onnx"] / "model.onnx", full_check=True)


def test_regression_without_a_header(tmp_path, assert_same_predictions, capfd):
    random = np.random.default_rng(1)
    size, stamp = random.normal(80, 20, 120).round(1), 1.7e12 + random.normal(0, 50, 120).round(2)
    frame = pd.DataFrame({"shop": ["a", "b"] * 60, "size": size, "stamp": stamp, "price": 5e4 + 900.5 * size})
    frame.to_csv(tmp_path / "rows.csv", index=False, header=False)
    options = {"client": "shop", "target": "price", "numeric": "stamp", "accept": "size", "time": "none"}
    data = tailorfed.load(tmp_path / "rows.csv", names=list(frame), **options)
    result = tailorfed.run(data, "local", **QUICK)
    capfd.readouterr()
    folder = result.export("b", tmp_path / "out")
    assert capfd.readouterr() == ("", "")
    frame[["size", "stamp"]].to_csv(tmp_path / "new.csv", index=False, header=False)
    assert_same_predictions(result, folder, tmp_path / "new.csv", "b")


@pytest.mark.parametrize("format", FORMATS)
def test_hostile_names_stay_text(format, table_exports, tmp_path, assert_same_predictions, run_script, monkeypatch):
    random, client = np.random.default_rng(2), '=HYPERLINK("../x")'
    names = ["prediction", "prediction_", "/model/linear", "'''); raise SystemExit #\nx", "größe {0} \\", "a.b", "a_b"]
    frame = pd.DataFrame({name: random.normal(size=80) for name in names})
    frame["probabilities"] = random.choice(["'\nraise SystemExit", '"; <b>', "日本"], 80)
    frame["who"], frame["y"] = [client, "b"] * 40, random.choice(["=1+1", 'a,"b"', "né"], 80)
    result = tailorfed.run(tailorfed.load(frame, client="who", target="y"), "local", model="linear", **QUICK)
    folder = result.export(client, tmp_path / "out", format=format)
    assert (folder / "predict.py").read_bytes() == (table_exports["onnx"] / "predict.py").read_bytes()
    run_readme_example(folder, monkeypatch)
    if format == "onnx":
        frame.to_csv(tmp_path / "rows.csv", index=False)
        assert_same_predictions(result, folder, tmp_path / "rows.csv", client)
        assert "\n\"'=HYPERLINK" in run_script(folder, tmp_path / "rows.csv").stdout


def test_a_run_of_format_1_exports_with_its_stored_predictions(tmp_path, run_script):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "run-format-1", tmp_path / "run")
    stored = pd.read_csv(folder / "predictions.csv").query("method == 'ditto'")["p_yes"].to_numpy()
    is_own = pd.read_csv(folder / "visits.csv")["hospital"].to_numpy()[: len(stored)] == "zurich"
    export = tailorfed.open_run(folder).export("zurich", tmp_path / "out", format="torch", method="ditto")
    found = pd.read_csv(io.StringIO(run_script(export, folder / "visits.csv").stdout))["p_yes"].to_numpy()
    assert is_own.any()
    np.testing.assert_allclose(found[: len(stored)][is_own], stored[is_own], atol=1e-5)


def test_an_export_of_format_1_gives_its_stored_predictions(tmp_path, run_script):
    fixture = Path(__file__).parents[1] / "fixtures" / "export-format-1"
    with zipfile.ZipFile(fixture / "export.zip") as archive:
        archive.extractall(tmp_path)
    done = run_script(tmp_path, fixture / "visits.csv")
    assert done.returncode == 0, done.stderr
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(done.stdout)), pd.read_csv(fixture / "predictions.csv"))


def test_the_export_names_the_libraries_that_its_script_needs(table_exports, run_script):
    command = "pip install chardet numpy pandas pyarrow pydantic python-calamine"
    assert f"{command} onnxruntime" in (table_exports["onnx"] / "README.txt").read_text(encoding="utf-8")
    done = run_script(table_exports["onnx"], "rows.csv", without="pyarrow")
    assert (done.returncode, done.stderr) == (2, f"Error: pyarrow is not installed. Run: {command}\n")
    assert predict_script("array").libraries == ("numpy",)
    assert predict_script("image").libraries == ("numpy", "pillow")
