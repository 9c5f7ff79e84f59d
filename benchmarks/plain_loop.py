"""The yardstick: each method as a careful user writes it by hand in PyTorch.

Data is in memory as tensors, there is one module and one `torch.optim.SGD`, and clients train one after another.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import torch
from contestant import Client, accuracy, make_model, read_clients, read_command_line, report
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from workloads import INNER_STEPS, KERNEL_WIDTH, LAM, Workload

Weights = list[Tensor]


def batches(client: Client, workload: Workload) -> Iterator[tuple[Tensor, Tensor]]:
    count, size = len(client.y), workload.batch_size
    order = torch.randperm(count)
    if workload.steps:
        size = min(size, count)
        while len(order) < workload.steps * size:
            order = torch.cat([order, torch.randperm(count)])
    for rows in order[: workload.steps * size if workload.steps else None].to(client.x.device).split(size):
        yield client.x[rows], client.y[rows]


def snapshot(params: Sequence[Tensor]) -> Weights:
    return [param.detach().clone() for param in params]


@torch.no_grad()
def load(params: Sequence[Tensor], weights: Sequence[Tensor]) -> None:
    for param, weight in zip(params, weights, strict=True):
        param.copy_(weight)


class FedAvg:
    def __init__(self, model: nn.Sequential, clients: Sequence[Client], workload: Workload) -> None:
        self.model, self.clients, self.workload = model, clients, workload
        self.params: Weights = list(model.parameters())
        self.optimizer = torch.optim.SGD(self.params, lr=workload.lr)
        self.shared = snapshot(self.params)
        self.own = [self.shared] * len(clients)  # for the methods that keep a model for each client
        self.lam = LAM.get(workload.method, 0.0)

    def round(self) -> None:
        rows = sum(len(client.y) for client in self.clients)
        mean = [torch.zeros_like(weight) for weight in self.shared]
        for number, client in enumerate(self.clients):
            for total, weight in zip(mean, self.train(number), strict=True):
                total.add_(weight.detach(), alpha=len(client.y) / rows)
        self.shared = mean

    def train(self, number: int) -> Weights:
        """What the client sends back."""
        self.descend(number, self.shared)
        return self.params

    def descend(self, number: int, start: Weights, anchor: Weights | None = None) -> None:
        load(self.params, start)
        for x, y in batches(self.clients[number], self.workload):
            self.optimizer.zero_grad()
            cross_entropy(self.model(x), y).backward()
            if anchor:  # much cheaper than a penalty in the loss
                with torch.no_grad():
                    for param, weight in zip(self.params, anchor, strict=True):
                        param.lerp_(weight, self.workload.lr * self.lam)
            self.optimizer.step()

    def model_of(self, number: int) -> nn.Module:
        load(self.params, self.shared)
        return self.model


class Personal(FedAvg):
    def model_of(self, number: int) -> nn.Module:
        load(self.params, self.own[number])
        return self.model


class Ditto(Personal):
    def train(self, number: int) -> Weights:
        self.descend(number, self.own[number], anchor=self.shared)
        self.own[number] = snapshot(self.params)
        return super().train(number)


class PFedMe(Personal):
    def train(self, number: int) -> Weights:
        lr, lam = self.workload.lr, self.lam
        personal_lr = 1 / (lam + 1 / lr)
        load(self.params, self.shared)
        local = snapshot(self.shared)
        for x, y in batches(self.clients[number], self.workload):
            for _ in range(INNER_STEPS):
                gradients = torch.autograd.grad(cross_entropy(self.model(x), y), self.params)
                with torch.no_grad():
                    for param, gradient, weight in zip(self.params, gradients, local, strict=True):
                        param.lerp_(weight, personal_lr * lam).sub_(gradient, alpha=personal_lr)
            with torch.no_grad():
                for weight, param in zip(local, self.params, strict=True):
                    weight.lerp_(param, lr * lam)
        self.own[number] = snapshot(self.params)
        return local


class FedAMP(Personal):
    def __init__(self, model: nn.Sequential, clients: Sequence[Client], workload: Workload) -> None:
        super().__init__(model, clients, workload)
        self.clouds = list(self.own)

    def round(self) -> None:
        for number, cloud in enumerate(self.clouds):
            self.descend(number, cloud, anchor=cloud)
            self.own[number] = snapshot(self.params)
        stacks = [torch.stack(layer) for layer in zip(*self.own, strict=True)]
        vectors = torch.cat([stack.flatten(1) for stack in stacks], dim=1)
        vectors = vectors - vectors[0]  # the same distances, with less rounding
        distances = torch.cdist(vectors, vectors).square()
        others = ~torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
        xi = torch.exp(-distances / (KERNEL_WIDTH * distances[others].median())) * others / len(vectors)
        xi += torch.diag(1 - xi.sum(dim=1))
        mixed = [torch.tensordot(xi, stack, dims=1) for stack in stacks]
        self.clouds = [list(cloud) for cloud in zip(*mixed, strict=True)]


class TwoHeads(nn.Module):
    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        width = head.in_features
        self.personal, self.shared = head, copy.deepcopy(head).requires_grad_(False)
        self.policy = nn.Sequential(nn.Linear(width, 2 * width), nn.LayerNorm(2 * width), nn.ReLU())
        self.context = torch.zeros(width)

    def forward(self, features: Tensor) -> Tensor:
        first, second = self.policy(features * self.context).chunk(2, dim=1)
        mine = torch.sigmoid(first - second) * features
        return self.personal(mine) + self.shared(features - mine)


@cache
def exponents(device: torch.device) -> Tensor:
    return -0.5 / torch.tensor([10.0, 15.0, 20.0, 50.0], device=device).view(-1, 1, 1)


def squared_mmd(first: Tensor, second: Tensor) -> Tensor:
    """All three blocks of the kernel and all bandwidths at once, as each operation costs more than its arithmetic."""
    both = torch.cat([first, second])
    products = both @ both.T
    norms = products.diagonal()
    kernel = torch.exp((norms[:, None] + norms - 2 * products) * exponents(both.device)).sum(dim=0)
    signs = torch.full((len(both),), 1 / len(first), device=both.device)
    signs[len(first) :] *= -1
    return signs @ kernel @ signs


class FedCP(FedAvg):
    """Its model ends in `TwoHeads`."""

    def __init__(self, model: nn.Sequential, clients: Sequence[Client], workload: Workload) -> None:
        super().__init__(model, clients, workload)
        self.body, self.head = model[:-1], model[-1]
        self.received = copy.deepcopy(self.body).requires_grad_(False)
        self.personal: Weights = list(self.head.personal.parameters())
        self.sent: Weights = [*self.body.parameters(), *self.head.policy.parameters(), *self.head.shared.parameters()]
        self.shared, self.own = snapshot(self.sent), [snapshot(self.personal)] * len(clients)

    def round(self) -> None:
        received = list(self.received.parameters())
        load(received, self.shared[: len(received)])
        super().round()

    def train(self, number: int) -> Weights:
        self.model_of(number)
        for x, y in batches(self.clients[number], self.workload):
            self.optimizer.zero_grad()
            features = self.body(x)
            (cross_entropy(self.head(features), y) + self.lam * squared_mmd(features, self.received(x))).backward()
            self.optimizer.step()
        self.own[number] = snapshot(self.personal)
        blend = [(shared + own) / 2 for shared, own in zip(self.sent[-2:], self.own[number], strict=True)]
        return [*self.sent[:-2], *blend]

    def model_of(self, number: int) -> nn.Module:
        load([*self.sent, *self.personal], [*self.shared, *self.own[number]])
        self.head.context = normalize(self.own[number][0].sum(dim=0), dim=0)
        return self.model


LOOPS = {"fedavg": FedAvg, "ditto": Ditto, "pfedme": PFedMe, "fedamp": FedAMP, "fedcp": FedCP}


def model_for(workload: Workload, shape: Sequence[int]) -> nn.Sequential:
    model = make_model(workload.model, shape)
    if workload.method == "fedcp":
        model[-1] = TwoHeads(model[-1])
    return model.to(workload.device)


def clock(device: str) -> float:
    """The time once all that was asked of the device is done."""
    if device != "cpu":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def main() -> None:
    workload, data, threads = read_command_line()
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    clients, kind = read_clients(data, workload.device), LOOPS[workload.method]
    model = model_for(workload, clients[0].x.shape[1:])
    kind(copy.deepcopy(model), clients[:2], replace(workload, steps=5)).round()  # first calls are slow, so untimed
    loop = kind(model, clients, workload)
    started = clock(workload.device)
    for _ in range(workload.rounds):
        loop.round()
    report((clock(workload.device) - started) / workload.rounds, accuracy(clients, loop.model_of))


if __name__ == "__main__":
    main()
