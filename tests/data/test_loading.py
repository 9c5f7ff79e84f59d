import tomllib

import numpy as np
import pandas as pd
import pytest
import tomli_w
from pydantic import ValidationError

from tailorfed.data import limits
from tailorfed.data.encode.table_encoder import TableEncoder
from tailorfed.data.loading import load
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.options import DataOptions, parse_options
from tailorfed.data.public import read_public
from tailorfed.data.read.arrays import values as array_values
from tailorfed.data.schema import Schema
from tailorfed.data.split import shares as splits
from tailorfed.errors import InputError

COLUMNS = {"client": "site", "target": "ill"}


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "site": ["h10", "h2", "h1"] * 40,
            "age": rng.normal(50, 10, 120).round(2),
            "ward": rng.choice(["east", "west"], 120),
            "ill": rng.choice(["no", "yes"], 120),
        }
    )


@pytest.fixture
def path(visits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    visits.to_csv("visits.csv", index=False)
    return tmp_path / "visits.csv"


def test_options_survive_toml():
    options = parse_options(drop="a, b", names=["x", 3], client=0, val_share=0, partition=None)
    assert (options.drop, options.names, options.client) == (("a", "b"), ("x", "3"), "0")
    assert DataOptions(**tomllib.loads(tomli_w.dumps(options.model_dump(exclude_none=True)))) == options


def test_a_table_is_loaded_again_from_anywhere(path, visits, monkeypatch):
    data = load("visits.csv", **COLUMNS)
    monkeypatch.chdir(path.parent.parent)
    assert data.clients == ("h1", "h2", "h10")
    assert load(data.source, **data.options.model_dump()).fingerprint == data.fingerprint
    assert load(visits, **COLUMNS).fingerprint == data.fingerprint
    for column, value in (("age", 1.0), ("ward", "north")):
        changed = visits.copy()
        changed.loc[7, column] = value
        assert load(changed, **COLUMNS).fingerprint != data.fingerprint


def test_a_stored_schema_encodes_new_rows_as_in_training(path, visits):
    federation = load(path, val_share=0, test_share=0, **COLUMNS).prepare(0)
    schema = Schema.model_validate_json(federation.schema.model_dump_json())
    assert schema == federation.schema
    assert isinstance(schema.inputs, TableEncoder)
    rows = read_new_rows(path, schema)
    for client, name in enumerate(federation.clients):
        own = federation.train.of(client)
        assert np.array_equal(rows.x[rows.client == name], federation.train.x[own])
        assert [schema.classes[label] for label in federation.train.y[own]] == list(visits.ill[visits.site == name])
    assert np.array_equal(read_public(visits, schema)[0], rows.x)
    with pytest.raises(InputError, match="trained on a table"):
        read_new_rows(rows.x, schema)


@pytest.mark.parametrize("inputs", [{"kind": "video"}, {"kind": "table"}, {"kind": "image", "tokens": True}, None])
def test_a_schema_refuses_unknown_inputs(inputs):
    with pytest.raises(ValidationError):
        Schema(task="regression", target="y", input_shape=(1,), inputs=inputs)


def test_held_out_rows_do_not_reach_the_encoder(visits):
    visits["part"] = ["train"] * 90 + ["val"] * 15 + ["test"] * 15
    before = load(visits, split_column="part", **COLUMNS).prepare(0)
    visits.loc[90:, ["age", "ward", "ill"]] = [900.0, "north", "yes"]
    after = load(visits, split_column="part", **COLUMNS).prepare(0)
    assert after.schema == before.schema
    assert np.array_equal(after.train.x, before.train.x)


def test_a_dataframe_for_each_client(visits):
    frames = {name: frame.drop(columns="site") for name, frame in visits.groupby("site")}
    one, other = load(frames, target="ill").prepare(0), load(visits, **COLUMNS).prepare(0)
    assert one.clients == other.clients
    np.testing.assert_allclose(one.test.x, other.test.x, atol=1e-6)
    frames["h2"] = frames["h2"].drop(columns="age")
    with pytest.raises(InputError, match="'h2': There is no column 'age'"):
        load(frames, target="ill")


def test_shift_changes_only_a_tables_numbers(visits):
    plain, shifted = (load(visits, target="ill", partition=text, clients=3).prepare(0) for text in ("iid", "shift:1"))
    columns = [
        [dict(zip(one.schema.inputs.feature_names, one.train.x.T, strict=True))[name] for one in (plain, shifted)]
        for name in ("age", "site=h2")
    ]
    assert [np.array_equal(*pair) for pair in columns] == [False, True]


def test_tables_and_arrays_share_their_rules(visits):
    assert array_values.MOST_CLASSES == limits.MOST_CLASSES
    visits["part"] = np.resize(list(splits.SPLIT_WORDS), 120)
    arrays = {"x": visits.age, "y": visits.ill, "client": visits.site, "split": visits.part}
    one, other = load(visits, split_column="part", **COLUMNS).prepare(0), load(arrays).prepare(0)
    for part in ("train", "val", "test"):
        assert np.array_equal(getattr(one, part).y, getattr(other, part).y)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("vists.csv", COLUMNS, "Did you mean 'visits.csv'"),
        ("absent/visits.csv", COLUMNS, "has no 'absent'"),
        ("", COLUMNS, "is empty"),
        ("x" * 5000, COLUMNS, "There is no file"),
        ("visits.csv", {"target": "ill"}, "`client`.*`partition`"),
        ("visits.csv", COLUMNS | {"partiton": "iid"}, "Did you mean 'partition'"),
        ("visits.csv", COLUMNS | {"partition": "iid"}, "`partition` is for dividing data that has no clients"),
        ("visits.csv", COLUMNS | {"clients": 3}, "`clients` is for dividing"),
        ("visits.csv", COLUMNS | {"image_size": 3}, "`image_size` does not apply to a table"),
        ("visits.csv", COLUMNS | {"time": "age", "split_column": "ward"}, "Keep one"),
        ("visits.csv", COLUMNS | {"test_share": 20}, "`test_share` cannot be 20"),
        ("visits.csv", COLUMNS | {"test_share": 0.9}, "leave no rows for training"),
        ("visits.csv", COLUMNS | {"task": "clustering"}, "Choose from 'classification', 'regression'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests(path, source, options, message):
    with pytest.raises(InputError, match=message):
        load(source, **options)


def test_published_folder_of_tables(shared_data):
    names = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
    federation = load(shared_data / "heart-disease", names=names, target="num>0").prepare(0)
    parts = (federation.train, federation.val, federation.test)
    assert sum(part.sizes for part in parts).tolist() == [303, 294, 123, 200]
    assert sum(np.bincount(part.owners, weights=part.y) for part in parts).tolist() == [139, 106, 115, 149]
