"""The clients' half: it keeps the shared trees and an offset, answers questions, and makes each client's model."""

from __future__ import annotations

from functools import cached_property
from typing import TypeVar

import numpy as np
import torch

from tailorfed.clients.client_data import Split
from tailorfed.clients.contract import Client, ClientSetup, FitRequest, PredictRequest
from tailorfed.clients.faults import on_client
from tailorfed.core.contract.people import people_among
from tailorfed.core.contract.uplink import Replies
from tailorfed.core.tensors import keys
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import flatten, size_in_bytes, unflatten
from tailorfed.core.tensors.weights import Weights
from tailorfed.methods.trees.answering import CodedRows, PreparedQuestion, TrainingRows, ValidationRows, fine
from tailorfed.methods.trees.columns import Coder, describe_columns
from tailorfed.methods.trees.derivatives import basis_of, newton_steps
from tailorfed.methods.trees.forest import Forest, Tree, joined, packed, part_of, tree_count
from tailorfed.methods.trees.personal import PersonalTrees, ScoredRows, fit_offset, offset_step
from tailorfed.methods.trees.predictor import TreesPredictor
from tailorfed.methods.trees.question import Answer, Question

_Rows = TypeVar("_Rows", bound=CodedRows)


class _Message:
    """The server's message, with what all clients of one process can share of it."""

    def __init__(self, down: Record) -> None:
        self.down = down
        self.pull = down.pull.numpy(force=True)
        self.kept = int(down.kept)
        self._all_trees: Forest | None = None

    @cached_property
    def prepared(self) -> PreparedQuestion:
        return PreparedQuestion(Question.of(self.down.question))

    def trees_after(self, held: Weights) -> Forest | None:
        """Returns all shared trees, or None if a client with the trees `held` has missed some."""
        first = int(self.down.first)
        if tree_count(held) < first:
            return None
        if self._all_trees is None:
            self._all_trees = Forest(joined(part_of(held, 0, first), self.down.trees))
        return self._all_trees

    def kept_offset(self, state: Record) -> np.ndarray:
        """Returns the client's offset as it was when the trees that are kept were scored."""
        offset = state.offset if tree_count(state.trees) <= self.kept else state.kept_offset
        return np.asarray(offset.numpy(force=True))


