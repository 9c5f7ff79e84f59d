"""Raw signals. A channel holds each sample's own number, so that every window says which samples it has."""

import itertools
import lzma

import numpy as np
import pandas as pd
import pytest
from made_up_teams import SEED, join

import tailorfed
from tailorfed.data.examples import Target
from tailorfed.data.new_rows import read_new_rows
from tailorfed.data.options import DataOptions
from tailorfed.data.owners import Owners
from tailorfed.data.schema import Schema
from tailorfed.data.signals.split import BlockSplit
from tailorfed.data.sites import SiteData
from tailorfed.errors import InputError

ROLES = {"client": "who", "target": "doing"}
WISDM = {"names": "subject,activity,timestamp,x,y,z", "target": "activity", "time": "timestamp", "window": 200}


def made_up(seed, people=3):
    """`stretch` numbers what no window may leave. Labels, recordings, gaps and holes each end one."""
    rng, parts, stretch = np.random.default_rng(seed), [], itertools.count()
    for person, take in itertools.product(range(people), range(2)):
        clock = 0
        for label in rng.integers(3, size=5):
            size = int(rng.integers(2, 70))
            clock += int(rng.choice([60, 5000]))
            part = {"who": f"p{person}", "take": take, "doing": "abc"[label], "ms": clock + 20 * np.arange(size)}
            parts.append(pd.DataFrame(part).assign(stretch=next(stretch)))
            clock += 20 * size
    frame = pd.concat(parts, ignore_index=True)
    marks = np.repeat(rng.choice(["train", "train", "val", "test"], len(frame)), 23)[: len(frame)]
    frame = frame.assign(n=np.arange(len(frame)), x=rng.standard_normal(len(frame)), mark=marks)
    frame.loc[rng.integers(len(frame), size=3), "x"] = np.nan
    frame.loc[rng.integers(len(frame), size=3), "doing"] = None
    return frame


def steady(people=("ana", "ben"), labels="ab", size=40):
    frame = pd.DataFrame(list(itertools.product(people, labels, range(size))), columns=["who", "doing", "n"])
    return frame.assign(n=np.arange(len(frame)), x=np.sin(np.arange(len(frame))).round(4) + 3 * (frame.doing == "a"))


def numbers(x, schema):
    return np.rint(x[:, 0].astype(float) * schema.inputs.scales[0] + schema.inputs.centers[0]).astype(int)


def samples_of(federation):
    return [numbers(rows.x, federation.schema) for rows in (federation.train, federation.val, federation.test)]


def all_windows(source, **options):
    return samples_of(tailorfed.load(source, val_share=0, test_share=0, min_cell=1, **options).prepare())[0].tolist()


