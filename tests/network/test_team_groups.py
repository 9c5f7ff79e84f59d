"""A real team under a method that forms groups."""

import json

import pytest
from federations import until, write_sites
from support import visits


@pytest.mark.long
def test_all_are_clustered_despite_sampling_and_a_late_member_gets_a_group(coordinator, tmp_path):
    frame = visits(600)
    frame["hospital"] += ["-1", "-2"] * 300
    files = write_sites(frame[frame.hospital != "basel-2"], tmp_path / "sites")
    late = {"bern-2": files.pop("bern-2")}
    options = ["--target", "readmitted", "--model", "linear", "--rounds", 100_000, "--sample", 1, "--val-share", 0]
    coordinator.team("create", "t", *options, "--method", "flhc", "--set", "flhc.warm_rounds=0")
    joined = coordinator.join_all("t", files)
    coordinator.team("start", "t")
    coordinator.reach("t", 2)
    assert [len(step["counted"]["flhc"]) for step in coordinator.steps("t") if step["counted"]][:2] == [4, 1]

    def groups():
        return sorted(map(sorted, coordinator.status("t")["groups"]["flhc"]["members"]))

    expected = [["basel-1", "zurich-1", "zurich-2"], ["bern-1", "bern-2"]]
    joined |= coordinator.join_all("t", late)
    until(lambda: any("bern-2" in group for group in groups()), groups)
    coordinator.team("stop", "t")
    coordinator.finish("t", joined)
    folder = coordinator.home.team_folder(1)
    assert json.loads((folder / "results.json").read_text())["methods"]["flhc"]["groups"]["members"] == expected
    assert ">bern-2</li>" in (folder / "report.html").read_text(encoding="utf-8") and groups() == expected
