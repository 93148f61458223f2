"""A method of a frozen model as JSON, and back. ``docs/export.md`` describes the format.

Decoding trusts nothing: each target is looked up in the vocabulary, and each name is checked
before it can reach generated code.
"""

from __future__ import annotations

import collections
import inspect
import math
from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.export import _vocabulary
from rushlight.export._module import TENSOR, Method, State, keys_of
from rushlight.graph.graph import Graph
from rushlight.graph.node import Node
from rushlight.tensors import dtypes, strides
from rushlight.tensors.devices import device
from rushlight.utils._pytree import SUPPORTED_NODES, TreeSpec, register_pytree_node

_LAYOUTS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d", "strided")
_CONSTANTS = {
    **dtypes.BY_NAME,
    **{name: getattr(strides, name) for name in _LAYOUTS},
    "inf": math.inf,
    "-inf": -math.inf,
    "nan": math.nan,
    "...": ...,
    "python.int": int,
    "python.float": float,
    "python.bool": bool,
}
_CONSTANT_NAMES = {id(value): name for name, value in _CONSTANTS.items()}


class Unknown(Exception):
    """The file calls something that this process does not have."""


class Record(dict[str, Any]):
    """Stands for an instance of a class whose source is gone. Its items are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r}; there are {list(self)}")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        is_place = isinstance(key, (int, slice))
        return tuple(self.values())[key] if is_place else super().__getitem__(key)


register_pytree_node(
    Record,
    SUPPORTED_NODES[dict].flatten_fn,
    lambda values, keys: Record(zip(keys, values, strict=True)),
)


def _encode(value: Any, numbers: dict[Node, int]) -> Any:
    if isinstance(value, Node):
        return {"node": numbers[value]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"constant": repr(float(value))}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, complex):
        return {"complex": _encode([value.real, value.imag], numbers)}
    if isinstance(value, list):
        return [_encode(item, numbers) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), numbers)}
    if isinstance(value, slice):
        return {"slice": _encode([value.start, value.stop, value.step], numbers)}
    if isinstance(value, device):
        return {"device": str(value)}
    if id(value) in _CONSTANT_NAMES:
        return {"constant": _CONSTANT_NAMES[id(value)]}
    raise TypeError(
        f"save: the graph has a {type(value).__name__} as an argument, which no file can hold"
    )


def _decode(data: Any, nodes: list[Node]) -> Any:
    match data:
        case None | bool() | int() | float() | str():
            return data
        case list():
            return [_decode(item, nodes) for item in data]
        case {"node": int(number)} if 0 <= number < len(nodes):
            return nodes[number]
        case {"tuple": list(items)}:
            return tuple(_decode(items, nodes))
        case {"slice": [_, _, _] as parts}:
            return slice(*_decode(parts, nodes))
        case {"complex": [_, _] as parts}:
            return complex(*_decode(parts, nodes))
        case {"device": str(name)}:
            return device(name)
        case {"constant": str(name)} if name in _CONSTANTS:
            return _CONSTANTS[name]
    raise ValueError(f"{data!r:.80} is no value, or refers to a node that does not come before it")


def _encode_tree(spec: TreeSpec) -> Any:
    if spec.is_leaf():
        return None
    items, keys = [_encode_tree(child) for child in spec.children_specs], keys_of(spec)
    if spec.type is tuple and hasattr(spec.context, "_fields"):
        return {"kind": "namedtuple", "keys": list(spec.context._fields), "items": items}
    if spec.type in (tuple, list):
        kind = "size" if spec.context is strides.Size else spec.type.__name__
        return {"kind": kind, "items": items}
    if keys is None:
        raise TypeError(f"save: no file can hold a {spec.type.__name__} as an input or a result")
    kind = "dict" if spec.type in (dict, collections.OrderedDict) else "record"
    return {"kind": kind, "keys": _encode(keys, {}), "items": items}


def _decode_tree(data: Any) -> TreeSpec:
    if data is None:
        return TreeSpec(None, None, [])
    items, keys = [_decode_tree(item) for item in data["items"]], _decode(data.get("keys"), [])
    if kind := {"tuple": tuple, "list": list, "size": strides.Size}.get(data["kind"]):
        return TreeSpec(list if kind is list else tuple, kind, items)
    if not isinstance(keys, list) or not len(set(keys)) == len(keys) == len(items):
        raise ValueError(f"the keys {keys!r:.80} do not fit {len(items)} items")
    if data["kind"] == "namedtuple":
        return TreeSpec(tuple, collections.namedtuple("Fields", keys, rename=True), items)
    return TreeSpec({"dict": dict, "record": Record}[data["kind"]], keys, items)


def _encode_node(node: Node, numbers: dict[Node, int]) -> dict[str, Any]:
    if node.op in ("placeholder", "get_attr"):
        return {"input" if node.op == "placeholder" else "tensor": node.target}
    if node.op == "call_method":
        name = f"Tensor.{node.target}" if node.target in _vocabulary.METHODS else None
    else:
        name = _vocabulary.name_of(node.target) if node.op == "call_function" else None
    if name is None:
        raise RuntimeError(
            f"save: `{node.format_node()}` calls what is not a public operator, so a later release "
            "might not have it; use a public one, or register it with library.custom_op"
        )
    data = {"call": name, "args": _encode(list(node.args), numbers)}
    if node.kwargs:
        data["kwargs"] = {key: _encode(value, numbers) for key, value in node.kwargs.items()}
    return data


def checked_name(name: Any) -> str:
    if not (isinstance(name, str) and name.isascii() and f"_{name}".isidentifier()):
        raise ValueError(f"{name!r:.80} is not a name")
    return name


def _decode_call(graph: Graph, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
    if name.startswith("Tensor.") and (method := name[7:]) in _vocabulary.METHODS:
        return graph.call_method(method, args, kwargs)
    if (target := _vocabulary.target_of(name)) is None:
        raise Unknown(name)
    if target is getattr and (len(args) != 2 or args[1] not in _vocabulary.ATTRIBUTES):
        raise ValueError(f"a graph may not read the attribute {args[1:]}")
    if isinstance(target, Operator):
        try:
            inspect.signature(target.entry).bind(*args, **kwargs)
        except TypeError as error:
            raise ValueError(f"a call of {target} does not fit its schema: {error}") from None
    return graph.call_function(target, args, kwargs)


def _decode_node(graph: Graph, data: Any, nodes: list[Node], state: State) -> Node:
    match data:
        case {"input": name}:
            return graph.placeholder(checked_name(name))
        case {"tensor": str(path)} if path in state:
            node = graph.create_node("get_attr", path, name=path if path.isascii() else "tensor")
            node.meta["impl"] = state[path].tensor._impl
            return node
        case {"call": str(name), "args": list(args)}:
            given = data.get("kwargs", {}).items()
            kwargs = {checked_name(key): _decode(value, nodes) for key, value in given}
            return _decode_call(graph, name, tuple(_decode(args, nodes)), kwargs)
    raise ValueError(f"{data!r:.80} is no node, or names a tensor that is not there")


def encode(method: Method) -> dict[str, Any]:
    method.graph.lint()
    nodes = [node for node in method.graph.nodes if node.op != "output"]
    numbers = {node: number for number, node in enumerate(nodes)}
    return {
        "inputs": {name: _encode_tree(spec) for name, spec in method.inputs.items()},
        "leaves": [None if x is TENSOR else {"frozen": _encode(x, {})} for x in method.leaves],
        "nodes": [_encode_node(node, numbers) for node in nodes],
        "results": _encode(list(method.graph.output_node().args[0]), numbers),
        "output": _encode_tree(method.output),
    }


def decode(data: dict[str, Any], state: State) -> Method:
    graph, nodes = Graph(), list[Node]()
    for entry in data["nodes"]:
        nodes.append(_decode_node(graph, entry, nodes, state))
    results = graph.output(tuple(_decode(data["results"], nodes))).args[0]
    inputs = {name: _decode_tree(spec) for name, spec in data["inputs"].items()}
    leaves = [TENSOR if x is None else _decode(x["frozen"], []) for x in data["leaves"]]
    method = Method(graph, inputs, leaves, _decode_tree(data["output"]))
    if (
        len(leaves) != sum(spec.num_leaves for spec in inputs.values())
        or sum(x is TENSOR for x in leaves) != len(graph.find_nodes(op="placeholder"))
        or len(results) != method.output.num_leaves
    ):
        raise ValueError("the graph does not have the inputs and results that are listed for it")
    return method
