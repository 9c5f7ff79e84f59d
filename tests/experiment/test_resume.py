import random
import resource
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from support import TAILORFED, assert_same_run, command, load_visits, visits

import tailorfed
from tailorfed import InputError
from tailorfed.methods import Method, setting
from tailorfed.store.run_folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"
OPTIONS = ["--client", "hospital", "--target", "readmitted", "--method", "ditto,fedamp", "--sample", "2"]


@pytest.fixture
def table(tmp_path):
    visits().to_csv(tmp_path / "visits.csv", index=False)
    return tmp_path / "visits.csv"


def uninterrupted(table, rounds, **options):
    return tailorfed.run(load_visits(table), "ditto,fedamp", sample=2, rounds=rounds, quiet=True, **options)


def start_until_it_saves(arguments, folder):
    """A real process, from the moment that it has changed a checkpoint."""

    def stamps():
        return {path: path.stat().st_mtime_ns for path in folder.glob("methods/*/checkpoint.sqlite")}

    before = stamps()
    process = subprocess.Popen(
        [*TAILORFED, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    while stamps() == before and process.poll() is None:
        time.sleep(0.01)
    return process


@pytest.mark.long
def test_killed_at_random_moments_it_ends_with_the_same_bits(table, tmp_path):
    out, generator = tmp_path / "run", random.Random(0)
    arguments, endings = ["run", table, *OPTIONS, "--rounds", 500, "--out", out], []
    for _ in range(4):
        process = start_until_it_saves(arguments, out)
        time.sleep(generator.uniform(0, 1.5))
        process.kill()
        process.communicate()
        arguments, endings = ["resume", out], [*endings, process.returncode]
    assert endings[0] == -signal.SIGKILL
    assert_same_run(tailorfed.resume(out, quiet=True), uninterrupted(table, 500))


def test_ctrl_c_says_how_to_go_on_and_a_second_process_is_kept_out(table, tmp_path):
    out = tmp_path / "run"
    process = start_until_it_saves(["run", table, *OPTIONS, "--rounds", 10**6, "--out", out], out)
    try:
        with pytest.raises(InputError, match="Another process"):
            tailorfed.resume(out)
        with pytest.raises(InputError, match="not finished"):
            tailorfed.open_run(out)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 1
    assert errors.splitlines()[-1] == f"Interrupted. Go on with: tailorfed resume {out}"


@pytest.mark.parametrize("limit", [80_000, 2_000_000], ids=["in a checkpoint", "in the report"])
@pytest.mark.long
def test_a_full_disk_leaves_a_run_that_resumes(table, tmp_path, limit):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    stopped = command("run", table, *OPTIONS, "--rounds", 5, "--out", tmp_path / "run", preexec_fn=fill_disk)
    assert stopped.returncode == 1
    assert "tailorfed resume" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert_same_run(tailorfed.resume(tmp_path / "run", quiet=True), uninterrupted(table, 5))


def test_an_extended_run_equals_a_longer_one(table):
    short = uninterrupted(table, 7, eval_every=3, repeats=2)
    assert_same_run(
        tailorfed.resume(short.path, rounds=14, quiet=True), uninterrupted(table, 14, eval_every=3, repeats=2)
    )
    with pytest.raises(InputError, match="can only raise"):
        tailorfed.resume(short.path, rounds=3)


def test_changed_data_or_settings_are_refused_and_moved_data_is_found(table, tmp_path):
    result = uninterrupted(table, 2)
    moved = table.rename(tmp_path / "moved.csv")
    with pytest.raises(InputError, match=r"no longer at .*`data`"):
        tailorfed.resume(result.path, rounds=3)
    with pytest.raises(InputError, match="The data changed"):
        tailorfed.resume(result.path, rounds=3, data=load_visits(visits(seed=1)))
    assert_same_run(
        tailorfed.resume(result.path, rounds=3, data=load_visits(moved), quiet=True), uninterrupted(moved, 3)
    )
    settings = RunFolder(result.path).settings
    settings.write_text(settings.read_text().replace("batch_size = 16", "batch_size = 8"))
    with pytest.raises(InputError, match="began with batch_size = 16"):
        tailorfed.resume(result.path)


def test_what_came_from_memory_is_passed_again():
    @dataclass(frozen=True)
    class Damped(Method):
        keep: float = setting(0.5, "of the old model")

        def update(self, server, replies, s):
            return server.but(shared=self.keep * server.shared + (1 - self.keep) * replies.shared)

    data, method = load_visits(), Damped(keep=0.25)
    short, long = (tailorfed.run(data, method, rounds=rounds, quiet=True) for rounds in (2, 4))
    with pytest.raises(InputError, match="data from memory"):
        tailorfed.resume(short.path, rounds=4)
    with pytest.raises(InputError, match="Damped was defined in a Python program"):
        tailorfed.resume(short.path, rounds=4, data=data)
    tailorfed.resume(short.path, rounds=4, data=data, methods=[method], quiet=True)
    assert_same_run(tailorfed.open_run(short.path), long)


def test_a_run_folder_of_format_1_still_predicts_reports_and_resumes(tmp_path, cli):
    """Never make this fixture again: it stands for what users have stored. A new format gets a new one beside it."""
    folder = shutil.copytree(FIXTURES / "run-format-1", tmp_path / "run")
    rows, expected = folder / "visits.csv", pd.read_csv(folder / "predictions.csv")
    for method, stored in expected.groupby("method"):
        found = tailorfed.open_run(folder).predict(rows, method=method).head(len(stored))
        assert found.p_yes.tolist() == pytest.approx(stored.p_yes.tolist(), abs=1e-5)
    assert cli("report", folder).returncode == 0
    extended = tailorfed.resume(folder, rounds=5, quiet=True).results["methods"]
    assert {name: len(entry["curve"]) for name, entry in extended.items()} == dict.fromkeys(expected.method, 5)
