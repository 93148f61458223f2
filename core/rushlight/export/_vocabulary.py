"""What a frozen graph may call, and under which names a file knows it.

A call is recorded as the ``aten`` operator that it is. One that no schema describes, such as
indexing or ``interpolate``, is recorded whole under its public name: its parts are private, and
would hold the example's sizes. Files depend on these names, so none may ever be taken away.
"""

from __future__ import annotations

import functools
import inspect
import operator
from typing import Any

import rushlight
from rushlight import fft, linalg, special
from rushlight.dispatch.operator import Operator, operators
from rushlight.export import _numbers
from rushlight.graph.codegen import public_path
from rushlight.graph.graph import fetch
from rushlight.graph.node import map_aggregate
from rushlight.nn import functional
from rushlight.ops import _declare, _forms
from rushlight.ops.protocols import BINARY_METHODS, UNARY_METHODS


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WRITTEN_OUT_METHODS = words(
    "ccol_indices coalesce col_indices crow_indices indices row_indices sparse_mask to_dense "
    "to_sparse to_sparse_coo to_sparse_csc to_sparse_csr values "
    "__reversed__ argwhere as_strided_ bfloat16 bool byte char cpu cuda detach_ double "
    "fill_diagonal_ float half index_put index_put_ int long new new_tensor nonzero norm "
    "pin_memory polygamma requires_grad_ resize_ resize_as_ scatter scatter_ set_ short split "
    "squeeze_ swapaxes_ swapdims_ t_ to transpose_ type type_as unique unique_consecutive "
    "unsqueeze_ view where lu"
)
#: The methods that ask about a tensor's description.
QUERIES = words("size dim numel stride storage_offset is_contiguous is_floating_point")
METHODS = _WRITTEN_OUT_METHODS | QUERIES | {name for name in _declare.methods if name[0] != "_"}
ATTRIBUTES = words("T mT H mH real dtype device")

_WRITTEN_OUT_FUNCTIONS = words(
    "alpha_dropout_ argwhere as_strided_ as_tensor asarray atleast_1d atleast_2d atleast_3d "
    "block_diag broadcast_tensors cartesian_prod cdist detach_ dropout_ einsum "
    "feature_alpha_dropout_ feature_dropout_ gradient histogramdd index_put index_put_ meshgrid "
    "nonzero norm resize_as_ scatter split tensor tensordot unique unique_consecutive "
    "unravel_index chain_matmul lu pca_lowrank svd_lowrank"
)
_PATHS = {
    *_WRITTEN_OUT_FUNCTIONS,
    *(name for name in _declare.functions if name[0] != "_"),
    *(f"nn.functional.{x}" for x, y in vars(functional).items() if inspect.isfunction(y)),
    *(f"fft.{name}" for name in fft.__all__),
    *(f"linalg.{name}" for name in linalg.__all__ if name.islower()),
    *(f"special.{name}" for name in special.__all__),
}
_PYTHON = {
    f"python.{function.__name__}": function
    for function in (*_numbers.FUNCTIONS, operator.getitem, operator.setitem, len, getattr)
} | {"guard": _numbers.guard}
_PYTHON_NAMES = {id(function): name for name, function in _PYTHON.items()}

#: These only check their arguments and call one public operator, so the trace goes on to that.
THIN = frozenset(
    getattr(functional, name)
    for name in words(
        "batch_norm dropout embedding gelu linear log_softmax max_pool2d relu sigmoid silu "
        "softmax tanh"
    )
)


def is_public(op: Operator) -> bool:
    is_internal = op.name[0] == "_" or "backward" in op.name
    return op.namespace != "prims" and not (op.namespace == "aten" and is_internal)


def name_of(target: Any) -> str | None:
    """What a file calls a function or an operator. None if no file may hold it."""
    if isinstance(target, Operator):
        return f"ops.{target}" if is_public(target) else None
    if id(target) in _PYTHON_NAMES:
        return _PYTHON_NAMES[id(target)]
    return path if (path := public_path(target)) in _PATHS else _other_names().get(id(target))


@functools.cache
def _other_names() -> dict[int, str]:
    """For the functions whose ``__name__`` is not their public one."""
    return {id(fetch(rushlight, path)): path for path in sorted(_PATHS) if "." in path}


def target_of(name: str) -> Any:
    """The inverse of ``name_of``."""
    if name.startswith("ops."):
        op = operators.get(name.removeprefix("ops.").removesuffix(".default"))
        return op if op is not None and is_public(op) else None
    return fetch(rushlight, name) if name in _PATHS else _PYTHON.get(name)


def overloads_of_function(function: Any) -> list[Operator]:
    name = getattr(function, "__name__", "")
    if name in _declare.functions and getattr(rushlight, name) is function:
        return _declare.functions[name]
    op = operators.get(f"aten.{name}")
    return [op] if op is not None and inspect.unwrap(function) is op.entry else []


def overloads_of_method(name: str) -> list[Operator]:
    if name in BINARY_METHODS:
        return [operators[f"aten.{BINARY_METHODS[name][0]}"]]
    if name in UNARY_METHODS:
        return [operators[f"aten.{UNARY_METHODS[name]}"]]
    return [] if name in _forms.written_out_methods else _declare.methods.get(name, [])


def bind(
    overloads: list[Operator], args: tuple[Any, ...], kwargs: dict[str, Any], as_method: bool
) -> tuple[Operator, tuple[Any, ...], dict[str, Any]] | None:
    """The call as one of an operator. None if only the function takes it, as with ``out=``."""
    if overloads and _forms.spreads(overloads, as_method):
        leading = overloads[0].schema.takes_self
        if len(args) > leading and not isinstance(args[-1], (tuple, list)):
            args = (*args[:leading], list(args[leading:]))
    for op in overloads:
        try:
            bound = inspect.signature(op.entry).bind(*args, **kwargs)
            call = op, bound.args, bound.kwargs
            bound.apply_defaults()
            op.canonical(map_aggregate(tuple(bound.arguments.values()), _numbers.plain))
        except TypeError:
            continue
        return call
    return None
