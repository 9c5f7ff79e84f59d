import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tailorfed.core.contract.context import ClientContext, Problem, StepContext
from tailorfed.core.contract.method import Method
from tailorfed.core.contract.schedules import Tiered
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture
from tailorfed.core.steps.batch import Batch, Examples
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Record
from tailorfed.errors import InputError, did_you_mean
from tailorfed.methods.augmentation.data_sharing import DataSharing
from tailorfed.methods.fine_tuning.fedavg_ft import FedAvgFT
from tailorfed.methods.fine_tuning.per_fedavg import PerFedAvg
from tailorfed.methods.offloading.per_device import PerDevice, per_device
from tailorfed.methods.offloading.perfit_ways import Distill, TuneHead
from tailorfed.methods.personal_models.ditto import Ditto
from tailorfed.methods.shared_model.fedavg import FedAvg
from tailorfed.models.offloading.cuts import find_cuts
from tailorfed.models.offloading.placement import AUTO, EVERYTHING, NONE
from tailorfed.models.pruning import Units, removable_units, unit_mask, weight_mask

# The steps of these two train the shared model.
_PLAIN = FedAvg()
_META = PerFedAvg()

# How a device can personalize. Each is a method whose server is FedAvg's, and whose first phase trains `work.net`
# for the mean.
_WAYS: dict[str, Callable[["PerFit"], Method]] = {
    "transfer": lambda perfit: FedAvgFT(tune_epochs=perfit.tune_epochs),
    "transfer-head": lambda perfit: TuneHead(tune_epochs=perfit.tune_epochs),
    "meta": lambda perfit: _META,
    "multi-task": lambda perfit: Ditto(lam=perfit.lam),
    "distill": lambda perfit: Distill(),
    "augment": lambda perfit: DataSharing().beneath(FedAvgFT(tune_epochs=perfit.tune_epochs)),
    "none": lambda perfit: _PLAIN,
}


