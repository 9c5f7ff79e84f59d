"""What a `Result` gives a notebook and a service."""

import datetime

import numpy as np
import pandas as pd
import pytest
import torch
from support import load_visits, visits

import tailorfed
from tailorfed.data.encode.table_encoder import Corrections, Reading
from tailorfed.data.read.tables.plain_row import read_plain_row
from tailorfed.data.read.tables.predict import read_for_prediction

QUICK = {"model": "linear", "rounds": 2, "batch_size": 64, "lr": 0.3, "executor": "reference", "quiet": True}


def labelled_visits():
    table = visits().set_axis([f"visit {number}" for number in range(180)])
    table.loc["visit 3", "readmitted"] = None
    return table


@pytest.fixture(scope="module")
def result():
    return tailorfed.run(load_visits(labelled_visits()), ["fedavg-ft", "local"], baselines=False, repeats=2, **QUICK)


def test_the_test_rows_predictions_line_up_with_the_users_table(result):
    tested = result.test_predictions()
    rows = labelled_visits().loc[tested.index]
    pd.testing.assert_frame_equal(tested.drop(columns="observed"), result.predict(rows), atol=1e-5)
    assert tested.observed.tolist() == rows.readmitted.tolist()
    score = result.results["methods"][result.best_method]["test"]["pooled"]
    assert (tested.prediction == tested.observed).mean() == pytest.approx(score)


def test_the_table_has_every_repeat(result):
    table = tailorfed.open_run(result.path).table()
    assert len(table) == 2 * 3 * 2
    for (method, repeat), rows in table.groupby(["method", "repeat"]):
        pooled = result.results["methods"][method]["repeats"]["test"]["values"][repeat - 1]
        assert np.average(rows.test, weights=rows.n_test) == pytest.approx(pooled)


def test_it_displays_and_plots(result):
    assert "<td" in result._repr_html_() and "fedavg-ft" in result._repr_html_()
    gains = result.table().query("method == 'fedavg-ft' and repeat == 1").gain
    assert result.plot().data[0].x == pytest.approx(sorted(100 * gains, reverse=True))
    assert {trace.name for trace in result.plot("curves").data} == {"fedavg-ft", "local"}
    with pytest.raises(tailorfed.InputError, match="Did you mean 'scores'"):
        result.plot("score")


def test_dicts_predict_as_a_file_does(result, tmp_path):
    rows = visits(5, seed=1)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    expected = result.predict(tmp_path / "rows.csv")
    one_by_one = pd.concat(map(result.predict, rows.to_dict("records")), ignore_index=True)
    for found in (one_by_one, result.predict(rows.to_dict("records")), result.predict(rows.to_dict("list"))):
        pd.testing.assert_frame_equal(found, expected, atol=1e-6)
    with pytest.raises(tailorfed.InputError, match="has no column 'dose'"):
        result.predict({"hospital": "bern", "age": 50, "ward": "lung"})
    with pytest.raises(tailorfed.InputError, match="equally many"):
        result.predict({"age": [50], "dose": [1, 2]})


@pytest.mark.long
def test_a_blend_predicts_as_its_module_does():
    """`predict` takes a short cut through the trees, and skips the models that have no share."""
    table = visits(360).assign(readmitted=lambda rows: np.where((rows.age // 8 % 2 == 0) ^ (rows.dose > 90), "a", "b"))
    alone = tailorfed.methods.Local(search=True)
    result = tailorfed.run(load_visits(table), alone, baselines=False, **QUICK | {"model": "mlp"})
    rows = table.query("hospital == 'bern'").head(10)
    module = result.model("bern")
    assert {"forest", "boosting"} & set(module.models)
    expected = module(result.encode(rows)).softmax(dim=1).detach()
    found = [result.predict(row)[["p_a", "p_b"]].to_numpy()[0] for row in rows.to_dict("records")]
    torch.testing.assert_close(torch.tensor(np.array(found)).float(), expected)
    np.testing.assert_allclose(result.predict(rows)[["p_a", "p_b"]], expected, atol=1e-6)


ODD_VALUES = [
    *(
        None,
        np.nan,
        pd.NA,
        pd.NaT,
        "",
        " NA ",
        "-",
        "?",
        "none",
        -999,
        "-999",
        -999.0,
        True,
        np.True_,
        "TRUE",
        0,
        1,
        1.0,
    ),
    *(
        "1.0",
        "01",
        "1,5",
        "1.234",
        " 12",
        "12 kg",
        "1e2",
        2.5,
        np.float32(50.1),
        np.int8(3),
        1e9,
        1e300,
        np.inf,
        10**30,
    ),
    *("LUNG ", "lung\n", "\xa0lung", "L", "unseen", "sore\tthroat", "2023-02-30", "2023-03-04", "2023-03-04 05:06"),
    *(
        "04/03/2023",
        "1950-01-01",
        2023.25,
        20230304,
        "2023Q1",
        44990.5,
        1677888000.0,
        datetime.date(2023, 5, 6),
        pd.Timestamp("2023-05-06 07:08:09", tz="Asia/Tokyo"),
    ),
]
MENDS = Corrections(
    rename={"Alter": "age"}, recode={"ward": {"l": "lung", "1": "?"}}, scale={"dose": (2, 1)}, absent=("gaps",)
)


@pytest.mark.long
@pytest.mark.parametrize(
    "reading",
    [
        Reading(),
        Reading(missing_in=dict.fromkeys(["age", "dose", "cost", "grade"], ("-999",)), mends=MENDS),
        Reading(decimal=","),
    ],
)
def test_a_plain_row_is_encoded_as_the_tables_reader_does(reading):
    random = np.random.default_rng(0)
    table = visits(300).assign(
        cost=random.lognormal(3, 2.5, 300).round(2),
        gaps=np.where(random.random(300) < 0.2, np.nan, random.normal(size=300)),
        grade=random.choice(["1", "2", "3+", None], 300),
        smokes=random.random(300) < 0.3,
        seen=pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(900 * 24, size=300), "h"),
        note=[
            " ".join(random.choice(["sore", "throat", "bad", "cough", "mild", "since", "monday"], 6))
            for _ in range(300)
        ],
    )
    encoder = load_visits(table, time="none", group="none", text="note").prepare().schema.inputs.with_reading(reading)
    assert {column.kind for column in encoder.columns} == {"number", "category", "date", "text"}
    rows = table.rename(columns={"age": "Alter"} if reading.mends.rename else {}).head(10).to_dict("records")
    assert sum(read_plain_row(row, encoder, "hospital") is not None for row in rows) >= 8
    for name in rows[0]:
        for value in ODD_VALUES:
            row = rows[0] | {name: value}
            if quick := read_plain_row(row, encoder, "hospital"):
                full = read_for_prediction(pd.DataFrame([row]), encoder, "hospital")
                assert (quick.x.tolist(), quick.client.tolist(), quick.notes) == (
                    full.x.tolist(),
                    full.client.tolist(),
                    full.notes,
                ), (name, value)
