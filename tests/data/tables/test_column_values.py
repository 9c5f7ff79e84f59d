"""What the cells of a column mean, and the columns with a role."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailorfed.data.load_table import read_table
from tailorfed.data.options import DataOptions
from tailorfed.errors import InputError

NAN = np.nan


def read(columns, **options):
    rows = len(next(iter(columns.values())))
    frame = pd.DataFrame({"x": np.arange(rows) / 2, "y": np.arange(rows) % 2} | columns)
    return read_table(frame, DataOptions(**{"target": "y", **options}))


def column(values, name="x", **options):
    return read({name: values}, **options).features[name]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,234.5", "12", "1,000"], [1234.5, 12, 1000]),
        (["1.234,5", "1.000", "0,5"], [1234.5, 1000, 0.5]),
        (["1\u00a0234,567", "2,125"], [1234.567, 2.125]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["(5.5)", "5-", "\u22123", "+4", "１２"], [-5.5, -5, -3, 4, 12]),
        (["3.38e-005", ".5", "5.", "1E3"], [3.38e-5, 0.5, 5, 1000]),
        (["$1,200.50", "-$3", "7"], [1200.5, -3, 7]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["36 months", "60 months"], [36, 60]),
        (["1", "?", "NA", "n/a", "", "#DIV/0!", "-", "None", "inf"], [1, *[NAN] * 8]),
    ],
)
def test_numbers(texts, values):
    np.testing.assert_array_equal(column(texts), values)


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=2, max_size=6), st.sampled_from([",.", ".,", " ,", "'."]))
def test_amounts_in_any_locale(cents, marks):
    texts = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    assert column(texts).tolist() == [amount / 100 for amount in cents]


def test_an_unclear_mark_is_asked_about(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("x;y\n850;0\n1.234;1\n")
    with pytest.raises(InputError, match=r"line 3: in '1.234' \(column 'x'\).*--decimal"):
        read_table(path, DataOptions(target="y"))
    assert read_table(path, DataOptions(target="y", decimal=",")).features["x"].tolist() == [850, 1234]
    assert read_table(path, DataOptions(target="y", decimal=".")).features["x"].tolist() == [850, 1.234]
    with pytest.raises(InputError, match="both ways"):
        column(["1.5", "2,5", "1,234"])
    with pytest.raises(InputError, match="does not fit --decimal"):
        column(["1.5", "2"], decimal=",")
    assert "like 1,234 was read as 1234" in read({"x": ["1,234", "5"]}).notes[0]


@pytest.mark.parametrize(
    "texts",
    [
        ["0", "1", "2", "3+"] * 5,
        ["01234", "90210", "10001"],
        ["250.1", "428", "V57", "E909", "V45", "V10", "E812", *map(str, range(400, 430))],
        ["1.2.10", "1.3.11"],
        ["5 kg", "300 g", "2 lb"],
        ["None", "Mild", "Severe"],
        ["+", "-"],
    ],
)
def test_categories_that_resemble_numbers(texts):
    assert column(texts).tolist() == texts


def test_a_word_among_numbers():
    texts = [*map(str, range(30)), "refused"]
    with pytest.raises(InputError, match=r"index 30: 'refused' in column 'x'.*--missing 'x=refused'"):
        column(texts)
    np.testing.assert_array_equal(column(texts, missing="x=refused"), [*range(30), NAN])
    assert column(texts, categorical="x").tolist() == texts


def test_missing_markers():
    table = read({"a": [0, -999, 5], "b": ["0", "-999.0", "5"]}, missing="-999,A=0")
    np.testing.assert_array_equal(table.features[["a", "b"]].T, [[NAN, NAN, 5], [0, NAN, 5]])
    with pytest.raises(InputError, match="no column 'chol'"):
        read({"a": [1, 2]}, missing="chol=0")


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        *((text, "2024-01-31") for text in ["2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024"]),
        *(
            (text, "2024-01-31")
            for text in ["31 Jan 2024", "31-JAN-24", "Wed, January 31st, 2024", "20240131", "45322"]
        ),
        ("01.02.2024", "2024-02-01"),
        ("2024-03", "2024-03-01"),
        ("2024-01-31T23:30:05.5+01:00", "2024-01-31 22:30:05.5"),
        ("1/31/2024 12:15 AM", "2024-01-31 00:15"),
        ("8:30", "1970-01-01 08:30"),
    ],
)
def test_dates(text, moment):
    first, second = column([text, ""], name="visit date")
    assert first == pd.Timestamp(moment)
    assert second is pd.NaT


def test_date_order():
    texts = ["01/02/2024", "03/04/2024"]
    with pytest.raises(InputError, match=r"index 0: in '01/02/2024'.*--date-order"):
        column(texts)
    assert column(texts, date_order="dmy").dt.month.tolist() == [2, 4]
    assert column(texts, date_order="mdy").dt.month.tolist() == [1, 3]
    assert column([*texts, "12/25/2024"]).dt.month.tolist() == [1, 3, 12]
    with pytest.raises(InputError, match="'2024-02-30' in column 'x' is not a date"):
        column([f"2024-02-{day}" for day in range(20, 31)])


def test_dataframe_types():
    zoned = pd.to_datetime(["2024-01-01 01:00", "2024-06-01 02:00"]).tz_localize("Europe/Zurich")
    assert column(zoned).tolist() == [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-06-01")]
    assert column(pd.to_timedelta([1, 2], "min")).tolist() == [60, 120]
    assert column([1, "2.5"]).tolist() == [1, 2.5]
    assert column(pd.Categorical([3, 7])).tolist() == ["3", "7"]
    assert column(pd.cut([1, 9], [0, 5, 10])).tolist() == ["(0, 5]", "(5, 10]"]
    with pytest.raises(InputError, match=r"'x'.*--drop"):
        column([[1, 2], [3]])


@pytest.mark.parametrize(
    ("labels", "classes", "numbers", "label_type"),
    [
        (["Yes", "no", "yes ", "Yes"], ("no", "Yes"), [1, 0, 1, 1], "text"),
        (["10", "2", "2.0", "2", "-1", "10"], ("-1", "2", "10"), [2, 1, 1, 1, 0, 2], "integer"),
        ([1.0, 0.0, 1.0], ("0", "1"), [1, 0, 1], "integer"),
        (["0,5", "1,5"], ("0.5", "1.5"), [0, 1], "float"),
        (["TRUE", "FALSE"], ("FALSE", "TRUE"), [1, 0], "boolean"),
        (["None", "Mild"], ("Mild", "None"), [1, 0], "text"),
    ],
)
def test_labels(labels, classes, numbers, label_type):
    table = read({"y": labels})
    assert (table.classes, table.target.tolist(), table.label_type) == (classes, numbers, label_type)


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (np.arange(700) % 70 + 1, "regression"),
        (np.arange(110) % 11, "classification"),
        (np.arange(260) % 26, "classification"),
        (np.random.default_rng(0).poisson(8, 2000), "regression"),
        (np.arange(100) % 4 / 2, "regression"),
        ([120, 340, 95, 410], "regression"),
    ],
)
def test_task(values, task):
    table = read({"y": values})
    assert table.task == task
    assert table.notes[0].startswith(f"Task: {task}")


def test_comparisons():
    assert read({"n": [0, 3, None, 1]}, target="n > 0").target.tolist() == [0, 1, 1]
    assert read({"n": ["Dead", "alive"]}, target="n==dead").target.tolist() == [1, 0]
    assert read({"n": [0, 3], "n>0": ["b", "a"]}, target="n>0").classes == ("a", "b")


def test_rows_without_target_or_client_are_counted():
    table = read({"c": ["a", "", "NA", "a", "b"], "y": ["1", "0", "0", "?", ""]}, client="c")
    assert table.client.tolist() == ["a", "NA"]
    assert table.notes[0].startswith("Left out 2 rows without a target")
    assert table.notes[1].startswith("Left out 1 row without a client")


def test_client_spellings():
    names = ["Basel", "Basel", "BASEL ", "007", "7", "7.0", "a", "A"]
    assert read({"c": names}, client="c").client.tolist() == ["Basel"] * 3 + ["007", "7", "7", "a", "A"]
    assert read({"c": [1.0, 2e15, None]}, client="c").client.tolist() == ["1", "2000000000000000"]
    assert "two clients" in read({"c": ["Basel", "Basel."]}, client="c").warnings[0]


def test_split_and_time():
    columns = {"s": ["Train", "dev", "TEST"], "t": ["1970-01-02", "1970-01-01", "1970-01-01 00:01"]}
    table = read(columns, split_column="s", time="t")
    assert (table.split.tolist(), table.time.tolist()) == ([0, 1, 2], [86400, 0, 60])
    assert (list(table.features), table.seasons_only) == (["x", "t"], ("t",))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [1, 1]}, {}, "nothing to learn"),
        ({"y": [None, None]}, {}, "has no values"),
        ({"y": ["a", "b"]}, {"task": "regression"}, "regression needs numbers, but column 'y' holds words"),
        ({"y": [1.5, np.inf, 2]}, {}, "no finite number"),
        ({"y": np.arange(3000) // 2}, {"task": "classification"}, "limit is 1,000"),
        ({"y": [0, 1]}, {"target": None}, "--target"),
        ({"y": [0, 1]}, {"target": "y>many"}, "must compare with a number"),
        ({"y": [0, 1]}, {"client": "Y"}, "both --target and --client"),
        ({"y": [0, 1]}, {"drop": "x"}, "no column left"),
        ({"y": [0, 1]}, {"text": "x", "numeric": "x"}, "only one of"),
        ({"s": ["train", "later"]}, {"split_column": "s"}, "index 1.*'later'"),
        ({"t": ["spring", "autumn"]}, {"time": "t"}, "dates or numbers, but column 't' holds words"),
    ],
)
def test_refusals(columns, options, message):
    with pytest.raises(InputError, match=message):
        read(columns, **options)
