"""Module: a function, with the tree of parameters, buffers and submodules that it uses."""

from __future__ import annotations

import inspect
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from rushlight.autograd._hooks import RemovableHandle, Table, register
from rushlight.nn.modules._conversion import Converting
from rushlight.nn.modules._hooks import (  # noqa: F401 (libraries find the private names here)
    Calling,
    Hook,
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_hooks_always_called,
    _global_forward_hooks_with_kwargs,
    _global_forward_pre_hooks,
    _has_any_global_hook,
    _WrappedHook,
    register_module_backward_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
)
from rushlight.nn.modules._members import Members, distinct, drop_copies
from rushlight.nn.modules._state import (  # noqa: F401
    _EXTRA_STATE_KEY_SUFFIX,
    Saving,
    _IncompatibleKeys,
)
from rushlight.nn.parameter import Buffer, Parameter
from rushlight.tensors.tensor import Tensor

__all__ = [
    "Module",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

#: The dictionaries that hold a module's members, and what each may hold besides None.
#: ``_modules`` joins them below, once its class exists.
_TABLES: dict[str, type] = {"_parameters": Parameter, "_buffers": Tensor}
_HOOK_TABLES = (
    *("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs", "_forward_hooks"),
    *("_forward_hooks_with_kwargs", "_forward_hooks_always_called"),
    *("_backward_pre_hooks", "_backward_hooks", "_state_dict_pre_hooks", "_state_dict_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)

_global_parameter_registration_hooks: Table = OrderedDict()
_global_buffer_registration_hooks: Table = OrderedDict()
_global_module_registration_hooks: Table = OrderedDict()


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call ``hook(module, name, param)`` as any module gains one. It may return a substitute."""
    hooks = _global_parameter_registration_hooks
    return register("register_module_parameter_registration_hook", hooks, hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call ``hook(module, name, buffer)`` as any module gains one. It may return a substitute."""
    hooks = _global_buffer_registration_hooks
    return register("register_module_buffer_registration_hook", hooks, hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call ``hook(module, name, child)`` as any module gains one. It may return a substitute."""
    hooks = _global_module_registration_hooks
    return register("register_module_module_registration_hook", hooks, hook)


def _admitted(hooks: Table, module: Module, name: str, member: Any) -> Any:
    for hook in list(hooks.values()):
        if (substitute := hook(module, name, member)) is not None:
            member = substitute
    return member


def _initial_attributes() -> dict[str, Any]:
    """What a module holds besides its members, under the keys that PyTorch's pickles have."""
    plain = {"training": True, "_non_persistent_buffers_set": set(), "_is_full_backward_hook": None}
    return plain | {name: OrderedDict() for name in _HOOK_TABLES}


def _addindent(s_: str, numSpaces: int) -> str:
    """Indent every line but the first. The ``__repr__`` of many a subclass borrows this."""
    first, newline, rest = s_.partition("\n")
    return first + newline + textwrap.indent(rest, " " * numSpaces)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module(Calling, Converting, Saving):
    """The base of every layer and model.

    A subclass calls ``super().__init__()``, assigns its parameters and submodules to attributes,
    and defines ``forward``. Calling the module runs ``forward``.
    """

    training: bool
    dump_patches = False
    #: Whether ``__init__`` goes on to the bases that follow Module, with its arguments.
    call_super_init = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(
                f"{type(self).__name__}.__init__ got arguments that it does not take: "
                + ", ".join([*map(repr, args), *kwargs])
            )
        for table in _TABLES:
            Members.install(self, table)
        vars(self).update(_initial_attributes())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def _forward_unimplemented(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    forward: Callable[..., Any] = _forward_unimplemented

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name, and is left out of every listing."""
        self._check_member("_parameters", name, param)
        if param is not None and not param.is_leaf:
            raise ValueError(f"the parameter {name!r} has a history; compute it in forward instead")
        if param is not None:
            param = _admitted(_global_parameter_registration_hooks, self, name, param)
        self._parameters[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained; saved, if ``persistent``."""
        self._check_member("_buffers", name, tensor)
        self._buffers[name] = _admitted(_global_buffer_registration_hooks, self, name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._check_member("_modules", name, module)
        self._modules[name] = _admitted(_global_module_registration_hooks, self, name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """The same as ``add_module``."""
        self.add_module(name, module)

    def _check_member(self, table: str, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, got {type(name).__name__}")
        self._check_assignable(table, name, value)
        if not name or "." in name:
            raise KeyError(f"a member's name cannot be empty or contain a dot, got {name!r}")
        if name not in vars(self)[table] and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists in {type(self).__name__}")

    def _check_assignable(self, table: str, name: str, value: object) -> None:
        owner, kind = type(self).__name__, _TABLES[table]
        if table not in vars(self):
            raise AttributeError(f"{owner} must call super().__init__() before it assigns {name!r}")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{owner}.{name} must be a {kind.__name__} or None, got {type(value).__name__}"
            )

    def _table_of(self, name: str) -> str | None:
        for table in _TABLES:
            if name in vars(self).get(table, ()):
                return table
        return None

    def __getattr__(self, name: str) -> Any:
        if table := self._table_of(name):
            return vars(self)[table][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """A parameter, module or Buffer becomes a member. Other values keep the name's kind."""
        table = held_in = self._table_of(name)
        if isinstance(value, Parameter):
            table = "_parameters"
        elif isinstance(value, Module) and held_in != "_parameters":
            table = "_modules"
        elif isinstance(value, Buffer) and held_in is None:
            table = "_buffers"
        if table is None:
            if name in _TABLES:
                drop_copies(vars(self), name)
            elif name == "__dict__":  # another module's, whose copies nothing would update here
                drop_copies(value, *_TABLES)
            super().__setattr__(name, value)
            return
        self._check_assignable(table, name, value)
        if held_in not in (None, table):
            Module.__delattr__(self, name)
        vars(self).pop(name, None)
        if table == "_parameters":
            self.register_parameter(name, value)
        elif table == "_buffers":
            _assign_buffer(self, name, value)
        else:
            self._modules[name] = _admitted(_global_module_registration_hooks, self, name, value)

    def __delattr__(self, name: str) -> None:
        if table := self._table_of(name):
            del vars(self)[table][name]
            self._non_persistent_buffers_set.discard(name)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        members = [name for table in _TABLES for name in vars(self).get(table, ())]
        return sorted(name for name in {*super().__dir__(), *members} if not name[:1].isdigit())

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        drop_copies(state, *_TABLES)
        state.pop("_compiled_call_impl", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        drop_copies(vars(self), *_TABLES)
        vars(self).update(_initial_attributes() | vars(self) | state)  # old pickles lack some
        for table in _TABLES:
            if type(state.get(table)) in (dict, OrderedDict):  # a shallow copy goes on sharing
                Members.install(self, table, state[table])

    # Walking the tree

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as "blocks.0.norm". The empty path is this one."""
        module = self
        for name in target.split(".") if target else ():
            child = getattr(module, name, None)
            if not isinstance(child, Module):
                raise AttributeError(
                    f"get_submodule({target!r}): {module._get_name()} has no submodule {name!r}"
                )
            module = child
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With ``strict``, it must replace one."""
        if not target or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule: expected a path and a Module, got {target!r} and "
                f"{type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            self.get_submodule(target)  # raises unless a module is there
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if not isinstance(found := getattr(owner, name, None), Parameter):
            raise AttributeError(
                f"get_parameter({target!r}): {owner._get_name()} has no parameter {name!r}"
            )
        return found

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner._buffers:
            raise AttributeError(
                f"get_buffer({target!r}): {owner._get_name()} has no buffer {name!r}"
            )
        buffer: Tensor = getattr(owner, name)
        return buffer

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules with their names, each once."""
        return distinct(self._modules.items())

    def children(self) -> Iterator[Module]:
        """The direct submodules, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their paths; but none in ``memo``."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        owners: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        found = (
            (_join(path, name), tensor)
            for path, module in owners
            for name, tensor in get_members_fn(module)
            if tensor is not None
        )
        return distinct(found) if remove_duplicate else found

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their paths. By default a tied one comes once, under its first."""
        return self._named_members(
            lambda m: m._parameters.items(), prefix, recurse, remove_duplicate
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once: what an optimizer is given."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their paths. By default a tied one comes once, under its first."""
        return self._named_members(lambda m: m._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call ``fn`` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        """Set ``training`` throughout the tree, which layers such as dropout act on."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """``train(False)``."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Thaw or freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or else fill it with zeros."""
        for parameter in self.parameters():
            gradient = parameter.grad
            if gradient is None:
                continue
            if set_to_none:
                parameter.grad = None
            else:
                (gradient.detach_() if gradient.requires_grad else gradient).zero_()

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings to print between the parentheses. A subclass overrides it."""
        return ""

    def _child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), self._child_reprs()
        if not children and "\n" not in settings:
            return f"{self._get_name()}({settings})"
        body = "\n".join([settings, *children] if settings else children)
        return f"{self._get_name()}(\n{textwrap.indent(body, '  ')}\n)"


_TABLES["_modules"] = Module


def _assign_buffer(module: Module, name: str, value: Any) -> None:
    """Through ``register_buffer``, which libraries replace, at times without its last argument."""
    is_marked = isinstance(value, Buffer)
    persistent = value.persistent if is_marked else name not in module._non_persistent_buffers_set
    add = module.register_buffer
    is_replaced = getattr(add, "__func__", None) is not Module.register_buffer
    if is_replaced and persistent and "persistent" not in inspect.signature(add).parameters:
        add(name, value)
    else:
        add(name, value, persistent)
