"""What a member tells beside its updates under row-level privacy: its noise, its ledger and its bounds."""

import math

import dp_accounting as dp
import numpy as np
import pandas as pd
import pytest

import tailorfed
from tailorfed.core.planning.protection import Budget
from tailorfed.errors import InputError
from tailorfed.experiment.planning.defaults import steepness
from tailorfed.experiment.planning.private_survey import survey_noise_of
from tailorfed.experiment.settings.settings import parse_settings
from tailorfed.network.member.demands import check_demands, fewest_members, parse_demands
from tailorfed.network.member.outgoing.row_filter import RowFilter
from tailorfed.network.member.store.budget_ledger import BudgetLedger
from tailorfed.network.work_folder import forget_keys
from tailorfed.privacy import accounting, randomness
from tailorfed.privacy.row_noise import RowNoise

DELTA = 1e-5
PRIVATE = parse_settings({"dp_epsilon": 1, "dp_level": "row"})


@pytest.mark.parametrize(("epsilon", "rate"), [(0.5, 1), (3, 0.05), (8, 0.3)])
def test_training_and_all_other_figures_together_stay_within_the_budget(epsilon, rate):
    """By privacy loss distributions, which the product does not use."""
    noise, budget = RowNoise(epsilon, DELTA), Budget(epsilon, DELTA, "row", 1, rounds=10, methods=2)
    others = [dp.GaussianDpEvent(noise.deviation(share)) for share in accounting.SHARES.values()]
    step = dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(accounting.row_noise(budget, rate, 3)))
    for rounds in (0, 4, 10):
        training = [dp.SelfComposedDpEvent(step, 6 * rounds)] if rounds else []
        accountant = dp.pld.PLDAccountant(value_discretization_interval=2e-3)
        exact = accountant.compose(dp.ComposedDpEvent(others + training)).get_epsilon(0.9 * DELTA)
        assert 0.7 * accounting.spent(budget, rounds) < exact <= accounting.spent(budget, rounds) + 0.01


def test_counts_of_rows_get_their_noise():
    noise = RowNoise(1, DELTA)
    told = np.array([noise.rows(1000, 500, 300) for _ in range(2000)])
    np.testing.assert_allclose(told.mean(axis=0), [1000, 500, 300], atol=6)
    np.testing.assert_allclose(told.std(axis=0), noise.deviation(accounting.SHARES["row counts"]), rtol=0.1)


def test_a_fifth_person_gets_a_name_told_with_the_chance_that_delta_allows_and_a_common_name_passes():
    noise = RowNoise(1, 0.1)
    assert noise.select("y", np.full(400_000, 5), True, 4).mean() == pytest.approx(0.01 / 2, rel=0.15)
    assert noise.select("a", np.full(400_000, 5), False, 4).mean() == pytest.approx(0.01 / 2 / 4, rel=0.3)
    assert not noise.select("y", np.full(400_000, 4), True, 4).any()
    assert RowNoise(3, DELTA).select("y", np.array([1, 4, 100]), True, 4).tolist() == [False, False, True]


@pytest.mark.parametrize(("centre", "scale", "width"), [(0, 1, 10), (120, 60, 50), (-0.8, 0.5, 200)])
def test_the_noised_size_of_inputs_is_near_the_true_one_and_one_row_cannot_move_it(monkeypatch, centre, scale, width):
    x = np.random.default_rng(0).normal(centre, scale, (3000, width)).astype(np.float32)
    assert 0.4 < RowNoise(3, DELTA).steepness(x, 32) / steepness(x, 32) < 2.5
    assert RowNoise(0.1, DELTA, seed=0).steepness(x[:5], 32) is None
    monkeypatch.setattr(randomness, "gaussian", np.zeros)
    seen = []
    for rows in (x, np.vstack([x, x[:1] * 1e15])):
        RowNoise(3, DELTA, lambda kind, name, share, noised: seen.append(noised) or noised).steepness(rows, 32)
    assert 1 <= np.linalg.norm(seen[0] - seen[1]) <= math.sqrt(2) + 0.01


@pytest.mark.parametrize("epsilon", [4, 8])
def test_noised_scales_leave_each_input_near_zero_and_with_a_spread(epsilon):
    random = np.random.default_rng(0)
    columns = {f"flag {n}": random.random(900) < 0.8 for n in range(6)}
    columns |= {f"grade {n}": random.integers(1, 5, 900) for n in range(3)}
    columns |= {f"pressure {n}": random.normal(130, 20, 900) for n in range(3)}
    frame = pd.DataFrame(columns).astype(float).assign(site=np.arange(900) % 3, y=random.integers(0, 2, 900))
    data = tailorfed.load(frame, client="site", target="y")
    settings = parse_settings({"dp_epsilon": epsilon, "dp_level": "row"})
    for seed in range(5):
        x = data.prepare(0, noise=survey_noise_of(settings, seed)).train.x
        assert np.abs(x.mean(axis=0)).max() < 2 and (x.std(axis=0) > 0.1).sum() >= len(columns)
    drowned = data.prepare(0, noise=survey_noise_of(settings.but(dp_epsilon=0.1), 0))
    assert any("hid the scale of 'flag 0'" in warning for warning in drowned.warnings)


