"""The relatives of ReLU: leaky, exponential, smooth, clipped, shrinking and gated."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.dispatch.operator import Operator, operators
from rushlight.ops._declare import Declare, composite
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import ANY, FLOATING, INT_TO_FLOAT, NUMERIC, fit
from rushlight.ops.arithmetic import where
from rushlight.ops.random import Source
from rushlight.tensors import dtypes
from rushlight.tensors.tensor import Tensor

# With these, SELU keeps a mean of 0 and a variance of 1 from layer to layer.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activation(signature: str, backward: Callable[..., Tensor], **options: Any) -> Declare:
    """By default it takes floats, and only ``nn.functional`` publishes it."""
    options = {"variants": "", "in_place_variants": "", "accepts": FLOATING} | options
    return pointwise(f"{signature} -> Tensor", backward={"self": backward}, **options)


def _front(name: str, parameters: str = "", variants: str = "function") -> Declare:
    """A composite and its in-place form, from a body that picks a kernel and its arguments."""

    def decorate(choose: Callable[..., tuple[Any, ...]]) -> Operator:
        def run(self: Tensor, *rest: Any) -> Any:
            kernel, *args = choose(self, *rest)
            return kernel.call(self, *args)

        def run_in_place(self: Tensor, *rest: Any) -> Any:
            kernel, *args = choose(self, *rest)
            return operators[f"{kernel.qualified_name}_"].call(self, *args)

        run.__doc__, run_in_place.__doc__ = choose.__doc__, f"The in-place form of ``{name}``."
        op = composite(f"{name}(Tensor self{parameters}) -> Tensor", variants=variants)(run)
        schema = f"{name}_(Tensor(a!) self{parameters}) -> Tensor(a!)"
        composite(schema, variants=variants)(run_in_place).functional = op
        return op

    return decorate


def _softplus(x: Tensor) -> Tensor:
    return x.relu() + (-x.abs()).exp().log1p()


@_activation(
    "softplus(Tensor self, Scalar beta=1, Scalar threshold=20)",
    lambda grad, self, beta, threshold: where(
        self * beta > threshold, grad, grad * (self * beta).sigmoid()
    ),
    in_place=False,
)
def softplus(self: Tensor, beta: Tensor, threshold: Tensor) -> Tensor:
    """``log(1 + exp(beta * self)) / beta``; just ``self`` where ``beta * self > threshold``."""
    return where(self * beta > threshold, self, _softplus(self * beta) / beta)


@_activation(
    "log_sigmoid(Tensor self)", lambda grad, self: grad * (-self).sigmoid(), in_place=False
)
def log_sigmoid(self: Tensor) -> Tensor:
    """The logarithm of ``sigmoid``, without underflow."""
    return -_softplus(-self)


def _mish_gate(x: Tensor) -> Tensor:
    """``tanh(softplus(x))`` with one exponential. From 20 up it is 1 in every dtype."""
    power = x.clamp(max=20).exp()
    excess = power * (power + 2)
    return excess / (excess + 2)


def _mish_backward(grad: Tensor, self: Tensor) -> Tensor:
    gate = _mish_gate(self)
    return grad * (gate + self * self.sigmoid() * (1 - gate * gate))


@_activation("mish(Tensor self)", _mish_backward)
def mish(self: Tensor) -> Tensor:
    """``self * tanh(softplus(self))``."""
    return self * _mish_gate(self)


def _elu_backward(
    grad: Tensor, self: Tensor, alpha: Tensor, scale: Tensor, input_scale: Tensor
) -> Tensor:
    # An overflow in the branch that is not taken would make the second derivative NaN.
    power = (where(self > 0, 0, self) * input_scale).exp()
    return grad * scale * where(self > 0, 1, alpha * input_scale * power)


@_activation(
    "elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", _elu_backward
)
def elu(self: Tensor, alpha: Tensor, scale: Tensor, input_scale: Tensor) -> Tensor:
    """``scale`` times: ``self`` if positive, else ``alpha * expm1(input_scale * self)``."""
    return where(self > 0, self * scale, (self * input_scale).expm1() * (alpha * scale))


@_front("selu")
def selu(self: Tensor) -> tuple[Any, ...]:
    """``elu`` with the constants that make a network normalize itself."""
    return elu, _SELU_ALPHA, _SELU_SCALE


@_front("celu", ", Scalar alpha=1.0")
def celu(self: Tensor, alpha: float) -> tuple[Any, ...]:
    """``self`` if positive, else ``alpha * expm1(self / alpha)``, whose slope is continuous."""
    if not alpha:
        raise RuntimeError("celu: alpha must not be 0, since the input is divided by it")
    return elu, alpha, 1, 1 / alpha


@_activation(
    "leaky_relu(Tensor self, Scalar negative_slope=0.01)",
    lambda grad, self, negative_slope: where(self > 0, grad, grad * negative_slope),
)
def leaky_relu(self: Tensor, negative_slope: Tensor) -> Tensor:
    """``self`` if positive, else ``negative_slope * self``."""
    return where(self > 0, self, self * negative_slope)


@pointwise(
    "_prelu_kernel(Tensor self, Tensor weight) -> Tensor",
    variants="",
    in_place_variants="",
    accepts=FLOATING,
    backward={
        "self": lambda grad, self, weight: where(self > 0, grad, grad * weight),
        "weight": lambda grad, self: where(self > 0, 0, grad * self),
    },
)
def _prelu_kernel(self: Tensor, weight: Tensor) -> Tensor:
    return where(self > 0, self, self * weight)


@composite("prelu(Tensor self, Tensor weight) -> Tensor")
def prelu(self: Tensor, weight: Tensor) -> Tensor:
    """``leaky_relu`` with one learnt slope, or one for each channel along dimension 1."""
    if self.dtype is not weight.dtype:
        raise RuntimeError(f"prelu: the dtypes must match, got {self.dtype} and {weight.dtype}")
    channels = self.shape[1] if self.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: an input of shape {tuple(self.shape)} needs one weight, or a vector with one "
            f"for each of its {channels} channels, got shape {tuple(weight.shape)}"
        )
    shape = [weight.numel() if dim == 1 else 1 for dim in range(self.ndim)]
    return _prelu_kernel.call(self, weight.reshape(shape))


@_front(
    "rrelu",
    f", Scalar lower=0.125, Scalar upper={1 / 3}, bool training=False, Generator? generator=None",
)
def rrelu(
    self: Tensor, lower: float, upper: float, training: bool, generator: Source
) -> tuple[Any, ...]:
    """``leaky_relu`` with slopes drawn from [lower, upper) in training, and else their mean."""
    if not -math.inf < lower <= upper < math.inf:
        raise RuntimeError(f"rrelu: expected finite lower <= upper, got {lower} and {upper}")
    if not training:
        return leaky_relu, (lower + upper) / 2
    return _prelu_kernel, self.new_empty(self.shape).uniform_(lower, upper, generator=generator)


def _as_elements(name: str, self: Tensor, *numbers: float) -> tuple[float, ...]:
    """An integer tensor stays one, so the numbers are converted to its dtype."""
    if self.is_floating_point():
        return numbers
    return tuple([fit(name, number, self.dtype) for number in numbers])


@_activation(
    "_hardtanh(Tensor self, Scalar low, Scalar high)",
    lambda grad, self, low, high: where((self <= low) | (self >= high), 0, grad),
    accepts=NUMERIC,
)
def _hardtanh(self: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return self.maximum(low).minimum(high)


@_front("hardtanh", ", Scalar min_val=-1, Scalar max_val=1", variants="")
def hardtanh(self: Tensor, min_val: float, max_val: float) -> tuple[Any, ...]:
    """``clamp``, but keeping the dtype, and with no gradient at the bounds."""
    if not self.dtype.is_signed and min(min_val, max_val) <= -1:
        raise RuntimeError(f"hardtanh: {self.dtype} cannot hold the bounds {min_val} and {max_val}")
    return _hardtanh, *_as_elements("hardtanh", self, min_val, max_val)


@_front("relu6", variants="")
def relu6(self: Tensor) -> tuple[Any, ...]:
    """``min(max(self, 0), 6)``."""
    return _hardtanh, 0, 6


@_activation("hardsigmoid(Tensor self)", lambda grad, self: where(self.abs() < 3, grad / 6, 0))
def hardsigmoid(self: Tensor) -> Tensor:
    """A straight line from 0 at -3 to 1 at 3, and level outside."""
    return (self + 3).clamp(0, 6) / 6


@_activation(
    "hardswish(Tensor self)",
    lambda grad, self: where(self <= -3, 0, where(self < 3, grad * (self / 3 + 0.5), grad)),
)
def hardswish(self: Tensor) -> Tensor:
    """``self * hardsigmoid(self)``."""
    return self * hardsigmoid(self)


@_activation(
    "_threshold(Tensor self, Scalar threshold, Scalar value)",
    lambda grad, self, threshold: where(self <= threshold, 0, grad),
    accepts=NUMERIC,
)
def _threshold(self: Tensor, threshold: Tensor, value: Tensor) -> Tensor:
    return where(self <= threshold, value, self)


@_front("threshold", ", Scalar threshold, Scalar value")
def threshold(self: Tensor, threshold: float, value: float) -> tuple[Any, ...]:
    """``value`` in place of each element that is at most ``threshold``."""
    return _threshold, *_as_elements("threshold", self, threshold, value)


def _shrink_backward(grad: Tensor, self: Tensor, lambd: Tensor) -> Tensor:
    return where(self.abs() <= lambd, 0, grad)


@_activation(
    "hardshrink(Tensor self, Scalar lambd=0.5)",
    _shrink_backward,
    variants="function method",
    in_place=False,
)
def hardshrink(self: Tensor, lambd: Tensor) -> Tensor:
    """Zero in place of each element that is within ``lambd`` of it."""
    return where(self.abs() <= lambd, 0, self)


@_activation("_softshrink(Tensor self, Scalar lambd)", _shrink_backward, in_place=False)
def _softshrink(self: Tensor, lambd: Tensor) -> Tensor:
    return self - self.maximum(-lambd).minimum(lambd)


@composite("softshrink(Tensor self, Scalar lambd=0.5) -> Tensor", variants="")
def softshrink(self: Tensor, lambd: float) -> Tensor:
    """Move each element towards zero by ``lambd``, stopping there."""
    most = dtypes.finfo(self.dtype).max if self.is_floating_point() else math.inf
    if not 0 <= lambd <= most:
        raise RuntimeError(f"softshrink: lambd must be in [0, {most}], got {lambd}")
    return _softshrink.call(self, lambd)


_OF_ANY_NUMBER = {"promotion": INT_TO_FLOAT, "accepts": ANY, "in_place": False}


@_activation(
    "_tanhshrink(Tensor self)", lambda grad, self: grad * self.tanh().square(), **_OF_ANY_NUMBER
)
def tanhshrink(self: Tensor) -> Tensor:
    """``self - tanh(self)``."""
    return self - self.tanh()


def _softsign_backward(grad: Tensor, self: Tensor) -> Tensor:
    size = 1 + self.abs()
    if not self.is_complex():
        return grad / size.square()
    return (grad - self.sgn() * (grad * self.conj()).real / size) / size


@_activation("_softsign(Tensor self)", _softsign_backward, holomorphic=False, **_OF_ANY_NUMBER)
def softsign(self: Tensor) -> Tensor:
    """Squash to (-1, 1) by ``self / (1 + |self|)``."""
    return self / (1 + self.abs())


@pointwise(
    "_glu(Tensor self, Tensor gate) -> Tensor",
    variants="",
    in_place=False,
    accepts=FLOATING,
    backward={
        "self": lambda grad, gate: grad * gate.sigmoid(),
        "gate": lambda grad, self, gate: grad * self * gate.sigmoid() * (1 - gate.sigmoid()),
    },
)
def _glu(self: Tensor, gate: Tensor) -> Tensor:
    return self * gate.sigmoid()


@composite("glu(Tensor self, int dim=-1) -> Tensor", variants="")
def glu(self: Tensor, dim: int) -> Tensor:
    """The first half along ``dim``, times the sigmoid of the second."""
    if not self.ndim or self.size(dim) % 2:
        raise RuntimeError(f"glu: cannot halve dimension {dim} of shape {tuple(self.shape)}")
    return _glu.call(*self.split([self.size(dim) // 2] * 2, dim))
