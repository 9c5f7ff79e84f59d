import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailorfed.data.loading import load
from tailorfed.errors import InputError


def numbered(sizes, **arrays):
    """Rows whose only feature is their own number."""
    rows = np.arange(sum(sizes.values()))
    return {"x": rows, "y": rows % 2, "client": np.repeat(list(sizes), list(sizes.values())), **arrays}


def rows_of(federation, name):
    client = federation.clients.index(name)
    parts = (federation.train, federation.val, federation.test)
    return [part.x[part.of(client), 0].astype(int).tolist() for part in parts]


@pytest.mark.parametrize(
    ("size", "expected"),
    [(1, [1, 0, 0]), (2, [2, 0, 0]), (3, [2, 0, 1]), (4, [2, 1, 1]), (10, [6, 2, 2]), (100, [65, 15, 20])],
)
def test_sizes_of_the_parts(size, expected):
    federation = load(numbered({"a": size, "b": 40})).prepare(0)
    assert [len(part) for part in rows_of(federation, "a")] == expected
    assert any("cannot be scored" in note for note in federation.notes) == (size < 3)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=6),
    val_share=st.sampled_from([0, 0.15, 0.45]),
    test_share=st.sampled_from([0, 0.01, 0.2, 0.45]),
    seed=st.integers(0, 2**40),
)
def test_every_row_is_used_once_and_every_client_trains(sizes, val_share, test_share, seed):
    arrays = numbered({"large": 200} | {f"c{at}": size for at, size in enumerate(sizes)})
    federation = load(arrays, val_share=val_share, test_share=test_share).prepare(seed)
    for name in federation.clients:
        train, val, test = rows_of(federation, name)
        own = np.flatnonzero(arrays["client"] == name).tolist()
        assert sorted(train + val + test) == own
        assert train
        assert bool(test) == (test_share > 0 and len(own) >= 3)
        assert abs(len(test) - test_share * len(own)) <= 1
        assert abs(len(val) - val_share * len(own)) <= 1
    for part in (federation.train, federation.val, federation.test):
        assert (part.y == part.x[:, 0] % 2).all()


def test_a_split_depends_on_the_seed_and_the_name_alone():
    own = (np.arange(50), np.arange(50) % 2)
    few = load({"zurich": own, "zz": own}).prepare(3)
    many = load({"basel": (np.arange(9), np.arange(9) % 2), "zurich": own, "bern": own})
    assert rows_of(few, "zurich") == rows_of(many.prepare(3), "zurich")
    assert rows_of(few, "zurich") != rows_of(many.prepare(4), "zurich")
    assert rows_of(few, "zurich") != rows_of(few, "zz")


def test_every_row_is_as_likely_to_be_tested():
    federation = load(
        {"x": np.tile(np.arange(10), 5000), "y": np.arange(50_000) % 2, "client": np.arange(50_000) // 10}
    )
    shares = np.bincount(federation.prepare(1).test.x[:, 0].astype(int)) / 5000
    assert shares == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_test_labels_change_nothing_else(task):
    arrays = numbered({"a": 60, "b": 30})
    arrays["y"] = np.random.default_rng(0).integers(0, 3, 90)
    before = load(arrays, task=task).prepare(0)
    tested = before.test.x[:, 0].astype(int)
    arrays["y"][tested] = (arrays["y"][tested] + 1) % 3
    after = load(arrays, task=task).prepare(0)
    assert after.schema == before.schema
    for one, other in ((before.train, after.train), (before.val, after.val)):
        assert np.array_equal(one.x, other.x)
        assert np.array_equal(one.y, other.y)
    assert not np.array_equal(before.test.y, after.test.y)


def test_time_order_within_each_client():
    when = np.datetime64("2024-01-01") + np.array([*range(20, 0, -1), *range(100, 110)])
    federation = load(numbered({"a": 20, "b": 10}, when=when), time="when").prepare(0)
    assert rows_of(federation, "a") == [list(range(19, 6, -1)), [6, 5, 4], [3, 2, 1, 0]]
    assert rows_of(federation, "b") == [list(range(20, 26)), [26, 27], [28, 29]]


@pytest.mark.parametrize("marks", [["train", " Train", "val", "TEST", "test", "test"], [0, 0, 1, 2, 2, 2]])
def test_marked_rows_go_as_marked(marks):
    federation = load(numbered({"a": 4, "b": 2}, split=marks)).prepare(0)
    assert rows_of(federation, "a") == [[0, 1], [2], [3]]
    assert rows_of(federation, "b") == [[], [], [4, 5]]
    assert "('b') with no training rows" in federation.warnings[0]


def test_marks_without_val_or_test():
    federation = load(numbered({"a": 2, "b": 2}, split=["train"] * 4), val_share=0).prepare(0)
    assert (len(federation.train), len(federation.val), len(federation.test)) == (4, 0, 0)
    assert any("last round counts" in note for note in federation.notes)
    assert any("no test rows" in warning for warning in federation.warnings)


@pytest.mark.parametrize(
    ("marks", "options", "message"),
    [
        (["test"] * 4, {}, "No row .* is marked 'train'"),
        (["train", "test"] * 2, {}, "the class '0' in every training row"),
        (["train", "tarin", "test", "test"], {}, "'tarin' in row 1"),
        (["train", "train", "test", "test"], {"test_share": 0.3}, "`test_share` does not apply"),
    ],
)
def test_bad_marks(marks, options, message):
    with pytest.raises(InputError, match=message):
        load(numbered({"a": 2, "b": 2}, split=marks), **options).prepare(0)


def test_regression_targets_are_standardized_on_training_rows():
    arrays = numbered({"a": 50, "b": 7, "c": 1})
    arrays["y"] = 1e9 + np.random.default_rng(0).normal(arrays["x"], 3)
    federation = load(arrays).prepare(0)
    trained = arrays["y"][federation.train.x[:, 0].astype(int)]
    schema = federation.schema
    assert (schema.task, federation.test.y.dtype) == ("regression", np.float32)
    assert schema.target_mean == pytest.approx(trained.mean(), abs=1e-4)
    assert schema.target_scale == pytest.approx(trained.std())
    restored = federation.test.y.astype(float) * schema.target_scale + schema.target_mean
    assert restored == pytest.approx(arrays["y"][federation.test.x[:, 0].astype(int)], abs=1e-3)


def test_a_hundred_thousand_clients():
    rows = np.arange(500_000)
    start = time.process_time()
    federation = load({"x": rows, "y": rows % 2, "client": rows % 100_000}).prepare(0)
    assert time.process_time() - start < 10
    assert federation.clients[9:11] == ("9", "10")
    assert (federation.train.sizes == 3).all()
    assert np.array_equal(federation.test.x[:, 0] % 100_000, np.arange(100_000))
