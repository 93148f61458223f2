"""The backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import Any

from rushlight.autograd._node import Edge, Gradients, Node, accumulate
from rushlight.autograd._views import edge_of
from rushlight.dispatch.state import local
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]
Seeds = Tensor | Iterable[Tensor | None] | None


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of ``tensors`` to the ``grad`` of every leaf, or of ``inputs`` alone.

    ``grad_tensors`` weighs each element, and may be left out for a tensor of one element.
    """
    roots = _roots("backward", tensors, grad_tensors)
    if inputs is None:
        _run(roots, None, retain_graph, create_graph)
        return
    targets = list(dict.fromkeys(_as_list("backward", "inputs", inputs)))
    gradients = _run(roots, _edges("backward", "inputs", targets), retain_graph, create_graph)
    outer, local.state = local.state, local.state.with_grad[bool(create_graph)]
    try:
        for target, gradient in zip(targets, gradients, strict=True):
            if gradient is not None:
                accumulate(target, [gradient])
    finally:
        local.state = outer


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of ``outputs`` with respect to ``inputs``. No ``grad`` attribute changes.

    An input that the outputs do not depend on is an error, or gets None with ``allow_unused``, or
    zeros with ``materialize_grads``.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True contradicts allow_unused=False")
    roots, targets = _roots("grad", outputs, grad_outputs), _as_list("grad", "inputs", inputs)
    gradients = _run(roots, _edges("grad", "inputs", targets), retain_graph, create_graph)
    for index, gradient in enumerate(gradients):
        if gradient is None and materialize_grads:
            zeros = targets[index].new_zeros(targets[index].shape)
            gradients[index] = zeros.requires_grad_(create_graph)
        elif gradient is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {index} was not used in the graph; pass allow_unused=True for None"
            )
    return tuple(gradients)


def _as_list(name: str, what: str, tensors: Tensors) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        return [tensors]
    listed = list(tensors)
    if not listed:
        raise RuntimeError(f"{name}: {what} is empty")
    for item in listed:
        if not isinstance(item, Tensor):
            raise TypeError(f"{name}: {what} must be tensors, got {type(item).__name__}")
    return listed


def _edges(name: str, what: str, tensors: list[Tensor]) -> list[Edge]:
    edges: list[Edge] = []
    for tensor in tensors:
        if (edge := edge_of(tensor)) is None:
            raise RuntimeError(
                f"{name}: element {len(edges)} of the {what} does not require grad and does not "
                "have a grad_fn"
            )
        edges.append(edge)
    return edges


def _roots(name: str, outputs: Tensors, seeds: Seeds) -> list[tuple[Edge, Tensor]]:
    tensors = _as_list(name, "outputs", outputs)
    given: Sequence[Tensor | None] = [None] * len(tensors)
    if seeds is not None:
        given = [seeds] if isinstance(seeds, Tensor) else list(seeds)
        if len(given) != len(tensors):
            raise RuntimeError(f"{name}: got {len(tensors)} outputs and {len(given)} gradients")
    roots = []
    for tensor, edge, seed in zip(tensors, _edges(name, "outputs", tensors), given, strict=True):
        impl = tensor._impl
        if seed is None:
            if impl.numel != 1:
                raise RuntimeError(
                    f"{name}: grad can be implicitly created only for scalar outputs; "
                    f"pass a gradient for the output of shape {impl.shape}"
                )
            seed = tensor._full_like(1)
        elif not isinstance(seed, Tensor):
            raise TypeError(f"{name}: a gradient must be a tensor, got {type(seed).__name__}")
        elif seed._impl.shape != impl.shape:
            raise RuntimeError(
                f"{name}: an output has shape {impl.shape} and its gradient {seed._impl.shape}"
            )
        roots.append((edge, seed))
    return roots


def _needs_towards(roots: list[tuple[Edge, Tensor]], targets: list[Edge]) -> dict[Node, list[bool]]:
    """For each node that leads to a target, which of its edges do."""
    oldest, wanted = min([node.order for node, _ in targets]), set(targets)
    found, stack = {}, [node for (node, _), _ in roots]
    while stack:
        node = stack.pop()
        if node.order > oldest and node.order not in found:
            found[node.order] = node
            for edge in node.edges:
                if edge is not None:
                    stack.append(edge[0])
    needs: dict[Node, list[bool]] = {}
    for order in sorted(found):
        node = found[order]
        flags = [edge is not None and (edge[0] in needs or edge in wanted) for edge in node.edges]
        if True in flags:
            needs[node] = flags
    return needs


class _Frontier:
    """The nodes that have received a gradient and not yet run, youngest first.

    All that can send a node a gradient are younger than it, so no dependencies need counting.
    """

    __slots__ = ("heap", "pending")

    def __init__(self) -> None:
        self.heap: list[tuple[int, Node]] = []
        self.pending: dict[Node, Gradients] = {}

    def send(self, edge: Edge, gradient: Tensor) -> None:
        node, slot = edge
        have, want = gradient._impl, node.results[slot]
        if (
            have.shape != want.shape
            or have.dtype is not want.dtype
            or have.device is not want.device
        ):
            gradient = _conform(gradient, want)
        slots = self.pending.get(node)
        if slots is None:
            slots = self.pending[node] = [None] * len(node.results)
            heappush(self.heap, (-node.order, node))
        slots[slot] = gradient if slots[slot] is None else slots[slot] + gradient

    def advance(self, node: Node, gradients: Gradients, needs: Sequence[object]) -> None:
        computed = node.apply(gradients, needs)
        for index, edge in enumerate(node.edges):
            gradient = computed[index]
            if gradient is not None and edge is not None and needs[index]:
                self.send(edge, gradient)


def _conform(gradient: Tensor, want: TensorImpl) -> Tensor:
    """Undo the broadcasting, promotion and move that the forward input went through."""
    gradient = gradient.sum_to_size(want.shape)
    if gradient._impl.dtype is not want.dtype or gradient._impl.device is not want.device:
        gradient = gradient.to(want.device, want.dtype)
    return gradient


def _run(
    roots: list[tuple[Edge, Tensor]],
    targets: list[Edge] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> Gradients:
    """Run every node; or, given targets, those that lead to them, and return what reaches them."""
    release = not (create_graph if retain_graph is None else retain_graph)
    needs = None if targets is None else _needs_towards(roots, targets)
    reached: dict[Node, Gradients] = {node: [None] * len(node.results) for node, _ in targets or ()}
    frontier, outer = _Frontier(), local.state
    try:
        local.state = outer.for_backward[bool(create_graph)]
        for edge, seed in roots:
            frontier.send(edge, seed)
        while frontier.heap:
            node = heappop(frontier.heap)[1]
            gradients = frontier.pending.pop(node)
            if node in reached:
                reached[node] = gradients
            if needs is None or node in needs:
                frontier.advance(node, gradients, node.edges if needs is None else needs[node])
                if release:
                    node.release()
    finally:
        local.state = outer
    return [reached[node][slot] for node, slot in targets or ()]
