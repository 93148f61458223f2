"""What the special functions share: their declaration, their operands, and fitted series."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.autograd._derivative import CONSTANT
from rushlight.ops._declare import Declare
from rushlight.ops._families import pointwise
from rushlight.ops._promotion import FLOATING, INT_TO_FLOAT, common_dtype, promoted
from rushlight.ops.arithmetic import require_a_tensor
from rushlight.tensors import dtypes
from rushlight.tensors.strides import broadcast
from rushlight.tensors.tensor import Tensor


def special(
    name: str, operand: str = "self", backward: Callable[..., Tensor] | None = None
) -> Declare:
    """A function of one real number. Without a ``backward`` it has no gradient, as in PyTorch."""
    options: dict[str, Any] = {"promotion": INT_TO_FLOAT, "variants": "", "in_place": False}
    options["accepts"] = FLOATING
    options |= {"backward": {operand: backward}} if backward else {"derivative": CONSTANT}
    return pointwise(f"special_{name}(Tensor {operand}) -> Tensor", **options)


class Chebyshev(NamedTuple):
    """A series in the Chebyshev polynomials of the range from ``low`` to ``high``."""

    low: float
    high: float
    coefficients: tuple[float, ...]

    def __call__(self, x: Tensor) -> Tensor:
        """By Clenshaw's recurrence, over the terms that show in the dtype."""
        terms = list(self.coefficients)
        least = dtypes.finfo(x.dtype).eps / 16 * max(map(abs, terms))
        while abs(terms[-1]) < least:
            terms.pop()
        double = (x - (self.low + self.high) / 2) * (4 / (self.high - self.low))
        last, before = x._full_like(terms[-1]), x._full_like(0)
        for term in reversed(terms[1:-1]):
            last, before = double * last + (term - before), last
        return terms[0] + (0.5 * double * last - before)


def widened_pair(
    name: str, first: Tensor | float, second: Tensor | float
) -> tuple[Tensor, Tensor, dtypes.dtype]:
    """A composite's operands as tensors of one shape, in the dtype to compute in; and the dtype of
    its result.
    """
    require_a_tensor(name, first, second)
    dtype = promoted(common_dtype((first, second)), INT_TO_FLOAT)
    if not dtype.is_floating_point:
        raise NotImplementedError(f"{name}: not implemented for {dtype}")
    tensors = [x for x in (first, second) if isinstance(x, Tensor)]
    shape, wide = broadcast(name, [x._impl.shape for x in tensors]), dtypes.widened(dtype)
    host = max(tensors, key=lambda x: (x.ndim, not x.is_cpu))

    def spread(x: Tensor | float) -> Tensor:
        if not isinstance(x, Tensor):
            return host.new_full((), x, dtype=wide).expand(shape)
        return (x.to(wide) if x.ndim else x.to(host.device, wide)).expand(shape)

    return spread(first), spread(second), dtype
