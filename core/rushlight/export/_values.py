"""Which node of the graph each value of a traced program is."""

from __future__ import annotations

import operator
import weakref
from typing import Any

import numpy as np

from rushlight.dispatch.keys import PYTHON, TORCH_FUNCTION
from rushlight.dispatch.operator import find
from rushlight.export._module import State
from rushlight.export._numbers import Facts, is_traced, plain
from rushlight.graph.graph import Graph
from rushlight.graph.node import Node
from rushlight.ops.creation import tensor
from rushlight.tensors.devices import device
from rushlight.tensors.runtime import resolve
from rushlight.tensors.strides import Size
from rushlight.tensors.tensor import Tensor

_PLAIN = (bool, int, float, str)


class Values:
    """It keeps no tensor alive that the program has dropped, so a trace needs no more memory."""

    def __init__(self, state: State) -> None:
        self.graph, self.state = Graph(), state
        self.facts = Facts(self.graph)
        self._nodes: dict[int, tuple[weakref.ref[Tensor], Node]] = {}
        self._paths = {id(held.tensor): path for path, held in reversed(state.items())}
        self._constants: list[tuple[Node, list[int], int]] = []  # with their version, then
        self._inputs: dict[device, Node] = {}
        self._stored = {id(held.tensor._storage) for held in state.values()}
        #: The memory whose contents may differ from run to run.
        self.varying = weakref.WeakSet(
            held.tensor._storage for held in state.values() if held.kind != "constant"
        )

    def add_input(self, name: str, x: Tensor) -> None:
        self.bind(x, node := self.graph.placeholder(name))
        self._inputs.setdefault(x.device, node)
        self.varying.add(x._storage)

    def bind(self, x: Tensor, node: Node) -> None:
        if x._impl.level or x._impl.keys & {PYTHON, TORCH_FUNCTION}:
            raise NotImplementedError(
                "a tensor inside vmap or grad, or of a subclass that takes over its calls, cannot "
                "be traced"
            )
        self._nodes[id(x)] = weakref.ref(x), node
        node.meta["impl"] = x._impl

    def bind_items(self, items: Any, node: Node) -> None:
        for index, item in enumerate(items):
            if isinstance(item, Tensor):
                self.bind(item, self.facts.node(operator.getitem, node, index))
            elif isinstance(item, (tuple, list)):
                self.bind_items(item, self.facts.node(operator.getitem, node, index))

    def known(self, x: Tensor) -> Node | None:
        found = self._nodes.get(id(x))
        return found[1] if found and found[0]() is x else None

    def node(self, x: Tensor) -> Node:
        """A tensor that no call made is the model's own, or else is frozen as a constant."""
        if known := self.known(x):
            return known
        if id(x) in self._paths:
            self.bind(x, node := self.graph.get_attr(self._paths[id(x)]))
            return node
        if x._impl.level == 0 and x._storage in self.varying and id(x._storage) not in self._stored:
            raise RuntimeError(
                "a tensor shares memory with a traced one, but no operator made it from that; "
                "use detach() or a view, and not Parameter(x), as_subclass or a storage"
            )
        self.bind(x, node := self.graph.get_attr(self.state.unused_name()))
        self.state.add(node.target, x.detach().clone(), "constant")
        self._constants.append((node, x._counter, x._version))
        return node

    def _device(self, where: device) -> Node | device:
        """The device of an input, or else of a weight, stands for wherever that is in each run."""
        where = resolve(where)
        if where in self._inputs:
            return self.facts.node(getattr, self._inputs[where], "device")
        for held in self.state.values():
            if held.tensor.device is where and id(held.tensor) in self._paths:
                return self.facts.node(getattr, self.node(held.tensor), "device")
        return where

    def argument(self, value: Any) -> Any:
        """A value as a node's argument."""
        if isinstance(value, Tensor):
            return self.node(value)
        if is_traced(value):
            return value.node
        if isinstance(value, (Size, list, range)):
            items = [self.argument(item) for item in value]
            return tuple(items) if isinstance(value, Size) else items
        if isinstance(value, tuple):
            return tuple(map(self.argument, value))
        if isinstance(value, dict):
            return {key: self.argument(item) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*map(self.argument, (value.start, value.stop, value.step)))
        if isinstance(value, device):
            return self._device(value)
        if isinstance(value, np.ndarray):
            return self.node(tensor(value, device="cpu"))
        value = value.item() if isinstance(value, np.generic) else plain(value)
        if isinstance(value, str):
            return str.__str__(value)  # of an enum, its value
        return next((kind(value) for kind in _PLAIN if isinstance(value, kind)), value)

    def close(self) -> None:
        self.facts.close()
        for node, counter, version in self._constants:
            if counter[0] != version:  # each run must write to a copy of its own
                with self.graph.inserting_after(node):
                    copy = self.graph.call_function(find("aten.clone"), (node,))
                for user in [user for user in node.users if user is not copy]:
                    user.replace_input_with(node, copy)
