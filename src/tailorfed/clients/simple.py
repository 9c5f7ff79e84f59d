"""The base of a client that is written for one client at a time, and needs no gradients."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tailorfed.clients.contract import Client, FitRequest, PredictRequest
from tailorfed.clients.faults import DivergedError, as_if_reloaded, first_not_finite, on_client
from tailorfed.core.contract.context import ClientContext, StepContext
from tailorfed.core.contract.people import people_among
from tailorfed.core.contract.predictor import Predictor
from tailorfed.core.contract.uplink import Replies
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.stack import Stack
from tailorfed.core.tensors.tree import flatten, size_in_bytes, unflatten


class SimpleClient(Client):
    """Serves a cohort by calling `fit_one` and `predictor` for each of its clients.

    A method names a subclass as its `client_factory`. It also gives `blank_reply`, from which the server knows the
    shape of each round's replies, and `load_predictor`, by which a run folder is opened.

    A client's state is an empty record at first. It may change its names and shapes from round to round.
    """

    @abstractmethod
    def fit_one(self, state: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        """Returns the client's next state, and its reply with the fields that the method's `uplink` declares.

        Args:
            state: The state that the client's last round has left.
            down: The server's message.
            c: The client's name, the round and its training rows, `c.train`.
        """

    @abstractmethod
    def predictor(self, state: Record, down: Record, c: ClientContext) -> Predictor:
        """Returns the client's model. The arguments are those of `fit_one`."""

    def fit(self, request: FitRequest) -> Replies:
        replies = self.replies_for(request)
        senders = set(request.senders)
        for client in request.clients:
            down = request.downlink.to(client)
            with self._context(client, request.turn) as c:
                state, reply = self.fit_one(self._state(client, request.turn - 1), down, c)
                self.states.put(client, request.turn, flatten(as_if_reloaded(state)))
                replies.bytes_down += size_in_bytes(down)
                if client in senders:
                    replies.add([client], self.setup.data.train_sizes[[client]], Stack.shared(as_if_reloaded(reply), 1))
        return replies

    def predict(self, request: PredictRequest) -> list[np.ndarray]:
        no_rows = np.zeros((0, self.plan.problem.outputs), np.float32)
        by_split = [[no_rows] for _ in request.splits]
        for client in request.clients:
            down = request.downlink.to(client)
            with self._context(client, request.turn) as c:
                predictor = self.predictor(self._state(client, request.turn), down, c)
                for parts, outputs in zip(by_split, self._outputs(predictor, client, request.splits), strict=True):
                    parts.append(outputs)
            if request.sink:
                request.sink(client, predictor.weights)
        return [np.concatenate(parts) for parts in by_split]

    def _outputs(self, predictor: Predictor, client: int, splits: Sequence[str]) -> Iterator[np.ndarray]:
        data = self.setup.data.load([client])
        for split in splits:
            x = getattr(data, split).of(client).x
            shape = (len(x), self.plan.problem.outputs)
            outputs = predictor.outputs(x) if len(x) else x.new_zeros(shape).float()
            if outputs.shape != shape:
                raise TypeError(f"a predictor's outputs must have the shape {list(shape)}, not {list(outputs.shape)}")
            if first_not_finite([Stack.shared(outputs, 1)]) is not None:
                raise DivergedError("its predictions")
            yield outputs.numpy(force=True)

    def _state(self, client: int, turn: int) -> Record:
        stored = self.states.get_flat(client, turn)
        return Record() if stored is None else unflatten(*stored)

    @contextmanager
    def _context(self, client: int, turn: int) -> Iterator[ClientContext]:
        """What goes wrong meanwhile is raised as a `MethodError` that names the client."""
        plan = self.plan
        data = self.setup.data.load([client])
        train = data.train
        shared = StepContext(plan.models[plan.model_of[client]], plan.training, plan.problem)
        people = people_among(train.people, train.starts[client], train.sizes[client])
        with on_client(plan.method.name, data.clients[client], turn):
            yield ClientContext(shared, data.clients[client], turn, train.of(client), data.public, people)
