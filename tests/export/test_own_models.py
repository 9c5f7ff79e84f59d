"""The models that a client finds alone (trees, a kernel, its own scaling) export as networks do."""

import numpy as np
import pandas as pd
import pytest

import tailorfed
from tailorfed.models.local_model import Kernel, Trees

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def sales():
    """Steps in time at one shop, which suit trees, and a smooth surface a thousand times as high at the other."""
    random, rows = np.random.default_rng(0), 900
    a, b = random.normal(size=(2, rows)).round(3)
    when = pd.Timestamp("2022-01-03") + pd.to_timedelta(random.integers(24 * 60, size=rows), unit="h")
    shop = random.choice(["steps", "waves"], rows)
    steps = 2.0 * (when.hour % 12 < 3) + 3 * (a > 0.3) * (b < 0.5)
    y = np.where(shop == "steps", steps, 1000 * np.sin(1.5 * (a + b))) + random.normal(0, 0.1, rows)
    return pd.DataFrame({"shop": shop, "a": a, "b": b, "when": when, "y": y})


@pytest.mark.parametrize("target", ["y", "y>1"])
def test_the_script_predicts_as_the_run_does(sales, target, tmp_path, assert_same_predictions):
    sales.to_csv(file := tmp_path / "sales.csv", index=False)
    result = tailorfed.run(tailorfed.load(file, client="shop", target=target, time="none"), quiet=True)
    kinds = {type(part) for shop in result.clients for part in result.model(shop, "local").modules()}
    assert {Trees, Kernel} <= kinds
    for shop, method, format in (("steps", "local", "onnx"), ("waves", "local", "onnx"), ("steps", "auto", "torch")):
        folder = result.export(shop, tmp_path / f"{shop}-{method}", format=format, method=method)
        assert_same_predictions(result, folder, file, shop, method, tolerance=1e-5 * result.stored.schema.target_scale)
