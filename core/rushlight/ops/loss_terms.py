"""The fused terms of the losses in ``nn.functional``, which checks, weighs and reduces them."""

from __future__ import annotations

import math

from rushlight.autograd._derivative import CONSTANT, Derivative
from rushlight.ops import prims
from rushlight.ops._families import pointwise, rowwise
from rushlight.ops.arithmetic import where
from rushlight.ops.rectifiers import log_sigmoid
from rushlight.tensors.strides import Shape
from rushlight.tensors.tensor import Tensor


@pointwise(
    "_floored(Tensor input, float least) -> Tensor", derivative=Derivative(input=lambda grad: grad)
)
def floored(input: Tensor, least: Tensor) -> Tensor:
    """Keep a divisor from zero, and pass its gradient on as if nothing had been done."""
    return input.maximum(least)


@pointwise(
    "_huber_loss(Tensor input, Tensor target, float delta, float divisor) -> Tensor",
    node="HuberLossBackward0",
    backward={
        "input": lambda grad, input, target, delta, divisor: (
            grad * ((input - target).clamp(-delta, delta) / divisor)
        ),
        "target": lambda grad, input, target, delta, divisor: (
            grad * ((target - input).clamp(-delta, delta) / divisor)
        ),
    },
)
def huber(input: Tensor, target: Tensor, delta: Tensor, divisor: Tensor) -> Tensor:
    size = (input - target).abs()
    return where(
        size < delta, 0.5 * size * size / divisor, (size - 0.5 * delta) * (delta / divisor)
    )


@pointwise(
    "_binary_cross_entropy(Tensor input, Tensor target) -> Tensor",
    node="BinaryCrossEntropyBackward0",
    backward={
        "input": lambda grad, input, target: (
            grad * (input - target) / (input * (1 - input)).clamp(min=1e-12)
        ),
        "target": lambda grad, input: grad * ((-input).log1p() - input.log()),
    },
)
def binary_cross_entropy(input: Tensor, target: Tensor) -> Tensor:
    is_valid = (input >= 0) & (input <= 1) & (target >= 0) & (target <= 1)
    input = prims.check(input, is_valid, "RuntimeError", "inputs and targets must be in [0, 1]")
    return (target - 1) * (-input).log1p().clamp(min=-100) - target * input.log().clamp(min=-100)


def _positive(target: Tensor, pos_weight: Tensor | None) -> Tensor:
    return target if pos_weight is None else target * pos_weight


@pointwise(
    "_binary_cross_entropy_with_logits(Tensor input, Tensor target, Tensor? pos_weight) -> Tensor",
    node="BinaryCrossEntropyWithLogitsBackward0",
    backward={
        "input": lambda grad, input, target, pos_weight: (
            grad
            * ((1 - target) * input.sigmoid() - _positive(target, pos_weight) * (-input).sigmoid())
        ),
        "target": lambda grad, input, pos_weight: (
            grad * (log_sigmoid(-input) - _positive(log_sigmoid(input), pos_weight))
        ),
        "pos_weight": lambda grad, input, target: -grad * target * log_sigmoid(input),
    },
)
def logistic(input: Tensor, target: Tensor, pos_weight: Tensor | None) -> Tensor:
    tail = (-input.abs()).exp().log1p()  # which the surprises of the two classes share
    positive = _positive(target, pos_weight)
    return (1 - target) * (input.relu() + tail) + positive * ((-input).relu() + tail)


@pointwise("_kl_div(Tensor input, Tensor target, bool log_target) -> Tensor")
def divergence(input: Tensor, target: Tensor, log_target: bool) -> Tensor:
    if log_target:
        return target.exp() * (target - input)
    return where(target == 0, 0, target * target.log()) - target * input


@pointwise(
    "_poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps) -> Tensor"
)
def poisson(input: Tensor, target: Tensor, log_input: bool, full: bool, eps: Tensor) -> Tensor:
    terms = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if not full:
        return terms
    stirling = target * target.log() - target + 0.5 * (2 * math.pi * target).log()
    return terms + where(target <= 1, 0, stirling)


_PAIRS = "Tensor right, Tensor wrong, Tensor is_right, Tensor is_wrong, int[] dim"


@rowwise(f"_violations({_PAIRS}) -> Tensor", keep=("is_right", "is_wrong"), derivative=CONSTANT)
def _violations(
    right: Tensor, wrong: Tensor, is_right: Tensor, is_wrong: Tensor, dim: Shape
) -> Tensor:
    return (is_right & is_wrong & (1 - right + wrong > 0)).sum(dim, keepdim=True)


@rowwise(
    f"_pair_hinges({_PAIRS}) -> Tensor",
    keep=("is_right", "is_wrong"),
    derivative=Derivative(
        "MultilabelMarginLossBackward0",
        right=lambda grad, right, wrong, is_right, is_wrong: (
            -grad * _violations(right, wrong, is_right, is_wrong, (-1,))
        ),
        wrong=lambda grad, right, wrong, is_right, is_wrong: (
            grad * _violations(right, wrong, is_right, is_wrong, (-2,))
        ),
    ),
)
def pair_hinges(
    right: Tensor, wrong: Tensor, is_right: Tensor, is_wrong: Tensor, dim: Shape
) -> Tensor:
    """Sum the hinges between a column of scores and a row of them, without storing the pairs."""
    return where(is_right & is_wrong, (1 - right + wrong).relu(), 0).sum(dim, keepdim=True)


def _share(grad: Tensor, part: Tensor, whole: Tensor) -> Tensor:
    return grad * (part - where(whole == -math.inf, 0, whole)).exp()


@pointwise(
    "_log_add(Tensor first, Tensor second, Tensor third) -> Tensor",
    backward={
        "first": lambda grad, first, result: _share(grad, first, result),
        "second": lambda grad, second, result: _share(grad, second, result),
        "third": lambda grad, third, result: _share(grad, third, result),
    },
)
def log_add(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    """Add three probabilities, given as logarithms. If all are zero, so are their gradients."""
    top = first.maximum(second).maximum(third)
    top = where(top == -math.inf, 0, top)
    return ((first - top).exp() + (second - top).exp() + (third - top).exp()).log() + top


def _if_possible(grad: Tensor, likelihood: Tensor, zero_infinity: bool) -> Tensor:
    return where(likelihood == -math.inf, 0 if zero_infinity else math.nan, grad)


@pointwise(
    "_ctc_loss(Tensor likelihood, Tensor mass, bool zero_infinity) -> Tensor",
    node="CtcLossBackward0",
    backward={
        "likelihood": lambda grad, likelihood, zero_infinity: (
            -_if_possible(grad, likelihood, zero_infinity)
        ),
        "mass": _if_possible,
    },
)
def alignment_loss(likelihood: Tensor, zero_infinity: bool) -> Tensor:
    """``mass``, the sum of all probabilities, adds only the gradient of their normalization."""
    return where(likelihood == -math.inf, 0, -likelihood) if zero_infinity else -likelihood
