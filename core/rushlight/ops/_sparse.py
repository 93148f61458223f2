"""Telling a sparse tensor, and reaching ``rushlight.sparse``, which loads on first use."""

from __future__ import annotations

import importlib
from typing import Any

from rushlight.dispatch.keys import SPARSE
from rushlight.tensors.tensor import Tensor


def package() -> Any:
    return importlib.import_module("rushlight.sparse")


def is_sparse(value: Any) -> bool:
    """Whether it is a tensor of any layout but the strided one."""
    return isinstance(value, Tensor) and SPARSE in value._impl.keys
