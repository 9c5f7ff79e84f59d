"""FedAvg in pfl-research, with its data in memory as tensors and no scoring or logging in the timed rounds."""

from __future__ import annotations

import copy
import os
import time

import torch
from contestant import accuracy, make_model, read_clients, read_command_line, report
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy


class Classifier(nn.Sequential):
    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(self(x), y)

    @torch.no_grad()
    def metrics(self, x: Tensor, y: Tensor) -> dict[str, Weighted]:
        return {"accuracy": Weighted(int((self(x).argmax(dim=1) == y).sum()), len(y))}


class Stopwatch(TrainingProcessCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []
        self.models: list[nn.Module] = []

    def after_central_iteration(
        self, aggregate_metrics: Metrics, model: PyTorchModel, *, central_iteration: int
    ) -> tuple[bool, Metrics]:
        self.ends.append(time.perf_counter())
        self.models.append(copy.deepcopy(model.pytorch_model))
        return False, Metrics()


def main() -> None:
    os.environ["PFL_PYTORCH_DEVICE"] = "cpu"
    workload, data, threads = read_command_line()
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    clients = read_clients(data)
    module = Classifier(*make_model(workload.model, clients[0].x.shape[1:]))
    # A server step of 1 on the mean difference is FedAvg.
    model = PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0))

    def shuffled(number: int) -> Dataset:  # pfl takes batches in order
        client = clients[number]
        order = torch.randperm(len(client.y))
        return Dataset((client.x[order], client.y[order]), user_id=str(number))

    everyone = FederatedDataset(shuffled, get_user_sampler("minimize_reuse", list(range(len(clients)))))
    rounds, stopwatch = workload.rounds + 1, Stopwatch()  # pfl always scores in the first round, so it is not timed
    FederatedAveraging().run(
        NNAlgorithmParams(rounds, evaluation_frequency=rounds, train_cohort_size=len(clients), val_cohort_size=None),
        SimulatedBackend(everyone, val_data=None, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=workload.lr, local_batch_size=workload.batch_size),
        NNEvalHyperParams(local_batch_size=256),
        callbacks=[stopwatch],
        send_metrics_to_platform=False,
    )
    per_round = (stopwatch.ends[-1] - stopwatch.ends[0]) / workload.rounds
    report(per_round, accuracy(clients, lambda _: stopwatch.models[workload.rounds - 1]))


if __name__ == "__main__":
    main()
