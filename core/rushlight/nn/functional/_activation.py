"""Nonlinearities."""

from collections.abc import Callable

from rushlight.dispatch.operator import Operator, operators
from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.warning import warn
from rushlight.ops import activations, rectifiers
from rushlight.ops._forms import build, write_out
from rushlight.ops.losses import check_floating, widen
from rushlight.tensors.dtypes import dtype as _dtype
from rushlight.tensors.dtypes import finfo
from rushlight.tensors.tensor import Tensor

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "threshold_",
]


def _form(operator: str, name: str | None = None) -> Callable[..., Tensor]:
    """The function that takes just what its operator does."""
    form = build(name or operator, [operators[f"aten.{operator}"]], as_method=False)
    form.__module__ = __name__
    return form


def _either(op: Operator, inplace: bool) -> Callable[..., Tensor]:
    return (operators[f"{op.qualified_name}_"] if inplace else op).call


softplus, logsigmoid = _form("softplus"), _form("log_sigmoid", "logsigmoid")
hardshrink, softshrink, prelu = map(_form, ("hardshrink", "softshrink", "prelu"))
relu_, leaky_relu_, rrelu_ = map(_form, ("relu_", "leaky_relu_", "rrelu_"))
elu_, celu_, selu_ = map(_form, ("elu_", "celu_", "selu_"))
hardtanh_, threshold_ = map(_form, ("hardtanh_", "threshold_"))


@overridable
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``max(input, 0)``."""
    return input.relu_() if inplace else activations.relu.call(input)


@overridable
def gelu(input: Tensor, *, approximate: str = "none", out: Tensor | None = None) -> Tensor:
    """``input`` times the normal distribution function of it, or the "tanh" approximation."""
    if out is not None:
        return write_out("gelu", out, gelu, input, approximate=approximate)
    return activations.gelu.call(input, approximate=approximate)


@overridable
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * sigmoid(input)``."""
    return _either(activations.silu, inplace)(input)


@overridable
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return input.tanh()


@overridable
def sigmoid(input: Tensor) -> Tensor:
    """``1 / (1 + exp(-input))``."""
    return input.sigmoid()


@overridable
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """``min(max(input, 0), 6)``."""
    return _either(rectifiers.relu6, inplace)(input)


@overridable
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """``input`` if positive, else ``negative_slope * input``."""
    return _either(rectifiers.leaky_relu, inplace)(input, negative_slope)


@overridable
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """``leaky_relu`` with slopes drawn from [lower, upper) in training, and else their mean."""
    return _either(rectifiers.rrelu, inplace)(input, lower, upper, training)


@overridable
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``input`` if positive, else ``alpha * expm1(input)``."""
    return _either(rectifiers.elu, inplace)(input, alpha)


@overridable
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``input`` if positive, else ``alpha * expm1(input / alpha)``."""
    return _either(rectifiers.celu, inplace)(input, alpha)


@overridable
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """``elu`` with the constants that make a network normalize itself."""
    return _either(rectifiers.selu, inplace)(input)


@overridable
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * tanh(softplus(input))``."""
    return _either(rectifiers.mish, inplace)(input)


@overridable
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """``clamp``, but keeping the dtype, and with no gradient at the bounds."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val must not exceed max_val, got {min_val} and {max_val}")
    return _either(rectifiers.hardtanh, inplace)(input, min_val, max_val)


@overridable
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A straight line from 0 at -3 to 1 at 3, and level outside."""
    return _either(rectifiers.hardsigmoid, inplace)(input)


@overridable
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * hardsigmoid(input)``."""
    return _either(rectifiers.hardswish, inplace)(input)


@overridable
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """``value`` in place of each element that is at most ``threshold``."""
    return _either(rectifiers.threshold, inplace)(input, threshold, value)


@overridable
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along ``dim``, times the sigmoid of the second."""
    return rectifiers.glu.call(input, dim)


@overridable
def tanhshrink(input: Tensor) -> Tensor:
    """``input - tanh(input)``."""
    return rectifiers.tanhshrink.call(input)


@overridable
def softsign(input: Tensor) -> Tensor:
    """Squash to (-1, 1) by ``input / (1 + |input|)``."""
    return rectifiers.softsign.call(input)


def _guess_dim(name: str, input: Tensor, stacklevel: int) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warn(
        f"{name}: leaving out dim is deprecated; pass dim={dim} to keep this result",
        outward=stacklevel - 3,  # 3 is the caller of the public function
    )
    return dim


@overridable
def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _dtype | None = None
) -> Tensor:
    """``exp(input)``, scaled to sum to 1 along ``dim``. The input is first cast to ``dtype``."""
    if dim is None:
        dim = _guess_dim("softmax", input, _stacklevel)
    return activations.softmax.call(input, dim, dtype)


@overridable
def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _dtype | None = None
) -> Tensor:
    """The logarithm of ``softmax``, without underflow."""
    if dim is None:
        dim = _guess_dim("log_softmax", input, _stacklevel)
    return activations.log_softmax.call(input, dim, dtype)


@overridable
def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: _dtype | None = None
) -> Tensor:
    """``softmax`` of ``-input``."""
    if dim is None:
        dim = _guess_dim("softmin", input, _stacklevel)
    return activations.softmax.call(-input, dim, dtype)


@overridable
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw of one class: ``softmax((logits + Gumbel noise) / tau)``.

    With ``hard`` the result is one-hot, and has the gradient of the soft one.
    """
    if eps != 1e-10:
        warn("gumbel_softmax: eps is deprecated, and changes nothing")
    check_floating("gumbel_softmax", logits)
    dtype, (wide,) = widen(logits)
    # A wait of exactly zero would make the noise infinite, and the softmax NaN.
    waits = wide.new_empty(wide.shape).exponential_().clamp(min=finfo(wide.dtype).tiny)
    soft = ((wide - waits.log()) / tau).softmax(dim)
    if not hard:
        return soft.to(dtype)
    one_hot = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return (one_hot + (soft - soft.detach())).to(dtype)
