"""A learner without gradients, in one file: boosted stumps from summed histograms, and an offset for each client.

The model grows by one stump a round. In even rounds the server asks only about the columns that it has used, so
replies change their shape too.
"""

from dataclasses import dataclass

import torch

from tailorfed.methods import Method, Predictor, Record, SimpleClient, Sum, Weights, setting

EDGES = torch.linspace(-1.5, 1.5, 7)  # of the bins, on standardized inputs


class StumpModel(Predictor):
    def outputs(self, x):
        weights = self.weights
        is_right = (x[:, weights["columns"]] > weights["thresholds"]).float()
        return (1 - is_right) @ weights["left"] + is_right @ weights["right"] + weights["offset"]


def residuals(model, c):
    task = c.problem.task
    truth = torch.tensor(task.truth(c.train.y.numpy(), c.problem.outputs)).double()
    return truth - task.expected(model.outputs(c.train.x))


class StumpClient(SimpleClient):
    def fit_one(self, state, down, c):
        errors = residuals(StumpModel(down.model), c)
        bins = torch.bucketize(c.train.x[:, down.asked].contiguous(), EDGES)
        in_bin = torch.nn.functional.one_hot(bins, len(EDGES) + 1).double()
        return state, Record(rows=in_bin.sum(dim=0), errors=torch.einsum("rcb,ro->cbo", in_bin, errors))

    def predictor(self, state, down, c):
        errors = residuals(StumpModel(down.model), c)
        offset = errors.sum(dim=0) / (len(errors) + 10)
        return StumpModel(down.model | {"offset": offset.float()})


@dataclass(frozen=True)
class Stumps(Method):
    uplink = {"rows": Sum(), "errors": Sum()}  # noqa: RUF012
    client_factory = StumpClient
    sends = "for some columns, the number of your rows and the sum of their errors in each of 8 bins"

    rate: float = setting(0.5, "the share of each stump that is added", gt=0)

    def init_server(self, s):
        leaves = torch.zeros(0, s.problem.outputs)
        splits = {"columns": torch.zeros(0, dtype=torch.int64), "thresholds": torch.zeros(0)}
        offset = torch.zeros(s.problem.outputs)
        return Record(model=Weights({**splits, "left": leaves, "right": leaves, "offset": offset}))

    def send(self, server, s):
        used = server.model["columns"].unique()
        asks_all = s.round % 2 or not len(used)
        return Record(model=server.model, asked=torch.arange(s.model.example.shape[1]) if asks_all else used)

    def blank_reply(self, down):
        rows = torch.zeros(len(down.asked), len(EDGES) + 1, dtype=torch.float64)
        return Record(rows=rows, errors=rows[..., None].repeat(1, 1, len(down.model["offset"])))

    def update(self, server, replies, s):
        sums = torch.cat([replies.errors, replies.rows[..., None]], dim=2).cumsum(dim=1)
        sides = torch.stack([sums[:, :-1], sums[:, -1:] - sums[:, :-1]])  # [side, column, edge, outputs + 1]
        leaves = sides[..., :-1] / (sides[..., -1:] + 1)
        column, edge = divmod(int((leaves * sides[..., :-1]).sum(dim=(0, 3)).argmax()), len(EDGES))
        left, right = self.rate * leaves[:, column, edge].float()
        stump = {"columns": self.send(server, s).asked[column], "thresholds": EDGES[edge], "left": left, "right": right}
        grown = {name: torch.cat([server.model[name], value[None]]) for name, value in stump.items()}
        return Record(model=server.model | grown)

    def load_predictor(self, weights, problem):
        return StumpModel(weights)
