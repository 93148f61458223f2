"""Telling a sparse tensor, and reaching ``rushlight.sparse``, which loads on first use."""

from __future__ import annotations

import importlib
from typing import Any

from rushlight.dispatch.keys import EXPORT, SPARSE
from rushlight.dispatch.state import local
from rushlight.tensors.tensor import Tensor


def package() -> Any:
    return importlib.import_module("rushlight.sparse")


def is_sparse(value: Any) -> bool:
    """Whether it is a tensor of any layout but the strided one."""
    return isinstance(value, Tensor) and SPARSE in value._impl.keys


def refuse_unseen(what: str) -> None:
    """For work that a recorder cannot see, and whose result it would freeze as a constant."""
    if EXPORT in local.state.included:
        raise NotImplementedError(f"{what} cannot be traced; do that outside the model")
