"""Clients' blends of their kept candidates: the outputs, and the models."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from tailorfed.clients.client_data import ClientData
from tailorfed.clients.contract import HeldOut, ModelSink, PredictRequest
from tailorfed.core.tensors.record import Record
from tailorfed.core.tensors.tree import size_in_bytes
from tailorfed.core.tensors.weights import Weights
from tailorfed.methods.auto.candidate_set import key_of
from tailorfed.methods.auto.client.family import Lanes
from tailorfed.methods.auto.client.judging import Judge
from tailorfed.methods.auto.client.state import SearchState
from tailorfed.methods.auto.client.trainers import CandidateTrainers
from tailorfed.methods.auto.standing import arrays
from tailorfed.models.blend import blended

_WAVE_BYTES = 64 * 2**20


class BlendPredictions:
    """Makes each client's blend. Its models have trained on the validation rows, so the folds predict those."""

    def __init__(self, trainers: CandidateTrainers, client_data: ClientData) -> None:
        self._trainers = trainers
        self._candidates = trainers.candidate_set
        self._client_data = client_data
        self._validated: dict[int, tuple[bytes, Tensor]] = {}  # nothing changes between checks

    def predict(self, request: PredictRequest, state_of: Callable[[int], SearchState | None]) -> list[np.ndarray]:
        """Answers as `Client.predict` does."""
        down = request.downlink.shared
        judge = Judge(self._candidates, arrays(down.standing))
        val = [self._no_rows()]
        test = [self._no_rows()]
        at_once = max(_WAVE_BYTES // size_in_bytes(self._candidates.initial), 1)
        for start in range(0, len(request.clients), at_once):
            wave = np.array(request.clients[start : start + at_once])
            states = list(map(state_of, wave.tolist()))
            if "val" in request.splits:
                val += [self._validate(*pair, judge, down) for pair in zip(wave, states, strict=True)]
            if request.sink or "test" in request.splits:
                test += self._finish(wave, states, judge, down, "test", request.sink)
        outputs = {"val": val, "test": test}
        return [torch.cat(outputs[split]).numpy(force=True) for split in request.splits]

    def _no_rows(self) -> Tensor:
        return self._candidates.like.new_zeros(0, self._trainers.outputs)

    def _validate(self, client: int, state: SearchState | None, judge: Judge, down: Record) -> Tensor:
        rows = self._client_data.val.sizes[client]
        if not rows:
            return self._no_rows()
        if state is None:
            return self._finish(np.array([client]), [None], judge, down, "val", None)[0][:rows]
        version = np.append(
            state.latest_age, [int(down.standing.checked), int(down.standing.kept_round.sum())]
        ).tobytes()
        if self._validated.get(client, (None,))[0] != version:
            state.keep_up_to(down.standing.kept_round.numpy(force=True), self._trainers.numbers)
            labels = self._trainers.held_out_labels(client)
            halves = []
            for half in np.array_split(np.arange(rows), min(rows, 2)):  # neither has a say in its own shares
                shares = judge.shares(state, labels, without=half)
                halves.append(self._blended(state.kept_predictions[half], shares, down))
            self._validated[client] = version, torch.cat(halves)
        return self._validated[client][1]

    def _shares(self, client: int, state: SearchState | None, judge: Judge, down: Record) -> np.ndarray:
        if state is not None:
            state.keep_up_to(down.standing.kept_round.numpy(force=True), self._trainers.numbers)
        return judge.shares(state, self._trainers.held_out_labels(client))

    def _local_predictions(self, client: int, state: SearchState, split: HeldOut) -> Tensor:
        model = self._candidates.local_search
        x = getattr(self._client_data, split).of(client).x
        assert model
        return self._candidates.task.expected(model.outputs(model.initial | state.local_weights, x))

    def _blended(self, each: Tensor, shares: np.ndarray, down: Record) -> Tensor:
        return blended(each, each.new_tensor(shares), float(down.standing.sharpness), self._candidates.task)

    def _finish(
        self,
        clients: np.ndarray,
        states: Sequence[SearchState | None],
        judge: Judge,
        down: Record,
        split: HeldOut,
        sink: ModelSink | None,
    ) -> list[Tensor]:
        """Makes each client's model from its kept states, and returns its outputs."""
        trainers = self._trainers
        candidate_set = self._candidates
        fit = 1 if split == "val" else 0  # the first fold holds the validation rows
        shares = np.stack([self._shares(*pair, judge, down) for pair in zip(clients, states, strict=True)])
        known = [state or trainers.first_state(client, 1) for client, state in zip(clients, states, strict=True)]
        sizes = getattr(trainers.folds.lanes, split).sizes[clients * trainers.folds.fits + fit]
        each = [
            candidate_set.like.new_zeros(size, len(candidate_set.candidates), trainers.outputs)
            for size in sizes.tolist()
        ]
        weights: list[dict[str, Tensor]] = [{} for _ in clients]
        for name, trainer in trainers.families.items():
            variant, at = np.nonzero(shares[:, trainer.numbers].T)
            if not len(at):
                continue
            pairs = [
                (trainer.numbers[member], lane) for member, lane in zip(variant.tolist(), at.tolist(), strict=True)
            ]
            ages = np.array([known[one].kept_age[number] for number, one in pairs])
            packed = torch.stack([known[lane].kept[name][member] for member, lane in zip(variant, at, strict=True)])
            shared = trainers.shared(trainer, [down.kept], 1)
            groups = trainer.personalized(Lanes(variant, clients[at], np.full_like(at, fit), ages, packed, shared))
            parts = candidate_set.task.expected(trainer.outputs(groups, split)).split(sizes[at].tolist())
            nets = (group.records["work"].row(lane).net for group in groups for lane in range(len(group.clients)))
            for (number, one), part, net in zip(pairs, parts, nets, strict=True):
                each[one][:, number] = part
                weights[one] |= {f"models.{key_of(number)}.{key}": tensor for key, tensor in net.weights.items()}
        if candidate_set.local_search:
            for one in np.flatnonzero(shares[:, 0]).tolist():
                weights[one] |= {
                    f"models.{key_of(0)}.{key}": tensor for key, tensor in known[one].local_weights.items()
                }
                if sizes[one]:
                    each[one][:, 0] = self._local_predictions(clients[one], known[one], split)
        if sink:
            for client, of_members, share in zip(clients.tolist(), weights, shares, strict=True):
                mixing = {
                    "shares": candidate_set.like.new_tensor(share),
                    "sharpness": down.standing.sharpness.to(candidate_set.like),
                }
                sink(client, candidate_set.initial | Weights(of_members | mixing))
        return [self._blended(expected, share, down) for expected, share in zip(each, shares, strict=True)]
