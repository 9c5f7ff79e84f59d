"""ATen operations in terms of lazy tensors. An operation without a rule is left to PyTorch.

A rule takes the operation's result (its shape and type) and then its arguments. It may return `NotImplemented`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tailorfed.execute.native.terms import Operand, Term
from tailorfed.execute.trace import Value

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


# Views and copies

rule("t")(lambda out, x: x.transpose())
rule("transpose")(lambda out, x, first, second: x.transpose(first, second))
rule("permute")(lambda out, x, axes: x.permute(axes))
rule("expand")(lambda out, x, *_, **__: x.expand(out.shape))
rule("clone", "_to_copy")(lambda out, x, **_: x.to(out.dtype))
rule("copy")(lambda out, _, source, *__: source.to(out.dtype).expand(out.shape))
rule("select")(lambda out, x, axis, index: x.narrow(axis, index % x.shape[axis], 1).reshape(out.shape))


@rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(out: Value, x: Term, *_: Any) -> Term:
    return x.reshape(out.shape) if out.dtype == x.dtype else NotImplemented


@rule("slice")
def _slice(out: Value, x: Term, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Term:
    return x.narrow(axis, slice(start, end).indices(x.shape[axis])[0], out.shape[axis], step)


@rule("split", "split_with_sizes")
def _split(out: Value, x: Term, sizes: int | list[int], axis: int = 0) -> list[Term]:
    x = x.cheap()
    total = x.shape[axis]
    if isinstance(sizes, int):
        sizes = [min(sizes, total - start) for start in range(0, total, sizes)]
    return [x.narrow(axis, sum(sizes[:number]), size) for number, size in enumerate(sizes)]


@rule("cat")
def _cat(out: Value, pieces: list[Term], axis: int = 0) -> Term:
    return pieces[0].builder.join([piece.to(out.dtype) for piece in pieces], axis)


@rule("constant_pad_nd")
def _pad(out: Value, x: Term, widths: list[int], value: float = 0) -> Term:
    if len(widths) != 2 or min(widths) < 0:
        return NotImplemented
    before, after = (x.like(value).expand((*x.shape[:-1], width)) for width in widths)
    return x.builder.join([piece for piece in (before, x, after) if piece.shape[-1]], -1)


# Filled tensors

rule("zeros_like", "new_zeros", "zero")(lambda out, x, *_, **__: x.builder.number(0, out.dtype).expand(out.shape))
rule("ones_like", "new_ones")(lambda out, x, *_, **__: x.builder.number(1, out.dtype).expand(out.shape))
rule("fill")(lambda out, x, fill: (fill.to(out.dtype) if isinstance(fill, Term) else x.like(fill)).expand(out.shape))


# Entrywise functions


def entrywise(*names: str) -> Callable[[Rule], Rule]:
    """Registers a formula whose tensors are first converted to the result's type."""

    def register(formula: Rule) -> Rule:
        def converted(out: Value, *args: Any, **kwargs: Any) -> Any:
            builder = next(arg for arg in args if isinstance(arg, Term)).builder
            first = args[0] if isinstance(args[0], Term) else builder.number(args[0], out.dtype)
            return formula(
                *(arg.to(out.dtype) if isinstance(arg, Term) else arg for arg in (first, *args[1:])), **kwargs
            )

        rule(*names)(converted)
        return formula

    return register


def _function(name: str) -> Rule:
    return lambda x, *others: x.apply(name, *others)


def _comparison(name: str) -> Rule:
    def compare(out: Value, x: Term, other: Operand) -> Term:
        probes = [torch.empty((1,) * len(t.shape), dtype=t.dtype) if isinstance(t, Term) else t for t in (x, other)]
        dtype = torch.result_type(*probes)  # type: ignore[arg-type]
        if dtype == torch.bool:
            return NotImplemented
        return x.to(dtype).apply(name, other.to(dtype) if isinstance(other, Term) else other)

    return compare


for _name in ("mul", "neg", "sqrt", "exp", "log", "tanh", "erf"):
    entrywise(_name)(_function(_name))
