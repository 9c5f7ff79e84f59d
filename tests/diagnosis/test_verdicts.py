"""On data that is made here, and not by `tailorfed.scenario`."""

import numpy as np
import pytest
from scipy.signal import lfilter

import tailorfed

NOTHING = {"inputs": False, "labels": False, "concept": False}
ODD = (np.arange(6) % 2 == 1)[:, None]
HALVES = [["0", "2", "4"], ["1", "3", "5"]]


def diagnose(x, y, timed=False, order=slice(None)):
    """From [clients, rows, ...]."""
    client, time = np.indices(y.shape).reshape(2, -1)
    arrays = {"x": x.reshape(y.size, *x.shape[2:]), "y": y.ravel(), "client": client} | ({"t": time} if timed else {})
    arrays = {name: values[order] for name, values in arrays.items()}
    return tailorfed.diagnose(tailorfed.load(arrays, time="t" if timed else None))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def detail(found, aspect, axis="across_clients"):
    return found.findings["details"][axis][aspect]


def names(entries):
    return [entry["name"] for entry in entries]


def test_like_clients_with_heavy_tails_and_a_rare_class_are_seldom_told_apart():
    claims = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = np.exp(rng.standard_normal((5, 120, 3)))
        found = diagnose(x, x[..., 0] * rng.random((5, 120)) > 3, timed=True)
        claims += found.across_clients != NOTHING or found.over_time != NOTHING
    assert claims <= 1


def test_a_moved_column_is_named_with_its_share_of_variance_and_its_client():
    x = normal(6, 1000, 4)
    x[4, :, 2] += 1
    found = diagnose(x, x[..., 0] > 0)
    assert found.across_clients == NOTHING | {"inputs": True}
    inputs = detail(found, "inputs")
    assert names(inputs["columns"]) == ["x[2]"]
    assert inputs["size"] == pytest.approx(x[..., 2].mean(axis=1).var() / x[..., 2].var(), abs=0.005)
    assert names(inputs["clients"])[0] == "4"
    assert found.groups == [["0", "1", "2", "3", "5"], ["4"]]


def test_inputs_that_differ_only_in_how_they_go_together():
    x = normal(6, 300, 3)
    x[..., 1] = 0.8 * x[..., 1] + np.where(ODD, 0.6, -0.6) * x[..., 2]
    assert diagnose(x, x[..., 0] > 0).across_clients == NOTHING | {"inputs": True}


@pytest.mark.parametrize("relation", [lambda x: x[..., 1], lambda x: x[..., 1] * x[..., 2]])
@pytest.mark.parametrize("moved", [0, 0.7])
def test_opposite_concepts_and_their_groups(relation, moved):
    x = normal(6, 400, 4) + moved * normal(6, 1, 4, seed=1)
    found = diagnose(x, (relation(x) > 0) ^ ODD)
    assert (found.across_clients["inputs"], found.across_clients["concept"]) == (bool(moved), True)
    assert found.groups == HALVES
    assert names(detail(found, "concept")["columns"])[0] in ("x[1]", "x[2]")
    assert found.methods[0] == "hypcluster"


@pytest.mark.parametrize("moved", [0.5, 1.5, 4])
@pytest.mark.parametrize("classes", [True, False])
def test_moved_inputs_under_one_curved_relation_are_no_change_of_concept(moved, classes):
    x = normal(6, 400, 3) + np.where(ODD, moved, -moved)[..., None] * [1, 0, 0]
    y = x[..., 0] * x[..., 1] + np.sin(2 * x[..., 0])  # a line fitted to each half has the opposite slope
    found = diagnose(x, y > 0 if classes else y)
    assert found.across_clients["inputs"] and not found.across_clients["concept"]
    assert ("cannot be told" in str(found)) == (moved == 4)


def test_label_shift_is_put_down_to_the_labels():
    y = np.random.default_rng(1).random((6, 500)) < np.where(ODD, 0.2, 0.8)
    found = diagnose(normal(6, 500, 3) + 0.8 * y[..., None], y)
    assert found.across_clients == {"inputs": True, "labels": True, "concept": False}
    assert [detail(found, aspect)["explained_by"] for aspect in ("inputs", "concept")] == ["labels", "labels"]
    assert found.groups == HALVES
    assert found.methods == ["fedrod", "fedavg-ft", "auto"]


def test_another_threshold_is_another_concept():
    x = normal(6, 400, 3)
    found = diagnose(x, x[..., 0] + 0.3 * normal(6, 400, seed=1) > 0.6 * ODD)
    assert found.across_clients == {"inputs": False, "labels": True, "concept": True}


