"""Function transforms, which nest in any order."""

from rushlight.func._grad import grad
from rushlight.func._vmap import vmap

__all__ = ["grad", "vmap"]
