"""`explain`, and the model card of an export."""

import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from federations import Coordinator, write_sites
from scipy.special import expit

import tailorfed

QUICK = {"rounds": 8, "executor": "reference", "batch_size": 64, "lr": 0.2, "quiet": True}


def shops(rows=600):
    """Sales follow the price in the north, and the staff elsewhere. One person in the south is a celebrity."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "shop": np.resize(["east", "north", "south"], rows),
            "price": random.normal(50, 10, rows).round(1),
            "staff": random.normal(8, 2, rows).round(1),
            "noise": random.normal(size=rows).round(2),
            "day": random.choice(["mon", "sat", "sun"], rows, p=[0.6, 0.2, 0.2]),
        }
    )
    table["celebrity"] = 1 * (((table.shop == "east") & (random.random(rows) < 0.1)) | (table.index == 2))
    own = np.where(table.shop == "north", -2 * (table.price - 50), 10 * (table.staff - 8))
    sales = 300 + own + 15 * (table.day == "sat") + 20 * table.celebrity + random.normal(0, 3, rows)
    return table.assign(sales=sales.round(1))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A linear run whose data is gone. The kiosk has three rows."""
    place = tmp_path_factory.mktemp("explain")
    table = shops()
    table.loc[len(table) - 3 :, "shop"] = "kiosk"
    table.to_csv(place / "shops.csv", index=False)
    data = tailorfed.load(place / "shops.csv", client="shop", target="sales")
    tailorfed.run(data, "ditto", model="linear", set={"ditto.lam": 0.01}, baselines=False, out=place / "run", **QUICK)
    (place / "shops.csv").rename(place / "moved.csv")
    return place / "run"


def test_each_client_has_its_own_important_columns(folder, cli):
    everyone, north, south = (
        json.loads(cli("explain", folder, "--json", *client).stdout)
        for client in ([], ["--client", "north"], ["--client", "SOUTH"])
    )
    assert set(everyone["importance"]) == {"price", "staff", "noise", "day", "celebrity"}
    assert sum(everyone["importance"].values()) == pytest.approx(1, abs=1e-3)
    assert list(everyone["importance"])[:2] == ["staff", "price"] and everyone["importance"]["noise"] < 0.01
    assert north["importance"]["price"] > 0.8 > 0.05 > north["importance"]["staff"]
    assert south["importance"]["staff"] > 0.8 > 0.05 > south["importance"]["price"]
    assert set(list(north["shared"]["change_difference"])[:2]) == {"price", "staff"}
    assert next(iter(north["shared"]["importance"])) == "staff"
    assert "The two differ most in how they use" in cli("explain", folder, "--client", "north").stdout


def test_the_change_and_the_slopes_are_those_of_the_predictions(folder):
    result = tailorfed.open_run(folder)
    north = shops().query("shop == 'north'")
    explanation = result.explain("north")
    slopes = explanation.ratios().set_index(["column", "comparison"])
    row = north.iloc[0].to_dict() | {"day": "mon", "price": 50}

    def moved(**change):
        return result.predict(row | change).prediction[0] - result.predict(row).prediction[0]

    assert slopes.model["price", "per 1"] == pytest.approx(moved(price=51), rel=1e-3)
    assert slopes.model["day", "sat against mon"] == pytest.approx(moved(day="sat"), rel=1e-3)
    assert slopes.low["price", "per 1"] < -2 < slopes.high["price", "per 1"] < -1.9
    assert slopes.low["day", "sat against mon"] < slopes.estimate["day", "sat against mon"] == pytest.approx(15, abs=2)
    assert explanation["change"]["price"] == pytest.approx(abs(moved(price=51)) * 2**0.5 * north.price.std(), rel=0.1)
    sat = (north.day == "sat").mean()
    assert explanation["change"]["day"] == pytest.approx(moved(day="sat") * (2 * sat * (1 - sat)) ** 0.5, rel=0.1)
    assert len(explanation.plot().data) == 2


def test_a_rare_flag_is_compared_at_its_real_values(folder):
    """Its 1 lies beyond the clipping of inputs, so that the slope of the input is not that of the column."""
    result = tailorfed.open_run(folder)
    flag = result.explain("east").ratios().set_index("column").loc["celebrity"]
    assert flag.comparison == "per 1" and flag.low < 20 < flag.high < 24
    pair = result.predict([shops().iloc[0].to_dict() | {"celebrity": value} for value in (0, 1)]).prediction
    assert flag.model == pytest.approx(pair[1] - pair[0], rel=1e-3)