@pytest.mark.parametrize("how", ["random", "time", "marked", "marked in time"])
@pytest.mark.parametrize("case", range(5))
def test_no_sample_is_in_two_splits_and_no_window_spans_a_break(case, how):
    frame, rng = made_up(case), np.random.default_rng(case)
    window = int(rng.integers(3, 16))
    stride = [1, window - 1, window // 2, window, window + 2][case]
    time, mark = "ms" if "time" in how else None, "mark" if "marked" in how else None
    drop = ["stretch", *{"ms", "mark"} - {time, mark}]
    data = tailorfed.load(
        frame, **ROLES, window=window, stride=stride, recording="take", time=time, split_column=mark, drop=drop
    )
    for seed in range(4):
        federation = data.prepare(seed)
        parts = samples_of(federation)
        for one, other in itertools.combinations(parts, 2):
            assert not set(one.flat) & set(other.flat)
        for name, windows in zip(("train", "val", "test"), parts, strict=True):
            rows = getattr(federation, name)
            assert len(windows) and (np.diff(windows) == 1).all()
            assert (np.array(federation.clients)[rows.owners] == frame.who.to_numpy()[windows].T).all()
            assert (np.array(federation.schema.classes)[rows.y] == frame.doing.to_numpy()[windows].T).all()
            assert not np.ptp(frame["stretch" if time else "take"].to_numpy()[windows], axis=1).any()
            assert frame.x.notna().to_numpy()[windows].all()
            assert not mark or (frame.mark.to_numpy()[windows] == name).all()
        given_up = len(data) - sum(map(len, parts))
        assert any(note.startswith(f"Gave up {given_up:,} of {len(data):,} windows") for note in federation.notes)


@pytest.mark.parametrize("in_time_order", [False, True])
def test_each_split_gets_a_window_whenever_any_choice_could_give_it_one(in_time_order):
    rng = np.random.default_rng(0)
    for seed in range(300):
        window, starts = int(rng.integers(2, 9)), np.cumsum(rng.integers(1, 6, size=rng.integers(1, 11)))
        zeros = np.zeros(len(starts), dtype=np.int64)
        target = Target("y", "classification", zeros, ("a",))
        split = BlockSplit(starts, window, Owners(("ana",), zeros), target, in_time_order)(seed, 0.15, 0.2)
        apart = [
            size
            for size in (1, 2, 3)
            if any((np.diff(chosen) >= window).all() for chosen in itertools.combinations(starts, size))
        ]
        assert set(split) - {-1} == set([0, 2, 1][: max(apart)])
        kept, parts = starts[split >= 0], split[split >= 0]
        assert (np.diff(kept)[np.diff(parts) != 0] >= window).all()
        assert not in_time_order or (np.diff(parts) >= 0).all()


def test_the_shares_hold_and_a_split_depends_on_the_seed_but_not_on_other_clients():
    frame = steady(size=1005)
    data = tailorfed.load(frame, **ROLES, window=10)
    first, second = data.prepare(0), data.prepare(1)
    assert len(data) == 4 * 200
    assert [len(rows) for rows in (first.train, first.val, first.test)] == pytest.approx([512, 118, 158], abs=4)
    assert samples_of(first)[2].tolist() != samples_of(second)[2].tolist()
    alone = tailorfed.load(frame[frame.who == "ben"], **ROLES, window=10).prepare(0)
    assert samples_of(alone)[2].tolist() == samples_of(first)[2][first.test.of(1)].tolist()


def test_channels_are_scaled_by_the_samples_of_training_windows_alone():
    frame = steady()
    federation = tailorfed.load(frame, **ROLES, window=6, stride=2).prepare(3)
    trained = np.unique(samples_of(federation)[0])
    assert federation.schema.inputs.centers[1] == pytest.approx(frame.x[trained].mean())
    assert federation.schema.inputs.scales[1] == pytest.approx(frame.x[trained].std(ddof=0))
    frame.loc[~frame.n.isin(trained), "x"] += 1000
    assert tailorfed.load(frame, **ROLES, window=6, stride=2).prepare(3).schema == federation.schema


def test_folders_of_tables_and_of_recordings_give_the_windows_of_one_table(tmp_path):
    frame = steady(size=14).assign(take=lambda own: own.n % 28 // 9)
    for (who, take), rows in frame.groupby(["who", "take"]):
        path = tmp_path / "nested" / who / f"day{take + 8}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows[["doing", "n", "x"]].to_csv(path, index=False, sep=";", decimal=",")
    (tmp_path / "flat").mkdir()
    for who, rows in frame.drop(columns="who").groupby(frame.who):
        rows.to_csv(tmp_path / "flat" / f"{who}.csv", index=False)
    expected = [list(range(first + own, first + own + 4)) for own in (0, 28) for first in (0, 4, 9, 14, 18, 22)]
    cutting = {"window": 4, "stride": 4, "target": "doing"}
    assert all_windows(frame, client="who", recording="take", **cutting) == expected
    assert all_windows(tmp_path / "flat", recording="take", **cutting) == expected
    assert all_windows(tmp_path / "nested", **cutting) == expected
    assert tailorfed.load(tmp_path / "nested", **cutting).clients == ("ana", "ben")


@pytest.mark.parametrize("order", ["shuffled", "newest first", "taking turns", "dates"])
def test_rows_in_another_order_give_the_same_windows(order):
    frame = steady().assign(ms=lambda own: own.n % 80 * 20)
    dates = (pd.Timestamp("2024-01-31 23:59:59") + pd.to_timedelta(frame.ms, unit="ms")).astype(str)
    other = {
        "shuffled": frame.sample(frac=1, random_state=0),
        "newest first": frame[::-1],
        "taking turns": frame.sort_values("ms"),
        "dates": frame.assign(ms=dates),
    }[order]
    expected = all_windows(frame, **ROLES, window=8, time="ms")
    assert len(expected) == 4 * 9
    assert all_windows(other, **ROLES, window=8, time="ms") == expected


def test_a_clock_that_starts_anew_or_jumps_ends_a_stretch():
    frame = steady(["ana"], size=12).assign(
        ms=[0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, *range(15, 21)]
    )
    firsts = [window[0] for window in all_windows(frame, **ROLES, window=5, stride=1, time="ms")]
    assert firsts == [0, 1, 6, 7, 12, 13, 18, 19]
    assert len(all_windows(frame, **ROLES, window=5, stride=1, time="ms", max_gap=3)) == 4 + 8
    assert len(all_windows(frame, **ROLES, window=5, stride=1, time="ms", max_gap=1)) == 4 + 2


def test_without_a_clock_a_person_who_comes_back_later_begins_a_new_stretch():
    frame = steady(size=12)
    frame.loc[5, "who"] = "ben"
    assert [window[0] for window in all_windows(frame, **ROLES, window=6, stride=6)] == [6, 12, 18, 24, 30, 36, 42]


def test_a_window_of_numbers_has_their_mean_as_its_target():
    frame = steady().assign(effort=lambda own: own.n * 0.5)
    federation = tailorfed.load(frame, client="who", target="effort", drop="doing", window=8).prepare()
    y = federation.test.y * federation.schema.target_scale + federation.schema.target_mean
    assert y == pytest.approx(samples_of(federation)[2].mean(axis=1) * 0.5, abs=1e-4)


def test_columns_that_would_give_the_label_away_are_no_channels():
    frame = steady().assign(code=lambda own: (own.doing == "a") * 1, timestamp=lambda own: own.n * 20, note="fine")
    federation = tailorfed.load(frame, **ROLES, window=8).prepare()
    assert federation.schema.inputs.channels == ("n", "x")
    assert all(f"Left out {name!r}" in " ".join(federation.warnings) for name in ("code", "timestamp", "note"))
    assert "code" in tailorfed.load(frame, **ROLES, window=8, numeric="code").prepare().schema.inputs.channels


def test_a_class_or_client_too_short_for_a_window_is_named():
    frame = pd.concat([steady(), steady(["cy"], "c", size=5)], ignore_index=True)
    federation = tailorfed.load(frame, **ROLES, window=8).prepare()
    assert (federation.clients, federation.schema.classes) == (("ana", "ben"), ("a", "b"))
    assert all(part in " ".join(federation.warnings) for part in ("1 class ('c')", "1 client ('cy')"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 41}, "has 40 samples. Give a smaller `window`"),
        ({"window": 1}, "`window` cannot be 1"),
        ({"window": 8, "stride": 0}, "`stride` cannot be 0"),
        ({"stride": 4}, "Add `window`"),
        ({"window": 8, "max_gap": 2}, "Name it with `time`"),
        ({"window": 8, "recording": "take"}, "no column 'take'"),
        ({"window": 8, "recording": "doing"}, "both `target` and `recording`"),
        ({"window": 8, "client": None, "drop": "who"}, "no clients"),
        ({"window": 8, "partition": "iid"}, "`partition` does not go with `window`"),
        ({"window": 8, "drop": "n,x"}, "no column left"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        tailorfed.load(steady(), **ROLES | options)


def test_a_new_recording_is_cut_whatever_its_labels_and_scaled_as_in_training():
    frame = steady().assign(ms=lambda own: own.n * 20)
    schema = tailorfed.load(frame, **ROLES, window=8, time="ms").prepare().schema
    schema = Schema.model_validate_json(schema.model_dump_json())
    new = read_new_rows(frame.iloc[np.r_[34:46, 60:69]], schema)
    assert numbers(new.x, schema).tolist() == [list(range(first, first + 8)) for first in (34, 38, 60)]
    assert (list(new.places["first_line"]), list(new.places["last_line"])) == ([34, 38, 60], [41, 45, 67])
    assert read_new_rows(frame[["n", "x"]][34:42].to_numpy().T[None], schema).x == pytest.approx(new.x[:1], abs=1e-6)
    with pytest.raises(InputError, match=r"has 7\. Give a longer recording"):
        read_new_rows(frame[:7], schema)
    with pytest.raises(InputError, match="no column 'x'"):
        read_new_rows(frame.drop(columns="x"), schema)


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("{},{},{},{};", "Exported today\n"),
        ("{}\t{}\t{}\t{};", ""),
        ('"{}","{}","{}","{};"', ""),
        ("{},{},{},{};,", ""),
    ],
    ids=["title", "tabs", "quoted", "trailing comma"],
)
def test_a_semicolon_that_ends_each_record_is_not_part_of_the_last_channel(tmp_path, line, title):
    frame = steady()
    rows = [line.format(*row) for row in frame.itertuples(index=False)]
    (tmp_path / "log.txt").write_text(title + "\n".join([",".join(frame)] * bool(title) + rows))
    found = tailorfed.load(tmp_path / "log.txt", names=list(frame), **ROLES, window=8)
    assert found.fingerprint == tailorfed.load(frame, **ROLES, window=8).fingerprint


@pytest.mark.parametrize(
    "options",
    [{}, {"time": "ms"}, {"split_column": "mark"}, {"target": "stretch", "task": "regression"}],
    ids=["random", "time", "marked", "regression"],
)
def test_members_of_a_team_get_the_windows_of_a_simulation(tmp_path, options):
    frame = made_up(7)
    frame.loc[frame.who == "p2", "doing"] = "a"  # a member with one class
    chosen = {"target": "doing", "window": 8, "recording": "take"} | options
    frame = frame.drop(columns={"stretch", "ms", "mark", "doing"} - set(chosen.values()))
    for who, rows in frame.drop(columns="who").groupby(frame.who):
        rows[rows.columns[:: -1 if who == "p1" else 1]].to_csv(tmp_path / f"{who}.csv", index=False)
    sources = {who: tmp_path / f"{who}.csv" for who in frame.who.unique()}
    simulated, (sites, agreement) = tailorfed.load(tmp_path, **chosen).prepare(SEED), join(sources, **chosen)
    assert agreement.schema.classes == simulated.schema.classes
    for (number, site), part in itertools.product(enumerate(sites.values()), ("train", "val", "test")):
        own, together = getattr(site.prepare(agreement.schema), part), getattr(simulated, part)
        np.testing.assert_allclose(own.x, together.x[together.of(number)], atol=1e-5)
        np.testing.assert_allclose(own.y, together.y[together.of(number)], atol=1e-5)
    other = SiteData.read(tmp_path / "p0.csv", "p0", DataOptions(**chosen | {"window": 6}), SEED, agreement.outline)
    assert "windows have 8 samples" in str(other.differences(agreement.outline))


def test_real_raw_files_without_a_header(shared_data):
    path = shared_data / "wisdm-2019" / "raw_watch_accel" / "data_1601_accel_watch.txt.xz"
    federation = tailorfed.load(path, client="subject", **WISDM).prepare()
    assert all(len(set(rows.y)) == 18 for rows in (federation.train, federation.val, federation.test))
    lines = lzma.decompress(path.read_bytes()).decode().splitlines()[:200]
    first = np.array([line.rstrip(";").split(",")[3:] for line in lines], dtype=float)
    encoder = federation.schema.inputs
    window = federation.train.x[federation.train.y == 0][0]
    assert window.T * encoder.scales + encoder.centers == pytest.approx(first, abs=1e-4)
