from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tailorfed.core.contract.context import ClientContext, Problem, StepContext
from tailorfed.core.contract.settings import setting
from tailorfed.core.model.architecture import Architecture, Pass
from tailorfed.core.steps.batch import Batch
from tailorfed.core.steps.phase import Phase
from tailorfed.core.tensors.record import Net, Record
from tailorfed.errors import InputError
from tailorfed.methods.fine_tuning.fedml import FedML
from tailorfed.tasks import CLASSIFICATION
from tailorfed.tasks.weighted import Weighted

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class RobustFedML(FedML):
    """FedML for new clients whose inputs may be perturbed: each source also learns from worst cases of its own rows.

        outer loss:  L(phi; Q_i) + L(phi; Adv_i),   the inner step as in fedml
        a sample:    the x that maximizes l(phi; x, y0) - lam |x - x0|^2, with (x0, y0) from Q_i and Adv_i
        ascent:      x = x0 + (x - x0 + nu grad_x l(phi; x, y0)) / (1 + 2 nu lam),   from x = x0

    After every `generate_every` of its own rounds, `generations` times in all, a client adds |Q_i| samples to Adv_i.
    They are near copies of its rows; they are never sent, but are in its checkpoint. Score the method with --fgsm.

    The paper's ascent, x += nu (grad_x l - 2 lam (x - x0)), diverges once nu lam > 1; this one has the same fixed
    point. The draw of x0 is stratified: one for each query row, from that row and its earlier samples. A step takes
    the samples of its batch's rows. It does no regression, where a small lam leaves the maximum unbounded.
    Lin et al., arXiv:2001.03229.

    Args:
        support: Rows in a support set, of all classes together (the paper's K).
        alpha: The adaptation's step; by default lr / 2 (7.5 lr under Adam).
        adapt_steps: alpha steps before scoring.
        lam: The price of moving an input; smaller is more robust.
        nu: The ascent's step.
        ascent_steps: Steps of the ascent (the paper's Ta).
        generate_every: A client's rounds between new samples (the paper's N0).
        generations: How often samples are added (the paper's R); 0 is fedml.
    """

    name = "robust-fedml"
    tasks = (CLASSIFICATION, Weighted(CLASSIFICATION))

    lam: float = setting(1.0, "the price of moving an input; smaller is more robust", gt=0)
    nu: float = setting(1.0, "the ascent's step", gt=0)
    ascent_steps: int = setting(10, "steps of the ascent (the paper's Ta)", ge=1)
    generate_every: int = setting(7, "a client's rounds between new samples (the paper's N0)", ge=1)
    generations: int = setting(2, "how often samples are added (the paper's R); 0 is fedml", ge=0, le=100)

    def architecture(self, model: Architecture, problem: Problem) -> Architecture:
        if model.takes_tokens:
            raise InputError("robust-fedml moves inputs along a gradient, and tokens have none. Use fedml.")
        return model

    def init_client(self, c: ClientContext) -> Record:
        x = c.train.x
        return Record(
            samples=x.new_zeros(len(self.split(c)[1]), self.generations, *x.shape[1:]), rounds=torch.tensor(0)
        )

    def _made(self, rounds: Tensor) -> int:
        return min(int(rounds) // self.generate_every, self.generations)

    def begin(self, state: Record, down: Record, c: ClientContext) -> Record:
        work = super().begin(state, down, c)
        made = self._made(state.rounds)
        return work.but(samples=state.samples[:, :made]) if made else work

    def phases(self, state: Record, down: Record, c: ClientContext) -> Sequence[Phase]:
        _, query = self.split(c)
        if self._made(state.rounds):
            return [Phase(self.robust_step, subset=query, per_row="samples")]
        return [Phase(self.step, subset=query)]

    def robust_step(self, work: Record, down: Record, batch: Batch, c: StepContext) -> Record:
        def outer_loss(run: Pass) -> Tensor:
            phi = work.net.but(params=run.params)
            count = work.samples.shape[1]
            passes = [c.forward(phi, batch._replace(x=work.samples[:, number])) for number in range(count)]
            return c.loss(run.outputs, batch) + sum(c.loss(attacked.outputs, batch) for attacked in passes) / count

        return self.meta_step(work, batch, c, outer_loss)

    def finish(self, state: Record, work: Record, down: Record, c: ClientContext) -> tuple[Record, Record]:
        _, query = self.split(c)
        samples = state.samples
        made = self._made(state.rounds)
        if self._made(state.rounds + 1) > made:
            random = c.random("samples")
            x = c.train.x[query]
            y = c.train.y[query]
            known = torch.cat([x[:, None], samples[:, :made]], dim=1)
            starts = known[range(len(query)), random.integers(made + 1, size=len(query))]
            key = torch.tensor(random.integers(2**62), device=x.device)
            phi = self.adapted(work.net, Batch(**vars(work.support), key=key), c)
            parts = zip(starts.split(_ROWS_AT_ONCE), y.split(_ROWS_AT_ONCE), strict=True)
            samples = samples.clone()
            samples[:, made] = torch.cat([self._worst_case(phi, x0, y0, c) for x0, y0 in parts])
        return Record(samples=samples, rounds=state.rounds + 1), Record(shared=work.net.weights)

    def _worst_case(self, phi: Net, x0: Tensor, y0: Tensor, c: StepContext) -> Tensor:
        x = x0
        for _ in range(self.ascent_steps):
            x = x0 + (x - x0 + self.nu * _input_gradients(phi, x, y0, c)) / (1 + 2 * self.nu * self.lam)
        return x


def _input_gradients(net: Net, x: Tensor, y: Tensor, c: StepContext) -> Tensor:
    """Returns each row's gradient. In evaluation mode rows are independent, so one pass finds all."""
    x = x.detach().requires_grad_()
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN's RNNs have no backward in this mode
        outputs = c.model.run(net.params, net.buffers, x, train=False).outputs
        summed = c.loss(outputs, Batch(x, y, x.new_ones(len(x)), y.new_zeros(())))
        return torch.autograd.grad(summed, x, materialize_grads=True)[0]
