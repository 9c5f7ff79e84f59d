"""What the ordinary client answers, against the rows that it was given."""

import numpy as np

from tailorfed.check.simulation import Scenario, simulate
from tailorfed.clients.contract import EvaluateRequest, PredictRequest, SummaryRequest
from tailorfed.core.steps.training import Training
from tailorfed.methods import FedAvg


def test_answers_are_sums_over_the_clients_that_are_asked():
    random = np.random.default_rng(0)
    sizes = {"a": 7, "b": 4, "c": 9}
    rows = {name: (random.normal(size=(size, 3)), random.normal(size=size)) for name, size in sizes.items()}
    scenario = Scenario(rows, 1, ["linear"], Training(0.1, 4))
    test = scenario.federation().test
    with simulate(FedAvg(), scenario) as simulation:
        simulation.train(None)
        client, downlink = simulation.population.client, simulation.downlink()

        counts = client.summarize(SummaryRequest(2, {0: None, 2: None}, downlink))
        assert {index: count.train for index, count in counts.items()} == {0: 7, 2: 9}

        def score(outputs, y, sizes):
            return np.array([sizes.sum(), np.square(outputs[:, 0] - y).sum()])

        (outputs,) = client.predict(PredictRequest(1, [0, 1, 2], downlink, ["test"]))
        errors = np.square(outputs[:, 0] - test.y)
        is_asked = np.repeat([True, False, True], test.sizes)
        sums = client.evaluate(EvaluateRequest(1, [0, 2], downlink, score, "test"))
        assert is_asked.any()
        np.testing.assert_allclose(sums, [is_asked.sum(), errors[is_asked].sum()])
