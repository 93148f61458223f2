"""Custom operators, and kernels for existing ones. They appear under ``rushlight.ops``."""

from rushlight.library._custom_op import CustomOpDef, custom_op, infer_schema
from rushlight.library._library import (
    Library,
    define,
    impl,
    register_autograd,
    register_fake,
    register_kernel,
    register_vmap,
)

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "impl",
    "infer_schema",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_vmap",
]
