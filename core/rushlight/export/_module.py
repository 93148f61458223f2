"""A frozen model: its graphs, how they are called, and the tensors that they fetch."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from rushlight.fx.graph_module import GraphModule, _function_from
from rushlight.graph.graph import Graph
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter, is_lazy
from rushlight.tensors.tensor import Tensor
from rushlight.utils import _pytree
from rushlight.utils._pytree import TreeSpec

#: A constant is a buffer that is no part of the ``state_dict``; so is a transient one.
KINDS = ("parameter", "buffer", "transient", "constant")
#: Among a method's inputs, a place that takes any tensor.
TENSOR: Any = Tensor


class Held(NamedTuple):
    tensor: Tensor
    kind: str


class State(dict[str, Held]):
    """A model's tensors, by their dotted paths. One that is tied comes under each of its own."""

    @classmethod
    def of(cls, root: Module) -> State:
        state = cls()
        for path, module in root.named_modules(remove_duplicate=False):
            for name, member in (*module._parameters.items(), *module._buffers.items()):
                if member is None:
                    continue
                if is_lazy(member):
                    raise RuntimeError(f"{name} has no shape yet; call the model once, then trace")
                kind = "transient" if name in module._non_persistent_buffers_set else "buffer"
                kind = "parameter" if name in module._parameters else kind
                state.add(f"{path}.{name}".lstrip("."), member, kind)
        return state

    def add(self, path: str, tensor: Tensor, kind: str) -> None:
        self[path] = Held(tensor, kind)

    def unused_name(self) -> str:
        number = sum(held.kind == "constant" for held in self.values())
        while f"_tensor_constant{number}" in self:
            number += 1
        return f"_tensor_constant{number}"

    def install(self, root: Module) -> None:
        for path, (tensor, kind) in self.items():
            *parents, name = path.split(".")
            owner: Any = root
            for parent in parents:
                if parent not in owner._modules:
                    owner.add_module(parent, Module())
                owner = owner._modules[parent]
            if isinstance(tensor, Parameter) and kind == "parameter":
                owner.register_parameter(name, tensor)
            else:
                owner.register_buffer(name, tensor, kind in ("parameter", "buffer"))


def keys_of(spec: TreeSpec) -> list[Any] | None:
    """The keys or the fields of a branch that has any."""
    is_keyed = isinstance(spec.context, list) and len(spec.context) == len(spec.children_specs)
    return spec.context if is_keyed else None


def _gather(spec: TreeSpec, value: Any, where: str, found: list[tuple[str, Any]]) -> None:
    """List the leaves of a value that must have the structure of ``spec``, with their places."""
    if spec.is_leaf():
        found.append((where, value))
        return
    keys, count = keys_of(spec), len(spec.children_specs)
    children: Any = None
    if keys is not None and isinstance(value, Mapping):
        children = [value[key] for key in keys] if set(value) == set(keys) else None
    elif keys is not None and all(isinstance(key, str) and hasattr(value, key) for key in keys):
        children = [getattr(value, key) for key in keys]
    elif spec.type in (tuple, list) and isinstance(value, (tuple, list)):
        children = value
    elif type(value) is spec.type:
        children, context = _pytree.SUPPORTED_NODES[spec.type].flatten_fn(value)
        children = list(children) if context == spec.context else None
    if children is None or len(children) != count:
        wanted = f"the keys {keys}" if keys else f"{count} items"
        raise TypeError(f"{where} must be a {spec.type.__name__} with {wanted}, as in the trace")
    for key, part, child in zip(keys or range(count), spec.children_specs, children, strict=True):
        _gather(part, child, f"{where}[{key!r}]", found)


@dataclass
class Method:
    """The graph takes the tensors among the arguments, and returns the leaves of the result."""

    graph: Graph
    #: The structure of each argument, by its name.
    inputs: dict[str, TreeSpec]
    #: For each of their leaves, ``TENSOR`` or the value that it was frozen at.
    leaves: list[Any]
    output: TreeSpec

    def places(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        given = dict(zip(self.inputs, args, strict=False), **kwargs)
        if len(args) + len(kwargs) != len(self.inputs) or given.keys() != self.inputs.keys():
            raise TypeError(
                f"the traced model takes ({', '.join(self.inputs)}), and got {len(args)} by "
                f"position and {list(kwargs)} by name"
            )
        found: list[tuple[str, Any]] = []
        for name, spec in self.inputs.items():
            _gather(spec, given[name], name, found)
        return found

    def tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        tensors = []
        for (where, value), frozen in zip(self.places(args, kwargs), self.leaves, strict=True):
            if frozen is TENSOR:
                if isinstance(value, (int, float, str, list, tuple, dict, type(None))):
                    raise TypeError(f"{where} must be a tensor, got {type(value).__name__}")
                tensors.append(value)
            elif repr(value) != repr(frozen):  # so 1 is not 1.0, and NaN is NaN
                raise RuntimeError(f"{where} was frozen at {frozen!r} by the trace, got {value!r}")
        return tensors


class FrozenModule(GraphModule):
    """Runs a traced model, with no need of its source."""

    def __init__(self, methods: dict[str, Method], state: State, training: bool, name: str) -> None:
        super().__init__({}, Graph(), name)
        self._methods, self._was_training = methods, training
        self._constants = {path for path, held in state.items() if held.kind == "constant"}
        state.install(self)
        Module.train(self, training)
        self.graph = next(iter(methods.values())).graph

    def _state(self) -> State:
        state = State.of(self)
        state.update({x: Held(state[x].tensor, "constant") for x in self._constants if x in state})
        return state

    def _parts(self) -> tuple[dict[str, Method], State, bool, str]:
        """The arguments that make another like it, over the same tensors."""
        methods = {name: copy.copy(method) for name, method in self._methods.items()}
        for method in methods.values():
            method.graph = copy.deepcopy(method.graph)
        return methods, self._state(), self._was_training, self._class_name

    def recompile(self) -> Any:
        code = super().recompile()
        self._functions: dict[str, Callable[..., Any]] = {}
        for name, method in vars(self).get("_methods", {}).items():
            if self._functions:
                self._functions[name] = _function_from(method.graph.python_code())
            else:
                method.graph, self._functions[name] = self.graph, self._function
        return code

    def _run(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name not in self._methods:
            raise NotImplementedError(f"{name} was not traced; there are {list(self._methods)}")
        method = self._methods[name]
        return method.output._fill(iter(self._functions[name](self, *method.tensors(args, kwargs))))

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run("forward", args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_methods", ()):
            return lambda *args, **kwargs: self._run(name, args, kwargs)
        return super().__getattr__(name)

    def train(self, mode: bool = True) -> Self:
        """The graph keeps the mode that it was traced in. A warning says so if that matters."""
        names = {node.name for method in self._methods.values() for node in method.graph.nodes}
        if mode != self._was_training and any("dropout" in x or "batch_norm" in x for x in names):
            then = "training" if self._was_training else "evaluation"
            message = f"this model was traced in {then} mode, which its dropout or batch norm keeps"
            warnings.warn(message, stacklevel=3 - mode)
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_functions"]
        return state
