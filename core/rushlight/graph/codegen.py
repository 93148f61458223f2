"""From a graph to the source of a Python function that runs it."""

from __future__ import annotations

import builtins
import keyword
import math
import operator
import sys
from typing import Any, NamedTuple

from rushlight.graph.graph import Graph, Names, fetch
from rushlight.graph.node import Node
from rushlight.tensors.devices import device
from rushlight.tensors.dtypes import dtype
from rushlight.tensors.strides import Size, layout, memory_format

#: The functions of ``operator`` that are written as a symbol.
BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "lshift": "<<",
    "rshift": ">>",
    "and_": "&",
    "or_": "|",
    "xor": "^",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNARY = {"neg": "-", "pos": "+", "invert": "~"}
_FORMS = {
    **{(name, 2): f"{{}} {sign} {{}}" for name, sign in (BINARY | COMPARISONS).items()},
    **{(name, 1): f"{sign}{{}}" for name, sign in UNARY.items()},
}
#: The global that names the functions which a trace of the generated code must record whole.
WRAPPED = "__wrapped_names__"
_PUBLIC = ("", ".nn.functional", ".linalg", ".special", ".fft", ".nn.init")


class PythonCode(NamedTuple):
    src: str
    globals: dict[str, Any]


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if _is_name(name) else f"getattr({owner}, {name!r})"


def public_path(function: Any) -> str | None:
    """The dotted path from ``rushlight`` to one of its functions or operators."""
    name = getattr(function, "__name__", None)
    home = getattr(function, "__globals__", {}).get("__name__") or type(function).__module__
    if not isinstance(name, str) or not home.startswith("rushlight"):
        return None
    paths = [f"{module}.{name}"[1:] for module in _PUBLIC if f"rushlight{module}" in sys.modules]
    if not hasattr(function, "__code__"):
        paths = [f"ops.{function}"]
    for path in paths:
        try:
            if all(map(_is_name, path.split("."))) and fetch(_package(), path) is function:
                return path
        except AttributeError:
            continue
    return None


def _package() -> Any:
    return sys.modules["rushlight"]


