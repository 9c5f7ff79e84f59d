"""A member's split over several trainings, while its file grows and is corrected."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tailorfed.data.options import DataOptions
from tailorfed.data.sites import SiteData
from tailorfed.data.split.earlier.record import EarlierSplits
from tailorfed.errors import InputError


def patients(count, start=0):
    """`weight` tells the rows apart for the test."""
    generator = np.random.default_rng(start)
    return pd.DataFrame(
        {
            "weight": generator.permutation(count) / 8 + start / 8 + 40,
            "age": generator.integers(30, 90, count),
            "dose": generator.gamma(2, 50, count).round(1),
            "ward": generator.choice(["heart", "lung", "skin"], count),
            "sex": generator.choice(["f", "m"], count),
            "outcome": generator.choice(["yes", "no"], count),
        }
    )


class Site:
    def __init__(self, folder, **options):
        self.path, self.options, self.records = folder / "site.csv", {"target": "outcome"} | options, []

    def train(self, frame, by="weight", warm=False, lost=False, **options):
        """The values of `by` in the training, validation and test rows."""
        frame.to_csv(self.path, index=False)
        earlier = EarlierSplits(tuple(self.records), warm, lost)
        self.data = SiteData.read(
            self.path, "bern", DataOptions(**self.options | options), len(self.records), earlier=earlier
        )
        record = self.data.split_record
        self.records.append(record)
        parts = [set(frame[by][(record.marks == part) & record.is_used]) for part in range(3)]
        assert self.data.sizes == tuple(int(((record.marks == part) & record.is_used).sum()) for part in range(3))
        return parts


def test_the_first_split_is_a_simulations_and_the_same_file_keeps_it(tmp_path):
    site = Site(tmp_path)
    first = site.train(patients(100))
    assert site.data.fingerprint == SiteData.read(site.path, "bern", DataOptions(target="outcome"), 0).fingerprint
    assert site.train(patients(100)) == first


@pytest.mark.parametrize("change", ["shuffled", "a column more", "a column less", "corrected", "respelled", "target"])
def test_people_keep_their_side_however_the_file_is_saved(tmp_path, change):
    site = Site(tmp_path)
    first = site.train(patients(100))
    frame = pd.concat([patients(60, 100), patients(100)], ignore_index=True).sample(frac=1, random_state=0)
    frame, options = {
        "shuffled": (frame[frame.columns[::-1]], {}),
        "a column more": (frame.assign(height=np.arange(160) % 7), {}),
        "a column less": (frame.drop(columns="dose"), {}),
        "corrected": (frame.assign(age=frame.age + 1), {}),
        "respelled": (frame.assign(age=frame.age.astype(float), ward=frame.ward.str.upper(), sex=" " + frame.sex), {}),
        "target": (frame, {"target": "sex", "drop": ("age", "dose")}),
    }[change]
    second = site.train(frame, **options)
    assert all(before <= after for before, after in zip(first, second, strict=True))
    assert [len(part) for part in second] == [104, 24, 32]
    assert site.data.with_new_test_rows().sizes[2] == 12


def test_rows_are_recognized_by_the_teams_columns_when_all_else_has_changed(tmp_path):
    site = Site(tmp_path)
    frame = patients(100)
    first = site.train(frame.assign(batch=np.arange(100) % 3, room=np.arange(100) % 4))
    columns = [(name, "empty") for name in frame if name != "outcome"]
    site.records = [site.data.split_record_for(SimpleNamespace(columns=columns))]
    assert site.train(frame[::-1], warm=True) == first


def test_a_persons_later_rows_follow_them_and_new_people_are_split_by_time(tmp_path):
    def stays(people, month):
        frame = patients(len(people), 1000 * month).assign(patient_id=[f"P{number}" for number in people])
        days = pd.Timestamp(2024, month, 1) + pd.to_timedelta(np.arange(len(people)) * 28 // len(people), "D")
        return frame.assign(admitted=days.strftime("%Y-%m-%d"))

    site = Site(tmp_path, group="patient_id", time="admitted")
    january = stays([number // 2 for number in range(160)], 1)
    first = site.train(january, by="patient_id")
    february = stays(range(180), 2)
    second = site.train(february, by="patient_id", warm=True)  # the file has only the new month
    assert all(before <= after for before, after in zip(first, second, strict=True))
    assert second[2] - first[2] and not (second[0] | second[1]) & second[2]
    new = february[~february.patient_id.isin(january.patient_id)].set_index("patient_id").admitted
    assert new[new.index.isin(second[2])].min() > new[new.index.isin(second[0])].max()


@pytest.mark.parametrize("seed", range(3))
def test_no_two_trainings_differ_by_a_few_people(tmp_path, seed):
    generator = np.random.default_rng(seed)
    site, frame = Site(tmp_path), patients(120)
    trainings = [site.train(frame)]
    for month in range(1, 6):
        gone = generator.choice(len(frame), generator.choice([0, 0, 1, 2]), replace=False)
        frame = pd.concat([frame.drop(frame.index[gone]), patients(generator.choice([1, 3, 9]), 200 * month)])
        trainings.append(site.train(frame := frame.reset_index(drop=True)))
        for earlier in trainings[:-1]:
            for before, after in zip(earlier, trainings[-1], strict=True):
                assert before == after or len(before ^ after) >= 5
        assert sum(map(len, trainings[-1])) >= len(frame) - 30


def test_people_who_had_to_wait_come_in_once_they_are_enough(tmp_path):
    site = Site(tmp_path)
    first = site.train(patients(100))
    assert site.train(pd.concat([patients(100), patients(4, 100)], ignore_index=True)) == first
    assert "4 rows sit this one out" in " ".join(site.data.notes)
    third = site.train(pd.concat([patients(100), patients(4, 100), patients(40, 200)], ignore_index=True))
    assert sum(map(len, third)) == 144


def test_a_warm_start_scores_nobody_who_may_have_been_trained_on(tmp_path):
    frame = patients(100)
    marked = Site(tmp_path, split_column="part")
    trained, _, _ = marked.train(frame.assign(part=["train"] * 70 + ["test"] * 30))
    _, _, tested = marked.train(frame.assign(part=["train"] * 50 + ["test"] * 50), warm=True)
    assert len(tested) == 30 and not tested & trained

    assert [len(part) for part in Site(tmp_path).train(frame, warm=True, lost=True)] == [100, 0, 0]

    site = Site(tmp_path)
    site.train(frame)
    with pytest.raises(InputError, match="cannot be recognized"):
        site.train(frame.drop(columns=["age", "dose"]), warm=True)


@pytest.mark.parametrize("form", ["arrays", "images"])
def test_arrays_and_images_keep_their_side(tmp_path, form):
    pixels = np.random.default_rng(0).integers(256, size=(90, 6, 6), dtype=np.uint8)

    def train(numbers, records):
        path = tmp_path / f"{len(records)}{'.npz' * (form == 'arrays')}"
        if form == "arrays":
            np.savez(path, x=pixels[numbers].reshape(len(numbers), -1) / 255, y=numbers % 2)
        else:
            numbers = numbers[np.argsort(numbers % 2, kind="stable")]  # in the order in which they are read
            for place, number in enumerate(numbers):
                (path / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels[number]).save(path / "ab"[number % 2] / f"{place:03}.png")
        data = SiteData.read(path, "bern", DataOptions(), len(records), earlier=EarlierSplits(records))
        record = data.split_record_for(SimpleNamespace(columns=()))
        return record, dict(zip(numbers.tolist(), record.marks.tolist(), strict=True))

    record, first = train(np.arange(50), ())
    _, second = train(np.arange(90)[::-1], (record,))
    assert first.items() <= second.items() and list(second.values()).count(2) == 18


def test_two_evaluations_never_score_people_who_differ_by_one(tmp_path):
    def visits_of(ids, start):
        return patients(len(ids), start).assign(patient=[f"P{number:04}" for number in ids])

    def scored(*parts):
        site.train(pd.concat(parts, ignore_index=True))
        site.records[-1] = replace(site.records[-1], is_of_training=False)
        return site.data.with_new_test_rows(from_all_parts=True).sizes[2]

    site = Site(tmp_path, group="patient")
    trained, added = visits_of(range(200), 0), visits_of(range(200, 240), 200)
    site.train(trained)
    assert scored(trained, added) == 40
    training = np.flatnonzero(site.records[0].marks == 0)[:6]
    assert scored(trained, added, visits_of([*training, 300], 300)) == 40
