"""Real members whose files differ from their team's, and one that comes back with new rows."""

import pandas as pd
import pytest
from federations import until
from made_up_teams import DICTIONARY, disagreeing, patients, saved

SHORT = ["--target", "died", "--model", "linear", "--method", "fedavg", "--rounds", 2]
MENDS = {
    "b": ["--recode", "sex:f=female,m=male", "--scale", "sysbp=7.50062"],
    "c": ["--recode", "died:0=no,1=yes", "--drop", "stage"],
}


def refused(coordinator):
    return {own["name"]: own["disagrees"] for own in coordinator.status("t")["members"] if own["disagrees"]}


def test_nothing_trains_until_the_members_agree(coordinator, tmp_path):
    files = saved(tmp_path / "sites", disagreeing())
    coordinator.team("create", "t", *SHORT)
    joined = coordinator.join_all("t", dict(reversed(files.items())))
    coordinator.start("t")
    until(lambda: coordinator.status("t")["error"], coordinator.outputs)
    assert coordinator.status("t")["state"] == "waiting"
    assert refused(coordinator) == {"b": ["sex", "sysbp"], "c": ["died", "stage"]}
    for name, mends in MENDS.items():
        assert joined[name].wait() == 2
        assert " ".join(mends[:2]) in joined[name].output and " ".join(mends[2:]) in joined[name].output
        joined[name] = coordinator.spawn(*joined[name].arguments, *mends)
    until(lambda: not refused(coordinator), coordinator.outputs)

    coordinator.start("t")
    results = coordinator.finish("t", joined)
    clean = results["a"].predict(patients(1), method="fedavg")
    assert results["b"].predict(files["b"], method="fedavg").p_yes.tolist() == pytest.approx(clean.p_yes, abs=1e-5)

    status, output = coordinator.run(*joined["a"].arguments)
    assert status == 0 and "nothing was trained now" in output
    pd.concat([patients(0), patients(7, 10)]).to_csv(files["a"], index=False)
    status, output = coordinator.run(*joined["a"].arguments)
    assert status == 2 and "is not what a trained on" in output and "Report:" not in output


@pytest.mark.long
def test_a_dictionary_refuses_before_anything_is_accepted(coordinator, tmp_path):
    files = saved(tmp_path / "sites", disagreeing())
    (tmp_path / "team.toml").write_text(DICTIONARY)
    coordinator.team("create", "t", *SHORT, "--dictionary", tmp_path / "team.toml")
    first = coordinator.join("t", "b", files["b"])
    assert first.wait() == 2 and "--scale sysbp=7.50062" in first.output
    assert refused(coordinator) == {"b": ["sex", "sysbp"]} and not coordinator.member("t", "b")["joined"]
    assert "sysbp" in coordinator.team("status", "t").splitlines()[-1]

    joined = {"b": coordinator.spawn(*first.arguments, *MENDS["b"])} | coordinator.join_all("t", {"a": files["a"]})
    until(lambda: coordinator.member("t", "b")["joined"], coordinator.outputs)
    assert refused(coordinator) == {}
    coordinator.start("t")
    assert set(coordinator.finish("t", joined)["b"].predict(files["b"]).prediction) <= {"no", "yes"}
