"""A team whose members are on hosts of their own, far from the coordinator."""

import os
from contextlib import closing

import namespaces
import numpy as np
import pytest
from federations import Coordinator, until

DELAY = 0.1  # seconds, in each direction


@pytest.mark.long
def test_a_team_finishes_across_a_slow_network_with_a_partition(tmp_path, hospitals, network_namespaces):
    public_url = f"https://{namespaces.HUB}:{namespaces.RELAY_PORT}"
    with (
        closing(namespaces.Network(hospitals)) as network,
        closing(Coordinator(tmp_path, "--public-url", public_url, prelude=network.on("hub"))) as coordinator,
    ):
        network.relay(coordinator.port, DELAY)
        options = ["--method", "ditto", "--no-baselines", "--model", "linear", "--rounds", 5000, "--patience", 6]
        coordinator.team("create", "t", "--target", "readmitted", *options)
        joined = {name: coordinator.join("t", name, file, prelude=network.on(name)) for name, file in hospitals.items()}
        until(lambda: all(" is in t." in process.output for process in joined.values()), coordinator.outputs)
        processes = [coordinator.server, *joined.values()]
        assert len({os.readlink(f"/proc/{process.pid}/ns/net") for process in processes}) == 4  # noqa: PTH115

        def last_counted():
            return [step["counted"]["ditto"] for step in coordinator.steps("t")[-1:]]

        coordinator.start("t")
        coordinator.reach("t", 2)
        network.cut_off("zurich")
        until(lambda: last_counted() == [[0, 1]], coordinator.outputs)
        network.connect("zurich")
        until(lambda: last_counted() == [[0, 1, 2]], coordinator.outputs)
        coordinator.team("stop", "t")
        results = coordinator.finish("t", joined)
        seconds = np.diff([step["time"] for step in coordinator.steps("t")])

    assert seconds.min() >= 4 * 2 * DELAY  # a round is four exchanges, so the delay was real
    assert all(result.results["methods"]["ditto"]["test"]["pooled"] is not None for result in results.values())
