"""Function transforms, which nest in any order."""

from rushlight.func._functionalize import functionalize
from rushlight.func._grad import grad
from rushlight.func._modules import functional_call, stack_module_state
from rushlight.func._vmap import vmap

__all__ = ["functional_call", "functionalize", "grad", "stack_module_state", "vmap"]
