import pytest

import tailorfed
from tailorfed.methods import BoostedTrees


@pytest.mark.long
@pytest.mark.parametrize(("format", "target"), [("onnx", "outcome"), ("torch", "age")])
def test_exported_trees_predict_as_the_run_does(format, target, visits, tmp_path, assert_same_predictions):
    data = tailorfed.load(visits.dropna(subset=target), client="site", target=target, missing="chol=0", val_share=0)
    result = tailorfed.run(data, BoostedTrees(leaves=8), rounds=20, quiet=True, baselines=False)
    result.export("bern", tmp_path / "export", format=format)
    visits.to_csv(tmp_path / "rows.csv", index=False)
    assert_same_predictions(result, tmp_path / "export", tmp_path / "rows.csv", "bern")
    assert result.predict(visits, client="bern").iloc[:, -1].nunique() > 30
