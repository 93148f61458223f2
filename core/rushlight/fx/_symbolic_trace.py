"""Capturing a function or a module by calling it with proxies."""

from __future__ import annotations

import builtins
import functools
import inspect
import math
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from rushlight.fx._intercepting import intercepting
from rushlight.fx.graph_module import GraphModule
from rushlight.fx.proxy import Proxy, TraceError, TracerBase, proxies_in
from rushlight.graph.codegen import WRAPPED
from rushlight.graph.graph import Graph
from rushlight.graph.node import leaves_of
from rushlight.nn.modules.container import Sequential
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor

#: In ``concrete_args``, marks a part of a tuple, list or dict that is to be traced after all.
PH: Any = type("PH", (), {"__repr__": lambda self: "PH"})()

_STARS: dict[Any, str] = {
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.VAR_KEYWORD: "**",
}
_SUBSCRIPTS: dict[str, Any] = {"__getitem__": operator.getitem, "__setitem__": operator.setitem}
#: What ``wrap`` has marked: a module's globals, by their id, and a name.
_wrapped: dict[tuple[int, str], dict[str, Any]] = {}
#: A trace replaces members of Module and globals of other modules, so one runs at a time.
_lock = threading.RLock()


class _Current(threading.local):
    tracer: Tracer | None = None


_current = _Current()


def is_fx_tracing() -> bool:
    return _current.tracer is not None


is_fx_symbolic_tracing = is_fx_tracing


def wrap(fn_or_name: Any) -> Any:
    """Have the calling module's calls of a function recorded whole, and not traced through.

    Call it at the top level of the module, with the function or its name, or use it as a decorator.
    """
    name = fn_or_name if isinstance(fn_or_name, str) else getattr(fn_or_name, "__name__", None)
    if name is None:
        raise RuntimeError(f"wrap: expected a function or its name, got {fn_or_name!r}")
    caller = sys._getframe(1)
    if caller.f_code.co_name != "<module>":
        raise NotImplementedError("wrap must be called at the top level of a module")
    _wrapped[id(caller.f_globals), name] = caller.f_globals
    return fn_or_name


