"""A column that gives the target away, or a placeholder, stops a run until the user chooses."""

import numpy as np
import pandas as pd
import pytest

import tailorfed
from tailorfed.data.options import DataOptions
from tailorfed.data.sites import SiteData
from tailorfed.data.streams.rows import stream_rows
from tailorfed.errors import InputError

ROWS = 300


def visits(seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"site": random.choice(["a", "b"], ROWS), "age": random.normal(60, 12, ROWS).round(1)})
    return frame.assign(
        noise=random.normal(size=ROWS), rain=random.lognormal(size=ROWS), y=random.integers(2, size=ROWS)
    )


def load(frame, **options):
    return tailorfed.load(frame, client="site", target="y", **options)


LEAKS = {
    "the label in words": lambda f: f.assign(leak=f.y.map({0: "home", 1: "morgue"})),
    "finer than the label": lambda f: f.assign(leak=f.y * 3 + f.index % 3),
    "with gaps": lambda f: f.assign(leak=f.y.where(f.index % 5 > 0)),
    "the amount behind it": lambda f: f.assign(y=f.rain > 1, leak=f.rain).drop(columns="rain"),
    "filled only for one class": lambda f: f.assign(leak=f.rain.where(f.y == 1)),
    "a date for one class": lambda f: f.assign(leak=pd.to_datetime(f.index * 10**14).where(f.y == 1)),
    "another unit": lambda f: f.assign(y=f.noise * 10, leak=(f.noise * 18 + 32).round(1)).drop(columns="noise"),
    "a logarithm": lambda f: f.assign(y=f.rain, leak=np.log(f.rain)).drop(columns="rain"),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_certain_leak_stops_the_run(kind):
    frame = LEAKS[kind](visits())
    with pytest.raises(InputError, match=r"'leak' gives the target 'y' away.*`drop='leak'`.*`accept='leak'`"):
        load(frame)
    load(frame, drop="leak")
    assert "leak" in [column.name for column in load(frame, accept="leak").prepare(0).schema.inputs.columns]


STRONG = {
    "right 97 times in 100": lambda f: f.assign(test=np.where(f.index % 33 == 0, 1 - f.y, f.y)),
    "an AUC of 0.98": lambda f: f.assign(marker=3 * f.y + f.noise),
    "an easy task": lambda f: f.assign(
        first=9 * f.y + f.noise, second=4 * f.y + f.age / 12, third=4 * f.y + np.log(f.rain)
    ),
    "a correlation of 0.999": lambda f: f.assign(y=f.age + 0.5 * f.noise),
    "row numbers of a sorted table": lambda f: f.sort_values("y").assign(row=range(ROWS)),
    "a patient's ID": lambda f: f.assign(patient=f.index // 6, y=f.index // 6 % 2, site="a"),
    "clients of different sizes": lambda f: f.assign(
        size=f.noise + 1e4 * (f.site == "a"), y=f.rain + 1e4 * (f.site == "a")
    ),
}


@pytest.mark.parametrize("kind", STRONG)
def test_a_strong_predictor_is_not_stopped(kind):
    for seed in range(5):
        assert load(STRONG[kind](visits(seed))).clients


@pytest.mark.parametrize(
    ("values", "codes"),
    [(range(1, 7), [999]), (range(1, 6), [98, 99]), ([0, 1], [-9]), (range(0, 5000, 50), [-999]), (range(40), [999.9])],
)
def test_a_placeholder_stops_the_run(values, codes):
    grades = np.resize(np.array(values, float), ROWS)
    grades[7:27] = np.resize(codes, 20)
    frame, markers = visits().assign(grade=grades), ",".join(f"grade={code}" for code in codes)
    with pytest.raises(
        InputError, match=rf"20 rows \(the first is .*index 7\).*`missing='{markers}'`.*`accept='grade'`"
    ):
        load(frame)
    for options, is_missing in (({"missing": markers}, True), ({"accept": "grade"}, False)):
        columns = load(frame, **options).prepare(0).schema.inputs.columns
        assert next(column.flag_missing for column in columns if column.name == "grade") == is_missing


@pytest.mark.parametrize("day", ["9999-12-31", "1900-01-01"])
def test_a_placeholder_among_dates(day):
    born = pd.Series(pd.date_range("1925-01-01", periods=ROWS, freq="90D").strftime("%Y-%m-%d"))
    frame = visits().assign(born=born.mask(born.index % 30 == 0, day))
    with pytest.raises(InputError, match=rf"'born' has {day}.*10 rows.*`missing='born={day}'`"):
        load(frame, time="none")
    columns = load(frame, time="none", missing=f"born={day}").prepare(0).schema.inputs.columns
    assert next(column.flag_missing for column in columns if column.name == "born")


def test_the_first_year_of_a_census_is_no_placeholder():
    years = [f"{year}-01-01" for year in range(1900, 2000, 10)]
    assert load(visits().assign(census=np.resize(years, ROWS)), time="none").clients


@pytest.mark.parametrize(
    ("column", "message"),
    [(lambda f: f.y * 2, "gives the target 'y' away"), (lambda f: np.resize([1, 2, 3, 999], ROWS), "has 999")],
)
def test_a_member_and_a_stream_stop_too(column, message, tmp_path):
    visits().assign(site="a", t=range(ROWS), odd=column).to_csv(path := tmp_path / "a.csv", index=False)
    options = {"client": "site", "target": "y", "time": "t"}
    readers = (
        lambda **more: SiteData.read(path, "a", DataOptions(**options, **more), 0),
        lambda **more: SiteData.read(path, "a", DataOptions(**options, **more), 0, warm_up=50),
        lambda **more: stream_rows(path, options | more),
    )
    for read in readers:
        with pytest.raises(InputError, match=f"'odd' {message}"):
            read()
        assert read(accept="odd") and read(drop="odd")


def test_a_placeholder_in_the_target_is_named_with_its_line(tmp_path):
    frame = visits().assign(y=lambda f: (50 + f.noise + f.rain).mask(f.index == 8, 999999))
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"'y' has 999999.*line 10"):
        load(tmp_path / "t.csv")


@pytest.mark.parametrize("values", [range(18, 100), [199, 299, 499, 999], range(960, 1040), range(-12, 30), [0, 99]])
def test_true_values_with_a_placeholders_digits_are_not_stopped(values):
    assert load(visits().assign(value=np.resize(np.array(values), ROWS))).clients
