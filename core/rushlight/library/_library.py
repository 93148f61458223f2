"""Declaring operators from schemas, and registering their kernels by dispatch key."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

from rushlight.dispatch import backend
from rushlight.dispatch.keys import AUTOGRAD, Planner
from rushlight.dispatch.operator import Operator, find, forget_plans, operators
from rushlight.dispatch.plugins import entry_points
from rushlight.dispatch.schema import Schema
from rushlight.library._kernels import (
    AutogradByDevice,
    Function,
    ListOperator,
    autograd_kernel,
    calling,
    default_autograd,
    device_kernel,
)
from rushlight.ops import _namespaces
from rushlight.tensors.devices import device
from rushlight.tensors.runtime import device_types as loaded_devices

_RESERVED = ("aten", "prims")
_ABSENT = object()
_defined: dict[str, Library] = {}
#: Fake kernels that came before their operators, by qualified name.
_early_fakes: dict[str, Function] = {}


def resolve(op: Any) -> Operator:
    """The operator meant by a name, a packet of one overload, a custom operator, or itself."""
    if isinstance(op, str):
        return find(op)
    if isinstance(op, _namespaces.Packet):
        return op.default
    found = getattr(op, "_operator", op)
    if not isinstance(found, Operator):
        raise TypeError(f"expected an operator or a name such as 'mylib::sin', got {op!r}")
    return found


def _device_type(key: str, prefix: str = "") -> str:
    """PyTorch capitalises its devices' keys. Any other name is a plugin's, as it is spelled."""
    known = {
        *loaded_devices,
        *[point.name for point in entry_points()],
        "cpu",
        "cuda",
        "meta",
    }
    for name in (key.removeprefix(prefix), key.removeprefix(prefix).lower()):
        if name in known:
            return name
    raise ValueError(
        f"{key!r} is not a dispatch key: use Autograd, CompositeImplicitAutograd, "
        "CompositeExplicitAutograd, or a device with or without Autograd before it; "
        f"the devices are {', '.join(sorted(known))}"
    )


class Library:
    """A set of definitions and kernels in one namespace.

    ``kind`` is "DEF" for the one library that owns a namespace, "FRAGMENT" to define more operators
    in it, or "IMPL" for kernels alone. Fallbacks go in the namespace "_".
    """

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"Library: kind must be 'DEF', 'FRAGMENT' or 'IMPL', got {kind!r}")
        if not ns.isidentifier() or (kind != "IMPL" and ns in _RESERVED):
            raise ValueError(f"Library: operators cannot be defined in the namespace {ns!r}")
        if kind == "DEF" and _defined.setdefault(ns, self) is not self:
            raise RuntimeError(f"Library: {ns!r} has a 'DEF' library already; use 'FRAGMENT'")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: list[Callable[[], object]] = []

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"

    def define(self, schema: str) -> str:
        """Declare one such as ``"scale(Tensor x, float by=2) -> Tensor"``, and name it."""
        if self.kind == "IMPL":
            raise RuntimeError("define: an 'IMPL' library cannot define operators")
        parsed = Schema(f"{self.ns}::{schema.strip().removeprefix(self.ns + '::')}")
        parsed.validate()
        op = (ListOperator if any(each.is_list for each in parsed.returns) else Operator)(parsed)
        op.kernels[AUTOGRAD] = default_autograd
        self._undo += [lambda: _namespaces.refresh(op), lambda: operators.pop(op.qualified_name)]
        _namespaces.refresh(op)
        if op.qualified_name in _early_fakes:
            register_fake(op, _early_fakes.pop(op.qualified_name), lib=self)
        return op.qualified_name.partition(".")[2]

    def impl(
        self, op_name: Any, fn: Function, dispatch_key: str = "", *, allow_override: bool = False
    ) -> None:
        """Register ``fn``, which takes the operator's arguments and returns its results.

        The key is a device, "CompositeExplicitAutograd" for all devices, "Autograd", or
        "CompositeImplicitAutograd", the default, for a function to be differentiated through.
        A key such as "AutogradCPU" takes the place of "Autograd" on that device.
        """
        if not callable(fn):
            raise TypeError(f"impl: expected a function, got {type(fn).__name__}")
        op = resolve(
            f"{self.ns}::{op_name.rpartition('::')[2]}" if isinstance(op_name, str) else op_name
        )
        key = dispatch_key or self.dispatch_key or "CompositeImplicitAutograd"
        if key == "CompositeImplicitAutograd":
            self._put(op, vars(op), "decomposition", calling(op, fn), allow_override)
        elif key.startswith("Autograd"):
            name = backend.ANY_DEVICE if key == "Autograd" else _device_type(key, "Autograd")
            self._put_autograd(op, name, lambda op, keys, args: calling(op, fn), allow_override)
        else:
            name = backend.ANY_DEVICE if key == "CompositeExplicitAutograd" else _device_type(key)
            self._put(op, op.library_kernels, name, device_kernel(fn), allow_override)

    def fallback(self, fn: Function, dispatch_key: str = "") -> None:
        """Register ``fn(op, *args, **kwargs)`` for whatever a device has no other way to run."""
        if self.ns != "_":
            raise RuntimeError(
                f"fallback: it needs Library('_', 'IMPL'), not the namespace {self.ns!r}"
            )
        name = _device_type(dispatch_key or self.dispatch_key)
        self._put("the fallback", backend.library_fallbacks, name, device_kernel(fn, True), False)

    def _put_autograd(self, op: Operator, name: str, planner: Planner, override: bool) -> None:
        chooser = op.kernels.get(AUTOGRAD, AUTOGRAD.planner)
        if not isinstance(chooser, AutogradByDevice):
            chooser = op.kernels[AUTOGRAD] = AutogradByDevice(chooser)
        self._put(f"the Autograd key of {op}", chooser.planners, name, planner, override)

    def _put(
        self, owner: object, table: MutableMapping[Any, Any], key: Any, value: Any, override: bool
    ) -> None:
        old = table.get(key, _ABSENT)
        if old not in (_ABSENT, None) and not override:
            raise RuntimeError(f"{owner} has a kernel for {key} already; pass allow_override=True")
        table[key] = value
        self._undo.append(lambda: table.pop(key) if old is _ABSENT else table.update({key: old}))
        forget_plans()

    def _destroy(self) -> None:
        """Take back all that this library registered."""
        while self._undo:
            self._undo.pop()()
        if _defined.get(self.ns) is self:
            del _defined[self.ns]
        forget_plans()


def _library_for(name: str, lib: Library | None, kind: str) -> Library:
    namespace, separator, _ = name.partition("::")
    if not separator:
        raise ValueError(f"expected a name with its namespace, such as 'mylib::sin', got {name!r}")
    return lib or Library(namespace, kind)


def _now_or_later(register: Callable[[Function], None], func: Function | None) -> Any:
    """Register a function that is given, or else act as a decorator."""

    def decorate(function: Function) -> Function:
        register(function)
        return function

    return decorate if func is None else decorate(func)


def define(qualname: str, schema: str, *, lib: Library | None = None) -> None:
    """Declare ``"mylib::name"`` with a schema such as ``"(Tensor x) -> Tensor"``."""
    _library_for(qualname, lib, "FRAGMENT").define(qualname + schema)


def register_kernel(
    op: Any,
    device_types: str | Iterable[str] | None,
    func: Function | None = None,
    /,
    *,
    lib: Library | None = None,
) -> Any:
    """Register an operator's kernel for some device types, or with None for all of them."""
    found = resolve(op)
    if device_types is None:
        names = [backend.ANY_DEVICE]
    else:
        listed = [device_types] if isinstance(device_types, str) else device_types
        names = [device(name).type for name in listed]

    def register(function: Function) -> None:
        for name in names:
            (lib or _PERMANENT)._put(
                found, found.library_kernels, name, device_kernel(function, disjoint=True), True
            )

    return _now_or_later(register, func)


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """``register_kernel``, with "default" for all devices; or ``impl(library, name, key)``."""
    if isinstance(qualname, Library):
        return _now_or_later(functools.partial(qualname.impl, types, dispatch_key=func or ""), None)
    if isinstance(types, str) and types != types.lower():
        library = _library_for(qualname, lib, "IMPL")
        return _now_or_later(functools.partial(library.impl, qualname, dispatch_key=types), func)
    return register_kernel(qualname, None if types == "default" else types, func, lib=lib)


