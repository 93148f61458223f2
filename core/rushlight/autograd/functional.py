"""Jacobians, Hessians and their products with vectors, on ordinary autograd.

Each takes a function of a tensor, or of a tuple of them, and the point to evaluate it at. Results
have a history only with ``create_graph``. With ``strict``, a part that is zero because an output
does not depend on an input is an error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.autograd._engine import grad
from rushlight.autograd.grad_mode import enable_grad
from rushlight.dispatch.operator import operators
from rushlight.tensors.tensor import Tensor

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Tensors = tuple[Tensor, ...]
_STRATEGIES = ("reverse-mode", "forward-mode")


def _tensors(name: str, what: str, given: Any) -> Tensors:
    listed = given if isinstance(given, tuple) else (given,)
    for x in listed:
        if not isinstance(x, Tensor):
            raise TypeError(
                f"{name}: {what} must be a tensor or a tuple of tensors, got {type(x).__name__}"
            )
    return listed


def _like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _zeros(like: Tensor, *leading: int) -> Tensor:
    return like.new_zeros((*leading, *like.shape))


class _Call:
    """One call of the function, with a graph."""

    def __init__(
        self, name: str, func: Callable[..., Any], inputs: Any, create_graph: bool, strict: bool
    ) -> None:
        self.name, self.create_graph, self.strict = name, create_graph, strict
        # An alias stands for this one use of a tensor, which may be given twice.
        self.inputs = tuple(
            x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in _tensors(name, "the inputs", inputs)
        )
        self.returned = func(*self.inputs)
        self.outputs = _tensors(name, "the function's result", self.returned)
        self._require_history("output", self.outputs)

    def _require_history(self, what: str, values: Sequence[Tensor]) -> None:
        for at, value in enumerate(values):
            if self.strict and not value.requires_grad:
                raise RuntimeError(
                    f"{self.name}: {what} {at} does not require gradients, as it is independent of "
                    "the inputs; strict=True does not allow that"
                )

    def vectors(self, v: Any, models: Tensors, what: str) -> Tensors:
        if v is None:
            if len(models) != 1 or models[0].numel() != 1:
                raise RuntimeError(f"{self.name}: v can be None only if the {what} is one number")
            return (models[0]._full_like(1),)
        given = _tensors(self.name, "v", v)
        if [x.shape for x in given] != [x.shape for x in models]:
            raise RuntimeError(
                f"{self.name}: v has an invalid size or length: it is {[x._impl for x in given]}, "
                f"and the {what} {[x._impl for x in models]}"
            )
        return given

    def pull(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        again: bool = False,
        batch: tuple[int, ...] = (),
    ) -> Tensors:
        """Gradients, with zeros for those that there are not. ``again`` keeps their history."""
        pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
        found: Sequence[Any] = [None] * len(inputs)
        if pairs:
            ends, given = zip(*pairs, strict=True)
            recorded = again or self.create_graph
            found = grad(ends, inputs, given, True, recorded, True, True, bool(batch))
        for at, gradient in enumerate(found):
            if gradient is None and self.strict:
                raise RuntimeError(
                    f"{self.name}: a result is independent of input {at}; strict=True does not "
                    "allow that"
                )
        filled = [_zeros(x, *batch) if g is None else g for x, g in zip(inputs, found, strict=True)]
        if again or self.create_graph:
            self._require_history("the gradient for input", filled)
        return tuple(filled)

    def push(
        self, outputs: Sequence[Tensor], tangents: Sequence[Tensor], batch: tuple[int, ...] = ()
    ) -> Tensors:
        """The outputs' tangents. A gradient is linear in its seeds, and these are its slopes."""
        seeds = [_zeros(y).requires_grad_() for y in outputs]
        gradients = self.pull(outputs, self.inputs, seeds, again=True)
        return self.pull(gradients, seeds, tangents, batch=batch)

    def gradient(self) -> Tensors:
        if isinstance(self.returned, tuple) or self.returned.numel() != 1:
            got = [y._impl for y in self.outputs]
            raise RuntimeError(
                f"{self.name}: the function must return a single tensor with a single element, "
                f"got {got}"
            )
        return self.pull(self.outputs, self.inputs, [self.returned._full_like(1)], again=True)

    def finished(self, model: Any, values: Sequence[Tensor]) -> Any:
        if not self.create_graph:
            return _like(model, [x.detach() for x in values])
        return _like(model, [x if x.requires_grad else x.detach().requires_grad_() for x in values])

    def result(self) -> Any:
        return self.returned if self.create_graph else self.finished(self.returned, self.outputs)


