"""faug and data-sharing, by themselves and beneath other methods."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from methods.oracles import assert_same, average, batches, fit, labelled, loaded, network, run, scored
from support import load_visits, visits

import tailorfed
from tailorfed import InputError
from tailorfed.check.simulation import simulate
from tailorfed.core.contract.context import ClientContext, Problem, StepContext
from tailorfed.core.contract.schedules import Asynchronous
from tailorfed.core.steps.batch import Examples
from tailorfed.core.steps.training import Training
from tailorfed.core.tensors.record import Record
from tailorfed.methods import DataSharing, Ditto, FAug, FedAMP, FedAvg, FedAvgFT, FedMD, Mocha, PerFit
from tailorfed.models.gan import generate, train_gan

_PUBLIC_X = np.random.default_rng(2).normal(size=(40, 4))
SCENARIO = replace(labelled(network(norm=False)), public=(_PUBLIC_X, np.resize([0, 0, 0, 1, 2], 40)))
EVERYONE = [None, None]


def context(name, x, y, classes=3, round=1):
    problem = Problem("classification", classes, 3, 30, 40, True)
    rows, public = (Examples(*map(torch.as_tensor, pair)) for pair in ((x, y), SCENARIO.public))
    return ClientContext(StepContext(None, Training(0.1, 4), problem), name, round, rows, public)


def extended(method, down=None, round=1):
    """Each client's rows as the method makes them."""
    rows = {
        name: method.training_rows(down, context(name, *own, round=round)) for name, own in SCENARIO.clients.items()
    }
    return {name: (x.numpy(), y.numpy()) for name, (x, y) in rows.items()}


def test_shared_rows_are_balanced_public_rows_and_shrink_the_skew():
    added = {}
    for name, (x, y) in extended(DataSharing(beta=0.6, alpha=0.5)).items():
        own_x, own_y = SCENARIO.clients[name]
        n = len(own_y)
        assert np.array_equal(x[:n], own_x) and len(y) == n + 9
        before, after = (np.abs(np.bincount(labels, minlength=3) / len(labels) - 1 / 3).sum() for labels in (own_y, y))
        assert after == pytest.approx(before * n / (n + 9))
        added[name] = [_PUBLIC_X.tolist().index(row) for row in x[n:].tolist()]
        assert np.array_equal(SCENARIO.public[1][added[name]], y[n:])
    assert 9 < len(set().union(*added.values())) <= 18


def test_data_sharing_is_a_warm_up_and_then_fedavg_on_the_longer_rows():
    method, (module,) = DataSharing(beta=0.6, warm_epochs=2), SCENARIO.models
    rows, shared = extended(method), module.state_dict()
    chosen = method._shared_set(context("a", *rows["a"])).numpy()
    warm_rows = tuple(own[chosen] for own in SCENARIO.public)
    for round in (1, 2):
        uploads = {}
        for name in rows:
            warm_up = batches(SCENARIO, name, round, warm_rows, epochs=2, stream="warm-up") * (round == 1)
            steps = warm_up + batches(SCENARIO, name, round, rows[name])
            uploads[name] = fit(loaded(module, shared), steps, SCENARIO.training)
        shared = average(SCENARIO, uploads)
    assert_same(scored(method, SCENARIO, EVERYONE)["a"], shared)


def test_sharing_nothing_is_fedavg():
    assert_same(scored(DataSharing(beta=0), SCENARIO), scored(FedAvg(), SCENARIO), 0)


@pytest.mark.parametrize("method", [FedAMP(), Mocha(lam=1), FedMD()], ids=lambda method: method.name)
def test_beneath_a_method_it_is_that_method_on_the_longer_rows(method):
    """These methods give no weight to a client's number of rows."""
    sharing = DataSharing(beta=0.6)
    longer = replace(SCENARIO, clients=extended(sharing))
    assert_same(scored(sharing.beneath(method), SCENARIO), scored(method, longer))


def test_perfit_augments_only_the_devices_that_ask_for_it():
    everyone = scored(PerFit(personalize_by="augment", edge_rounds=1), SCENARIO)
    assert_same(everyone, scored(DataSharing().beneath(FedAvgFT()), SCENARIO))
    some = PerFit(personalize_by="transfer; b:augment")
    assert [len(y) for _, y in extended(some).values()] == [5, 10 + 2, 15]


def test_a_client_uploads_the_same_few_rows_of_its_scarce_labels_and_of_decoys():
    y = np.repeat(np.arange(6), [9, 2, 0, 4, 9, 9])
    x, method, decoys = np.arange(1.0, len(y) + 1)[:, None], FAug(rows=3, scarce=2, decoys=1), set()
    for name in "abcdefgh":
        sent, again = (method.contribute(Record(), context(name, x, y, 6, round)) for round in (1, 2))
        assert_same(vars(sent), vars(again), 0)
        rows, labels = sent.x[sent.y >= 0, 0].long().numpy() - 1, sent.y[sent.y >= 0].tolist()
        (decoy,) = set(labels) - {1, 3}
        assert labels == sorted([1, 1, 3, 3, 3, *[decoy] * 3]) == y[rows].tolist() and len(set(rows)) == 8
        assert not sent.x[sent.y < 0].any()
        decoys.add(decoy)
    assert decoys == {0, 4, 5}


