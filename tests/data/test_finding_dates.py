"""The date of the event orders the split and keeps its seasons as inputs. Other dates do neither."""

import numpy as np
import pandas as pd
import pytest

import tailorfed
from tailorfed.errors import InputError

ROWS = 400
RANDOM = np.random.default_rng(0)
WHEN = pd.Series(pd.Timestamp("2019-01-01") + pd.to_timedelta(RANDOM.permutation(1200)[:ROWS], "D"))
BORN = pd.Series(pd.Timestamp("1935-01-01") + pd.to_timedelta(RANDOM.integers(22_000, size=ROWS), "D"))
OTHER = WHEN.sample(frac=1, random_state=1, ignore_index=True)
STAY = pd.to_timedelta(RANDOM.integers(20, size=ROWS), "D")
NOISE = RANDOM.normal(size=ROWS)
UNIX = (WHEN - pd.Timestamp(0)) // pd.Timedelta("1s")


def table(columns):
    """The target is the true day, so that a split shows its order."""
    return pd.DataFrame({"site": np.arange(ROWS) % 2, "x": NOISE, **columns, "y": UNIX / 86_400})


def prepare(columns, **options):
    return tailorfed.load(table(columns), client="site", target="y", accept="all", **options).prepare()


def is_in_time_order(federation):
    parts = federation.train, federation.val, federation.test
    return all((np.diff(np.concatenate([part.y[part.of(client)] for part in parts])) > 0).all() for client in (0, 1))


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"päivä": WHEN.dt.strftime("%d.%m.%Y")}, "päivä"),
        ({"a": BORN, "b": WHEN}, "b"),
        ({"out": WHEN + STAY, "in": WHEN}, "in"),
        ({"signup": OTHER, "order_date": WHEN}, "order_date"),
        ({"last_contact": OTHER, "b": WHEN}, "b"),
        ({"k": WHEN.dt.strftime("%Y%m%d").astype(int)}, "k"),
        ({"timestamp": UNIX}, "timestamp"),
        ({"created_at": UNIX * 1000}, "created_at"),
        ({"date_num": (1970 + UNIX / 86_400 / 365.2425).round(4)}, "date_num"),
    ],
)
def test_the_event_orders_the_split_and_keeps_its_seasons(columns, name):
    federation = prepare(columns)
    assert federation.split.time == name
    assert is_in_time_order(federation)
    assert f"in later months (by {name!r})" in federation.split.meaning
    names = federation.schema.inputs.feature_names
    assert name not in names
    days = federation.test.y.astype(float) * federation.schema.target_scale + federation.schema.target_mean
    season = federation.test.x[:, names.index(f"{name} (sin 365d)")]
    assert np.allclose(season, np.sin(2 * np.pi * days / 365.2425), atol=0.02)


@pytest.mark.parametrize(
    "columns",
    [
        {"Jahr": WHEN.dt.year, "Monat": WHEN.dt.month, "Tag": WHEN.dt.day},
        {"sold_year": WHEN.dt.year, "sold_month": WHEN.dt.month_name(), "sold_day_of_month": WHEN.dt.day},
    ],
)
def test_a_date_in_parts(columns):
    federation = prepare({"year_built": BORN.dt.year, **columns})
    assert federation.split.time == ", ".join(columns)
    assert is_in_time_order(federation)
    assert set(columns) <= {column.name for column in federation.schema.inputs.columns}