@enable_grad()
def vjp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's result, and ``v``, which is shaped like that, times its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    product = call.pull(call.outputs, call.inputs, call.vectors(v, call.outputs, "output"))
    return call.result(), call.finished(inputs, product)


@enable_grad()
def jvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """The function's result, and its Jacobian times ``v``, which is shaped like the inputs."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    product = call.push(call.outputs, call.vectors(v, call.inputs, "input"))
    return call.result(), call.finished(call.returned, product)


@enable_grad()
def vhp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """A scalar function's result, and ``v`` times its Hessian."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    product = call.pull(call.gradient(), call.inputs, call.vectors(v, call.inputs, "input"))
    return call.result(), call.finished(inputs, product)


@enable_grad()
def hvp(
    func: Callable[..., Any],
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """A scalar function's result, and its Hessian times ``v``. ``vhp`` is quicker."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    product = call.push(call.gradient(), call.vectors(v, call.inputs, "input"))
    return call.result(), call.finished(inputs, product)


def _basis(space: Tensor) -> Tensor:
    eye = operators["aten.eye"](space.numel(), dtype=space.dtype, device=space.device)
    return eye.view((space.numel(), *space.shape))


def _rows(call: _Call, y: Tensor, vectorize: bool) -> list[Tensor]:
    """For each input, the block of one output."""
    if vectorize or not y.numel():
        rows = call.pull([y], call.inputs, [_basis(y)], batch=(y.numel(),))
    else:
        one = y.new_ones(())
        each = [call.pull([element], call.inputs, [one]) for element in _elements(y)]
        rows = tuple([operators["aten.stack"](parts) for parts in zip(*each, strict=True)])
    return [block.reshape(y.shape + x.shape) for block, x in zip(rows, call.inputs, strict=True)]


def _elements(y: Tensor) -> list[Tensor]:
    flat = y.reshape(-1)
    return [flat[at] for at in range(len(flat))]


def _columns(call: _Call, outputs: Tensors, x: Tensor) -> list[Tensor]:
    """For each output, the block of one input."""
    tangents = [_basis(x) if each is x else _zeros(each, x.numel()) for each in call.inputs]
    pairs = zip(call.push(outputs, tangents, (x.numel(),)), outputs, strict=True)
    return [block.movedim(0, -1).reshape(y.shape + x.shape) for block, y in pairs]


def _blocks(call: _Call, outputs: Tensors, vectorize: bool, strategy: str) -> list[Any]:
    if strategy not in _STRATEGIES:
        raise AssertionError(
            f"{call.name}: the strategy must be in {_STRATEGIES}, not {strategy!r}"
        )
    if vectorize and call.strict:
        raise RuntimeError(f"{call.name}: strict=True and vectorize=True cannot be used together")
    if strategy == "reverse-mode":
        return [_rows(call, y, vectorize) for y in outputs]
    if not vectorize:
        raise NotImplementedError(f"{call.name}: the forward-mode strategy needs vectorize=True")
    return list(zip(*[_columns(call, outputs, x) for x in call.inputs], strict=True))


@enable_grad()
def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output and input, a tensor with the dimensions of the one and then of the other.

    It takes a backward pass for each element of the outputs, or with ``vectorize`` one for each
    output. The "forward-mode" strategy takes two for each input.
    """
    call = _Call("jacobian", func, inputs, create_graph, strict)
    blocks = _blocks(call, call.outputs, vectorize, strategy)
    return _like(call.returned, [call.finished(inputs, each) for each in blocks])


@enable_grad()
def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The ``jacobian`` of a scalar function's gradient."""
    call = _Call("hessian", func, inputs, create_graph, strict)
    blocks = _blocks(call, call.gradient(), vectorize, outer_jacobian_strategy)
    return _like(inputs, [call.finished(inputs, each) for each in blocks])
