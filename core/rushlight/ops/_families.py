"""Declaring loops. A family supplies promotion, broadcasting, fusion, batching and in-place forms.

The body is ordinary tensor code. Its tensors have one dtype, which is float32 in place of a half
type, and its scalars arrive as 0-dim tensors. It must not read sizes or values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import Derivative, Wirtinger
from rushlight.dispatch.operator import Operator
from rushlight.ops import _promotion as rules
from rushlight.ops._declare import Declare, declare, in_place_form
from rushlight.ops._loop import Loop
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.strides import wrap_dims
from rushlight.tensors.tensor import Tensor, assemble

_LOOP_OPTIONS = ("promotion", "accepts", "keep", "along", "reduces", "check", "guard")


def _declare_loop(schema: str, body: Callable[..., Any], options: dict[str, Any]) -> Loop:
    own = {name: options.pop(name) for name in _LOOP_OPTIONS if name in options}
    loop = Loop(declare(schema, body.__doc__, **options), body, **own).install()
    loop.op.batching = lambda args, batched: _batch(loop, args, batched)
    return loop


def pointwise(
    schema: str,
    *,
    backward: dict[str, Callable[..., Tensor]] | None = None,
    node: str | None = None,
    holomorphic: bool = True,
    in_place: bool = True,
    in_place_variants: str | None = None,
    **options: Any,
) -> Declare:
    """Each element of the result depends on the same element of each operand.

    ``backward`` gives formulas as ``Derivative`` takes them, each of which becomes a fused operator
    in turn. A schema that writes to several arguments has a body that returns their new values.
    """

    def decorate(body: Callable[..., Any]) -> Operator:
        loop = _declare_loop(schema, body, options)
        op = loop.op
        if backward is not None:
            fused = {name: _fuse(loop, name, formula) for name, formula in backward.items()}
            op.derivative = (Derivative if holomorphic else Wirtinger)(node, None, **fused)
        if "!" in schema:
            op.shape_rule = op.decomposition = op.batching = None
        elif in_place and op.schema.takes_self:
            loop.in_place(in_place_form(op, in_place_variants))
        return op

    return decorate


def _fuse(forward: Loop, wrt: str, formula: Callable[..., Tensor]) -> Operator:
    schema, code = forward.op.schema, formula.__code__
    parameters = []
    for name in code.co_varnames[: code.co_argcount]:
        source = schema.arguments[schema.positions[name]] if name in schema.positions else None
        type = "Tensor" if source is None else source.type + "?" * source.optional
        parameters.append(f"{type} {name}")
    overload = "_".join(filter(None, [schema.overload, wrt]))
    declared = f"{schema.name}_backward.{overload}({', '.join(parameters)}) -> Tensor"
    options = {"variants": "", "numbers": tuple(forward.op.numbers), "keep": forward.keep}
    return _declare_loop(declared, formula, options).op


def reduction(schema: str, **options: Any) -> Declare:
    """Reduces the dimensions ``dim``, or all. The body keeps them; ``keepdim`` is seen to here."""
    return rowwise(schema, reduces=True, **options)


def rowwise(schema: str, **options: Any) -> Declare:
    """Works on rows, which span the dimensions ``dim``.

    The body may reduce over ``dim`` with ``keepdim=True``, as often as it likes. Each result has a
    value for every element, or one for every row.
    """
    return lambda body: _declare_loop(schema, body, {"along": "dim", **options}).op


def _scalar_like(x: Tensor) -> Tensor:
    return assemble(TensorImpl.dense((), x.dtype, x.device), None)


def _batch(loop: Loop, args: list[Any], batched: list[bool]) -> Any:
    """Line the batch dimension up in front of the others, and move ``dim`` past it."""
    op = loop.op
    ranks = [
        x.ndim - flag if isinstance(x, Tensor) else None
        for x, flag in zip(args, batched, strict=True)
    ]
    rank = max(each for each in ranks if each is not None)
    if loop.promotion is not rules.NONE and 0 in ranks:
        # A batch of 0-dim tensors has a dimension, which must not raise its rank in promotion.
        samples = [_scalar_like(x) if r == 0 else x for x, r in zip(args, ranks, strict=True)]
        common = loop.common_dtype(samples)
        for position, parameter in enumerate(op.schema.arguments):
            if ranks[position] is not None and loop.promotes(parameter):
                args[position] = args[position].to(common)
    inner = rank if loop.along is None else max(rank, 1)
    for position, flag in enumerate(batched):
        while flag and args[position].ndim <= inner:
            args[position] = args[position].unsqueeze(1)
    if loop.along is None:
        return op.apply(args)
    position = op.schema.positions[loop.along]
    given = args[position]
    dims = wrap_dims(op.name, (given,) if isinstance(given, int) else given or range(inner), rank)
    if not op.schema.arguments[position].is_list and len(dims) > 1:
        raise NotImplementedError(f"vmap: {op.name} needs an explicit dim")
    moved = tuple([dim + 1 for dim in dims])
    args[position] = moved if op.schema.arguments[position].is_list else moved[0]
    result = op.apply(args)
    return result if rank else result.reshape(-1)
