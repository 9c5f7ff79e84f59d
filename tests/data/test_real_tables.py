"""Real tables load with no option for the split, and keep their predictors."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

import tailorfed
from tailorfed.experiment.planning.holding_out import few_rows

pytestmark = pytest.mark.long

HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
VOWEL = "part,speaker,sex,a,b,c,d,e,f,g,h,i,j,vowel"
# The file, its options, the columns of the person and the time, and those that are rightly no inputs.
TABLES = {
    "heart-disease": ({"names": HEART, "target": "num>0"}, None, None, ()),
    "contraception/Contraception.csv": ({"client": "district", "target": "use"}, None, None, ("rownames", "woman")),
    "vowel/vowel-context.data": ({"names": VOWEL, "client": "speaker", "target": "vowel"}, None, None, ()),
    "gusto/gusto.csv.xz": ({"client": "regl", "target": "day30"}, None, None, ()),
    "wisdm-v1.1/WISDM_ar_v1.1_transformed.arff.xz": (
        {"client": "user", "target": "class"},
        None,
        None,
        ("UNIQUE_ID", "XAVG"),
    ),
    "parkinsons-telemonitoring/parkinsons_updrs.data": (
        {"client": "subject#", "target": "total_UPDRS"},
        None,
        None,
        (),
    ),
    "electricity/elec.csv.xz": ({"target": "class", "partition": "iid"}, None, None, ()),
    "beijing-air-quality": ({"client": "station", "target": "PM2.5"}, None, "year, month, day, hour", ("No",)),
    "stroke-trial/outcome.csv.xz": ({"client": "COUNTRY", "target": "dead_or_dependent"}, None, None, ()),
    "stroke-trial/events.csv.xz": ({"client": "COUNTRY", "target": "ID14"}, None, None, ()),
    "stroke-trial/survival.csv.xz": ({"client": "COUNTRY", "target": "DIED", "drop": "TD"}, None, None, ()),
    "tcga-brca/patients.csv.xz": (
        {"client": "center", "target": "E", "drop": "T", "split_column": "fold"},
        None,
        None,
        (),
    ),
    "rand-health/visits.csv.xz": ({"client": "site", "target": "mdvis"}, "zper", None, ()),
    "hotel-rates/bookings.csv.xz": (
        {"client": "market_segment", "target": "avg_price_per_room"},
        None,
        "arrival_date_num",
        (),
    ),
    "weather-australia/days.csv.xz": ({"client": "Location", "target": "RainTomorrow"}, None, "Date", ()),
}


def check(data, group, time, no_inputs):
    federation, table = data.prepare(), data._examples.features.table
    assert (federation.split.group, federation.split.time) == (group, time)
    assert not table.are_lookalikes
    assert table.not_inputs == tuple(filter(None, [group]))
    inputs = {column.name for column in federation.schema.inputs.columns}
    assert set(table.features) - inputs <= set(no_inputs)
    return federation


@pytest.mark.parametrize("name", TABLES)
def test_a_table(shared_data, name):
    options, *expected = TABLES[name]
    federation = check(tailorfed.load(shared_data / name, **options), *expected)
    if expected[1] in ("Date", "arrival_date_num"):
        assert f"{expected[1]} (sin 365d)" in federation.schema.inputs.feature_names


@pytest.mark.parametrize(
    ("name", "x", "y"), [("school/school.mat", "X", "Y"), ("landmine/LandmineData.mat", "feature", "label")]
)
def test_cells_of_matlab(shared_data, name, x, y):
    stored = loadmat(shared_data / name)
    frames = {
        client: pd.DataFrame(inputs.astype(float)).add_prefix("x").assign(y=labels[:, 0])
        for client, (inputs, labels) in enumerate(zip(stored[x][0], stored[y][0], strict=True))
    }
    check(tailorfed.load(frames, target="y"), None, None, ("x27",))


def test_patients_dealt_to_sites_are_found_without_their_columns_names(shared_data):
    table = pd.read_csv(shared_data / "parkinsons-telemonitoring/parkinsons_updrs.data").drop(columns="motor_UPDRS")
    table = table.assign(site=table["subject#"] % 6).rename(columns={"subject#": "k", "age": "a", "sex": "b"})
    check(tailorfed.load(table, client="site", target="total_UPDRS"), "k", None, ())


def test_a_held_out_region_is_scored_on_all_its_rows(shared_data):
    table = pd.read_csv(shared_data / "gusto/gusto.csv.xz")
    data = tailorfed.load(table, client="regl", target="day30", drop="grpl,grps")
    tested = few_rows(data.prepare(0, ["16"]).newcomers, 0, 0).test
    assert np.bincount(tested.y).tolist() == table.day30[table.regl == 16].value_counts().sort_index().tolist()
