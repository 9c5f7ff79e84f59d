import numpy as np
import pytest
from evaluate.as_json import curve_panels
from evaluate.examples import grouped_weights, make_results
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from tailorfed.report.sections.collaboration import block_means, collaboration_panel, group_order


def test_the_order_keeps_every_cluster_of_scipys_tree_together():
    taken = np.random.default_rng(0).random((40, 40)) * (1 - np.eye(40))
    taken /= taken.sum(1, keepdims=True)
    place = np.argsort(group_order(taken))
    _, clusters = hierarchy.to_tree(hierarchy.average(squareform(2 - (taken + taken.T), checks=False)), rd=True)
    for cluster in clusters:
        assert np.ptp(place[cluster.pre_order()]) == cluster.count - 1


def test_cells_stay_with_their_clients():
    weights = grouped_weights(9)
    figure = collaboration_panel("fedamp", weights, list("012345678")).figure
    order = [int(name) for name in figure["layout"]["yaxis"]["ticktext"]]
    assert np.count_nonzero(np.diff(np.array(order) % 3)) == 2
    expected = np.where(np.eye(9), np.nan, 100 * weights[np.ix_(order, order)])
    np.testing.assert_allclose(np.array(figure["data"][0]["z"], float), expected, rtol=5e-3)


def test_groups_show_among_1000_clients():
    panel = collaboration_panel("fedamp", grouped_weights(1000, groups=4), [str(i) for i in range(1000)])
    cells = np.array(panel.figure["data"][0]["z"])
    np.testing.assert_array_equal(cells > cells.mean(), np.kron(np.eye(4), np.ones((25, 25))))
    assert "keeps 80.0%" in panel.caption


def test_block_means_leave_out_the_diagonal():
    np.testing.assert_allclose(block_means(1 - np.eye(11), 4)[0], np.ones((4, 4)))


def test_clients_that_take_nothing_from_others():
    assert collaboration_panel("fedamp", np.eye(2), ["a", "b"]).figure["data"][0]["z"] == [[None, 0], [0, None]]


def test_a_long_curve_is_thinned_and_keeps_its_selected_round():
    results = make_results(pulls={"ditto": 9})
    curve = [{"round": r, "val": r / 10_000, "val_loss": None, "bytes": 0} for r in range(1, 5001)]
    results["methods"]["ditto"].update(curve=curve, selected_round=1234, rounds=5000)
    line, selected = curve_panels(results)[0].figure["data"]
    assert len(line["x"]) < 210 and line["x"][-1] == 5000
    assert (selected["x"], selected["y"]) == ([1234], [pytest.approx(12.34)])
