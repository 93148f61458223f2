"""Calling a module: the hooks around its forward and its backward, its own and the global ones."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import rushlight
from rushlight.autograd._hooks import RemovableHandle, Table, register
from rushlight.tensors.tensor import Tensor
from rushlight.utils.hooks import BackwardHook

Hook = Callable[..., Any]
#: The ids of the hooks that were registered with some option.
Flags = OrderedDict[int, bool]

_global_forward_pre_hooks: Table = OrderedDict()
_global_forward_hooks: Table = OrderedDict()
_global_forward_hooks_with_kwargs: Flags = OrderedDict()
_global_forward_hooks_always_called: Flags = OrderedDict()
_global_backward_pre_hooks: Table = OrderedDict()
_global_backward_hooks: Table = OrderedDict()
_global_is_full_backward_hook: bool | None = None


def _has_any_global_hook() -> bool:
    forward = _global_forward_pre_hooks or _global_forward_hooks
    return bool(forward or _global_backward_pre_hooks or _global_backward_hooks)


def _add(
    name: str, table: Table, hook: Hook, prepend: bool, *options: tuple[Flags, bool]
) -> RemovableHandle:
    chosen = [flags for flags, is_set in options if is_set]
    handle = register(name, table, hook, chosen)
    for flags in chosen:
        flags[handle.id] = True
    table.move_to_end(handle.id, last=not prepend)
    return handle


def _one_kind(table: Table, was_full: bool | None, is_full: bool) -> bool:
    if table and was_full is not is_full:
        raise RuntimeError("full backward hooks and the older kind cannot be used together")
    return is_full


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """``register_forward_pre_hook`` for every module. Global hooks run before a module's own."""
    return register("register_module_forward_pre_hook", _global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """``register_forward_hook`` for every module."""
    options = [
        (_global_forward_hooks_with_kwargs, with_kwargs),
        (_global_forward_hooks_always_called, always_call),
    ]
    return _add("register_module_forward_hook", _global_forward_hooks, hook, False, *options)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """``register_full_backward_pre_hook`` for every module."""
    return register("register_module_full_backward_pre_hook", _global_backward_pre_hooks, hook)


def _add_global_backward_hook(name: str, hook: Hook, is_full: bool) -> RemovableHandle:
    global _global_is_full_backward_hook
    was_full = _global_is_full_backward_hook
    _global_is_full_backward_hook = _one_kind(_global_backward_hooks, was_full, is_full)
    return register(name, _global_backward_hooks, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """``register_full_backward_hook`` for every module."""
    return _add_global_backward_hook("register_module_full_backward_hook", hook, True)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """``register_backward_hook`` for every module."""
    return _add_global_backward_hook("register_module_backward_hook", hook, False)


class _WrappedHook:
    """A hook that is given a module before its other arguments, without keeping it alive."""

    __module__ = "rushlight.nn.modules.module"  # pickles name it

    def __init__(self, hook: Hook, module: object = None) -> None:
        functools.update_wrapper(self, hook, updated=())
        self.hook, self.with_module = hook, module is not None
        if module is not None:
            self.module = weakref.ref(module)

    def _owner(self) -> list[object]:
        if not self.with_module:
            return []
        if (module := self.module()) is None:
            raise RuntimeError("the module that this hook was registered on no longer exists")
        return [module]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.hook(*self._owner(), *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        state = {"hook": self.hook, "with_module": self.with_module}
        return state | {"module": self._owner()[0]} if self.with_module else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        _WrappedHook.__init__(self, state["hook"], state.get("module"))


class Calling:
    """The part of Module that calls ``forward``."""

    forward: Callable[..., Any]
    _forward_pre_hooks: Table
    _forward_pre_hooks_with_kwargs: Flags
    _forward_hooks: Table
    _forward_hooks_with_kwargs: Flags
    _forward_hooks_always_called: Flags
    _backward_pre_hooks: Table
    _backward_hooks: Table
    _is_full_backward_hook: bool | None
    _compiled_call_impl: Callable[..., Any] | None = None

    def _wrapped_call_impl(self, /, *args: Any, **kwargs: Any) -> Tensor | Any:
        # Every layer comes through here, so a plain call goes straight to forward. Libraries write
        # to the tables and replace _call_impl, which no single flag could keep track of.
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or _global_backward_hooks
            or _global_backward_pre_hooks
            or self._compiled_call_impl is not None
            or type(self)._call_impl is not _OWN_CALL
            or "_call_impl" in self.__dict__
        ):
            compiled = self._compiled_call_impl
            return (self._call_impl if compiled is None else compiled)(*args, **kwargs)
        return self.forward(*args, **kwargs)

    __call__ = _wrapped_call_impl

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        return _Call(self, args, kwargs).run()

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Have calls of this module go through ``rushlight.compile`` with these options."""
        self._compiled_call_impl = rushlight.compile(self._call_impl, *args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, args)`` before ``forward``. It may return new arguments.

        ``with_kwargs``, it is ``hook(module, args, kwargs)``, and may return ``(args, kwargs)``.
        """
        option = self._forward_pre_hooks_with_kwargs, with_kwargs
        return _add("register_forward_pre_hook", self._forward_pre_hooks, hook, prepend, option)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call ``hook(module, args, output)`` after ``forward``. It may return a new output.

        ``with_kwargs``, those follow ``args``. With ``always_call``, it runs after an error too.
        """
        options = [
            (self._forward_hooks_with_kwargs, with_kwargs),
            (self._forward_hooks_always_called, always_call),
        ]
        return _add("register_forward_hook", self._forward_hooks, hook, prepend, *options)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(module, grad_output)`` before the backward. It may return a tuple to use."""
        return _add("register_full_backward_pre_hook", self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(module, grad_input, grad_output)`` after the backward.

        ``grad_input`` has an item for each positional argument, and the hook may return a new one.
        """
        hooks = self._backward_hooks
        self._is_full_backward_hook = _one_kind(hooks, self._is_full_backward_hook, True)
        return _add("register_full_backward_hook", hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older kind of backward hook, which sees the gradients of the last operator only."""
        hooks = self._backward_hooks
        self._is_full_backward_hook = _one_kind(hooks, self._is_full_backward_hook, False)
        return register("register_backward_hook", hooks, hook)

    def _get_backward_pre_hooks(self) -> list[Hook]:
        return [*_global_backward_pre_hooks.values(), *self._backward_pre_hooks.values()]

    def _get_backward_hooks(self) -> tuple[list[Hook], list[Hook]]:
        """The full hooks, and those of the older kind."""
        full: list[Hook] = []
        older: list[Hook] = []
        (full if _global_is_full_backward_hook else older).extend(_global_backward_hooks.values())
        (full if self._is_full_backward_hook else older).extend(self._backward_hooks.values())
        return full, older


_OWN_CALL = Calling._call_impl


class _ForwardHook(NamedTuple):
    hook: Hook
    with_kwargs: bool
    always_call: bool


class _Call:
    """One call with hooks: its arguments and its result, as the hooks so far have left them."""

    def __init__(self, module: Calling, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.module, self.args, self.kwargs = module, args, kwargs
        self.result: Any = None

    def run(self) -> Any:
        module = self.module
        forward, (full, older) = module.forward, module._get_backward_hooks()
        before = module._get_backward_pre_hooks()
        backward = BackwardHook(module, full, before) if full or before else None
        pending = _forward_hooks(module)
        try:
            self.run_pre_hooks()
            if backward:
                self.args = backward.setup_input_hook(self.args)
            self.result = forward(*self.args, **self.kwargs)
            for entry in pending:
                self.run_forward_hook(entry)
        except Exception:
            self.clean_up(pending)
            raise
        if backward:
            if not isinstance(self.result, (Tensor, tuple)):
                warnings.warn(
                    f"the backward hooks of {type(module).__name__} will not run: they need a "
                    f"tensor or a tuple from forward, which gave a {type(self.result).__name__}",
                    stacklevel=4,
                )
            self.result = backward.setup_output_hook(self.result)
        if older:
            self.hook_last_node(older)
        return self.result

    def run_pre_hooks(self) -> None:
        module = self.module
        hooks = [(hook, False) for hook in _global_forward_pre_hooks.values()]
        flags = module._forward_pre_hooks_with_kwargs
        hooks += [(hook, key in flags) for key, hook in module._forward_pre_hooks.items()]
        for hook, with_kwargs in hooks:
            new = hook(module, self.args, self.kwargs) if with_kwargs else hook(module, self.args)
            if new is None:
                continue
            if not with_kwargs:
                self.args = new if isinstance(new, tuple) else (new,)
            elif isinstance(new, tuple) and len(new) == 2:
                self.args, self.kwargs = new
            else:
                raise RuntimeError(
                    f"a forward pre-hook with kwargs must return None or (args, kwargs), got {new}"
                )

    def run_forward_hook(self, entry: _ForwardHook) -> None:
        given = (self.args, self.kwargs) if entry.with_kwargs else (self.args,)
        if (new := entry.hook(self.module, *given, self.result)) is not None:
            self.result = new

    def clean_up(self, pending: Iterator[_ForwardHook]) -> None:
        for entry in pending:
            try:
                if entry.always_call:
                    self.run_forward_hook(entry)
            except Exception as error:
                warnings.warn(
                    f"after the call had failed, an always_call hook raised {error!r}", stacklevel=5
                )

    def hook_last_node(self, hooks: list[Hook]) -> None:
        results = list(_tensors_in(self.result))
        if not results or (node := results[0].grad_fn) is None:
            return
        for hook in hooks:
            node.register_hook(_WrappedHook(hook, self.module))
        sources = {tensor.grad_fn for tensor in _tensors_in(self.args)} - {None}
        is_whole = sources == {source for source, _ in node.next_functions}
        if not is_whole or any(result.grad_fn not in (node, None) for result in results):
            warnings.warn(
                f"register_backward_hook sees the last operator of {type(self.module).__name__}, "
                "whose gradients may not be the module's; use register_full_backward_hook",
                FutureWarning,
                stacklevel=5,
            )


def _forward_hooks(module: Calling) -> Iterator[_ForwardHook]:
    """Read when the first is wanted, so that those which the call itself has added are included."""
    shared = _global_forward_hooks_with_kwargs, _global_forward_hooks_always_called
    own = module._forward_hooks_with_kwargs, module._forward_hooks_always_called
    yield from [
        _ForwardHook(hook, key in flags[0], key in flags[1])
        for table, flags in ((_global_forward_hooks, shared), (module._forward_hooks, own))
        for key, hook in table.items()
    ]


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)
