import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailorfed.data.loading import load
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.public import read_public
from tailorfed.data.schema import Schema
from tailorfed.errors import InputError

X = np.random.default_rng(0).normal(100, 30, (12, 2, 3))
Y = np.array([5, 10, 2] * 4)
CLIENT = np.array(["site10", "site2"] * 6)
UNSPLIT = {"val_share": 0, "test_share": 0}


def saved(folder, **changes):
    arrays = {"x": X, "y": Y, "client": CLIENT} | changes
    np.savez(folder / "data.npz", **{key: array for key, array in arrays.items() if array is not None})
    return folder / "data.npz"


def with_value(array, at, value):
    array = array.astype(float)
    array[at] = value
    return array


def test_an_npz_is_used_as_it_is(tmp_path):
    data = load(saved(tmp_path), **UNSPLIT)
    federation = data.prepare(0)
    assert data.clients == ("site2", "site10")
    assert np.array_equal(federation.train.x, np.concatenate([X[1::2], X[::2]]).astype(np.float32))
    assert federation.train.x.flags.c_contiguous
    schema = federation.schema
    assert (schema.classes, schema.label_type, schema.input_shape) == (("2", "5", "10"), "integer", (2, 3))
    assert [int(schema.classes[label]) for label in federation.train.y] == [*Y[1::2], *Y[::2]]
    assert Schema.model_validate_json(schema.model_dump_json()) == schema
    assert federation.notes[0].startswith("12 rows, 2 clients, classification of 'y' with 3 classes")
    assert "12 rows, 2 clients" in repr(data)


def test_bytes_are_not_taken_for_pixels(tmp_path):
    assert load(saved(tmp_path, x=np.full((12, 1, 8, 8), 200, np.uint8))).prepare(0).train.x.min() == 200


def test_options_name_other_arrays(tmp_path):
    path = saved(tmp_path, x=None, y=None, client=None, X=X, gas=Y, batch=np.arange(12.0) // 6, extra=Y)
    federation = load(path, target="gas", client="batch").prepare(0)
    assert (federation.clients, federation.schema.target) == (("0", "1"), "gas")
    assert "Arrays not used: 'extra'." in federation.notes
    assert read_new_rows(path, federation.schema).client.tolist() == ["0"] * 6 + ["1"] * 6


def test_the_fingerprint_follows_the_content(tmp_path):
    first = load(saved(tmp_path))
    assert load(first.source, **first.options.model_dump()).fingerprint == first.fingerprint
    assert load({"x": X, "y": Y, "client": CLIENT}).fingerprint == first.fingerprint
    changes = [{"x": with_value(X, 11, 0)}, {"y": Y[::-1]}, {"y": Y + 1}, {"client": CLIENT[::-1]}, {"split": Y % 2}]
    assert len({first.fingerprint, *(load(saved(tmp_path, **change)).fingerprint for change in changes)}) == 6


def test_another_process_agrees_and_imports_nothing_slow(tmp_path):
    script = (
        "import sys, importlib.util\n"
        # A bare package, so that only what the data layer itself imports is counted.
        "sys.modules['tailorfed'] = importlib.util.module_from_spec(importlib.util.find_spec('tailorfed'))\n"
        "import tailorfed.data.options\n"
        "assert 'numpy' not in sys.modules\n"
        "from tailorfed.data import loading, new_rows, public\n"
        "data = loading.load(sys.argv[1])\n"
        "print(data.fingerprint, data.prepare(7).test.x.sum())\n"
        "assert not {'pandas', 'torch', 'sklearn', 'PIL', 'pooch'} & set(sys.modules)\n"
    )
    data = load(saved(tmp_path))
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script, data.source], env=environment, text=True)
    assert printed.split() == [data.fingerprint, str(data.prepare(7).test.x.sum())]