class _Writer:
    def __init__(self, graph: Graph, root: str) -> None:
        self.root = root
        self.globals: dict[str, Any] = {"torch": _package(), "inf": math.inf, "nan": math.nan}
        self.names = Names()
        self.names.taken = {root, "forward", *(node.name for node in graph.nodes)}
        self.names.taken |= {n.target.lstrip("*") for n in graph.find_nodes(op="placeholder")}
        self.shadowed = set(self.names.taken)
        self.spelled: dict[int, str] = {}

    def bound(self, value: Any, stem: str) -> str:
        """The name of a global that holds what has no literal."""
        if id(value) not in self.spelled:
            name = self.spelled[id(value)] = self.names.fresh(stem)
            self.globals[name] = value
        return self.spelled[id(value)]

    def function(self, target: Any) -> str:
        if id(target) in self.spelled:
            return self.spelled[id(target)]
        name = str(getattr(target, "__name__", "function"))
        if path := public_path(target):
            return self.spelled.setdefault(id(target), f"torch.{path}")
        if getattr(builtins, name, None) is target and name not in self.shadowed:
            return name
        for module in (operator, math):
            if getattr(module, name, None) is target:
                return f"{self.bound(module, module.__name__)}.{name}"
        return self.bound(target, f"_{name}" if name in self.shadowed else name)

    def value(self, x: Any) -> str:
        kind = type(x)
        if isinstance(x, Node) or x is None or kind in (bool, int, float, str, bytes):
            return repr(x)
        if isinstance(x, (dtype, memory_format, layout)):
            return repr(x)
        if x is ...:
            return "..."
        if kind is device:
            return f"torch.device({str(x)!r})"
        if kind is slice:
            return f"{self.function(slice)}({self.listed((x.start, x.stop, x.step))})"
        if isinstance(x, dict):
            return f"{{{', '.join(f'{self.value(k)}: {self.value(v)}' for k, v in x.items())}}}"
        if isinstance(x, list):
            return f"[{self.listed(x)}]"
        if kind is tuple:
            return f"({self.listed(x)}{',' * (len(x) == 1)})"
        if kind is Size:
            return f"torch.Size([{self.listed(x)}])"
        if isinstance(x, tuple):
            maker = self.bound(kind, kind.__name__) + "._make" * hasattr(x, "_make")
            return f"{maker}([{self.listed(x)}])"
        return self.function(x) if callable(x) else self.bound(x, f"_{kind.__name__.lower()}")

    def listed(self, args: Any, kwargs: dict[str, Any] | None = None) -> str:
        shown = [self.value(each) for each in args]
        for key, each in (kwargs or {}).items():
            value = self.value(each)
            shown.append(f"{key}={value}" if _is_name(key) else f"**{{{key!r}: {value}}}")
        return ", ".join(shown)

    def operand(self, x: Any) -> str:
        text = self.value(x)
        return f"({text})" if text.startswith("-") else text

    def receiver(self, x: Any) -> str:
        return f"({x!r})" if type(x) in (int, float) else self.value(x)

    def subscript(self, index: Any) -> str:
        def entry(x: Any) -> str:
            if type(x) is not slice:
                return self.value(x)
            parts = (x.start, x.stop) if x.step is None else (x.start, x.stop, x.step)
            return ":".join("" if part is None else self.value(part) for part in parts)

        is_several = type(index) is tuple and len(index) > 1
        return ", ".join(map(entry, index)) if is_several else entry(index)

    def expression(self, node: Node) -> str:
        target, args, kwargs = node.target, node.args, node.kwargs
        if node.op == "call_method":
            return f"{_attribute(self.receiver(args[0]), target)}({self.listed(args[1:], kwargs)})"
        if node.op != "call_function":
            path = self.root
            for name in target.split("."):
                path = _attribute(path, name)
            return path if node.op == "get_attr" else f"{path}({self.listed(args, kwargs)})"
        name = getattr(target, "__name__", "")
        if (name, len(args)) in _FORMS and target is getattr(operator, name):
            return _FORMS[name, len(args)].format(*map(self.operand, args))
        if target is operator.getitem and len(args) == 2:
            return f"{self.receiver(args[0])}[{self.subscript(args[1])}]"
        if target is getattr and len(args) == 2 and isinstance(args[1], str):
            return _attribute(self.receiver(args[0]), args[1])
        if node.meta.get("is_wrapped"):
            self.globals.setdefault(WRAPPED, set()).add(self.function(target))
        return f"{self.function(target)}({self.listed(args, kwargs)})"

    def signature(self, inputs: list[Node]) -> tuple[list[str], list[str]]:
        """The parameters, and the statements that give them their nodes' names."""
        parameters, renamings, used = [self.root], [], {self.root, "torch", "inf", "nan", "getattr"}
        is_starred = has_default = False
        for node in inputs:
            name = node.target.lstrip("*")
            stars = node.target.removesuffix(name)
            name = name if _is_name(name) and name not in used else node.name
            used.add(name)
            is_starred |= bool(stars)
            if not is_starred and (node.meta.get("keyword_only") or has_default > bool(node.args)):
                parameters.append("*")
                is_starred = True
            has_default |= bool(node.args)
            parameters.append(stars + name + (f"={self.value(node.args[0])}" if node.args else ""))
            if name != node.name:
                renamings.append((node.name, name))
        lines = [" = ".join(map(", ".join, zip(*renamings, strict=True)))] if renamings else []
        return parameters, lines


def _description(node: Node) -> str:
    """The dtype and shape of a node's result, if a tracer or ``ShapeProp`` has noted them."""
    for key in ("impl", "val", "tensor_meta"):
        if isinstance(getattr(known := node.meta.get(key), "dtype", None), dtype):
            return f': "{known.dtype._name}{list(known.shape)}"'  # type: ignore[union-attr]
    return ""


def generate(graph: Graph, root: str, verbose: bool) -> PythonCode:
    """Each value is dropped after its last use, so that its memory is free for the next."""
    writer = _Writer(graph, root)
    last_user = {used: node for node in graph.nodes for used in node.all_input_nodes}
    parameters, lines = writer.signature(graph.find_nodes(op="placeholder"))
    for node in graph.nodes:
        note = _description(node) if verbose else ""
        if node.op == "output":
            lines.append(f"return {writer.value(node.args[0])}")
        elif node.op != "placeholder":
            done = [used.name for used in node.all_input_nodes if last_user[used] is node]
            result = f"{node.name}{note} = " if node.users or note else ""
            drop = f";  {' = '.join(done)} = None" if done else ""
            lines.append(result + writer.expression(node) + drop)
        elif note:
            lines.append(node.name + note)
    body = "".join(f"    {line}\n" for line in lines or ["pass"])
    return PythonCode(f"def forward({', '.join(parameters)}):\n{body}", writer.globals)
