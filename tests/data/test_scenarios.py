import itertools

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.linear_model import Ridge, RidgeClassifier

import tailorfed

DIFFERENCES = ("nothing", "inputs", "concept", "both")


def truth_between(made, one, other):
    """What differs between two sets of rows, as scipy and scikit-learn see it."""
    x = made.x.reshape(len(made.x), -1)
    inputs = ks_2samp(x[one], x[other], method="asymp").pvalue.min() < 1e-6
    numbers = made.y.dtype.kind == "f"
    first, second = ((Ridge if numbers else RidgeClassifier)().fit(x[rows], made.y[rows]) for rows in (one, other))
    concept = first.score(x[other], made.y[other]) < 0.5 * second.score(x[other], made.y[other])
    return {(False, False): "nothing", (True, False): "inputs", (False, True): "concept"}.get((inputs, concept), "both")


@pytest.mark.parametrize("options", [{}, {"task": "regression"}, {"form": "images"}])
def test_the_sixteen_cases_are_what_they_say(options):
    for across, over in itertools.product(DIFFERENCES, DIFFERENCES):
        made = tailorfed.scenario(across, over, clients=4, rows=1200, strength=1, seed=1, **options)
        early, late = made.time < 360, made.time >= 840
        first, last = made.client == "0", made.client == "3"
        assert truth_between(made, first & early, last & early) == across
        assert truth_between(made, first & early, first & late) == over


@pytest.mark.parametrize("staggered", [False, True])
@pytest.mark.parametrize("pace", ["sudden", "gradual", "recurring"])
def test_rows_change_when_the_truth_says(pace, staggered):
    made = tailorfed.scenario("concept", "concept", pace=pace, staggered=staggered, clients=3, rows=300)
    starts = set()
    for client, before in zip("012", (0, 1, 0), strict=True):
        concept = made.concept[made.client == client]
        change, *back = (change for change in made.changes if change.client == client)
        until = back[0].start if back else 300
        assert (change.inputs, change.concept, len(back)) == (False, True, pace == "recurring")
        assert set(concept[: change.start]) | set(concept[until:]) == {before}
        assert set(concept[change.end : until]) == {before + 2}
        assert len(set(concept[change.start : change.end])) == (2 if pace == "gradual" else 0)
        starts.add(change.start)
    assert len(starts) == (3 if staggered else 1)
    assert made.groups == (("0", "2"), ("1",))
    assert not made.domain.any()


def test_the_seed_decides_everything():
    first, again, other = (tailorfed.scenario("both", "both", pace="gradual", seed=seed).load() for seed in (1, 1, 2))
    assert first.fingerprint == again.fingerprint != other.fingerprint


def test_own_images_keep_their_classes_in_the_first_concept_only():
    shades = np.array([0, 80, 160, 240], np.uint8)
    images, classes = np.broadcast_to(shades[:, None, None, None], (4, 3, 8, 8)), np.array(list("abcd"))
    made = tailorfed.scenario("concept", "concept", form=(images, classes), rows=40)
    shown = classes[np.rint((made.x.mean(axis=(1, 2, 3)) + 1) * 127.5 / 80).astype(int)]
    assert np.array_equal(made.y == shown, made.concept == 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"over_time": "input"}, "Did you mean 'inputs'"),
        ({"across_clients": "both", "clients": 1}, "clients cannot be 1"),
        ({"strength": 0}, "strength cannot be 0"),
        ({"form": "images", "task": "regression"}, "Images have classes"),
        ({"form": (np.zeros((5, 3)), np.arange(5))}, r"shape \(5, 3\)"),
        ({"form": (np.zeros((4, 8, 8)), np.arange(4) % 2)}, "have 2 classes"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(tailorfed.InputError, match=cause):
        tailorfed.scenario(**options)
