import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tailorfed

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_ALONE = """
import runpy, sys
blocked, sys.argv = sys.argv[1].split(","), sys.argv[2:]
sys.modules.update(dict.fromkeys(blocked))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def _run_script(folder, *arguments, without=""):
    other_runtime = "torch" if (folder / "model.onnx").exists() else "onnxruntime"
    docstring = (folder / "predict.py").read_text(encoding="utf-8").split('"""')[1]
    unnamed = {"pandas", "pyarrow", "pydantic"} - set(docstring.split())
    blocked = ",".join(["tailorfed,sklearn,scipy,openpyxl,onnx,onnxscript", other_runtime, *unnamed, *without.split()])
    command = [sys.executable, "-c", _ALONE, blocked, folder / "predict.py", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


@pytest.fixture(scope="session")
def run_script():
    """Runs an export's predict.py where tailorfed, and libraries that it does not name, cannot be imported."""
    return _run_script


@pytest.fixture(scope="session")
def assert_same_predictions():
    def compare(result, folder, file, client, method=None, tolerance=1e-5):
        done = _run_script(folder, file, "--verbatim")
        assert done.returncode == 0, done.stderr
        found = pd.read_csv(io.StringIO(done.stdout), dtype=str, keep_default_na=False)
        expected = result.predict(file, client=client, method=method)
        assert list(found.columns) == list(expected.columns)
        for name, column in expected.items():
            if column.dtype.kind == "f":
                np.testing.assert_allclose(found[name].astype(float), column, rtol=1e-5, atol=tolerance)
            else:
                assert found[name].tolist() == column.astype(str).tolist()
        return done

    return compare


@pytest.fixture(scope="session")
def visits():
    random, rows = np.random.default_rng(0), 360
    words = [f"{start}{end}" for start in ("pain", "cough", "rash", "fall", "fever") for end in ("", "s", "ing", "ed")]
    frame = pd.DataFrame(
        {
            "site": random.choice(["basel", "bern", "zurich"], rows),
            "age": np.where(random.random(rows) < 0.1, np.nan, random.normal(60, 12, rows).round(1)),
            "cost": random.lognormal(5, 2, rows).round(2),
            "chol": np.where(random.random(rows) < 0.1, 0, random.normal(200, 30, rows).round()),
            "ward": random.choice(["Cardiac", "ICU", "Übergang", "Straße", ""], rows),
            "seen": pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 26_000, rows), unit="h"),
            "note": [" ".join(random.choice(words, 5)) for _ in range(rows)],
        }
    )
    frame.loc[::17, "seen"] = pd.NaT
    risk = frame["age"].fillna(60) / 12 - 5 + (frame["ward"] == "ICU") + random.normal(0, 1, rows)
    return frame.assign(outcome=np.select([risk > 1, risk > -0.5], ["Died", "Readmitted"], "Home"))


@pytest.fixture(scope="session")
def table_run(visits):
    data = tailorfed.load(visits, client="site", target="outcome", missing="chol=0")
    return tailorfed.run(data, "fedcp", rounds=2, quiet=True, baselines=False, executor="reference")


@pytest.fixture(scope="session")
def table_exports(table_run, tmp_path_factory):
    place = tmp_path_factory.mktemp("exports")
    return {format: table_run.export("bern", place / format, format=format) for format in ("onnx", "torch")}
