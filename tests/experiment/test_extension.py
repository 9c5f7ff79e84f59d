"""`resume --rounds` leaves the finished run usable, however it ends."""

import itertools
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import TAILORFED, assert_same_run, load_visits, visits

import tailorfed
from tailorfed import InputError
from tailorfed.methods import Method

OPTIONS = {"lr": 0.1, "eval_every": 1, "executor": "reference", "baselines": False, "quiet": True}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "visits.csv"
    visits().to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def runs(table):
    return {rounds: tailorfed.run(load_visits(table), "ditto,fedper", rounds=rounds, **OPTIONS) for rounds in (2, 3)}


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not str(path.relative_to(folder)).startswith(".")]
    return {path: path.read_bytes() for path in files}


@pytest.mark.long
def test_a_killed_extension_leaves_the_run_as_it_was(runs, table, tmp_path):
    folder = shutil.copytree(runs[2].path, tmp_path / "run")
    before = contents(folder)
    process = subprocess.Popen([*TAILORFED, "resume", folder, "--rounds", "1000000"], stderr=subprocess.DEVNULL)
    try:
        checkpoint, old = "methods/ditto/checkpoint.sqlite", before[folder / "methods/ditto/checkpoint.sqlite"]
        copy = folder / ".extending"
        while not (copy / "settings.toml").exists() or (copy / checkpoint).read_bytes() == old:
            assert process.poll() is None
            time.sleep(0.05)
        assert tailorfed.open_run(folder).predict(table).equals(runs[2].predict(table))
    finally:
        process.kill()
        process.wait()
    assert contents(folder) == before
    assert_same_run(tailorfed.resume(folder, rounds=3, quiet=True), runs[3])


def test_a_method_that_fails_in_the_added_rounds_keeps_its_models(tmp_path):
    @dataclass(frozen=True)
    class Fragile(Method):
        def update(self, server, replies, s):
            return server.but(shared=replies.shared * (1.0 if s.round < 4 else float("nan")))

    data = load_visits()
    tailorfed.run(data, Fragile(), rounds=2, out=tmp_path / "run", **OPTIONS)
    before = contents(tmp_path / "run")
    with pytest.raises(InputError, match=r"keeps the models of its 2 rounds.*fragile stopped in round 4"):
        tailorfed.resume(tmp_path / "run", rounds=6, data=data, methods=[Fragile()], quiet=True)
    assert contents(tmp_path / "run") == before
    extended = tailorfed.resume(tmp_path / "run", rounds=3, data=data, methods=[Fragile()], quiet=True)
    assert len(extended.results["methods"]["fragile"]["curve"]) == 3


def test_stopped_at_any_rename_the_folder_is_the_old_run_or_the_new(runs, tmp_path, monkeypatch):
    seen = set()
    for moment in itertools.count():
        folder = shutil.copytree(runs[2].path, tmp_path / str(moment))
        calls = itertools.count()

        def stopping(move, folder=folder, calls=calls, moment=moment):
            def moved(source, target):
                is_watched = source.name == ".results.json.partial" or Path(target).parent == folder
                if is_watched and next(calls) == moment:
                    raise KeyboardInterrupt
                return move(source, target)

            return moved

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", stopping(Path.rename))
            patch.setattr(Path, "replace", stopping(Path.replace))
            try:
                tailorfed.resume(folder, rounds=3, quiet=True)
                break
            except KeyboardInterrupt:
                pass
        opened = tailorfed.open_run(folder)
        seen.add(rounds := opened.results["run"]["rounds"])
        assert_same_run(opened, runs[rounds])
        if rounds == 2:
            assert_same_run(tailorfed.resume(folder, quiet=True), runs[3])
    assert seen == {2, 3}


def test_a_run_that_an_earlier_version_failed_to_extend_predicts_again(runs, table, tmp_path):
    folder = shutil.copytree(runs[2].path, tmp_path / "run")
    settings = folder / "settings.toml"
    settings.write_text(settings.read_text().replace("rounds = 2", "rounds = 3"))
    assert_same_run(tailorfed.open_run(folder), runs[2])
    shutil.copytree(runs[3].path / "methods/ditto", folder / "methods/ditto", dirs_exist_ok=True)
    with pytest.raises(InputError, match="not finished"):  # its results are no longer those of its models
        tailorfed.open_run(folder)
    assert_same_run(tailorfed.resume(folder, quiet=True), runs[3])
