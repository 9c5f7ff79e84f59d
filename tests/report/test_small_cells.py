"""The small-cell rule in the reports of a diagnosis and a stream."""

import numpy as np
import pandas as pd

import tailorfed


def visits(sizes):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    age = rng.normal(50 + 15 * site, 5)
    day = np.concatenate([np.linspace(0, 100, size) for size in sizes])
    return pd.DataFrame({"site": [f"s{own}" for own in site], "day": day, "age": age, "cost": rng.normal(age, 5)})


def test_a_diagnosis_does_not_picture_a_client_of_a_few_people(tmp_path):
    data = tailorfed.load(visits([90, 90, 3]).drop(columns="day"), client="site", target="cost")
    hidden, asked = (tailorfed.diagnose(data, show_small_clients=show) for show in (False, True))
    inputs, all_inputs = (found.findings["details"]["across_clients"]["inputs"] for found in (hidden, asked))
    assert inputs["profile"]["shifts"] == [*all_inputs["profile"]["shifts"][:2], None]
    assert all_inputs["profile"]["shifts"][2][0] > 0.5
    assert [own["name"] for own in inputs["clients"]] == ["s0", "s1"]
    assert "s2<br>" not in hidden.write_page(tmp_path).read_text().replace("\\u003c", "<")
    assert "s2<br>" in asked.write_page(tmp_path).read_text().replace("\\u003c", "<")


def test_a_diagnosis_does_not_picture_clients_that_are_people(tmp_path):
    table = visits([90, 90, 90]).drop(columns="day").rename(columns={"site": "patient"})
    found = tailorfed.diagnose(tailorfed.load(table, client="patient", target="cost"))
    assert found.across_clients["inputs"] and found.findings["withheld"] == 3
    assert 'class="plot"' not in found.write_page(tmp_path).read_text()


def test_no_point_of_a_streams_curve_is_of_a_few_rows():
    data = tailorfed.load(visits([200, 30, 4]), client="site", target="cost", time="day")
    clients = tailorfed.stream(data, "fedavg", model="linear", quiet=True).results["methods"]["fedavg"]["clients"]
    assert min(clients["s1"]["curve"]["rows"]) >= 5 and sum(clients["s1"]["curve"]["rows"]) == clients["s1"]["n_test"]
    assert clients["s2"]["n_test"] > 0 and clients["s2"]["test"] is None and clients["s2"]["curve"]["rows"] == []
