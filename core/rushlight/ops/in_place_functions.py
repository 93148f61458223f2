"""The in-place forms that PyTorch has as functions too, such as ``relu_(x)``."""

from rushlight.ops import (  # noqa: F401  (they declare the methods)
    activations,
    algebra,
    factories,
    logarithms,
    products,
    special_functions,
    trigonometry,
)
from rushlight.ops._declare import function, functions, methods
from rushlight.tensors.tensor import Tensor

_NAMES = """
    abs acos acosh addmv arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh ceil
    clamp clamp_max clamp_min clip conj_physical cos cosh deg2rad erf erfc exp exp2 expm1 fix floor
    frac gcd i0 lcm ldexp log log10 log1p log2 logit nan_to_num neg negative rad2deg reciprocal
    relu round rsqrt sigmoid sin sinc sinh sqrt square tan tanh trunc xlogy
"""

functions.update({f"{name}_": methods[f"{name}_"] for name in _NAMES.split()})

for _name in ("as_strided_", "detach_", "resize_as_"):  # these methods are written out
    function(getattr(Tensor, _name))