@pytest.mark.parametrize(
    ("columns", "days"),
    [
        ({"YearMonth": WHEN.dt.strftime("%Y%m").astype(int)}, 31),
        ({"k": WHEN.dt.strftime("%YM%m")}, 31),
        ({"k": WHEN.dt.to_period("Q").astype(str)}, 92),
        ({"k": "Q" + WHEN.dt.quarter.astype(str) + WHEN.dt.strftime(" %Y")}, 92),
        ({"k": WHEN.dt.strftime("%G-W%V")}, 7),
        ({"year": WHEN.dt.year, "quarter": WHEN.dt.quarter}, 92),
        ({"Jahr": WHEN.dt.isocalendar().year, "KW": WHEN.dt.isocalendar().week}, 7),
        ({"år": WHEN.dt.year, "månad": WHEN.dt.month}, 31),
        ({"rok": WHEN.dt.year, "miesiąc": WHEN.dt.month}, 31),
    ],
)
def test_months_quarters_and_weeks(columns, days):
    federation = prepare(columns)
    assert federation.split.time == ", ".join(columns)
    for client in (0, 1):
        assert (
            federation.train.y[federation.train.of(client)].max() < federation.test.y[federation.test.of(client)].min()
        )
    if len(columns) == 1:
        starts = tailorfed.load(table(columns), client="site", target="y", accept="all")._examples.time
        assert ((UNIX - starts) / 86_400).between(0, days - 1).all()


@pytest.mark.parametrize(
    "columns",
    [
        {"postcode": WHEN.dt.strftime("%Y%m").astype(int)},
        {"year": WHEN.dt.year, "day_of_week": WHEN.dt.day_of_week, "hours_per_week": STAY.days},
        {"født": WHEN},
        {"a": BORN},
        {"Geburtsdatum": WHEN},
        {"a": WHEN, "age": 2024 - WHEN.dt.year},
        {"birth_year": BORN.dt.year, "birth_month": BORN.dt.month},
        {"date_of_last_followup": WHEN},
        {"a": WHEN.where(np.arange(ROWS) % 3 == 0)},
        {"a": pd.Timestamp("2024-05-01")},
        {"a": pd.to_datetime(["2020-01-01", "2021-06-01"] * (ROWS // 2))},
        {"account": UNIX},
    ],
)
def test_other_dates_leave_the_split_random(columns):
    federation = prepare(columns)
    assert federation.split.time is None
    assert not is_in_time_order(federation)


def test_time_none_splits_at_random_and_a_dropped_date_still_orders():
    assert not is_in_time_order(prepare({"date": WHEN}, time="none"))
    dropped = prepare({"date": WHEN}, drop="date")
    assert is_in_time_order(dropped)
    assert dropped.schema.inputs.feature_names == ("x",)


def test_a_named_time_gives_what_a_found_one_does():
    for columns in ({"date": WHEN}, {"timestamp": UNIX}):
        found, named = prepare(columns), prepare(columns, time=next(iter(columns)))
        assert np.array_equal(found.test.x, named.test.x)


def test_two_unrelated_dates_stop_the_run_with_the_options():
    with pytest.raises(InputError, match=r"""'a', 'b'.*`time='a'`.*`time="none"`"""):
        prepare({"a": WHEN, "b": OTHER})
    assert is_in_time_order(prepare({"a": WHEN, "b": OTHER}, time="a"))


def test_a_date_that_may_be_of_birth_stops_the_run():
    young = pd.Timestamp("1990-01-01") + (BORN - BORN.min()) / 3
    with pytest.raises(InputError, match="may hold dates of birth"):
        prepare({"a": young.dt.floor("D")})


def test_a_child_s_birth_date_is_known_by_staying_the_same():
    child = RANDOM.permutation(ROWS // 4).repeat(4)
    columns = {"site": child % 2, "patient": child, "a": WHEN[child].to_numpy()}
    assert (prepare(columns).split.group, prepare(columns).split.time) == ("patient", None)


def test_rows_of_one_day_stay_together():
    federation = prepare({"date": WHEN.dt.to_period("M").dt.start_time})
    for client in (0, 1):
        months = [
            set(pd.to_datetime(days.round(), unit="D").to_period("M"))
            for part in (federation.train, federation.val, federation.test)
            for days in [part.y[part.of(client)] * federation.schema.target_scale + federation.schema.target_mean]
        ]
        assert max(months[0]) < min(months[1]) <= max(months[1]) < min(months[2])
