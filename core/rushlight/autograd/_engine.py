"""The backward pass."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from heapq import heappop, heappush
from typing import Any
from weakref import ref

from rushlight.autograd._hooks import Hooks, filter_through
from rushlight.autograd._node import AccumulateGrad, Edge, Gradients, Node, hooks_of
from rushlight.autograd._views import edge_of
from rushlight.autograd.anomaly_mode import blaming, check_for_nan, is_anomaly_enabled
from rushlight.dispatch import deferral
from rushlight.dispatch.profiling import profiling, span
from rushlight.dispatch.state import local
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import is_batched

Tensors = Tensor | Iterable[Tensor]
Seeds = Tensor | Iterable[Tensor | None] | None

_NO_HOOKS = Hooks()
_LARGE = 1 << 16  # elements: adding so many takes far longer than a look at one more node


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
    if deferral.current.capture is not None:
        deferral.eagerly(backward, tensors, grad_tensors, retain_graph, create_graph, inputs)
        return
    roots = _roots("backward", tensors, grad_tensors)
    if any(seed._impl.level and is_batched(seed) for _, seed in roots):
        raise RuntimeError("backward: inside vmap, samples have no grad to add to; use func.grad")
    targets = None
    if inputs is not None:
        listed = as_list("backward", "inputs", inputs)
        targets = edges_of("backward", "inputs", listed)
        for tensor, edge in zip(listed, targets, strict=True):
            retain(tensor, edge)
    _run(roots, targets, retain_graph, create_graph, accumulates=True)


def retain(tensor: Tensor, edge: Edge) -> None:
    """Have the gradient that comes along the tensor's edge kept in its ``grad``."""
    if not isinstance(edge[0], AccumulateGrad):
        hooks_of(edge[0]).retaining[edge[1]] = ref(tensor)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of ``outputs`` with respect to ``inputs``. No ``grad`` attribute changes.

    An input that the outputs do not depend on is an error, or gets None with ``allow_unused``, or
    zeros with ``materialize_grads``. With ``is_grads_batched``, the first dimension of
    ``grad_outputs`` and of the results runs over several gradients, which take one pass.
    """
    if deferral.current.capture is not None:
        given = outputs, inputs, grad_outputs, retain_graph, create_graph, only_inputs
        return deferral.eagerly(grad, *given, allow_unused, is_grads_batched, materialize_grads)
    if not only_inputs:
        raise NotImplementedError("grad: only_inputs=False is not supported; use backward()")
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True contradicts allow_unused=False")
    ends, targets = as_list("grad", "outputs", outputs), as_list("grad", "inputs", inputs)

    def run(seeds: Seeds) -> Gradients:
        roots = _roots("grad", ends, seeds)
        return _run(roots, edges_of("grad", "inputs", targets), retain_graph, create_graph)

    batch, gradients = _mapped(run, grad_outputs) if is_grads_batched else ((), run(grad_outputs))
    for index, gradient in enumerate(gradients):
        if gradient is None and materialize_grads:
            zeros = targets[index].new_zeros(batch + targets[index].shape)
            gradients[index] = zeros.requires_grad_(create_graph)
        elif gradient is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {index} was not used in the graph; pass allow_unused=True for None"
            )
    return tuple(gradients)


def _mapped(run: Callable[[Seeds], Gradients], seeds: Seeds) -> tuple[tuple[int, ...], Gradients]:
    """The size of a batch of seeds, and the gradients from each."""
    given = [seeds] if seeds is None or isinstance(seeds, Tensor) else list(seeds)
    sizes = {x.shape[:1] if isinstance(x, Tensor) else () for x in given}
    if len(sizes) != 1 or () in sizes:
        raise RuntimeError(
            "grad: with is_grads_batched, every output needs a gradient, and those need a first "
            "dimension of one size"
        )
    gradients: Gradients = []

    def of_one(*seeds: Tensor) -> dict[int, Tensor]:
        gradients[:] = run(seeds)
        return {at: each for at, each in enumerate(gradients) if each is not None}

    found = importlib.import_module("rushlight.func").vmap(of_one, randomness="same")(*given)
    return tuple(sizes.pop()), [found.get(at) for at in range(len(gradients))]


def as_list(name: str, what: str, tensors: Tensors) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        return [tensors]
    listed = list(tensors)
    if not listed:
        raise RuntimeError(f"{name}: {what} is empty")
    for item in listed:
        if not isinstance(item, Tensor):
            raise TypeError(f"{name}: {what} must be tensors, got {type(item).__name__}")
    return listed


def edges_of(name: str, what: str, tensors: list[Tensor]) -> list[Edge]:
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
    tensors = as_list(name, "outputs", outputs)
    given: Sequence[Tensor | None] = [None] * len(tensors)
    if seeds is not None:
        given = [seeds] if isinstance(seeds, Tensor) else list(seeds)
        if len(given) != len(tensors):
            raise RuntimeError(f"{name}: got {len(tensors)} outputs and {len(given)} gradients")
    roots = []
    for tensor, edge, seed in zip(tensors, edges_of(name, "outputs", tensors), given, strict=True):
        impl = tensor._impl
        if seed is None:
            if impl.numel != 1:
                raise RuntimeError(
                    f"{name}: grad can be implicitly created only for scalar outputs; "
                    f"pass a gradient for the output of shape {impl.shape}"
                )
            if impl.dtype.is_complex:
                raise RuntimeError(
                    f"{name}: grad can be implicitly created only for real outputs, not "
                    f"{impl.dtype}; pass a gradient, or take abs() or real first"
                )
            seed = tensor._full_like(1)
        elif not isinstance(seed, Tensor):
            raise TypeError(f"{name}: a gradient must be a tensor, got {type(seed).__name__}")
        elif seed._impl.shape != impl.shape:
            raise RuntimeError(
                f"{name}: an output has shape {impl.shape} and its gradient {seed._impl.shape}"
            )
        elif seed.is_complex() != impl.dtype.is_complex:
            raise RuntimeError(f"{name}: an output is {impl.dtype} and its gradient {seed.dtype}")
        roots.append((edge, seed))
    return roots


def _needs_towards(roots: list[tuple[Edge, Tensor]], targets: list[Edge]) -> dict[Node, list[bool]]:
    """For each node that leads to a target, which of its edges do."""
    oldest, wanted = min([node._order for node, _ in targets]), set(targets)
    found, stack = {}, [node for (node, _), _ in roots]
    while stack:
        node = stack.pop()
        if node._order > oldest and node._order not in found:
            found[node._order] = node
            for edge in node._edges:
                if edge is not None:
                    stack.append(edge[0])
    needs: dict[Node, list[bool]] = {}
    for order in sorted(found):
        node = found[order]
        flags = [edge is not None and (edge[0] in needs or edge in wanted) for edge in node._edges]
        if True in flags:
            needs[node] = flags
    return needs


def reachable(roots: Iterable[Edge]) -> set[Node]:
    found = {node for node, _ in roots}
    stack = list(found)
    while stack:
        for edge in stack.pop()._edges:
            if edge is not None and edge[0] not in found:
                found.add(edge[0])
                stack.append(edge[0])
    return found


class _Pass:
    """One backward pass: the nodes that have received a gradient and not yet run, youngest first.

    All that can send a node a gradient are younger than it, so no dependencies need counting.
    """

    __slots__ = ("callbacks", "heap", "is_partial", "last_senders", "outer", "pending", "roots")

    def __init__(self, roots: list[tuple[Edge, Tensor]], is_partial: bool) -> None:
        self.roots, self.is_partial, self.outer = roots, is_partial, current.running
        self.heap: list[tuple[Any, ...]] = []  # a rank, and last the node
        self.pending: dict[Node, Gradients] = {}
        self.callbacks: list[Callable[[], object]] = []
        self.last_senders: dict[Node, int] | None = None

    def send(self, edge: Edge, gradient: Tensor) -> None:
        node, slot = edge
        have, want = gradient._impl, node._results[slot]
        if (
            have.shape != want.shape
            or have.dtype is not want.dtype
            or have.device is not want.device
        ):
            gradient = conform(gradient, want)
        slots = self.pending.get(node)
        if slots is None:
            slots = self.pending[node] = [None] * len(node._results)
            if node._edges or (node._hooks is None and want.numel < _LARGE):
                heappush(self.heap, (-node._order, node))
            else:
                heappush(self.heap, self._rank_leaf(node))
        slots[slot] = gradient if slots[slot] is None else slots[slot] + gradient

    def _rank_leaf(self, node: Any) -> tuple[Any, ...]:
        """Place a leaf straight after the last node that can send it a gradient.

        By its age it would run at the very end. That saves a walk of the graph, and shows only if
        the leaf has hooks, or if a large gradient waits in memory beside an earlier one.
        """
        if node._hooks is None and getattr(node.variable, "_grad", None) is None:
            return -node._order, node
        if self.last_senders is None:
            nodes = reachable([edge for edge, _ in self.roots])
            self.last_senders = {
                edge[0]: sender._order
                for sender in sorted(nodes, key=lambda each: -each._order)
                for edge in sender._edges
                if edge is not None
            }
        return 0.5 - self.last_senders.get(node, node._order), -node._order, node

    def send_on(self, node: Node, computed: Sequence[Any], needs: Sequence[object]) -> None:
        for index, edge in enumerate(node._edges):
            if edge is not None and needs[index]:
                if (gradient := computed[index]) is not None:
                    self.send(edge, gradient)
                elif edge[0] not in self.pending:
                    self._send_nothing(edge[0])

    def _send_nothing(self, node: Node) -> None:
        """A gradient of None also travels on, since hooks and Functions must hear of it."""
        if node._edges:
            hooks_of(node)  # only the path for nodes with hooks expects None
            heappush(self.heap, (-node._order, node))
        elif node._hooks is not None:
            heappush(self.heap, self._rank_leaf(node))
        else:
            return
        self.pending[node] = [None] * len(node._results)


class _Current(threading.local):
    running: _Pass | None = None


current = _Current()


def queue_callback(callback: Callable[[], object]) -> None:
    """Call a function at the end of the backward pass that is running in this thread."""
    if current.running is None:
        raise RuntimeError("queue_callback: it can be called only during a backward pass")
    current.running.callbacks.append(callback)


def outermost_pass() -> _Pass:
    """The pass that is running in this thread, or the one that it is nested in."""
    found = current.running
    assert found is not None
    while found.outer is not None:
        found = found.outer
    return found


def conform(gradient: Tensor, want: TensorImpl) -> Tensor:
    """Undo the broadcasting, promotion and move that the forward input went through."""
    gradient = gradient.sum_to_size(want.shape)
    if gradient._impl.dtype is not want.dtype or gradient._impl.device is not want.device:
        gradient = (gradient if want.dtype.is_complex else gradient.real).to(
            want.device, want.dtype
        )
    return gradient


def _apply_with_hooks(node: Node, gradients: Gradients, needs: Sequence[object]) -> Gradients:
    hooks, is_checked = node._hooks or _NO_HOOKS, is_anomaly_enabled()
    computed: Gradients = [None] * len(needs)
    with span(node.name(), "backward"), blaming(node) if is_checked else nullcontext():
        gradients[:] = filter_through(hooks.before, gradients)
        received = tuple(gradients) if hooks.after else ()  # else a leaf could not take its own
        if node._always_runs or any(gradient is not None for gradient in gradients):
            for index, gradient in enumerate(node._apply(gradients, needs)):
                if gradient is not None and (edge := node._edges[index]) and needs[index]:
                    computed[index] = conform(gradient, edge[0]._results[edge[1]])
        computed = filter_through(hooks.after, computed, received)
        if is_checked:
            check_for_nan(node, computed)
    return computed


def _run(
    roots: list[tuple[Edge, Tensor]],
    targets: list[Edge] | None,
    retain_graph: bool | None,
    create_graph: bool,
    accumulates: bool = False,
) -> Gradients:
    """Run every node, or those that lead to the targets.

    What reaches the targets is accumulated, or else returned.
    """
    release = not (create_graph if retain_graph is None else retain_graph)
    needs = None if targets is None else _needs_towards(roots, targets)
    returned = () if accumulates or targets is None else targets
    reached: dict[Node, Gradients] = {node: [None] * len(node._results) for node, _ in returned}
    if accumulates and needs is not None:
        needs.update({node: [] for node, _ in targets or () if isinstance(node, AccumulateGrad)})
    this = _Pass(roots, targets is not None)
    is_watched = is_anomaly_enabled() or profiling.listener is not None
    outer_state, outer_pass = local.state, current.running
    try:
        local.state, current.running = outer_state.for_backward[bool(create_graph)], this
        for edge, seed in roots:
            this.send(edge, seed)
        while this.heap:
            node = heappop(this.heap)[-1]
            gradients = this.pending.pop(node)
            wanted = node._edges if needs is None else needs.get(node)
            if node in reached:
                reached[node] = gradients
            if node._hooks is None and not is_watched:
                if wanted is None:
                    continue
                this.send_on(node, node._apply(gradients, wanted), wanted)
            else:
                gradients = (node._hooks or _NO_HOOKS).receive(gradients)
                if wanted is None:  # as in PyTorch, only here does grad() return what hooks made
                    reached[node] = gradients
                    continue
                this.send_on(node, _apply_with_hooks(node, gradients, wanted), wanted)
            if release:
                node._release()
        for callback in this.callbacks:
            callback()
    finally:
        local.state, current.running = outer_state, outer_pass
    return [reached[node][slot] for node, slot in returned]