@pytest.mark.parametrize(
    ("y", "task", "classes", "label_type"),
    [
        ([True, False] * 60, "classification", ("False", "True"), "boolean"),
        ([-1.0, 1.0] * 60, "classification", ("-1", "1"), "float"),
        ([-0.0, 1.0] * 60, "classification", ("0", "1"), "float"),
        ([b"no", b"yes"] * 60, "classification", ("no", "yes"), "text"),
        ([[0], [1]] * 60, "classification", ("0", "1"), "integer"),
        (list(range(60)) * 2, "classification", tuple(map(str, range(60))), "integer"),
        (list(range(18, 78)) * 2, "regression", (), "text"),
        ([0.5, 1.5, 2.0] * 40, "regression", (), "text"),
    ],
)
def test_the_task_is_inferred(y, task, classes, label_type):
    schema = load([(np.zeros(120), y)]).prepare(0).schema
    assert (schema.task, schema.classes, schema.label_type) == (task, classes, label_type)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": with_value(X, (7, 1, 2), np.nan)}, r"NaN in x, in row 7 .*data\.npz"),
        ({"x": with_value(X, 3, 1e300)}, "too large for float32, in x, in row 3"),
        ({"y": with_value(Y, 4, np.inf)}, "is inf in row 4"),
        ({"y": Y[:5]}, "x has 12 rows but y has 5"),
        ({"y": np.eye(12)}, "one-hot"),
        ({"y": np.ones(12)}, "nothing to learn"),
        ({"y": np.arange(12) * 1e300 + 0.5}, "too extreme"),
        ({"y": None, "ys": Y}, "Did you mean 'ys'"),
        ({"x": X.astype(str)}, "must hold real numbers"),
        ({"x": X[:0]}, "no rows"),
        ({"x": X[:, :0]}, "rows are empty"),
        ({"client": ["a"] * 11 + [" "]}, "client is empty in row 11"),
        ({"client": None}, "Add an array 'client'.*`partition`"),
        ({"split": np.arange(12)}, "'3' in row 3"),
    ],
)
def test_bad_arrays(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load(saved(tmp_path, **changes)).prepare(0)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    with pytest.raises(InputError, match=r"'client' in .* pickled"):
        load(saved(tmp_path, client=np.array([Touches(tmp_path / "ran")] * 12)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("shape", "message"), [((10**6, 10**6), "limit is 4 GiB"), ((10**4, 10**4), "shorter than")])
def test_a_header_is_checked_before_memory_is_taken(tmp_path, shape, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(saved(tmp_path, x=None), "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match=message):
        load(tmp_path / "data.npz")


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(at=st.integers(0, 10_000), byte=st.integers(0, 255), cut=st.booleans(), packed=st.booleans())
def test_a_damaged_npz_is_refused_or_reads_the_same(tmp_path_factory, at, byte, cut, packed):
    file = io.BytesIO()
    (np.savez_compressed if packed else np.savez)(file, x=X, y=Y, client=CLIENT)
    content = bytearray(file.getvalue())
    at %= len(content)
    content[at] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(content[:at] if cut else content)
    try:
        assert load(path).fingerprint == load({"x": X, "y": Y, "client": CLIENT}).fingerprint
    except InputError as error:
        assert "damaged.npz" in str(error)


def test_every_way_to_give_a_clients_arrays_is_the_same():
    import torch

    x, y = torch.tensor(X, requires_grad=True), torch.tensor(Y)
    dataset = torch.utils.data.TensorDataset(x, y)
    forms = [
        (X, Y),
        [X.tolist(), Y.tolist()],
        {"x": X, "y": Y},
        (x, y),
        dataset,
        torch.utils.data.Subset(dataset, range(12)),
    ]
    prints = {load({1: (X, Y), 0: form}).fingerprint for form in forms}
    assert prints == {load([(X, Y), (X, Y)]).fingerprint}


def test_clients_may_come_split():
    data = load({"b": {"test": (X[:2], Y[:2]), "train": (X[2:], Y[2:])}, "a": {"train": (X, Y), "val": (X[:1], Y[:1])}})
    federation = data.prepare(0)
    assert data.source is None
    sizes = [part.sizes.tolist() for part in (federation.train, federation.val, federation.test)]
    assert sizes == [[12, 10], [1, 0], [0, 2]]
    assert np.array_equal(federation.test.x, X[:2].astype(np.float32))


def test_the_users_arrays_may_change_afterwards():
    x = X.astype(np.float32)
    loaded = [load({"x": x, "y": Y, "client": CLIENT}), load({"a": (x, Y)})]
    x[:] = 0
    assert all(data.prepare(0).train.x.all() for data in loaded)


@pytest.mark.parametrize(
    ("clients", "message"),
    [
        ({}, "No client has any rows"),
        ({"a": (X, Y), "b": (with_value(X, 2, np.nan), Y)}, r"row 2 \(counting from 0\) of client 'b'"),
        ({"a": (X, Y), "b": (X[:, 0], Y)}, r"\(3,\) in client 'b' but \(2, 3\) in client 'a'"),
        ({"a": (X, Y), "b": (X, Y[1:])}, "In client 'b', x has 12 rows but y has 11"),
        ({"a": (X, Y), "b": (X, Y.astype(str))}, "y is text in only one"),
        ({"a": (X, Y), "b": {"train": (X, Y)}}, "Split every client, or none"),
        ({"a": {"trian": (X, Y)}}, "Did you mean 'train'"),
        ({"a": X}, "not a pair"),
        ({"a": ([[1], [1, 2]], [0, 1])}, "one shape"),
        ({"a": (X[:2], ["yes", None])}, "empty in row 1"),
        ({1: (X, Y), "1": (X, Y)}, "twice"),
        (42, "cannot be loaded from"),
    ],
)
def test_bad_client_arrays(clients, message):
    with pytest.raises(InputError, match=message):
        load(clients)


def test_tokens_stay_whole():
    tokens = np.arange(24).reshape(12, 2) + 2**24
    federation = load([(tokens, Y)], tokens=True, **UNSPLIT).prepare(0)
    for x in (federation.train.x, read_new_rows(tokens, federation.schema).x):
        assert x.dtype == np.int64
        assert np.array_equal(x, tokens)
    with pytest.raises(InputError, match="row 3"):
        load([(with_value(tokens, 3, 0.5), Y)], tokens=True)


def test_new_rows_keep_their_order(tmp_path):
    schema = load(saved(tmp_path)).prepare(0).schema
    np.save(tmp_path / "x.npy", X)
    for source in (saved(tmp_path, y=None), tmp_path / "x.npy", X, X.tolist()):
        assert np.array_equal(read_new_rows(source, schema).x, X.astype(np.float32))
    assert read_new_rows(tmp_path / "data.npz", schema).client.tolist() == CLIENT.tolist()
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    for source, message in [(X[:, 0], r"trained on \(2, 3\)"), (X[0], r"x\[None\]"), (tmp_path / "rows.csv", ".npz")]:
        with pytest.raises(InputError, match=message):
            read_new_rows(source, schema)


def test_public_labels_are_in_the_runs_terms(tmp_path):
    schema = load(saved(tmp_path)).prepare(0).schema
    x, y = read_public(saved(tmp_path, x=X[:2], y=[10.0, 5.0], client=None), schema)
    assert np.array_equal(x, X[:2].astype(np.float32))
    assert y.tolist() == [2, 1]
    assert read_public((X[:2], [10, 77]), schema)[1] is None
    assert read_public(X, schema)[1] is None
    regression = load([(X, Y)], task="regression", **UNSPLIT).prepare(0).schema
    assert read_public((X, Y), regression)[1] == pytest.approx((Y - Y.mean()) / Y.std())
