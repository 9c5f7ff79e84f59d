"""What a team does with frozen parameters and with an optimizer's name."""

import pytest
from federations import assert_same_models

import tailorfed
from tailorfed import InputError
from tailorfed.network.protocol import AgreedSettings
from tailorfed.network.task import TeamTask
from tailorfed.network.task_code import settled_settings

MODEL = """
from torch import nn

def net(inputs, outputs):
    backbone = nn.Linear(inputs, 8).requires_grad_(False)
    backbone.weight *= 2
    return nn.Sequential(backbone, nn.Tanh(), nn.Linear(8, 4), nn.Linear(4, outputs))
"""


def model_file(folder):
    folder.mkdir()
    (folder / "ours.py").write_text(MODEL)
    return f"{folder}/ours.py:net"


@pytest.mark.long
def test_a_team_keeps_frozen_parameters_at_home(coordinator, hospitals, tmp_path):
    files = dict(hospitals)
    model = model_file(tmp_path / "model")
    options = ["--target", "readmitted", "--method", "fedper", "--rounds", 2, "--no-baselines"]
    coordinator.team("create", "t", *options, "--model", model)
    joined = coordinator.join_all("t", files, "--model", model)
    coordinator.team("start", "t")
    results = coordinator.finish("t", joined)

    data = tailorfed.load(next(iter(files.values())).parent, target="readmitted")
    simulated = tailorfed.run(data, "fedper", model=model, rounds=2, baselines=False, executor="reference", quiet=True)
    assert_same_models(results, simulated)
    stored = [path for path in coordinator.folder.rglob("*") if path.is_file()]
    frozen = simulated.model(next(iter(files)))[0].weight.numpy().tobytes()
    assert {path.parent.name for path in stored if frozen in path.read_bytes()} == {"frozen"}


def test_the_name_of_an_optimizer_from_the_network_is_never_imported(tmp_path):
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    name = f"{tmp_path}/theirs.py:Theirs"
    with pytest.raises(InputError, match="only in a simulation"):
        TeamTask.model_construct(training={"optimizer": name}).settings()
    with pytest.raises(InputError, match="only in a simulation"):
        settled_settings(
            TeamTask.model_construct(training={}), AgreedSettings.model_construct(settled={"optimizer": name})
        )
    assert not (tmp_path / "ran").exists()
