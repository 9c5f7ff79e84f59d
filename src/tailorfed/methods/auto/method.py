from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from tailorfed.clients.contract import ClientFactory
from tailorfed.core.contract.context import Problem, ServerContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.search_pictures import SEARCH, TRIED, Fate
from tailorfed.core.contract.settings import setting
from tailorfed.core.contract.uplink import Mean, Sum, Uplink
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.planning.plan import Plan
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.methods.alone.folds import PARTS
from tailorfed.methods.auto import budget, one_shared, server_steps
from tailorfed.methods.auto.budget import is_check
from tailorfed.methods.auto.candidate_set import CandidateSet, candidate_set_of, key_of
from tailorfed.methods.auto.candidates import candidates
from tailorfed.methods.auto.client.one_shared import OneSharedClient
from tailorfed.methods.auto.client.search import SearchClient
from tailorfed.methods.auto.standing import advanced, first_standing, no_sums
from tailorfed.methods.shared_model.fedavg import FedAvg


@dataclass(frozen=True)
class Auto(Method):
    """Tries several methods, settings and models at once, and gives each client the blend that suits it.

        each candidate:  one fit on all training and validation rows, and one without each fold of them
        every 5 rounds:  G_i = products of the candidates' held-out errors on client i
        server:          keeps each candidate's best round, and stops the weak and the settled, by sum_i G_i
        client:          shares = argmin a'(G_i + k mean G)a   over a >= 0, sum a = 1

    Each client's own search, which is `local`, is a candidate. k, and a temperature for the probabilities, are chosen
    on held-out rows too. The server sees only means and sums. With the default model it brings networks of its own.
    With `one_shared` the server is FedAvg's, and each client blends its own ways of personalizing that model.

    Args:
        budget: The work that it may do, in billions of operations. By default it follows the data.
        folds: The most folds to cross-validate on.
        edition: The edition of the list of candidates, on which a run folder depends.
        one_shared: Whether to share one model only. Privacy, encryption and robust rules turn it on.
    """

    uplink: ClassVar[Uplink] = {"shared": Mean(), "sums": Sum()}
    sends = (
        "the shared weights of several models, after training on your training and validation rows, and sums of their "
        "errors on those rows; your own models and your blend of them stay here"
    )
    selects_itself = True

    budget: float | None = setting(None, "work, in billions of operations; by default it follows the data", gt=0)
    folds: int = setting(PARTS, "the most folds to cross-validate on", ge=1, le=PARTS)
    edition: int = setting(2, "of the list of candidates, which a run folder depends on", ge=1, le=2)
    one_shared: bool | None = setting(None, "share one model only; privacy, encryption and robust rules turn it on")

    def __new__(cls, *positional: Any, **settings: Any) -> "Auto":
        """As `Path()` gives a `PosixPath`, `Auto(one_shared=True)` gives a `OneSharedAuto`."""
        if cls is Auto and settings.get("one_shared"):
            return super().__new__(OneSharedAuto)
        if cls is OneSharedAuto and settings and not settings.get("one_shared"):
            return Auto(**settings)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.one_shared) != isinstance(self, OneSharedAuto):
            raise InputError("one_shared is a keyword of Auto itself, as in Auto(one_shared=True).")

    @property
    def client_factory(self) -> ClientFactory:
        return SearchClient

    def with_budget(self, budget: float | None) -> "Auto":
        return self if self.budget else replace(self, budget=budget)

    def with_one_shared_model(self) -> "Auto":
        return replace(self, one_shared=True)

    def blend_shares(self, model: Architecture, weights: Weights) -> dict[str, float]:
        names = [candidate.words for candidate in candidate_set_of(model).candidates]
        return dict(zip(names, weights["shares"].tolist(), strict=True))

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        return CandidateSet(candidates(model, problem, self.edition), model, problem.task)

    def asks_everyone(self, round: int) -> bool:
        return is_check(round)

    def _opening(self, s: ServerContext) -> tuple[Record, float]:
        """Returns the first standing, and what a round then costs."""
        candidate_set = candidate_set_of(s.model)
        costs = s.problem.clients * budget.costs(candidate_set, s)
        allowed = self.budget or budget.default_budget(candidate_set, s.problem.rows, costs)
        folds, tried = budget.opening(costs, allowed, s.problem.rows, 1 if s.problem.in_order else self.folds)
        return first_standing(len(costs), tried, folds, allowed), (folds + 1) * float(costs[:tried].sum())

    def init_server(self, s: ServerContext) -> Record:
        candidate_set = candidate_set_of(s.model)
        standing, _ = self._opening(s)
        training = {
            key_of(number): server_steps.fresh(candidate_set.shared[candidate.family].first, int(standing.folds) + 1)
            for number, candidate in enumerate(candidate_set.candidates)
            if standing.fate[number] == Fate.TRAINING and not candidate.is_alone
        }
        return Record(standing=standing, training=Record(**training), kept=Record(), kept_fold=Record())

    def warm_server(self, earlier: Record, s: ServerContext) -> Record | None:
        """Each candidate goes on from its kept round. It has one fold, which is only the validation rows.

        Those are the only rows that an earlier fit is sure to have lacked.
        """
        if "kept_fold" not in vars(earlier):
            return None
        first = self.init_server(s)
        training = {}
        for key, optimizer in vars(first.training).items():
            training[key] = server_steps.fresh(optimizer.shared[0], 2)
            if key in vars(earlier.kept_fold):
                fits = torch.stack([getattr(earlier.kept, key), getattr(earlier.kept_fold, key)])
                if fits.shape != training[key].shared.shape:
                    return None
                training[key] = training[key].but(shared=fits, average=fits)
        standing = first.standing.but(folds=torch.tensor(1), is_warm=torch.tensor(True))
        return first.but(standing=standing, training=Record(**training))

    def send(self, server: Record, s: ServerContext) -> Record:
        training = vars(server.training)
        shared = Record(**{key: optimizer.shared for key, optimizer in training.items()})
        average = Record(**{key: optimizer.average for key, optimizer in training.items() if is_check(s.round)})
        return Record(standing=server.standing, shared=shared, average=average, kept=server.kept)

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        candidate_set = candidate_set_of(s.model)
        simplest = next((at for at, candidate in enumerate(candidate_set.candidates) if candidate.is_simplest), None)
        costs = budget.costs(candidate_set, s)
        standing = advanced(server.standing, replies.sums, s.round, costs, simplest, s.problem.task.doubt)
        training = {}
        kept = dict(vars(server.kept))
        kept_fold = dict(vars(vars(server).get("kept_fold", Record())))  # the fit without the validation rows
        for number, candidate in enumerate(candidate_set.candidates):
            if (optimizer := vars(server.training).get(key := key_of(number))) is None:
                continue
            if standing.kept_round[number] == s.round:
                kept[key] = optimizer.average[0]
                kept_fold[key] = optimizer.average[1]
            if standing.fate[number] == Fate.TRAINING:
                mean = getattr(replies.shared, key)
                is_trained = candidate_set.is_trained(candidate.family)
                training[key] = server_steps.stepped(optimizer, mean, candidate, is_trained, s.round)
        return Record(
            standing=standing, training=Record(**training), kept=Record(**kept), kept_fold=Record(**kept_fold)
        )

    def pictures(self, server: Record, s: ServerContext) -> dict[str, Tensor]:
        """Returns the search's progress. It reads only the standing, so a member's message serves as `server` too."""
        now = server.standing
        table = torch.stack([column.double() for column in (now.fate, now.kept_round, now.loss)], dim=1)
        about = [now.budget, now.spent, now.folds, now.held_out, now.borrowed, now.sharpness]
        tried = {
            TRIED + candidate.words: row
            for candidate, row in zip(candidate_set_of(s.model).candidates, table, strict=True)
        }
        return {SEARCH: torch.stack([value.double() for value in about]), **tried}

    def blank_reply(self, down: Record) -> Record:
        sums = {name: torch.from_numpy(zeros) for name, zeros in no_sums(len(down.standing.fate)).items()}
        return Record(shared=down.shared, sums=Record(**sums))

    def seat_newcomer(self, server: Record, s: ServerContext) -> Record:
        """Returns a server on which every candidate has stopped, so that a new client catches up with each."""
        fate = server.standing.fate
        standing = server.standing.but(fate=fate.masked_fill(fate == Fate.TRAINING, Fate.SETTLED))
        return server.but(standing=standing, training=Record())


