import numpy as np
import pytest
import torch
from methods.oracles import (
    Quadratic,
    assert_near,
    assert_same,
    average,
    batches,
    flat,
    labelled,
    network,
    rounds,
    run,
    scored,
)
from torch.nn import functional

from tailorfed.methods import FedAvg, PerFedAvg

each_variant = pytest.mark.parametrize("variant", ["first-order", "hessian-free", "exact"])


@each_variant
def test_without_an_inner_step_it_is_fedavg(variant):
    scenario = labelled(optimizer="adam", weight_decay=0.05)
    assert_same(scored(PerFedAvg(alpha=0, variant=variant), scenario), scored(FedAvg(), scenario), 0)


@each_variant
@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_the_direction_on_a_quadratic(variant, decay):
    q, alpha = Quadratic(), 0.15

    def direction(name):
        shrink = np.eye(3) - alpha * (q.A[name] + decay * np.eye(3))
        first_order = shrink @ (q.gradient(name, q.start) + decay * q.start)
        return first_order if variant == "first-order" else shrink @ first_order

    _, server = run(PerFedAvg(alpha=alpha, variant=variant), q.scenario(0.1, weight_decay=decay), [None])
    assert_near(flat(server.shared), q.start - 0.1 * q.average(direction))


@pytest.mark.parametrize(("alpha", "step_size", "steps"), [(0.15, 0.15, 1), (None, 15 * 0.01, 3), (0.15, 0.15, 0)])
def test_the_scored_model_is_plain_alpha_steps_from_the_shared_one(alpha, step_size, steps):
    q = Quadratic()
    models, server = run(PerFedAvg(alpha=alpha, adapt_steps=steps), q.scenario(0.01, optimizer="adam"), [None])
    for name, model in models.items():
        expected = flat(server.shared)
        for _ in range(steps):
            expected = expected - step_size * q.gradient(name, expected)
        assert_near(flat(model), expected)


@each_variant
def test_it_is_a_plain_loop_over_three_independent_batches(variant):
    module, alpha = network(norm=False), 0.3
    scenario, cohorts = labelled(module, steps=2), (["a", "b"], ["b", "c"])
    shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}

    def named(w):
        pieces = w.split([shape.numel() for shape in shapes.values()])
        return {name: piece.view(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}

    def loss_on(x, y):
        return lambda w: functional.cross_entropy(torch.func.functional_call(module, named(w), x), y)

    gradient, hessian = torch.autograd.functional.jacobian, torch.autograd.functional.hessian
    shared = torch.from_numpy(flat(module.state_dict()))
    for round, cohort in rounds(scenario, cohorts):
        uploads = {}
        for client in cohort:
            w = shared
            for d2, d1, d3 in zip(*[batches(scenario, client, round, slot=slot) for slot in range(3)], strict=True):
                assert not any(torch.equal(one[0], other[0]) for one, other in [(d1, d2), (d1, d3), (d2, d3)])
                g = gradient(loss_on(*d2), w - alpha * gradient(loss_on(*d1), w))
                w = w - 0.1 * (g if variant == "first-order" else g - alpha * hessian(loss_on(*d3), w) @ g)
            uploads[client] = {"w": w}
        shared = average(scenario, uploads)["w"]
    _, server = run(PerFedAvg(alpha=alpha, variant=variant, delta=1e-5), scenario, cohorts)
    assert_same(server.shared, named(shared), 1e-9)


def test_hessian_free_nears_exact_through_batch_norm_and_dropout():
    module = network()
    module.body.append(torch.nn.Dropout(0.3))
    scenario = labelled(module, steps=2)
    exact, free = (PerFedAvg(alpha=0.1, variant=variant, delta=1e-6) for variant in ("exact", "hessian-free"))
    assert_same(scored(free, scenario, [None]), scored(exact, scenario, [None]), 1e-8)