def _as_leaf(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def record(*args: Any, **kwargs: Any) -> Any:
        if found := proxies_in((args, kwargs)):
            result = found[0].tracer.create_proxy("call_function", function, args, kwargs)
            result.node.meta["is_wrapped"] = True
            return result
        return function(*args, **kwargs)

    return record


def _call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    run = functools.partial(Module._wrapped_call_impl, module)
    if (tracer := _current.tracer) is None:
        return run(*args, **kwargs)
    tracer._wrap_functions_in(getattr(module.forward, "__globals__", {}))
    return tracer.call_module(module, run, args, kwargs)


def _attribute(module: Module, name: str) -> Any:
    try:
        value = object.__getattribute__(module, name)
    except AttributeError:
        value = module.__getattr__(name)
    if isinstance(value, Tensor) and (tracer := _current.tracer) is not None:
        return tracer.getattr(name, value, tracer._attribute_proxies)
    return value


def _tensor_method(
    name: str, member: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A real tensor's method is recorded if it is given a proxy."""
    if not (found := proxies_in((args, kwargs))):
        return member(*args, **kwargs)
    if name in _SUBSCRIPTS:
        return found[0].tracer.create_proxy("call_function", _SUBSCRIPTS[name], args, kwargs)
    if name.endswith("__"):
        return NotImplemented  # the proxy's reflected operator is next
    return found[0].tracer.create_proxy("call_method", name, args, kwargs)


def _assert_concrete(value: Any, fixed: Any, name: str) -> None:
    if value is not fixed and (isinstance(value, Tensor) or value != fixed):
        raise AssertionError(f"{name} was fixed to {fixed!r} by concrete_args, but is {value!r}")


class Tracer(TracerBase):
    """``trace`` gives the graph of a function or a module.

    The functions of ``autowrap_modules``, and ``autowrap_functions``, are recorded whole. With
    ``param_shapes_constant``, the shapes of parameters are numbers that a program may branch on.
    """

    def __init__(
        self,
        autowrap_modules: Iterable[ModuleType] = (math,),
        autowrap_functions: Iterable[Callable[..., Any]] = (),
        param_shapes_constant: bool = False,
    ) -> None:
        self._autowrap_modules = list(autowrap_modules)
        members = [pair for module in self._autowrap_modules for pair in vars(module).items()]
        public = [value for name, value in members if name[0] != "_" and inspect.isroutine(value)]
        self._autowrap_ids = {id(each) for each in (*public, *autowrap_functions)}
        self.param_shapes_constant = param_shapes_constant

    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        """Whether a call of ``m`` is one node. So it is for the layers of ``nn``."""
        is_ours = type(m).__module__.startswith(("rushlight.nn.", "rushlight.ao.nn."))
        return is_ours and not isinstance(m, Sequential)

    def path_of_module(self, mod: Module) -> str:
        if id(mod) not in self._paths:
            raise NameError(
                f"a {type(mod).__name__} is called, but is not installed as a submodule of what "
                "is being traced; assign it to an attribute in __init__"
            )
        return self._paths[id(mod)]

    def call_module(
        self, m: Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Record the call of a leaf, or trace through ``forward``."""
        path = self.path_of_module(m)
        self.module_stack[path] = path, type(m)
        try:
            if self.is_leaf_module(m, path):
                return self.create_proxy("call_module", path, args, kwargs)
            return forward(*args, **kwargs)
        finally:
            self.module_stack.pop(path, None)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Proxy]) -> Any:
        """What the program gets when it reads a module's tensor: for a parameter, a proxy."""
        path = self._paths.get(id(attr_val))
        if path is None or not (isinstance(attr_val, Parameter) or self.proxy_buffer_attributes):
            return attr_val
        if path not in parameter_proxy_cache:
            proxy = parameter_proxy_cache[path] = self.create_proxy("get_attr", path, (), {})
            if self.param_shapes_constant:
                names = "shape", "ndim", "size", "dim", "numel", "nelement"
                vars(proxy).update({name: getattr(attr_val, name) for name in names})
        return parameter_proxy_cache[path]

    def create_node(self, *args: Any, **kwargs: Any) -> Any:
        node = super().create_node(*args, **kwargs)
        if stack := vars(self).get("module_stack"):
            node.meta["nn_module_stack"] = dict(stack)
        return node

    def create_arg(self, a: Any) -> Any:
        """A tensor or a module is fetched from the root. A tensor that it lacks is put there."""
        if not isinstance(a, (Tensor, Module)):
            return super().create_arg(a)
        if id(a) not in self._paths:
            if isinstance(a, (Module, Parameter)):
                raise NameError(f"a {type(a).__name__} is used that the traced module does not own")
            self._paths[id(a)] = name = unused_name(self.root, "_tensor_constant")
            setattr(self.root, name, a)
        return self.create_node("get_attr", self._paths[id(a)], (), {})

    def _replace(self, scope: dict[str, Any], name: str) -> None:
        original = scope.get(name, vars(builtins).get(name))
        if not callable(original) or (id(scope), name) in self._replaced:
            return
        self._replaced.add((id(scope), name))
        if name in scope:
            self._undo.callback(scope.__setitem__, name, original)
        else:
            self._undo.callback(scope.pop, name)
        scope[name] = _as_leaf(original)

    def _wrap_functions_in(self, scope: dict[str, Any]) -> None:
        names = [name for name, value in list(scope.items()) if id(value) in self._autowrap_ids]
        for name in (*names, *scope.get(WRAPPED, ())):
            self._replace(scope, name)

    @contextmanager
    def _watching(self, function: Callable[..., Any]) -> Iterator[None]:
        with _lock, ExitStack() as self._undo, intercepting(_tensor_method):
            self._replaced: set[tuple[int, str]] = set()
            if _current.tracer is None:
                for name, member in (("__call__", _call), ("__getattribute__", _attribute)):
                    if name in vars(Module):
                        self._undo.callback(setattr, Module, name, vars(Module)[name])
                    else:
                        self._undo.callback(delattr, Module, name)
                    setattr(Module, name, member)
            self._undo.callback(setattr, _current, "tracer", _current.tracer)
            _current.tracer = self
            for (_, name), scope in list(_wrapped.items()):
                self._replace(scope, name)
            for scope in (*map(vars, self._autowrap_modules), getattr(function, "__globals__", {})):
                self._wrap_functions_in(scope)
            yield

    def _fixed(self, proxy: Any, value: Any, name: str) -> Any:
        """A value of ``concrete_args``, with a check that later calls give the same."""
        if value is PH:
            return proxy
        leaves = leaves_of(value)
        if isinstance(value, dict) and any(leaf is PH for leaf in leaves):
            return {k: self._fixed(proxy[k], v, f"{name}[{k!r}]") for k, v in value.items()}
        if any(leaf is PH for leaf in leaves):
            items = [self._fixed(proxy[i], v, f"{name}[{i}]") for i, v in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        if all(isinstance(leaf, (int, float, str, type(None))) for leaf in leaves):
            _as_leaf(_assert_concrete)(proxy, value, name)
        return value

    def _inputs(self, function: Callable[..., Any], concrete: Any) -> inspect.BoundArguments:
        signature = inspect.signature(function)
        if not isinstance(concrete, dict):
            concrete = dict(zip(signature.parameters, concrete, strict=True))
        if unknown := concrete.keys() - signature.parameters.keys():
            raise TypeError(f"concrete_args names what is not a parameter: {sorted(unknown)}")
        given: dict[str, Any] = {}
        for name, each in signature.parameters.items():
            stars = _STARS.get(each.kind, "")
            hint = None if each.annotation is each.empty else each.annotation
            given[name] = self.create_proxy("placeholder", stars + name, (), {}, type_expr=hint)
            if each.default is not each.empty:
                given[name].node.args = (each.default,)
            if each.kind is each.KEYWORD_ONLY:
                given[name].node.meta["keyword_only"] = True
        for name, value in concrete.items():
            given[name] = self._fixed(given[name], value, name)
        return inspect.BoundArguments(signature, given)

    def _begin(self, root: Module) -> None:
        self.root, self.graph = root, Graph(tracer_cls=type(self))
        self.module_stack: dict[str, tuple[str, type]] = {}
        self._attribute_proxies: dict[str, Proxy] = {}
        self._paths = _paths_in(root)

    def trace(self, root: Module | Callable[..., Any], concrete_args: Any = None) -> Graph:
        """The graph of ``root``, whose arguments in ``concrete_args`` have the values there."""
        if not callable(root):
            raise TypeError(f"trace: expected a function or a module, got {type(root).__name__}")
        self._begin(root if isinstance(root, Module) else Module())
        function = root.forward if isinstance(root, Module) else root
        bound = self._inputs(function, concrete_args or {})
        function, args, kwargs = _spread(function, bound)
        with self._watching(function):
            result = function(*args, **kwargs)
        self.create_node("output", "output", (self.create_arg(result),), {})
        return self.graph


def _spread(
    function: Callable[..., Any], bound: inspect.BoundArguments
) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The call to make. A proxy cannot be spread, so ``*args`` becomes a plain parameter."""
    starred = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    parameters = bound.signature.parameters.values()
    gathering = [p.name for p in parameters if p.kind in _STARS]
    if not any(isinstance(bound.arguments[name], Proxy) for name in gathering):
        return function, bound.args, bound.kwargs
    plain = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(plain) or plain is not getattr(function, "__func__", function):
        raise TraceError(f"give concrete_args for {gathering}, which a wrapped function gathers")
    code = plain.__code__
    count = code.co_argcount + code.co_kwonlyargcount + len(gathering)
    code = code.replace(co_argcount=count, co_kwonlyargcount=0, co_flags=code.co_flags & ~starred)
    copy = type(plain)(code, plain.__globals__, closure=plain.__closure__)
    owner = [function.__self__] if inspect.ismethod(function) else []
    names = code.co_varnames[len(owner) : count]
    return copy, (*owner, *[bound.arguments[name] for name in names]), {}


def _paths_in(root: Module) -> dict[int, str]:
    """The first dotted path to each module and tensor, by its id."""
    named: list[tuple[str, Any]] = [*root.named_modules()]
    loose = [
        (f"{path}.{name}".lstrip("."), value)
        for path, module in named
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    ]
    named += [*root.named_parameters(), *root.named_buffers(), *loose]
    return {id(member): path for path, member in reversed(named)}


def unused_name(module: Module, stem: str) -> str:
    number = 0
    while hasattr(module, f"{stem}{number}"):
        number += 1
    return f"{stem}{number}"


def symbolic_trace(root: Module | Callable[..., Any], concrete_args: Any = None) -> GraphModule:
    """A module that does what ``root`` did when it was called with proxies.

    That freezes Python's state: globals, attributes such as ``training``, and the branches taken.
    """
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    return GraphModule(tracer.root, graph, getattr(root, "__name__", type(root).__name__))
