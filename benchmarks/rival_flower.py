"""FedAvg in Flower's simulation on two cores, with no scoring in the timed rounds and no traffic beyond loopback."""

from __future__ import annotations

import os

# Flower and Ray read these when they are imported.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this keeps Ray on 127.0.0.1
)

import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from contestant import Client, accuracy, make_model, read_clients, read_command_line, report
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from plain_loop import batches
from ray._private.node import Node
from torch.nn.functional import cross_entropy
from workloads import Workload

CORES = 2


def client_app(workload: Workload, folder: Path, threads: int) -> ClientApp:
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        torch.set_num_threads(threads)
        client = Client(**torch.load(folder / f"{context.node_config['partition-id']}.pt", mmap=True))
        model = make_model(workload.model, client.x.shape[1:])
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimizer = torch.optim.SGD(model.parameters(), lr=workload.lr)
        for x, y in batches(client, workload):
            optimizer.zero_grad()
            cross_entropy(model(x), y).backward()
            optimizer.step()
        reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(client.y)})}
        return Message(RecordDict(reply), reply_to=message)

    return app


def main() -> None:
    workload, data, threads = read_command_line()
    torch.manual_seed(0)
    clients = read_clients(data)
    model = make_model(workload.model, clients[0].x.shape[1:])
    server_app, ends, weights, trained = ServerApp(), {}, {}, []

    def count(replies: list[RecordDict], weighted_by: str) -> MetricRecord:
        trained.append(len(replies))
        return MetricRecord()

    def note(number: int, arrays: ArrayRecord) -> None:
        ends[number], weights[number] = time.perf_counter(), arrays

    @server_app.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy = FedAvg(
            fraction_evaluate=0.0,
            min_train_nodes=len(clients),
            min_available_nodes=len(clients),
            train_metrics_aggr_fn=count,
        )
        # The first round starts the workers, so it is not timed.
        strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=workload.rounds + 1, evaluate_fn=note)

    # Even with usage statistics and the dashboard off, Ray's API server asks cloud providers' metadata addresses
    # where it runs, and reports that statistics are off. A simulation does not need that server.
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Node, "start_api_server", _no_api_server):
        for number, client in enumerate(clients):
            torch.save(vars(client), Path(folder, f"{number}.pt"))
        backend = {
            "init_args": {"address": "local", "num_cpus": CORES, "num_gpus": 0, "_temp_dir": folder},
            "client_resources": {"num_cpus": threads, "num_gpus": 0.0},  # so one thread each means two workers
        }
        run_simulation(server_app, client_app(workload, Path(folder), threads), len(clients), backend_config=backend)
    if trained != [len(clients)] * (workload.rounds + 1):  # Flower goes on without failed clients, and so is faster
        raise SystemExit(f"Not every client trained in every round: {trained}")
    model.load_state_dict(weights[workload.rounds].to_torch_state_dict())
    report((ends[workload.rounds + 1] - ends[1]) / workload.rounds, accuracy(clients, lambda _: model))


def _no_api_server(node: Node, **_: object) -> None:
    node._webui_url = ""


if __name__ == "__main__":
    main()
