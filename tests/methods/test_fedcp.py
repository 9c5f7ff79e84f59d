import copy

import pytest
import torch
from methods.oracles import (
    assert_near,
    assert_same,
    average,
    batches,
    fit,
    labelled,
    loaded,
    network,
    part,
    rounds,
    run,
    scored,
)
from torch import nn
from torch.nn import functional

from tailorfed.methods import FedCP
from tailorfed.methods.personal_layers.fedcp import squared_mmd
from tailorfed.models.parts.policy_head import PolicyHead


class PlainHead(nn.Module):
    def __init__(self, head):
        super().__init__()
        width = head.in_features
        self.personal, self.shared = copy.deepcopy(head), copy.deepcopy(head).requires_grad_(False)
        self.policy = nn.Sequential(nn.Linear(width, 2 * width), nn.LayerNorm(2 * width)).double()
        self.register_buffer("context", torch.zeros(width).double())

    def forward(self, h):
        s, r = self.policy(h * self.context).relu().view(len(h), 2, -1).softmax(dim=1).unbind(dim=1)
        return self.personal(s * h) + self.shared(r * h)


def plain_mmd(x, y):
    def k(a, b):
        return sum(torch.exp(-(a[:, None] - b).square().sum(dim=2) / (2 * t)) for t in (10, 15, 20, 50)).mean()

    return k(x, x) + k(y, y) - 2 * k(x, y)


def plain_fedcp(scenario, lam, cohorts):
    module = loaded(scenario.models[0])
    module.head = PlainHead(module.head)
    shared = module.state_dict() | part(scored(FedCP(), scenario, [])["a"], "head.policy")  # its random start
    heads = dict.fromkeys(scenario.clients, part(shared, "head.personal"))

    def download(client):
        v = heads[client]["head.personal.weight"].sum(dim=0)
        return loaded(module, shared | heads[client] | {"head.context": v / v.norm()})

    for round, cohort in rounds(scenario, cohorts):
        uploads = {}
        for client in cohort:
            received = download(client).body

            def loss(model, x, y, received=received):
                h = model.body(x)
                frozen = loaded(received).train(model.training)(x).detach()  # a copy, so its statistics stay
                return functional.cross_entropy(model.head(h), y) + lam * plain_mmd(h, frozen)

            w = fit(download(client), batches(scenario, client, round), scenario.training, loss)
            heads[client] = part(w, "head.personal")
            uploads[client] = w | {
                name: (tensor + w[name.replace("shared", "personal")]) / 2
                for name, tensor in part(w, "head.shared").items()
            }
        shared = average(scenario, uploads)
    return {client: download(client).state_dict() for client in scenario.clients}


# Only Adam tests v: cross-entropy's gradients sum to 0 over the head's rows, so SGD never turns their sum.
# It goes without weight decay, which would feed the rounding in a dead policy unit's bias back into Adam.
@pytest.mark.parametrize(("optimizer", "decay"), [("sgd", 0.05), ("adam", 0)])
def test_it_is_a_plain_loop(optimizer, decay):
    scenario, cohorts = labelled(optimizer=optimizer, weight_decay=decay), (["a", "b"], None)
    assert_same(scored(FedCP(lam=5.0), scenario, cohorts), plain_fedcp(scenario, 5.0, cohorts), 1e-9)


def test_a_head_whose_weight_is_frozen_blends_like_with_like():
    module = network()
    module.head.weight.requires_grad_(False)
    scenario = labelled(module)
    assert_same(scored(FedCP(lam=5.0), scenario, [None]), plain_fedcp(scenario, 5.0, [None]))


def test_the_mmd_term_is_nothing_at_each_rounds_first_step_even_with_dropout():
    module = network()
    module.body.append(nn.Dropout(0.3))
    scenario = labelled(module, steps=1)
    assert_same(scored(FedCP(lam=100.0), scenario), scored(FedCP(lam=0), scenario))


def test_the_mmd_ignores_rows_that_pad_a_batch():
    x, y = 3 * torch.randn(2, 6, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    share = torch.tensor([0.25] * 4 + [0.0] * 2, dtype=torch.float64)
    assert_near(squared_mmd(x, y, share), plain_mmd(x[:4], y[:4]))


@torch.no_grad()
def test_equal_heads_give_w_h_plus_twice_the_bias_whatever_the_policy():
    linear, random = network().head, torch.Generator().manual_seed(0)
    head = PolicyHead(linear).double()
    head.context.normal_(generator=random)
    h = torch.randn(7, 5, dtype=torch.float64, generator=random)
    assert head.personal_share(h).std() > 0.05
    assert_near(head(h), h @ linear.weight.T + 2 * linear.bias)


def test_without_a_policy_each_head_gets_half_of_every_feature():
    weights = scored(FedCP(policy=False), labelled(), [None])["a"]
    assert not part(weights, "head.policy")
    head = PolicyHead(network().head, policy=False).double().requires_grad_(False)
    head.load_state_dict({name.removeprefix("head."): tensor for name, tensor in part(weights, "head").items()})
    h = torch.randn(7, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert_near(head(h), head.personal(h / 2) + head.shared(h / 2))


def test_the_policy_has_the_published_size():
    assert sum(p.numel() for p in PolicyHead(nn.Linear(7, 3)).policy.parameters()) == 2 * 7**2 + 6 * 7


def test_the_private_head_and_its_context_never_reach_the_server():
    _, server = run(FedCP(), labelled(), [None])
    assert {name.split(".")[1] for name in part(server.shared, "head")} == {"shared", "policy"}
