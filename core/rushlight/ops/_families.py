"""Declaring loops. A family supplies promotion, broadcasting, fusion, batching and in-place forms.

The body is ordinary tensor code. Its tensors have one dtype, which is float32 in place of a half
type, and its scalars arrive as 0-dim tensors. It must not read sizes or values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.autograd._derivative import Derivative, Wirtinger
from rushlight.dispatch.operator import Operator
from rushlight.ops._declare import Declare, declare, in_place_form
from rushlight.ops._loop import Loop
from rushlight.tensors.tensor import Tensor

_LOOP_OPTIONS = ("promotion", "accepts", "keep", "along", "reduces", "check", "guard")


def _declare_loop(schema: str, body: Callable[..., Any], options: dict[str, Any]) -> Loop:
    own = {name: options.pop(name) for name in _LOOP_OPTIONS if name in options}
    return Loop(declare(schema, body.__doc__, **options), body, **own).install()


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
            op.shape_rule = op.decomposition = None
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
    op = _declare_loop(declared, formula, options).op
    op.scales_gradient = True
    return op


def reduction(schema: str, **options: Any) -> Declare:
    """Reduces the dimensions ``dim``, or all. The body keeps them; ``keepdim`` is seen to here."""
    return rowwise(schema, reduces=True, **options)


def rowwise(schema: str, **options: Any) -> Declare:
    """Works on rows, which span the dimensions ``dim``.

    The body may reduce over ``dim`` with ``keepdim=True``, as often as it likes. Each result has a
    value for every element, or one for every row.
    """
    return lambda body: _declare_loop(schema, body, {"along": "dim", **options}).op