def test_instruments_with_their_own_offset_are_put_down_to_the_inputs():
    x = normal(6, 400, 3)
    found = diagnose(x + ODD[..., None] * [1, 0, 0], x[..., 0] + 0.2 * normal(6, 400, seed=1))
    assert found.across_clients == NOTHING | {"inputs": True}
    assert detail(found, "concept")["explained_by"] == "inputs"
    assert "domain-transform" in found.methods


def test_staggered_drift_is_dated_and_is_no_lasting_difference():
    x, changes = normal(6, 480, 3), np.array([120, 150, 210, 270, 330, 360])
    y = (x[..., 0] > 0) ^ (np.arange(480) >= changes[:, None])
    found = diagnose(x, y, timed=True)
    assert (found.across_clients, found.over_time) == (NOTHING, NOTHING | {"concept": True})
    assert detail(found, "concept")["explained_by"] == "time"
    drift = detail(found, "concept", "over_time")
    assert drift["uneven"]
    assert {int(each["name"]): each["around"] for each in drift["clients"]} == dict(enumerate(changes))

    shuffled = diagnose(x, y, timed=True, order=np.random.default_rng(0).permutation(y.size))
    assert shuffled.findings["details"] == found.findings["details"]
    assert any("sorted" in note for note in shuffled.findings["notes"])


@pytest.mark.parametrize("flipped", [False, True])
def test_drifting_inputs_with_and_without_a_new_concept(flipped):
    late = np.arange(500) > 230
    x = normal(4, 500, 3) + late[:, None] * [1.5, 1, 0]
    drift = diagnose(x, (np.sin(x[..., 0]) > x[..., 2]) ^ (late & flipped), timed=True).over_time
    assert (drift["inputs"], drift["concept"]) == (True, flipped)


def test_autocorrelation_is_not_drift_but_does_not_hide_it():
    series = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], normal(4, 900, 3) + normal(900, 3, seed=1), axis=1)[:, 100:]
    x, y = series[..., :2], series[..., 0] + series[..., 2]
    found = diagnose(x, y, timed=True)
    assert found.across_clients == found.over_time == NOTHING
    assert diagnose(x, y).across_clients["inputs"], "taken as independent, these rows do mislead"
    assert diagnose(x + (np.arange(800) > 400)[:, None] * [0, 4], y, timed=True).over_time["inputs"]


def test_a_column_that_is_constant_within_each_client_does_not_drift():
    x = normal(5, 200, 3)
    x[..., 2] = normal(5, 1, seed=1)
    found = diagnose(x, x[..., 0] + x[..., 2] + 0.5 * normal(5, 200, seed=2), timed=True)
    assert found.across_clients["inputs"] and found.over_time == NOTHING


def test_one_client_can_still_drift():
    x = normal(1, 400, 3)
    found = diagnose(x, (x[..., 0] > 0) ^ (np.arange(400) > 200), timed=True)
    assert (found.across_clients, found.over_time["concept"], found.groups) == (NOTHING, True, [["0"]])


def test_a_thousand_tiny_clients():
    x = normal(1000, 6, 2)
    found = diagnose(x, (x[..., 0] > 0) ^ (np.arange(1000) % 2 == 1)[:, None])
    assert found.across_clients == NOTHING | {"concept": True}
    assert sorted(int(name) for group in found.groups for name in group) == list(range(1000))
    assert np.mean([int(name) % 2 == 0 for name in found.groups[0]]) > 0.95


def test_one_column_among_two_thousand():
    x = normal(6, 60, 2000)
    x[..., 1500] += 1.5 * ODD
    assert names(detail(diagnose(x, x[..., 0] > 0), "inputs")["columns"]) == ["x[1500]"]


def test_a_continuum_of_clients_has_no_clear_groups():
    x = normal(40, 100, 2) + normal(40, 1, 2, seed=1) * [0.5, 0]
    assert "no clear groups" in str(diagnose(x, x[..., 1] > 0))


@pytest.mark.parametrize(
    ("partition", "inputs", "labels"), [("iid", False, False), ("iid+shift:0.2", True, False), ("groups:3", True, True)]
)
def test_partitions_of_images(partition, inputs, labels):
    data = tailorfed.load("digits", partition=partition, clients=9)
    found = tailorfed.diagnose(data)
    assert found.across_clients == {"inputs": inputs, "labels": labels, "concept": False}
    if data.groups:
        assert set(map(tuple, found.groups)) == set(data.groups)