def test_nothing_describes_fewer_than_five_people(folder, cli):
    south = tailorfed.open_run(folder).explain("south")
    assert south.importance["celebrity"] == 0
    assert south.ratios().set_index("column").loc["celebrity", ["estimate", "low", "high", "model"]].isna().all()
    assert "kiosk" not in (folder / "methods" / "ditto" / "explanations.json").read_text()

    asked = ["explain", folder, "--client", "kiosk", "--data", folder.parent / "moved.csv"]
    refused = cli(*asked)
    assert refused.returncode == 2 and "fewer than 5 people" in refused.stderr
    assert "among 3 people" in cli(*asked, "--show-small-clients").stdout


def test_what_is_not_kept_is_worked_out_from_the_same_rows(folder, tmp_path):
    kept = tailorfed.open_run(folder).explain("north").findings
    shutil.copytree(folder, tmp_path / "run")
    (tmp_path / "run" / "methods" / "ditto" / "explanations.json").unlink()
    result = tailorfed.open_run(tmp_path / "run")
    assert result.explain("north", data=folder.parent / "moved.csv").findings == kept
    with pytest.raises(tailorfed.InputError, match=r"There is no .*shops.csv. If it has moved, name it with `data`"):
        result.explain("north")
    shops().to_csv(tmp_path / "other.csv", index=False)
    with pytest.raises(tailorfed.InputError, match="not those that it was trained on"):
        result.explain("north", data=tmp_path / "other.csv")


def patients(people=240, visits=2):
    random = np.random.default_rng(1)
    person = np.arange(people).repeat(visits)
    table = pd.DataFrame({"patient_id": 1000 + person, "hospital": np.array(["basel", "bern", "zurich"])[person % 3]})
    table["age"] = random.normal(60, 12, people).round()[person]
    table["sex"] = random.choice(["female", "male"], people, p=[0.6, 0.4])[person]
    table["ward"] = random.choice(["a", "b", "c"], len(table), p=[0.45, 0.3, 0.25])
    table["pulse"] = random.normal(80, 10, len(table)).round()
    risk = 0.06 * (table.age - 60) * np.where(table.hospital == "bern", -1, 1) + 0.8 * (table.sex == "male")
    frailty = random.normal(size=people)[person]
    return table.assign(died=1 * (random.random(len(table)) < expit(risk + frailty)))


@pytest.mark.long
def test_odds_ratios_are_those_of_statsmodels_on_the_file():
    import statsmodels.formula.api as smf

    table = patients()
    data = tailorfed.load(table, client="hospital", target="died", group="patient_id")
    explanation = tailorfed.run(data, "fedavg-ft", model="linear", **QUICK).explain("bern", "fedavg-ft")
    bern = table.query("hospital == 'bern'")
    groups = {"groups": bern.patient_id}
    fitted = smf.logit("died ~ age + sex + ward + pulse", bern).fit(disp=0, cov_type="cluster", cov_kwds=groups)
    names = ["age", "sex[T.male]", "ward[T.b]", "ward[T.c]", "pulse"]
    ratios = explanation.ratios()
    assert explanation["people"] == 80 and ratios.comparison.tolist()[:3] == [
        "per 1",
        "male against female",
        "b against a",
    ]
    np.testing.assert_allclose(ratios.estimate, np.exp(fitted.params[names]), rtol=1e-4)
    widths = np.log(ratios.high / ratios.low).to_numpy() / np.diff(fitted.conf_int().loc[names])[:, 0]
    assert ((widths >= 1) & (widths < 1.2)).all()


@pytest.mark.long
def test_weighted_rate_ratios_are_those_of_statsmodels_on_the_file():
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    random = np.random.default_rng(0)
    table = patients(400, 1).drop(columns=["patient_id", "died", "ward"])
    table = table.assign(years=random.uniform(0.5, 3, 400), share=random.uniform(1, 4, 400))
    table["falls"] = random.poisson(table.years * np.exp(0.03 * (table.age - 60)))
    roles = {"target": "falls", "task": "count", "exposure": "years", "weight": "share"}
    result = tailorfed.run(tailorfed.load(table, client="hospital", **roles), "fedavg", model="linear", **QUICK)
    given = {"exposure": table.years, "var_weights": table.share, "family": sm.families.Poisson()}
    fitted = smf.glm("falls ~ age + sex + pulse + hospital", table, **given).fit()
    ratios = result.explain(method="fedavg").ratios()
    assert set(ratios.kind) == {"rate ratio"}
    np.testing.assert_allclose(ratios.estimate, np.exp(fitted.params[["age", "sex[T.male]", "pulse"]]), rtol=1e-4)
    assert ratios.model[0] == pytest.approx(ratios.estimate[0], abs=0.01)
    tested = result.test_predictions()
    assert tested.observed.tolist() == table.falls[tested.index].tolist()