def test_a_repeated_question_gets_the_same_answer_after_a_restart(tmp_path):
    x = np.random.default_rng(0).normal(50, 1, (3000, 4))
    told = [(own.rows(900, 300, 300), own.steepness(x, 32)) for own in (RowFilter(PRIVATE, tmp_path) for _ in range(3))]
    assert told[0] == told[1] == told[2] and told[0][0] != (900, 300, 300)
    assert RowFilter(parse_settings({}), tmp_path).rows(900, 300, 300) == (900, 300, 300)


def test_a_mended_file_does_not_inherit_the_names_that_were_chosen_before(tmp_path):
    select = RowFilter(parse_settings({"dp_epsilon": 8, "dp_level": "row"}), tmp_path)._noise.select
    assert select("sex", np.array([900, 6]), False, 2).tolist() == [True, False]
    assert select("sex", np.array([6, 900]), False, 2).tolist() == [False, True]
    with pytest.raises(InputError, match="Nothing more is sent"):
        select("sex", np.array([6, 6, 900]), False, 2)


def test_a_coordinator_cannot_start_the_ledger_below_zero(tmp_path):
    spending = BudgetLedger(tmp_path / "budget.json", 1, {"fedavg": -1000})
    spending.charge("fedavg")
    assert spending.is_spent("fedavg")


def test_leaving_removes_the_keys_and_keeps_the_ledger(tmp_path):
    place = tmp_path / "work" / "protection"
    first = RowFilter(PRIVATE, place).rows(900, 300, 300)
    for name in ("key.json", "sum.json", "update.safetensors", "budget.json"):
        (place / name).touch()
    forget_keys(tmp_path)
    assert sorted(path.name for path in place.iterdir()) == ["budget.json", "told"]
    assert RowFilter(PRIVATE, place).rows(900, 300, 300) == first


def private(level, epsilon=1, delta=DELTA):
    return {"privacy": {"level": level, "epsilon": epsilon, "delta": delta}}


@pytest.mark.parametrize(
    ("demand", "told", "words"),
    [
        ("row-dp", private("row", 1000), "has epsilon 1000"),
        ("row-dp", private("row", 1, 0.1), "at delta 0.1"),
        ("dp", private("row", 9), "not at most 8"),
        ("dp=1", private("client"), "shows the coordinator your updates"),
        ("dp=1", private("client") | {"secure_sum": {"min_members": 2}}, "as few as 2"),
        ("secure-sum", {"secure_sum": {"min_members": 2}}, "as few as 2 members, not 3"),
        ("encrypt", {"encrypt": {"min_members": 2}}, "as few as 2 members, not 3"),
        ("robust", {"aggregate": {"trim": 1e-12}}, "trims a share of only"),
        ("robust", {"aggregate": {"max_update": 1e30}}, "lets updates be"),
    ],
)
def test_a_bare_demand_has_safe_bounds(demand, told, words):
    with pytest.raises(InputError, match=words):
        check_demands(parse_demands([demand]), told)


def test_a_member_can_name_looser_bounds_and_holds_to_its_own():
    check_demands(parse_demands(["row-dp=20,secure-sum=2"]), private("row", 20) | {"secure_sum": {"min_members": 2}})
    check_demands(parse_demands(["dp=1"]), private("client") | {"secure_sum": {"min_members": 3}})
    default = {"secure_sum": {"min_members": 2, "open": {}}}
    check_demands(parse_demands(["secure-sum,dp"]), private("client") | default, is_default_sum=True)
    with pytest.raises(InputError, match="as few as 2 members, not 5"):
        check_demands(parse_demands(["secure-sum=5"]), default, is_default_sum=True)
    with pytest.raises(InputError, match="your updates of fedamp"):
        check_demands(parse_demands(["secure-sum"]), {"secure_sum": {"min_members": 2, "open": {"fedamp": ""}}}, True)
    demands = ([], ["secure-sum"], ["secure-sum=2"], ["secure-sum=5"], ["dp"])
    assert [fewest_members(parse_demands(own)) for own in demands] == [2, 3, 2, 5, 3]