for _name in ("and", "or", "xor"):
    entrywise(f"bitwise_{_name}", f"logical_{_name}")(_function(_name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(_name)(_comparison(_name))

entrywise("__rshift__")(_function("shift"))
entrywise("maximum", "clamp_min")(_function("max"))
entrywise("minimum", "clamp_max")(_function("min"))
entrywise("add")(lambda x, other, alpha=1: x + other * alpha)
entrywise("sub")(lambda x, other, alpha=1: x - other * alpha)
entrywise("rsub")(lambda x, other, alpha=1: -(x * alpha) + other)
entrywise("reciprocal")(lambda x: 1 / x)
entrywise("rsqrt")(lambda x: 1 / x.apply("sqrt"))
entrywise("abs")(lambda x: x.apply("max", -x))
entrywise("sgn", "sign")(lambda x: x.apply("gt", 0).to(x.dtype) - x.apply("lt", 0).to(x.dtype))
entrywise("relu")(lambda x: x.apply("max", 0))
entrywise("sigmoid")(lambda x: 1 / ((-x).apply("exp") + 1))
entrywise("sigmoid_backward")(lambda slope, y: slope * y * (1 - y))
entrywise("tanh_backward")(lambda slope, y: slope * (1 - y * y))
entrywise("threshold_backward")(lambda slope, x, level: x.apply("le", level).apply("where", 0, slope))
entrywise("leaky_relu")(lambda x, leak=0.01: x.apply("gt", 0).apply("where", x, x * leak))
entrywise("leaky_relu_backward")(lambda slope, x, leak, _: x.apply("gt", 0).apply("where", slope, slope * leak))
rule("where")(lambda out, test, yes, no: test.apply("where", yes.to(out.dtype), no.to(out.dtype)))


@entrywise("div")
def _divide(x: Term, other: Operand, rounding_mode: str | None = None) -> Term:
    if rounding_mode is not None:
        return NotImplemented
    return x / other if isinstance(other, Term) or other == 0 else x * (1 / other)


@entrywise("pow")
def _power(x: Term, exponent: Operand) -> Term:
    if isinstance(exponent, Term) or exponent not in (1, 2, 3):
        return x.apply("pow", exponent) if x.dtype.is_floating_point else NotImplemented
    if exponent == 1:
        return x
    return x * x if exponent == 2 else x * x * x


@entrywise("clamp", "hardtanh")
def _clamp(x: Term, low: Operand | None = None, high: Operand | None = None) -> Term:
    return NotImplemented if low is None or high is None else x.apply("max", low).apply("min", high)


# Products and reductions


@entrywise("mm", "bmm")
def _multiply(left: Term, right: Term) -> Term:
    sizes = (*left.shape[-2:], right.shape[-1])
    needs_blocking = min(sizes) >= 64 and math.prod(sizes) >= 2**24  # for the cache, which PyTorch's library does
    return left @ right if left.dtype.is_floating_point and not needs_blocking else NotImplemented


@entrywise("addmm")
def _multiply_and_add(bias: Term, left: Term, right: Term, beta: float = 1, alpha: float = 1) -> Term:
    product = _multiply(left, right)
    return product if product is NotImplemented else product * alpha + bias * beta


def _reduction(reduce: Callable[[Term, Sequence[int]], Term]) -> Rule:
    def over(out: Value, x: Term, axes: list[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Term:
        return reduce(x.to(out.dtype), axes or range(len(x.shape))).reshape(out.shape)

    return over


rule("sum")(_reduction(Term.sum))
rule("mean")(_reduction(Term.mean))


@rule("_log_softmax")
def _log_softmax(out: Value, x: Term, axis: int, _: bool) -> Term:
    x = x.cheap()
    shifted = x - x.reduce("max", [axis])
    return shifted - shifted.apply("exp").sum([axis]).apply("log")


@rule("_softmax")
def _softmax(out: Value, x: Term, axis: int, _: bool) -> Term:
    x = x.cheap()
    raised = (x - x.reduce("max", [axis])).apply("exp").cheap()
    return raised * (1 / raised.sum([axis]))


@rule("_log_softmax_backward_data")
def _log_softmax_backward(out: Value, slope: Term, y: Term, axis: int, _: Any) -> Term:
    slope = slope.cheap()
    return slope - y.apply("exp") * slope.sum([axis])


@rule("_softmax_backward_data")
def _softmax_backward(out: Value, slope: Term, y: Term, axis: int, _: Any) -> Term:
    slope = slope.cheap()
    y = y.cheap()
    return y * (slope - (slope * y).sum([axis]))


def _is_label(x: Term, labels: Term) -> Term:
    return labels.reshape((x.shape[0], 1)).apply("eq", x.builder.positions(x.shape[1]))


@rule("nll_loss_forward")
def _nll_loss(out: Value, x: Term, labels: Term, weight: Term | None, reduction: int, ignored: int) -> Any:
    if weight is not None or reduction != 0 or ignored >= 0 or len(x.shape) != 2:
        return NotImplemented
    return _is_label(x, labels).apply("where", -x, 0).sum([1]).reshape(out.shape), x.like(0)


@rule("nll_loss_backward")
def _nll_loss_backward(
    out: Value, slope: Term, x: Term, labels: Term, weight: Term | None, reduction: int, ignored: int, _: Term
) -> Term:
    if weight is not None or reduction != 0 or ignored >= 0 or len(x.shape) != 2:
        return NotImplemented
    return _is_label(x, labels).apply("where", -slope.reshape((x.shape[0], 1)), 0)


# Normalization


def _normalize(x: Term, axes: Sequence[int], eps: float) -> tuple[Term, Term, Term, Term]:
    x = x.cheap()
    mean = x.mean(axes).cheap()
    centred = x - mean
    variance = (centred * centred).mean(axes).cheap()
    scale = (1 / (variance + eps).apply("sqrt")).cheap()
    return centred * scale, mean, variance, scale


def _normalize_backward(slope: Term, normal: Term, scale: Term, axes: Sequence[int]) -> Term:
    return (slope - slope.mean(axes) - normal * (slope * normal).mean(axes)) * scale


def _affine(x: Term, weight: Term | None, bias: Term | None, shape: Sequence[int]) -> Term:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


@rule("native_layer_norm")
def _layer_norm(out: Value, x: Term, shape: list[int], weight: Term | None, bias: Term | None, eps: float) -> Any:
    normal, mean, _, scale = _normalize(x, range(-len(shape), 0), eps)
    return _affine(normal, weight, bias, shape), mean, scale


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    out: Value, slope: Term, x: Term, shape: list[int], mean: Term, scale: Term, weight: Term | None, *_: Any
) -> Any:
    slope = slope.cheap()
    normal = (x.cheap() - mean) * scale
    rows = range(len(x.shape) - len(shape))
    inward = _normalize_backward(_affine(slope, weight, None, shape), normal, scale, range(-len(shape), 0))
    return inward, (slope * normal).sum(rows).reshape(shape), slope.sum(rows).reshape(shape)


def _channels(x: Term) -> tuple[list[int], tuple[int, ...]]:
    """Returns the axes that batch normalization reduces, and the shape of a value per channel."""
    return [0, *range(2, len(x.shape))], (1, x.shape[1], *[1] * (len(x.shape) - 2))


@rule("_native_batch_norm_legit_functional")
def _batch_norm(
    out: Value, x: Term, weight: Any, bias: Any, old_mean: Term, old_variance: Term, _: bool, rate: float, eps: float
) -> Any:
    axes, shape = _channels(x)
    normal, *statistics = _normalize(x, axes, eps)
    mean, variance, scale = (term.reshape(old_mean.shape) for term in statistics)
    count = math.prod(x.shape) // x.shape[1]
    new_variance = old_variance * (1 - rate) + variance * (rate * count / (count - 1))
    return _affine(normal, weight, bias, shape), mean, scale, old_mean * (1 - rate) + mean * rate, new_variance


@rule("native_batch_norm_backward")
def _batch_norm_backward(
    out: Value, slope: Term, x: Term, weight: Any, _: Any, __: Any, mean: Term, scale: Term, train: bool, *___: Any
) -> Any:
    if not train:
        return NotImplemented
    axes, shape = _channels(x)
    slope = slope.cheap()
    normal = (x.cheap() - mean.reshape(shape)) * scale.reshape(shape)
    inward = _normalize_backward(slope, normal, _affine(scale.reshape(shape), weight, None, shape), axes)
    return inward, (slope * normal).sum(axes).reshape(mean.shape), slope.sum(axes).reshape(mean.shape)