@pytest.mark.long
def test_each_of_several_outcomes_has_ratios_from_the_rows_that_have_it():
    import statsmodels.formula.api as smf

    table = patients(400, 1).drop(columns=["patient_id", "ward"])
    table["pulse"] = (table.pulse + 0.5 * table.age).where(table.index % 4 > 0)
    data = tailorfed.load(table, client="hospital", target=["died", "pulse"])
    result = tailorfed.run(data, "fedavg", model="linear", baselines=False, **QUICK)
    ratios = result.explain().ratios().set_index(["kind", "column"]).estimate
    assert ratios["slope", "age"] == pytest.approx(
        smf.ols("pulse ~ age + sex + hospital", table).fit().params.age, 1e-4
    )
    odds = np.exp(smf.logit("died ~ age + sex + hospital", table).fit(disp=0).params)
    assert ratios["odds ratio", "sex"] == pytest.approx(odds["sex[T.male]"], rel=0.01)
    tested = result.test_predictions()
    np.testing.assert_allclose(tested[["observed_died", "observed_pulse"]], table.loc[tested.index, ["died", "pulse"]])


@pytest.mark.long
def test_arrays_and_a_network_have_importance_but_no_ratios():
    x = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    data = tailorfed.load({"x": x, "y": 1 * (x[:, 1] > 0), "client": np.arange(400) % 2})
    explanation = tailorfed.run(data, "fedper", baselines=False, **QUICK).explain("1")
    assert explanation.importance["x1"] > 0.9 and explanation.ratios().empty and explanation["shared"] is None


@pytest.mark.long
def test_a_member_of_a_default_team_is_explained_as_in_the_simulation(tmp_path):
    files = write_sites(patients(), tmp_path / "sites")
    coordinator = Coordinator(tmp_path)
    try:
        options = ["--target", "died", "--model", "linear", "--rounds", 5, "--set", "auto.folds=2"]
        member = coordinator.train("t", files, *options)["bern"]
    finally:
        coordinator.close()
    data = tailorfed.load(tmp_path / "sites", target="died")
    result = tailorfed.run(data, model="linear", rounds=5, set={"auto.folds": 2}, executor="reference", quiet=True)
    simulated = result.explain("bern", "auto")
    assert member.test_predictions("auto").p_1.tolist() == pytest.approx(
        result.test_predictions("auto").query("client == 'bern'").p_1.tolist(), abs=0.01
    )
    files["bern"].unlink()
    explanation = member.explain(method="auto")
    assert explanation["shared"]["method"] == "auto" and explanation["shared"]["typical_difference"] > 0.05
    assert explanation.importance == pytest.approx(simulated.importance, abs=0.02)
    assert explanation["shared"]["importance"] == pytest.approx(simulated["shared"]["importance"], abs=0.02)
    np.testing.assert_allclose(explanation.ratios().estimate, simulated.ratios().estimate, rtol=1e-4)


@pytest.mark.long
def test_every_export_carries_a_model_card(folder, tmp_path):
    import onnx

    result = tailorfed.open_run(folder)
    card = (result.export("north", tmp_path / "north") / "MODEL_CARD.md").read_text()
    score = result.results["methods"]["ditto"]["clients"]["north"]
    assert f"its {score['n_test']} test rows" in card and "| price | per 1 |" in card and "mon" in card
    assert str(folder.parent) not in card and "south" not in card
    stored = {entry.key: entry.value for entry in onnx.load(tmp_path / "north" / "model.onnx").metadata_props}
    assert stored["MODEL_CARD.md"] == card
    with zipfile.ZipFile(result.export("kiosk", tmp_path / "kiosk.pt2")) as archive:
        small = archive.read(next(name for name in archive.namelist() if name.endswith("MODEL_CARD.md"))).decode()
    assert "too few people" in small and "What it goes by" not in small


def test_names_stay_text_in_cards_and_notebooks():
    from tailorfed.report.blocks import Heading, Table, as_html, as_markdown, as_text

    name = "<img src=x>|[a](b)\n\x1b[2J"
    blocks = [Heading(name), name, Table([name], [[name]])]
    assert "<img" not in as_html(blocks) and "\x1b" not in as_text(blocks)
    assert as_markdown("t", blocks).count(r"\<img src=x\>\|\[a\](b)\\n") == 4
