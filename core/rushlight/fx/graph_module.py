"""A module whose ``forward`` is generated from a graph."""

from __future__ import annotations

import itertools
import linecache
import textwrap
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from rushlight.graph.codegen import PythonCode
from rushlight.graph.graph import Graph, fetch
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

__all__ = ["GraphModule"]

_USER_PRESERVED_ATTRIBUTES_KEY = "_user_preserved_attributes"
_numbers = itertools.count()


def _assign_attr(value: Any, root: Module, path: str, persistent: bool = True) -> None:
    """Put a value at a dotted path, making empty modules on the way. A tensor becomes a buffer."""
    *parents, name = path.split(".")
    for parent in parents:
        if getattr(root, parent, None) is None:
            root.add_module(parent, Module())
        root = getattr(root, parent)
    if getattr(root, name, Module) is value:  # it came with a module that was put there whole
        return
    if isinstance(value, Tensor) and not isinstance(value, Parameter):
        root.register_buffer(name, value, persistent)
    else:
        setattr(root, name, value)


def _copy_attr(from_module: Module, to_module: Module, target: str) -> None:
    path, _, name = target.rpartition(".")
    owner = fetch(from_module, path) if path else from_module
    # What was no part of the state, such as a constant, does not become part of it.
    is_saved = name in owner._buffers and name not in owner._non_persistent_buffers_set
    _assign_attr(getattr(owner, name), to_module, target, is_saved)


def _function_from(code: PythonCode) -> Callable[..., Any]:
    filename, scope = f"<fx {next(_numbers)}>", dict(code.globals)
    exec(compile(code.src, filename, "exec"), scope)
    function: Callable[..., Any] = scope.pop("forward")
    # So that tracebacks and debuggers show the lines.
    linecache.cache[filename] = (len(code.src), None, code.src.splitlines(True), filename)
    weakref.finalize(function, linecache.cache.pop, filename, None)
    return function


class _CodeOnlyModule(Module):
    """A module made from another's attributes. Libraries that copy a GraphModule import it."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__()
        self.__dict__ = body


class _Generated:
    """Finds ``forward`` in the instance, as each has code of its own."""

    def __get__(self, module: GraphModule | None, owner: type) -> Any:
        return self if module is None else MethodType(module._function, module)


class GraphModule(Module):
    """Runs ``graph``, with the attributes and submodules that it names.

    They are taken from ``root``: a module, or a dict from dotted paths to values. After editing
    the graph, call ``recompile``.
    """

    forward: Any = _Generated()
    _function: Callable[..., Any]

    def __init__(
        self, root: Module | dict[str, Any], graph: Graph, class_name: str = "GraphModule"
    ) -> None:
        super().__init__()
        if not isinstance(root, (Module, dict)):
            raise TypeError(f"GraphModule: root must be a Module or a dict, got {type(root)}")
        self._class_name = class_name
        self.meta: dict[str, Any] = {}
        paths = dict.fromkeys(n.target for n in graph.nodes if n.op in ("get_attr", "call_module"))
        for path in paths:
            if any(path[:at] in paths for at, letter in enumerate(path) if letter == "."):
                continue
            if isinstance(root, Module):
                _copy_attr(root, self, path)
            elif path in root:
                _assign_attr(root[path], self, path)
            else:
                raise RuntimeError(f"GraphModule: the graph uses {path!r}, which root lacks")
        self.training = getattr(root, "training", True)
        self.graph = graph

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        self._graph, graph.owning_module = graph, self
        self.recompile()

    @property
    def code(self) -> str:
        """The source of ``forward``."""
        return self._code

    def recompile(self) -> PythonCode:
        """Generate ``forward`` again from the graph."""
        code = self._graph.python_code()
        self._code, self._function = code.src, _function_from(code)
        return code

    def add_submodule(self, target: str, m: Module) -> bool:
        """Put a module at a dotted path. False if something that is no module is in the way."""
        owner: Any = self
        for name in target.split(".")[:-1]:
            owner = getattr(owner, name, None)
            if owner is not None and not isinstance(owner, Module):
                return False
        _assign_attr(m, self, target)
        return True

    def delete_submodule(self, target: str) -> bool:
        """Remove the module at a dotted path. False if there is none."""
        try:
            self.get_submodule(target)
        except AttributeError:
            return False
        path, _, name = target.rpartition(".")
        delattr(self.get_submodule(path), name)
        return True

    def delete_all_unused_submodules(self) -> None:
        """Remove the modules that the graph neither reaches nor reaches through."""
        used = [f"{n.target}." for n in self._graph.nodes if n.op in ("get_attr", "call_module")]
        for path, _ in list(self.named_modules(remove_duplicate=False))[1:]:
            if not any(each.startswith(f"{path}.") or f"{path}.".startswith(each) for each in used):
                self.delete_submodule(path)

    def print_readable(self, print_output: bool = True) -> str:
        """The module as a class, with the dtype and shape of each value where they are known."""
        parts = [self._graph.python_code(verbose=True).src]
        parts += [m.print_readable(False) for m in self.children() if isinstance(m, GraphModule)]
        body = textwrap.indent("\n".join(parts), "    ")
        text = f"class {self._class_name}(torch.nn.Module):\n{body}"
        if print_output:
            print(text)
        return text

    def _get_name(self) -> str:
        return self._class_name

    def __str__(self) -> str:
        return f"{self!r}\n\n{self._code}"

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_function"], state["_code"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._graph.owning_module is None:  # a shallow copy shares the graph
            self._graph.owning_module = self
        self.recompile()
