"""Subclasses of Tensor: making their instances, and keeping their type through operators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from rushlight.autograd._node import detached
from rushlight.dispatch import modes, overrides
from rushlight.dispatch.keys import PYTHON, TORCH_FUNCTION
from rushlight.ops import views
from rushlight.ops._forms import LazyMethod
from rushlight.tensors import devices, dtypes
from rushlight.tensors.impl import TensorImpl
from rushlight.tensors.runtime import device_types, resolve
from rushlight.tensors.strides import dense_strides
from rushlight.tensors.tensor import Tensor, assemble, extend, method

# The core calls these on any tensor to read its description, so they are never taken over.
_NOT_INTERCEPTED = frozenset(
    name
    for name, value in vars(Tensor).items()
    if getattr(value, "__module__", None) == assemble.__module__
) | {"as_subclass", "__reduce_ex__", "__copy__", "__deepcopy__", "__array_wrap__"}
_NOT_INTERCEPTED |= {"__iter__"}  # it calls unbind, whose results can be given the class


def _subclass(name: str, cls: Any) -> type[Tensor]:
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"{name}: expected a subclass of Tensor, got {cls!r}")
    return cls._settled_class or cls


def recast(tensor: Tensor, cls: type[Tensor]) -> Tensor:
    """What takes the place of a new tensor, with its history, as an instance of ``cls``."""
    storage = tensor._storage  # first, since a deferred tensor gets its history only now
    result = assemble(tensor._impl, storage, tensor._offset, tensor._counter, cls)
    result._edge, result._view = tensor._edge, tensor._view
    return result


@method
def as_subclass(self: Tensor, cls: type[Tensor]) -> Tensor:
    """A view of this tensor, with its history, as an instance of ``cls``."""
    cls = _subclass("as_subclass", cls)
    with overrides.suspended():
        view = views.alias(self)
    return recast(view, cls)


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    """A leaf of class ``cls`` over the memory of ``data``."""
    cls = _subclass("_make_subclass", cls)
    leaf = detached(data)
    with overrides.suspended():
        made = assemble(leaf._impl, leaf._storage, leaf._offset, leaf._counter, cls)
        return made.requires_grad_(require_grad)


class _NoStorage:
    def __getattr__(self, name: str) -> NoReturn:
        error = AttributeError if name.startswith("__") else RuntimeError
        raise error("a wrapper subclass has no memory: its __torch_dispatch__ must unwrap it")


def _make_wrapper_subclass(
    cls: type[Tensor],
    size: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
    storage_offset: int | None = None,
    *,
    dtype: dtypes.dtype | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """An instance with a description and no memory, for a class with ``__torch_dispatch__``."""
    cls = _subclass("_make_wrapper_subclass", cls)
    if not modes.overrides_dispatch(cls):
        raise TypeError(f"_make_wrapper_subclass: {cls.__name__} must define __torch_dispatch__")
    shape, where = tuple(size), resolve(devices.device(device or devices.CPU))
    steps = dense_strides(shape) if strides is None else tuple(strides)
    impl = TensorImpl.of(
        shape, steps, dtype or dtypes.get_default_dtype(), where, device_types[where.type].keys
    )
    made = assemble(impl, _NoStorage(), storage_offset or 0, kind=cls)
    if layout not in (None, made.layout):
        raise NotImplementedError(
            f"_make_wrapper_subclass: the only layout is strided, got {layout}"
        )
    with overrides.suspended():
        return made.requires_grad_(requires_grad)


def _as_class(value: Any, cls: type[Tensor]) -> Any:
    if isinstance(value, Tensor):
        return value if isinstance(value, cls) else as_subclass(value, cls)
    if isinstance(value, (tuple, list)):
        return type(value)([_as_class(item, cls) for item in value])
    return value


def _keep_class(
    cls: type[Tensor], func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
) -> Any:
    """Run the function as for plain tensors, and give the results this class."""
    if not all(issubclass(cls, kind) for kind in types):
        return NotImplemented
    with overrides.suspended():
        return _as_class(func(*args, **(kwargs or {})), cls)


def _intercepting(name: str) -> Callable[..., Any]:
    original = getattr(Tensor, name)

    @functools.wraps(original)
    def intercept(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        if overrides.has_torch_function(given):
            return overrides.handle_torch_function(original, given, *args, **kwargs)
        return original(*args, **kwargs)

    return intercept


def _prepare_subclass(cls: type[Tensor]) -> None:
    """Give a new subclass the keys that its protocols need, and intercept its methods."""
    keys = set()
    function = inspect.getattr_static(cls, "__torch_function__")
    if modes.overrides_dispatch(cls):
        keys.add(PYTHON)
        if function is vars(Tensor)["__torch_function__"]:  # its handler picks the results' class
            cls.__torch_function__ = function = overrides.disabled  # type: ignore[attr-defined]
    if function is overrides.disabled:
        overrides.ORDINARY.add(cls)
    else:
        keys.add(TORCH_FUNCTION)
        for name, member in list(vars(Tensor).items()):
            is_method = isinstance(member, LazyMethod) or inspect.isfunction(member)
            is_public = name[0] != "_" or name.endswith("__")
            inherited = inspect.getattr_static(cls, name) is member
            if is_method and is_public and inherited and name not in _NOT_INTERCEPTED:
                LazyMethod(name, functools.partial(_intercepting, name), cls)
    cls._class_keys = frozenset(keys)


extend("_make_subclass", staticmethod(_make_subclass))
extend("_make_wrapper_subclass", staticmethod(_make_wrapper_subclass))
extend("__torch_function__", classmethod(_keep_class))
extend("__torch_dispatch__", staticmethod(modes.default))
extend("__init_subclass__", classmethod(_prepare_subclass))
