"""Function transforms, which nest in any order."""

from rushlight.func import _layers  # noqa: F401  (it implements the dispatch keys)
from rushlight.func._functionalize import functionalize
from rushlight.func._grad import grad, grad_and_value, vjp
from rushlight.func._jacobians import hessian, jacfwd, jacrev, jvp, linearize
from rushlight.func._modules import (
    functional_call,
    replace_all_batch_norm_modules_,
    stack_module_state,
)
from rushlight.func._vmap import vmap

__all__ = [
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]
