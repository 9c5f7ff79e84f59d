import os
import subprocess
import sys
import zipfile
from pathlib import Path

import tailorfed

PROJECT = Path(__file__).parents[2]


def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, PROJECT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = "import tailorfed.cli; print(tailorfed.__file__); tailorfed.cli.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", script, "demo"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    lines = done.stdout.splitlines()
    assert Path(lines[0]).is_relative_to(tmp_path / "site")
    assert lines[-1] == "Report: runs/demo/report.html"
    methods = tailorfed.open_run(tmp_path / "runs/demo").results["methods"]
    assert {(entry["status"], entry["executor"]) for entry in methods.values()} == {("ok", "fast")}
    assert min(entry["test"]["pooled"] for entry in methods.values()) > 0.7