@dataclass(frozen=True)
class OneSharedAuto(Auto):
    """The server is FedAvg's. Each client searches among its own ways of personalizing that one model."""

    name = "auto"
    uplink: ClassVar[Uplink] = {"shared": Mean()}
    sends = "the weights of one model, after training on your rows; your own models and their blend stay here"
    selects_itself = False

    @property
    def client_factory(self) -> ClientFactory:
        return partial(OneSharedClient, standing_of=self._fixed_standing)

    def sharing_plan(self, plan: Plan) -> Plan:
        sender = FedAvg()
        vars(sender).update(name=self.name)
        return replace(plan, method=sender, models=(candidate_set_of(plan.models[0]).given,))

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        return CandidateSet(one_shared.personalizations(model, problem, self.edition), model, problem.task)

    def asks_everyone(self, round: int) -> bool:
        return False

    def _fixed_standing(self, s: ServerContext) -> Record:
        first, round_cost = self._opening(s)
        rounds = min(max(float(first.budget) / round_cost, 1), 10**7)
        return one_shared.fixed_standing(first, int(rounds))

    def init_server(self, s: ServerContext) -> Record:
        return Record(shared=candidate_set_of(s.model).given.initial)

    def warm_server(self, earlier: Record, s: ServerContext) -> Record | None:
        return Method.warm_server(self, earlier, s)

    def send(self, server: Record, s: ServerContext) -> Record:
        return server

    def update(self, server: Record, replies: Record, s: ServerContext) -> Record:
        return replies

    def pictures(self, server: Record, s: ServerContext) -> dict[str, Tensor]:
        _, round_cost = self._opening(s)
        standing = one_shared.reported_standing(self._fixed_standing(s), s.round, round_cost)
        return super().pictures(Record(standing=standing), s)

    def blank_reply(self, down: Record) -> Record:
        return down

    def seat_newcomer(self, server: Record, s: ServerContext) -> Record:
        return server
