"""Real members search alone, and find that their scales are mixed, as simulated clients do."""

import numpy as np
import pandas as pd
import pytest

import tailorfed


@pytest.mark.long
def test_shops_that_differ_1000_times_end_as_in_a_simulation(coordinator, tmp_path):
    random, files = np.random.default_rng(0), {}
    (tmp_path / "shops").mkdir()
    for name, size in {"hyper": 1000, "kiosk1": 1, "kiosk2": 1}.items():
        frame = pd.DataFrame(random.uniform(-2, 2, (100, 2)), columns=["a", "b"])
        frame["y"] = size * (500 + 60 * frame.a - 40 * frame.b + 20 * random.normal(size=100))
        files[name] = tmp_path / "shops" / f"{name}.csv"
        frame.round(2).to_csv(files[name], index=False)
    coordinator.executor = "auto"
    results = coordinator.train("t", files, "--target", "y", "--rounds", 5, "--set", "auto.folds=2")
    data = tailorfed.load(tmp_path / "shops", target="y")
    simulated = tailorfed.run(data, rounds=5, set={"auto.folds": 2}, quiet=True)
    for name, result in results.items():
        assert "mixed_scales = true" in (result.path / "settings.toml").read_text()
        rows = pd.read_csv(files[name])
        for method in ("local", "auto"):
            ours, theirs = (own.predict(rows, client=name, method=method).prediction for own in (result, simulated))
            np.testing.assert_allclose(ours, theirs, rtol=0.005)