class TreesClient(Client):
    """Serves the clients of `BoostedTrees`."""

    def __init__(self, setup: ClientSetup, decoys: float, min_cell: int, is_personal: bool) -> None:
        super().__init__(setup)
        self._decoys = decoys
        self._min_cell = min_cell
        self._is_personal = is_personal
        self._described = describe_columns(self.plan.models[0])
        self._coder = Coder(self._described)
        self._basis = basis_of(self.plan.problem)
        self._training: dict[int, TrainingRows] = {}
        self._validation: dict[int, ValidationRows] = {}

    def fit(self, request: FitRequest) -> Replies:
        replies = self.replies_for(request)
        message = _Message(request.downlink.shared)
        senders = set(request.senders)
        for client in request.clients:
            with on_client(self.plan.method.name, self.setup.data.clients[client], request.turn):
                state, answer = self._train(client, request.turn, message, client in senders)
            self.states.put(client, request.turn, flatten(state))
            replies.bytes_down += size_in_bytes(message.down)
            if client in senders:
                reply = Stack.shared(Record(sums=answer.as_tensor()), 1)
                replies.add([client], self.setup.data.train_sizes[[client]], reply)
        return replies

    def _train(self, client: int, turn: int, message: _Message, sends: bool) -> tuple[Record, Answer]:
        state = self._state(client, turn - 1)
        question = message.prepared.question
        answer = question.blank_answer()
        trees = message.trees_after(state.trees)
        answer.counts[:2] = trees is None, trees is not None
        if trees is None:  # the next message will have all trees
            return state, answer
        kept_offset = message.kept_offset(state)
        state = state.but(trees=trees.packed, kept_offset=torch.from_numpy(kept_offset))
        if not sends or message.down.is_over:
            return state, answer

        problem = self.plan.problem
        rows = self._training_rows(client)
        offset = state.offset.numpy(force=True)
        gradient, curvature = rows.loss.derivatives(rows.scores.after(trees, trees.count) + offset)
        if self._is_personal:
            unpulled = offset + newton_steps(gradient.sum(axis=0), curvature.sum(axis=0), problem)
            answer.totals[4] = fine(len(gradient) * unpulled**2)
        if self._is_personal and message.pull.any():
            step = offset_step(offset, gradient, curvature, message.pull, problem)
            offset = offset + step
            gradient = gradient + curvature * step

        decoys = self._decoy_rate(len(gradient), int(message.down.rows))
        change = self._loss_change(client, trees, message.kept, offset, kept_offset)
        answer.counts[2:] = len(gradient), rows.people.count, fine(np.array(decoys)), change
        for place, part in enumerate([gradient, curvature, gradient**2, rows.people.totals(gradient) ** 2]):
            answer.totals[place] = fine(part).sum(axis=0)
        random = keys.generator(self.plan.training.seed, "decoys", rows.secret, turn)
        cells, leaves = rows.sums(message.prepared, gradient, curvature, decoys, random)
        return state.but(offset=torch.from_numpy(offset)), answer._replace(cells=cells, leaves=leaves)

    def _decoy_rate(self, rows: int, all_rows: int) -> float:
        """Returns this client's part of the decoys in a cell. If the server sees each upload, that is all."""
        if self.plan.masks_rare_inputs:
            return self._decoys
        share = rows / all_rows if all_rows else 1 / (self.plan.sample or self.plan.problem.clients)
        return self._decoys * min(share, 1)

    def _loss_change(self, client: int, trees: Forest, kept: int, offset: np.ndarray, kept_offset: np.ndarray) -> int:
        """Returns by how much the trees after those that are kept change the loss on validation rows."""
        rows = self._validation_rows(client)
        if rows.people.count < (self._min_cell if self.plan.masks_rare_inputs else 1):
            return 0
        latest = rows.loss(rows.scores.after(trees, trees.count) + offset)
        return int(fine(latest - rows.loss(rows.kept.after(trees, kept) + kept_offset)).sum())

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        """The scores of a round are those of the shared trees and the offset. Only a final model has its own trees."""
        message = _Message(request.downlink.shared)
        is_final = request.sink is not None or "test" in request.splits
        by_split = [[np.zeros((0, self.plan.problem.outputs), np.float32)] for _ in request.splits]
        shared: dict[int, Forest] = {}  # by count, so that they are stored once
        for client in request.clients:
            state = self._state(client, request.turn)
            trees = message.trees_after(state.trees) or Forest(state.trees)
            kept = min(message.kept, trees.count)
            with on_client(self.plan.method.name, self.setup.data.clients[client], request.turn):
                if not is_final:
                    scores = self._validation_rows(client).kept.after(trees, kept) + message.kept_offset(state)
                    by_split[0].append((scores @ self._basis.numpy()).astype(np.float32))
                    continue
                predictor = self._predictor(
                    client, shared.setdefault(kept, Forest(part_of(trees.packed, 0, kept))), message.pull
                )
                data = self.setup.data.load([client])
                for parts, split in zip(by_split, request.splits, strict=True):
                    parts.append(predictor.outputs(getattr(data, split).of(client).x).numpy(force=True))
            if request.sink:
                request.sink(client, predictor.weights)
        return [np.concatenate(parts) for parts in by_split]

    def _predictor(self, client: int, shared: Forest, pull: np.ndarray) -> TreesPredictor:
        problem = self.plan.problem
        offset = np.zeros(len(self._basis))
        personal: list[Tree] = []
        if self._is_personal and self.setup.data.train_sizes[client]:
            rows = self._training_rows(client)
            scores = rows.scores.after(shared, shared.count)
            offset = fit_offset(rows.loss, scores, pull, problem)
            random = keys.generator(self.plan.training.seed, "personal trees", self.setup.data.clients[client])
            train = ScoredRows(rows.codes, rows.y, rows.people, scores + offset)
            held = self._validation_rows(client)
            val = ScoredRows(held.codes, held.y, held.people, held.kept.after(shared, shared.count) + offset)
            personal = PersonalTrees(problem, self._described, train, val, self._min_cell, random).fit()
        return TreesPredictor.of(self._described, self._basis, shared.packed, personal, offset)

    def _state(self, client: int, turn: int) -> Record:
        if (stored := self.states.get_flat(client, turn)) is not None:
            state: Record = unflatten(*stored)
            return state
        offset = torch.zeros(len(self._basis), dtype=torch.float64)
        return Record(trees=packed([], len(offset)), offset=offset, kept_offset=offset.clone())

    def _training_rows(self, client: int) -> TrainingRows:
        if client not in self._training:
            self._training[client] = self._rows(TrainingRows, self.setup.data.load([client]).train, client)
        return self._training[client]

    def _validation_rows(self, client: int) -> ValidationRows:
        if client not in self._validation:
            self._validation[client] = self._rows(ValidationRows, self.setup.data.load([client]).val, client)
        return self._validation[client]

    def _rows(self, kind: type[_Rows], split: Split, client: int) -> _Rows:
        people = people_among(split.people, split.starts[client], split.sizes[client])
        return kind(self.plan.problem, self._coder, split.of(client), people)
