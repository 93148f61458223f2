"""Reverse mode as a transform: ``vjp``, ``grad`` and ``grad_and_value``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight import autograd
from rushlight.autograd._engine import edges_of, reachable
from rushlight.autograd._node import attach, detached
from rushlight.autograd._views import edge_of
from rushlight.dispatch import deferral
from rushlight.func._levels import Grad, can_wrap, transform
from rushlight.ops.views import batched_like
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import needs_gradient
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_map

Argnums = int | tuple[int, ...]


def positions_of(name: str, argnums: Argnums, count: int) -> list[int]:
    given = (argnums,) if isinstance(argnums, int) else argnums
    if not isinstance(given, tuple) or not all(isinstance(each, int) for each in given):
        raise RuntimeError(f"{name}: argnums must be an int or a tuple of ints, got {argnums!r}")
    if not given or not all(-count <= each < count for each in given):
        raise RuntimeError(f"{name}: argnums is {argnums}, but there are {count} positional inputs")
    positions = [each % count for each in given]
    if len(set(positions)) < len(positions):
        raise RuntimeError(f"{name}: the elements of argnums must be unique, got {argnums}")
    return positions


def _is_plain(value: Any) -> bool:
    return type(value) is Tensor and can_wrap(value)


class Recording:
    """One call of a function at a level of its own, and the graph that it left there."""

    def __init__(self, name: str, level: Grad) -> None:
        self._name, self._level = name, level

    def call(
        self, func: Callable[..., Any], args: Sequence[Any], positions: Sequence[int], has_aux: bool
    ) -> tuple[Any, Any]:
        """The function's output, and what it returned beside that."""
        level = self._level
        given = [
            tree_map(self._leaf, x) if at in positions else self.constant(x)
            for at, x in enumerate(args)
        ]
        self._leaves, self._inputs = tree_flatten(tuple([given[at] for at in positions]))
        with autograd.enable_grad():
            returned = func(*given)
            if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
                raise RuntimeError(
                    f"{self._name}: with has_aux, the function must return a tuple (output, aux)"
                )
            output, aux = returned if has_aux else (returned, None)
            self._ends = list(map(self._end, tree_leaves(output)))
        return tree_map(level.unwrap, output), tree_map(level.unwrap, aux)

    def constant(self, tree: Any) -> Any:
        """Wrapped, another argument can be written with values that depend on the inputs.

        One that holds no tensor to wrap stays the same object.
        """
        if not any(map(_is_plain, tree_leaves(tree))):
            return tree
        return tree_map(lambda x: self._level.adopt(x) if _is_plain(x) else x, tree)

    def _leaf(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            raise ValueError(
                f"{self._name}: can differentiate only for tensors, got {type(value).__name__}"
            )
        if not can_wrap(value):
            raise NotImplementedError(f"{self._name}: a sparse tensor can only be a constant")
        return self._level.wrap(value).requires_grad_()

    def _end(self, output: Any) -> Tensor | None:
        """A stand-in with the output's history, which later writes to the output leave alone."""
        if not self._level.owns(output) or (edge := edge_of(output)) is None:
            return None
        attach(end := detached(output), *edge)
        return end

    def _is_used_below(self, ends: list[Tensor], seeds: Sequence[Tensor | None]) -> bool:
        """Recording the backward is wasted unless it meets a tensor that a level below tracks."""
        if self._level.is_differentiated or any(needs_gradient(x) for x in seeds if x is not None):
            return True
        nodes = reachable(edges_of(self._name, "outputs", ends))
        return any(node._hooks is not None for node in nodes)  # a hook may use any tensor

    def pull_back(
        self, seeds: Sequence[Tensor | None], retain_graph: bool, create_graph: bool
    ) -> tuple[Any, ...]:
        """For each argument that was chosen, a tree of gradients."""
        level, leaves = self._level, self._leaves
        pairs = [(end, x) for end, x in zip(self._ends, seeds, strict=True) if end is not None]
        found: Sequence[Any] = [None] * len(leaves)
        if pairs:
            # A formula may write a sample's values into a tensor that it models on its gradient.
            given = [x if x is None else batched_like(x, level.unwrap(end)) for end, x in pairs]
            ends = [end for end, _ in pairs]
            records = create_graph and self._is_used_below(ends, given)
            found = autograd.grad(
                ends, leaves, given, retain_graph or records, records, allow_unused=True
            )
        filled = [x._full_like(0) if g is None else g for x, g in zip(leaves, found, strict=True)]
        gradients: tuple[Any, ...] = self._inputs.unflatten(map(level.unwrap, filled))
        return gradients


def _value_and_gradient(
    name: str, func: Callable[..., Any], argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> tuple[Any, Tensor, Any]:
    positions, outer_mode = positions_of(name, argnums, len(args)), autograd.is_grad_enabled()
    with Grad() as level:
        recording = Recording(name, level)
        named = {key: recording.constant(x) for key, x in kwargs.items()}
        output, aux = recording.call(lambda *x: func(*x, **named), args, positions, has_aux)
        if not isinstance(output, Tensor) or output.ndim:
            got = output._impl if isinstance(output, Tensor) else type(output).__name__
            raise RuntimeError(
                f"{name}: the function must return a scalar, as a 0-dim tensor, but returned "
                f"{got}; vjp and jacrev take any output"
            )
        gradients = recording.pull_back([None], False, outer_mode)
    return gradients[0] if isinstance(argnums, int) else gradients, output, aux


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of a function that returns a 0-dim tensor, for the arguments at ``argnums``.

    With ``has_aux``, the function returns a pair, whose second part is passed on.
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        gradients, _, aux = _value_and_gradient("grad", func, argnums, has_aux, args, kwargs)
        return (gradients, aux) if has_aux else gradients

    return transform(func, gradient)


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As ``grad``, but the new function returns the gradient and all that ``func`` returned."""

    def both(*args: Any, **kwargs: Any) -> Any:
        name = "grad_and_value"
        gradients, output, aux = _value_and_gradient(name, func, argnums, has_aux, args, kwargs)
        return gradients, (output, aux) if has_aux else output

    return transform(func, both)


def linearized(
    name: str,
    func: Callable[..., Any],
    args: Any,
    positions: Sequence[int],
    has_aux: bool,
    is_for_jvp: bool = False,
) -> tuple[Any, Recording, Any]:
    """A function's output, the recording that pulls gradients back from it, and its ``aux``."""
    with Grad(is_for_jvp) as level:
        recording = Recording(name, level)
        output, aux = deferral.eagerly(recording.call, func, args, positions, has_aux)
    if not (leaves := tree_leaves(output)) or not all(isinstance(x, Tensor) for x in leaves):
        kinds = tree_map(lambda x: type(x).__name__, output)
        raise RuntimeError(f"{name}: the function must return tensors, and only those; got {kinds}")
    return output, recording, aux


def check_inexact(name: str, output: Any) -> None:
    for x in tree_leaves(output):
        if not x.dtype._is_inexact:
            raise RuntimeError(
                f"{name}: every output must be floating-point or complex, got {x.dtype}; has_aux "
                "passes others on"
            )


def matching_leaves(name: str, given: Any, model: Any, what: str, owner: str) -> list[Tensor]:
    """The leaves of a tree that must have the structure and the shapes of another."""
    (leaves, spec), (models, wanted) = tree_flatten(given), tree_flatten(model)
    if spec != wanted or any(
        not isinstance(x, Tensor) or x.shape != y.shape for x, y in zip(leaves, models, strict=True)
    ):
        got, need = [
            tree_map(lambda x: x._impl if isinstance(x, Tensor) else type(x).__name__, tree)
            for tree in (given, model)
        ]
        raise RuntimeError(
            f"{name}: the {what} must have the structure and the shapes of the {owner}, {need}; "
            f"got {got}"
        )
    return leaves


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``func(*primals)``, and a function from cotangents of that to those of the primals.

    With ``has_aux``, ``func`` returns a pair, whose second part follows those two.
    """
    output, recording, aux = linearized("vjp", func, primals, range(len(primals)), has_aux)
    check_inexact("vjp", output)

    def pull_back(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> tuple[Any, ...]:
        seeds = matching_leaves("vjp", cotangents, output, "cotangents", "output")
        mode = autograd.is_grad_enabled() if create_graph is None else create_graph
        return deferral.eagerly(recording.pull_back, seeds, retain_graph, mode)

    return (output, pull_back, aux) if has_aux else (output, pull_back)