@dataclass(frozen=True)
class PerFit(Method):
    """For weak devices: offload layers to an edge, learn through the edges, then personalize and prune on each device.

    1. A device trains the shared model alone, split with its edge at a layer, or wholly on its edge. The weights come
       out the same.
    2. Edges average their devices `edge_rounds` times, then the cloud averages the edges, as in hierfavg.
    3. Each device personalizes in its own way:
        transfer       fedavg-ft
        transfer-head  the same with the body frozen
        meta           per-fedavg, first-order. Its steps are averaged with the others' plain ones, so the shared model
                       is meta-learned only by the share of devices that choose it
        multi-task     ditto, pulled toward the edge's model
        distill        fedmd, but the teacher is the shared model and not the mean of all outputs, the private model
                       has the shared one's architecture, and there is no warm-up on public labels
        augment        fedavg-ft, with a device's rows extended as in data-sharing, in the rounds and in fine-tuning
       Then it zeroes the share `prune` of each layer's weights or units, and fine-tunes with the mask fixed.

    `offload`, `personalize_by` and `prune` take exceptions: "transfer; alice:meta; watch-*:none". The split's protocol,
    the choice of a cut and the rule for pruning are ours. Wu et al., arXiv:2002.10671.

    Args:
        offload: none, everything, the last layer on the device, or auto: by the device's profile.
        edge_rounds: Rounds at each edge in one round of the cloud.
        edges: How many edges; by default the profiles', or the square root of the clients.
        personalize_by: One of the ways above, or none.
        tune_epochs: Epochs of transfer.
        lam: Multi-task's pull toward the shared model.
        prune: The share of each layer to remove, from 0 to below 1.
        prune_by: Whole units, so that the model shrinks, or weights.
        prune_epochs: Epochs of fine-tuning after pruning.

    Examples:
        >>> perfit = PerFit(offload="none; watch-*:everything")
        >>> perfit.offloading("phone-1"), perfit.offloading("watch-7")
        ('none', 'everything')
    """

    offload: str = setting(AUTO, "none, everything, the last layer on the device, or auto: by the device's profile")
    edge_rounds: int = setting(2, "rounds at each edge in one round of the cloud", ge=1, le=10**4)
    edges: int | None = setting(
        None, "how many edges; by default the profiles', or the square root of the clients", ge=1
    )
    personalize_by: str = setting("transfer", ", ".join(_WAYS))
    tune_epochs: int = setting(1, "epochs of transfer", ge=0)
    lam: float = setting(0.1, "multi-task's pull toward the shared model", ge=0)
    prune: str | float = setting(0.0, "the share of each layer to remove, from 0 to below 1")
    prune_by: Literal["units", "weights"] = setting("units", "whole units, so that the model shrinks, or weights")
    prune_epochs: int = setting(1, "epochs of fine-tuning after pruning", ge=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        ways = self._ways.values
        shares = self._shares.values
        _ = self._offloads
        for way in ways:
            if way not in _WAYS:
                raise InputError(f"perfit.personalize_by cannot be {way!r}. {did_you_mean(way, _WAYS)}")
        for share in shares:
            if not _is_share(share):
                raise InputError(f"perfit.prune cannot be {share!r}. Give a share from 0 to below 1, such as 0.5.")
        for trait in ("needs_public", "adds_rows"):
            object.__setattr__(self, trait, any(getattr(_way(self, way), trait) for way in ways))

    @property
    def _offloads(self) -> PerDevice:
        return per_device("perfit.offload", self.offload, AUTO)

    @property
    def _ways(self) -> PerDevice:
        return per_device("perfit.personalize_by", self.personalize_by, "transfer")

    @property
    def _shares(self) -> PerDevice:
        return per_device("perfit.prune", str(self.prune), "0")

    def check_clients(self, clients: Sequence[str]) -> None:
        for choices in (self._offloads, self._ways, self._shares):
            choices.check_names(clients)

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        for way in self._ways.values:
            _way(self, way).architecture(model, problem)  # only to refuse
        for layer in self._offloads.values:
            if layer not in (AUTO, NONE, EVERYTHING):
                find_cuts(model).after(layer)
        if self.prune_by == "units" and any(map(float, self._shares.values)) and not removable_units(model):
            raise InputError(
                "The model has no hidden units that can be removed: that takes a linear or convolutional layer that "
                "feeds just one other. Set perfit.prune_by=weights, or choose another model."
            )
        return model

    # 1. Offloading

    def offloading(self, client: str) -> str:
        return self._offloads.of(client)

    def edge_phases(self) -> Sequence[Phase]:
        return [Phase(_PLAIN.step), Phase(_META.meta_step, batches=2)]

    # 2. Learning

    def schedule(self) -> Tiered:
        return Tiered(edge_rounds=self.edge_rounds, edges=self.edges)

    def training_rows(self, down: Record, c: ClientContext) -> Examples:
        return self._way_of(c).training_rows(down, c)

    def init_client(self, c: ClientContext) -> Record:
        return self._way_of(c).init_client(c)

    def init_newcomer(self, down: Record, c: ClientContext) -> Record:
        return self._way_of(c).init_newcomer(down, c)

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        return self._way_of(c).begin(state, down, c)

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        way = self._way_of(c)
        shared, *private = way.phases(state, down, c)
        return [replace(shared, step=_PLAIN.step) if shared.step == way.step else shared, *private]

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        return self._way_of(c).finish(state, work, down, c)

    # 3. Personalization

    def personalize(self, state: Record, down: Record, c: ClientContext) -> Record:
        work = self._way_of(c).personalize(state, down, c)
        return work.but(mask=work.net.params * 0) if self._prune_share(c) else work

    def adaptation(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        phases = list(self._way_of(c).adaptation(state, down, c))
        if share := self._prune_share(c):
            pruning = _Pruning(share, removable_units(c.model) if self.prune_by == "units" else None)
            phases += [Phase(pruning, steps=1), Phase(self.masked_step, epochs=self.prune_epochs, stream="prune")]
        return phases

    def masked_step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        gradient, net = c.grad(work.net, batch)
        return work.but(net=c.step(net, gradient * work.mask))

    def _way_of(self, c: ClientContext) -> Method:
        return _way(self, _choice(self._ways, c))

    def _prune_share(self, c: ClientContext) -> float:
        return float(_choice(self._shares, c))


@dataclass(frozen=True)
class _Pruning:
    """A step that only sets the mask. The optimizer starts afresh, or its momentum would revive pruned weights."""

    share: float
    layers: tuple[Units, ...] | None  # None to prune single weights

    def __call__(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        params = work.net.params
        mask = unit_mask(params, self.layers, self.share) if self.layers else weight_mask(params, self.share)
        return work.but(net=c.net(work.net.buffers | params * mask), mask=mask)


@functools.lru_cache(maxsize=4096)
def _way(perfit: PerFit, name: str) -> Method:
    """Returns the method of that name. It is cached, since a step is compiled once for each method instance."""
    return _WAYS[name](perfit)


def _choice(choices: PerDevice, c: ClientContext) -> str:
    """Returns the client's value. Without exceptions it leaves `c.client` unread, so that one call serves many."""
    return choices.of(c.client) if choices.exceptions else choices.usual


def _is_share(text: str) -> bool:
    try:
        return 0 <= float(text) < 1
    except ValueError:
        return False
