"""Public data sets load as published. The expected counts are their publishers'."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tailorfed.data.load_table import read_table
from tailorfed.data.options import DataOptions
from tailorfed.data.read.checks.suspects import refuse_suspects
from tailorfed.data.survey.fit_encoder import fit_encoder

HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
VOWEL = "split,speaker,sex,a,b,c,d,e,f,g,h,i,j,vowel"


def load(path, **options):
    table = read_table(path, DataOptions(**options))
    rng = np.random.default_rng(0)
    clients = pd.Series(table.client).groupby(table.client).indices.values()
    return table, fit_encoder(table, [rows[rng.random(len(rows)) < 0.65] for rows in clients])


@pytest.mark.parametrize(
    ("path", "options", "clients", "class_sizes", "left_out"),
    [
        ("heart-disease", {"names": HEART, "target": "num>0"}, 4, [411, 509], []),
        ("gusto/gusto.csv.xz", {"client": "regl", "target": "day30", "drop": "grpl,grps"}, 16, [37979, 2851], []),
        ("contraception", {"client": "district", "target": "use"}, 60, [1175, 759], ["rownames", "woman"]),
        ("vowel", {"names": VOWEL, "client": "speaker", "target": "vowel"}, 15, [90] * 11, []),
        (
            "wisdm-v1.1",
            {"client": "user", "target": "class"},
            36,
            [528, 1625, 306, 246, 632, 2081],
            ["UNIQUE_ID", "XAVG"],
        ),
        ("sentiment-sentences", {"names": "sentence,label", "target": "label"}, 3, [1500, 1500], []),
    ],
)
def test_classification(shared_data, path, options, clients, class_sizes, left_out):
    table, fitted = load(shared_data / path, **options)
    used = {column.name for column in fitted.encoder.columns}
    assert len(set(table.client)) == clients
    assert np.bincount(table.target).tolist() == class_sizes
    assert [name for name in table.features if name not in used] == left_out
    assert not fitted.warnings


def test_parkinsons(shared_data):
    path = shared_data / "parkinsons-telemonitoring" / "parkinsons_updrs.data"
    table, fitted = load(path, client="subject#", target="total_UPDRS")
    expected = pd.read_csv(path)
    np.testing.assert_allclose(table.target, expected["total_UPDRS"], rtol=1e-12)
    np.testing.assert_allclose(table.features, expected.drop(columns=["subject#", "total_UPDRS"]), rtol=1e-12)
    (warning,) = fitted.warnings
    assert "'motor_UPDRS' may leak" in warning


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("heart-disease", {"names": HEART, "target": "num>0"}),
        ("hotel-rates", {"client": "market_segment", "target": "avg_price_per_room"}),
        ("rand-health", {"client": "site", "target": "mdvis"}),
        ("stroke-trial/outcome.csv.xz", {"client": "COUNTRY", "target": "dead_or_dependent"}),
        ("wisdm-v1.1", {"client": "user", "target": "class"}),
    ],
)
def test_no_client_is_stopped_as_a_member(shared_data, path, options):
    table = read_table(shared_data / path, DataOptions(**options))
    clients = pd.Series(table.client).groupby(table.client).indices
    assert len(clients) > 3
    for rows in clients.values():
        own = replace(table, features=table.features.iloc[rows], target=table.target[rows], client=None, people=None)
        refuse_suspects(own)


def test_beijing(shared_data):
    table, fitted = load(shared_data / "beijing-air-quality", client="station", target="PM2.5")
    assert (table.task, len(table.target), len(set(table.client))) == ("regression", 420_768 - 8_739, 12)
    assert "Left out 'No'" in " ".join(fitted.notes)
    (warning,) = fitted.warnings
    assert "'PM10' may leak" in warning
