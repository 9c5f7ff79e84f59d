"""`--dictionary` in a simulation."""

import numpy as np
import pandas as pd
import pytest

import tailorfed
from tailorfed.data.options import DataOptions
from tailorfed.errors import InputError
from tailorfed.experiment.planning.private_survey import survey_noise_of
from tailorfed.experiment.settings.settings import parse_settings, read_toml

COLUMNS = """
[columns.Platelets]
range = [100_000, 400_000]
[columns.ward]
categories = ["east", "west", "north"]
[columns.grade]
type = "category"
[columns.cost]
range = [5_000, 9_000]
[columns.outcome]
classes = ["home", "stayed", "died"]
"""
DROWNING = survey_noise_of(parse_settings({"dp_epsilon": 0.1, "dp_level": "row"}), 0)


@pytest.fixture
def load(tmp_path):
    random, rows = np.random.default_rng(0), 240
    frame = pd.DataFrame(
        {
            "site": np.arange(rows) % 3,
            "patient_id": np.arange(rows) % 60,
            "platelets": random.normal(250_000, 50_000, rows),
            "ward": random.choice(["East", "West"], rows),
            "grade": random.integers(1, 4, rows),
            "cost": random.normal(7_000, 600, rows),
            "spare": random.normal(size=rows),
            "outcome": ["died"] * 3 + list(random.choice(["home", "stayed"], rows - 3)),
        }
    )
    frame.to_csv(tmp_path / "visits.csv", index=False)

    def loaded(text=COLUMNS, target="outcome", **options):
        path = tmp_path / "columns.toml"
        path.write_text(text)
        return tailorfed.load(tmp_path / "visits.csv", client="site", target=target, dictionary=path, **options)

    return loaded


def test_it_settles_columns_types_and_classes_and_people_are_still_found(load):
    data = load().prepare()
    kinds = {column.name: column.kind for column in data.schema.inputs.columns}
    assert kinds == {"platelets": "number", "ward": "category", "grade": "category", "cost": "number"}
    assert data.schema.classes == ("died", "home", "stayed") and data.split.group == "patient_id"


def test_ranges_and_categories_hold_where_noise_drowns_the_survey(load):
    data = load().prepare(noise=DROWNING)
    platelets, ward, *_ = data.schema.inputs.columns
    assert ward.values == ("east", "north", "west") and not any("hid the scale" in text for text in data.warnings)
    assert abs(data.train.x[:, 0].mean()) < 1.5 and data.train.x[:, 0].std() > 0.3
    assert platelets.usual == (100_000, 400_000)
    schema = load(target="cost").prepare(noise=DROWNING).schema
    assert 5_000 < schema.target_mean < 9_000 and 300 < schema.target_scale < 2_000


def test_data_that_differs_from_it_is_refused_until_it_is_mended(load):
    thousands = COLUMNS.replace("100_000, 400_000", "100, 400")
    with pytest.raises(InputError, match=r"(?s)'Platelets'.*no column 'age'"):
        load(thousands + "[columns.age]\n")
    assert load(thousands, scale="platelets=0.001").fingerprint != load(thousands, confirm="platelets").fingerprint
    assert load().fingerprint != load(COLUMNS.replace("400_000", "500_000")).fingerprint


def test_a_run_stores_it_and_a_settings_file_finds_it_beside_itself(load, tmp_path):
    tailorfed.run(load(), "fedavg", model="linear", rounds=1, baselines=False, quiet=True, out=tmp_path / "run")
    (tmp_path / "own.toml").write_text('[data]\ndictionary = "columns.toml"\n')
    for path in (tmp_path / "run" / "settings.toml", tmp_path / "own.toml"):
        options = read_toml(path)["data"]
        assert isinstance(options, DataOptions) and options.dictionary == str(tmp_path / "columns.toml")