def register_fake(op: Any, func: Function | None = None, /, *, lib: Library | None = None) -> Any:
    """Register the function that makes results of the right shapes from tensors with no data.

    In a namespace with no operators, such as that of a C++ extension that could not be loaded, it
    waits for its operator to be defined.
    """
    if isinstance(op, str) and "::" in op:
        namespace, name = op.partition("::")[0], op.replace("::", ".").removesuffix(".default")
        if all(each.namespace != namespace for each in operators.values()):
            if lib is not None:
                lib._undo.append(lambda: _early_fakes.pop(name, None))
            return _now_or_later(functools.partial(_early_fakes.__setitem__, name), func)
    found = resolve(op)

    def register(function: Function) -> None:
        (lib or _PERMANENT)._put(
            found, found.library_kernels, backend.FAKE, device_kernel(function), True
        )

    return _now_or_later(register, func)


def register_autograd(
    op: Any,
    backward: Function,
    /,
    *,
    setup_context: Function | None = None,
    lib: Library | None = None,
) -> None:
    """Give an operator ``backward(ctx, *grads)``, which returns a gradient for each argument.

    ``setup_context(ctx, inputs, output)`` runs after the forward, to save what that needs. It also
    gets ``keyword_only_inputs`` if the schema has any.
    """
    found = resolve(op)
    if found.schema.written or found.schema.returns_view:
        raise RuntimeError(
            f"register_autograd: {found.qualified_name} writes to or aliases an input"
        )
    if any(each.keyword_only and each.type == "Tensor" for each in found.schema.arguments):
        raise NotImplementedError(
            f"register_autograd: {found.qualified_name} has a keyword-only tensor"
        )
    (lib or _PERMANENT)._put_autograd(
        found, backend.ANY_DEVICE, autograd_kernel(backward, setup_context), True
    )


def register_vmap(op: Any, func: Function | None = None, /, *, lib: Library | None = None) -> Any:
    """Give an operator a rule for ``vmap``, in place of a loop over the samples.

    ``func(info, in_dims, *args, **kwargs)`` gets whole batches, and for each positional argument
    the dimension of its samples or None. It returns the output and the same for that.
    """
    found = resolve(op)
    if any(each.keyword_only and each.type == "Tensor" for each in found.schema.arguments):
        raise NotImplementedError(
            f"register_vmap: {found.qualified_name} has a keyword-only tensor"
        )
    return _now_or_later(
        lambda rule: (lib or _PERMANENT)._put(found, vars(found), "vmap", rule, True), func
    )


_PERMANENT = Library("_", "IMPL")
