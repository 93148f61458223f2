"""What every public function does around its body, and how the operands of a system are matched."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from rushlight.dispatch import autocast
from rushlight.dispatch.overrides import overridable
from rushlight.dispatch.state import local, using
from rushlight.ops._forms import write_out
from rushlight.ops._matrices import check_matrices
from rushlight.tensors import strides
from rushlight.tensors.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CHECKED = {"Tensor": Tensor, "bool": bool, "str": str}


def public(body: _Function) -> _Function:
    """Check the types of the arguments, and see to ``out=``, autocast and ``__torch_function__``.

    The body never gets ``out``. Autocast applies to its arguments alone, by the rule for
    ``linalg_<name>``. The first parameter may be called ``A`` or ``input``, as it variously is in
    PyTorch and its manual.
    """
    name, parameters = f"linalg.{body.__name__}", inspect.signature(body).parameters
    names = list(parameters)
    kinds = {key: _CHECKED.get(each.annotation, object) for key, each in parameters.items()}
    synonym = {"A": "input", "input": "A"}.get(names[0])

    def call(*args: Any, **kwargs: Any) -> Any:
        if synonym in kwargs and names[0] not in kwargs:
            kwargs[names[0]] = kwargs.pop(synonym)
        for key, value in (*zip(names, args, strict=False), *kwargs.items()):
            if not isinstance(value, kind := kinds.get(key, object)):
                got = type(value).__name__
                raise TypeError(f"{name}(): argument {key!r} must be {kind.__name__}, not {got}")
        if "out" in kinds and (out := kwargs.pop("out", None)) is not None:
            return write_out(name, out, body, *args, **kwargs)
        if not local.state.casts:
            return body(*args, **kwargs)
        with using(local.state.uncast):
            return body(*args, **kwargs)

    call.__name__ = f"linalg_{body.__name__}"
    return cast(_Function, overridable(functools.wraps(body)(autocast.applied_to(call))))


def check_system(name: str, A: Tensor, B: Tensor, left: bool = True) -> None:
    """Whether ``A @ X = B`` makes sense, or ``X @ A = B`` if not ``left``."""
    check_matrices(name, A, B, square=True)
    if B.ndim < 2 or A.shape[-1] != B.shape[-2 if left else -1]:
        raise RuntimeError(
            f"{name}: shapes {A._impl.shape} and {B._impl.shape} do not fit the equation "
            f"{'A @ X' if left else 'X @ A'} = B"
        )


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether the right-hand side is one vector, or one for each matrix."""
    return B.ndim == 1 or B._impl.shape == A._impl.shape[:-1]


def broadcast(name: str, *operands: Tensor) -> list[Tensor]:
    """Batches of matrices, expanded to one batch."""
    batch = strides.broadcast(name, [x._impl.shape[:-2] for x in operands])
    return [
        x if x._impl.shape[:-2] == batch else x.expand(batch + x._impl.shape[-2:]) for x in operands
    ]


def pivots_for(factors: Tensor, pivots: Tensor) -> Tensor:
    """The pivots, expanded as their factors have been."""
    shape = factors._impl.shape[:-1]
    return pivots if pivots._impl.shape == shape else pivots.expand(shape)