def test_generated_rows_make_class_counts_equal_and_leave_a_balanced_client_alone():
    method = FAug(gan_steps=2)
    _, server = run(method, SCENARIO, [None])
    assert vars(server.augment).keys() == {"generator", "known"}  # and no raw row
    for name, (x, y) in extended(method, server).items():
        own_x, own_y = SCENARIO.clients[name]
        assert np.bincount(y).tolist() == [np.bincount(own_y).max()] * 3 and np.array_equal(x[: len(own_x)], own_x)
    balanced = context("a", _PUBLIC_X[:6], [0, 1, 2] * 2)
    assert_same(method.training_rows(server, balanced), balanced.train, 0)


def test_beneath_ditto_the_generated_rows_train_from_the_second_round_and_are_never_scored():
    (module,) = SCENARIO.models
    method = FAug(gan_steps=2).beneath(Ditto(lam=0))
    with simulate(method, SCENARIO) as sim:
        sim.train(None)
        sent_first = sim.state.bytes_up
        rows = extended(method, sim.checkpoint.server(1), round=2)
        sim.train(None)
        models, outcome = sim.models(), sim.outcome()
    for name in rows:
        steps = batches(SCENARIO, name, 1) + batches(SCENARIO, name, 2, rows[name])
        assert_same(models[name], fit(loaded(module), steps, SCENARIO.training))
    assert len(outcome.test_outputs) == 30
    assert outcome.bytes_up - sent_first == 3 * sum(own.nbytes for own in module.state_dict().values())


def test_the_gan_learns_where_each_class_lies():
    random, y = np.random.default_rng(0), torch.arange(3).repeat_interleave(torch.tensor([5, 15, 30]))
    centers = torch.tensor([[10.0, 4], [14, 0], [6, 0]])
    x = centers[y] + 0.5 * torch.tensor(random.normal(size=(50, 2))).float()
    labels = torch.arange(3).repeat(100)
    made = generate(train_gan(x, y, 3, 150, random), labels, random)
    assert (torch.cdist(made, centers).argmin(dim=1) == labels).float().mean() > 0.95
    assert 0.1 < made[labels == 2].std(dim=0).mean() < 1


def test_what_cannot_have_added_rows_is_refused():
    with pytest.raises(InputError, match="mocha keeps a value for each training row"):
        scored(FAug().beneath(Mocha()), SCENARIO)
    with pytest.raises(
        InputError, match="ditto cannot run asynchronously: its server needs each client's own 'augment'"
    ):
        scored(FAug().beneath(Ditto()), replace(SCENARIO, schedule=Asynchronous(rate=0.5)))
    with pytest.raises(InputError, match="takes labelled rows"):
        scored(DataSharing(), replace(SCENARIO, public=(_PUBLIC_X, None)))


def test_the_option_leaves_baselines_alone_and_is_resumed_with_its_settings(tmp_path):
    data, options = load_visits(visits(60)), {"model": "mlp:4", "executor": "reference", "quiet": True}
    augment = {"augment": "faug", "set": {"faug.gan_steps": "2"}}
    plain = tailorfed.run(data, "ditto", rounds=3, **options)
    whole = tailorfed.run(data, "ditto", rounds=3, **augment, **options)
    tailorfed.run(data, "ditto", rounds=1, out=tmp_path / "run", **augment, **options)
    resumed = tailorfed.resume(tmp_path / "run", rounds=3, data=data, quiet=True)

    def losses(result):
        return {name: [point["val_loss"] for point in own["curve"]] for name, own in result.results["methods"].items()}

    assert losses(resumed) == losses(whole)
    assert [name for name, own in losses(whole).items() if own != losses(plain)[name]] == ["ditto"]
    assert resumed.results["run"]["augment_settings"] == {"gan_steps": 2}


@pytest.mark.parametrize(
    ("methods", "changes", "reason"),
    [
        ("fedavg", {}, "applies to none"),
        ("ditto", {"faug.rows": [1, 2]}, "takes one value"),
        ("ditto", {"faug.lr": 0.1}, "by itself"),
        ("ditto", {"faug.rows": 0}, "faug.rows cannot be 0"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(methods, changes, reason):
    with pytest.raises(InputError, match=reason):
        tailorfed.run(load_visits(visits(30)), methods, augment="faug", set=changes)


def test_a_public_table_brings_its_labels():
    public, data = visits(30, seed=1), load_visits(visits(60))
    options = {"rounds": 1, "baselines": False, "executor": "reference", "quiet": True}
    assert tailorfed.run(data, "fedper", augment="data-sharing", public=public, **options).best_method == "fedper"
    with pytest.raises(InputError, match="takes labelled rows"):
        tailorfed.run(data, "data-sharing", public=public.drop(columns="readmitted"), **options)
