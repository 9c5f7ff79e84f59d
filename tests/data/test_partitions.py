import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from tailorfed.data.features.shift import rotate
from tailorfed.data.loading import load
from tailorfed.data.synthetic.partition_spec import parse_partition
from tailorfed.data.synthetic.partitions import divide
from tailorfed.errors import InputError

BALANCED = np.arange(20_000) % 10


def counts(labels, text, clients, seed=0):
    """[clients, classes]"""
    owner = divide(labels, parse_partition(text), clients, np.random.default_rng(seed)).owner
    table = np.zeros((clients, labels.max() + 1), dtype=int)
    np.add.at(table, (owner, labels), 1)
    return table


def whole(x, y, **options):
    return load((x, y), val_share=0, test_share=0, **options).prepare(0).train


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    class_sizes=st.lists(st.integers(1, 80), min_size=2, max_size=7),
    rule=st.sampled_from(["iid", "dirichlet:0.0001", "dirichlet:0.1", "dirichlet:50", "groups:2"]),
    quantity=st.sampled_from(["", "+quantity:0.0001", "+quantity:1"]),
    draw=st.data(),
)
def test_all_rows_are_dealt_and_no_client_is_starved(class_sizes, rule, quantity, draw):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    clients = draw.draw(st.integers(2, len(labels)))
    table = counts(labels, rule + quantity, clients)
    assert table.sum(axis=0).tolist() == class_sizes
    assert table.sum(axis=1).min() >= (10 if len(labels) >= 20 * clients else min(3, len(labels) // clients))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    class_sizes=st.lists(st.integers(1, 40), min_size=2, max_size=7),
    each=st.integers(1, 4),
    clients=st.integers(1, 30),
    quantity=st.sampled_from(["", "+quantity:0.01"]),
)
def test_each_client_has_exactly_k_labels_whenever_that_is_possible(class_sizes, each, clients, quantity):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    if len(class_sizes) <= each * clients <= sum(min(size, clients) for size in class_sizes):
        assert ((counts(labels, f"labels:{each}{quantity}", clients) > 0).sum(axis=1) == each).all()
    else:
        with pytest.raises(InputError):
            counts(labels, f"labels:{each}{quantity}", clients)


def test_iid_and_labels_give_even_sizes():
    assert set(counts(np.arange(103) % 2, "iid", 10).sum(axis=1)) == {10, 11}
    assert counts(BALANCED, "iid", 4) == pytest.approx(500, abs=70)
    assert set(counts(BALANCED, "labels:2", 20).ravel()) == {0, 500}


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_dirichlet_shares_have_the_variance_of_the_distribution(alpha):
    shares = counts(np.arange(100_000) % 200, f"dirichlet:{alpha}", 10) / 500
    assert shares.var() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.15)


def test_a_thousand_skewed_clients_are_repaired_and_stay_skewed():
    table = counts(BALANCED, "dirichlet:0.1", 1000)
    sizes = table.sum(axis=1)
    assert sizes.min() == 10
    assert (table.max(axis=1) / sizes)[sizes == 10].mean() > 0.7


def test_quantity_skews_sizes_and_not_labels():
    table = counts(BALANCED, "quantity:0.5", 20)
    sizes = table.sum(axis=1)
    assert sizes.max() > 20 * sizes.min()
    assert table[sizes.argmax()] / sizes.max() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("dominant", [[[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]], [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]])
def test_groups_draw_four_fifths_from_their_own_classes(dominant):
    data = load((BALANCED, BALANCED), partition=f"groups:{len(dominant)}", clients=15, val_share=0, test_share=0)
    train = data.prepare(0).train
    assert [name for group in data.groups for name in group] == list(data.clients)
    for group, classes in zip(data.groups, dominant, strict=True):
        for name in group:
            assert np.isin(train.y[train.of(data.clients.index(name))], classes).mean() == pytest.approx(0.8, abs=0.01)


def test_a_regression_target_is_divided_by_its_quantiles():
    y = np.random.default_rng(0).permutation(1000) + 0.5
    train = whole(y, y, partition="labels:1", clients=10)
    deciles = sorted(np.unique(train.x[train.of(client)] // 100).tolist() for client in range(10))
    assert deciles == [[decile] for decile in range(10)]


def test_the_partition_seed_alone_decides():
    prints = [
        load((BALANCED, BALANCED), partition="iid+shift:1", partition_seed=seed).fingerprint for seed in (1, 1, 2)
    ]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize("degrees", [0, 17, -45, 90])
def test_rotation_agrees_with_scipy(degrees):
    images = np.random.default_rng(0).random((2, 3, 9, 12), dtype=np.float32)
    expected = ndimage.rotate(images, degrees, axes=(2, 3), reshape=False, order=1, mode="nearest")
    assert rotate(images, degrees) == pytest.approx(expected, abs=1e-5)


def test_shift_is_one_affine_change_for_each_client():
    x, y = np.random.default_rng(0).normal(5, 2, (300, 2)), np.arange(300) % 3
    plain, shifted = (whole(x, y, partition=text, clients=3) for text in ("iid", "iid+shift:0.5"))
    assert np.array_equal(plain.y, shifted.y)
    gains = set()
    for rows in map(plain.of, range(3)):
        line = np.polyfit(plain.x[rows, 0], shifted.x[rows, 0], 1)
        assert np.polyval(line, plain.x[rows, 0]) == pytest.approx(shifted.x[rows, 0], abs=1e-4)
        gains.add(round(line[0], 3))
    assert len(gains) == 3


def test_shift_shows_each_client_the_same_image_in_its_own_way():
    x = np.tile(np.random.default_rng(0).random((1, 1, 8, 8)), (40, 1, 1, 1))
    train = whole(x, np.arange(40) % 2, partition="shift:0.5", clients=4)
    assert [len(np.unique(train.x[train.of(client)], axis=0)) for client in range(4)] == [1] * 4
    assert len(np.unique(train.x, axis=0)) == 4
    assert train.x.min() >= 0
    assert train.x.max() <= 1


@pytest.mark.parametrize(
    ("text", "clients", "message"),
    [
        ("dirichlit:0.1", 5, "Did you mean 'dirichlet:0.1'"),
        ("dirichlet", 5, "as in dirichlet:0.1"),
        ("dirichlet:nan", 5, "needs a number"),
        ("dirichlet:0", 5, "needs a number"),
        ("labels:1.5", 5, "whole number"),
        ("iid:5", 5, "`clients`"),
        ("iid+labels:2", 5, "Keep one"),
        ("shift:1+shift:1", 5, "twice"),
        ("labels:11", 5, "there are 10"),
        ("labels:2", 4, "`clients=5`"),
        ("groups:5", 4, "more clients"),
        ("dirichlet:0.1", 101, "impossible"),
    ],
)
def test_bad_partitions(text, clients, message):
    with pytest.raises(InputError, match=message):
        load((BALANCED[:100], BALANCED[:100]), partition=text, clients=clients)
