from dataclasses import replace

import numpy as np
import pytest
from evaluate.as_json import describe_differences
from evaluate.examples import FEATURE_NAMES, make_federation
from sklearn.feature_selection import f_classif


@pytest.mark.parametrize("block_values", [50, 600, 10**6])
def test_input_summaries_equal_those_of_the_pooled_rows(block_values, monkeypatch):
    monkeypatch.setattr("tailorfed.evaluate.results.differences.BLOCK_VALUES", block_values)
    federation = make_federation(clients=8, sizes=([50, 0, 9, 30, 1, 80, 20, 40], 0, 0))
    x, owners = federation.train.x.astype(float), federation.train.owners
    differences = describe_differences(federation, show_small=True)
    shifts = (x[owners == 2].mean(0) - x.mean(0)) / x.std(0)
    client = differences["clients"]["site-2"]
    assert client["input_distance"] == pytest.approx(np.sqrt(np.mean(shifts**2)), rel=1e-3)
    assert client["top_feature"] == FEATURE_NAMES[np.abs(shifts).argmax()]
    assert "site-1" not in differences["clients"]
    f = f_classif(x, owners)[0]
    adjusted_r_squared = ((f - 1) / (f + (230 - 7) / (7 - 1))).clip(0)
    between = {feature["name"]: feature["between_clients"] for feature in differences["inputs"]["features"]}
    assert between == pytest.approx(dict(zip(FEATURE_NAMES, adjusted_r_squared, strict=True)), abs=1e-4)
    assert list(between.values()) == sorted(between.values(), reverse=True)


def test_alike_clients_lie_as_far_as_chance_says():
    federation = make_federation(clients=200, sizes=(12, 0, 0))
    np.random.default_rng(0).shuffle(federation.train.x)
    clients = describe_differences(federation)["clients"].values()
    ratios = [(client["input_distance"] / client["input_distance_by_chance"]) ** 2 for client in clients]
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_label_shares():
    federation = make_federation(clients=2, sizes=(4, 0, 0))
    federation.train.y[:] = [0, 0, 0, 1, 1, 1, 1, 1]
    differences = describe_differences(federation, show_small=True)
    assert differences["labels"] == {"classes": ["class 0", "class 1"], "shares": [0.38, 0.62]}
    client = differences["clients"]["site-0"]
    assert (client["label_shares"], client["label_distance"]) == ([0.75, 0.25], 0.38)


def test_targets_are_in_the_users_units():
    federation = make_federation(clients=2, classes=0, sizes=(2, 0, 0))
    federation.train.y[:] = [0, 1, -1, -1]
    client = describe_differences(federation, show_small=True)["clients"]["site-0"]
    assert (client["target_mean"], client["target_std"]) == (104, 4)


def test_constant_inputs_and_tokens_are_passed_over_and_pixels_are_named_by_place():
    federation = make_federation(features=None)

    def inputs(x):
        return describe_differences(replace(federation, train=replace(federation.train, x=x)))["inputs"]

    pixels = np.full((120, 2, 3), 0.1, np.float32)
    assert inputs(pixels) is None
    assert inputs(np.arange(120).reshape(-1, 1)) is None
    pixels[:, 1, 2] = federation.train.owners
    assert inputs(pixels) == {"features": [{"name": "x[1, 2]", "between_clients": 1}]}


def test_many_clients_and_classes_are_cut_down():
    differences = describe_differences(make_federation(clients=1500, classes=40, sizes=(5, 0, 0)))
    assert (len(differences["clients"]), len(differences["labels"]["classes"])) == (1000, 12)


def test_a_label_or_an_input_of_a_few_people_is_left_out():
    federation = make_federation(clients=2, classes=4, sizes=(80, 0, 0))
    train = replace(federation.train, people=np.arange(160) // 4)
    train.y[:] = np.repeat([0, 1, 2, 3, 0, 2], [32, 32, 8, 8, 40, 40])  # class 3 is two people, as is site-0's class 2
    train.x[:, 5] = np.arange(160) < 16  # four people have it
    differences = describe_differences(replace(federation, train=train))
    assert differences["labels"]["classes"] == ["class 0", "class 1", "class 2"]
    assert [own["label_shares"] for own in differences["clients"].values()] == [[0.5, 0.5, None], [0.5, 0, 0.5]]
    assert FEATURE_NAMES[5] not in str(differences)


def test_a_small_client_cannot_be_had_by_subtraction():
    federation = make_federation(clients=3, classes=0, sizes=([40, 40, 2], 0, 0))
    before = describe_differences(federation)
    federation.train.y[80:], federation.train.x[80:] = 1000, 1000
    assert describe_differences(federation) == before
    assert describe_differences(make_federation(sizes=(4, 0, 0))) is None
