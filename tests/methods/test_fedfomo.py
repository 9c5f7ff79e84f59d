import numpy as np
from methods.oracles import Quadratic, assert_near, flat, run

from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.steps.batch import Examples
from tailorfed.methods import FedFomo
from tailorfed.methods.choosing import set_apart


def halves(scenario, name, share, people=None):
    rows = Examples(*scenario.clients[name])
    return set_apart(ClientContext(StepContext(None, scenario.training, None), name, 1, rows, None, people), share)


def test_it_follows_the_papers_update():
    q = Quadratic(sizes=(20, 24, 28))
    scenario = q.scenario(0.1)
    start, own = dict.fromkeys(q.n, q.start), dict.fromkeys(q.n, q.start)
    for _ in range(4):
        uploaded = list(own.values())
        for name, (x, y) in q.clients.items():
            fitted, judged = halves(scenario, name, 0.25)
            design = np.c_[x, np.ones(len(x))]
            losses = np.square(design[judged] @ np.stack([start[name], *uploaded]).T - y[judged, None]).mean(axis=0)
            gains = (losses[0] - losses[1:]).clip(0) / (np.linalg.norm(uploaded - start[name], axis=1) + 1e-5)
            u = start[name] = np.average(uploaded, axis=0, weights=gains) if gains.any() else own[name]
            own[name] = u - 0.1 * 2 * design[fitted].T @ (design[fitted] @ u - y[fitted]) / len(fitted)
    models, server = run(FedFomo(set_apart=0.25), scenario, [None] * 4)
    assert (server.gains > 0).any()
    assert_near([flat(models[name]) for name in q.n], list(own.values()))


def test_clients_come_to_prefer_those_with_the_same_relation():
    q = Quadratic(sizes=(40,) * 6)
    for number, (name, (x, _)) in enumerate(q.clients.items()):
        q.clients[name] = x, x @ [2.0, -1.0] * (-1) ** number
    _, server = run(FedFomo(downloads=2), q.scenario(0.05), [None] * 8)
    assert (server.gains.argmax(dim=1) % 2).tolist() == [0, 1] * 3


def test_a_client_that_judges_on_few_people_tells_no_gains():
    _, server = run(FedFomo(), Quadratic(sizes=(10, 40)).scenario(0.1), [None] * 3)
    assert not server.gains[0].any()
    assert server.gains[1].any()


def test_the_rows_that_are_set_apart_are_of_other_people():
    people = np.arange(30) % 10
    fitted, judged = halves(Quadratic(sizes=(30,)).scenario(0.1), "a", 0.2, people)
    assert (len(fitted), len(judged)) == (24, 6)
    assert not set(people[fitted]) & set(people[judged])
